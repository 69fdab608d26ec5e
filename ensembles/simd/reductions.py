"""Reductions across the lanes of a vector."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def reduce_max(typing_context: Any, vector: Any) -> Any:
    """Return the largest lane of `vector`, which must not contain NaN."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = arguments[0].type
        function_type = ir.FunctionType(vector_type.element, [vector_type])
        name = f"llvm.vector.reduce.fmax.v{vector_type.count}f32"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, arguments, fastmath=["nnan"])

    return types.float32(vector), emit_code
