"""The explanations in a report, within a budget that is a small part of the cost of training."""

from dataclasses import dataclass

from manyfit.bagging.aggregation import BaggingFit
from manyfit.bagging.diagnostic_sample import DiagnosticSample
from manyfit.explanation.importance import ColumnImportance, compute_permutation_importance
from manyfit.explanation.partial_dependence import (
    GRID_SIZE,
    PartialDependence,
    compute_partial_dependence,
)
from manyfit.explanation.segments import ErrorSegment, find_error_segments
from manyfit.inputs.column import ColumnKind
from manyfit.parallel import limit_blas_threads

# The budget is a number of predicted rows, not a time, so that results are reproducible.
_PREDICTIONS_PER_TRAINING_ROW = 2
_MIN_PREDICTIONS, _MAX_PREDICTIONS = 6_000, 100_000
_CURVE_COUNT = 3


@dataclass(frozen=True)
class BaggingExplanation:
    """What a bag's predictions depend on, and where its error is highest."""

    importance: list[ColumnImportance]
    partial_dependence: list[PartialDependence]
    segments: list[ErrorSegment]


def explain_bag(fit: BaggingFit, sample: DiagnosticSample) -> BaggingExplanation:
    """Explain `fit.bag` on a `sample` of the test rows."""
    bag, budget = fit.bag, _PREDICTIONS_PER_TRAINING_ROW * fit.sample_size
    budget = min(max(budget, _MIN_PREDICTIONS), _MAX_PREDICTIONS)
    text_columns = {
        column.name for column in bag.columns_.used_columns if column.kind == ColumnKind.TEXT
    }
    with limit_blas_threads():
        importance = compute_permutation_importance(
            bag, sample.X, sample.y, sample_weight=sample.errors.weights, max_predictions=budget
        )
        columns = [result.column for result in importance if result.column not in text_columns]
        max_rows = budget // 4 // (_CURVE_COUNT * GRID_SIZE)
        curves = compute_partial_dependence(
            bag, sample.X, columns[:_CURVE_COUNT], max_rows=max_rows
        )
        segments = find_error_segments(bag, sample.X, sample.errors)
    return BaggingExplanation(importance, curves, segments)
