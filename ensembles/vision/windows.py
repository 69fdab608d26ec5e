"""Local features: vectors at positions in an image, such as the windows of a grid of cells."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from manyfit.jit import compile_kernel
from manyfit.simd.memory import as_kernel_input
from manyfit.simd.vectors import (
    LANE_COUNT,
    broadcast_scalar,
    load_vector,
    optimize_for_size,
    store_vector,
)
from manyfit.vision.matrices import get_matrix, multiply_padded

WINDOW_SIDE = 4  # cells


@dataclass(frozen=True)
class LocalFeatures:
    """Local features of one image."""

    values: NDArray[np.float32]  # (features, length)
    positions: NDArray[np.float32]  # (features, 2): y and x, as fractions of the image's size

    def project_on(self, axes: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return `values @ axes`."""
        return np.matmul(self.values, axes, dtype=np.float32, order="C")


@dataclass(frozen=True)
class WindowFeatures:
    """Every square window v of a grid of cells as v / sqrt(|v|^2 + epsilon), in row-major order.

    It has the interface of `LocalFeatures`. Each cell is in 16 windows, so `project_on` reads the
    windows in place instead of building `values`.
    """

    cells: NDArray[np.float32]  # (rows, columns, channels)
    scales: NDArray[np.float32]  # (window rows, window columns): 1 / sqrt(|v|^2 + epsilon)
    positions: NDArray[np.float32]  # (windows, 2)

    @classmethod
    def from_planes(cls, planes: NDArray, epsilon: float) -> Self:
        """Return the windows of `planes` (channels, rows, columns), padded with one cell of zeros.

        `epsilon` keeps noise in flat areas from being amplified.
        """
        channel_count, row_count, column_count = planes.shape
        cells = np.zeros((row_count + 2, column_count + 2, channel_count), np.float32)
        scales = np.empty([length - WINDOW_SIDE + 1 for length in cells.shape[:2]], np.float32)
        positions = np.empty((*scales.shape, 2), np.float32)
        _arrange_windows(as_kernel_input(planes), np.float32(epsilon), cells, scales, positions)
        return cls(cells, scales, positions.reshape(-1, 2))

    @property
    def values(self) -> NDArray[np.float32]:
        """The normalized windows, shaped (windows, 16 * channels)."""
        shape = WINDOW_SIDE, WINDOW_SIDE, self.cells.shape[2]
        windows = sliding_window_view(self.cells, shape).reshape(self.scales.size, -1, copy=True)
        windows *= self.scales.reshape(-1, 1)
        return windows

    def project_on(self, axes: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return `values @ axes`, for `axes` from `pad_columns`."""
        if len(axes) != (length := WINDOW_SIDE**2 * self.cells.shape[2]):
            raise ValueError(f"axes has {len(axes)} rows, but the windows have {length} values")
        points = np.empty((self.scales.size, axes.shape[1]), np.float32)
        _project_windows(self.cells, self.scales, axes, points)
        return points


type AnyLocalFeatures = LocalFeatures | WindowFeatures


@compile_kernel
def _arrange_windows(
    planes: NDArray, epsilon: float, cells: NDArray, scales: NDArray, positions: NDArray
) -> None:
    optimize_for_size()
    energies = np.zeros(cells.shape[:2], np.float32)
    for row in range(planes.shape[1]):
        for channel in range(len(planes)):
            for column in range(planes.shape[2]):
                cells[row + 1, column + 1, channel] = planes[channel, row, column]
            for column in range(planes.shape[2]):
                energies[row + 1, column + 1] += (
                    planes[channel, row, column] * planes[channel, row, column]
                )
    row_count, column_count = scales.shape
    for row in range(row_count):
        for column in range(column_count):
            energy = epsilon
            for dy in range(WINDOW_SIDE):
                for dx in range(WINDOW_SIDE):
                    energy += energies[row + dy, column + dx]
            scales[row, column] = np.float32(1) / np.sqrt(energy)
        for column in range(column_count):
            positions[row, column, 0] = (row + 0.5) / row_count
            positions[row, column, 1] = (column + 0.5) / column_count


@compile_kernel
def _project_windows(cells: NDArray, scales: NDArray, axes: NDArray, points: NDArray) -> None:
    """One line of a row of windows is a matrix whose rows overlap: its stride is one cell."""
    (row_count, column_count), channel_count, width = scales.shape, cells.shape[2], axes.shape[1]
    depth = WINDOW_SIDE * channel_count
    for row in range(row_count):
        for line in range(WINDOW_SIDE):
            multiply_padded(
                get_matrix(points, row * column_count * width, width),
                get_matrix(cells, (row + line) * cells.shape[1] * channel_count, channel_count),
                get_matrix(axes, line * depth * width, width),
                (column_count, depth, width),
                line > 0,
            )
        for column in range(column_count):
            scale, start = (
                broadcast_scalar(scales[row, column]),
                (row * column_count + column) * width,
            )
            for offset in range(start, start + width, LANE_COUNT):
                store_vector(points, offset, load_vector(points, offset) * scale)
