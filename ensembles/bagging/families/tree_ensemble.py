"""Sums of decision trees as plain arrays, independent of the library that grew them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from manyfit.bagging.families.base import MemberFamily
from manyfit.bagging.families.shallow_trees import MIN_ROWS, ShallowTrees
from manyfit.bagging.features.one_hot import OneHotEncoding
from manyfit.errors import InputError
from manyfit.jit import compile_kernel

_BLOCK_ROWS = 256
_NODE = np.dtype(
    [("feature", "u2"), ("missing_right", "u2"), ("threshold", "f4"), ("children", "i4", 2)]
)


@dataclass(frozen=True)
class DecisionTree:
    """One tree. A child is a split's index, or `~index` for a leaf; split 0 is the root."""

    features: NDArray  # per split
    thresholds: NDArray  # values up to the threshold go left
    missing_right: NDArray
    children: NDArray  # (splits, 2): left, right
    leaf_sizes: NDArray  # per leaf: how many outputs it adds to
    leaf_outputs: NDArray
    leaf_values: NDArray


@dataclass(frozen=True)
class TreeEnsemble:
    """outputs = offset + scale * (sum of the leaves that a row reaches), or their softmax.

    The arrays are those of `DecisionTree`, concatenated and renumbered.
    """

    encoding: OneHotEncoding
    input_columns: NDArray  # the columns of the encoding's output that `features` refers to
    roots: NDArray
    features: NDArray
    thresholds: NDArray
    missing_right: NDArray
    children: NDArray
    leaf_sizes: NDArray
    leaf_outputs: NDArray
    leaf_values: NDArray
    offset: NDArray  # per output
    scale: float
    apply_softmax: bool

    @classmethod
    def from_trees(
        cls,
        trees: Sequence[DecisionTree],
        encoding: OneHotEncoding,
        offset: NDArray,
        scale: float,
        *,
        apply_softmax: bool = False,
    ) -> Self:
        """Concatenate `trees`, which were grown on the outputs of `encoding`."""

        def concatenate_field(name: str, dtype: Any) -> NDArray:
            return np.concatenate([getattr(tree, name) for tree in trees]).astype(dtype)

        roots, children, split_count, leaf_count = [], [], 0, 0
        for tree in trees:
            roots.append(split_count if len(tree.features) else ~leaf_count)
            children.append(tree.children + np.where(tree.children < 0, -leaf_count, split_count))
            split_count += len(tree.features)
            leaf_count += len(tree.leaf_sizes)
        columns, features = np.unique(concatenate_field("features", np.int32), return_inverse=True)
        return cls(
            encoding,
            columns,
            np.array(roots, np.int32),
            features.astype(np.uint16),
            _round_down_to_float32(concatenate_field("thresholds", np.float64)),
            concatenate_field("missing_right", np.bool_),
            np.concatenate(children).astype(np.int32),
            concatenate_field("leaf_sizes", np.uint16),
            concatenate_field("leaf_outputs", np.uint16),
            concatenate_field("leaf_values", np.float32),
            offset,
            scale,
            apply_softmax,
        )

    @property
    def n_iter_(self) -> int:
        """The number of trees."""
        return len(self.roots)

    def predict_outputs(self, X: NDArray) -> NDArray:
        """Return values or class probabilities, of shape (rows, outputs)."""
        arguments = self._kernel_arguments
        if len(X) >= MIN_ROWS and self._shallow_trees:
            sums = self._shallow_trees.sum_leaves(X)
        else:
            inputs = self.encoding.transform(X, np.float32).take(self.input_columns, axis=1)
            sums = np.zeros((len(X), len(self.offset)))
            _accumulate_leaves(inputs, *arguments, sums)
        outputs = self.offset + self.scale * sums
        return softmax(outputs, axis=1) if self.apply_softmax else outputs

    @cached_property
    def _shallow_trees(self) -> ShallowTrees | None:
        return ShallowTrees.from_ensemble(self)

    @cached_property
    def _kernel_arguments(self) -> tuple[NDArray, ...]:
        """Packed arrays. They may come from a file, and the kernel does not check indices."""
        nodes = np.empty(len(self.features), _NODE)
        nodes["feature"], nodes["threshold"] = self.features, self.thresholds
        nodes["missing_right"], nodes["children"] = self.missing_right, self.children
        roots, outputs = self.roots.astype(np.int32), self.leaf_outputs.astype(np.uint16)
        starts = np.append(0, np.cumsum(self.leaf_sizes.astype(np.uint16), dtype=np.int64))
        children, references = nodes["children"], np.append(roots, nodes["children"])
        if not (
            ((-len(starts) < references) & (references < len(nodes))).all()
            and ((children < 0) | (children > np.arange(len(nodes))[:, None])).all()
            and (nodes["feature"] < len(self.input_columns)).all()
            and (outputs < len(self.offset)).all()
            and starts[-1] == len(outputs) == len(self.leaf_values)
        ):
            raise InputError("the arrays of a tree are inconsistent; restore the model or retrain")
        return roots, nodes, starts, outputs, self.leaf_values.astype(np.float32)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


class TreeFamily(MemberFamily):
    """A family whose members are `TreeEnsemble`s."""

    member_type: ClassVar[type] = TreeEnsemble

    @classmethod
    def predict_members(cls, members: Sequence[Any], X: Any, class_count: int) -> NDArray:
        return np.stack([member.predict_outputs(X) for member in members])


def _round_down_to_float32(thresholds: NDArray) -> NDArray[np.float32]:
    """Return the float32 thresholds that split float32 values exactly as `thresholds` do."""
    rounded = thresholds.clip(np.finfo(np.float32).min, np.finfo(np.float32).max).astype(np.float32)
    return np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)


@compile_kernel
def _accumulate_leaves(
    X: NDArray,
    roots: NDArray,
    nodes: NDArray,
    leaf_starts: NDArray,
    leaf_outputs: NDArray,
    leaf_values: NDArray,
    sums: NDArray,
) -> None:
    """Add each tree's leaf to `sums`.

    A block of rows descends a tree level by level without branches, which lets the processor
    overlap the rows' memory accesses.
    """
    positions = np.empty(_BLOCK_ROWS, np.int32)
    active_rows = np.empty(_BLOCK_ROWS, np.uint32)
    for first_row in range(0, len(X), _BLOCK_ROWS):
        block = X[first_row : first_row + _BLOCK_ROWS]
        for root in roots:
            for row in range(len(block)):
                positions[row], active_rows[row] = root, row
            active_count = len(block) if root >= 0 else 0
            while active_count:
                remaining_count = 0
                for slot in range(active_count):
                    row = active_rows[np.uint32(slot)]
                    node = nodes[np.uint32(positions[row])]
                    value = block[row, node.feature]
                    side = (value > node.threshold) | ((value != value) & node.missing_right)
                    positions[row] = child = node.children[np.uint32(side)]
                    active_rows[np.uint32(remaining_count)] = row
                    remaining_count += child >= 0
                active_count = remaining_count
            for row in range(len(block)):
                leaf = np.uint32(~positions[row])
                for entry in range(leaf_starts[leaf], leaf_starts[leaf + 1]):
                    index = np.uint64(entry)
                    sums[np.uint64(first_row + row), leaf_outputs[index]] += leaf_values[index]
