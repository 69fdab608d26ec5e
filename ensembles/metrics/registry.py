"""The metrics of a report, by their keys in report.json."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from manyfit.metrics.accumulator import BUCKET_COUNT, MetricAccumulator
from manyfit.metrics.resamples import Resamples


class MetricScale(Enum):
    """The direction and the range of a metric."""

    LOSS = (0, np.inf)  # lower is better
    SCORE = (0, 1)
    UNBOUNDED_SCORE = (-np.inf, 1)


@dataclass(frozen=True)
class MetricDefinition:
    """A metric's name within a sentence, and its value in each resample."""

    label: str
    compute: Callable[[Resamples], NDArray]
    scale: MetricScale = MetricScale.LOSS
    is_percentage: bool = False

    @property
    def greater_is_better(self) -> bool:
        return self.scale != MetricScale.LOSS


def _select_mean(name: str) -> Callable[[Resamples], NDArray]:
    return lambda resamples: resamples.compute_mean(name)


_SCORE = MetricScale.SCORE
_REGRESSION_METRICS = {
    "mse": MetricDefinition("MSE", _select_mean("squared_error")),
    "rmse": MetricDefinition(
        "RMSE", lambda resamples: resamples.compute_mean("squared_error") ** 0.5
    ),
    "mae": MetricDefinition("MAE", _select_mean("absolute_error")),
    "r2": MetricDefinition("R²", Resamples.compute_r2, MetricScale.UNBOUNDED_SCORE),
}
_CLASSIFICATION_METRICS = {
    "accuracy": MetricDefinition("accuracy", _select_mean("correct"), _SCORE, is_percentage=True),
    "mean_class_accuracy": MetricDefinition(
        "balanced accuracy", Resamples.compute_mean_recall, _SCORE, is_percentage=True
    ),
    # Summed over the classes, as in stored histories: for two classes, twice scikit-learn's.
    "brier": MetricDefinition("Brier score (sum over classes)", _select_mean("squared_error")),
    "log_loss": MetricDefinition("log loss", _select_mean("log_loss")),
    "roc_auc": MetricDefinition(
        "ROC AUC", lambda resamples: resamples.ranking_scores.roc_auc, _SCORE
    ),
    "average_precision": MetricDefinition(
        "average precision", lambda resamples: resamples.ranking_scores.average_precision, _SCORE
    ),
}
_BINARY_METRICS = {
    "brier_binary": MetricDefinition(
        "Brier score (binary)", lambda resamples: resamples.compute_mean("squared_error") / 2
    ),
}
METRICS = _REGRESSION_METRICS | _CLASSIFICATION_METRICS | _BINARY_METRICS


def compute_resampled_metrics(resamples: Resamples) -> dict[str, NDArray]:
    """Return each metric of the task in each resample. An undefined value is NaN."""
    metrics = _REGRESSION_METRICS
    if (classes := resamples.accumulator.classes) is not None:
        metrics = _CLASSIFICATION_METRICS | (_BINARY_METRICS if len(classes) == 2 else {})
    with np.errstate(divide="ignore", invalid="ignore"):
        return {key: metric.compute(resamples) for key, metric in metrics.items()}


def compute_metrics(accumulator: MetricAccumulator) -> dict[str, float]:
    """Return the metrics of the accumulated rows."""
    values = compute_resampled_metrics(Resamples(accumulator, np.ones((BUCKET_COUNT, 1))))
    return {key: float(value[0]) for key, value in values.items()}


def compute_regression_metrics(predictions: NDArray, y: NDArray) -> dict[str, float]:
    """Return the metrics that a report gives for a regressor."""
    outputs = np.reshape(predictions, (-1, 1))
    return compute_metrics(MetricAccumulator.from_outputs(outputs, np.asarray(y), None))


def compute_classification_metrics(
    probabilities: NDArray, labels: NDArray, classes: NDArray
) -> dict[str, float]:
    """Return the metrics that a report gives for a classifier."""
    accumulator = MetricAccumulator.from_outputs(probabilities, np.asarray(labels), classes)
    return compute_metrics(accumulator)
