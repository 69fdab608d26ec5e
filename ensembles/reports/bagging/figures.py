"""Figures and names that several parts of the page derive from the summary."""

from typing import Any

type BaggingSummary = dict[str, Any]

_IMPORTANCE_STANDARD_ERRORS = 2


def is_regression(summary: BaggingSummary) -> bool:
    """Return whether the target is a number."""
    return "mse" in summary["test"]


def get_error_key(summary: BaggingSummary) -> str:
    """Return the key of the squared error, which splits into bias and variance."""
    return "mse" if is_regression(summary) else "brier"


def get_error_name(summary: BaggingSummary) -> str:
    """Return the name of the squared error."""
    return "MSE" if is_regression(summary) else "Brier score"


def get_constant_name(summary: BaggingSummary) -> str:
    """Return the name of the baseline that ignores every column."""
    return "Mean baseline" if is_regression(summary) else "Majority-class baseline"


def compute_reduction(before: float, after: float) -> float:
    """Return the fraction of `before` that is gone in `after`."""
    return 1 - after / before if before else 0


def compute_bagging_gain(summary: BaggingSummary) -> float:
    """Return the fraction of the members' mean squared error that averaging removed."""
    growth = summary["growth"]
    return compute_reduction(growth["member_error"][-1], growth["bag_error"][-1])


def compute_doubling_gain(summary: BaggingSummary) -> float | None:
    """Return the fraction of the error that twice the members could remove, if it can be estimated.

    The mean of a family's m independent members retains 1 / (m - 1) of their sample variance, and
    twice as many would retain half of that. Members on complementary folds retain less, so this
    is an upper estimate. The retained variance is part of the error, and cannot exceed it.
    """
    families = [family for family in summary["families"] if family["weight"]]
    if any(family["members"] == 1 for family in families):
        return None
    retained = sum(f["weight"] * f["within_variance"] / (f["members"] - 1) for f in families)
    error = summary["growth"]["bag_error"][-1]
    return compute_reduction(error, error - min(retained, error) / 2)


def list_important_columns(summary: BaggingSummary) -> list[dict[str, Any]]:
    """Return the entries of `importance` that are more than two standard errors above 0."""
    return [
        entry
        for entry in summary["importance"]
        if entry["importance"] > _IMPORTANCE_STANDARD_ERRORS * entry["standard_error"]
        and not entry["is_screened_out"]
    ]


def list_significant_segments(summary: BaggingSummary) -> list[dict[str, Any]]:
    """Return the entries of `segments` whose excess error is not explained by chance."""
    return [segment for segment in summary["segments"] if segment["is_significant"]]


def describe_segment(segment: dict[str, Any]) -> str:
    """Return the condition that defines `segment`."""
    return f'"{segment["column"]}" {segment["condition"]}'
