"""Trials: each fits one method on the shared distances or features, and evaluates it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter, thread_time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.boosting.solvers import Solver
from manyfit.comparison.data import ComparisonData
from manyfit.comparison.methods import METHODS, get_hyperparameters
from manyfit.metrics import compute_classification_metrics, encode_labels
from manyfit.multiview.collection import Descriptor, Distance
from manyfit.parallel import Executor, JoblibExecutor, MapSpec
lazy from manyfit.comparison.submatrices import take_rows, take_submatrix

# A descriptor's name, distance, training matrix and test matrix.
type _Matrices = tuple[str, Distance, NDArray, NDArray]


@dataclass(frozen=True)
class TrialSpec:
    """A method, and the items of a `ComparisonData` that it is fitted and evaluated on."""

    method: str
    train_indices: NDArray
    test_indices: NDArray
    descriptor: str | None = None  # None: all descriptors
    returns_probabilities: bool = False
    returns_model: bool = False


@dataclass(frozen=True)
class TrialResult:
    """The outcome of a trial. Times are CPU seconds, or wall-clock without stored distances."""

    is_correct: NDArray[np.bool_]  # for each test item
    metrics: Mapping[str, float]
    hyperparameters: Mapping[str, Any]
    fit_seconds: float
    predict_seconds: float
    classes: NDArray
    probabilities: NDArray | None
    model: Any | None


def run_trials(
    name: str,
    data: ComparisonData,
    trials: Sequence[TrialSpec],
    executor: Executor,
    *,
    counts_as_members: bool = False,
) -> list[TrialResult]:
    """Run `trials`, and return the results in order. On stored distances, each is a cached task."""
    if not data.stores_distances:
        return [_run_feature_trial(data, trial, executor) for trial in trials]
    # Each item is replaced by its first duplicate, so that duplicates have identical distances.
    _, first_indices, groups = np.unique(data.item_hashes, return_index=True, return_inverse=True)
    matrices = [(item.name, item.distance, item.train, item.test) for item in data.distances]
    spec = MapSpec(
        name,
        _run_trial,
        (matrices, data.labels, first_indices[groups], data.seed),
        trials[::-1],  # the slowest methods are listed last; starting them first balances the load
        cache_results=True,
        counts_as_members=counts_as_members,
    )
    return list(executor.map(spec))[::-1]


def _run_trial(
    shared: tuple[Sequence[_Matrices], NDArray, NDArray, int], trial: TrialSpec
) -> TrialResult:
    matrices, labels, first_duplicates, seed = shared
    train, test = first_duplicates[trial.train_indices], first_duplicates[trial.test_indices]
    descriptors, test_features = [], {}
    for name, distance, train_matrix, test_matrix in matrices:
        if trial.descriptor in (None, name):
            train_distances, test_distances = (
                take_submatrix(train_matrix, test_matrix, rows, train) for rows in (train, test)
            )
            descriptors.append(Descriptor(name, train_distances, distance))
            test_features[name] = test_distances
    model = METHODS[trial.method].create_estimator(seed)
    return _evaluate_model(
        model,
        trial,
        descriptors,
        test_features,
        labels,
        first_duplicates,
        JoblibExecutor(1),
        thread_time,
    )


def _run_feature_trial(data: ComparisonData, trial: TrialSpec, executor: Executor) -> TrialResult:
    """Run one trial in this process. Its row blocks are the tasks, so no worker holds all rows."""
    descriptors, test_features = [], {}
    for item in data.distances:
        if trial.descriptor in (None, item.name):
            train, test = item.train.get(), item.test.get()
            descriptors.append(Descriptor(item.name, train[trial.train_indices], item.distance))
            test_features[item.name] = take_rows(train, test, trial.test_indices)
    model = METHODS[trial.method].create_estimator(data.seed).set_params(n_jobs=None)
    if METHODS[trial.method].has_low_rank_solver:
        model.set_params(solver=Solver.NYSTROEM.value)
    else:  # a single descriptor, on a sample of the training items
        executor = JoblibExecutor()
    return _evaluate_model(
        model,
        trial,
        descriptors,
        test_features,
        data.labels,
        data.item_hashes,
        executor,
        perf_counter,
    )


def _evaluate_model(
    model: Any,
    trial: TrialSpec,
    descriptors: Sequence[Descriptor],
    test_features: Mapping[str, NDArray],
    labels: NDArray,
    item_hashes: NDArray,
    executor: Executor,
    read_clock: Callable[[], float],
) -> TrialResult:
    model.set_input_layout(descriptors)
    start_time = read_clock()
    rows = trial.train_indices
    model.fit_descriptors(descriptors, labels[rows], executor, item_hashes=item_hashes[rows])
    fit_end_time = read_clock()
    probabilities = model.predict_proba(test_features)
    predict_seconds = read_clock() - fit_end_time
    test_labels = labels[trial.test_indices]
    return TrialResult(
        is_correct=probabilities.argmax(axis=1) == encode_labels(test_labels, model.classes_),
        metrics=compute_classification_metrics(probabilities, test_labels, model.classes_),
        hyperparameters=get_hyperparameters(model),
        fit_seconds=fit_end_time - start_time,
        predict_seconds=predict_seconds,
        classes=model.classes_,
        probabilities=probabilities if trial.returns_probabilities else None,
        model=model if trial.returns_model else None,
    )
