"""The preconditioner of SOAP [1]_, which runs Adam in the eigenbasis of the gradient covariance.

A weight gradient G has two covariances: G @ G.T over the layer's outputs, and G.T @ G over its
inputs. Rotating G into their eigenbases decorrelates it, so Adam also converges along low-variance
directions, such as the difference of two collinear features. The eigenvectors are tracked by
orthogonal iteration, without LAPACK, whose results depend on its thread count.

As in [2]_, long axes are split into segments, and each segment has a basis of its own. The cost of
a rotation is proportional to the segment length.

References
----------
.. [1] N. Vyas et al., "SOAP: improving and stabilizing Shampoo using Adam", ICLR 2025.
.. [2] R. Anil et al., "Scalable second order optimization for deep learning", 2020.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numba import float32, float64
from numpy.typing import NDArray

from manyfit.jit import compile_inline, compile_kernel, inline_source
from manyfit.neural_network.arithmetic import (
    UNIT_STRIDE,
    add_scaled,
    compute_dot,
    copy_values,
    multiply_by_transpose,
    multiply_matrices,
    transpose_matrix,
)
from manyfit.simd.memory import Pointer, allocate_aligned, get_pointer, pad_to_cache_line
from manyfit.simd.vectors import LANE_COUNT, load_vector, optimize_for_size, store_vector

# A segment of one axis of one weight matrix. At `offset` it has three matrices of shape
# (stride, stride).
SEGMENT_DTYPE = np.dtype(
    [(name, "i8") for name in ("is_output", "start", "size", "stride", "offset")]
)
# The columns of BASIS are the eigenvectors. numba would specialize a kernel for each Python int.
COVARIANCE, BASIS, INVERSE_BASIS = np.arange(3)

# The first layer's inputs are one segment, since any two features may be collinear.
_MAX_FEATURE_AXIS_SIZE = 272  # a longer axis is not rotated
_SEGMENT_SIZE = 64  # of the other axes, without the bias
_COVARIANCE_INTERVAL = 4  # steps
_COVARIANCE_DECAY = 0.9
_BASIS_INTERVAL = 16  # steps; a multiple of _COVARIANCE_INTERVAL
_PANEL_ROWS = 6  # vectors that are orthogonalized together, by matrix products
_RIDGE = 1e-5  # times the largest eigenvalue: keeps a singular covariance's basis complete


def create_preconditioner(layers: NDArray) -> tuple[NDArray, NDArray]:
    """Return the `SEGMENT_DTYPE` records, with one row for each layer, and their initial matrices.

    Rows are padded with segments of size 0.
    """
    rows = [_list_segments(layer, is_first=index == 0) for index, layer in enumerate(layers)]
    segments = np.zeros((len(layers), max(map(len, rows), default=0)), SEGMENT_DTYPE)
    for records, row in zip(segments, rows, strict=True):
        records[: len(row)] = row
    lengths = 3 * segments["stride"] ** 2
    segments["offset"] = lengths.cumsum().reshape(segments.shape) - lengths
    matrices = allocate_aligned(int(lengths.sum()))
    for _, _, size, stride, offset in segments.ravel().tolist():
        views = matrices[offset : offset + 3 * stride**2].reshape(3, stride, stride)
        views[BASIS:, :size, :size] = np.eye(size)
    return segments, matrices


def _list_segments(layer: Any, is_first: bool) -> list[tuple[int, ...]]:
    """Return the `SEGMENT_DTYPE` values of the rotated segments of `layer`, with offsets of 0."""
    column_count, row_count = layer["input_count"] + 1, layer["output_count"]
    input_bounds = _split_axis(column_count)
    if is_first and column_count > 1:
        input_bounds = [0, column_count] if column_count <= _MAX_FEATURE_AXIS_SIZE else []
    return [
        (is_output, start, stop - start, pad_to_cache_line(stop - start), 0)
        for is_output, bounds in enumerate([input_bounds, _split_axis(row_count)])
        for start, stop in pairwise(bounds)
    ]


def _split_axis(size: int) -> list[int]:
    """Return the bounds of similar segments that start on cache lines. None has length 1."""
    segment_count = max(1, math.ceil((size - 1) / _SEGMENT_SIZE))
    step = pad_to_cache_line(max(1, math.ceil((size - 1) / segment_count)))
    return [*range(0, size - 1, step), size]


@compile_inline
def _get_matrix(matrices: Pointer, segment: Any, index: int) -> Pointer:
    return get_pointer(matrices, segment.offset + index * segment.stride * segment.stride)


@compile_kernel
def _multiply_segment(
    values: Pointer, layer: Any, segment: Any, matrix: Pointer, scratch: Pointer
) -> None:
    """Replace a segment of `values` by `matrix.T @ values` (outputs) or `values @ matrix`."""
    optimize_for_size()
    stride, row_count, column_count = layer.weight_stride, layer.output_count, layer.weight_stride
    if segment.is_output:
        values, row_count = get_pointer(values, segment.start * stride), segment.size
        left, right = (matrix, UNIT_STRIDE, segment.stride), (values, stride)
    else:
        values, column_count = get_pointer(values, segment.start), segment.stride
        left, right = (values, stride, UNIT_STRIDE), (matrix, segment.stride)
    multiply_matrices((scratch, stride), left, right, (row_count, segment.size, column_count))
    for offset in range(0, row_count * stride, stride):
        copy_values(get_pointer(values, offset), get_pointer(scratch, offset), column_count)


@inline_source
def rotate_matrix(
    values: Pointer, layer: Any, segments: NDArray, matrices: Pointer, basis: int, scratch: Pointer
) -> None:
    """Rotate the `layer`-shaped `values` in place by `BASIS` or `INVERSE_BASIS`, on both axes."""
    for index in range(len(segments)):
        if segments[index].size:
            matrix = _get_matrix(matrices, segments[index], basis)
            _multiply_segment(values, layer, segments[index], matrix, scratch)


@inline_source
def _orthonormalize_rows(vectors: Pointer, size: int, stride: int, scratch: Pointer) -> None:
    """Apply block Gram-Schmidt. A second pass restores the orthogonality that float32 loses."""
    overlaps, components = scratch, get_pointer(scratch, _PANEL_ROWS * stride)
    for start in range(0, size, _PANEL_ROWS):
        panel, row_count = get_pointer(vectors, start * stride), min(_PANEL_ROWS, size - start)
        for _ in range(2):
            if start:
                earlier, shape = (vectors, stride), (row_count, size, start)
                multiply_by_transpose((overlaps, stride), (panel, stride), earlier, shape)
                shape = (row_count, start, stride)
                coefficients = (overlaps, stride, UNIT_STRIDE)
                multiply_matrices((components, stride), coefficients, earlier, shape)
                add_scaled(panel, 1.0, components, -1.0, row_count * stride)
            for i in range(row_count):
                vector = get_pointer(panel, i * stride)
                norm = math.sqrt(compute_dot(vector, vector, stride))
                add_scaled(vector, 1 / (norm + 1e-30), vector, 0.0, stride)
                for j in range(i + 1, row_count):
                    later = get_pointer(panel, j * stride)
                    overlap = compute_dot(later, vector, stride)
                    add_scaled(later, 1.0, vector, -float64(overlap), stride)


@inline_source
def _iterate_eigenvectors(
    vectors: Pointer, segment: Any, matrices: Pointer, products: Pointer
) -> None:
    """Write one step of orthogonal iteration to the rows of `vectors`, by decreasing eigenvalue."""
    size, stride = segment.size, segment.stride
    previous = _get_matrix(matrices, segment, INVERSE_BASIS)
    covariance = (_get_matrix(matrices, segment, COVARIANCE), stride)
    shape = (size, size, stride)
    multiply_matrices((products, stride), (previous, stride, UNIT_STRIDE), covariance, shape)
    eigenvalues, largest = np.empty(size, np.float32), float32(1e-30)
    for i in range(size):
        product = get_pointer(products, i * stride)
        eigenvalues[i] = compute_dot(product, get_pointer(previous, i * stride), stride)
        largest = max(largest, eigenvalues[i])
    for i in range(stride * stride):
        vectors[i] = 0
    for i in range(size):
        rank = 0
        for j in range(size):
            rank += (eigenvalues[j] > eigenvalues[i]) | (eigenvalues[j] == eigenvalues[i]) & (j < i)
        vector, product = get_pointer(vectors, rank * stride), get_pointer(products, i * stride)
        copy_values(vector, product, stride)
        add_scaled(vector, 1 / largest, get_pointer(previous, i * stride), _RIDGE, stride)
    _orthonormalize_rows(vectors, size, stride, products)


@compile_kernel
def update_preconditioner(
    state: tuple[Pointer, Pointer, Pointer],
    layer: Any,
    segment: Any,
    matrices: Pointer,
    step: int,
    scratch: tuple[Pointer, Pointer],
) -> None:
    """Update the covariance and eigenbasis of `segment`, if they are due at `step` (from 0).

    `state` is (gradients, first_moments, second_moments). Adam's moments are stored in the
    eigenbasis, so they are rotated with it.
    """
    optimize_for_size()
    if segment.size == 0 or step % _COVARIANCE_INTERVAL:
        return
    gradients, first_moments, second_moments = state
    size, stride, weight_stride = segment.size, segment.stride, layer.weight_stride
    factor, depth = (get_pointer(gradients, segment.start), weight_stride), layer.output_count
    if segment.is_output:
        factor, depth = (scratch[1], stride), layer.input_count + 1
        rows = get_pointer(gradients, segment.start * weight_stride)
        transpose_matrix(factor, (rows, weight_stride), size, depth)
    transposed = (factor[0], UNIT_STRIDE, factor[1])
    multiply_matrices((scratch[0], stride), transposed, factor, (size, depth, size))
    covariance = _get_matrix(matrices, segment, COVARIANCE)
    add_scaled(covariance, _COVARIANCE_DECAY, scratch[0], 1.0, size * stride)
    if step > _BASIS_INTERVAL and step % _BASIS_INTERVAL:
        return
    for row in range(size):  # the padding of `gradients` is arbitrary
        for i in range(size, stride):
            covariance[row * stride + i] = 0

    basis = _get_matrix(matrices, segment, BASIS)
    inverse = _get_matrix(matrices, segment, INVERSE_BASIS)
    vectors, rotation = scratch
    _iterate_eigenvectors(vectors, segment, matrices, rotation)
    transpose_matrix((basis, stride), (vectors, stride), size, size)
    previous, shape = (inverse, stride, UNIT_STRIDE), (size, size, stride)
    multiply_matrices((rotation, stride), previous, (basis, stride), shape)
    copy_values(inverse, vectors, size * stride)
    _multiply_segment(first_moments, layer, segment, rotation, vectors)
    # Variances of uncorrelated components transform by the squared entries of the rotation.
    for i in range(0, size * stride, LANE_COUNT):
        store_vector(rotation, i, load_vector(rotation, i) * load_vector(rotation, i))
    _multiply_segment(second_moments, layer, segment, rotation, vectors)
