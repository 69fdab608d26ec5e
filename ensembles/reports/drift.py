"""Profiles of a table's columns, and the changes between the profiles of two runs."""

from typing import Any

import numpy as np
import pandas as pd

from manyfit.drift.proportions import MIN_EFFECT_SIZE, compare_proportions
from manyfit.reports.page import format_number

# The keys are those of report.json: "rows", "empty" (the missing rate), and either "mean" and
# "deviation" or "shares" (the frequencies of the commonest values). A target has more.
type ColumnProfile = dict[str, Any]
type ColumnProfiles = dict[str, ColumnProfile]

MAX_PROFILED_VALUES = 30
QUANTILE_COUNT = 101
MIN_STANDARD_ERRORS = 4  # for a shift of the mean, which must also exceed MIN_EFFECT_SIZE
MIN_FREQUENCY_CHANGE = 0.05
MAX_REPORTED_CHANGES = 20


def profile_columns(table: pd.DataFrame) -> ColumnProfiles:
    """Return each column's missing rate, and its mean and deviation or its commonest values."""
    return {str(name): _profile_column(column) for name, column in table.items()}


def profile_target(target: pd.Series, is_classification: bool) -> ColumnProfile:
    """Return the profile of `target`, with the frequency of every class or else its quantiles."""
    if is_classification:
        return _profile_column(target) | {"shares": _compute_frequencies(target)}
    quantiles = np.quantile(target.to_numpy(float), np.linspace(0, 1, QUANTILE_COUNT))
    return _profile_column(target) | {"quantiles": quantiles.tolist()}


def describe_changes(previous: ColumnProfiles, current: ColumnProfiles) -> list[str]:
    """Return one sentence for each column that was removed, was added or has shifted."""
    changes = [f'The column "{name}" is missing now.' for name in previous if name not in current]
    if previous:
        changes += [f'The column "{name}" is new.' for name in current if name not in previous]
    changes += [
        f'The column "{name}" has shifted: {shift}.'
        for name in current
        if name in previous and (shift := _describe_shift(previous[name], current[name]))
    ]
    if (omitted_count := len(changes) - MAX_REPORTED_CHANGES) > 0:
        changes[MAX_REPORTED_CHANGES:] = [f"{omitted_count:,} more columns have changed."]
    return changes


def compute_standard_error(previous: ColumnProfile, current: ColumnProfile) -> float:
    """Return the standard error of a difference of means, for values of unit variance."""
    return float(np.sqrt(1 / previous["rows"] + 1 / current["rows"]))


def compare_frequencies(
    old: float, new: float, previous: ColumnProfile, current: ColumnProfile
) -> bool:
    """Return whether the frequencies `old` in `previous` and `new` in `current` differ."""
    old_total, new_total = previous["rows"], current["rows"]
    return bool(compare_proportions(new * new_total, new_total, old * old_total, old_total))


def has_changed_type(previous: ColumnProfile, current: ColumnProfile) -> bool:
    """Return whether a column is numeric in one profile and text in the other."""
    statistics = [profile.keys() & {"mean", "shares"} for profile in (previous, current)]
    return all(statistics) and not statistics[0] & statistics[1]


def _profile_column(column: pd.Series) -> ColumnProfile:
    values = column.dropna()
    profile: ColumnProfile = {"rows": len(column), "empty": 1 - len(values) / len(column)}
    if values.empty or column.dtype.kind == "M":  # dates are expected to advance
        return profile
    if column.dtype.kind in "biuf":
        numbers = values.to_numpy(float)
        return profile | {"mean": float(numbers.mean()), "deviation": float(numbers.std())}
    return profile | {"shares": _compute_frequencies(values, MAX_PROFILED_VALUES)}


def _compute_frequencies(values: pd.Series, max_count: int | None = None) -> dict[str, float]:
    frequencies = values.value_counts(normalize=True).iloc[:max_count]
    return {str(value): float(frequency) for value, frequency in frequencies.items()}


def _describe_shift(previous: ColumnProfile, current: ColumnProfile) -> str | None:
    standard_error = compute_standard_error(previous, current)
    threshold = max(MIN_EFFECT_SIZE, MIN_STANDARD_ERRORS * standard_error)
    if compare_frequencies(previous["empty"], current["empty"], previous, current):
        return f"its missing rate went from {previous['empty']:.0%} to {current['empty']:.0%}"
    if has_changed_type(previous, current):
        return "its type changed between numeric and text"
    if "shares" in previous and "shares" in current:
        for value in previous["shares"] | current["shares"]:
            old, new = (profile["shares"].get(value, 0) for profile in (previous, current))
            if abs(new - old) > MIN_FREQUENCY_CHANGE and compare_frequencies(
                old, new, previous, current
            ):
                return f'"{value}" went from {old:.0%} to {new:.0%} of the rows'
    elif previous.get("deviation") is not None and current.get("deviation") is not None:
        old, new = previous["mean"], current["mean"]
        if abs(new - old) > threshold * max(previous["deviation"], 1e-9 * abs(old)):
            return f"its mean went from {format_number(old)} to {format_number(new)}"
    return None
