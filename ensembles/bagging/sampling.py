"""Sampling the training rows of members. A sample depends only on the seed and its index."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.inputs.row_hashing import hash_rows
from manyfit.neural_network.dataset import EncodedDataset

_MAX_DUPLICATE_FRACTION = 0.02  # a more frequent row is a common pattern, not a duplicate


@dataclass(frozen=True)
class SamplingOptions:
    """The parameters of a bag that determine its samples."""

    size: int  # rows in a sample
    bootstrap: bool
    seed: int


@dataclass(frozen=True)
class RowSampler:
    """Samples whole groups: a user's group, the duplicates of a row, or a single row.

    Without replacement, samples rotate as in cross-validation: each round shuffles the groups, and
    its samples leave out consecutive blocks. Each sample is random, as in Draper and Baek, but all
    rows are left out about equally often. Even and odd indices follow two interleaved rounds, so
    that even a few samples leave out some rows in common.

    It uses `RandomState`, whose streams never change, so a saved bag can reproduce its samples.
    """

    groups: NDArray[np.int32] | range  # per row: its group from 0, or -1 if its weight is zero
    strata: NDArray | None  # per group: its class, which is spread evenly over the samples
    size: int
    bootstrap: bool
    seed: int

    @classmethod
    def from_dataset(cls, dataset: EncodedDataset, options: SamplingOptions) -> Self:
        """Create the sampler for `dataset`, whose `groups` come from `assign_groups`."""
        assert dataset.groups is not None
        groups, strata = dataset.groups, None
        if dataset.class_count:  # a group of mixed classes counts as its rarest class
            is_active = groups >= 0
            labels = dataset.y[is_active]
            order = np.argsort(-np.bincount(dataset.y)[labels], kind="stable")
            strata = np.zeros(groups.max() + 1, np.min_scalar_type(dataset.class_count))
            strata[groups[is_active][order]] = labels[order]
        is_ungrouped = np.array_equal(groups, np.arange(len(groups)))
        stored_groups = range(len(groups)) if is_ungrouped else groups
        return cls(stored_groups, strata, options.size, options.bootstrap, options.seed)

    def count_occurrences(self, index: int) -> NDArray[np.int64]:
        """Return how often each row occurs in sample `index`."""
        groups = np.arange(len(self.groups)) if isinstance(self.groups, range) else self.groups
        group_sizes = np.bincount(groups + 1)[1:]
        sample = self._sample_with_replacement if self.bootstrap else self._sample_by_rotation
        return np.append(sample(index, group_sizes), 0)[groups]

    def get_rows(self, index: int) -> NDArray[np.int64]:
        """Return the row indices of sample `index`, with repetitions."""
        return np.repeat(np.arange(len(self.groups)), self.count_occurrences(index))

    def _sample_with_replacement(self, index: int, group_sizes: NDArray) -> NDArray:
        group_count = len(group_sizes)
        draw_count = max(1, round(self.size * group_count / group_sizes.sum()))
        draws = np.random.RandomState([self.seed, index]).randint(group_count, size=draw_count)
        return np.bincount(draws, minlength=group_count)

    def _sample_by_rotation(self, index: int, group_sizes: NDArray) -> NDArray:
        row_count = int(group_sizes.sum())
        if self.size >= row_count or len(group_sizes) == 1:
            return np.ones_like(group_sizes)
        block_size = min(self.size, row_count - self.size)
        block_count = math.ceil(row_count / block_size)
        round_index, block = divmod(index // 2, block_count)
        random_state = np.random.RandomState([self.seed, round_index, index % 2])
        order = self._shuffle_groups(len(group_sizes), random_state)
        midpoints = np.empty(len(group_sizes))
        midpoints[order] = np.cumsum(group_sizes[order]) - group_sizes[order] / 2
        offsets = (midpoints - block * row_count // block_count) % row_count
        in_block = offsets < block_size
        in_block[offsets.argmin()], in_block[offsets.argmax()] = True, False  # no side is empty
        return (in_block if block_size == self.size else ~in_block).astype(np.int64)

    def _shuffle_groups(self, group_count: int, random_state: np.random.RandomState) -> NDArray:
        order = random_state.permutation(group_count)
        if self.strata is None:
            return order
        order = order[np.argsort(self.strata[order], kind="stable")]
        strata, sizes = self.strata[order], np.bincount(self.strata)
        ranks = np.arange(group_count) - (np.cumsum(sizes) - sizes)[strata]
        positions = (ranks + random_state.random_sample(len(sizes))[strata]) / sizes[strata]
        return order[np.argsort(positions, kind="stable")]


def derive_seed(seed: int, index: int) -> int:
    """Return the 31-bit seed of member `index` in a bag seeded with `seed`."""
    return int(np.random.SeedSequence([seed, index]).generate_state(1)[0] >> 1)


def thin_rows(rows: NDArray, max_count: int) -> NDArray:
    """Return at most `max_count` of `rows`, evenly spaced."""
    return rows[:: 1 + len(rows) // max_count]


def assign_groups(
    tables: list[Any], y: NDArray, groups: Any = None, sample_weight: NDArray | None = None
) -> NDArray[np.int32]:
    """Number the sets of rows that stay on one side of every sample; zero-weight rows get -1.

    Without `groups`, these are duplicates: rows with the same values in `tables` and the same
    target. If the same features also occur with another target, the rows are separate
    observations, and leaving out all those of one target would teach a member the opposite.
    """
    if groups is not None:
        codes = pd.factorize(pd.Series(groups))[0]
        is_separate = codes < 0
    else:
        codes = pd.factorize(hash_rows(*tables))[0]
        some_target = np.empty(codes.max() + 1, y.dtype)
        some_target[codes] = y
        has_conflict = np.bincount(codes, y != some_target[codes]) > 0
        is_frequent = np.bincount(codes) > max(5, _MAX_DUPLICATE_FRACTION * len(y))
        is_separate = (has_conflict | is_frequent)[codes]
    codes = np.where(is_separate, len(y) + np.arange(len(y)), codes)
    is_active = slice(None) if sample_weight is None else sample_weight > 0
    numbers = np.full(len(y), -1, np.int32)
    numbers[is_active] = pd.factorize(codes[is_active])[0]
    return numbers
