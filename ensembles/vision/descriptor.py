"""The base class of the image descriptors."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from manyfit.errors import InputError
from manyfit.inputs.image_store import hash_pixels
from manyfit.inputs.intensity import IntensityRange, IntensityScale
from manyfit.inputs.pixels import Pixels, load_intensity_range, load_pixels
from manyfit.multiview.collection import Distance
from manyfit.parallel import JoblibExecutor, MapSpec, limit_blas_threads

# A small sample usually stays the same when a data set grows, so cached features remain valid.
# On Caltech-101, vocabularies from 8 images are as accurate as those from 32.
VOCABULARY_IMAGE_COUNT = 8


class ImageDescriptor(TransformerMixin, BaseEstimator):
    """Base class of transformers from a list of images to one feature vector per image.

    An image is a path, a file's bytes, a Pillow image, or a grayscale, RGB or RGBA array.
    A subclass implements `distance` and `extract_features`, and optionally `fit_pixels`.

    Attributes
    ----------
    intensity_scale_ : IntensityScale
        The conversion of high-bit-depth images to 8 bits, learned from all training images.
    """

    has_vocabulary: ClassVar[bool] = False  # whether `fit_pixels` needs a sample of images
    intensity_scale_ = IntensityScale()  # applies where a descriptor is used without `fit`
    n_jobs: int | None

    @property
    def distance(self) -> Distance:
        """The distance between feature vectors, to pass to a classifier as `metric`."""
        raise NotImplementedError

    def fit(self, X: Iterable[Any], y: Any = None) -> Self:
        """Learn the intensity scale and any vocabulary from the images `X`, in any order."""
        images, sample = _validate_images(X), []
        scale = IntensityScale.from_image_ranges(self._map_images(_load_range, None, images))
        if self.has_vocabulary:
            by_digest = dict(zip(self._map_images(_hash_image, scale, images), images, strict=True))
            sample = [by_digest[digest] for digest in select_vocabulary_sample(by_digest)]
        return self.fit_sample(sample, scale)

    def fit_sample(self, images: Sequence[Any], scale: IntensityScale) -> Self:
        """Store `scale`, and learn any vocabulary from all of `images`."""
        random_state = check_random_state(getattr(self, "random_state", None))
        with limit_blas_threads():
            self.fit_pixels([load_pixels(image, scale) for image in images], random_state)
        self.intensity_scale_ = scale
        return self

    def transform(self, X: Iterable[Any]) -> NDArray[np.float32]:
        """Return the features of the images `X`, shaped (n_images, n_features)."""
        check_is_fitted(self)
        rows = self._map_images(extract_image_features, self, _validate_images(X))
        return np.array([self.dequantize_features(row) for row in rows], np.float32)

    def fit_pixels(self, sample: Sequence[Pixels], random_state: np.random.RandomState) -> None:
        """Set the subclass's fitted attributes."""

    def extract_features(self, pixels: Pixels) -> NDArray:
        """Return one image's features, in the compact type that models and caches store."""
        raise NotImplementedError

    def dequantize_features(self, row: NDArray) -> NDArray:
        """Convert compact features to floats. `distance` is the same for both forms."""
        return row

    def _map_images(self, function: Callable[[Any, Any], Any], shared: Any, images: list) -> Any:
        spec = MapSpec("images", function, shared, images, batch_size=8)
        return JoblibExecutor(self.n_jobs).map(spec)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = self.has_vocabulary
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = tags.input_tags.string = True
        return tags


def select_vocabulary_sample(digests: Iterable[str]) -> list[str]:
    """Return the lowest digests: a random sample that does not depend on the order."""
    return sorted(set(digests))[:VOCABULARY_IMAGE_COUNT]


def extract_image_features(descriptor: ImageDescriptor, image: Any) -> NDArray:
    """Decode `image`, and return its compact features."""
    return descriptor.extract_features(load_pixels(image, descriptor.intensity_scale_))


def check_positive_integers(descriptor: ImageDescriptor, *names: str) -> None:
    """Check that the parameters `names` are positive integers, or non-empty lists of them."""
    for name in names:
        values = np.asarray(value := getattr(descriptor, name))
        if values.dtype.kind not in "iu" or not values.size or values.min() < 1:
            raise InputError(f"{name} takes integers of 1 or more, got {value!r}")


def _load_range(_: None, image: Any) -> IntensityRange | None:
    return load_intensity_range(image)


def _hash_image(scale: IntensityScale, image: Any) -> str:
    return hash_pixels(load_pixels(image, scale))


def _validate_images(X: Any) -> list[Any]:
    if isinstance(X, str | bytes | os.PathLike):
        raise InputError("X is a single image; pass a list of images")
    if getattr(X, "ndim", 0) == 2 and X.shape[1] == 1:  # a column from a ColumnTransformer
        X = np.asarray(X)[:, 0]
    if not (images := list(X)):
        raise InputError("X has no images")
    return images
