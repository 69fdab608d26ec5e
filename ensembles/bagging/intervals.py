"""Prediction intervals, calibrated on out-of-bag residuals.

A residual is divided by a scale, and the quantiles of these ratios give the bounds. With one
family, the scale follows the members' variance and intervals are symmetric. In a mixed bag, boosted
trees predict the scale from the features, and each side has its own quantiles in each range of the
prediction (Mondrian conformal prediction). The same residuals choose the weights, so coverage is
not guaranteed; the report measures it on the test rows.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from manyfit.bagging.families.base import FitRequest
from manyfit.bagging.families.gradient_boosting import GradientBoostingFamily
from manyfit.bagging.families.tree_ensemble import TreeEnsemble
from manyfit.errors import InputError
from manyfit.neural_network.dataset import EncodedDataset
from manyfit.splits import hash_to_uniform

LEVEL_GRID = np.linspace(0, 1, 1001)
_PRIOR_DEGREES_OF_FREEDOM = 3.0  # the weight of the mean variance in the shrinkage
_SLOPE_FRACTIONS = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8)  # of the bag's error that is proportional to v
_MIN_BIN_ROWS, _MAX_BIN_COUNT = 200, 10
_MIN_SCALE_MODEL_ROWS, _MAX_SCALE_MODEL_VALUES = 500, 2**19
_SCALE_MODEL_FOLDS = 3


@dataclass(frozen=True)
class SpreadScale:
    """The error of the mean of k members of variance v has the variance floor + slope v + v / k.

    Only a few members are out of bag for a row, so their v is shrunk toward its mean, and their k
    is smaller than the whole bag's.
    """

    mean_variance: float
    floor: float
    slope: float

    @classmethod
    def fit(cls, residuals: NDArray, variance: NDArray, member_count: NDArray) -> Self:
        """Fit to each row's residual, and the variance and number of its members."""
        mse, magnitudes = float(np.mean(residuals**2)), np.abs(residuals)
        mean_variance = (variance * member_count).sum() / max((member_count - 1).sum(), 1)
        mean_variance = max(float(mean_variance), mse * 1e-12, 1e-300)
        bias = max(mse - mean_variance * float(np.mean(1 / member_count)), mse / 10, 1e-300)

        def compute_laplace_loss(model: SpreadScale) -> float:  # robust to outliers
            scale = model.compute_scale(variance, member_count)
            return float(np.log(np.mean(magnitudes / scale) + 1e-300) + np.mean(np.log(scale)))

        fractions = _SLOPE_FRACTIONS if mean_variance > mse * 1e-6 else (0.0,)
        models = (cls(mean_variance, bias * (1 - f), bias * f / mean_variance) for f in fractions)
        return min(models, key=compute_laplace_loss)

    def compute_scale(self, variance: NDArray, member_count: NDArray | float) -> NDArray:
        """Return the expected size of the error, given the members' uncorrected variance."""
        prior = _PRIOR_DEGREES_OF_FREEDOM
        shrunk = (prior * self.mean_variance + member_count * variance) / (prior + member_count - 1)
        return np.sqrt(self.floor + (self.slope + 1 / member_count) * shrunk)


@dataclass(frozen=True)
class PredictionSummary:
    """What an interval depends on, for each of some rows."""

    X: Any  # the dense features
    prediction: NDArray
    variance: NDArray  # of the members
    member_count: NDArray | float  # effective


