"""The features of the regions of one image."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from manyfit.errors import InputError
from manyfit.inputs.intensity import IntensityScale
from manyfit.inputs.pixels import Pixels
from manyfit.inputs.segmentations import Spans, decode_segmentation, encode_mask
from manyfit.regions.boundary import (
    BoundarySampler,
    compute_contour_features,
    compute_rectangle_features,
    compute_shadow_features,
)
from manyfit.regions.geometry import compute_convex_hulls, compute_shape_features, sample_contours
from manyfit.regions.interior import compute_interior_features, compute_interior_statistics
from manyfit.regions.masks import RunLengthMasks, iter_mask_batches
from manyfit.regions.matching import RegionSet, match_regions


def region_features(
    image: ArrayLike,
    masks: Iterable[Any],
    *,
    truth: Iterable[Any] | None = None,
    sun_azimuth: float | None = None,
    intensity_range: tuple[float, float] | None = None,
) -> pd.DataFrame:
    """Compute the features of each region of an image, as `manyfit regions` does.

    Draper and Baek [1]_ name only the kinds of feature: shape, size, texture, brightness, and a
    shadow measure that uses the sun's angle. docs/regions.md defines each column. A region's
    features never depend on the other regions.

    Parameters
    ----------
    image : array-like of shape (height, width), (height, width, 3) or (height, width, 4)
        A grayscale, RGB or RGBA image.
    masks : iterable
        For each region, a mask of shape (height, width) or a COCO segmentation.
    truth : iterable, optional
        The ground-truth regions, in the same forms. They add a last column, `iou`.
    sun_azimuth : float, optional
        The direction toward the sun, in degrees clockwise from the top of the image. Without it,
        the shadow columns are omitted.
    intensity_range : (float, float), optional
        The values that map to black and to white, unless `image` is uint8. Pass the same range
        for all images of a data set. The default is [0, 1], [0, 255], or the full range of 12 or
        16 bits where the values suggest one, and otherwise the range of the values.

    Returns
    -------
    pandas.DataFrame of shape (n_regions, n_features)

    References
    ----------
    .. [1] B. Draper and K. Baek, "Bagging in Computer Vision", CVPR, 1998.

    Examples
    --------
    >>> import numpy as np
    >>> from manyfit import region_features
    >>> image = np.zeros((40, 40), np.uint8)
    >>> image[10:30, 10:30] = 200
    >>> left_half = (image > 0) & (np.arange(40) < 20)
    >>> region_features(image, [image > 0, left_half], truth=[image > 0])["iou"].tolist()
    [1.0, 0.5]
    """
    scale = IntensityScale.from_limits(*intensity_range) if intensity_range else IntensityScale()
    pixels = _validate_image(np.asarray(image), scale)
    if sun_azimuth is not None and not np.isfinite(sun_azimuth):
        raise InputError(
            f"sun_azimuth must be a finite angle in degrees or None, got {sun_azimuth}"
        )
    regions = _validate_masks(masks, pixels, "masks")
    features = compute_feature_matrix(pixels, regions.spans, sun_azimuth)
    table = pd.DataFrame(features, columns=get_feature_names(sun_azimuth is not None))
    if truth is not None:
        table["iou"], _ = match_regions(
            regions, _validate_masks(truth, pixels, "truth"), len(pixels)
        )
    return table


def compute_feature_matrix(
    image: Pixels, regions: Sequence[Spans], sun_azimuth: float | None
) -> NDArray[np.float32]:
    """Return an array shaped (n_regions, n_features). An empty region has a row of zeros."""
    features = np.zeros((len(regions), len(get_feature_names(sun_azimuth is not None))), np.float32)
    for indices, masks in iter_mask_batches(regions, len(image)):
        features[indices] = np.transpose(list(_compute_columns(image, masks, sun_azimuth).values()))
    return features


@cache
def get_feature_names(has_shadow_features: bool) -> list[str]:
    """Return the names of the feature columns, in order."""
    image = np.zeros((1, 1, 3), np.uint8)
    masks = RunLengthMasks.from_spans([np.array([[0, 1]])], height=1)
    return list(_compute_columns(image, masks, 0 if has_shadow_features else None))


def _compute_columns(
    image: Pixels, masks: RunLengthMasks, sun_azimuth: float | None
) -> dict[str, NDArray]:
    image = np.ascontiguousarray(image).view()
    image.flags.writeable = False  # numba compiles separately for writable and read-only arrays
    contours, hulls = sample_contours(masks), compute_convex_hulls(masks)
    interior = compute_interior_statistics(image, masks, hulls)
    sampler = BoundarySampler(image, contours, interior)
    return {
        **compute_shape_features(masks, contours, hulls),
        **compute_interior_features(interior, hulls),
        **compute_contour_features(sampler),
        **compute_rectangle_features(BoundarySampler(image, hulls.sample_rectangles(), interior)),
        **({} if sun_azimuth is None else compute_shadow_features(sampler, sun_azimuth)),
    }


def _validate_image(image: NDArray, scale: IntensityScale) -> Pixels:
    channels = np.atleast_3d(image)
    if image.ndim not in (2, 3) or channels.shape[2] not in (1, 3, 4) or not image.size:
        raise InputError(
            f"image has shape {image.shape}; expected (height, width), or 1, 3 or 4 channels last"
        )
    colors = scale.convert_to_uint8(channels[..., :3])
    return np.ascontiguousarray(np.broadcast_to(colors, (*image.shape[:2], 3)), np.uint8)


def _validate_masks(masks: Iterable[Any], image: Pixels, parameter_name: str) -> RegionSet:
    height, width = image.shape[:2]
    if isinstance(masks, dict) or getattr(masks, "shape", None) == (height, width):
        raise InputError(f"{parameter_name} must have one mask per region; for one, pass [mask]")
    spans = []
    for index, mask in enumerate(masks):
        try:
            if isinstance(mask, dict | list):
                spans.append(decode_segmentation(mask, height, width))
            elif (shape := np.shape(mask)) == (height, width):
                spans.append(encode_mask(np.asarray(mask)))
            else:
                raise InputError(f"its shape is {shape}, but the image's is {(height, width)}")
        except InputError as error:
            raise InputError(f"{parameter_name}[{index}]: {error}") from None
    return RegionSet.from_spans(spans)
