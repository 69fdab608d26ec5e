"""Searching the lanes of a vector, without branches."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from manyfit.simd.codegen import INT64, emit_broadcast


@intrinsic
def find_lane(typing_context: Any, vector: Any, value: Any) -> Any:
    """Return the first lane of `vector` that equals `value`, or 0 if there is none."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, scalar = arguments
        matches = builder.fcmp_ordered("==", lanes, emit_broadcast(builder, scalar, lanes.type))
        mask = builder.bitcast(matches, ir.IntType(lanes.type.count))
        index = builder.cttz(mask, cgutils.false_bit)  # the lane count if no lane matches
        return builder.zext(builder.urem(index, mask.type(lanes.type.count)), INT64)

    return types.int64(vector, types.float32), emit_code
