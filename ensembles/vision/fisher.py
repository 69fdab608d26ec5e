"""Fisher vectors (Perronnin et al., 2010) of local features, over several scales and a grid.

Features are whitened and augmented with their position. In so many dimensions the posteriors are
nearly 0 or 1, so, unlike in the paper, assignment is hard and the means come from k-means, not EM.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.inputs.pixels import Pixels
from manyfit.jit import compile_kernel
from manyfit.simd.vectors import (
    LANE_COUNT,
    broadcast_scalar,
    load_vector,
    prefer_512_bit_vectors,
    store_vector,
)
from manyfit.vision.descriptor import ImageDescriptor, check_positive_integers
from manyfit.vision.distances import CosineDistance
from manyfit.vision.matrices import pad_columns
from manyfit.vision.vocabulary import (
    Codebook,
    compute_whitening_axes,
    compute_word_means,
    fit_codebook,
    sample_features,
)
from manyfit.vision.windows import AnyLocalFeatures, LocalFeatures

# Moments are accumulated in 4 x 4 tiles, and pooled into 3 x 3 overlapping regions.
_BANDS = np.array([[1, 0.5, 0, 0], [0, 1, 1, 0], [0, 0, 0.5, 1]], np.float32)
_REGIONS = np.kron(_BANDS, _BANDS)
_TILES = _BANDS.shape[1]
_QUANTIZED_RMS = 24  # the root mean square of a quantized vector: 127 is five standard deviations


@dataclass(frozen=True)
class FisherMixture:
    """Diagonal Gaussians over features projected on `axes` and augmented with position."""

    axes: NDArray[np.float32]  # (length, components)
    words: Codebook  # (words, components + 2)
    deviations: NDArray[np.float32]  # standard deviations, shaped like the words

    def encode_features(self, scales: Iterable[AnyLocalFeatures]) -> NDArray[np.int8]:
        """Return the quantized vector: (regions, words, 2 moments, components + 2), flat."""
        count, length = self.words.centers.shape
        if self.deviations.shape != (count, length) or self.axes.shape[1] + 2 != length:
            raise InputError("the model's vocabulary is corrupt; train the model again")
        axes, centers = _pad_axes(self.axes), pad_columns(self.words.centers)
        inverse_deviations = pad_columns(1 / self.deviations)
        sums = np.zeros((_TILES**2, count, 2, centers.shape[1]), np.float32)
        for features in scales:
            points = _project_features(features, axes, length)
            words = self.words.assign_words(points)
            _add_moments(points, length, words, centers, inverse_deviations, sums)
        regions = (_REGIONS @ sums.reshape(len(sums), -1)).reshape(-1, *sums.shape[1:])
        regions = np.ascontiguousarray(regions[..., :length]).reshape(len(regions), count, -1)
        vector = np.empty(regions.shape, np.int8)
        _normalize_and_quantize(regions, vector)
        return vector.ravel()


def fit_mixture(
    sample: LocalFeatures, components: int, words: int, random_state: np.random.RandomState
) -> FisherMixture:
    """Fit the projection, the codebook, and the standard deviations of each word."""
    axes = compute_whitening_axes(sample.values, components)
    length = axes.shape[1] + 2
    points = np.ascontiguousarray(_project_features(sample, _pad_axes(axes), length)[:, :length])
    codebook = fit_codebook(points, words, random_state)
    labels = codebook.assign_words(points)
    squares = np.square(points - codebook.centers[labels])
    variances = compute_word_means(squares, labels, np.zeros_like(codebook.centers))
    floor = 0.02 * np.maximum(points.var(axis=0), 1 / axes.shape[1])  # for the words of flat areas
    return FisherMixture(axes, codebook, np.sqrt(variances + floor))


def _pad_axes(axes: NDArray) -> NDArray[np.float32]:
    """Append zero columns for the position, and up to whole vectors."""
    return pad_columns(np.hstack([axes, np.zeros((len(axes), 2), np.float32)]))


def _project_features(features: AnyLocalFeatures, axes: NDArray, length: int) -> NDArray:
    """Return points whose first `length` columns are the projection and the position."""
    points = features.project_on(axes)
    points[:, length - 2], points[:, length - 1] = features.positions.T
    return points


@compile_kernel
def _add_moments(
    points: NDArray,
    length: int,
    words: NDArray,
    centers: NDArray,
    inverse_deviations: NDArray,
    sums: NDArray,
) -> None:
    """With u = (point - center) / deviation, add u and (u^2 - 1) / sqrt(2) to the point's tile."""
    word_count, width = centers.shape
    sqrt_half = broadcast_scalar(0.5**0.5)
    for row in range(len(points)):
        tile_row = min(max(int(points[row, length - 2] * _TILES), 0), _TILES - 1)
        tile_column = min(max(int(points[row, length - 1] * _TILES), 0), _TILES - 1)
        word = words[row]
        start = ((tile_row * _TILES + tile_column) * word_count + word) * 2 * width
        for column in range(0, width, LANE_COUNT):
            point = load_vector(points, row * width + column)
            center = load_vector(centers, word * width + column)
            u = (point - center) * load_vector(inverse_deviations, word * width + column)
            first, second = start + column, start + width + column
            store_vector(sums, first, load_vector(sums, first) + u)
            store_vector(sums, second, load_vector(sums, second) + u * u * sqrt_half - sqrt_half)


