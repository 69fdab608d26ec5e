"""The score that family weights maximize, if the user chooses one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
lazy from sklearn.metrics import get_scorer, get_scorer_names

from manyfit.errors import InputError, suggest_choice
from manyfit.metrics.accumulator import MetricAccumulator
from manyfit.metrics.registry import METRICS, compute_metrics

type ScoreFunction = Callable[[NDArray, NDArray, NDArray | None], float]  # outputs, y, weights

# Key in report.json -> scikit-learn's scoring name. Either spelling selects the metric.
_REGRESSION_SCORERS = {
    "mse": "neg_mean_squared_error",
    "rmse": "neg_root_mean_squared_error",
    "mae": "neg_mean_absolute_error",
    "r2": "r2",
}
_CLASSIFICATION_SCORERS = {
    "accuracy": "accuracy",
    "mean_class_accuracy": "balanced_accuracy",
    "log_loss": "neg_log_loss",
    "brier": "neg_brier_score",
    "roc_auc": "roc_auc",
    "average_precision": "average_precision",
}
_SCORERS = _REGRESSION_SCORERS | _CLASSIFICATION_SCORERS
_DEFAULT_LOSS_KEYS = ("mse", "rmse", "r2", "log_loss")


def get_metric_key(scoring: Any) -> str | None:
    """Return the key of the metric `scoring` in report.json's `test`, or None if it has none."""
    return next((key for key, name in _SCORERS.items() if scoring in (key, name)), None)


def create_score_function(scoring: Any, classes: NDArray | None) -> ScoreFunction | None:
    """Return the score of outputs against values or class indices; higher is better.

    Return None if `scoring` is equivalent to the default loss, which has a faster solver.
    """
    key = get_metric_key(scoring)
    if key and (key in _REGRESSION_SCORERS) != (classes is None):
        task = "regression" if classes is None else "classification"
        choices = ", ".join(_REGRESSION_SCORERS if classes is None else _CLASSIFICATION_SCORERS)
        raise InputError(f'--scoring "{scoring}" is not a metric for {task}; choose from {choices}')
    if scoring is None or key in _DEFAULT_LOSS_KEYS:
        return None
    if key:
        return partial(_compute_metric_score, key, None if classes is None else len(classes))
    scorer = scoring
    estimator: Any = _PrecomputedRegressor()
    if isinstance(scoring, str):
        if scoring not in get_scorer_names():
            choices = suggest_choice(scoring, [*_SCORERS, *get_scorer_names()])
            raise InputError(f'unknown --scoring "{scoring}"; {choices}')
        scorer = get_scorer(scoring)
        # A named scorer takes the label 1 for the positive class, which is our second class.
        classes = None if classes is None else np.arange(len(classes))
    if classes is not None:
        estimator = _PrecomputedClassifier()
        estimator.classes_ = classes

    def compute_score(outputs: NDArray, y: NDArray, sample_weight: NDArray | None) -> float:
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        try:
            return scorer(estimator, outputs, y if classes is None else classes[y], **options)
        except (ValueError, AttributeError) as error:
            raise InputError(f"scoring={scoring!r} does not fit this target: {error}") from error

    return compute_score


def _compute_metric_score(
    key: str, class_count: int | None, outputs: NDArray, y: NDArray, sample_weight: NDArray | None
) -> float:
    classes = None if class_count is None else np.arange(class_count)
    value = compute_metrics(MetricAccumulator.from_outputs(outputs, y, classes, sample_weight))[key]
    return value if METRICS[key].greater_is_better else -value


class _PrecomputedRegressor(RegressorMixin, BaseEstimator):
    """Presents outputs to a scorer, as the predictions for X = those outputs."""

    def predict(self, outputs: NDArray) -> NDArray:
        return outputs[:, 0]


class _PrecomputedClassifier(ClassifierMixin, BaseEstimator):
    """Like `_PrecomputedRegressor`, for probabilities."""

    classes_: NDArray

    def predict(self, outputs: NDArray) -> NDArray:
        return self.classes_[outputs.argmax(axis=1)]

    def predict_proba(self, outputs: NDArray) -> NDArray:
        return outputs / outputs.sum(axis=1, keepdims=True)
