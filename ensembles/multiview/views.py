"""Views: fitted descriptors, which turn features into kernel matrices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import getitem
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from manyfit.inputs.row_hashing import hash_rows
from manyfit.multiview.collection import Descriptor, Distance, ViewFeatures
from manyfit.multiview.distances import compute_distance_matrix, submit_distance_matrix
from manyfit.multiview.pairwise import PrecomputedDistance
from manyfit.parallel import DataHandle, Executor, JoblibExecutor, MapSpec
from manyfit.svm.multiclass import MulticlassSVM
lazy from manyfit.multiview.kernel_functions import transform_distances

_GAMMA_SAMPLE_ENTRIES, _MEDIAN_SAMPLE_ENTRIES = 10**6, 50_000
_ENTRIES_PER_STRIP = 2**16  # repeated passes over a strip of rows stay in the CPU cache


@dataclass(frozen=True)
class View:
    """A fitted descriptor: what a model needs to compare new items with its training items."""

    name: str
    distance: Distance
    rows: NDArray  # the training features, or their column indices if distances are precomputed
    gamma: float

    def compute_distances(self, features: NDArray, executor: Executor) -> NDArray[np.float32]:
        """Return distances of shape (items, training items)."""
        return compute_distance_matrix(self.distance, features, self.rows, executor)

    def compute_kernel(self, features: NDArray, executor: Executor) -> NDArray[np.float32]:
        """Return kernel values of shape (items, training items)."""
        return self.apply_kernel(self.compute_distances(features, executor))

    def submit_kernel(self, features: NDArray, executor: Executor) -> DataHandle[NDArray]:
        """Return a handle to the result of `compute_kernel`."""
        transform = partial(apply_kernel, gamma=self.gamma, linear=self.distance.linear)
        return submit_distance_matrix(self.distance, features, self.rows, transform, executor)

    def apply_kernel(self, distances: NDArray) -> NDArray:
        """Overwrite `distances` with this view's kernel values."""
        return apply_kernel(distances, self.gamma, self.distance.linear)

    def take(self, indices: NDArray) -> Self:
        """Return the view of the training items at `indices`."""
        return replace(self, rows=self.rows[indices])


def apply_kernel(distances: NDArray, gamma: float, linear: bool) -> NDArray:
    """Overwrite the contiguous `distances` with exp(-gamma d), or with 1 - gamma d if `linear`."""
    transform_distances(distances.reshape(-1, copy=False), float(gamma), bool(linear))
    return distances


