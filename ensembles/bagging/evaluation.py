"""Evaluating a bag on test rows, in additive blocks, so that the rows need not fit in memory.

With e_i the errors of member i, the matrix G_ij = mean(e_i . e_j) determines every figure of Draper
and Baek: a member's error is G_ii, and that of a bag with weights w is w'Gw.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from manyfit.bagging.aggregation import BaggingFit
from manyfit.bagging.baselines import Baseline, get_row_weights
from manyfit.bagging.diagnostic_sample import DiagnosticSample
from manyfit.bagging.member_pool import combine_outputs, compute_spread
from manyfit.errors import InputError
from manyfit.explanation.segments import RowErrors
from manyfit.inputs.labeled_table import LabeledTable
from manyfit.metrics import MetricAccumulator, compute_row_losses, encode_targets
from manyfit.parallel import raise_if_cancelled

INTERVAL_LEVELS = (0.5, 0.8, 0.9, 0.95)  # whose coverage is measured
_BLOCK_VALUES = 2**23  # members x rows x outputs
_DISAGREEMENT_COUNT = 3


@dataclass(frozen=True)
class RowDisagreement:
    """A test row and each member's signed error: for classes, of the true class's probability."""

    variance: float
    row_index: int  # among the test rows
    errors: NDArray


@dataclass(frozen=True)
class BaggingEvaluation:
    """Weighted sums over test rows, for all members of a `BaggingFit`. `+` concatenates rows."""

    row_count: int
    total_weight: float
    error_products: NDArray  # (members, members): total_weight x G
    signed_errors: NDArray  # (members,)
    misclassified_weights: NDArray  # (members,)
    covered_weights: NDArray  # (levels,): targets inside their interval; empty without intervals
    bag_metrics: MetricAccumulator
    baseline_metrics: dict[str, MetricAccumulator]
    disagreements: list[RowDisagreement]  # the rows of highest variance
    sample: DiagnosticSample

    def __add__(self, other: Self) -> Self:
        shifted = [
            replace(row, row_index=self.row_count + row.row_index) for row in other.disagreements
        ]
        disagreements = sorted(self.disagreements + shifted, key=lambda row: -row.variance)
        return type(self)(
            self.row_count + other.row_count,
            self.total_weight + other.total_weight,
            self.error_products + other.error_products,
            self.signed_errors + other.signed_errors,
            self.misclassified_weights + other.misclassified_weights,
            self.covered_weights + other.covered_weights,
            self.bag_metrics + other.bag_metrics,
            {
                name: sums + other.baseline_metrics[name]
                for name, sums in self.baseline_metrics.items()
            },
            disagreements[:_DISAGREEMENT_COUNT],
            self.sample + other.sample,
        )


@dataclass(frozen=True)
class EvaluatedBlock:
    """Some test rows, their predictions, and their evaluation."""

    evaluation: BaggingEvaluation
    identifiers: Any  # a data frame
    y: NDArray
    outputs: NDArray
    spread: NDArray


def evaluate_blocks(
    fit: BaggingFit, baselines: Mapping[str, Baseline], test: LabeledTable
) -> Iterator[EvaluatedBlock]:
    """Predict each row of `test` once with every member, and yield the results in blocks."""
    step = max(1, _BLOCK_VALUES // (len(fit.weights) * (fit.pool.class_count or 1)))
    for start in range(0, len(test), step):
        raise_if_cancelled()
        yield _evaluate_block(
            fit, baselines, test.take(np.arange(start, min(start + step, len(test))))
        )


def compute_test_losses(bag: Any, test: LabeledTable) -> NDArray:
    """Return the squared error or Brier loss of any fitted `bag` on each row of `test`."""
    classes = getattr(bag, "classes_", None)
    if classes is None and test.y.dtype.kind not in "biuf":
        raise InputError("it predicts numbers, and the target contains classes")
    outputs = bag.predict(test.X)[:, None] if classes is None else bag.predict_proba(test.X)
    return compute_row_losses(outputs, test.y, classes)


def get_decomposition_weights(fit: BaggingFit) -> NDArray:
    """Return the weights under which the members' error is split into bias and variance.

    Members of one family count equally, as in Draper and Baek. A mix of families has the bag's
    weights, as in Krogh and Vedelsby (1995).
    """
    if len(set(fit.family_names)) > 1:
        return fit.weights
    return np.full(len(fit.weights), 1 / len(fit.weights))


def _evaluate_block(
    fit: BaggingFit, baselines: Mapping[str, Baseline], test: LabeledTable
) -> EvaluatedBlock:
    bag, y, classes = fit.bag, test.y, getattr(fit.bag, "classes_", None)
    row_weights = get_row_weights(test)
    features = bag.preprocess_table(test.X, find_unseen=classes is None)
    outputs = fit.pool.predict_outputs(features)
    stored_outputs = outputs[fit.weights > 0]
    mean = combine_outputs(stored_outputs, bag.weights_, bag.bounds_, classes is not None)
    spread = compute_spread(stored_outputs, bag.weights_, mean)

    targets = encode_targets(y, classes)
    errors = ((outputs - targets) * np.sqrt(row_weights)[:, None]).reshape(len(outputs), -1)
    if classes is None:
        unknown_weight, signed_errors = 0, outputs[:, :, 0] - targets[:, 0]
        misclassified_weights = np.zeros(len(errors))
    else:
        unknown_weight = row_weights @ (1 - targets.sum(axis=1))  # a class that has probability 0
        signed_errors = (outputs * targets).sum(axis=2) - 1
        is_misclassified = 1 - targets[np.arange(len(y)), outputs.argmax(axis=2)]
        misclassified_weights = is_misclassified @ row_weights
    weights = get_decomposition_weights(fit)
    member_mean = np.tensordot(weights, outputs, 1)
    variances = weights @ np.square(outputs - member_mean).sum(axis=2)
    levels = INTERVAL_LEVELS if getattr(bag, "intervals_", None) else ()
    intervals = [bag.compute_interval(features, mean[:, 0], spread, level) for level in levels]
    is_covered = np.reshape([(i.lower <= y) & (y <= i.upper) for i in intervals], (-1, len(y)))

    def accumulate_metrics(outputs: NDArray) -> MetricAccumulator:
        return MetricAccumulator.from_outputs(outputs, y, classes, row_weights, test.keys)

    losses, biases = (compute_row_losses(values, y, classes) for values in (mean, member_mean))
    row_errors = RowErrors(losses, biases, variances, row_weights, test.keys)
    evaluation = BaggingEvaluation(
        len(y),
        float(row_weights.sum()),
        errors @ errors.T + unknown_weight,
        signed_errors @ row_weights,
        misclassified_weights,
        is_covered @ row_weights,
        accumulate_metrics(mean),
        {name: accumulate_metrics(b.predict_outputs(features)) for name, b in baselines.items()},
        [
            RowDisagreement(float(variances[row]), int(row), signed_errors[:, row].copy())
            for row in np.argsort(-variances, kind="stable")[:_DISAGREEMENT_COUNT]
        ],
        DiagnosticSample.from_rows(test, mean[:, 0], is_covered.T, row_errors),
    )
    return EvaluatedBlock(evaluation, test.identifiers, y, mean, spread)
