"""Univariate feature screening, for tables with far more columns than relevant features.

A network that sees thousands of irrelevant features fits their noise before it finds the signal.
Screening (Fan and Lv, 2008) removes them first. It also removes a feature that acts only through
an interaction, so it is applied to wide tables only.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from manyfit.neural_network.dataset import EncodedDataset

_MAX_ROW_COUNT = 16_384
_GROUP_COUNT = 5  # quantile groups of a numeric feature, so non-monotonic effects are detected
_FALSE_DISCOVERY_RATE = 0.2
_MIN_FEATURE_COUNT = 8


def select_features(dataset: EncodedDataset, max_count: int, rng: np.random.Generator) -> NDArray:
    """Return the sorted indices of at most `max_count` features that the target depends on.

    Each feature is tested for independence from the target, and the Benjamini-Hochberg procedure
    determines the number of features.
    """
    if len(dataset.y) > _MAX_ROW_COUNT:
        dataset = dataset.take(rng.choice(len(dataset.y), _MAX_ROW_COUNT, replace=False))
    targets = dataset.y if dataset.class_count else _standardize_ranks(dataset.y)
    statistics, degrees = np.array([
        _test_independence(_group_values(values, category_count > 0), targets, dataset.class_count)
        for values, category_count in zip(dataset.X.T, dataset.category_counts, strict=True)
    ]).T  # fmt: skip
    p_values = chdtrc(np.maximum(degrees, 1), statistics)
    order = np.lexsort((-statistics, p_values))  # p-values underflow to 0 for strong effects
    ranks = np.arange(1, len(order) + 1)
    is_significant = p_values[order] <= _FALSE_DISCOVERY_RATE * ranks / len(order)
    count = ranks[is_significant].max(initial=_MIN_FEATURE_COUNT)
    return np.sort(order[: min(count, max_count)])


def _standardize_ranks(y: NDArray) -> NDArray:
    """Return the midranks of `y`, with mean 0 and variance 1."""
    sorted_y = np.sort(y)
    ranks = np.searchsorted(sorted_y, y, "left") + np.searchsorted(sorted_y, y, "right")
    return (ranks - ranks.mean()) / (ranks.std() or 1)


def _group_values(values: NDArray, is_categorical: bool) -> NDArray:
    """Return each value's group: its category or quantile interval. Missing values are a group."""
    values = np.ascontiguousarray(values)
    if is_categorical:
        return np.nan_to_num(values + 1).astype(np.intp)
    is_missing = np.isnan(values)
    observed = np.sort(values[~is_missing])
    if not len(observed):
        return np.zeros(len(values), np.intp)
    edges = observed[np.arange(1, _GROUP_COUNT) * len(observed) // _GROUP_COUNT, None]
    # A value that equals an edge has its own group, which separates the values of a binary feature.
    return (values >= edges).sum(axis=0) + (values > edges).sum(axis=0) + ~is_missing


def _test_independence(groups: NDArray, targets: NDArray, class_count: int) -> tuple[float, int]:
    """Return the chi-squared statistic and its degrees of freedom.

    The test is Pearson's for class labels, and Kruskal and Wallis's for standardized ranks.
    """
    sizes = np.bincount(groups)
    is_used = sizes > 0
    if not class_count:
        sums = np.bincount(groups, targets)[is_used]
        return float((sums**2 / sizes[is_used]).sum()), int(is_used.sum()) - 1
    counts = np.bincount(groups * class_count + targets, minlength=len(sizes) * class_count)
    counts = counts.reshape(-1, class_count)[is_used]
    counts = counts[:, counts.any(axis=0)]
    expected = np.outer(sizes[is_used], counts.sum(axis=0)) / len(groups)
    degrees = (len(counts) - 1) * (len(counts.T) - 1)
    return float(((counts - expected) ** 2 / expected).sum()), degrees
