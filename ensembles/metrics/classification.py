"""Diagnostics of a classifier: per-class scores, confusions, calibration and thresholds."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.metrics.accumulator import MetricAccumulator, ProbabilitySample

_MAX_CALIBRATION_BINS, _MIN_BIN_ROWS = 10, 20


def compute_confusion_matrix(accumulator: MetricAccumulator, column: str) -> pd.DataFrame:
    """Return the `column` "row_count" or "weight" by true label (rows) and predicted class.

    The rows are the model's classes, followed by any labels that it does not know.
    """
    assert accumulator.classes is not None
    sums, classes = accumulator.sums, accumulator.classes.tolist()
    labels = pd.Index([*dict.fromkeys(classes + sums["label"].tolist())], dtype=object)
    matrix = np.zeros((len(labels), len(classes)), sums[column].dtype)
    np.add.at(matrix, (labels.get_indexer(sums["label"].tolist()), sums["predicted"]), sums[column])
    return pd.DataFrame(matrix, labels, classes)


def describe_classes(accumulator: MetricAccumulator) -> list[dict[str, Any]]:
    """Return each label's precision, recall and F1 (NaN if undefined), and its main confusion."""
    matrix = compute_confusion_matrix(accumulator, "weight")
    row_counts = compute_confusion_matrix(accumulator, "row_count").sum(axis=1).tolist()
    weights = np.pad(matrix.to_numpy(), [(0, 0), (0, len(matrix) - matrix.shape[1])])
    correct, labels = weights.diagonal(), matrix.index.tolist()
    errors = weights - np.diag(correct)
    return [
        {
            "label": str(label),
            "rows": row_counts[index],
            **_compute_scores(correct[index], weights[index].sum(), weights[:, index].sum()),
            "confused_with": str(labels[errors[index].argmax()]) if errors[index].any() else None,
        }
        for index, label in enumerate(labels)
    ]


def compute_calibration_curve(sample: ProbabilitySample) -> list[dict[str, float]]:
    """Return the mean `probability` and the observed `frequency` in quantile bins.

    They are those of the second of two classes, or else of the predicted class.
    """
    probabilities, weights = sample.probabilities, sample.weights
    is_binary = probabilities.shape[1] == 2
    indices = np.ones(len(weights), np.intp) if is_binary else probabilities.argmax(axis=1)
    scores = probabilities[np.arange(len(weights)), indices]
    bin_count = min(_MAX_CALIBRATION_BINS, max(len(scores) // _MIN_BIN_ROWS, 1))
    bins = np.quantile(scores, np.linspace(0, 1, bin_count + 1)[1:-1]).searchsorted(scores)
    totals = np.bincount(bins, weights)
    score_sums = np.bincount(bins, weights * scores)
    event_sums = np.bincount(bins, weights * (sample.class_indices == indices))
    return [
        {
            "probability": float(score_sums[index] / totals[index]),
            "frequency": float(event_sums[index] / totals[index]),
            "rows": int(np.count_nonzero(bins == index)),
        }
        for index in np.flatnonzero(totals)
    ]


def evaluate_thresholds(
    sample: ProbabilitySample, thresholds: Iterable[float], class_index: int
) -> list[dict[str, float]]:
    """Return the scores of one of two classes, at thresholds on the second class's probability."""
    weights, is_actual = sample.weights / sample.weights.sum(), sample.class_indices == class_index
    results = []
    for threshold in thresholds:
        predictions: NDArray = sample.probabilities[:, 1] >= threshold
        is_predicted = predictions == class_index
        predicted = weights[is_predicted].sum()
        correct = weights[is_predicted & is_actual].sum()
        results.append(
            {
                "threshold": threshold,
                **_compute_scores(correct, weights[is_actual].sum(), predicted),
                "predicted_fraction": float(predicted),
                "accuracy": float(weights[predictions == sample.class_indices].sum()),
            }
        )
    return results


def _compute_scores(correct: float, actual: float, predicted: float) -> dict[str, float]:
    totals = {"precision": predicted, "recall": actual, "f1": (actual + predicted) / 2}
    return {name: float(correct / total) if total else np.nan for name, total in totals.items()}
