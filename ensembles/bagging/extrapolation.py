"""Detecting rows that are unlike the training rows, and the uncertainty that this adds."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.bagging.features.preprocessing import FeatureTable
from manyfit.neural_network.dataset import EncodedDataset

_RANGE_MARGIN = 0.05  # of a feature's range; new samples exceed the training extremes a little
_MIN_CORRELATION = 0.1  # that a feature is assumed to have with the target beyond its range
_MAX_SAMPLE_VALUES = 2**20


@dataclass(frozen=True)
class TrainingDomain:
    """Per feature: its training range, and how much the target may change outside it."""

    lower: NDArray
    upper: NDArray
    slopes: NDArray  # target units per feature unit beyond the range
    category_deviations: NDArray  # the standard deviation of the categories' mean targets

    @classmethod
    def fit(cls, dataset: EncodedDataset) -> Self:
        """Summarize a regression `dataset`."""
        if dataset.sample_weight is not None:
            dataset = dataset.take(np.flatnonzero(dataset.sample_weight))
        is_numeric = dataset.category_counts == 0
        minima, maxima = (extreme.reduce(dataset.X).astype(float) for extreme in (np.fmin, np.fmax))
        margins = np.where(is_numeric, _RANGE_MARGIN * (maxima - minima), np.inf)
        step = 1 + dataset.X.size // _MAX_SAMPLE_VALUES
        table, y = pd.DataFrame(dataset.X[::step], dtype=np.float64), dataset.y[::step]
        centered, y = (table - table.mean()).fillna(0).to_numpy(), y - y.mean()
        deviations = centered.std(axis=0)
        deviations[deviations == 0] = np.inf
        correlated = np.abs(y @ centered) / len(y) / deviations
        slopes = np.maximum(correlated, _MIN_CORRELATION * y.std()) / deviations
        category_deviations = np.zeros(len(slopes))
        for feature in np.flatnonzero(~is_numeric):
            means = pd.Series(y).groupby(table[feature], dropna=False).transform("mean")
            category_deviations[feature] = max(means.std(ddof=0), _MIN_CORRELATION * y.std())
        return cls(minima - margins, maxima + margins, slopes, category_deviations)

    def compute_uncertainty(self, features: FeatureTable) -> tuple[NDArray[np.bool_], NDArray]:
        """Return which rows extrapolate, and the standard deviation that this adds to each."""
        X = features.dense
        excess = np.fmax(np.fmax(self.lower - X, X - self.upper), 0)
        is_outside, deviations = excess > 0, excess * self.slopes
        if features.is_unseen is not None:
            is_outside |= features.is_unseen
            deviations += features.is_unseen * self.category_deviations
        return is_outside.any(axis=1), np.linalg.norm(deviations, axis=1)