@compile_kernel
def _normalize_and_quantize(regions: NDArray, vector: NDArray) -> None:
    """Take signed square roots, divide each word by sqrt(norm), and L2-normalize each region."""
    prefer_512_bit_vectors()
    count, length = regions.shape[1:]
    scales = np.empty(count, np.float32)
    for region in range(len(regions)):
        total = np.float32(1e-6)
        for word in range(count):
            energy = np.float32(0)
            for index in range(length):
                energy += abs(regions[region, word, index])
            scales[word] = np.float32(1) / np.sqrt(np.sqrt(energy + np.float32(1e-3)))
            total += energy * scales[word] * scales[word]
        for word in range(count):
            scale = scales[word] * np.float32(_QUANTIZED_RMS * np.sqrt(count * length / total))
            for index in range(length):
                value = regions[region, word, index]
                magnitude = min(np.sqrt(abs(value)) * scale + np.float32(0.5), np.float32(127))
                vector[region, word, index] = np.int8(magnitude if value > 0 else -magnitude)


class FisherDescriptor(ImageDescriptor):
    """Base class of Fisher vectors. A subclass implements `iter_local_features`."""

    has_vocabulary: ClassVar[bool] = True

    def __init__(
        self,
        sizes: Sequence[int] = (140, 100, 70),
        n_components: int = 46,
        n_words: int = 20,
        random_state: int | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.sizes = sizes
        self.n_components = n_components
        self.n_words = n_words
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def distance(self) -> CosineDistance:
        return CosineDistance(linear=True)

    def iter_local_features(self, pixels: Pixels) -> Iterator[AnyLocalFeatures]:
        """Yield the local features at each scale."""
        raise NotImplementedError

    def fit_pixels(self, sample: Sequence[Pixels], random_state: np.random.RandomState) -> None:
        check_positive_integers(self, "sizes", "n_components", "n_words")
        features = sample_features(
            [self.iter_local_features(pixels) for pixels in sample], random_state
        )
        self.mixture_ = fit_mixture(features, self.n_components, self.n_words, random_state)

    def extract_features(self, pixels: Pixels) -> NDArray[np.int8]:
        return self.mixture_.encode_features(self.iter_local_features(pixels))

    def dequantize_features(self, row: NDArray) -> NDArray[np.float32]:
        return row / np.float32(_QUANTIZED_RMS * len(row) ** 0.5)
