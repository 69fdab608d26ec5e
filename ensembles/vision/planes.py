"""Color conversion and resizing of floating-point image planes."""

from collections.abc import Iterator, Sequence

import numpy as np
from numba import float32, int32
from numpy.typing import NDArray

from manyfit.inputs.pixels import Pixels
from manyfit.jit import compile_kernel
from manyfit.simd.memory import as_read_only
from manyfit.simd.vectors import prefer_512_bit_vectors
from manyfit.vision.filters import filter_planes, make_gaussian_smoothing, make_resizing_filter

Plane = NDArray[np.float32]  # (height, width), or with channels first; brightness is in [0, 1]

_MIN_SIDE = 24  # pixels: fits one window of every descriptor


def convert_to_gray(pixels: Pixels) -> Plane:
    """Return the luma, in [0, 1]."""
    plane = np.empty(pixels.shape[:2], np.float32)
    _compute_luma(as_read_only(pixels.ravel()), plane.ravel())
    return plane


def convert_to_opponent(pixels: Pixels) -> Plane:
    """Return the luma, red - green, and yellow - blue channels."""
    planes = np.empty((3, *pixels.shape[:2]), np.float32)
    _mix_channels(as_read_only(pixels.ravel()), *planes.reshape(3, -1))
    return planes


def get_antialiasing_sigmas(plane: Plane, height: int, width: int) -> tuple[float, float] | None:
    """Return the vertical and horizontal blur for shrinking `plane` by a factor above 1.5."""
    y_factor, x_factor = plane.shape[-2] / height, plane.shape[-1] / width
    return (0.4 * y_factor, 0.4 * x_factor) if max(y_factor, x_factor) > 1.5 else None


def resize_plane(plane: Plane, height: int, width: int) -> Plane:
    """Resize by linear interpolation, after any anti-aliasing blur."""
    sigmas = get_antialiasing_sigmas(plane, height, width)
    y_smoothing, x_smoothing = map(make_gaussian_smoothing, sigmas) if sigmas else [(1.0,)] * 2
    vertical = make_resizing_filter(plane.shape[-2], height, y_smoothing)
    horizontal = make_resizing_filter(plane.shape[-1], width, x_smoothing)
    return filter_planes(plane, (vertical, horizontal))


def iter_pyramid(plane: Plane, sizes: Sequence[int]) -> Iterator[Plane]:
    """Yield `plane` at about size x size pixels and its own aspect ratio, largest size first.

    A fixed area gives every image the same cost, and objects a similar scale.
    """
    stretch = (plane.shape[-2] / plane.shape[-1]) ** 0.5
    stretch = min(max(stretch, 1 / 3), 3)
    for size in sorted(sizes, reverse=True):
        height, width = (max(round(size * factor), _MIN_SIDE) for factor in (stretch, 1 / stretch))
        plane = resize_plane(plane, height, width)
        yield plane


@compile_kernel
def _compute_luma(samples: NDArray, luma: Plane) -> None:
    """Apply the BT.601 weights in 15-bit fixed point, and round to 8 bits, as OpenCV does."""
    prefer_512_bit_vectors()
    for index in range(len(luma)):
        red, green, blue = samples[3 * index], samples[3 * index + 1], samples[3 * index + 2]
        total = int32(9798 * red + 19235 * green + 3735 * blue + 2**14)
        luma[index] = float32(int32(total >> 15)) * float32(1 / 255)


@compile_kernel
def _mix_channels(samples: NDArray, luma: Plane, red_green: Plane, yellow_blue: Plane) -> None:
    """Write the flat opponent channels of the interleaved RGB `samples`."""
    prefer_512_bit_vectors()
    for index in range(len(luma)):
        red = float32(samples[3 * index]) / float32(255)
        green = float32(samples[3 * index + 1]) / float32(255)
        blue = float32(samples[3 * index + 2]) / float32(255)
        luma[index] = float32(0.299) * red + float32(0.587) * green + float32(0.114) * blue
        red_green[index] = red - green
        yellow_blue[index] = float32(0.5) * (red + green) - blue
