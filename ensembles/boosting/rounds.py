"""The boosting loop. It sees a weak learner only through its out-of-fold outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from manyfit.parallel import raise_if_cancelled
from manyfit.svm.calibration import CalibrationTargets
from manyfit.svm.multiclass import OneVsRestSVM


@dataclass(frozen=True)
class WeakLearner:
    """SVMs on a member's kernel: the member's own, or refitted on reweighted rows."""

    member_index: int
    svm: OneVsRestSVM
    is_discrete: bool  # outputs one-hot votes instead of scores

    def compute_outputs(self, kernel: NDArray) -> NDArray:
        """Return outputs (items, classes) from `kernel` (items, training items)."""
        scores = self.svm.compute_scores(kernel)
        return encode_votes(scores) if self.is_discrete else scores


@dataclass(frozen=True)
class BoostingRound:
    """One step, and the ensemble's loss and accuracy on the out-of-fold outputs after it."""

    learner_index: int
    step: float
    loss: float
    accuracy: float


@dataclass(frozen=True, eq=False)
class CandidateLearner:
    """A weak learner, with its fold models and their out-of-fold outputs."""

    learner: WeakLearner
    fold_models: Sequence[OneVsRestSVM]
    outputs: NDArray  # (held-out rows, classes)


@dataclass(frozen=True)
class LearnerSelection:
    """The learner of one round, its step size, and the log loss after that step."""

    candidate: CandidateLearner
    step: float
    loss: float


class BoostingRule(Protocol):
    """The part of boosting that differs between algorithms."""

    def select_learner(self, margins: NDArray) -> LearnerSelection | None:
        """Return the best learner at `margins`, which include all earlier steps; None to stop."""


def encode_votes(scores: NDArray) -> NDArray:
    """Return the one-hot encoding of each row's highest score."""
    return (scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])).astype(np.float32)


def run_rounds(
    rule: BoostingRule, targets: CalibrationTargets, max_rounds: int
) -> tuple[list[CandidateLearner], list[BoostingRound], NDArray]:
    """Return the learners in order of first use, the rounds, and the final margins."""
    margins = np.zeros_like(targets.weighted_targets)
    selected: list[CandidateLearner] = []
    rounds: list[BoostingRound] = []
    while len(rounds) < max_rounds and (selection := rule.select_learner(margins)):
        raise_if_cancelled()
        if selection.candidate not in selected:
            selected.append(selection.candidate)
        margins += np.float32(selection.step) * selection.candidate.outputs
        index, accuracy = selected.index(selection.candidate), targets.compute_accuracy(margins)
        rounds.append(BoostingRound(index, selection.step, selection.loss, accuracy))
    return selected, rounds, margins


def compute_learner_weights(rounds: Sequence[BoostingRound]) -> NDArray:
    """Return the sum of each learner's steps, with rounding residue set to 0."""
    weights = np.bincount([item.learner_index for item in rounds], [item.step for item in rounds])
    return np.where(weights > 1e-9 * weights.max(), weights, 0)
