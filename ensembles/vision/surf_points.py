"""SURF (Bay, Ess, Tuytelaars and Van Gool): interest points, orientations and descriptors.

A point is a row (y, x, scale) in pixels. Every filter is a few look-ups in the integral image.
"""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter

from manyfit.jit import compile_inline, compile_kernel
from manyfit.vision.filters import AxisFilter, filter_planes, make_axis_filter
from manyfit.vision.planes import Plane

_OCTAVES = ((9, 15, 21, 27), (15, 27, 39, 51), (27, 51, 75, 99))  # the sides of the box filters
_SCALE_PER_SIDE = 1.2 / 9
_SQUARE = np.indices((20, 20)).reshape(2, -1).T - 9.5  # (y, x) in units of the scale
_SQUARE_SIGMA = 3.3
_DISC = np.argwhere(np.hypot(*np.ogrid[-6:7, -6:7]) <= 6) - 6.0
_SECTORS = np.linspace(0, 2 * np.pi, 72, endpoint=False)


def detect_interest_points(plane: Plane, threshold: float = 2e-4) -> NDArray[np.float64]:
    """Maxima of the Hessian's determinant over position and scale, strongest first."""
    integral = _compute_integral(plane)
    octave_points = []
    for octave, sides in enumerate(_OCTAVES):
        step = 2**octave
        stack = np.full((len(sides), *plane[::step, ::step].shape), np.nan)
        for side, layer in zip(sides, stack, strict=True):
            _compute_determinants(integral, side, step, layer)
        stack = np.nan_to_num(stack, nan=1e9)  # no maximum lies beside a filter that does not fit
        peaks = (stack == maximum_filter(stack, 3)) & (stack > threshold) & (stack < 1e9)
        peaks[[0, -1]] = False
        index = np.argwhere(peaks)
        level, y, x = (index + _interpolate_peaks(stack, index)).T
        scale = (sides[0] + level * (sides[1] - sides[0])) * _SCALE_PER_SIDE
        octave_points.append(np.column_stack([y * step, x * step, scale, stack[peaks]]))
    points = np.concatenate(octave_points)
    return points[np.argsort(-points[:, 3], kind="stable"), :3]


def compute_orientations(plane: Plane, points: NDArray) -> NDArray[np.float64]:
    """The direction of the longest sum of wavelet responses within a sector of 60 degrees."""
    responses = _compute_responses(plane, points, np.zeros(len(points)), _DISC, 2, sigma=2)
    vectors = responses[..., 0] + 1j * responses[..., 1]
    directions = np.angle(vectors)
    sums = np.array(
        [(vectors * (np.cos(directions - index) > 0.75**0.5)).sum(1) for index in _SECTORS]
    )
    return np.angle(sums[np.abs(sums).argmax(axis=0), np.arange(len(points))]).astype(np.float64)


def compute_surf_descriptors(plane: Plane, points: NDArray, angles: NDArray) -> NDArray[np.float32]:
    """Sums of dx, dy, |dx| and |dy| in 4 x 4 cells of a rotated square of 20 scales; raw."""
    responses = _compute_responses(plane, points, angles, _SQUARE, 1, _SQUARE_SIGMA).swapaxes(1, 2)
    parts = np.kron(*[np.repeat(np.eye(4, dtype=np.float32), 5, axis=0)] * 2)  # (400, 16)
    sums = np.concatenate([responses, np.abs(responses)], axis=1).reshape(-1, len(parts)) @ parts
    return sums.reshape(-1, 4, 16).swapaxes(1, 2).reshape(-1, 64)


def compute_upright_grid_descriptors(
    plane: Plane, rows: NDArray, columns: NDArray, scale: float
) -> NDArray[np.float32]:
    """Return `compute_surf_descriptors` at angle 0 on a grid of pixels, in column-major order.

    `scale` must be below 1.5, which gives wavelets of 2 x 2 pixels. All points share their
    responses, and the sums over the cells are a separable filter.
    """
    diagonal, antidiagonal = plane[1:, 1:] - plane[:-1, :-1], plane[:-1, 1:] - plane[1:, :-1]
    responses = np.empty((4, *diagonal.shape), np.float32)  # 4 times dx, dy, |dx| and |dy|
    np.add(diagonal, antidiagonal, out=responses[0])
    np.subtract(diagonal, antidiagonal, out=responses[1])
    np.abs(responses[:2], out=responses[2:])
    vertical = _make_cell_filter(rows, scale, diagonal.shape[0])
    horizontal = _make_cell_filter(columns, scale, diagonal.shape[1])
    sums = filter_planes(responses, (vertical, horizontal))
    sums /= 4
    return sums.reshape(4, len(rows), 4, len(columns), 4).transpose(3, 1, 2, 4, 0).reshape(-1, 64)


