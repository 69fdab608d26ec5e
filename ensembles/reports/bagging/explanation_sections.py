"""The sections about column importance, partial dependence and error segments."""

from typing import Any

from manyfit.reports.bagging.figures import (
    BaggingSummary,
    describe_segment,
    get_error_name,
    is_regression,
)
from manyfit.reports.page import Block, Chart, Series, Table

_MAX_CHARTED_COLUMNS, _MAX_LISTED_COLUMNS, _MAX_CHARTED_CLASSES = 12, 200, 3


def show_importance(summary: BaggingSummary) -> list[Block]:
    """Return the permutation importance of the columns."""
    entries = [entry for entry in summary["importance"] if not entry["is_screened_out"]]
    name = get_error_name(summary)
    text = (
        f"The increase in the {name} when a column is permuted, estimated from "
        f"{summary['diagnostic_rows']:,} test rows. Error bars are the standard deviation among "
        "the members: long ones mean that the members rely on different columns. Correlated "
        "columns share their importance, and importance does not imply causation."
    )
    if count := len(summary["importance"]) - len(entries):
        text += (
            f" The {count:,} columns with the least effect on the predictions were permuted "
            "together, and are not listed."
        )
    keys = ("column", "importance", "standard_error", "member_spread")
    rows = [[entry[key] for key in keys] for entry in entries[:_MAX_LISTED_COLUMNS]]
    columns, values, _, spreads = zip(*rows[:_MAX_CHARTED_COLUMNS], strict=True)
    series = [Series("Importance", values, "bars", spreads)]
    header = ["Column", "Importance", "Standard error", "Spread among members"]
    return [
        text,
        Chart("Permutation importance", columns, series, y_label=f"Increase in {name}"),
        Table(header, rows, "Importance by column", collapsed=True, artifact="importance"),
    ]


def show_partial_dependence(summary: BaggingSummary) -> list[Block]:
    """Return the partial dependence on the most important columns."""
    if not (curves := summary["partial_dependence"]):
        return []
    text = (
        "The mean prediction when one column is set to a value in every row. Error bars show how "
        "much the shape of the curve varies among the members."
    )
    return [text, *(_create_dependence_chart(summary, curve) for curve in curves)]


def show_segments(summary: BaggingSummary) -> list[Block]:
    """Return the segments with the highest error."""
    rows = [
        [
            describe_segment(segment),
            segment["rows"],
            segment["error"],
            f"{segment['error_ratio']:.2f}",
            segment["squared_bias"],
            segment["variance"],
            segment["dominant"],
            "yes" if segment["is_significant"] else "no",
        ]
        for segment in summary["segments"]
    ]
    header = ["Segment", "Rows", get_error_name(summary), "Ratio to average", "Squared bias"]
    caption = (
        f"Among {summary['diagnostic_rows']:,} test rows. Where bias dominates, the members make "
        "the same errors, from noise or missing information; where variance does, they disagree. "
        "Significance allows for the number of segments that were searched."
    )
    header += ["Variance", "Dominant", "Significant"]
    return [Table(header, rows, caption, artifact="segments")] if rows else []


def _create_dependence_chart(summary: BaggingSummary, curve: dict[str, Any]) -> Chart:
    outputs, values = curve["outputs"], curve["values"]
    if is_regression(summary):
        labels, indices, axis_label = ["Prediction"], [0], "Mean prediction"
    elif len(labels := summary["class_labels"]) == 2:
        indices, axis_label = [1], f'Mean probability of "{labels[1]}"'
    else:
        by_range = sorted(range(len(labels)), key=lambda i: min(outputs[i]) - max(outputs[i]))
        indices, axis_label = sorted(by_range[:_MAX_CHARTED_CLASSES]), "Mean probability"
    style: Any = "points" if isinstance(values[0], str) else "line"
    series = [Series(labels[i], outputs[i], style, curve["member_spread"][i]) for i in indices]
    return Chart(curve["column"], values, series, curve["column"], axis_label)
