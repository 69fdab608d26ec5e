"""Register-blocked float32 matrix tiles, in vectors of the host's native width."""

from itertools import product
from typing import Any

from llvmlite import binding
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from manyfit.simd.codegen import (
    INT64,
    emit_broadcast,
    emit_lane_sums,
    emit_llvm_call,
    emit_load,
    emit_shuffle,
    emit_store,
    get_vector_type,
)
from manyfit.simd.memory import POINTER_TYPE

_CPU_FEATURES = config.CPU_FEATURES
if _CPU_FEATURES is None:
    _CPU_FEATURES = binding.get_host_cpu_features().flatten()

# A tile's accumulators are TILE_ROWS x TILE_VECTORS registers of REGISTER_LANES floats: 24 of the
# 32 registers with AVX-512 or NEON, and 12 of the 16 with AVX2.
if "+avx512f" in _CPU_FEATURES:
    REGISTER_LANES, TILE_VECTORS = 16, 4
elif "+avx" in _CPU_FEATURES:
    REGISTER_LANES, TILE_VECTORS = 8, 2
else:
    REGISTER_LANES, TILE_VECTORS = 4, 4
TILE_ROWS = 6
REMAINDER_TILE_ROWS = 2
# A tile of dot products has the same number of accumulators, one for each product.
DOT_TILE_COLUMNS = 4
DOT_TILE_ROWS = TILE_ROWS * TILE_VECTORS // DOT_TILE_COLUMNS

_REGISTER = get_vector_type(REGISTER_LANES)


def _emit_offset(builder: Any, pointer: Any, index: Any, stride: Any) -> Any:
    return builder.gep(pointer, [builder.mul(index, stride)])


def _emit_vector_pointers(builder: Any, row_pointer: Any, vector_count: int) -> list[Any]:
    offsets = range(0, vector_count * REGISTER_LANES, REGISTER_LANES)
    return [builder.gep(row_pointer, [INT64(offset)]) for offset in offsets]


def _emit_row_pointers(
    builder: Any, matrix: tuple[Any, Any], tile_rows: int, row_count: Any
) -> list[Any]:
    """Tile rows past `row_count` repeat the last row of `matrix`, so they stay in bounds."""
    last_row = builder.sub(row_count, INT64(1))
    rows = [
        builder.select(builder.icmp_signed("<", row, last_row), row, last_row)
        for row in map(INT64, range(tile_rows))
    ]
    return [_emit_offset(builder, matrix[0], row, matrix[1]) for row in rows]


def _emit_tile_product(builder: Any, tile_rows: int, vector_count: int, operands: Any) -> None:
    """Emit `multiply_tile` for `tile_rows` x `vector_count` accumulator registers."""
    c, c_stride, a, a_stride, a_column_stride, b, b_stride, depth, row_count, _, accumulate = (
        operands
    )
    a_rows = _emit_row_pointers(builder, (a, a_stride), tile_rows, row_count)
    targets = [
        pointer
        for c_row in _emit_row_pointers(builder, (c, c_stride), tile_rows, row_count)
        for pointer in _emit_vector_pointers(builder, c_row, vector_count)
    ]
    accumulators = [cgutils.alloca_once_value(builder, _REGISTER(None)) for _ in targets]
    with builder.if_then(accumulate):
        for accumulator, target in zip(accumulators, targets, strict=True):
            builder.store(emit_load(builder, target, _REGISTER), accumulator)
    with cgutils.for_range(builder, depth) as loop:
        b_row = _emit_offset(builder, b, loop.index, b_stride)
        b_pointers = _emit_vector_pointers(builder, b_row, vector_count)
        b_vectors = [emit_load(builder, pointer, _REGISTER) for pointer in b_pointers]
        for row, a_row in enumerate(a_rows):
            a_scalar = builder.load(_emit_offset(builder, a_row, loop.index, a_column_stride))
            a_vector = emit_broadcast(builder, a_scalar, _REGISTER)
            for column, b_vector in enumerate(b_vectors):
                accumulator = accumulators[row * vector_count + column]
                terms = [a_vector, b_vector, builder.load(accumulator)]
                builder.store(emit_llvm_call(builder, "fmuladd", terms), accumulator)
    for accumulator, target in zip(accumulators, targets, strict=True):
        emit_store(builder, target, builder.load(accumulator))


