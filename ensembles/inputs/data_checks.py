"""Detecting columns that leak the target, and numbers that stand for missing values."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.inputs.targets import Task

_SAMPLE_ROWS = 3000
_MIN_ROWS = 20
_MAX_UNEXPLAINED = 0.01  # of the target's variance, or of the majority classifier's errors


def find_leaks(X: pd.DataFrame, y: NDArray, task: Task) -> list[str]:
    """Return the columns of `X` that, alone, almost determine `y`."""
    # Ties are shuffled, because the table itself may be sorted by its target.
    rows = np.random.default_rng(0).permutation(np.arange(0, len(y), len(y) // _SAMPLE_ROWS or 1))
    is_regression = task == Task.REGRESSION
    target = y[rows] if is_regression else pd.factorize(y[rows])[0]
    compute_error = _compute_regression_error if is_regression else _compute_classification_error
    leaks = []
    for name, column in X.items():
        sample = (column.to_numpy() if column.dtype == np.float64 else column.array)[rows]
        is_ordered, is_present = column.dtype.kind in "iufM", ~np.asarray(pd.isna(sample))
        present = sample[is_present]
        values = np.asarray(present) if is_ordered else pd.factorize(present)[0]
        if len(values) >= max(_MIN_ROWS, len(target) / 2) and np.ptp(target[is_present]) > 0:
            order = _argsort_stably(values)
            if (
                compute_error(values[order], target[is_present][order], is_ordered)
                < _MAX_UNEXPLAINED
            ):
                leaks.append(str(name))
    return leaks


def find_sentinel(numbers: NDArray[np.float64]) -> float | None:
    """Return an extreme value, such as -200 or 9999, that repeats far from all other `numbers`."""
    for extreme in (np.fmin.reduce(numbers), np.fmax.reduce(numbers)):
        is_nines = bool(re.fullmatch(r"-?99+(\.9+)?", f"{extreme:.12g}"))
        if not (is_nines or (extreme < 0 and extreme % 1 == 0)):
            continue
        is_extreme = numbers == extreme
        if is_extreme.sum() < (1 if is_nines else max(3, 0.002 * len(numbers))):
            continue
        others = numbers[~is_extreme]
        low, high = np.fmin.reduce(others, initial=np.inf), np.fmax.reduce(others, initial=-np.inf)
        if min(abs(low - extreme), abs(high - extreme)) > 0.5 * (high - low):
            min_distinct_count = 2 if is_nines else 10
        elif extreme < 0 <= low:  # the only negative value
            min_distinct_count = 20
        else:
            continue
        if pd.Series(others).nunique() >= min_distinct_count:
            return float(extreme)
    return None


def _argsort_stably(values: NDArray) -> NDArray:
    """Return the stable order of `values`. Two SIMD sorts are faster than NumPy's stable one."""
    order = np.argsort(values)
    sorted_values = values[order]
    ranks = np.cumsum(sorted_values[1:] != sorted_values[:-1])
    keys = order.copy()
    keys[1:] += ranks * len(values)
    keys.sort()
    keys[1:] -= ranks * len(values)
    return keys


def _compute_regression_error(values: NDArray, target: NDArray, is_ordered: bool) -> float:
    """Return the relative MSE of predicting each row from its neighbor in sorted `values`."""
    if not is_ordered and len(values) < 5 * (values.max() + 1):
        return 1.0
    differences = np.diff(target) if is_ordered else np.diff(target)[np.diff(values) == 0]
    return float(np.square(differences).mean() / 2 / target.var())


def _compute_classification_error(values: NDArray, target: NDArray, is_ordered: bool) -> float:
    """Return the avoidable class changes along sorted `values`, per majority-class error."""
    class_counts = np.bincount(target)
    class_count, baseline_errors = np.count_nonzero(class_counts), len(target) - class_counts.max()
    if len(values) < 5 * (class_count if is_ordered else values.max() + 1) or baseline_errors < 5:
        return 1.0
    is_change, is_tie = np.diff(target) != 0, values[1:] == values[:-1]
    change_count = (is_change & is_tie).sum()
    if is_ordered and is_tie.mean() < 0.8:
        change_count = max(change_count, is_change.sum() - class_count + 1)
    return float(change_count / 2 / baseline_errors)
