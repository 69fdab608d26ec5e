"""Raw float32 pointers, aligned buffers and read-only views, for compiled kernels.

Unlike an array, a pointer costs no reference counting and no negative-index check.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import ArrayLike, NDArray

from manyfit.simd.codegen import INT32, emit_element_pointer, emit_intrinsic_call

CACHE_LINE_FLOATS = 16  # also the lane count of the widest vector
POINTER_TYPE = types.CPointer(types.float32)

type Pointer = Any  # to float32


def pad_to_cache_line(float_count: Any) -> Any:
    """Round `float_count`, an integer or integer array, up to a multiple of `CACHE_LINE_FLOATS`."""
    return -(-float_count // CACHE_LINE_FLOATS) * CACHE_LINE_FLOATS


def allocate_aligned(float_count: int) -> NDArray[np.float32]:
    """Return `float_count` zeros that start on a cache line boundary."""
    buffer = np.zeros(float_count + CACHE_LINE_FLOATS, np.float32)
    offset = -buffer.ctypes.data // buffer.itemsize % CACHE_LINE_FLOATS
    return buffer[offset : offset + float_count]


def as_read_only(array: NDArray) -> NDArray:
    """Return a read-only view, so that numba does not compile once for each mutability."""
    view = array.view()
    view.flags.writeable = False
    return view


def as_kernel_input(array: ArrayLike) -> NDArray[np.float32]:
    """Return `array` as the type that kernels are compiled for: contiguous, read-only float32."""
    return as_read_only(np.ascontiguousarray(array, np.float32))


@intrinsic
def mark_read_only(typing_context: Any, array: Any) -> Any:
    """`as_read_only` for use inside a kernel."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        context.nrt.incref(builder, array, arguments[0])
        return arguments[0]

    return array.copy(readonly=True)(array), emit_code


@intrinsic
def get_pointer(typing_context: Any, memory: Any, offset: Any) -> Any:
    """Return `&memory[offset]`, where `memory` is a pointer or a contiguous float32 array."""
    return POINTER_TYPE(memory, types.int64), emit_element_pointer


@intrinsic
def prefetch_line(typing_context: Any, memory: Any, offset: Any) -> Any:
    """Start loading the cache line of `memory[offset]`. An invalid address is ignored."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = emit_element_pointer(context, builder, signature, arguments)
        options = [INT32(0), INT32(3), INT32(1)]  # for reading, into every level, as data
        emit_intrinsic_call(builder, "prefetch.p0", ir.VoidType(), [pointer, *options])

    return types.none(memory, types.int64), emit_code


def _emit_bitcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


@intrinsic
def bitcast_to_int32(typing_context: Any, value: Any) -> Any:
    """Reinterpret the bits of the float32 `value` as an int32."""
    return types.int32(types.float32), _emit_bitcast


@intrinsic
def bitcast_to_float32(typing_context: Any, bits: Any) -> Any:
    """Reinterpret the int32 `bits` as a float32."""
    return types.float32(types.int32), _emit_bitcast