@intrinsic
def multiply_tile(typing_context: Any, operands: Any) -> Any:
    """Compute `c = a @ b`, or `c += a @ b` if `accumulate` is true.

    `operands` is (c, c_stride, a, a_stride, a_column_stride, b, b_stride, depth, row_count,
    vector_count, accumulate), with `row_count <= TILE_ROWS` and `vector_count <= TILE_VECTORS`.
    """

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values = cgutils.unpack_tuple(builder, arguments[0])
        row_count, vector_count = values[8:10]
        is_full_tile = builder.icmp_signed(">", row_count, INT64(REMAINDER_TILE_ROWS))
        for count in range(1, TILE_VECTORS + 1):
            with (
                builder.if_then(builder.icmp_signed("==", vector_count, INT64(count))),
                builder.if_else(is_full_tile) as (full_branch, remainder_branch),
            ):
                with full_branch:
                    _emit_tile_product(builder, TILE_ROWS, count, values)
                with remainder_branch:
                    _emit_tile_product(builder, REMAINDER_TILE_ROWS, count, values)

    return types.none(operands), emit_code


def _emit_dot_products(builder: Any, tile_rows: int, operands: Any) -> None:
    """Emit `multiply_transposed_tile` for `tile_rows` x `DOT_TILE_COLUMNS` accumulators."""
    c, c_stride, a, a_stride, b, b_stride, vector_count, row_count = operands
    a_rows = _emit_row_pointers(builder, (a, a_stride), tile_rows, row_count)
    b_rows = [_emit_offset(builder, b, INT64(row), b_stride) for row in range(DOT_TILE_COLUMNS)]
    accumulators = [
        cgutils.alloca_once_value(builder, _REGISTER(None)) for _ in product(a_rows, b_rows)
    ]
    with cgutils.for_range(builder, vector_count) as loop:

        def emit_row_load(row: Any) -> Any:
            pointer = _emit_offset(builder, row, loop.index, INT64(REGISTER_LANES))
            return emit_load(builder, pointer, _REGISTER)

        factors = product(map(emit_row_load, a_rows), map(emit_row_load, b_rows))
        for accumulator, pair in zip(accumulators, factors, strict=True):
            terms = [*pair, builder.load(accumulator)]
            builder.store(emit_llvm_call(builder, "fmuladd", terms), accumulator)
    sums = emit_lane_sums(builder, [builder.load(accumulator) for accumulator in accumulators])
    for row, target in enumerate(_emit_row_pointers(builder, (c, c_stride), tile_rows, row_count)):
        index, lane = divmod(row * DOT_TILE_COLUMNS, REGISTER_LANES)
        lanes = range(lane, lane + DOT_TILE_COLUMNS)
        emit_store(builder, target, emit_shuffle(builder, sums[index], sums[index], lanes))


@intrinsic
def multiply_transposed_tile(typing_context: Any, operands: Any) -> Any:
    """Compute `c = a @ b.T` for `DOT_TILE_COLUMNS` rows of `b`.

    `operands` is (c, c_stride, a, a_stride, b, b_stride, vector_count, row_count), where
    `vector_count` is the length of the rows, and `a` has `row_count <= DOT_TILE_ROWS` rows.
    """

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values = cgutils.unpack_tuple(builder, arguments[0])
        is_full_tile = builder.icmp_signed(">", values[-1], INT64(REMAINDER_TILE_ROWS))
        with builder.if_else(is_full_tile) as (full_branch, remainder_branch):
            with full_branch:
                _emit_dot_products(builder, DOT_TILE_ROWS, values)
            with remainder_branch:
                _emit_dot_products(builder, REMAINDER_TILE_ROWS, values)

    return types.none(operands), emit_code


@intrinsic
def transpose_tile(
    typing_context: Any, target: Any, target_stride: Any, source: Any, source_stride: Any
) -> Any:
    """Transpose a square of `REGISTER_LANES` rows, by log2(REGISTER_LANES) perfect shuffles."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def emit_row_pointers(pointer: Any, stride: Any) -> list[Any]:
            indices = map(INT64, range(REGISTER_LANES))
            return [_emit_offset(builder, pointer, index, stride) for index in indices]

        half = REGISTER_LANES // 2
        low_mask = [lane // 2 + lane % 2 * REGISTER_LANES for lane in range(REGISTER_LANES)]
        masks = low_mask, [lane + half for lane in low_mask]
        sources = emit_row_pointers(*arguments[2:])
        rows = [emit_load(builder, pointer, _REGISTER) for pointer in sources]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [emit_shuffle(builder, *pair, mask) for pair in pairs for mask in masks]
        for row, pointer in zip(rows, emit_row_pointers(*arguments[:2]), strict=True):
            emit_store(builder, pointer, row)

    return types.none(POINTER_TYPE, types.int64, POINTER_TYPE, types.int64), emit_code
