"""Matrix multiplication and elementary functions in float32.

For a small layer, the overhead of a BLAS call and its repacking of the operands exceed the cost of
the product. A matrix is passed as a pointer and its row stride.
"""

import numpy as np
from numba import float32, int32

from manyfit.jit import compile_inline, compile_kernel
from manyfit.simd.memory import Pointer, bitcast_to_float32, bitcast_to_int32, get_pointer
from manyfit.simd.tiles import (
    DOT_TILE_COLUMNS,
    DOT_TILE_ROWS,
    REGISTER_LANES,
    REMAINDER_TILE_ROWS,
    TILE_ROWS,
    TILE_VECTORS,
    multiply_tile,
    multiply_transposed_tile,
    transpose_tile,
)
from manyfit.simd.vectors import (
    LANE_COUNT,
    broadcast_scalar,
    load_vector,
    optimize_for_size,
    store_vector,
    sum_lanes,
)

UNIT_STRIDE = np.int64(1)  # numba would compile another specialization for a Python int
_MAX_BLOCK_DEPTH = 160  # rows of a block of `b` that fit in the L1 cache


@compile_kernel
def multiply_matrices(
    c: tuple[Pointer, int],
    a: tuple[Pointer, int, int],
    b: tuple[Pointer, int],
    shape: tuple[int, int, int],
) -> None:
    """Compute `c = a @ b` for `shape` = (row_count, depth, column_count).

    `column_count` is rounded up to whole vectors. `a` has a row stride and a column stride, so it
    can be a transposed view.
    """
    optimize_for_size()
    row_count, depth, column_count = shape
    vector_count = (column_count + REGISTER_LANES - 1) // REGISTER_LANES
    block_depth = depth
    if depth > _MAX_BLOCK_DEPTH:
        block_depth = depth // (depth // _MAX_BLOCK_DEPTH + 1) + 1
    j = 0
    while j < vector_count:
        remaining = vector_count - j
        # Two tiles of similar width are faster than a full tile and a narrow one.
        is_uneven = TILE_VECTORS < remaining <= 2 * TILE_VECTORS - 2
        width = min(remaining, TILE_VECTORS - 1 if is_uneven else TILE_VECTORS)
        k = 0
        while k < depth:
            i = 0
            while i < row_count:
                is_full_tile = row_count - i > 2 * REMAINDER_TILE_ROWS
                height = min(row_count - i, TILE_ROWS if is_full_tile else REMAINDER_TILE_ROWS)
                multiply_tile((
                    get_pointer(c[0], i * c[1] + j * REGISTER_LANES), c[1],
                    get_pointer(a[0], i * a[1] + k * a[2]), a[1], a[2],
                    get_pointer(b[0], k * b[1] + j * REGISTER_LANES), b[1],
                    min(block_depth, depth - k), height, width, k > 0,
                ))  # fmt: skip
                i += height
            k += block_depth
        j += width


@compile_kernel
def multiply_by_transpose(
    c: tuple[Pointer, int],
    a: tuple[Pointer, int],
    b: tuple[Pointer, int],
    shape: tuple[int, int, int],
) -> None:
    """Compute `c = a @ b.T` for `shape` = (row_count, depth, column_count).

    `depth` is rounded up to whole vectors, so the padding of `a` or of `b` must be 0.
    `column_count` is rounded up to a multiple of `DOT_TILE_COLUMNS`.
    """
    optimize_for_size()
    row_count, depth, column_count = shape
    vector_count = (depth + REGISTER_LANES - 1) // REGISTER_LANES
    for i in range(0, row_count, DOT_TILE_ROWS):
        for j in range(0, column_count, DOT_TILE_COLUMNS):
            multiply_transposed_tile((
                get_pointer(c[0], i * c[1] + j), c[1],
                get_pointer(a[0], i * a[1]), a[1],
                get_pointer(b[0], j * b[1]), b[1],
                vector_count, min(row_count - i, DOT_TILE_ROWS),
            ))  # fmt: skip


@compile_kernel
def transpose_matrix(
    target: tuple[Pointer, int], source: tuple[Pointer, int], row_count: int, column_count: int
) -> None:
    """Assign `target[j, i] = source[i, j]`, with both counts rounded up to whole vectors."""
    for j in range(0, column_count, REGISTER_LANES):
        for i in range(0, row_count, REGISTER_LANES):
            target_tile = get_pointer(target[0], j * target[1] + i)
            source_tile = get_pointer(source[0], i * source[1] + j)
            transpose_tile(target_tile, target[1], source_tile, source[1])


@compile_inline
def flush_to_zero(x: float) -> float:
    """Round |x| < 1e-15 to 0, before it decays to a subnormal, which is 100 times slower."""
    return float32(0) if abs(x) < float32(1e-15) else x


@compile_inline
def copy_values(target: Pointer, source: Pointer, size: int) -> None:
    """Assign `target[:size] = source[:size]`. `size` is a multiple of `LANE_COUNT`."""
    for i in range(0, size, LANE_COUNT):
        store_vector(target, i, load_vector(source, i))


@compile_inline
def compute_dot(left: Pointer, right: Pointer, size: int) -> float:
    """Return `left[:size] @ right[:size]`. `size` is a multiple of `LANE_COUNT`."""
    total = broadcast_scalar(0)
    for i in range(0, size, LANE_COUNT):
        total = total + load_vector(left, i) * load_vector(right, i)
    return sum_lanes(total)


@compile_inline
def add_scaled(
    target: Pointer, target_scale: float, source: Pointer, source_scale: float, size: int
) -> None:
    """Assign `target = target_scale * target + source_scale * source` for `size` values.

    `size` is a multiple of `LANE_COUNT`.
    """
    target_factor, source_factor = broadcast_scalar(target_scale), broadcast_scalar(source_scale)
    for i in range(0, size, LANE_COUNT):
        total = target_factor * load_vector(target, i) + source_factor * load_vector(source, i)
        store_vector(target, i, total)


@compile_inline
def approximate_exp(x: float) -> float:
    """Return e^x with a relative error of 4e-6. `x` is clipped to [-30, 30]; NaN propagates.

    e^x = 2^n * 2^f for an integer n and |f| <= 1/2. n is written to the exponent bits, and 2^f is
    a polynomial.
    """
    x = float32(-30) if x < float32(-30) else x
    x = float32(30) if x > float32(30) else x
    power = x * float32(1.442695041)
    # Adding 1.5 * 2^23 + 127 rounds to an integer and applies the exponent bias.
    biased = bitcast_to_int32(power + float32(12583039))
    f = power - float32(int32(biased - 0x4B40007F))
    series = float32(0.009676036) + f * float32(0.001340043)
    series = float32(0.240221074) + f * (float32(0.055503272) + f * series)
    mantissa = float32(1) + f * (float32(0.693147188) + f * series)
    return mantissa * bitcast_to_float32(int32(biased << 23))


@compile_inline
def approximate_rsqrt(x: float) -> float:
    """Return 1 / sqrt(x) with a relative error of 5e-6: a bit-level estimate, two Newton steps."""
    y = bitcast_to_float32(int32(0x5F375A86 - (bitcast_to_int32(x) >> 1)))
    y *= float32(1.5) - float32(0.5) * x * y * y
    return y * (float32(1.5) - float32(0.5) * x * y * y)
