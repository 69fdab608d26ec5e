"""Brightness, color and texture features, computed from every pixel of a region."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from manyfit.inputs.pixels import Pixels
from manyfit.jit import compile_inline, compile_kernel
from manyfit.regions.geometry import ConvexHulls
from manyfit.regions.masks import RunLengthMasks

COLOR_BIN_COUNT = 512  # 8 of brightness x 8 of red minus blue x 8 of excess green
EDGE_THRESHOLD = 10  # gray levels per pixel
FLAT_THRESHOLD = 2  # gray levels per pixel
DARK_THRESHOLD = 64  # gray level
VEGETATION_THRESHOLD = 24  # of the excess green index 2g - r - b


@dataclass(frozen=True)
class InteriorStatistics:
    """Means over the pixels of each region. The histograms sum to 1."""

    brightness_histogram: NDArray  # (n_regions, 256)
    gradient_histogram: NDArray  # (n_regions, 256)
    color_histogram: NDArray  # (n_regions, COLOR_BIN_COUNT)
    quadrant_sums: NDArray  # (n_regions, 2, 2, 4): r, g, b and 1, by half of length and of width
    moments: NDArray  # (n_regions, 7): see `_accumulate_statistics`

    @property
    def mean_color(self) -> NDArray:
        """The mean red, green and blue, shaped (n_regions, 3)."""
        return self.quadrant_sums.sum(axis=(1, 2))[:, :3]


def compute_interior_statistics(
    image: Pixels, masks: RunLengthMasks, hulls: ConvexHulls
) -> InteriorStatistics:
    """Compute the statistics in one pass over each region's pixels."""
    shapes = (256,), (256,), (COLOR_BIN_COUNT,), (2, 2, 4), (7,)
    sums = [np.zeros((len(masks), *shape)) for shape in shapes]
    _accumulate_statistics(image, masks.runs, masks.offsets, hulls.center, hulls.axis, *sums)
    return InteriorStatistics(*((total.T / masks.areas).T for total in sums))


def compute_interior_features(
    statistics: InteriorStatistics, hulls: ConvexHulls
) -> dict[str, NDArray]:
    """Return the brightness, color and texture columns, which docs/regions.md defines."""
    levels = np.arange(256) / 255
    brightness, gradient = statistics.brightness_histogram, statistics.gradient_histogram
    mean, cumulative = (brightness * levels).sum(axis=1), brightness.cumsum(axis=1)
    color = statistics.mean_color
    red, green, blue = color.T / 255
    mean_square, vegetation_fraction, mean_magnitude = statistics.moments[:, :3].T
    angular_moments = statistics.moments[:, 3:].copy().view(complex).T
    second_moment, fourth_moment = angular_moments / (mean_magnitude + 1e-9)
    color_variance = mean_square / 255**2 - red**2 - green**2 - blue**2
    return {
        "brightness_mean": mean,
        "brightness_std": np.sqrt((brightness * (levels - mean[:, None]) ** 2).sum(axis=1)),
        "brightness_low": (cumulative < 0.1).sum(axis=1) / 255,
        "brightness_high": (cumulative < 0.9).sum(axis=1) / 255,
        "dark_share": cumulative[:, DARK_THRESHOLD - 1],
        "excess_green": 2 * green - red - blue,
        "red_minus_blue": red - blue,
        "saturation": np.ptp(color, axis=1) / (color.max(axis=1) + 1),
        "green_share": vegetation_fraction,
        "colour_std": np.sqrt(np.maximum(color_variance / 3, 0)),
        "colour_entropy": entr(statistics.color_histogram).sum(axis=1) / np.log(2),
        "split_length": _compare_halves(statistics.quadrant_sums.sum(axis=2)),
        "split_width": _compare_halves(statistics.quadrant_sums.sum(axis=1)),
        "entropy": entr(brightness).sum(axis=1) / np.log(2),
        "gradient_mean": mean_magnitude / 255,
        "flat_share": gradient[:, :FLAT_THRESHOLD].sum(axis=1),
        "edge_share": gradient[:, EDGE_THRESHOLD:].sum(axis=1),
        "strong_edge_share": gradient[:, 3 * EDGE_THRESHOLD :].sum(axis=1),
        "gradient_coherence": abs(second_moment),
        "gradient_right_angles": abs(fourth_moment),
        "gradient_alignment": (fourth_moment * hulls.axis.conj() ** 4).real,
    }


