"""The sections about the test metrics, and the diagnostics of each task."""

from manyfit.reports.bagging.figures import BaggingSummary, get_constant_name, is_regression
from manyfit.reports.metric_text import (
    BRIER_NOTE,
    format_comparison,
    format_metric,
    format_percentage,
    get_metric_title,
)
from manyfit.reports.page import Block, Chart, Series, Table

_MAX_UNFOLDED_CLASSES, _MAX_MATRIX_CLASSES = 12, 30


def show_baselines(summary: BaggingSummary) -> list[Block]:
    """Return every metric of the bag and of the baselines, and their differences."""
    confidence, constant_name = summary["confidence"], get_constant_name(summary)
    rows = [
        [
            get_metric_title(key),
            *format_comparison(summary, key, ("linear", "constant")),
            format_metric(key, summary["out_of_bag"][key]),
        ]
        for key in dict.fromkeys([summary["primary_metric"], *summary["test"]])
    ]
    header = ["Metric", "Test", "Linear model", "Bag minus linear", constant_name]
    caption = (
        f"Trained on {summary['rows']['train']:,} rows. In parentheses, {confidence['level']:.0%} "
        "confidence intervals from a paired bootstrap of the test "
        f"{summary['resampled_unit']}. An out-of-bag prediction "
        "uses only the members that did not train on its row, so it tends to be a little worse."
    )
    if summary["has_sample_weights"]:
        caption += " All metrics use the sample weights."
    if not is_regression(summary):
        caption += f" {BRIER_NOTE}"
        if (row_count := summary["ranking_rows"]) < summary["rows"]["test"]:
            caption += (
                " ROC AUC, average precision, calibration and thresholds use a random sample of "
                f"{row_count:,} test rows."
            )
    return [Table([*header, "Bag minus baseline", "Out of bag"], rows, caption, artifact="metrics")]


def show_residuals(summary: BaggingSummary) -> list[Block]:
    """Return the plots of actual values and of residuals against the predictions."""
    if not is_regression(summary):
        return []
    predictions, actual = (summary["plotted_rows"][key] for key in ("prediction", "actual"))
    residuals = [value - prediction for value, prediction in zip(actual, predictions, strict=True)]
    label = f"{len(actual):,} {'sampled ' * (len(actual) < summary['rows']['test'])}test rows"
    charts = (
        ("Actual against predicted", "Actual", actual, predictions),
        ("Residuals", "Actual - predicted", residuals, [0.0] * len(actual)),
    )
    return [
        Chart(
            title,
            predictions,
            [Series(label, values, "scatter"), Series("No error", reference, "reference")],
            "Predicted",
            axis_label,
        )
        for title, axis_label, values, reference in charts
    ]


def show_classes(summary: BaggingSummary) -> list[Block]:
    """Return each class's scores, and the confusion matrix."""
    if is_regression(summary):
        return []
    classes = summary["classes"]
    rows = [
        [
            entry["label"],
            entry["rows"],
            *(format_percentage(entry[key]) for key in ("precision", "recall", "f1")),
            *([entry["confused_with"]] if len(classes) > 2 else []),
        ]
        for entry in classes
    ]
    header = ["Class", "Test rows", "Precision", "Recall", "F1", "Most confused with"][
        : len(rows[0])
    ]
    is_long = len(classes) > _MAX_UNFOLDED_CLASSES
    caption = "Each class's scores, when the most probable class is predicted."
    blocks: list[Block] = [Table(header, rows, caption, collapsed=is_long, artifact="classes")]
    if len(classes) <= _MAX_MATRIX_CLASSES:
        counts = zip(classes, summary["confusion_matrix"], strict=True)
        matrix = [[entry["label"], *row] for entry, row in counts]
        caption = (
            "Confusion matrix: test rows by actual class (rows) and predicted class (columns)."
        )
        blocks.append(Table(["Actual", *summary["class_labels"]], matrix, caption, is_heatmap=True))
    return blocks


def show_thresholds(summary: BaggingSummary) -> list[Block]:
    """Return the scores at several decision thresholds, for two classes."""
    if not (thresholds := summary.get("thresholds")):
        return []
    keys = ("precision", "recall", "f1", "predicted_fraction", "accuracy")
    rows = [
        [f"{entry['threshold']:g}", *(format_percentage(entry[key]) for key in keys)]
        for entry in thresholds["scores"]
    ]
    caption = (
        f'Test scores of class "{thresholds["class"]}". With --threshold, predict gives '
        f'"{summary["class_labels"][1]}" wherever its probability is at least the threshold.'
    )
    if thresholds["suggested"] is not None:
        caption += f" On the out-of-bag rows, {thresholds['suggested']:g} has the highest F1."
    header = ["Threshold", "Precision", "Recall", "F1", "Rows predicted", "Accuracy"]
    return [Table(header, rows, caption, artifact="thresholds")]


def show_calibration(summary: BaggingSummary) -> list[Block]:
    """Return the reliability diagram."""
    if is_regression(summary):
        return []
    bins, labels = summary["calibration"], summary["class_labels"]
    probabilities = [entry["probability"] for entry in bins]
    series = [
        Series("Quantile bins", [entry["frequency"] for entry in bins], "points"),
        Series("Calibrated", probabilities, "reference"),
    ]
    title = f'class "{labels[1]}"' if len(labels) == 2 else "the predicted class"
    axis_labels = "Mean predicted probability", "Observed frequency"
    return [Chart(f"Calibration of {title}", probabilities, series, *axis_labels)]


def show_intervals(summary: BaggingSummary) -> list[Block]:
    """Return the coverage of the prediction intervals, overall and by fifth of the prediction."""
    rows = [
        [
            f"{entry['level']:.0%}",
            *map(format_percentage, [entry["coverage"], *entry["coverage_by_fifth"]]),
        ]
        for entry in summary["intervals"]
    ]
    if not rows:
        return []
    header = [
        "Level",
        "Test coverage",
        "Lowest fifth",
        "Second",
        "Third",
        "Fourth",
        "Highest fifth",
    ]
    caption = (
        f"The fifths are those of the predictions of {summary['diagnostic_rows']:,} test rows. "
        "Intervals come from the out-of-bag residuals; their coverage is measured, not guaranteed."
    )
    return [Table(header[: len(rows[0])], rows, caption)]
