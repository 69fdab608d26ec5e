"""A vector of 16 float32 lanes as one value inside a kernel. It supports +, -, * and /.

LLVM maps it to one AVX-512 register, two AVX2 registers or four NEON registers. The
auto-vectorizer fails on a running argmax and on accumulators that stay in registers across several
rows, and its overlap checks and remainder loops dominate the time of short loops.
"""

import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic, models, overload, register_model

from manyfit.simd.codegen import (
    INT32,
    emit_broadcast,
    emit_element_pointer,
    emit_lane_sums,
    emit_llvm_call,
    emit_load,
    emit_partial_load,
    emit_store,
    get_vector_type,
)

LANE_COUNT = 16
_LLVM_VECTOR = get_vector_type(LANE_COUNT)

type Vector = Any


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Float32x16")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, data_model_manager: Any, numba_type: Any) -> None:
        super().__init__(data_model_manager, numba_type, _LLVM_VECTOR)


_VECTOR = _VectorType()


@intrinsic
def prefer_512_bit_vectors(typing_context: Any) -> Any:
    """Let LLVM auto-vectorize the calling kernel with 512-bit registers; its default is 256."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # llvmlite's own `add` accepts only attributes that have no value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')

    return types.none(), emit_code


@intrinsic
def optimize_for_size(typing_context: Any) -> Any:
    """Keep LLVM from unrolling the calling kernel's loops, and from inlining it.

    numba optimizes a kernel again inside each of its callers, so its size multiplies compile time.
    """

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.function.attributes.add("optsize")
        builder.function.attributes.add("noinline")

    return types.none(), emit_code


@intrinsic
def load_vector(typing_context: Any, array: Any, offset: Any) -> Any:
    """Return `array.flat[offset : offset + LANE_COUNT]` of a contiguous float32 array."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = emit_element_pointer(context, builder, signature, arguments)
        return emit_load(builder, pointer, _LLVM_VECTOR)

    return _VECTOR(array, types.intp), emit_code


@intrinsic
def load_partial_vector(typing_context: Any, array: Any, offset: Any, count: Any) -> Any:
    """Like `load_vector`, but lanes from `count` on are 0, and their memory is not accessed."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = emit_element_pointer(context, builder, signature, arguments)
        return emit_partial_load(builder, pointer, arguments[2], _LLVM_VECTOR)

    return _VECTOR(array, types.intp, types.int32), emit_code


@intrinsic
def store_vector(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Assign `array.flat[offset : offset + LANE_COUNT] = vector`."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = emit_element_pointer(context, builder, signature, arguments)
        emit_store(builder, pointer, arguments[2])

    return types.void(array, types.intp, _VECTOR), emit_code


@intrinsic
def broadcast_scalar(typing_context: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_broadcast(builder, arguments[0], _LLVM_VECTOR)

    return _VECTOR(types.float32), emit_code


@intrinsic
def extract_lane(typing_context: Any, vector: Any, index: Any) -> Any:
    """Return `vector[index]`."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return types.float32(_VECTOR, types.intp), emit_code


@intrinsic
def insert_lane(typing_context: Any, vector: Any, scalar: Any, index: Any) -> Any:
    """Return a copy of `vector` with `scalar` in lane `index`."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.insert_element(*arguments)

    return _VECTOR(_VECTOR, types.float32, types.intp), emit_code


@intrinsic
def select_greater(typing_context: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
    """Return `np.where(left > right, if_true, if_false)`."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR, _VECTOR), emit_code


@intrinsic
def compute_abs(typing_context: Any, vector: Any) -> Any:
    """Return the absolute value of each lane."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_llvm_call(builder, "fabs", arguments)

    return _VECTOR(_VECTOR), emit_code


@intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    """Return the sum of the lanes."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(emit_lane_sums(builder, arguments)[0], INT32(0))

    return types.float32(_VECTOR), emit_code


def _register_operator(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply_instruction(typing_context: Any, left: Any, right: Any) -> Any:
        def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return _VECTOR(_VECTOR, _VECTOR), emit_code

    # numba requires the signature of the lambda, which cannot have annotations.
    @overload(operation)
    def get_implementation(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        if left == right == _VECTOR:
            return lambda left, right: apply_instruction(left, right)
        return None


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")
