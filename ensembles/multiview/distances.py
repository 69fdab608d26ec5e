"""Distance matrices, computed in blocks."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from sklearn.utils import check_array

from manyfit.errors import InputError
from manyfit.multiview.collection import Distance
from manyfit.multiview.pairwise import Metric, PrecomputedDistance, check_domain, resolve_distance
from manyfit.parallel import (
    DataHandle,
    Executor,
    JoblibExecutor,
    LocalHandle,
    MapSpec,
    raise_if_cancelled,
)

type BlockSlices = tuple[slice, slice]  # rows, columns

FLOAT_DTYPES = [np.float64, np.float32]

_MAX_BLOCK_WIDTH, _MIN_BLOCK_HEIGHT = 2048, 256  # of the blocks between two sets of rows


def pairwise_distances(
    X: ArrayLike, Y: ArrayLike | None = None, metric: Any = "chi2", n_jobs: int | None = None
) -> NDArray[np.float32]:
    """Compute the distance from each row of `X` to each row of `Y`.

    Parameters
    ----------
    X : array-like of shape (n_samples_X, n_features)
    Y : array-like of shape (n_samples_Y, n_features), default=None
        If None, `X` is used.
    metric : str or callable, default="chi2"
        "chi2" is sum((x - y)^2 / (x + y)). "intersection" is 1 - sum(min(x, y)) for rows scaled to
        sum to 1. "sqeuclidean", "euclidean", "l1" and "cosine" are as in SciPy. A callable must be
        symmetric, and takes two rows or two blocks of rows.
    n_jobs : int, default=None
        The number of threads. None uses every core.

    Returns
    -------
    ndarray of shape (n_samples_X, n_samples_Y) and dtype float32

    Examples
    --------
    >>> pairwise_distances([[1, 0]], [[1, 0], [0, 1], [3, 0]]).round(3)
    array([[0., 2., 1.]], dtype=float32)
    """
    X_array = check_array(X, dtype=FLOAT_DTYPES, input_name="X")
    Y_array = None if Y is None or Y is X else check_array(Y, dtype=FLOAT_DTYPES, input_name="Y")
    distance = resolve_distance(metric, X_array)
    check_domain(distance, X_array, "X")
    if isinstance(distance, PrecomputedDistance):
        return X_array.astype(np.float32)
    if Y_array is not None:
        if Y_array.shape[1] != X_array.shape[1]:
            raise InputError(f"X has {X_array.shape[1]} columns, but Y has {Y_array.shape[1]}")
        check_domain(distance, Y_array, "Y")
    return compute_distance_matrix(distance, X_array, Y_array, JoblibExecutor(n_jobs))


def compute_distance_matrix(
    distance: Distance, X: NDArray, Y: NDArray | None, executor: Executor
) -> NDArray[np.float32]:
    """Return a new matrix (len(X), len(Y)). If `Y` is None, one triangle of X by X is computed."""
    if isinstance(distance, PrecomputedDistance):
        return np.array(X if Y is None else distance.compute_pairwise(X, Y), np.float32, order="C")
    spec = _plan_blocks(distance, X, Y)
    if len(spec.items) == 1 and isinstance(distance, Metric):  # its block is a new array
        (block,) = executor.map(spec)
        return np.ascontiguousarray(block)
    return _assemble_blocks(executor.map(spec), spec.items, len(X), None if Y is None else len(Y))


def submit_distance_matrix[Result](
    distance: Distance,
    X: NDArray,
    Y: NDArray | None,
    transform: Callable[[NDArray], Result],
    executor: Executor,
) -> DataHandle[Result]:
    """Return a handle to `transform(compute_distance_matrix(...))`, which stays on a worker.

    `transform` may overwrite the matrix. Expensive blocks are separate, cached tasks. Otherwise
    one task fills the matrix on threads, so that blocks are neither transferred nor held twice.
    """
    if isinstance(executor, JoblibExecutor):
        return LocalHandle(_compute_and_transform(distance, X, Y, transform, executor))
    if not distance.is_expensive:
        arguments = distance, X, Y, transform, JoblibExecutor()
        return executor.submit_call("distance matrix", _compute_and_transform, *arguments)
    spec = _plan_blocks(distance, X, Y)
    layout = spec.items, len(X), None if Y is None else len(Y)
    return executor.submit_call(
        "distance matrix", _assemble_and_transform, transform, executor.submit(spec), *layout
    )


def _compute_and_transform[Result](
    distance: Distance,
    X: NDArray,
    Y: NDArray | None,
    transform: Callable[[NDArray], Result],
    executor: Executor,
) -> Result:
    return transform(compute_distance_matrix(distance, X, Y, executor))


def _assemble_and_transform[Result](
    transform: Callable[[NDArray], Result], *arguments: Any
) -> Result:
    return transform(_assemble_blocks(*arguments))


def _plan_blocks(distance: Distance, X: NDArray, Y: NDArray | None) -> MapSpec[NDArray]:
    # Large enough to amortize a task; small enough that 1,000 rows occupy several cores.
    height = width = 384 if distance.is_expensive or X[:1].size > 256 else 768
    if Y is not None and not distance.is_expensive:
        width = max(min(len(Y), _MAX_BLOCK_WIDTH), 1)
        height = max(height**2 // width, _MIN_BLOCK_HEIGHT)
    slices = [
        (slice(row, row + height), slice(column, column + width))
        for row in range(0, len(X), height)
        for column in (range(row, len(X), width) if Y is None else range(0, len(Y), width))
    ]
    shared = distance, X, Y
    return MapSpec(
        "distance block", _compute_block, shared, slices, cache_results=distance.is_expensive
    )


def _assemble_blocks(
    blocks: Iterable[NDArray],
    slices: Sequence[BlockSlices],
    row_count: int,
    column_count: int | None,
) -> NDArray[np.float32]:
    """Return the matrix of `blocks`. It is symmetric if `column_count` is None."""
    matrix = np.empty((row_count, row_count if column_count is None else column_count), np.float32)
    for (rows, columns), block in zip(slices, blocks, strict=True):
        raise_if_cancelled()
        matrix[rows, columns] = block
        if column_count is None and rows != columns:
            matrix[columns, rows] = block.T
    return matrix


def _compute_block(
    shared: tuple[Distance, NDArray, NDArray | None], slices: BlockSlices
) -> NDArray[np.float32]:
    (distance, X, Y), (rows, columns) = shared, slices
    is_diagonal = Y is None and rows == columns
    X_block = X[rows]
    Y_block = X_block if is_diagonal else (X if Y is None else Y)[columns]
    distances = np.asarray(distance.compute_pairwise(X_block, Y_block), np.float32)
    if not np.isfinite(distances.max() - distances.min()):
        raise InputError(
            f"the {distance.name} distance returned values that are NaN or too large for float32; "
            "scale the columns down"
        )
    if is_diagonal:
        distances = (distances + distances.T) / 2
        np.fill_diagonal(distances, 0)
    return distances
