"""The results of a boosting job as plain data, for report.json."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.boosting.classifier import BoostedSVMClassifier
from manyfit.boosting.evaluation import BoostingEvaluation
from manyfit.boosting.members import MemberExclusion, MemberKind, SVMMember, find_best_descriptor
from manyfit.boosting.solvers import Solver
from manyfit.metrics import MetricAccumulator
from manyfit.metrics.bootstrap import summarize_confidence
from manyfit.multiview.collection import Collection
from manyfit.reports.boosting_page import build_boosting_page
from manyfit.reports.page import Report
from manyfit.reports.thumbnails import thumbnail_uri

_MAX_CONFUSIONS, _MAX_ERRORS = 10, 12
_CONFIDENCE_BIN_EDGES = (0, 0.5, 0.7, 0.9, 0.99, 1)
_EXCLUSION_MESSAGES = {
    MemberExclusion.UNINFORMATIVE: "no better than chance",
    MemberExclusion.DUPLICATE: "duplicate of {duplicate_of}",
    MemberExclusion.HAS_EXCLUDED_DESCRIPTOR: "contains an excluded descriptor",
}

type LabelPairs = list[tuple[Any, Any]]  # (actual, predicted) for each test item


def build_boosting_report(
    model: BoostedSVMClassifier, evaluation: BoostingEvaluation, train: Collection, test: Collection
) -> Report:
    """Return the summary that becomes report.json, and its page."""
    predictions = model.classes_[evaluation.probabilities.argmax(axis=1)].tolist()
    pairs = list(zip(test.labels.tolist(), predictions, strict=True))
    is_error = np.array([actual != predicted for actual, predicted in pairs])
    confidence = evaluation.probabilities.max(axis=1)
    error_order = np.argsort(-confidence[is_error], kind="stable")
    error_indices = np.flatnonzero(is_error)[error_order][:_MAX_ERRORS]
    best_index = find_best_descriptor(model.members_)
    kinds = [member.kind for member in model.members_]
    mean_index = kinds.index(MemberKind.MEAN_KERNEL) if len(kinds) > 1 else 0
    baselines = {
        "best_single": evaluation.members[best_index],
        "mean_kernel": evaluation.members[mean_index],
    }

    def accumulate_metrics(probabilities: NDArray) -> MetricAccumulator:
        return MetricAccumulator.from_outputs(
            probabilities, test.labels, model.classes_, groups=test.item_hashes
        )

    summary = {
        "data": train.name,
        "rule": model.rule,
        "solver": model.solver_,
        "seed": model.random_state,
        "rows": {"train": len(train.labels), "test": len(pairs)},
        "classes": model.classes_.tolist(),
        "test": evaluation.ensemble.metrics,
        "decomposition": evaluation.ensemble.decomposition,
        "members": _summarize_members(model, evaluation),
        "baselines": {name: result.metrics for name, result in baselines.items()},
        "confidence": summarize_confidence(
            accumulate_metrics(evaluation.probabilities),
            {name: accumulate_metrics(result.probabilities) for name, result in baselines.items()},
        ),
        "best_single_descriptor": model.members_[best_index].name,
        "rounds": _summarize_rounds(model, evaluation),
        "calibration": _summarize_calibration(confidence, is_error),
        "confusions": _count_confusions(pairs),
        "mistakes": _summarize_errors(test, error_indices, pairs, confidence),
        "notes": [*train.notes, *_describe_solver(model)],
        "warnings": [*dict.fromkeys([*train.warnings, *test.warnings]), *_check_split(train, test)],
    }
    images = (test.get_image(index) for index in error_indices.tolist())
    thumbnails = [thumbnail_uri(image) for image in images if image is not None]
    return Report(summary, build_boosting_page(summary, thumbnails))


def _describe_solver(model: BoostedSVMClassifier) -> list[str]:
    if model.solver_ == Solver.EXACT:
        return []
    center_count = len(model.views_[0].rows)
    return [f"The nystroem solver was used, with {center_count:,} centers; see --centers."]


def _summarize_members(
    model: BoostedSVMClassifier, evaluation: BoostingEvaluation
) -> list[dict[str, Any]]:
    return [
        {
            "name": member.name,
            "weight": float(weight),
            "test_error": 1 - result.metrics["accuracy"],
            **result.metrics,
            "fold_accuracy": member.accuracy,
            **_summarize_kernel(model, member),
            "C": member.C,
            "left_out": _describe_exclusion(member),
            "decomposition": result.decomposition,
        }
        for member, weight, result in zip(
            model.members_, model.weights_, evaluation.members, strict=True
        )
    ]


def _summarize_kernel(model: BoostedSVMClassifier, member: SVMMember) -> dict[str, Any]:
    if member.kind != MemberKind.DESCRIPTOR:
        return {"descriptors": list(member.view_names)}
    view = next(view for view in model.views_ if view.name == member.name)
    suffix = ", linear kernel" if view.distance.linear else ""
    return {"metric": view.distance.name + suffix, "gamma": view.gamma}


def _describe_exclusion(member: SVMMember) -> str:
    if member.exclusion_reason is None:
        return ""
    return _EXCLUSION_MESSAGES[member.exclusion_reason].format(duplicate_of=member.duplicate_of)


def _summarize_rounds(
    model: BoostedSVMClassifier, evaluation: BoostingEvaluation
) -> list[dict[str, Any]]:
    names = [model.members_[learner.member_index].name for learner in model.learners_]
    return [
        {
            "member": names[boosting_round.learner_index],
            "step": boosting_round.step,
            "training_loss": boosting_round.loss,
            "training_accuracy": boosting_round.accuracy,
            "test_accuracy": accuracy,
        }
        for boosting_round, accuracy in zip(
            model.rounds_, evaluation.accuracy_by_round, strict=True
        )
    ]


def _summarize_calibration(confidence: NDArray, is_error: NDArray) -> list[dict[str, float]]:
    bins = np.digitize(confidence, _CONFIDENCE_BIN_EDGES[1:-1])
    return [
        {
            "from": _CONFIDENCE_BIN_EDGES[index],
            "to": _CONFIDENCE_BIN_EDGES[index + 1],
            "items": int(np.sum(bins == index)),
            "confidence": float(confidence[bins == index].mean()),
            "accuracy": float(1 - is_error[bins == index].mean()),
        }
        for index in np.unique(bins).tolist()
    ]


def _count_confusions(pairs: LabelPairs) -> list[dict[str, Any]]:
    sizes = Counter(actual for actual, _ in pairs)
    counts = Counter((actual, predicted) for actual, predicted in pairs if actual != predicted)
    return [
        {"actual": actual, "prediction": predicted, "items": count, "share": count / sizes[actual]}
        for (actual, predicted), count in counts.most_common(_MAX_CONFUSIONS)
    ]


def _summarize_errors(
    test: Collection, indices: NDArray, pairs: LabelPairs, confidence: NDArray
) -> list[dict[str, Any]]:
    identifiers = test.identifiers.iloc[indices, 0].tolist()
    return [
        {
            "item": str(identifier),
            "actual": pairs[index][0],
            "prediction": pairs[index][1],
            "probability": float(confidence[index]),
        }
        for identifier, index in zip(identifiers, indices.tolist(), strict=True)
    ]


def _check_split(train: Collection, test: Collection) -> list[str]:
    """Return warnings about leakage, unknown classes and singleton classes."""
    sizes = Counter(train.labels.tolist())
    duplicate_count = int(np.isin(test.item_hashes, train.item_hashes).sum())
    unknown_count = sum(label not in sizes for label in test.labels.tolist())
    singleton_count = sum(size == 1 for size in sizes.values())
    counts = {
        "Test items that duplicate training items, which inflates the metrics": duplicate_count,
        "Test items of a class with no training item, counted as errors": unknown_count,
        "Classes with one training item, which cannot be cross-validated": singleton_count,
    }
    return [f"{description}: {count:,}." for description, count in counts.items() if count]
