"""The summary of a bagging job, which becomes report.json."""

from dataclasses import asdict
from typing import Any

import numpy as np

from manyfit.bagging.aggregation import BaggingFit
from manyfit.bagging.baselines import get_row_weights
from manyfit.bagging.scoring import get_metric_key
from manyfit.bagging.splitting import TrainTestSplit
from manyfit.explanation.summary import BaggingExplanation
from manyfit.inference.evaluation import EvaluatedTestSet, find_time_blocks
from manyfit.inputs.labeled_table import LabeledTable
from manyfit.metrics import MetricAccumulator, compute_metrics
from manyfit.metrics.bootstrap import summarize_confidence
from manyfit.reports.bagging.diagnostics import summarize_classification, summarize_regression
from manyfit.reports.bagging.member_summary import summarize_members
from manyfit.reports.bagging.page import build_bagging_page
from manyfit.reports.page import Report


def build_bagging_report(
    fit: BaggingFit,
    test_set: EvaluatedTestSet,
    explanation: BaggingExplanation,
    split: TrainTestSplit,
    seed: int,
) -> Report:
    """Return the report of `fit`, given its evaluation on the test rows."""
    evaluation, train, counts = test_set.evaluation, split.train, split.row_counts
    test_metrics = compute_metrics(evaluation.bag_metrics)
    out_of_bag = _accumulate_out_of_bag(fit.bag, split.out_of_bag)
    train_row_count = counts.used - (0 if split.has_test_file else evaluation.row_count)
    summary = {
        "data": train.name,
        "target": train.target,
        "task": train.task,
        "task_reason": train.task_reason,
        "split": {"method": split.method, "reason": split.reason},
        "rows": {"train": train_row_count, "test": evaluation.row_count},
        "input_rows": {"read": counts.read, "used": counts.used, "dropped": dict(counts.dropped)},
        "test": test_metrics,
        "out_of_bag": (
            compute_metrics(out_of_bag) | {"rows": out_of_bag.row_count}
            if out_of_bag
            else dict.fromkeys(test_metrics) | {"rows": 0}
        ),
        "baselines": {
            name: compute_metrics(sums) for name, sums in evaluation.baseline_metrics.items()
        },
        "confidence": summarize_confidence(evaluation.bag_metrics, evaluation.baseline_metrics),
        "resampled_unit": _get_resampled_unit(split),
        "has_sample_weights": split.test_sample.sample_weight is not None,
        "has_class_weights": fit.bag.class_weight is not None,
        **(
            summarize_classification(evaluation, out_of_bag, train.y)
            if fit.pool.class_count
            else summarize_regression(evaluation)
        ),
        **_summarize_explanation(explanation),
        "diagnostic_rows": len(evaluation.sample.y),
        **summarize_members(fit, evaluation, seed),
        "columns": fit.bag.columns_.describe(),
        "notes": [f"{counts.describe()}.", *split.notes],
        "warnings": list(dict.fromkeys(split.warnings + test_set.warnings)),
    }
    summary["primary_metric"] = _select_primary_metric(fit.bag, summary)
    return Report(summary, build_bagging_page(summary))


def _get_resampled_unit(split: TrainTestSplit) -> str:
    if find_time_blocks(split):
        return "periods"
    return "rows" if split.test_sample.groups is None else "groups"


def _select_primary_metric(bag: Any, summary: dict[str, Any]) -> str:
    """Return the key of the metric to lead with: `bag.scoring`, or one that shows a rare class."""
    keys = [get_metric_key(bag.scoring)]
    if (rare_class := summary.get("rare_class")) is not None:
        labels = [str(label) for label in bag.classes_.tolist()]
        if len(labels) == 2:  # average precision is that of the second class
            keys.append("average_precision" if rare_class == labels[1] else "roc_auc")
        keys.append("mean_class_accuracy")
    metrics = summary["test"]
    defined = (key for key in keys if key and not np.isnan(metrics.get(key, np.nan)))
    return next(defined, "rmse" if "rmse" in metrics else "accuracy")


def _summarize_explanation(explanation: BaggingExplanation) -> dict[str, Any]:
    return {
        "importance": [asdict(result) for result in explanation.importance],
        "partial_dependence": [
            {
                "column": curve.column,
                "values": curve.values,
                "outputs": curve.outputs.T.tolist(),
                "member_spread": curve.member_spread.T.tolist(),
            }
            for curve in explanation.partial_dependence
        ],
        "segments": [asdict(segment) for segment in explanation.segments],
    }


def _accumulate_out_of_bag(bag: Any, table: LabeledTable) -> MetricAccumulator | None:
    """Accumulate the rows of `table` that have an out-of-bag prediction, if there are any."""
    classes = getattr(bag, "classes_", None)
    outputs = bag.oob_prediction_[:, None] if classes is None else bag.oob_decision_function_
    weights = get_row_weights(table)
    if not len(rows := np.flatnonzero(~np.isnan(outputs[:, 0]) & (weights > 0))):
        return None
    return MetricAccumulator.from_outputs(outputs[rows], table.y[rows], classes, weights[rows])
