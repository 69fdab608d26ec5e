"""The compiled map from distances to kernel values."""

import math

import numpy as np
from numba import float32, int32
from numpy.typing import NDArray

from manyfit.jit import compile_inline, compile_kernel
from manyfit.simd.memory import bitcast_to_float32
from manyfit.simd.vectors import prefer_512_bit_vectors

_MAX_EXPONENT = 58  # kernel values below 2^-58 = exp(-40) give subnormal products, which are slow

# The polynomial that interpolates 2^f at the Chebyshev points of [-1/2, 1/2], highest power first.
_NODES = np.cos(np.pi * (np.arange(7) + 0.5) / 7) / 2
_COEFFICIENTS = tuple(np.linalg.solve(np.vander(_NODES), 2**_NODES).astype(np.float32))


@compile_inline
def _compute_exp2(x: float) -> float:
    """Return 2^x to float32 precision, as 2^n * 2^f for an integer n and |f| <= 1/2."""
    x = float32(-_MAX_EXPONENT) if x < float32(-_MAX_EXPONENT) else x
    x = float32(_MAX_EXPONENT) if x > float32(_MAX_EXPONENT) else x
    exponent = np.rint(x)
    fraction, value = x - exponent, _COEFFICIENTS[0]
    for coefficient in _COEFFICIENTS[1:]:
        value = value * fraction + coefficient
    return value * bitcast_to_float32(int32((int32(exponent) + 127) << 23))


@compile_kernel
def transform_distances(distances: NDArray, gamma: float, linear: bool) -> None:
    """Overwrite the vector `distances` with exp(-gamma d), or with 1 - gamma d if `linear`."""
    prefer_512_bit_vectors()
    slope = float32(-gamma if linear else -gamma / math.log(2))
    for index in range(len(distances)):
        value = float32(slope * distances[index])
        distances[index] = value + float32(1) if linear else _compute_exp2(value)
