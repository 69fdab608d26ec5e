"""Predicting many rows with small trees, by evaluating every split on a vector of rows.

Descending a tree costs a dependent load for each row and level. Here each input is first replaced
by its rank among the thresholds, which is one byte, and each row's position in a tree is one byte
too. A split is then a few vector instructions for 64 rows, which is faster although most splits
concern few of the rows.

A position is a label: a root has 0, a left child keeps its parent's, and the right child of a
tree's split s has s + 1. Parents precede their children, so each row ends with a leaf's label.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import float32, uint8
from numpy.typing import NDArray

from manyfit.jit import compile_kernel
from manyfit.simd.vectors import prefer_512_bit_vectors
lazy from manyfit.bagging.families.tree_ensemble import TreeEnsemble

MIN_ROWS = 48  # a block costs the same for any number of rows
_BLOCK_ROWS = 256
_MAX_BYTE = 255  # the most splits in a tree, and thresholds in a channel

# A channel ranks one input among a slice of the thresholds. `code` is NaN unless the input is the
# indicator of that category; `missing_value` replaces NaN.
_CHANNEL = np.dtype(
    [("feature", "i8"), ("code", "f4"), ("missing_value", "f4"), ("start", "i8"), ("stop", "i8")]
)
_SPLIT = np.dtype([("channel", "u4"), ("rank", "u1"), ("label", "u1")], align=True)
_TREE = np.dtype([("start", "i8"), ("stop", "i8"), ("output", "i8")])


@dataclass(frozen=True)
class ShallowTrees:
    """A `TreeEnsemble` in the layout of `_accumulate_leaves`."""

    channels: NDArray
    thresholds: NDArray[np.float32]
    trees: NDArray
    splits: NDArray
    leaf_values: NDArray[np.float64]  # of tree t and a label: at trees[t].start + t + label
    output_count: int

    @classmethod
    def from_ensemble(cls, ensemble: TreeEnsemble) -> Self | None:
        """Convert a validated `ensemble`, if each of its trees is small and has one output."""
        roots, split_count = ensemble.roots.astype(np.int64), len(ensemble.features)
        tree_indices = np.arange(len(roots))
        starts = np.where(roots < 0, ~roots - tree_indices, roots)  # leaves = splits + 1
        sizes = np.diff(starts, append=split_count)
        if not (
            split_count
            and starts[0] == 0
            and 0 <= sizes.min() <= sizes.max() <= _MAX_BYTE
            and np.array_equal(ensemble.leaf_sizes, np.ones(split_count + len(roots)))
        ):
            return None
        first_leaves = starts + tree_indices
        outputs = ensemble.leaf_outputs[first_leaves].astype(np.uint16)
        if not np.array_equal(ensemble.leaf_outputs, np.repeat(outputs, sizes + 1)):
            return None

        local_indices = np.arange(split_count) - np.repeat(starts, sizes)
        labels = _label_nodes(ensemble.children, local_indices, len(ensemble.leaf_values))
        leaf_values = np.zeros(len(ensemble.leaf_values) + _MAX_BYTE)
        positions = np.repeat(first_leaves, sizes + 1) + labels[: split_count - 1 : -1]
        leaf_values[positions] = ensemble.leaf_values.astype(np.float32)
        channels, thresholds, splits = _create_channels(ensemble)
        splits["label"] = labels[:split_count]
        trees = np.empty(len(roots), _TREE)
        trees["start"], trees["stop"], trees["output"] = starts, starts + sizes, outputs
        return cls(channels, thresholds, trees, splits, leaf_values, len(ensemble.offset))

    def sum_leaves(self, X: NDArray) -> NDArray:
        """Return the sums of shape (rows, outputs) for `X`, which is not one-hot encoded."""
        padded_count = -(-len(X) // _BLOCK_ROWS) * _BLOCK_ROWS
        columns = np.zeros((len(self.channels), padded_count), np.float32)
        columns[:, : len(X)] = np.ascontiguousarray(X.T)[self.channels["feature"]]
        sums = np.zeros((self.output_count, padded_count))
        model = self.channels, self.thresholds, self.trees, self.splits, self.leaf_values
        _accumulate_leaves(columns, *model, sums)
        return np.ascontiguousarray(sums.T[: len(X)])


def _label_nodes(children: NDArray, local_indices: NDArray, leaf_count: int) -> NDArray:
    """Return the labels of the splits and the leaves, indexed as `children` refers to them."""
    node_count = len(children) + leaf_count
    labels, owners = np.zeros(node_count, np.int64), np.arange(node_count)
    labels[children[:, 1]] = local_indices + 1
    owners[children[:, 0]] = np.arange(len(children))
    for _ in range(_MAX_BYTE.bit_length()):  # each pass doubles the chain of left children
        owners = owners[owners]
    return labels[owners]


def _create_channels(ensemble: TreeEnsemble) -> tuple[NDArray, NDArray, NDArray]:
    """Return the channels, their ascending thresholds, and each split's channel and rank."""
    keys = 2 * ensemble.features.astype(np.int64) + ensemble.missing_right.astype(bool)
    values, value_indices = np.unique(ensemble.thresholds.astype(np.float32), return_inverse=True)
    conditions, condition_indices = np.unique(
        keys * len(values) + value_indices, return_inverse=True
    )
    keys, value_indices = np.divmod(conditions, len(values))
    ranks = (np.arange(len(keys)) - np.searchsorted(keys, keys)) % _MAX_BYTE
    splits = np.zeros(len(condition_indices), _SPLIT)
    splits["channel"] = (np.cumsum(ranks == 0) - 1)[condition_indices]
    splits["rank"] = ranks[condition_indices]

    starts = np.flatnonzero(ranks == 0)
    inputs, is_missing_right = ensemble.input_columns[keys[starts] // 2], keys[starts] % 2
    features, codes = ensemble.encoding.output_features
    fill_values = ensemble.encoding.fill_values[features[inputs]]
    channels = np.empty(len(starts), _CHANNEL)
    channels["feature"] = features[inputs]
    channels["code"] = np.append(np.full(len(features) - len(codes), np.nan), codes)[inputs]
    infinities = np.where(is_missing_right, np.inf, -np.inf)
    channels["missing_value"] = np.where(np.isnan(fill_values), infinities, fill_values)
    channels["start"], channels["stop"] = starts, np.append(starts[1:], len(keys))
    return channels, values[value_indices], splits


@compile_kernel
def _accumulate_leaves(
    columns: NDArray,
    channels: NDArray,
    thresholds: NDArray,
    trees: NDArray,
    splits: NDArray,
    leaf_values: NDArray,
    sums: NDArray,
) -> None:
    """Add each tree's leaf to `sums` (outputs, rows), given each channel's feature in `columns`."""
    prefer_512_bit_vectors()
    ranks = np.empty((len(channels), _BLOCK_ROWS), np.uint8)
    values, counts = np.empty(_BLOCK_ROWS, np.float32), np.empty(_BLOCK_ROWS, np.float32)
    labels = np.empty(_BLOCK_ROWS, np.uint8)
    for first_row in range(0, columns.shape[1], _BLOCK_ROWS):
        for index, channel in enumerate(channels):
            column, code = columns[index, first_row:], channel.code
            for row in range(_BLOCK_ROWS):
                number = column[row] if column[row] == column[row] else channel.missing_value
                values[row] = float32(column[row] == code) if code == code else number
                counts[row] = 0
            for threshold in thresholds[channel.start : channel.stop]:
                for row in range(_BLOCK_ROWS):
                    counts[row] += float32(values[row] > threshold)
            for row in range(_BLOCK_ROWS):
                ranks[index, row] = uint8(counts[row])
        for index, tree in enumerate(trees):
            labels[:] = 0
            for offset in range(tree.stop - tree.start):
                split = splits[np.uint64(tree.start + offset)]
                label, rank, right_label = split.label, split.rank, uint8(offset + 1)
                channel_index = split.channel
                for row in range(_BLOCK_ROWS):
                    goes_right = (labels[row] == label) & (ranks[channel_index, row] > rank)
                    labels[row] = right_label if goes_right else labels[row]
            totals, tree_values = sums[tree.output, first_row:], leaf_values[tree.start + index :]
            for row in range(_BLOCK_ROWS):
                totals[row] += tree_values[labels[row]]
