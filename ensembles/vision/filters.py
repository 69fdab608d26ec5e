"""Separable linear filters, which resize, blur and pool image planes.

A blur and the subsampling that follows it are one filter, so only the retained pixels are computed.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from manyfit.jit import compile_inline, compile_kernel
from manyfit.neural_network.arithmetic import transpose_matrix
from manyfit.simd.memory import Pointer, as_kernel_input, get_pointer
from manyfit.simd.vectors import (
    LANE_COUNT,
    Vector,
    broadcast_scalar,
    load_vector,
    prefer_512_bit_vectors,
    store_vector,
)
from manyfit.vision.matrices import allocate_scratch, get_matrix, pad_to_vectors

type Smoothing = tuple[float, ...]  # the weights of a blur, centered on index len // 2

FILTER_CACHE_SIZE = 2048  # a filter takes about 10 kB
STRIP_WIDTH = 4 * LANE_COUNT  # the columns that the vertical pass keeps in registers


class AxisFilter(NamedTuple):
    """The linear map `output[i] = sum(weights[i] * input[indices[i]])` along one axis.

    If `is_mean`, each row of weights sums to 1. It is then applied to the differences from its
    first input, so that a uniform area stays exactly uniform and has no gradient.
    """

    indices: NDArray[np.int32]  # (output_length, tap_count)
    weights: NDArray[np.float32]  # (output_length, tap_count)
    is_mean: bool = False


type PlaneFilter = tuple[AxisFilter, AxisFilter]  # vertical, horizontal


def make_axis_filter(indices: NDArray, weights: NDArray, length: int) -> AxisFilter:
    """Return a filter for an input of `length` values that is zero outside of its bounds."""
    clipped = np.clip(indices, 0, length - 1)
    weights = np.where(clipped == indices, weights, 0)
    return AxisFilter(clipped.astype(np.int32, "C"), weights.astype(np.float32, "C"))


@lru_cache(FILTER_CACHE_SIZE)
def make_gaussian_smoothing(sigma: float, radius: int | None = None) -> Smoothing:
    """Return a Gaussian that is truncated at `radius`, or else at 4 `sigma` as by OpenCV."""
    radius = radius or round(8 * sigma + 1) // 2
    weights = np.exp(-0.5 * np.square(np.arange(-radius, radius + 1) / sigma))
    return tuple((weights / weights.sum()).tolist())


@lru_cache(FILTER_CACHE_SIZE)
def make_resizing_filter(length: int, output_length: int, smoothing: Smoothing) -> AxisFilter:
    """Return a blur with mirrored borders, followed by linear interpolation at pixel centers."""
    centers = (np.arange(output_length)[:, None] + 0.5) * (length / output_length) - 0.5
    fractions, starts = np.modf(np.clip(centers, 0, length - 1))
    weights = (1 - fractions) * (*smoothing, 0) + fractions * (0, *smoothing)
    indices = starts.astype(int) + np.arange(len(smoothing) + 1) - len(smoothing) // 2
    period = max(2 * length - 2, 1)
    mirrored = np.minimum(indices % period, -indices % period)
    return make_axis_filter(mirrored, weights, length)._replace(is_mean=True)


@lru_cache(FILTER_CACHE_SIZE)
def make_pooling_filter(length: int, cell_count: int) -> AxisFilter:
    """Return sums over cells, to which each pixel contributes linearly by its distance."""
    side = length / cell_count
    centers = (np.arange(cell_count)[:, None] + 0.5) * side - 0.5
    indices = np.floor(centers - side) + 1 + np.arange(np.ceil(2 * side))
    return make_axis_filter(indices, np.maximum(1 - np.abs(indices - centers) / side, 0), length)


def filter_planes(planes: NDArray, plane_filter: PlaneFilter) -> NDArray[np.float32]:
    """Apply `plane_filter` to the last two axes of `planes`."""
    stack = as_kernel_input(planes).reshape(-1, *planes.shape[-2:])
    output = allocate_output(len(stack), plane_filter)
    _filter_stack(stack, plane_filter, output)
    return output.reshape(*planes.shape[:-2], *output.shape[1:])


def allocate_output(plane_count: int, plane_filter: PlaneFilter) -> NDArray[np.float32]:
    """Return an uninitialized array for the results of `plane_filter` on `plane_count` planes."""
    return np.empty((plane_count, *(len(axis.indices) for axis in plane_filter)), np.float32)


@compile_inline
def allocate_source(pixel_count: int) -> NDArray[np.float32]:
    """Return a flat buffer for `filter_source`, which reads past the last pixel."""
    return allocate_scratch(pixel_count + STRIP_WIDTH)


@compile_kernel
def filter_source(source: NDArray, width: int, plane_filter: PlaneFilter, output: NDArray) -> None:
    """Filter the plane in the `allocate_source` buffer `source`, whose row stride is `width`.

    Bands of `LANE_COUNT` output rows are transposed, so that both passes operate on whole vectors.
    """
    prefer_512_bit_vectors()
    (vertical, horizontal), (row_count, column_count) = plane_filter, output.shape
    stride = pad_to_vectors(max(width + STRIP_WIDTH, column_count))
    band = allocate_scratch(3 * LANE_COUNT * stride)
    rows = get_matrix(band, 0, stride)
    columns = get_matrix(band, LANE_COUNT * stride, LANE_COUNT)
    filtered_columns = get_matrix(band, 2 * LANE_COUNT * stride, LANE_COUNT)
    for top in range(0, row_count, LANE_COUNT):
        band_height = min(row_count - top, LANE_COUNT)
        for row in range(band_height):
            filter_row(source, width, vertical, top + row, get_pointer(band, row * stride))
        transpose_matrix(columns, rows, band_height, width)
        for column in range(column_count):
            vector = filter_vectors(columns[0], horizontal, column)
            store_vector(filtered_columns[0], column * LANE_COUNT, vector)
        transpose_matrix(rows, filtered_columns, column_count, band_height)
        for row in range(band_height):
            for column in range(column_count):
                output[top + row, column] = rows[0][row * stride + column]


@compile_inline
def filter_row(
    source: NDArray, width: int, vertical: AxisFilter, row: int, target: Pointer
) -> None:
    """Write output row `row` of the vertical pass, rounded up to `STRIP_WIDTH`, to `target`."""
    for left in range(0, width, STRIP_WIDTH):
        offset = vertical.indices[row, 0] * width + left
        base0 = _load_base(source, offset, vertical)
        base1 = _load_base(source, offset + LANE_COUNT, vertical)
        base2 = _load_base(source, offset + 2 * LANE_COUNT, vertical)
        base3 = _load_base(source, offset + 3 * LANE_COUNT, vertical)
        total0 = total1 = total2 = total3 = broadcast_scalar(0)
        for tap in range(vertical.indices.shape[1]):
            weight = broadcast_scalar(vertical.weights[row, tap])
            offset = vertical.indices[row, tap] * width + left
            total0 = total0 + weight * (load_vector(source, offset) - base0)
            total1 = total1 + weight * (load_vector(source, offset + LANE_COUNT) - base1)
            total2 = total2 + weight * (load_vector(source, offset + 2 * LANE_COUNT) - base2)
            total3 = total3 + weight * (load_vector(source, offset + 3 * LANE_COUNT) - base3)
        store_vector(target, left, total0 + base0)
        store_vector(target, left + LANE_COUNT, total1 + base1)
        store_vector(target, left + 2 * LANE_COUNT, total2 + base2)
        store_vector(target, left + 3 * LANE_COUNT, total3 + base3)


@compile_inline
def filter_vectors(source: Pointer, axis_filter: AxisFilter, index: int) -> Vector:
    """Return output `index` of `axis_filter` for a sequence of vectors."""
    base = _load_base(source, axis_filter.indices[index, 0] * LANE_COUNT, axis_filter)
    total = broadcast_scalar(0)
    for tap in range(axis_filter.indices.shape[1]):
        vector = load_vector(source, axis_filter.indices[index, tap] * LANE_COUNT)
        total = total + broadcast_scalar(axis_filter.weights[index, tap]) * (vector - base)
    return total + base


@compile_inline
def _load_base(source: Pointer, offset: int, axis_filter: AxisFilter) -> Vector:
    """Return the vector that is subtracted from the inputs and added to the output."""
    return load_vector(source, offset) if axis_filter.is_mean else broadcast_scalar(0)


@compile_kernel
def _filter_stack(planes: NDArray, plane_filter: PlaneFilter, output: NDArray) -> None:
    prefer_512_bit_vectors()
    plane_count, height, width = planes.shape
    source = allocate_source(height * width)
    for index in range(plane_count):
        plane = get_pointer(planes, index * height * width)
        for pixel in range(height * width):
            source[pixel] = plane[pixel]
        filter_source(source, width, plane_filter, output[index])
