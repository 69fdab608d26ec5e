"""The entries of report.json that are particular to regression or to classification."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.bagging.evaluation import INTERVAL_LEVELS, BaggingEvaluation
from manyfit.metrics import MetricAccumulator
from manyfit.metrics.accumulator import ProbabilitySample, select_by_priority
from manyfit.metrics.classification import (
    compute_calibration_curve,
    compute_confusion_matrix,
    describe_classes,
    evaluate_thresholds,
)

DEFAULT_THRESHOLD = 0.5
_LISTED_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_SEARCHED_THRESHOLDS = (0.001, 0.002, 0.005, *(step / 100 for step in range(1, 100)), 0.995, 0.999)
_MIN_F1_GAIN = 0.02  # out of bag, for a threshold to be suggested
_RARE_CLASS_RATIO = 0.5  # of the frequency that equally frequent classes would have
_MAX_MATRIX_CLASSES = 100
_PLOTTED_ROWS = 400


def summarize_regression(evaluation: BaggingEvaluation) -> dict[str, Any]:
    """Return the worst 1% of the errors, interval coverage, and the residual plots' points."""
    sample, coverages = evaluation.sample, evaluation.covered_weights / evaluation.total_weight
    order, weights = np.argsort(sample.predictions, kind="stable"), sample.errors.weights
    fifths = np.array_split(order, 5) if len(order) >= 5 else []
    plotted = select_by_priority(sample.priorities, _PLOTTED_ROWS)
    errors = np.sort(weights * sample.errors.errors)[::-1]
    largest = errors[: len(errors) // 100]
    return {
        "largest_errors": {
            "rows": len(largest),
            "share": float(largest.sum() / (errors.sum() or 1)),
        },
        "intervals": [
            {
                "level": INTERVAL_LEVELS[index],
                "coverage": coverage,
                "coverage_by_fifth": [
                    float(np.average(sample.is_covered[rows, index], weights=weights[rows]))
                    for rows in fifths
                ],
            }
            for index, coverage in enumerate(coverages.tolist())
        ],
        "plotted_rows": {
            "prediction": sample.predictions[plotted].tolist(),
            "actual": sample.y[plotted].astype(float).tolist(),
        },
    }


def summarize_classification(
    evaluation: BaggingEvaluation, out_of_bag: MetricAccumulator | None, train_labels: NDArray
) -> dict[str, Any]:
    """Return the per-class scores, the confusion matrix, calibration and thresholds."""
    accumulator = evaluation.bag_metrics
    sample, classes = accumulator.sample, accumulator.classes
    assert sample is not None
    assert classes is not None
    labels = [str(label) for label in classes.tolist()]
    frequencies = pd.Series(train_labels).value_counts(normalize=True).reindex(classes).fillna(0)
    rarest = int(frequencies.argmin())
    is_imbalanced = frequencies.min() < _RARE_CLASS_RATIO / len(classes)
    summary: dict[str, Any] = {
        "intervals": [],
        "class_labels": labels,
        "rare_class": labels[rarest] if is_imbalanced else None,
        "classes": describe_classes(accumulator),
        "calibration": compute_calibration_curve(sample),
        "ranking_rows": len(sample.weights),
    }
    if len(classes) <= _MAX_MATRIX_CLASSES:
        matrix = compute_confusion_matrix(accumulator, "row_count")
        summary["confusion_matrix"] = matrix.to_numpy().tolist()
    if len(classes) == 2:
        class_index = rarest if is_imbalanced else 1
        suggested = _suggest_threshold(out_of_bag.sample if out_of_bag else None, class_index)
        thresholds = sorted({*_LISTED_THRESHOLDS, suggested or DEFAULT_THRESHOLD})
        summary["thresholds"] = {
            "class": labels[class_index],
            "suggested": suggested,
            "scores": evaluate_thresholds(sample, thresholds, class_index),
        }
    return summary


def _suggest_threshold(out_of_bag: ProbabilitySample | None, class_index: int) -> float | None:
    """Return the threshold of highest F1 out of bag, if it clearly beats the default one."""
    if out_of_bag is None:
        return None
    results = evaluate_thresholds(out_of_bag, _SEARCHED_THRESHOLDS, class_index)
    scores = {result["threshold"]: np.nan_to_num(result["f1"]) for result in results}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] >= scores[DEFAULT_THRESHOLD] + _MIN_F1_GAIN else None