@dataclass(frozen=True)
class IntervalModel:
    """A summary of the out-of-bag residuals, of bounded size."""

    spread_scale: SpreadScale | None
    scale_models: list[TreeEnsemble]  # the mean of their outputs is the log of the scale
    bin_centers: NDArray  # (bins,): predictions
    quantiles: NDArray  # (2, bins, levels): the lower and upper ratio at each of `LEVEL_GRID`

    @classmethod
    def fit_single_family(cls, rows: PredictionSummary, y: NDArray) -> Self:
        """Calibrate on the out-of-bag predictions `rows` of the targets `y`."""
        residuals = y - rows.prediction
        spread_scale = SpreadScale.fit(residuals, rows.variance, np.asarray(rows.member_count))
        ratios = np.abs(residuals) / spread_scale.compute_scale(rows.variance, rows.member_count)
        upper = _compute_quantiles(ratios, LEVEL_GRID)
        return cls(spread_scale, [], np.zeros(1), np.stack([-upper, upper])[:, None])

    @classmethod
    def fit_mixed_bag(cls, rows: PredictionSummary, dataset: EncodedDataset) -> Self:
        """Calibrate on the out-of-bag predictions `rows` for `dataset`."""
        ratios, models = dataset.y - rows.prediction, list[TreeEnsemble]()
        if len(ratios) >= _MIN_SCALE_MODEL_ROWS and ratios.any():
            models, scales = _cross_fit_scale_models(rows, dataset, np.abs(ratios))
            ratios = ratios / scales
        bin_count = int(np.clip(len(ratios) // _MIN_BIN_ROWS, 1, _MAX_BIN_COUNT))
        edges = np.unique(np.quantile(rows.prediction, np.arange(1, bin_count) / bin_count))
        bins = np.searchsorted(edges, rows.prediction)
        masks = [bins == index for index in np.unique(bins)]
        centers = np.array([np.median(rows.prediction[mask]) for mask in masks])
        tails = np.stack([1 - LEVEL_GRID, 1 + LEVEL_GRID]) / 2
        quantiles = [_compute_quantiles(ratios[mask], tails) for mask in masks]
        return cls(None, models, centers, np.stack(quantiles, axis=1))

    def compute_offsets(self, rows: PredictionSummary, level: float) -> tuple[NDArray, NDArray]:
        """Return the lower and the upper bound minus the prediction."""
        if not 0 < level < 1:
            raise InputError(f"an interval's level lies between 0 and 1, such as 0.9, not {level}")
        scale = np.ones(len(rows.prediction))
        if self.spread_scale:
            scale = self.spread_scale.compute_scale(rows.variance, rows.member_count)
        elif self.scale_models:
            X = _append_prediction(rows)
            log_factors = [model.predict_outputs(X)[:, 0] for model in self.scale_models]
            scale = np.exp(np.mean(log_factors, axis=0))
        ratios = [
            [np.interp(level, LEVEL_GRID, curve) for curve in side] for side in self.quantiles
        ]
        lower, upper = (np.interp(rows.prediction, self.bin_centers, side) for side in ratios)
        return scale * np.minimum(lower, 0), scale * np.maximum(upper, 0)


@dataclass(frozen=True)
class _ScaleFamily(GradientBoostingFamily):
    """Shallow boosted trees for the log of the mean of a positive target whose mean is 1."""

    def choose_parameters(self, train: EncodedDataset) -> dict[str, Any]:
        min_leaf_rows = int(np.clip(len(train.y) // 50, 20, 100))
        return {
            "objective": "gamma",
            "learning_rate": 0.08,
            "num_leaves": 12,
            "min_data_in_leaf": min_leaf_rows,
            "feature_fraction": 0.7,
            "max_bin": 63,
        }

    def compute_offset_and_scale(self, train: EncodedDataset) -> tuple[NDArray, float]:
        return np.zeros(1), 1.0


def _cross_fit_scale_models(
    rows: PredictionSummary, dataset: EncodedDataset, magnitudes: NDArray
) -> tuple[list[TreeEnsemble], NDArray]:
    """Return one model for each fold, and each row's factor from the model that did not see it."""
    assert dataset.groups is not None
    X, targets = _append_prediction(rows), magnitudes / magnitudes.mean() + 0.01
    training_set = EncodedDataset(X, targets, np.append(dataset.category_counts, 0), 0)
    folds = (hash_to_uniform(dataset.groups, 1) * _SCALE_MODEL_FOLDS).astype(np.intp)
    if np.bincount(folds, minlength=_SCALE_MODEL_FOLDS).min() < len(folds) / 20:  # few groups
        return [], np.ones(len(X))
    step = min(1 + X.size // _MAX_SCALE_MODEL_VALUES, 1 + len(X) // 2000)
    models, factors = [], np.empty(len(X))
    for fold in range(_SCALE_MODEL_FOLDS):
        train, validation = (
            training_set.take(np.flatnonzero(mask)[::step])
            for mask in (folds != fold, folds == fold)
        )
        models.append(_ScaleFamily().fit_member(FitRequest(train, validation, fold, math.inf)))
        factors[folds == fold] = np.exp(models[-1].predict_outputs(X[folds == fold])[:, 0])
    return models, factors


def _append_prediction(rows: PredictionSummary) -> NDArray:
    return np.column_stack([rows.X, rows.prediction.clip(-1e38, 1e38)]).astype(np.float32)


def _compute_quantiles(ratios: NDArray, levels: NDArray) -> NDArray:
    """Return the quantiles at which a new row is one of n + 1, as in conformal prediction."""
    return np.interp(levels * (len(ratios) + 1) - 1, np.arange(len(ratios)), np.sort(ratios))
