"""Train/test splits by a seeded hash of each row.

Rows with equal hashes fall on the same side, and a row's side does not depend on the row order. In
a split by fraction it does not depend on the other rows either, so a table that grows keeps its
test rows. Each split is the sorted indices of the training rows and of the test rows.
"""

import numpy as np
from numpy.typing import NDArray

from manyfit.errors import InputError

type SplitIndices = tuple[NDArray[np.intp], NDArray[np.intp]]
FEW_DISTINCT_HASHES = 50


def apply_splitmix64(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply the bijective output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    return values ^ (values >> np.uint64(31))


def hash_to_uniform(hashes: NDArray, seed: int) -> NDArray[np.float64]:
    """Map each uint64 in `hashes` to a deterministic uniform value in [0, 1)."""
    salt = apply_splitmix64(np.array([seed], np.uint64))
    return (apply_splitmix64(np.asarray(hashes, np.uint64) ^ salt) >> np.uint64(11)) * 2.0**-53


def split_by_hash(
    hashes: NDArray, test_size: float, seed: int, labels: NDArray | None = None
) -> SplitIndices:
    """Hold out the fraction `test_size` of the rows, or that many rows if it is at least 1.

    Neither side is empty, and each class in `labels` keeps a training row.
    """
    if test_size >= len(hashes):
        raise InputError(
            f"--test-size {test_size:g} leaves none of the {len(hashes):,} rows to train on"
        )
    uniforms = hash_to_uniform(hashes, seed)
    class_indices = np.zeros(len(hashes), np.intp) if labels is None else _encode_classes(labels)
    class_maxima = np.zeros(class_indices.max() + 1)
    np.maximum.at(class_maxima, class_indices, uniforms)
    is_eligible = ~np.isin(uniforms, class_maxima)
    if not is_eligible.any():
        raise InputError("too few different rows or groups to hold some out; give a --test table")
    if test_size < 1:
        is_test = is_eligible & (uniforms < test_size)
    else:
        smallest = _select_smallest(uniforms[is_eligible], int(test_size))
        is_test = is_eligible & np.isin(uniforms, smallest)
    if not is_test.any():
        is_test = uniforms == uniforms[is_eligible].min()
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)


def split_per_class(
    hashes: NDArray, labels: NDArray, train_count: int, test_count: int | None, seed: int
) -> SplitIndices:
    """Take `train_count` training rows of each class, and `test_count` or all other rows."""
    uniforms, class_indices = hash_to_uniform(hashes, seed), _encode_classes(labels)
    boundaries = np.cumsum(np.bincount(class_indices))[:-1]
    class_rows = np.split(np.argsort(class_indices, kind="stable"), boundaries)
    is_train = np.zeros(len(hashes), bool)
    for rows in class_rows:
        selected = _select_smallest(uniforms[rows], train_count)
        is_train[rows] = np.isin(
            uniforms[rows], selected if len(selected) else uniforms[rows].min()
        )
    is_test = ~np.isin(uniforms, uniforms[is_train])
    if test_count:
        for rows in class_rows:
            candidates = rows[is_test[rows]]
            negated = -uniforms[candidates]
            is_test[candidates] = np.isin(negated, _select_smallest(negated, test_count))
    if not is_test.any():
        raise InputError(
            f"--train-per-class {train_count} leaves nothing to test on: "
            f"the largest class has {max(map(len, class_rows)):,} items"
        )
    return np.flatnonzero(is_train), np.flatnonzero(is_test)


def has_few_distinct_hashes(hashes: NDArray) -> bool:
    """Return whether `hashes` has few distinct values, each repeated many times."""
    if len(np.unique(hashes[: 20 * FEW_DISTINCT_HASHES])) > FEW_DISTINCT_HASHES:
        return False
    return len(np.unique(hashes)) <= min(FEW_DISTINCT_HASHES, len(hashes) / 4)


def disambiguate_repeated_hashes(hashes: NDArray) -> NDArray:
    """Give each repeated row its own hash if there are few distinct rows.

    A table of a few boolean columns repeats its rows by chance. Holding out whole patterns would
    test the model only on patterns that it never saw.
    """
    if not has_few_distinct_hashes(hashes):
        return hashes
    _, codes, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    starts = np.repeat(np.cumsum(counts) - counts, counts)
    occurrence = np.empty(len(hashes), np.uint64)
    occurrence[np.argsort(codes, kind="stable")] = np.arange(len(hashes)) - starts
    return hashes + apply_splitmix64(occurrence)


def _encode_classes(labels: NDArray) -> NDArray[np.intp]:
    return np.unique(labels, return_inverse=True)[1]


def _select_smallest(uniforms: NDArray, row_count: int) -> NDArray:
    """Return the smallest values that cover `row_count` rows, skipping any that would exceed it."""
    values, counts = np.unique(uniforms, return_counts=True)
    is_selected = np.cumsum(counts) <= row_count
    remaining = row_count - counts[is_selected].sum()
    for index in np.flatnonzero(~is_selected & (counts <= remaining)):
        if remaining == 0:
            break
        if counts[index] <= remaining:
            is_selected[index], remaining = True, remaining - counts[index]
    return values[is_selected]
