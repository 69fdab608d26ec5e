"""LLVM IR fragments for float32 vectors of any lane count. They run while numba compiles."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
_FLOAT32_ALIGNMENT = 4  # bytes: vectors may start at any element


def get_vector_type(lane_count: int) -> ir.VectorType:
    """Return the LLVM type `<lane_count x float>`."""
    return ir.VectorType(ir.FloatType(), lane_count)


def emit_element_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit `&memory[offset]` for the arguments (memory, offset, ...).

    `memory` is a pointer or a contiguous array.
    """
    memory_type, (memory, offset, *_) = signature.args[0], arguments
    if isinstance(memory_type, types.Array):
        memory = context.make_array(memory_type)(context, builder, memory).data
    return builder.gep(memory, [offset])


def emit_intrinsic_call(builder: Any, name: str, return_type: Any, arguments: Sequence[Any]) -> Any:
    """Emit a call of `llvm.<name>`."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}")
    return builder.call(function, arguments)


def emit_load(builder: Any, pointer: Any, vector_type: ir.VectorType) -> Any:
    """Emit an unaligned load of a `vector_type` from the float32 `pointer`."""
    source = builder.bitcast(pointer, vector_type.as_pointer())
    return builder.load(source, align=_FLOAT32_ALIGNMENT, typ=vector_type)


def emit_partial_load(builder: Any, pointer: Any, count: Any, vector_type: ir.VectorType) -> Any:
    """Emit a masked load of the first `count` (an int32) lanes. The other lanes are 0."""
    index_type = ir.VectorType(INT32, vector_type.count)
    lanes = index_type(list(range(vector_type.count)))
    mask = builder.icmp_signed("<", lanes, emit_broadcast(builder, count, index_type))
    source = builder.bitcast(pointer, vector_type.as_pointer())
    arguments = [source, INT32(_FLOAT32_ALIGNMENT), mask, vector_type(None)]
    name = f"masked.load.v{vector_type.count}f32.p0"
    return emit_intrinsic_call(builder, name, vector_type, arguments)


def emit_store(builder: Any, pointer: Any, vector: Any) -> None:
    """Emit an unaligned store of `vector` to the float32 `pointer`."""
    target = builder.bitcast(pointer, vector.type.as_pointer())
    builder.store(vector, target, align=_FLOAT32_ALIGNMENT)


def emit_shuffle(builder: Any, first: Any, second: Any, lane_indices: Sequence[int]) -> Any:
    """Emit `concatenate(first, second)[lane_indices]`."""
    mask = ir.VectorType(INT32, len(lane_indices))(list(lane_indices))
    return builder.shuffle_vector(first, second, mask)


def emit_broadcast(builder: Any, scalar: Any, vector_type: ir.VectorType) -> Any:
    """Emit a `vector_type` with `scalar` in every lane."""
    vector = builder.insert_element(vector_type(ir.Undefined), scalar, INT32(0))
    return emit_shuffle(builder, vector, vector, [0] * vector_type.count)


def emit_lane_sums(builder: Any, vectors: Sequence[Any]) -> Sequence[Any]:
    """Emit vectors whose concatenation starts with the sum of the lanes of each of `vectors`."""
    lane_count = vectors[0].type.count
    masks = [range(parity, 2 * lane_count, 2) for parity in (0, 1)]
    for _ in range(lane_count.bit_length() - 1):
        pairs = [(pair[0], pair[-1]) for pair in batched(vectors, 2, strict=False)]
        vectors = [
            builder.fadd(*(emit_shuffle(builder, *pair, mask) for mask in masks)) for pair in pairs
        ]
    return vectors


def emit_llvm_call(builder: Any, name: str, vectors: Sequence[Any]) -> Any:
    """Emit a call of the element-wise intrinsic `llvm.<name>` on `vectors`."""
    vector_type = vectors[0].type
    return emit_intrinsic_call(builder, f"{name}.v{vector_type.count}f32", vector_type, vectors)
