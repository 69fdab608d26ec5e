"""The segments of rows with the highest error, and the bias and variance in each.

A segment is a category, a fifth of a number's or a date's values, or a column's missing values.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtr

from manyfit.inputs.column import ColumnKind

_BIN_COUNT = 5
_MIN_ROWS, _MIN_FRACTION, _MAX_FRACTION = 10, 0.01, 0.6
_MAX_OVERLAP = 0.5  # intersection over union with a segment that is already listed
_SIGNIFICANCE_LEVEL = 0.05  # divided by the number of segments that were searched


@dataclass(frozen=True)
class RowErrors:
    """The errors of a bag, with one value per row."""

    errors: NDArray  # the bag's squared error or Brier loss
    squared_bias: NDArray  # the loss of the members' mean
    variance: NDArray  # of the members about their mean
    weights: NDArray
    groups: NDArray  # rows with equal values are not independent


@dataclass(frozen=True)
class ErrorSegment:
    """A set of rows, and the means of `RowErrors` over it."""

    column: str
    condition: str  # follows the column's name, as in "is missing"
    rows: int
    error: float
    error_ratio: float  # to the error over all rows
    squared_bias: float
    variance: float
    dominant: str  # "bias" or "variance"
    is_significant: (
        bool  # the excess error is more than searching all segments would find by chance
    )


def find_error_segments(
    bag: Any, X: Any, errors: RowErrors, *, max_count: int = 5
) -> list[ErrorSegment]:
    """Return the distinct segments of `X` whose error most clearly exceeds the mean.

    Each column gives at most one segment, of at most 60% of the rows. Segments are ranked and
    tested by the square roots of their rows' errors, on which single outliers have less influence.
    """
    table, weights = bag.columns_.parse_table(X), errors.weights
    if not weights @ errors.errors > 0:
        return []
    kinds = {column.name: column.kind for column in bag.columns_.used_columns}
    candidates, searched_count = [], 0
    for name, codes in _iter_bins(table, kinds):
        bounds = _compute_lower_bounds(codes, errors)
        searched_count += np.isfinite(bounds).sum()
        if np.isfinite(bounds).any():
            candidates.append((bounds.max(), name, codes == bounds.argmax()))
    segments, masks = list[ErrorSegment](), list[NDArray]()
    mean_error = np.average(errors.errors, weights=weights)
    for _, name, mask in sorted(candidates, key=lambda candidate: -candidate[0]):
        error, squared_bias, variance = (
            float(np.average(values[mask], weights=weights[mask]))
            for values in (errors.errors, errors.squared_bias, errors.variance)
        )
        overlaps = ((mask & other).sum() / (mask | other).sum() for other in masks)
        if error <= mean_error or max(overlaps, default=0) > _MAX_OVERLAP:
            continue
        masks.append(mask)
        segments.append(
            ErrorSegment(
                name,
                _describe_condition(table[name][mask], kinds[name]),
                int(mask.sum()),
                error,
                float(error / mean_error),
                squared_bias,
                variance,
                "variance" if variance > squared_bias else "bias",
                bool(_compute_p_value(mask, errors) < _SIGNIFICANCE_LEVEL / searched_count),
            )
        )
        if len(segments) == max_count:
            break
    return segments


def assign_quantile_bins(values: pd.Series, bin_count: int) -> NDArray[np.intp]:
    """Return each value's bin, or -1 if it is missing. Equal values share a bin."""
    codes, distinct_values = pd.factorize(values, sort=True)
    if len(distinct_values) <= 2 * bin_count:
        return codes
    counts = np.bincount(codes[codes >= 0])
    bins = (counts.cumsum() - counts / 2) * bin_count // counts.sum()
    return np.append(bins, -1).astype(np.intp)[codes]


def format_column_value(value: Any, kind: str = "") -> str:
    """Return a parsed value of a column of type `kind` as text."""
    if kind == ColumnKind.BOOLEAN:
        return str(bool(value)).lower()
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
    if isinstance(value, float):
        return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
    return str(value)


def _iter_bins(table: pd.DataFrame, kinds: dict[str, str]) -> Iterator[tuple[str, NDArray]]:
    """Yield each column's name and the bin of each row. Bin 0 holds the missing values."""
    for name, values in table.items():
        if kinds[name] in (ColumnKind.NUMBER, ColumnKind.DATE):
            yield name, assign_quantile_bins(values, _BIN_COUNT) + 1
        elif kinds[name] != ColumnKind.TEXT:
            yield name, pd.factorize(values)[0] + 1


def _compute_lower_bounds(codes: NDArray, errors: RowErrors) -> NDArray:
    """Return each bin's mean absolute error less two standard errors; -inf for unusable sizes."""
    weights, magnitudes = errors.weights, np.sqrt(errors.errors)
    counts, totals = np.bincount(codes, weights > 0), np.bincount(codes, weights).clip(1e-300)
    means = np.bincount(codes, weights * magnitudes) / totals
    standard_errors = np.bincount(codes, (weights * (magnitudes - means[codes])) ** 2) ** 0.5
    min_count = max(_MIN_ROWS, _MIN_FRACTION * len(codes))
    is_usable = (counts >= min_count) & (counts <= counts.sum() * _MAX_FRACTION)
    return np.where(is_usable, means - 2 * standard_errors / totals, -np.inf)


def _compute_p_value(mask: NDArray, errors: RowErrors) -> float:
    """Test whether the error in `mask` exceeds that of the other rows, with clustered errors."""
    sides = [errors.weights * side / (errors.weights @ side) for side in (mask, ~mask)]
    magnitudes = np.sqrt(errors.errors)
    inside, outside = (side @ magnitudes for side in sides)
    influences = sides[0] * (magnitudes - inside) - sides[1] * (magnitudes - outside)
    groups = pd.factorize(errors.groups)[0]
    degrees_of_freedom = min(len(np.unique(groups[side])) for side in (mask, ~mask)) - 1
    standard_error = max(float(np.linalg.norm(np.bincount(groups, influences))), 1e-300)
    return float(stdtr(degrees_of_freedom, (outside - inside) / standard_error))


def _describe_condition(values: pd.Series, kind: str) -> str:
    if values.isna().all():
        return "is missing"
    if kind == ColumnKind.CATEGORY:
        return f'is "{values.iloc[0]}"'
    lowest, highest = (format_column_value(value, kind) for value in (values.min(), values.max()))
    return f"is {lowest}" if lowest == highest else f"is from {lowest} to {highest}"
