"""Evaluating a boosted model, its members and their fold models on the test items."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from manyfit.boosting.classifier import BoostedSVMClassifier
from manyfit.boosting.fitting import FoldModels
from manyfit.boosting.members import SVMMember
from manyfit.boosting.rounds import BoostingRound, WeakLearner, compute_learner_weights
from manyfit.metrics import compute_classification_metrics, decompose_error, encode_labels
from manyfit.multiview.collection import ViewFeatures
from manyfit.multiview.views import compute_mean_kernel
from manyfit.parallel import Executor, raise_if_cancelled
from manyfit.svm.calibration import Calibration


@dataclass(frozen=True)
class ClassifierEvaluation:
    """The test metrics of one classifier."""

    metrics: dict[str, float]
    decomposition: dict[str, float]  # of the Brier score of its fold models
    probabilities: NDArray


@dataclass(frozen=True)
class BoostingEvaluation:
    """Everything that the report needs from the test items."""

    probabilities: NDArray  # of the ensemble
    ensemble: ClassifierEvaluation
    members: list[ClassifierEvaluation]
    accuracy_by_round: list[float]


@dataclass(frozen=True)
class _BlockResult:
    """The ensemble, then each member, on one block of test items."""

    probabilities: list[NDArray]
    decompositions: list[dict[str, float]]
    correct_by_round: NDArray


@dataclass(frozen=True)
class _Ensemble:
    """A fitted model without its training features, and its fold models."""

    view_names: Sequence[str]
    members: Sequence[SVMMember]
    learners: Sequence[WeakLearner]
    rounds: Sequence[BoostingRound]
    calibration: Calibration
    fold_models: FoldModels


def evaluate_boosting(
    model: BoostedSVMClassifier,
    fold_models: FoldModels,
    features: ViewFeatures,
    labels: NDArray,
    executor: Executor,
) -> BoostingEvaluation:
    """Evaluate every model in one pass over the test kernels, which stay on the workers."""
    view_names = [view.name for view in model.views_]
    parts = view_names, model.members_, model.learners_, model.rounds_, model.calibration_
    ensemble = executor.submit_call("ensemble", _Ensemble, *parts, fold_models)  # sent once
    class_indices, blocks, start = encode_labels(labels, model.classes_), [], 0
    for block in model.iter_blocks(features):
        stop = start + len(block[view_names[0]])
        kernels = [view.submit_kernel(block[view.name], executor) for view in model.views_]
        blocks.append(
            executor.submit_call(
                "evaluation", _evaluate_block, ensemble, kernels, class_indices[start:stop]
            ).get()
        )
        del kernels
        start = stop

    block_sizes = [len(block.probabilities[0]) for block in blocks]
    probabilities = [
        np.concatenate(arrays) for arrays in zip(*(b.probabilities for b in blocks), strict=True)
    ]
    decompositions = zip(*(block.decompositions for block in blocks), strict=True)
    ensemble_evaluation, *member_evaluations = (
        ClassifierEvaluation(
            compute_classification_metrics(outputs, labels, model.classes_),
            {
                key: float(np.average([d[key] for d in terms], weights=block_sizes))
                for key in terms[0]
            },
            outputs,
        )
        for outputs, terms in zip(probabilities, decompositions, strict=True)
    )
    accuracies = np.sum([block.correct_by_round for block in blocks], axis=0) / len(labels)
    return BoostingEvaluation(
        probabilities[0], ensemble_evaluation, member_evaluations, accuracies.tolist()
    )


def decompose_brier_score(probabilities: NDArray, class_indices: NDArray) -> dict[str, float]:
    """Decompose the Brier score of `probabilities` (models, items, classes).

    The class index -1 is a class that no model knows: an extra column of probability 0.
    """
    padded = np.pad(probabilities, [(0, 0), (0, 0), (0, 1)])
    targets = np.zeros(padded.shape[1:])
    targets[np.arange(len(class_indices)), class_indices] = 1
    return decompose_error(padded, targets)


def _evaluate_block(
    ensemble: _Ensemble, view_kernels: Sequence[NDArray], class_indices: NDArray
) -> _BlockResult:
    kernels = dict(zip(ensemble.view_names, view_kernels, strict=True))
    probabilities, decompositions = [], []

    def append_result(outputs: NDArray) -> None:
        """`outputs` has the probabilities of a model, then those of its fold models."""
        probabilities.append(outputs[0].copy())
        fold_outputs = outputs[1:] if len(outputs) > 1 else outputs
        decompositions.append(decompose_brier_score(fold_outputs, class_indices))

    ensemble_outputs, predictions_by_round = _predict_ensemble(ensemble, kernels)
    append_result(ensemble_outputs)
    for member, fold_svms in zip(ensemble.members, ensemble.fold_models.members, strict=True):
        kernel, classifier = _compute_member_kernel(member, kernels), member.classifier
        scores = np.array([svm.compute_scores(kernel) for svm in (classifier.svm, *fold_svms)])
        append_result(classifier.calibration.compute_probabilities(scores))
        del kernel
    correct_by_round = np.sum(predictions_by_round == class_indices, axis=1)
    return _BlockResult(probabilities, decompositions, correct_by_round)


def _predict_ensemble(
    ensemble: _Ensemble, kernels: Mapping[str, NDArray]
) -> tuple[NDArray, NDArray]:
    """Return probabilities (1 + folds, items, classes), and class indices (rounds, items)."""
    learner_outputs, margins = [], np.zeros(())
    weights = compute_learner_weights(ensemble.rounds)
    for learner, fold_svms, weight in zip(
        ensemble.learners, ensemble.fold_models.learners, weights, strict=True
    ):
        kernel = _compute_member_kernel(ensemble.members[learner.member_index], kernels)
        variants = (replace(learner, svm=svm) for svm in (learner.svm, *fold_svms))
        outputs = np.array([variant.compute_outputs(kernel) for variant in variants])
        learner_outputs.append(outputs[0].copy())
        margins = margins + weight * outputs
    predictions, staged_margins = [], np.zeros_like(learner_outputs[0])
    for boosting_round in ensemble.rounds:
        staged_margins += boosting_round.step * learner_outputs[boosting_round.learner_index]
        predictions.append(ensemble.calibration.compute_logits(staged_margins).argmax(axis=1))
    return ensemble.calibration.compute_probabilities(margins), np.array(predictions)


def _compute_member_kernel(member: SVMMember, kernels: Mapping[str, NDArray]) -> NDArray:
    """Return the kernel as float64, converted once for all of the member's SVMs."""
    raise_if_cancelled()
    return compute_mean_kernel([kernels[name] for name in member.view_names]).astype(np.float64)
