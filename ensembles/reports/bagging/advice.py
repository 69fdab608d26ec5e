"""What to try next. Each rule states the measurement that it rests on, or says nothing."""

from manyfit.inputs.time_order import SplitMethod
from manyfit.metrics.registry import METRICS
from manyfit.reports.bagging import figures
from manyfit.reports.bagging.diagnostics import DEFAULT_THRESHOLD
from manyfit.reports.bagging.figures import BaggingSummary
from manyfit.reports.metric_text import Verdict, format_metric, format_percentage, get_verdict

_MAX_ADVICE = 3
_MIN_USEFUL_GAIN = 0.03  # of the bag's squared error
_LEAK_ERROR_RATIO, _LEAK_IMPORTANCE_SHARE = 0.01, 0.95
_WIDE_INTERVAL_RATIO = 0.5  # of the width to the improvement over the constant


def list_advice(summary: BaggingSummary) -> list[str]:
    """Return the most important suggestions."""
    differences, key = summary["confidence"]["differences"], figures.get_error_key(summary)
    if all(
        get_verdict(metric, differences["constant"][metric]) != Verdict.BETTER
        for metric in (key, summary["primary_metric"])
    ):
        return [
            "Check the target, and add rows or columns that relate to it: the test rows show no "
            "significant gain over a model that ignores every column."
        ]
    rules = (
        _advise_leak_check,
        _advise_threshold,
        _advise_retraining,
        _advise_linear_model,
        _advise_more_members,
        _advise_more_test_rows,
        _advise_more_information,
    )
    advice = [text for rule in rules if (text := rule(summary))]
    return advice[:_MAX_ADVICE] or ["Inspect the rows of highest variance, which are listed below."]


def _advise_leak_check(summary: BaggingSummary) -> str | None:
    columns, key = figures.list_important_columns(summary), figures.get_error_key(summary)
    total = sum(entry["importance"] for entry in columns)
    if (
        len(summary["importance"]) > 1
        and columns
        and columns[0]["importance"] > _LEAK_IMPORTANCE_SHARE * total
        and summary["test"][key] < _LEAK_ERROR_RATIO * summary["baselines"]["constant"][key]
    ):
        return (
            f'Check that "{columns[0]["column"]}" is known before the target is: the predictions '
            "are almost perfect, and rest almost entirely on it. If it is not, --drop it."
        )
    return None


def _advise_threshold(summary: BaggingSummary) -> str | None:
    thresholds = summary.get("thresholds")
    if not thresholds or thresholds["suggested"] is None:
        return None
    scores = {entry["threshold"]: entry for entry in thresholds["scores"]}
    before, after = scores[DEFAULT_THRESHOLD], scores[thresholds["suggested"]]
    if not after["recall"] > before["recall"]:
        return None
    precision_before = format_percentage(before["precision"])
    return (
        f'To find more of class "{thresholds["class"]}", predict with --threshold '
        f"{after['threshold']:g}: test recall goes from {before['recall']:.1%} to "
        f"{after['recall']:.1%}, and precision from {precision_before} to {after['precision']:.1%}."
    )


def _advise_retraining(summary: BaggingSummary) -> str | None:
    key = summary["primary_metric"]
    interval, out_of_bag = summary["confidence"]["test"][key], summary["out_of_bag"][key]
    if summary["split"]["method"] != SplitMethod.TIME or not interval or out_of_bag is None:
        return None
    if not (
        out_of_bag > interval[1] if METRICS[key].greater_is_better else out_of_bag < interval[0]
    ):
        return None
    return (
        f"Monitor it and retrain regularly, as manyfit schedule does: the {METRICS[key].label} is "
        f"{format_metric(key, summary['test'][key])} on the latest rows, and "
        f"{format_metric(key, out_of_bag)} within the training period."
    )


def _advise_linear_model(summary: BaggingSummary) -> str | None:
    key = summary["primary_metric"]
    difference = summary["test"][key] - summary["baselines"]["linear"][key]
    if (difference if METRICS[key].greater_is_better else -difference) > 0:
        return None
    return f"Consider a linear model: it is simpler, and its test {METRICS[key].label} is no worse."


def _advise_more_members(summary: BaggingSummary) -> str | None:
    count, gain = len(summary["members"]), figures.compute_doubling_gain(summary)
    if count == 1:
        return "Train more members, with --members: a bag of one gains nothing from averaging."
    if gain is None or gain < _MIN_USEFUL_GAIN:
        return None
    return f"Try --members {2 * count}: some of the members' variance is not yet averaged out."


def _advise_more_test_rows(summary: BaggingSummary) -> str | None:
    key, confidence = summary["primary_metric"], summary["confidence"]
    if not (interval := confidence["test"][key]):
        return None
    improvement = abs(confidence["differences"]["constant"][key]["difference"])
    if interval[1] - interval[0] <= _WIDE_INTERVAL_RATIO * improvement:
        return None
    return "Test on more data: four times as much would roughly halve the confidence interval."


def _advise_more_information(summary: BaggingSummary) -> str | None:
    parts = summary["decomposition"]
    if len(summary["members"]) == 1 or parts["squared_bias"] <= parts["variance"]:
        return None
    return (
        "Look for new columns or more rows. Of the members' error, "
        f"{parts['squared_bias'] / parts['member_error']:.0%} is bias and noise that they share, "
        "which averaging does not remove."
    )
