"""Dense float32 matrix operations for the descriptors' kernels.

Unlike BLAS, they do not repack their operands, and they accept overlapping rows. A matrix is passed
as a pointer and its row stride.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.jit import compile_inline, compile_kernel, inline_source
from manyfit.simd.memory import Pointer, allocate_aligned, get_pointer, pad_to_cache_line
from manyfit.simd.tiles import (
    REGISTER_LANES,
    TILE_ROWS,
    TILE_VECTORS,
    multiply_tile,
)
from manyfit.simd.vectors import LANE_COUNT, optimize_for_size

type Matrix = tuple[Pointer, Any]  # the stride is an int64


def pad_columns(matrix: NDArray) -> NDArray[np.float32]:
    """Return an aligned float32 copy of `matrix`, with zero columns up to whole vectors."""
    row_count, column_count = matrix.shape
    padded = allocate_aligned(row_count * pad_to_cache_line(column_count)).reshape(row_count, -1)
    padded[:, :column_count] = matrix
    return padded


@compile_inline
def pad_to_vectors(count: int) -> int:
    """Round `count` up to a multiple of `LANE_COUNT`."""
    return (count + LANE_COUNT - 1) // LANE_COUNT * LANE_COUNT


@compile_kernel
def allocate_scratch(count: int) -> NDArray[np.float32]:
    """`allocate_aligned` for use inside a kernel."""
    optimize_for_size()
    buffer = np.zeros(count + LANE_COUNT, np.float32)
    offset = -np.int64(buffer.ctypes.data) // buffer.itemsize % LANE_COUNT
    return buffer[offset : offset + count]


@compile_kernel
def multiply_padded(
    c: Matrix, a: Matrix, b: Matrix, shape: tuple[int, int, int], accumulate: bool
) -> None:
    """Compute `c = a @ b`, or `c += a @ b`, for `shape` = (row_count, depth, column_count).

    `column_count` must be a multiple of `LANE_COUNT`.
    """
    optimize_for_size()
    row_count, depth, column_count = shape
    for column in range(0, column_count, TILE_VECTORS * REGISTER_LANES):
        vector_count = min((column_count - column) // REGISTER_LANES, TILE_VECTORS)
        for row in range(0, row_count, TILE_ROWS):
            multiply_tile((
                get_pointer(c[0], row * c[1] + column), c[1],
                get_pointer(a[0], row * a[1]), a[1], 1,
                get_pointer(b[0], column), b[1],
                depth, min(row_count - row, TILE_ROWS), vector_count, accumulate,
            ))  # fmt: skip


@inline_source
def get_matrix(array: NDArray, offset: int, stride: int) -> Matrix:
    """Return the matrix that starts at `array.flat[offset]`."""
    return get_pointer(array, offset), np.int64(stride)  # a literal would specialize each callee
