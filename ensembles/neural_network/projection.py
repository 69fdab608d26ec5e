"""Learned feature embeddings: a linear map from each feature's inputs to a few values.

This is the piecewise-linear embedding with a linear layer of Gorishniy, Rubachev and Babenko
(2022). It factorizes the first layer, so all hidden units share a few learned transforms of each
feature, and fine bins cost few parameters.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
lazy from scipy.linalg import block_diag

from manyfit.neural_network.embedding import Embedding, InputKind

_MIN_CATEGORICAL_SIZE = 8
_INITIAL_DEVIATION = 0.1  # of the weights of a numeric feature's random transforms


@dataclass(frozen=True, eq=False)
class Projection:
    """A block-diagonal linear map without bias. It has one block for each feature.

    Attributes
    ----------
    input_counts, output_counts : ndarray of shape (n_blocks,)
        Block i has shape `(output_counts[i], input_counts[i])`.
    weights : float32 ndarray of shape (n_weights,)
        The concatenated blocks, each in row-major order.
    """

    input_counts: NDArray[np.int64]
    output_counts: NDArray[np.int64]
    weights: NDArray[np.float32]

    def to_matrix(self) -> NDArray[np.float32]:
        """Return the dense matrix, of shape (n_outputs, n_inputs)."""
        blocks = np.split(self.weights, np.cumsum(self.input_counts * self.output_counts)[:-1])
        pairs = zip(blocks, self.output_counts, strict=True)
        return block_diag(*(block.reshape(row_count, -1) for block, row_count in pairs))


def initialize_projection(embedding: Embedding, size: int, rng: np.random.Generator) -> Projection:
    """Return the initial projection of each feature's inputs to at most `size` values.

    A feature with no more inputs than outputs starts at the identity, so its block is a learned
    scale. A categorical feature has up to `max(size, 8)` outputs.
    """
    starts = np.flatnonzero(np.diff(embedding.features)) + 1
    blocks = [
        _initialize_block(kinds, gains, size, rng)
        for kinds, gains in zip(
            np.split(embedding.kinds, starts), np.split(embedding.gains, starts), strict=True
        )
    ]
    output_counts, input_counts = np.array([block.shape for block in blocks]).T.copy()
    weights = np.concatenate([block.ravel() for block in blocks], dtype=np.float32)
    return Projection(input_counts, output_counts, weights)


def _initialize_block(
    kinds: NDArray, gains: NDArray, size: int, rng: np.random.Generator
) -> NDArray:
    is_categorical = InputKind.ONE_HOT in kinds
    if is_categorical:
        size = max(size, _MIN_CATEGORICAL_SIZE)
    if len(kinds) <= size:
        return np.eye(len(kinds))
    block = rng.normal(size=(size, len(kinds)))
    if is_categorical:
        return block / np.sqrt(size)
    # Output 0 is the scaled value, which is input 0. Output 1 is the sum of the bins, a quantile
    # transform with unit variance. The other outputs are small random functions.
    block *= _INITIAL_DEVIATION
    block[:2] = block[:, 0] = 0
    block[0, 0] = 1
    is_bin = kinds == InputKind.BIN
    block[1:2, is_bin] = np.sqrt(12) / (gains[is_bin] * is_bin.sum())
    return block