def estimate_gamma(distances: NDArray) -> float:
    """Return 1 / the mean nonzero distance, with outliers clipped to 10 times the median."""
    sample = distances[:: -(-(len(distances) ** 2) // _GAMMA_SAMPLE_ENTRIES)]
    if not (nonzero_count := np.count_nonzero(sample > 0)):
        return 1.0
    stride = 1 + nonzero_count // _MEDIAN_SAMPLE_ENTRIES
    rows = sample[np.flatnonzero(sample.max(axis=1) > 0)[::stride]]
    row_sums = np.clip(sample, 0, 10 * np.median(rows[rows > 0])).sum(axis=1)
    return float(nonzero_count / row_sums.sum(dtype=np.float64))


def fit_view(descriptor: Descriptor, executor: Executor) -> tuple[View, NDArray[np.float32]]:
    """Return the view of `descriptor`, and the distances between its training items."""
    distances = compute_distance_matrix(
        descriptor.distance, descriptor.features, _get_column_indices(descriptor), executor
    )
    return _create_view(descriptor, estimate_gamma(distances)), distances


def submit_view(descriptor: Descriptor, executor: Executor) -> tuple[View, DataHandle[NDArray]]:
    """Return the view of `descriptor`, and a handle to the kernel of its training items."""
    gamma_and_kernel = submit_distance_matrix(
        descriptor.distance,
        descriptor.features,
        _get_column_indices(descriptor),
        partial(_fit_kernel, linear=descriptor.distance.linear),
        executor,
    )
    # One submission, so that `gamma.get()` also materializes `kernel` before its input is released.
    spec: MapSpec[Any] = MapSpec("kernel", getitem, gamma_and_kernel, [0, 1], batch_size=2)
    gamma, kernel = executor.submit(spec)
    return _create_view(descriptor, gamma.get()), kernel


def hash_items(descriptors: Sequence[Descriptor]) -> NDArray[np.uint64]:
    """Return a hash of each item's features, equal for duplicate items."""
    return hash_rows(*(descriptor.features for descriptor in descriptors))


def compute_mean_kernel(kernels: Sequence[NDArray]) -> NDArray:
    """Return the mean of `kernels` in one new matrix. A single kernel is returned as it is."""
    if len(kernels) == 1:
        return kernels[0]
    total = kernels[0] + kernels[1]
    for kernel in kernels[2:]:
        total += kernel
    total *= np.float32(1 / len(kernels))
    return total


def compute_weighted_sum(weights: ArrayLike, matrices: Sequence[NDArray]) -> NDArray[np.float32]:
    """Return sum(weights[k] * matrices[k]) in one new matrix."""
    total: NDArray = np.zeros(matrices[0].shape, np.float32)
    terms = list(zip(np.asarray(weights, np.float32), matrices, strict=True))
    for rows in _iter_strips(total):
        for weight, matrix in terms:
            if weight:
                total[rows] += weight * matrix[rows]
    return total


def compute_mean_distance(
    views: Sequence[View], distances: Sequence[NDArray]
) -> NDArray[np.float32]:
    """Return the mean of the views' `distances`, each divided by its mean training distance."""
    return compute_weighted_sum([view.gamma / len(views) for view in views], distances)


def iter_item_blocks(
    features: ViewFeatures, entries_per_item: int, max_entries: int = 2**23
) -> Iterator[ViewFeatures]:
    """Yield blocks of items whose kernels have about `max_entries` entries."""
    block_size = max(256, max_entries // max(entries_per_item, 1))
    for start in range(0, len(next(iter(features.values()))), block_size):
        yield {name: values[start : start + block_size] for name, values in features.items()}


def compute_svm_scores(
    views: Sequence[View], svm: MulticlassSVM, features: ViewFeatures, executor: Executor
) -> NDArray:
    """Return the scores (items, classes) of `svm` on the mean kernel of `views`."""
    blocks = list(iter_item_blocks(features, len(views[0].rows), max_entries=2**19))
    spec = MapSpec("score block", _score_block, (views, svm), blocks)
    return np.concatenate(list(executor.map(spec)))


def _score_block(shared: tuple[Sequence[View], MulticlassSVM], features: ViewFeatures) -> NDArray:
    views, svm = shared
    kernels = [view.compute_kernel(features[view.name], JoblibExecutor(1)) for view in views]
    return svm.compute_scores(compute_mean_kernel(kernels))


def _iter_strips(matrix: NDArray) -> Iterator[slice]:
    height = max(1, _ENTRIES_PER_STRIP // matrix.shape[-1])
    return (slice(start, start + height) for start in range(0, len(matrix), height))


def _fit_kernel(distances: NDArray, linear: bool) -> tuple[float, NDArray]:
    gamma = estimate_gamma(distances)
    return gamma, apply_kernel(distances, gamma, linear)


def _get_column_indices(descriptor: Descriptor) -> NDArray | None:
    is_precomputed = isinstance(descriptor.distance, PrecomputedDistance)
    return descriptor.column_indices if is_precomputed else None


def _create_view(descriptor: Descriptor, gamma: float) -> View:
    rows = descriptor.features
    if isinstance(descriptor.distance, PrecomputedDistance):
        indices = descriptor.column_indices
        rows = np.arange(len(rows)) if indices is None else indices
    return View(descriptor.name, descriptor.distance, rows, gamma)
