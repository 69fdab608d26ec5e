"""The first screen of the page: six questions and their answers."""

from manyfit.metrics.registry import METRICS
from manyfit.reports.bagging import figures
from manyfit.reports.bagging.advice import list_advice
from manyfit.reports.bagging.figures import BaggingSummary
from manyfit.reports.metric_text import Verdict, format_interval, format_metric, get_verdict
from manyfit.reports.page import Answer, Bar, format_number

_MAX_BARS, _MAX_SEGMENTS = 5, 2
_FEW_ROWS, _MIN_CLASS_ROWS = 30, 10
_MAX_RELATIVE_INCREASE = 100  # a percentage of an error near 0 is meaningless
_OUTLIER_ERROR_SHARE = 1 / 3
_INTERVAL_LEVEL, _COVERAGE_TOLERANCE = 0.9, 0.05
_VERDICTS = {
    Verdict.BETTER: "The bag is significantly better than {}.",
    Verdict.WORSE: "The bag is significantly worse than {}.",
    Verdict.INCONCLUSIVE: "The test rows do not show that the bag is better than {}.",
}


def answer_questions(summary: BaggingSummary) -> list[Answer]:
    """Return the answers, in reading order."""
    return [
        _answer_performance(summary),
        _answer_reliability(summary),
        _answer_importance(summary),
        _answer_failures(summary),
        _answer_decomposition(summary),
        Answer("What should I try next?", list_advice(summary)),
    ]


def _answer_performance(summary: BaggingSummary) -> Answer:
    key, test, baselines = summary["primary_metric"], summary["test"], summary["baselines"]
    constant_name = figures.get_constant_name(summary)
    values = {
        "This bag": test[key],
        "Linear model": baselines["linear"][key],
        constant_name: baselines["constant"][key],
    }
    bars = [
        Bar(label, value, format_metric(key, value), is_highlighted=not index)
        for index, (label, value) in enumerate(values.items())
    ]
    verdicts = {
        name: get_verdict(key, differences[key])
        for name, differences in summary["confidence"]["differences"].items()
    }
    if verdicts["constant"] != Verdict.BETTER:
        verdict = _VERDICTS[verdicts["constant"]].format(f"the {constant_name.lower()}")
    else:
        verdict = _VERDICTS[verdicts["linear"]].format("the linear model")
    direction = "higher" if METRICS[key].greater_is_better else "lower"
    paragraphs = [
        f"On {summary['rows']['test']:,} test rows the bag's {METRICS[key].label} is "
        f"{bars[0].text} ({direction} is better), compared with {bars[1].text} for a linear model "
        f"and {bars[2].text} for the {constant_name.lower()}. {verdict}"
    ]
    if summary.get("rare_class") is not None:
        paragraphs.append(
            f"The classes are imbalanced: accuracy is {test['accuracy']:.1%}, and always "
            f"predicting the majority class gives {baselines['constant']['accuracy']:.1%}."
        )
    return Answer("How good is it?", paragraphs, bars)


def _answer_reliability(summary: BaggingSummary) -> Answer:
    key, confidence = summary["primary_metric"], summary["confidence"]
    interval, out_of_bag = confidence["test"][key], summary["out_of_bag"][key]
    if interval:
        text = f"The {confidence['level']:.0%} confidence interval is "
        text += format_interval(key, interval)
        unit = summary["resampled_unit"]
        text += "." if unit == "rows" else f", from resampling whole {unit}."
    else:
        text = "The test set has too few rows, groups or errors for a confidence interval."
    if out_of_bag is not None:
        text += f" The out-of-bag estimate on the training rows is {format_metric(key, out_of_bag)}"
        if interval:
            text += f", {'inside' if interval[0] <= out_of_bag <= interval[1] else 'outside'} it"
        text += "."
    paragraphs = [text, summary["split"]["reason"]]
    if summary["has_class_weights"]:
        paragraphs.append("Class weights shift the probabilities, so they are not calibrated.")
    rarest = min(summary.get("classes", []), key=lambda entry: entry["rows"], default=None)
    if rarest and rarest["rows"] < _FEW_ROWS:
        paragraphs.append(
            f'Class "{rarest["label"]}" has {rarest["rows"]} of the test rows, too few for '
            "precise figures about it."
        )
    if (outliers := summary.get("largest_errors")) and outliers["share"] > _OUTLIER_ERROR_SHARE:
        paragraphs.append(
            f"The largest {outliers['rows']:,} of {summary['diagnostic_rows']:,} errors make up "
            f"{outliers['share']:.0%} of the squared error. The MAE, "
            f"{format_metric('mae', summary['test']['mae'])}, depends less on them."
        )
    if count := len(summary["warnings"]):
        paragraphs.append(f"Read the {f'{count} warnings' if count > 1 else 'warning'} below.")
    return Answer("Can I trust that figure?", paragraphs)


