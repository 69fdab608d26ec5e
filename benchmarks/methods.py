"""The methods of `manyfit compare`, each against what a user would otherwise run.

The peer MKLpy is in no extra: it is skipped without `pip install MKLpy`.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed, parallel_config
from numpy.typing import NDArray
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
lazy import torch
lazy from MKLpy.algorithms import EasyMKL

from benchmarks.boosting import (
    DatasetLoader,
    MultiViewDataset,
    make_histogram_dataset,
    read_leaves,
    read_mfeat,
)
from benchmarks.case import DATA, Case, Interface, Workload
from benchmarks.processes import prepare_classification_command
from benchmarks.svms import C
from manyfit.comparison.methods import METHODS
from manyfit.local.knn import _K_GRID  # the peer searches the same values

NEIGHBOR_COUNT = 30
WARM_UP_ITEM_COUNT = 200

type PeerFunction = Callable[[MultiViewDataset], NDArray]  # fits, and predicts the test labels


def prepare_method(
    method: str,
    parameters: dict[str, Any],
    load_dataset: DatasetLoader,
    train_count: int,
    *,
    is_fit_timed: bool,
) -> Workload:
    """Predict the test items with one of manyfit's methods, after a warm-up."""
    data = load_dataset(train_count)
    X, views = data.concatenate_views()
    X_train, X_test = X[data.train_indices], X[data.test_indices]
    model = METHODS[method].create_estimator(seed=0)
    model.set_params(views=views, metric=data.metric, n_jobs=None, **parameters)
    if is_fit_timed:
        rows = slice(WARM_UP_ITEM_COUNT)
        clone(model).fit(X_train[rows], data.y_train[rows]).predict(X[:9])
        return lambda: 1 - model.fit(X_train, data.y_train).score(X_test, data.y_test)
    model.fit(X_train, data.y_train).predict(X[:9])
    return lambda: 1 - model.score(X_test, data.y_test)


def prepare_peer(predict: PeerFunction, load_dataset: DatasetLoader, train_count: int) -> Workload:
    data = load_dataset(train_count)
    return lambda: float(np.mean(predict(data) != data.y_test))


def prepare_query_loop(estimator: Any, load_dataset: DatasetLoader, train_count: int) -> Workload:
    """Fit `estimator` on each query's neighbors.

    The training kernel is precomputed, as manyfit's is. So are the query distances, which
    manyfit's time includes.
    """
    data = load_dataset(train_count)
    distances = np.mean(data.compute_peer_distances(), axis=0)
    kernel, query_distances = np.exp(-distances[:train_count]), distances[train_count:]

    def predict_and_score() -> float:
        predictions = Parallel(-1)(
            delayed(predict_queries)(estimator, kernel, data.y_train, block)
            for block in np.array_split(query_distances, 8)
        )
        return float(np.mean(np.concatenate(predictions) != data.y_test))

    predict_and_score()  # starts the worker processes
    return predict_and_score


def predict_queries(estimator: Any, kernel: NDArray, y: NDArray, distances: NDArray) -> list[Any]:
    warnings.simplefilter("ignore")
    predictions = []
    neighborhoods = np.argpartition(distances, NEIGHBOR_COUNT)[:, :NEIGHBOR_COUNT]
    for query, neighbors in zip(distances, neighborhoods, strict=True):
        if len(set(y[neighbors])) == 1:
            predictions.append(y[neighbors[0]])
        else:
            model = estimator.fit(kernel[np.ix_(neighbors, neighbors)], y[neighbors])
            predictions.append(model.predict(np.exp(-query[None, neighbors]))[0])
    return predictions


def predict_with_grid_search(data: MultiViewDataset) -> NDArray:
    distances = np.mean(data.compute_peer_distances(), axis=0)
    train, test = np.split(distances, [len(data.train_indices)])
    knn = KNeighborsClassifier(weights="distance", metric="precomputed")
    search = GridSearchCV(knn, {"n_neighbors": _K_GRID}, n_jobs=-1)
    with parallel_config("threading"):
        return search.fit(train, data.y_train).predict(test)