def _compare_halves(half_sums: NDArray) -> NDArray:
    """Return the mean absolute difference of the two halves' colors; 0 if a half is empty."""
    fractions = half_sums[..., 3:]
    colors = half_sums[..., :3] / np.maximum(fractions, 1e-12)
    return abs(colors[:, 0] - colors[:, 1]).mean(axis=1) / 255 * fractions.all(axis=(1, 2))


@compile_inline
def compute_color_bin(red: int, green: int, blue: int) -> int:
    """Return the color's bin. Hue bins are narrow around gray, which dominates aerial images."""
    red_blue_bin = min(max((red - blue + 64) >> 4, 0), 7)
    green_bin = min(max((2 * green - red - blue + 42) // 12, 0), 7)
    return (red + green + blue) // 96 * 64 + red_blue_bin * 8 + green_bin


@compile_inline
def get_pixel(image: NDArray, x: int, y: int) -> tuple[np.int64, np.int64, np.int64]:
    """Return red, green and blue. Unsigned indices avoid numba's wraparound check."""
    row, column = np.uint64(y), np.uint64(x)
    return (
        np.int64(image[row, column, 0]),
        np.int64(image[row, column, 1]),
        np.int64(image[row, column, 2]),
    )


@compile_inline
def compute_brightness_gradient(image: NDArray, x: int, y: int) -> tuple[float, float]:
    """Return (dx, dy) by central differences, with the border replicated."""
    right = get_pixel(image, min(x + 1, image.shape[1] - 1), y)
    left = get_pixel(image, max(x - 1, 0), y)
    below = get_pixel(image, x, min(y + 1, image.shape[0] - 1))
    above = get_pixel(image, x, max(y - 1, 0))
    return (
        (right[0] + right[1] + right[2] - left[0] - left[1] - left[2]) / 6,
        (below[0] + below[1] + below[2] - above[0] - above[1] - above[2]) / 6,
    )


@compile_kernel
def _accumulate_statistics(
    image: NDArray,
    runs: NDArray,
    offsets: NDArray,
    centers: NDArray,
    axes: NDArray,
    brightness_counts: NDArray,
    gradient_counts: NDArray,
    color_counts: NDArray,
    quadrant_sums: NDArray,
    moments: NDArray,
) -> None:
    """Moments: r^2 + g^2 + b^2, is vegetation, m, m e^2ia and m e^4ia, for a gradient m e^ia."""
    for region in range(len(moments)):
        square_sum = vegetation_count = 0
        magnitude_sum, second_moment, fourth_moment = 0.0, 0j, 0j
        for run in range(offsets[region], offsets[region + 1]):
            x = runs[run, 0]
            for y in range(runs[run, 1], runs[run, 2]):
                red, green, blue = get_pixel(image, x, y)
                dx, dy = compute_brightness_gradient(image, x, y)
                magnitude = np.sqrt(dx * dx + dy * dy)
                brightness_counts[region, np.uint64(red + green + blue) // np.uint64(3)] += 1
                gradient_counts[region, np.uint64(magnitude + 1e-6)] += 1
                color_counts[region, np.uint64(compute_color_bin(red, green, blue))] += 1
                aligned = (complex(x + 0.5, y + 0.5) - centers[region]) * axes[region].conjugate()
                length_half = np.uint64(aligned.real > 1e-3)
                width_half = np.uint64(aligned.imag > 1e-3)
                quadrant_sums[region, length_half, width_half, 0] += red
                quadrant_sums[region, length_half, width_half, 1] += green
                quadrant_sums[region, length_half, width_half, 2] += blue
                quadrant_sums[region, length_half, width_half, 3] += 1
                square_sum += red * red + green * green + blue * blue
                vegetation_count += 2 * green - red - blue > VEGETATION_THRESHOLD
                inverse = 1 / (magnitude + 1e-9)
                double_angle = complex((dx * dx - dy * dy) * inverse, 2 * dx * dy * inverse)
                magnitude_sum += magnitude
                second_moment += double_angle
                fourth_moment += double_angle * double_angle * inverse
        moments[region, 0], moments[region, 1] = square_sum, vegetation_count
        moments[region, 2] = magnitude_sum
        moments[region, 3], moments[region, 4] = second_moment.real, second_moment.imag
        moments[region, 5], moments[region, 6] = fourth_moment.real, fourth_moment.imag