def _answer_importance(summary: BaggingSummary) -> Answer:
    question, name = "What drives it?", figures.get_error_name(summary)
    error = summary["test"][figures.get_error_key(summary)]
    entries = [e for e in summary["importance"] if e["importance"] > 0 and not e["is_screened_out"]]
    significant = {entry["column"] for entry in figures.list_important_columns(summary)}
    if not significant:
        return Answer(question, [f"Permuting no single column clearly raises the test {name}."])

    is_relative, bars = entries[0]["importance"] < _MAX_RELATIVE_INCREASE * error, []
    for entry in entries[:_MAX_BARS]:
        increase, is_significant = entry["importance"], entry["column"] in significant
        amount = f"{increase / error:.1%}" if is_relative else format_number(increase)
        marker = "" if is_significant else "*"
        bars.append(Bar(entry["column"], increase, f"+{amount}{marker}", is_significant))
    label, exponent = ("RMSE", 0.5) if figures.is_regression(summary) else (name, 1)
    before, after = (format_number(value**exponent) for value in (error, error + bars[0].value))
    text = (
        f'The most important column is "{bars[0].label}": permuting it takes the test {label} from '
        f"{before} to about {after}."
    )
    if not bars[0].is_highlighted:
        text += " That increase is within its sampling error."
    has_uncertain_bars = not all(bar.is_highlighted for bar in bars)
    caption = f"Increase in {name}.{' *Within sampling error.' * has_uncertain_bars}"
    return Answer(question, [text], bars, caption)


def _answer_failures(summary: BaggingSummary) -> Answer:
    paragraphs = []
    if classes := [entry for entry in summary.get("classes", []) if entry["confused_with"]]:
        worst = min(classes, key=lambda entry: (entry["rows"] < _MIN_CLASS_ROWS, entry["recall"]))
        text = f'It finds {worst["recall"]:.0%} of the {worst["rows"]:,} test rows of class "'
        text += f'{worst["label"]}"'
        if len(summary["classes"]) > 2:
            text += f', which it confuses most with "{worst["confused_with"]}"'
        paragraphs.append(f"{text}.")
    segments = figures.list_significant_segments(summary)[:_MAX_SEGMENTS]
    paragraphs += [
        f"Where {figures.describe_segment(segment)} ({segment['rows']:,} rows), the "
        f"{figures.get_error_name(summary)} is {segment['error_ratio']:.1f} times the average; "
        f"{segment['dominant']} dominates there."
        for segment in segments
    ]
    if not segments:
        paragraphs.append("No segment of a single column has a significantly higher error.")
    return Answer("Where does it fail?", paragraphs + _describe_undercoverage(summary))


def _describe_undercoverage(summary: BaggingSummary) -> list[str]:
    """Name the prediction intervals' coverage if it is too low to be chance."""
    entry = next((row for row in summary["intervals"] if row["level"] == _INTERVAL_LEVEL), None)
    if not entry or not (fifths := entry["coverage_by_fifth"]):
        return []
    variance = _INTERVAL_LEVEL * (1 - _INTERVAL_LEVEL) * len(fifths) / summary["diagnostic_rows"]
    if min(fifths) >= _INTERVAL_LEVEL - max(_COVERAGE_TOLERANCE, 3 * variance**0.5):
        return []
    return [
        f"{_INTERVAL_LEVEL:.0%} prediction intervals cover {entry['coverage']:.0%} of the test "
        f"rows, and {min(fifths):.0%} in the worst fifth of the predictions."
    ]


def _answer_decomposition(summary: BaggingSummary) -> Answer:
    parts, count = summary["decomposition"], len(summary["members"])
    question, gain = "Bias or variance?", figures.compute_bagging_gain(summary)
    if count == 1:
        return Answer(question, ["The bag has one member, so its variance cannot be measured."])
    text = (
        f"Bagging {count:,} members {'lowered' if gain >= 0 else 'raised'} their mean "
        f"{figures.get_error_name(summary)} by {abs(gain):.1%}, from "
        f"{format_number(parts['member_error'])} to "
        f"{format_number(summary['growth']['bag_error'][-1])}. Averaging removes only the variance."
    )
    if (doubling_gain := figures.compute_doubling_gain(summary)) is not None:
        amount = f"up to about {doubling_gain:.0%}" if doubling_gain >= 0.01 else "less than 1%"
        text += f" Twice as many members of the same kinds would remove {amount} more."
    labels = {"squared_bias": "Squared bias and noise", "variance": "Variance"}
    bars = [Bar(label, parts[key], format_number(parts[key])) for key, label in labels.items()]
    return Answer(question, [text], bars)
