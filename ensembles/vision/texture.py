"""Texture measurements other than gradients: Hessian ridges and local self-similarity."""

import cv2
import numpy as np
from numba import float32
from numpy.typing import NDArray

from manyfit.jit import compile_kernel
from manyfit.simd.memory import get_pointer
from manyfit.simd.vectors import prefer_512_bit_vectors
from manyfit.vision.filters import (
    PlaneFilter,
    allocate_output,
    allocate_source,
    filter_planes,
    filter_source,
    make_gaussian_smoothing,
    make_resizing_filter,
)
from manyfit.vision.gradients import PolarField, convert_to_polar
from manyfit.vision.planes import Plane
from manyfit.vision.sift import CELL_SIDE

_SHIFTS = ((0, 2), (2, 2), (2, 0), (2, -2), (1, 3), (3, 1), (3, -1), (1, -3))  # (dy, dx)
_MAX_SHIFT = 3


def make_mean_filter(plane: Plane) -> PlaneFilter:
    """Return the filter that averages `plane` over each cell of the SIFT grid."""
    box = (1 / CELL_SIDE,) * CELL_SIDE
    vertical, horizontal = (
        make_resizing_filter(length, length // CELL_SIDE, box) for length in plane.shape[-2:]
    )
    return vertical, horizontal


def compute_ridge_fields(plane: Plane) -> tuple[PolarField, PolarField]:
    """Return the strength of the dark and of the bright lines, with their doubled angles."""
    smoothing = make_gaussian_smoothing(sigma=1, radius=3)
    vertical, horizontal = (make_resizing_filter(size, size, smoothing) for size in plane.shape)
    smooth = filter_planes(plane, (vertical, horizontal))
    padded = cv2.copyMakeBorder(smooth, 1, 1, 1, 1, cv2.BORDER_REFLECT_101)
    dark, bright, direction = np.zeros((3, len(plane), padded.shape[1]), np.float32)
    _decompose_hessian(padded, dark.ravel(), bright.ravel(), direction.ravel())
    width = plane.shape[1]
    return PolarField(dark, direction, width), PolarField(bright, direction, width)


def compute_self_similarity(plane: Plane) -> Plane:
    """Return each cell's similarity to its shifted copies, shaped (shifts, rows, columns)."""
    padded = cv2.copyMakeBorder(
        plane, _MAX_SHIFT, _MAX_SHIFT, _MAX_SHIFT, _MAX_SHIFT, cv2.BORDER_REPLICATE
    )
    differences = allocate_output(len(_SHIFTS), mean_filter := make_mean_filter(plane))
    _pool_shift_differences(padded, mean_filter, differences)
    differences *= -2 / (differences.mean(axis=0) + 0.02)
    return np.exp(differences, out=differences)


@compile_kernel
def _decompose_hessian(padded: Plane, dark: NDArray, bright: NDArray, direction: NDArray) -> None:
    """Apply 3 x 3 Sobel operators. The outputs are flat, with the row stride of `padded`."""
    prefer_512_bit_vectors()
    stride, two, quarter = padded.shape[1], float32(2), float32(0.25)
    above, middle = get_pointer(padded, 1), get_pointer(padded, stride + 1)
    below = get_pointer(padded, 2 * stride + 1)
    for index in range(len(direction) - 2):
        diagonal = above[index - 1] + below[index + 1]
        antidiagonal = above[index + 1] + below[index - 1]
        # The Hessian's eigenvalues are (trace +- eigenvalue_gap) / 2.
        trace = (diagonal + antidiagonal) / two - two * middle[index]
        xx_minus_yy = (middle[index - 1] + middle[index + 1]) - (above[index] + below[index])
        xy = quarter * (diagonal - antidiagonal)
        eigenvalue_gap, direction[index] = convert_to_polar(xx_minus_yy, two * xy)
        dark[index] = max(eigenvalue_gap + trace, float32(0))
        bright[index] = max(eigenvalue_gap - trace, float32(0))


@compile_kernel
def _pool_shift_differences(padded: Plane, mean_filter: PlaneFilter, differences: NDArray) -> None:
    """Average the absolute differences under each shift (dy, dx) plus those under (-dy, -dx)."""
    prefer_512_bit_vectors()
    stride = padded.shape[1]
    margin = _MAX_SHIFT * (stride + 1)
    pixels, source = get_pointer(padded, margin), allocate_source(padded.size)
    for shift_index, (dy, dx) in enumerate(_SHIFTS):
        shift = dy * stride + dx
        for index in range(padded.size - 2 * margin):
            center = pixels[index]
            source[index] = abs(pixels[index + shift] - center) + abs(
                pixels[index - shift] - center
            )
        filter_source(source, stride, mean_filter, differences[shift_index])