def predict_with_easy_mkl(data: MultiViewDataset) -> NDArray:
    train_count = len(data.train_indices)
    kernels = [torch.tensor(np.exp(-distances)) for distances in data.compute_peer_distances()]
    model = EasyMKL(lam=0.1, multiclass_strategy="ova", learner=SVC(kernel="precomputed", C=C))
    model = model.fit([kernel[:train_count] for kernel in kernels], torch.tensor(data.y_train))
    return np.asarray(model.predict([kernel[train_count:] for kernel in kernels]))


def predict_with_libsvm_mkl(data: MultiViewDataset) -> NDArray:
    """Use manyfit's MKL objective and optimizer with scikit-learn's SVMs."""
    kernels = np.exp(-np.array(data.compute_peer_distances()))
    train, test = np.split(kernels, [len(data.train_indices)], axis=1)
    svms = OneVsRestClassifier(SVC(kernel="precomputed", C=C), n_jobs=-1)

    def compute_objective(weights: NDArray) -> tuple[float, NDArray]:
        svms.fit(np.tensordot(weights, train, 1), data.y_train)
        coef = np.zeros((len(svms.estimators_), train.shape[1]))
        for row, svm in zip(coef, svms.estimators_, strict=True):
            row[svm.support_] = svm.dual_coef_[0]
        gradient = 1 - np.sum((coef @ train) * coef, axis=(1, 2)) / 2 / len(coef)
        return abs(coef).sum() / len(coef) + weights @ gradient, gradient

    with parallel_config("threading"):
        bounds = [(0, None)] * len(train)
        result = minimize(compute_objective, np.ones(len(train)), jac=True, bounds=bounds, tol=1e-4)
        return svms.predict(np.tensordot(result.x, test, 1))


def create_prediction_cases(
    method: str, estimator: Any, goal: float, **parameters: Any
) -> list[Case]:
    parameters["n_neighbors"] = NEIGHBOR_COUNT
    return [
        Case(
            f"{method}, 500 queries of {name}",
            "estimator",
            train_count,
            partial(prepare_method, method, parameters, load, is_fit_timed=False),
            {f"a loop of {type(estimator).__name__}": partial(prepare_query_loop, estimator, load)},
            goal,
            needs_data=True,
            smoke_size=200,
        )
        for name, load, train_count in (
            ("mfeat", read_mfeat, 200),
            ("leaves100", read_leaves, 1000),
        )
    ]


def create_fit_cases(
    method: str,
    peers: dict[str, PeerFunction],
    goal: float = 2,
    suffix: str = "",
    **parameters: Any,
) -> list[Case]:
    datasets: list[tuple[str, DatasetLoader, int]] = [
        ("mfeat", read_mfeat, 1500),
        ("histograms", make_histogram_dataset, 500),
    ]
    return [
        Case(
            f"{method} on {name}{suffix}",
            "estimator",
            train_count,
            partial(prepare_method, method, parameters, load, is_fit_timed=True),
            {label: partial(prepare_peer, predict, load) for label, predict in peers.items()},
            goal,
            growth=100 if load is make_histogram_dataset else None,
            needs_data=load is read_mfeat,
            smoke_size=200 if load is read_mfeat else None,
        )
        for name, load, train_count in datasets
    ]


def create_compare_case(interface: Interface) -> Case:
    directory = DATA / "mfeat"
    return Case(
        "compare all methods on mfeat",
        interface,
        2000,
        lambda _: prepare_classification_command(["compare", directory], interface),
        {
            "manyfit boost": lambda _: prepare_classification_command(
                ["boost", directory], "command"
            )
        },
        goal=1 / 10,
        needs_data=True,
    )


LOCAL_MLP = MLPClassifier(
    (32,), "tanh", learning_rate_init=0.02, max_iter=30, alpha=0.1, random_state=0
)
CASES = [
    *create_prediction_cases("svm-knn", SVC(kernel="precomputed", C=C), 10, C=C),
    *create_prediction_cases("local", LOCAL_MLP, 2),
    *create_fit_cases("knn", {"GridSearchCV": predict_with_grid_search}),
    *create_fit_cases("mkl", {"MKL over SVC": predict_with_libsvm_mkl}, C=C),
    *create_fit_cases("mkl", {"EasyMKL": predict_with_easy_mkl}, 5, " vs. MKLpy", C=C),
    *create_fit_cases("local-kernel", {}),
    *create_fit_cases("ranking", {}),
    *create_fit_cases("boost-discrete", {}),
    create_compare_case("command"),
    create_compare_case("cluster"),
]
