"""The bag of visual words over a spatial pyramid."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from manyfit.inputs.pixels import Pixels
from manyfit.multiview.pairwise import Metric
from manyfit.vision.descriptor import ImageDescriptor, check_positive_integers
from manyfit.vision.planes import convert_to_gray, iter_pyramid
from manyfit.vision.sift import dense_sift
from manyfit.vision.vocabulary import fit_codebook, sample_features
from manyfit.vision.windows import LocalFeatures


class SiftWords(ImageDescriptor):
    """Spatial pyramid histogram [1]_ of single-scale dense SIFT words. It sums to 1.

    Parameters
    ----------
    size : int, default=240
        The image is resized to about size x size pixels.
    cell : int, default=6
        The side of a SIFT cell, and the step between descriptors, in pixels.
    n_words : int, default=200
        The size of the codebook.
    levels : int, default=3
        The number of pyramid levels, with 1, 2, 4, ... cells on a side.
    random_state : int or None, default=0
        The seed for learning the vocabulary.
    n_jobs : int, optional
        The number of threads. By default, all cores are used.

    Attributes
    ----------
    words_ : Codebook
        The k-means centers.
    intensity_scale_ : IntensityScale
        The conversion of high-bit-depth images to 8 bits.

    References
    ----------
    .. [1] S. Lazebnik, C. Schmid and J. Ponce, "Beyond Bags of Features: Spatial Pyramid
       Matching for Recognizing Natural Scene Categories", CVPR, 2006.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_image
    >>> from manyfit.vision import SiftWords
    >>> SiftWords().fit_transform([load_sample_image("china.jpg")[:64, :64]]).shape
    (1, 4200)
    """

    has_vocabulary: ClassVar[bool] = True

    def __init__(
        self,
        size: int = 240,
        cell: int = 6,
        n_words: int = 200,
        levels: int = 3,
        random_state: int | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.size = size
        self.cell = cell
        self.n_words = n_words
        self.levels = levels
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def distance(self) -> Metric:
        return Metric("chi2")

    def fit_pixels(self, sample: Sequence[Pixels], random_state: np.random.RandomState) -> None:
        check_positive_integers(self, "size", "cell", "n_words", "levels")
        features = sample_features(
            [[self._extract_sift(pixels)] for pixels in sample], random_state
        )
        self.words_ = fit_codebook(features.values, self.n_words, random_state)

    def extract_features(self, pixels: Pixels) -> NDArray[np.float32]:
        features = self._extract_sift(pixels)
        words = self.words_.assign_words(features.values)
        counts = []
        for level in range(self.levels):
            rows, columns = (features.positions * 2**level).astype(np.intp).T
            bins = (rows * 2**level + columns) * self.n_words + words
            weight = 2 ** max(level - 1, 0)  # the pyramid match kernel's
            counts.append(weight * np.bincount(bins, minlength=4**level * self.n_words))
        histogram = np.concatenate(counts, dtype=np.float32)
        return histogram / histogram.sum()

    def _extract_sift(self, pixels: Pixels) -> LocalFeatures:
        return dense_sift(next(iter_pyramid(convert_to_gray(pixels), [self.size])), self.cell)
