"""Scaling 16-bit, 32-bit and floating-point images to the 8 bits that all features are defined on.

One linear map per sample type is learned from the training images, so differences in brightness
between images survive. 8-bit images are never rescaled.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray
lazy import cv2

from manyfit.errors import InputError

NOMINAL_MAXIMA = (1, 255, 4095, 65535)  # the white levels of unit floats, and 8, 12 and 16 bits
# The fraction of a nominal range that the values must span for that range to be used. It makes a
# data set that was converted from 8 bits give exactly the original pixels.
_MIN_DATASET_COVERAGE, _MIN_IMAGE_COVERAGE = 0.9, 0.5
_MAX_OVERSHOOT = 0.02  # beyond [0, 1], as resampling produces; such values are clipped
# Raster formats mark missing pixels with -9999, or with a value near the limit of float32.
_NO_DATA_VALUE, _MAX_MAGNITUDE = -9999, 1e30


class SampleType(StrEnum):
    """The type of a pixel value. Each has its own range, since their units are unrelated."""

    INT16 = "16-bit"
    INT32 = "32-bit"
    FLOAT = "floating-point"

    @classmethod
    def from_dtype(cls, dtype: np.dtype) -> SampleType:
        """Return the sample type of an array. 64-bit integers count as `INT32`."""
        if dtype.kind == "f":
            return cls.FLOAT
        return cls.INT16 if dtype.itemsize <= 2 else cls.INT32


@dataclass(frozen=True)
class IntensityRange:
    """The values of one sample type that map to black and to white."""

    sample_type: SampleType
    low: float
    high: float

    def describe(self) -> str:
        """Return a sentence for the summary."""
        return (
            f"Scaled {self.sample_type} images from {self.low:.7g} (black) to "
            f"{self.high:.7g} (white)."
        )


@dataclass(frozen=True)
class IntensityScale:
    """The conversion of a data set's high-bit-depth images to 8 bits.

    Attributes
    ----------
    ranges : tuple of IntensityRange
        One for each sample type in the training images. An image of another type is scaled by
        its own range.
    is_format_1 : bool
        Scale as format 1 models were trained: each image by the narrowest nominal range that
        contains it, and 16-bit color files by their high byte.
    """

    ranges: tuple[IntensityRange, ...] = ()
    is_format_1: bool = False

    @classmethod
    def from_image_ranges(cls, image_ranges: Iterable[IntensityRange | None]) -> Self:
        """Learn the scale from the `measure_intensity_range` of each training image."""
        ranges_by_type = defaultdict(list)
        for image_range in filter(None, image_ranges):
            ranges_by_type[image_range.sample_type].append(image_range)
        ranges = []
        for sample_type, group in sorted(ranges_by_type.items()):
            group = [item for item in group if item.low < item.high] or group  # skip blank frames
            low, high = min(item.low for item in group), max(item.high for item in group)
            limits = _round_to_nominal_range(low, high, _MIN_DATASET_COVERAGE)
            ranges.append(IntensityRange(sample_type, *limits))
        return cls(tuple(ranges))

    @classmethod
    def from_limits(cls, low: float, high: float) -> Self:
        """Return the scale that maps `low` to black and `high` to white in every sample type."""
        if not -np.inf < low < high < np.inf:
            raise InputError(
                f"the intensity range must be finite and increasing, got {low}, {high}"
            )
        return cls(tuple(IntensityRange(sample_type, low, high) for sample_type in SampleType))

    def find_range(self, sample_type: SampleType) -> IntensityRange | None:
        """Return the range for `sample_type`, or else that of the other integer type, if any."""
        ranges = {item.sample_type: item for item in self.ranges}
        if sample_type in ranges or sample_type == SampleType.FLOAT:
            return ranges.get(sample_type)
        # The same integers are 16-bit in a PNG file, 32-bit in a PGM file and 64-bit in NumPy.
        return ranges.get(SampleType.INT16) or ranges.get(SampleType.INT32)

    def convert_to_uint8(self, values: NDArray) -> NDArray[np.uint8]:
        """Convert an image shaped (height, width) or (height, width, channels).

        Values outside the range are clipped, and NaN is black. A fourth channel is alpha.
        """
        if values.dtype == np.uint8:
            return values
        if self.is_format_1:
            return _rescale_nominally(values)
        if values.shape[2:] == (4,):
            alpha = _rescale_nominally(values[..., 3])
            return np.dstack([self.convert_to_uint8(values[..., :3]), alpha])
        if learned_range := self.find_range(SampleType.from_dtype(values.dtype)):
            return _rescale_linearly(values, learned_range.low, learned_range.high)
        return _rescale_linearly(values, *_choose_single_image_range(values))


def measure_intensity_range(values: NDArray) -> IntensityRange | None:
    """Return the range of an image's values, or None if it is 8-bit.

    Alpha, missing pixels and isolated outliers such as hot pixels are excluded. A value is an
    outlier if it is farther from the range of the 3 x 3 median than that range is wide.
    """
    if values.dtype == np.uint8:
        return None
    sample_type = SampleType.from_dtype(values.dtype)
    values = np.atleast_3d(values)[..., :3]
    with np.errstate(over="ignore"):
        samples = values.astype(np.float32, order="C")
    is_valid = (abs(samples) < _MAX_MAGNITUDE) & (samples != _NO_DATA_VALUE)
    samples[~is_valid] = -np.inf
    if values.dtype.kind in "iu":  # the limits of the type mark padding and saturation
        limits = np.iinfo(values.dtype)
        samples[(values == limits.min) | (values == limits.max)] = -np.inf
    medians = np.asarray(cv2.medianBlur(samples, 3))
    medians = medians[np.isfinite(medians)]
    if medians.size and (margin := float(np.ptp(medians))):
        lower_fence, upper_fence = np.float64(medians.min()) - margin, medians.max() + margin
        is_valid &= (values >= lower_fence) & (values <= upper_fence)
    inliers = values[is_valid] if is_valid.any() else np.zeros(1)
    return IntensityRange(sample_type, float(inliers.min()), float(inliers.max()))


def _find_nominal_maximum(low: float, high: float) -> int | None:
    return next((maximum for maximum in NOMINAL_MAXIMA if low >= 0 and high <= maximum), None)


def _round_to_nominal_range(low: float, high: float, min_coverage: float) -> tuple[float, float]:
    is_unit_range = low >= -_MAX_OVERSHOOT and high <= 1 + _MAX_OVERSHOOT
    maximum = 1 if is_unit_range else _find_nominal_maximum(low, high)
    if maximum and (low == high or high - low >= min_coverage * maximum):
        return 0.0, float(maximum)
    return low, high


def _choose_single_image_range(values: NDArray) -> tuple[float, float]:
    """Return the limits for an image whose sample type has no learned range."""
    image_range = measure_intensity_range(values)
    assert image_range is not None
    low, high = image_range.low, image_range.high
    maximum = _find_nominal_maximum(low, high)
    # By convention, arrays in [0, 1] and arrays of integers up to 255 hold 8-bit images.
    is_conventional = maximum == 1 or (maximum == 255 and np.array_equal(values, np.rint(values)))
    return _round_to_nominal_range(low, high, 0 if is_conventional else _MIN_IMAGE_COVERAGE)


def _rescale_nominally(values: NDArray) -> NDArray[np.uint8]:
    values = np.nan_to_num(values, posinf=0, neginf=0)
    low, high = min(float(values.min()), 0), float(values.max())
    return _rescale_linearly(values, low, _find_nominal_maximum(low, high) or high)


def _rescale_linearly(values: NDArray, low: float, high: float) -> NDArray[np.uint8]:
    with np.errstate(over="ignore"):
        scaled = np.subtract(values, low, dtype=np.result_type(values.dtype, np.float32))
        scaled *= 255 / (high - low or 1)
    np.minimum(np.fmax(scaled, 0, out=scaled), 255, out=scaled)  # fmax replaces NaN
    return np.rint(scaled, out=scaled).astype(np.uint8)
