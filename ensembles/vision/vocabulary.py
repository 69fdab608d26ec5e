"""The PCA whitening and the k-means codebook, learned from local features of training images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from manyfit.jit import compile_kernel
from manyfit.neural_network.arithmetic import transpose_matrix
from manyfit.simd.memory import as_kernel_input
from manyfit.simd.vectors import (
    LANE_COUNT,
    broadcast_scalar,
    load_vector,
    select_greater,
    store_vector,
)
from manyfit.vision.matrices import (
    allocate_scratch,
    get_matrix,
    multiply_padded,
    pad_to_vectors,
)
from manyfit.vision.windows import AnyLocalFeatures, LocalFeatures

_SAMPLE_SIZE = 32_000  # local features
_LLOYD_STEPS = 12
_BLOCK_SIZE = 48  # points whose scores stay in the L1 cache


@dataclass(frozen=True)
class Codebook:
    """The k-means centers, or visual words."""

    centers: NDArray[np.float32]  # (words, length)

    def assign_words(self, points: NDArray) -> NDArray[np.intp]:
        """Return the index of each point's nearest center. Surplus columns are ignored."""
        if points.shape[1] < (length := self.centers.shape[1]):
            raise ValueError(f"points has {points.shape[1]} columns, but the centers have {length}")
        words = np.empty(len(points), np.intp)
        _find_nearest(as_kernel_input(points), as_kernel_input(self.centers), words)
        return words


@compile_kernel
def _find_nearest(points: NDArray, centers: NDArray, words: NDArray) -> None:
    """Find the first center c that maximizes point . c - |c|^2 / 2. Lanes hold points."""
    (word_count, length), stride = centers.shape, points.shape[1]
    width = pad_to_vectors(word_count)
    columns, half_norms = allocate_scratch(length * width), allocate_scratch(word_count)
    for word in range(word_count):
        for index in range(length):
            columns[index * width + word] = value = centers[word, index]
            half_norms[word] += np.float32(0.5) * value * value
    scratch, nearest = allocate_scratch(2 * _BLOCK_SIZE * width), np.empty(_BLOCK_SIZE, np.float32)
    by_point = get_matrix(scratch, 0, width)
    by_word = get_matrix(scratch, _BLOCK_SIZE * width, _BLOCK_SIZE)
    for start in range(0, len(points), _BLOCK_SIZE):
        count = min(len(points) - start, _BLOCK_SIZE)
        block, shape = get_matrix(points, start * stride, stride), (count, length, width)
        multiply_padded(by_point, block, get_matrix(columns, 0, width), shape, np.bool_(False))
        transpose_matrix(by_word, by_point, count, width)
        for row in range(0, count, LANE_COUNT):
            best_scores, best_words = broadcast_scalar(-np.inf), broadcast_scalar(0)
            for word in range(word_count):
                products = load_vector(by_word[0], word * _BLOCK_SIZE + row)
                scores = products - broadcast_scalar(half_norms[word])
                best_words = select_greater(scores, best_scores, broadcast_scalar(word), best_words)
                best_scores = select_greater(scores, best_scores, scores, best_scores)
            store_vector(nearest, row, best_words)
        for row in range(count):
            words[start + row] = nearest[row]


def fit_codebook(points: NDArray, count: int, random_state: np.random.RandomState) -> Codebook:
    """Run Lloyd's algorithm. scikit-learn's result would depend on the number of threads."""
    words = Codebook(points[random_state.choice(len(points), count, replace=len(points) < count)])
    for _ in range(_LLOYD_STEPS):
        words = Codebook(compute_word_means(points, words.assign_words(points), words.centers))
    return words


def compute_word_means(values: NDArray, words: NDArray, fallback: NDArray) -> NDArray[np.float32]:
    """Return the mean of each word's values, or its row of `fallback` if it has none."""
    ones, shape = np.ones(len(words), np.float32), (len(fallback), len(words))
    sums = csr_array((ones, (words, np.arange(len(words)))), shape) @ values
    counts = np.bincount(words, minlength=len(fallback))[:, None]
    return np.where(counts > 0, sums / np.maximum(counts, 1), fallback).astype(np.float32)


def compute_whitening_axes(values: NDArray, count: int) -> NDArray[np.float32]:
    """The first principal axes, as columns, scaled so that the projections' variances sum to 1."""
    centered = values - values.mean(axis=0)
    variances, axes = np.linalg.eigh((centered.T @ centered).astype(np.float64) / len(values))
    variances, axes = variances[::-1][:count], axes[:, ::-1][:, :count]
    floor = 1e-4 * variances[0] + 1e-6  # avoids amplifying noise in low-rank samples
    return np.ascontiguousarray(axes / np.sqrt((variances + floor) * len(variances)), np.float32)


def sample_features(
    images: Sequence[Iterable[AnyLocalFeatures]], random_state: np.random.RandomState
) -> LocalFeatures:
    """A random sample of the features of several images, each given scale by scale."""
    parts = [features for image in images for features in image]
    values = np.concatenate([part.values for part in parts])
    positions = np.concatenate([part.positions for part in parts])
    indices = random_state.permutation(len(values))[:_SAMPLE_SIZE]
    return LocalFeatures(values[indices], positions[indices])
