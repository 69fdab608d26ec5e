"""Confidence-rated boosting and discrete AdaBoost."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from manyfit.boosting.members import BoostingPlan, MemberState
from manyfit.boosting.rounds import CandidateLearner, LearnerSelection, WeakLearner, encode_votes
from manyfit.parallel import Executor
from manyfit.svm.calibration import center_scores, compute_calibrated_loss, compute_softmax

_MIN_GAIN = 2e-5  # nats per row
_RIDGE = 50  # a member that adds a fifth to the best member's margins must gain 1 nat in total


def create_candidate(member_index: int, state: MemberState) -> CandidateLearner:
    """Return a member's own SVMs as a learner, with its scores centered in each row."""
    learner = WeakLearner(member_index, state.member.classifier.svm, is_discrete=False)
    outputs = center_scores(state.cross_validation.scores)
    return CandidateLearner(learner, state.cross_validation.fold_models, outputs)


class ConfidenceRule:
    """Sequential confidence-rated boosting of the log loss (Collins, Schapire and Singer).

    The weight of a (row, class) pair is its target minus its probability. Unlike the paper, this
    takes Newton steps, keeps each member's total weight non-negative, and puts a ridge penalty on
    every member but the best, because small gains on few rows are noise.
    """

    DEFAULT_ROUNDS = 100

    def __init__(
        self,
        plan: BoostingPlan,
        states: Sequence[MemberState],
        learning_rate: float,
        executor: Executor,
    ) -> None:
        indices = [index for index, state in enumerate(states) if not state.member.exclusion_reason]
        self._candidates = [create_candidate(index, states[index]) for index in indices]
        self._targets, self._learning_rate = plan.build_targets(), learning_rate
        self._outputs = np.array([candidate.outputs.T for candidate in self._candidates])
        self._squared_outputs = np.square(self._outputs)  # (members, classes, rows)
        observed = np.einsum("mcr,rc->mr", self._outputs, self._targets.weighted_targets)
        self._observed = observed.sum(axis=1, dtype=np.float64)
        self._weights = np.zeros(len(indices))

        # Each penalty is relative to the mean squared margin of the best member alone.
        classifiers = [states[index].member.classifier for index in indices]
        best = int(np.argmin([classifier.log_loss for classifier in classifiers]))
        mean_squares = self._squared_outputs.mean(axis=(1, 2), dtype=np.float64) + 1e-12
        reference = mean_squares[best] * classifiers[best].calibration.slope ** 2
        self._ridge = _RIDGE / len(self._targets.class_indices) * mean_squares / reference
        self._ridge[best] = 0
        self._set_margins(np.zeros_like(self._targets.weighted_targets))

    def select_learner(self, margins: NDArray) -> LearnerSelection | None:
        probabilities, row_weights = self._probabilities, self._targets.weights
        means = np.einsum("mcr,rc->mr", self._outputs, probabilities)
        slopes = self._observed - means @ row_weights - self._ridge * self._weights
        variances = np.einsum("mcr,rc->mr", self._squared_outputs, probabilities) - np.square(means)
        curvatures = np.maximum(variances @ row_weights + self._ridge, 1e-12)
        steps = np.maximum(slopes / curvatures, -self._weights)
        best = int(np.argmax(steps * (slopes - steps * curvatures / 2)))
        weight = self._weights[best]
        step = max(self._learning_rate * slopes[best] / curvatures[best], -weight)
        current_loss = self._loss
        while step * slopes[best] > _MIN_GAIN:
            self._weights[best] = weight + step
            self._set_margins(margins + np.float32(step) * self._outputs[best].T)
            if self._loss < current_loss:
                return LearnerSelection(self._candidates[best], float(step), self._loss)
            step /= 2  # with many classes, the initial curvature is far too low
        return None

    def _set_margins(self, margins: NDArray) -> None:
        """Store the probabilities and the penalized loss, which the next round starts from."""
        self._probabilities = compute_softmax(margins)
        penalty = float(self._ridge @ np.square(self._weights)) / 2
        self._loss = self._targets.compute_log_loss(self._probabilities) + penalty


class DiscreteRule:
    """Multiclass AdaBoost (SAMME, Zhu et al.) over SVMs refitted on the reweighted rows.

    Unlike the paper, this measures the error out of fold, because an SVM's training error is 0.
    """

    DEFAULT_ROUNDS = 10

    def __init__(
        self,
        plan: BoostingPlan,
        states: Sequence[MemberState],
        learning_rate: float,
        executor: Executor,
    ) -> None:
        self._plan, self._states, self._executor = plan, states, executor
        self._targets, self._learning_rate = plan.build_targets(), learning_rate

    def select_learner(self, margins: NDArray) -> LearnerSelection | None:
        plan, class_indices = self._plan, self._targets.class_indices
        true_margins = margins[np.arange(len(class_indices)), class_indices].astype(np.float64)
        is_first_round = not margins.any()
        if not is_first_round and np.ptp(true_margins) == 0:  # the last learner made no error
            return None
        distribution = self._targets.weights * np.exp(true_margins.min() - true_margins)
        distribution /= distribution.sum()
        weights = plan.problem.weights.copy()
        weights[plan.is_holdout] = distribution * weights[plan.is_holdout].sum()
        problem = replace(plan.problem, weights=weights)

        trials = []
        for index, state in enumerate(self._states):
            if (kernel := state.kernel) is not None:
                result = state.cross_validation
                if not is_first_round:
                    result = kernel.cross_validate(problem, plan.folds, result.C, self._executor)
                error = distribution[result.scores.argmax(axis=1) != class_indices].sum()
                trials.append((error, state.member.classifier.log_loss, index, kernel, result))
        error, _, index, kernel, result = min(trials, key=lambda trial: trial[:3])

        error = np.clip(error, 0.5 / len(class_indices), 1 - 1e-9)
        step = np.log((1 - error) / error) + np.log(len(plan.classes) - 1)
        if step <= 1e-6:
            return None
        svm = self._states[index].member.classifier.svm
        if not is_first_round:
            svm = kernel.refit_svm(problem, result, self._executor)
        learner = WeakLearner(index, svm, is_discrete=True)
        candidate = CandidateLearner(learner, result.fold_models, encode_votes(result.scores))
        step = float(self._learning_rate * step)
        loss = compute_calibrated_loss(
            margins + np.float32(step) * candidate.outputs, self._targets
        )
        return LearnerSelection(candidate, step, loss)


RULES: dict[str, type[ConfidenceRule | DiscreteRule]] = {
    "confidence": ConfidenceRule,
    "discrete": DiscreteRule,
}
