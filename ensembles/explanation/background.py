"""Synthetic rows that represent the training distribution in a model file.

Each column holds evenly spaced quantiles of its training values. A Gaussian copula pairs the
columns, which keeps their rank correlations without copying any training row. Text is empty.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from manyfit.explanation.columns import ColumnLayout
from manyfit.neural_network.dataset import EncodedDataset

BACKGROUND_ROW_COUNT = 64
_MIN_SOURCE_ROWS, _MAX_SOURCE_ROWS, _MAX_SOURCE_VALUES = 256, 8192, 2**20


def synthesize_background(bag: Any, dataset: EncodedDataset) -> NDArray | None:
    """Return dense features of shape (64, features), or None if `bag` cannot be explained.

    `dataset` holds training rows as `bag.preprocess_table` encodes them.
    """
    if bag.columns_ is None:
        return None
    feature_columns, random = ColumnLayout.from_bag(bag).feature_columns, np.random.default_rng(0)
    weights = dataset.sample_weight
    rows = np.arange(len(dataset.y)) if weights is None else np.flatnonzero(weights)
    limit = _MAX_SOURCE_VALUES // max(len(feature_columns), 1)
    X = dataset.X[random.permutation(rows)[: np.clip(limit, _MIN_SOURCE_ROWS, _MAX_SOURCE_ROWS)]]

    normal_scores = ndtri((np.arange(len(X)) + 0.5) / len(X))
    # A Gaussian mixture of the rows' normal scores has the correlations of those scores.
    mixtures = random.standard_normal((len(X), BACKGROUND_ROW_COUNT))
    quantile_ranks = (2 * np.arange(BACKGROUND_ROW_COUNT) + 1) * len(X) // 2 // BACKGROUND_ROW_COUNT
    background = np.empty((BACKGROUND_ROW_COUNT, X.shape[1]), X.dtype)
    for column in np.unique(feature_columns):
        features = np.flatnonzero(feature_columns == column)
        values = X[:, features]
        # Ties are broken at random, or the shared row order would correlate discrete columns.
        order = np.lexsort([random.random(len(X)), *values.T[::-1]])
        positions = np.argsort(np.einsum("r,rb->b", normal_scores, mixtures[order]))
        background[np.ix_(positions, features)] = values[order[quantile_ranks]]
    return background
