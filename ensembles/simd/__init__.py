"""SIMD operations that numba cannot express, as LLVM intrinsics.

- `codegen`: the IR fragments that the other modules share.
- `memory`: raw pointers, aligned buffers and read-only views.
- `vectors`: a value of 16 float32 lanes, with element-wise operations.
- `tiles`: register-blocked matrix multiplication and transposition.
"""
