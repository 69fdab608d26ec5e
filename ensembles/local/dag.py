"""Platt, Cristianini and Shawe-Taylor's DAGSVM, fitted on the neighbors of each query."""

import numpy as np
from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.jit import compile_kernel
from manyfit.local.neighbors import has_mixed_classes
from manyfit.parallel import Executor, MapSpec
from manyfit.simd.memory import as_read_only, mark_read_only
from manyfit.svm.smo import optimize_pair
from manyfit.svm.solver import DEFAULT_TOL

_NEIGHBOR_PAIRS_PER_TASK = 2**21


def predict_local_dag(
    kernel: NDArray,
    class_indices: NDArray,
    neighbors: NDArray,
    query_kernel: NDArray,
    C: float,
    executor: Executor,
) -> NDArray:
    """Return each query's class index.

    `neighbors` (queries, neighbors) indexes the rows of the training `kernel`. `query_kernel` has
    the same shape, and holds the kernel values between each query and its neighbors.
    """
    item_count = len(class_indices)
    if (
        kernel.shape != (item_count,) * 2
        or neighbors.max() >= item_count
        or class_indices.min() < 0
    ):
        raise InputError("the model's arrays are inconsistent; restore the file, or train again")
    predictions = class_indices[neighbors[:, 0]]
    queries = np.flatnonzero(has_mixed_classes(class_indices[neighbors]))
    size = max(1, _NEIGHBOR_PAIRS_PER_TASK // neighbors.shape[1] ** 2)
    blocks = [queries[start : start + size] for start in range(0, len(queries), size)]
    shared = np.ascontiguousarray(kernel, np.float32), class_indices.astype(np.intp), float(C)
    items = [(neighbors[block], query_kernel[block]) for block in blocks]
    results = executor.map(MapSpec("query block", _predict_block, shared, items))
    for block, result in zip(blocks, results, strict=True):
        predictions[block] = result
    return predictions


def _predict_block(
    shared: tuple[NDArray, NDArray, float], item: tuple[NDArray, NDArray]
) -> NDArray:
    (kernel, class_indices, C), (neighbors, query_kernel) = shared, item
    predictions = np.empty(len(neighbors), np.intp)
    arrays = map(as_read_only, (kernel, class_indices, neighbors, query_kernel))
    _traverse_dags(*arrays, C, predictions)
    return predictions


@compile_kernel
def _traverse_dags(
    kernel: NDArray,
    class_indices: NDArray,
    neighbors: NDArray,
    query_kernel: NDArray,
    C: float,
    predictions: NDArray,
) -> None:
    """Order the classes by their nearest item, and repeatedly eliminate the first or the last.

    Only the SVMs on that path are fitted: classes - 1 instead of one per pair.
    """
    local_classes = np.full(len(class_indices), -1, np.intp)  # -1 outside the neighborhood
    upper_bounds, coef = np.full(len(class_indices), C), np.zeros(len(class_indices))
    candidates = np.empty(neighbors.shape[1], np.intp)
    for query in range(len(neighbors)):
        count = 0
        for item in neighbors[query]:
            local_classes[item], position = class_indices[item], 0
            while position < count and candidates[position] != class_indices[item]:
                position += 1
            candidates[position], count = class_indices[item], max(count, position + 1)
        first, last = 0, count - 1
        while first < last:
            positive, negative = candidates[first], candidates[last]
            margin = optimize_pair(
                kernel,
                mark_read_only(local_classes),
                mark_read_only(upper_bounds),
                positive,
                negative,
                DEFAULT_TOL,
                coef,
            )
            for rank in range(neighbors.shape[1]):
                item = neighbors[query, rank]
                if class_indices[item] == positive or class_indices[item] == negative:
                    margin += coef[item] * query_kernel[query, rank]
            first, last = (first, last - 1) if margin >= 0 else (first + 1, last)
        predictions[query] = candidates[first]
        for item in neighbors[query]:
            local_classes[item] = -1
