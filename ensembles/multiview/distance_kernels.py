"""Compiled pairwise distances that are a sum of one term for each column."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from manyfit.jit import compile_inline, compile_kernel
from manyfit.neural_network.arithmetic import multiply_matrices, transpose_matrix
from manyfit.simd.memory import (
    Pointer,
    allocate_aligned,
    as_kernel_input,
    get_pointer,
    pad_to_cache_line,
)
from manyfit.simd.vectors import (
    LANE_COUNT,
    Vector,
    broadcast_scalar,
    compute_abs,
    load_vector,
    prefer_512_bit_vectors,
    store_vector,
)

_UNROLL = 4  # rows of X, and columns, in one iteration of the inner loop
_PRODUCT_PANEL_ROWS = 64  # the width of the widest register tile

# The chi-squared kernel multiplies four denominators. With values in [1e-9, 2^22], the product
# neither underflows nor overflows float32.
_CHI2_OFFSET = 1e-9
_CHI2_MAX_EXPONENT = 22


class DistanceTerm(IntEnum):
    """The contribution of one column to a distance."""

    CHI2 = 0  # (x - y)^2 / (x + y)
    ABSOLUTE = 1  # |x - y|
    SQUARED = 2  # (x - y)^2
    EXPANDED_SQUARED = 3  # x^2 - 2 x y + y^2: a matrix product, faster but subject to cancellation


def compute_additive_distances(X: NDArray, Y: NDArray, term: DistanceTerm) -> NDArray[np.float32]:
    """Sum `term` over the columns, for every pair of a row of `X` and a row of `Y`.

    Parameters
    ----------
    X : ndarray of shape (n_samples_X, n_features)
    Y : ndarray of shape (n_samples_Y, n_features)
        If `Y is X`, one triangle is computed.
    term : DistanceTerm
        `DistanceTerm.CHI2` requires non-negative values.

    Returns
    -------
    ndarray of shape (n_samples_X, n_samples_Y)

    Examples
    --------
    >>> compute_additive_distances(np.eye(2), np.array([[3, 4]]), DistanceTerm.ABSOLUTE).tolist()
    [[6.0], [6.0]]
    """
    if X.shape[1] != Y.shape[1]:
        raise ValueError(f"X has {X.shape[1]} columns, but Y has {Y.shape[1]} columns")
    scale, offset = 1.0, 0.0
    if term == DistanceTerm.CHI2:  # scaling by a power of two is exact
        exponent = int(np.frexp(max(X.max(), Y.max()))[1])
        scale, offset = 2.0 ** (_CHI2_MAX_EXPONENT - max(exponent, -100)), _CHI2_OFFSET
    X_padded = _pad_matrix(X, scale, offset)
    Y_padded = X_padded if Y is X else _pad_matrix(Y, scale, offset)
    distances = allocate_matrix(len(X_padded), len(Y_padded))
    if term == DistanceTerm.EXPANDED_SQUARED:
        panel = allocate_matrix(Y_padded.shape[1], _PRODUCT_PANEL_ROWS)
        norms = np.vecdot(X_padded, X_padded), np.vecdot(Y_padded, Y_padded)
        _expand_squares(X_padded, Y_padded, *norms, Y is X, panel, distances)
    else:
        panel = allocate_matrix(Y_padded.shape[1], LANE_COUNT)
        _sum_terms(X_padded, Y_padded, X.shape[1], int(term), 1 / scale, Y is X, panel, distances)
    if Y is X:
        _mirror_upper_triangle(distances)
    return distances[: len(X), : len(Y)]


def allocate_matrix(row_count: int, column_count: int) -> NDArray[np.float32]:
    """Return a float32 matrix of zeros that starts on a cache line boundary."""
    return allocate_aligned(row_count * column_count).reshape(row_count, column_count)


def _pad_matrix(X: NDArray, scale: float, offset: float) -> NDArray[np.float32]:
    """Return `scale * X + offset`, with both dimensions padded by `offset` to whole vectors."""
    padded = allocate_matrix(*map(pad_to_cache_line, X.shape))
    _fill_padded(as_kernel_input(X), np.float32(scale), np.float32(offset), padded)
    return padded


@compile_kernel
def _fill_padded(X: NDArray, scale: float, offset: float, padded: NDArray) -> None:
    for row in range(len(padded)):
        column_count = X.shape[1] if row < len(X) else 0
        for column in range(column_count):
            padded[row, column] = X[row, column] * scale + offset
        for column in range(column_count, padded.shape[1]):
            padded[row, column] = offset


@compile_kernel
def _mirror_upper_triangle(matrix: NDArray) -> None:
    for row in range(len(matrix)):
        for column in range(row):
            matrix[row, column] = matrix[column, row]


@compile_inline
def _sum_four_terms(x: Pointer, y: tuple, term: int) -> Vector:
    """Sum `term` over four columns, between the row at `x` and the `LANE_COUNT` rows in `y`."""
    x0, x1 = broadcast_scalar(x[0]), broadcast_scalar(x[1])
    x2, x3 = broadcast_scalar(x[2]), broadcast_scalar(x[3])
    d0, d1, d2, d3 = x0 - y[0], x1 - y[1], x2 - y[2], x3 - y[3]
    if term == DistanceTerm.ABSOLUTE:
        return (compute_abs(d0) + compute_abs(d1)) + (compute_abs(d2) + compute_abs(d3))
    if term == DistanceTerm.SQUARED:
        return d0 * d0 + d1 * d1 + d2 * d2 + d3 * d3
    # Division dominates the cost, so four fractions share one: a/b + c/d = (ad + cb) / bd.
    s0, s1, s2, s3 = x0 + y[0], x1 + y[1], x2 + y[2], x3 + y[3]
    s01, s23 = s0 * s1, s2 * s3
    return ((d0 * d0 * s1 + d1 * d1 * s0) * s23 + (d2 * d2 * s3 + d3 * d3 * s2) * s01) / (s01 * s23)


@compile_kernel
def _sum_terms(
    X: NDArray,
    Y: NDArray,
    column_count: int,
    term: int,
    scale: float,
    is_symmetric: bool,
    panel: NDArray,
    distances: NDArray,
) -> None:
    """Fill `distances`, or its upper triangle. `panel` receives transposed rows of `Y`."""
    stride, factor = X.shape[1], broadcast_scalar(scale)
    for j in range(0, len(Y), LANE_COUNT):
        source = get_pointer(Y, j * stride), stride
        transpose_matrix((get_pointer(panel, 0), panel.shape[1]), source, panel.shape[1], stride)
        for i in range(0, j + LANE_COUNT if is_symmetric else len(X), _UNROLL):
            sum0 = sum1 = sum2 = sum3 = broadcast_scalar(0)
            for column in range(0, column_count, _UNROLL):
                y = (
                    load_vector(panel, column * LANE_COUNT),
                    load_vector(panel, (column + 1) * LANE_COUNT),
                    load_vector(panel, (column + 2) * LANE_COUNT),
                    load_vector(panel, (column + 3) * LANE_COUNT),
                )
                x = get_pointer(X, i * stride + column)
                sum0 = sum0 + _sum_four_terms(x, y, term)
                sum1 = sum1 + _sum_four_terms(get_pointer(x, stride), y, term)
                sum2 = sum2 + _sum_four_terms(get_pointer(x, 2 * stride), y, term)
                sum3 = sum3 + _sum_four_terms(get_pointer(x, 3 * stride), y, term)
            store_vector(distances, i * len(Y) + j, sum0 * factor)
            store_vector(distances, (i + 1) * len(Y) + j, sum1 * factor)
            store_vector(distances, (i + 2) * len(Y) + j, sum2 * factor)
            store_vector(distances, (i + 3) * len(Y) + j, sum3 * factor)


@compile_kernel
def _expand_squares(
    X: NDArray,
    Y: NDArray,
    x_norms: NDArray,
    y_norms: NDArray,
    is_symmetric: bool,
    panel: NDArray,
    distances: NDArray,
) -> None:
    """Compute |x|^2 - 2 x.y + |y|^2 from the squared norms. The rest is as in `_sum_terms`."""
    prefer_512_bit_vectors()
    stride, transposed = X.shape[1], (get_pointer(panel, 0), panel.shape[1])
    for j in range(0, len(Y), panel.shape[1]):
        width = min(panel.shape[1], len(Y) - j)
        row_count = j + width if is_symmetric else len(X)
        transpose_matrix(transposed, (get_pointer(Y, j * stride), stride), width, stride)
        products = get_pointer(distances, j), len(Y)
        multiply_matrices(
            products, (get_pointer(X, 0), stride, 1), transposed, (row_count, stride, width)
        )
        norms = get_pointer(y_norms, j)
        for i in range(row_count):
            row = get_pointer(distances, i * len(Y) + j)
            for column in range(width):
                value = x_norms[i] + norms[column] - np.float32(2) * row[column]
                row[column] = np.float32(0) if value < 0 else value
