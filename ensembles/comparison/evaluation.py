"""The steps of a comparison: selecting a method on training folds, and testing all methods."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import batched, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.boosting.evaluation import decompose_brier_score
from manyfit.comparison.data import CollectionSplit, ComparisonData, prepare_split
from manyfit.comparison.methods import FALLBACK_METHOD, SINGLE_DESCRIPTOR_METHODS
from manyfit.comparison.trials import TrialResult, TrialSpec, run_trials
from manyfit.metrics import encode_labels
from manyfit.multiview.collection import Descriptor
from manyfit.multiview.pairwise import PrecomputedDistance
from manyfit.parallel import Executor
from manyfit.svm.cross_validation import DEFAULT_FOLD_COUNT, assign_folds, sample_search_rows


@dataclass(frozen=True)
class MethodSelection:
    """The method that cross-validation on the first split's training items selected."""

    method: str
    accuracies: Mapping[str, float]  # cross-validated; empty if there was nothing to select


@dataclass(frozen=True)
class SplitEvaluation:
    """The test results on one split."""

    methods: Mapping[str, TrialResult]
    descriptors: Mapping[str, Mapping[str, TrialResult]]  # descriptor -> method -> result
    train_count: int
    test_hashes: NDArray
    seed: int


def select_method(
    data: ComparisonData, methods: Sequence[str], executor: Executor
) -> MethodSelection:
    """Select the highest cross-validated accuracy; in a tie, the lowest Brier score."""
    folds = _split_folds(data)
    if len(methods) == 1 or not folds:
        return MethodSelection(FALLBACK_METHOD if FALLBACK_METHOD in methods else methods[0], {})
    trials = [TrialSpec(method, *fold) for method, fold in product(methods, folds)]
    method_results = batched(run_trials("fold", data, trials, executor), len(folds), strict=True)
    accuracies, brier_sums = {}, {}
    for method, results in zip(methods, method_results, strict=True):
        accuracies[method] = float(np.concatenate([r.is_correct for r in results]).mean())
        brier_sums[method] = sum(r.metrics["brier"] * len(r.is_correct) for r in results)
    best = max(methods, key=lambda method: (accuracies[method], -brier_sums[method]))
    return MethodSelection(best, accuracies)


def evaluate_split(
    data: ComparisonData, methods: Sequence[str], saved_method: str | None, executor: Executor
) -> SplitEvaluation:
    """Test each method, and each descriptor alone. The result of `saved_method` has its model."""
    indices = data.train_indices, data.test_indices
    trials = [
        TrialSpec(
            method,
            *indices,
            returns_probabilities=method == saved_method,
            returns_model=method == saved_method,
        )
        for method in methods
    ]
    results = run_trials("member", data, trials, executor, counts_as_members=True)
    if not data.stores_distances:  # the single-descriptor methods need a square matrix
        _, class_indices = np.unique(data.labels[data.train_indices], return_inverse=True)
        indices = sample_search_rows(class_indices), data.test_indices
    keys = list(product((item.name for item in data.distances), SINGLE_DESCRIPTOR_METHODS))
    trials = [TrialSpec(method, *indices, descriptor=name) for name, method in keys]
    descriptors: dict[str, dict[str, TrialResult]] = {}
    for (name, method), result in zip(
        keys, run_trials("descriptor", data, trials, executor), strict=True
    ):
        descriptors.setdefault(name, {})[method] = result
    return SplitEvaluation(
        dict(zip(methods, results, strict=True)),
        descriptors,
        data.train_count,
        data.item_hashes[data.test_indices],
        data.seed,
    )


def evaluate_splits(
    splits: Sequence[CollectionSplit], methods: Sequence[str], executor: Executor
) -> list[SplitEvaluation]:
    """Evaluate `splits` in sequence, so that only one split's distances are in memory."""
    return [
        evaluate_split(prepare_split(split, executor), methods, None, executor) for split in splits
    ]


def decompose_method_error(
    data: ComparisonData, method: str, executor: Executor
) -> dict[str, float] | None:
    """Decompose the test Brier score of `method` fitted without each fold; None without folds."""
    trials = [
        TrialSpec(method, train_indices, data.test_indices, returns_probabilities=True)
        for train_indices, _ in _split_folds(data)
    ]
    if not trials:
        return None
    classes = np.unique(data.labels[data.train_indices])
    probabilities = np.zeros((len(trials), len(data.test_indices), len(classes)))
    for index, result in enumerate(run_trials("fold model", data, trials, executor)):
        probabilities[index][:, encode_labels(result.classes, classes)] = result.probabilities
    class_indices = encode_labels(data.labels[data.test_indices], classes)
    return decompose_brier_score(probabilities, class_indices)


def bind_descriptors(model: Any, descriptors: Sequence[Descriptor]) -> Any:
    """Return a copy of `model` that takes features, also if it was fitted on distances."""
    model = copy(model)
    model.views_ = [
        replace(view, distance=descriptor.distance, rows=descriptor.features[view.rows])
        if isinstance(view.distance, PrecomputedDistance)
        else view
        for view, descriptor in zip(model.views_, descriptors, strict=True)
    ]
    return model.set_input_layout(descriptors).set_params(n_jobs=None)


def _split_folds(data: ComparisonData) -> list[tuple[NDArray, NDArray]]:
    """Return the training and validation indices of each fold of the training items."""
    indices = data.train_indices
    _, class_indices = np.unique(data.labels[indices], return_inverse=True)
    folds = assign_folds(class_indices, data.item_hashes[indices], DEFAULT_FOLD_COUNT, data.seed)
    return [(indices[folds != fold], indices[folds == fold]) for fold in range(folds.max() + 1)]
