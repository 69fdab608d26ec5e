"""Prediction error metrics, as scikit-learn defines them, for test sets of any size."""

from manyfit.metrics.accumulator import MetricAccumulator
from manyfit.metrics.losses import (
    compute_brier_losses,
    compute_row_losses,
    compute_squared_error,
    decompose_error,
    encode_labels,
    encode_one_hot,
    encode_targets,
)
from manyfit.metrics.registry import (
    compute_classification_metrics,
    compute_metrics,
    compute_regression_metrics,
)

__all__ = [
    "MetricAccumulator",
    "compute_brier_losses",
    "compute_classification_metrics",
    "compute_metrics",
    "compute_regression_metrics",
    "compute_row_losses",
    "compute_squared_error",
    "decompose_error",
    "encode_labels",
    "encode_one_hot",
    "encode_targets",
]
