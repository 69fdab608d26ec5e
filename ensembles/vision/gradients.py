"""Histograms of oriented gradients on a grid: the basis of SIFT, PHOG and geometric blur."""

from typing import NamedTuple

import cv2
import numpy as np
from numba import float32
from numpy.typing import NDArray

from manyfit.jit import compile_inline, compile_kernel
from manyfit.simd.memory import get_pointer
from manyfit.simd.vectors import prefer_512_bit_vectors
from manyfit.vision.filters import (
    PlaneFilter,
    allocate_output,
    allocate_source,
    filter_source,
    make_pooling_filter,
)
from manyfit.vision.planes import Plane

# OpenCV's odd polynomial for arctan on [0, 1], in turns. Its error is 0.01 degrees, and stored
# models were fitted with it.
_ARCTAN_COEFFICIENTS = tuple(
    np.float32(coefficient / (2 * np.pi))
    for coefficient in (0.99978784128, -0.32580839746, 0.15557865185, -0.04432655555)
)


class PolarField(NamedTuple):
    """A vector at each pixel. The planes may have unused columns to the right of `width`."""

    magnitude: Plane
    direction: Plane  # in turns from 0 to 1, with y pointing down
    width: int


def compute_polar_gradient(plane: Plane) -> PolarField:
    """Return the central differences of `plane`, whose border is replicated."""
    padded = cv2.copyMakeBorder(plane, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    magnitude, direction = np.zeros((2, len(plane), padded.shape[1]), np.float32)
    _differentiate_plane(padded, magnitude.ravel(), direction.ravel())
    return PolarField(magnitude, direction, plane.shape[1])


def fold_directions(field: PolarField) -> PolarField:
    """Double the angles, so that opposite directions coincide."""
    doubled = 2 * field.direction
    doubled -= np.floor(doubled)
    return field._replace(direction=doubled)


def compute_orientation_histograms(
    field: PolarField, shape: tuple[int, int], bins: int = 8
) -> NDArray[np.float32]:
    """Return histograms of direction on a grid of `shape` cells, shaped (bins, rows, columns).

    Each pixel is interpolated linearly between the two nearest rows, columns and directions.
    """
    vertical = make_pooling_filter(len(field.magnitude), shape[0])
    pooling = vertical, make_pooling_filter(field.width, shape[1])
    histograms = allocate_output(bins, pooling)
    _pool_votes(field.magnitude, field.direction, pooling, histograms)
    return histograms


@compile_inline
def convert_to_polar(x: float, y: float) -> tuple[float, float | np.float32]:
    """Return the magnitude of the vector (x, y), and its direction in turns."""
    ratio = min(abs(x), abs(y)) / max(abs(x), abs(y), float32(1e-30))
    square, (c1, c3, c5, c7) = ratio * ratio, _ARCTAN_COEFFICIENTS
    turns = ratio * (c1 + square * (c3 + square * (c5 + square * c7)))
    turns = float32(0.25) - turns if abs(x) < abs(y) else turns
    turns = float32(0.5) - turns if x < 0 else turns
    turns = float32(1) - turns if y < 0 else turns
    return np.sqrt(x * x + y * y), turns


@compile_kernel
def _differentiate_plane(padded: Plane, magnitude: NDArray, direction: NDArray) -> None:
    """The outputs are flat and have the row stride of `padded`, so that one loop fills them."""
    prefer_512_bit_vectors()
    stride = padded.shape[1]
    pixels = get_pointer(padded, stride + 1)
    for index in range(len(magnitude) - 2):
        dx = pixels[index + 1] - pixels[index - 1]
        dy = pixels[index + stride] - pixels[index - stride]
        magnitude[index], direction[index] = convert_to_polar(dx, dy)


@compile_inline
def _compute_vote(distance: float) -> float:
    """Return the share of a bin that is `distance` bins from a pixel's direction."""
    return max(float32(1) - distance, float32(0))


@compile_kernel
def _pool_votes(
    magnitude: Plane, direction: Plane, pooling: PlaneFilter, histograms: NDArray
) -> None:
    prefer_512_bit_vectors()
    magnitudes, directions = get_pointer(magnitude, 0), get_pointer(direction, 0)
    votes = allocate_source(magnitude.size)
    bin_count = float32(len(histograms))
    for bin_index in range(len(histograms)):
        for index in range(magnitude.size):
            distance = abs(directions[index] * bin_count - float32(bin_index))
            weight = _compute_vote(distance) + _compute_vote(
                bin_count - distance
            )  # bins are circular
            votes[index] = weight * magnitudes[index]
        filter_source(votes, magnitude.shape[1], pooling, histograms[bin_index])
