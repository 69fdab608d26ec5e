"""Nearest-neighbor search on distance matrices, and leave-one-out validation samples."""

import numpy as np
from numpy.typing import NDArray

from manyfit.multiview.views import apply_kernel
from manyfit.validation import POSITIVE_INTEGER, StrOptions

AUTO_OR_POSITIVE_INTEGER = [StrOptions({"auto"}), POSITIVE_INTEGER]


def find_neighbors(distances: NDArray, count: int) -> NDArray[np.intp]:
    """Return the columns of each row's `count` smallest distances (or of all), nearest first."""
    count = min(count, distances.shape[1])
    neighbors = np.argpartition(distances, count - 1, axis=1)[:, :count]
    order = np.lexsort((neighbors, np.take_along_axis(distances, neighbors, axis=1)))
    return np.take_along_axis(neighbors, order, axis=1)


def find_leave_one_out_neighbors(
    distances: NDArray, indices: NDArray, count: int
) -> NDArray[np.intp]:
    """Return the neighbors of the training items at `indices`, excluding each item itself."""
    rows = distances[indices]
    rows[np.arange(len(indices)), indices] = np.inf
    return find_neighbors(rows, min(count, len(distances) - 1))


def sample_items(item_count: int, max_size: int, seed: int) -> NDArray[np.intp]:
    """Return the sorted indices of a random sample of at most `max_size` items."""
    return np.sort(np.random.default_rng(seed).permutation(item_count)[:max_size])


def compute_vote_fractions(neighbor_classes: NDArray, class_count: int) -> NDArray[np.float64]:
    """Return each class's fraction of each row of `neighbor_classes` (queries, neighbors)."""
    query_count, neighbor_count = neighbor_classes.shape
    flat_indices = np.arange(query_count)[:, None] * class_count + neighbor_classes
    counts = np.bincount(flat_indices.ravel(), minlength=query_count * class_count)
    return counts.reshape(-1, class_count) / neighbor_count


def has_mixed_classes(neighbor_classes: NDArray) -> NDArray[np.bool_]:
    """Return the mask of the rows of `neighbor_classes` that have more than one class."""
    return np.any(neighbor_classes != neighbor_classes[:, :1], axis=1)


def apply_unit_kernel(distances: NDArray) -> NDArray:
    """Overwrite normalized `distances` with exp(-d)."""
    return apply_kernel(distances, gamma=1.0, linear=False)