def _make_cell_filter(coordinates: NDArray, scale: float, length: int) -> AxisFilter:
    """Return the Gaussian-weighted sums of 4 cells of 5 samples around each of `coordinates`."""
    samples = _SQUARE[:20, 1].reshape(4, 5)
    indices = np.floor(coordinates[:, None, None] + samples * scale).reshape(-1, 5)
    weights = np.exp(-np.square(samples) / (2 * _SQUARE_SIGMA**2))
    return make_axis_filter(indices, np.tile(weights, (len(coordinates), 1)), length)


def _compute_integral(plane: Plane) -> NDArray[np.float64]:
    return np.asarray(cv2.integral(plane, sdepth=cv2.CV_64F))


def _interpolate_peaks(stack: NDArray, index: NDArray) -> NDArray:
    """Return the offset of each maximum to the vertex of a fitted parabola, along each axis."""
    offsets = np.empty(index.shape)
    for axis, unit_step in enumerate(np.eye(3, dtype=int)):
        before, center, after = (stack[tuple((index + sign * unit_step).T)] for sign in (-1, 0, 1))
        offsets[:, axis] = (after - before) / (2 * (2 * center - before - after) + 1e-30)
    return offsets


def _compute_responses(
    plane: Plane,
    points: NDArray,
    angles: NDArray,
    samples: NDArray,
    half_width: float,
    sigma: float,
) -> NDArray[np.float32]:
    """Haar responses (along, across) at `samples` around each point, under a Gaussian."""
    responses = np.empty((len(points), len(samples), 2), np.float32)
    frames = np.column_stack([points[:, :3], angles]).astype(np.float64, order="C")
    weights = np.exp(-np.square(samples).sum(axis=1) / (2 * sigma**2))
    weighted = np.ascontiguousarray(np.column_stack([samples, weights]))
    _apply_haar_wavelets(_compute_integral(plane), frames, weighted, float(half_width), responses)
    return responses


@compile_inline
def _sum_box(integral: NDArray, top: int, left: int, height: int, width: int) -> float:
    y0, y1 = np.uint64(top), np.uint64(top + height)
    x0, x1 = np.uint64(left), np.uint64(left + width)
    return integral[y1, x1] - integral[y0, x1] - integral[y1, x0] + integral[y0, x0]


@compile_kernel
def _compute_determinants(integral: NDArray, side: int, step: int, layer: NDArray) -> None:
    """Dxx Dyy - (0.9 Dxy)^2, wherever the filters fit."""
    lobe, half = side // 3, side // 2
    wide = 2 * lobe - 1
    for row in range(-(-half // step), (len(integral) - 2 - half) // step + 1):
        for column in range(-(-half // step), (integral.shape[1] - 2 - half) // step + 1):
            y, x = row * step, column * step
            yy = _sum_box(integral, y - half, x - lobe + 1, side, wide)
            yy -= 3 * _sum_box(integral, y - lobe // 2, x - lobe + 1, lobe, wide)
            xx = _sum_box(integral, y - lobe + 1, x - half, wide, side)
            xx -= 3 * _sum_box(integral, y - lobe + 1, x - lobe // 2, wide, lobe)
            xy = _sum_box(integral, y - lobe, x - lobe, lobe, lobe)
            xy += _sum_box(integral, y + 1, x + 1, lobe, lobe)
            xy -= _sum_box(integral, y - lobe, x + 1, lobe, lobe)
            xy -= _sum_box(integral, y + 1, x - lobe, lobe, lobe)
            layer[row, column] = (xx * yy - 0.81 * xy * xy) / side**4


@compile_kernel
def _apply_haar_wavelets(
    integral: NDArray, frames: NDArray, samples: NDArray, half_width: float, responses: NDArray
) -> None:
    """Wavelets 2 * half_width scales wide, per unit of area. Those that leave the image give 0."""
    for point in range(len(frames)):
        scale, angle = frames[point, 2], frames[point, 3]
        cos, sin = np.cos(angle), np.sin(angle)
        half = max(int(half_width * scale + 0.5), 1)
        for index in range(len(samples)):
            v, u, weight = samples[index, 0] * scale, samples[index, 1] * scale, samples[index, 2]
            top = frames[point, 0] + u * sin + v * cos + 1 - half
            left = frames[point, 1] + u * cos - v * sin + 1 - half
            dx = dy = 0.0
            if 0 <= top < len(integral) - 2.0 * half and 0 <= left < integral.shape[1] - 2.0 * half:
                y, x, side = int(top), int(left), 2 * half
                total = _sum_box(integral, y, x, side, side)
                dx = (total - 2 * _sum_box(integral, y, x, side, half)) * weight / side**2
                dy = (total - 2 * _sum_box(integral, y, x, half, side)) * weight / side**2
            responses[point, index, 0] = dx * cos + dy * sin
            responses[point, index, 1] = dy * cos - dx * sin
