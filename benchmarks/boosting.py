"""Boosted SVMs, against the same members stacked with `cross_val_predict`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from joblib import parallel_config
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import cross_val_predict, train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from benchmarks.case import DATA, Case, Interface, Workload
from benchmarks.processes import prepare_classification_command
from benchmarks.svms import TEST_ITEM_COUNT, C, compute_chi2_in_parallel, make_histograms
from manyfit import BoostedSVMClassifier

PEER_DISTANCES: dict[str, Callable[[NDArray, NDArray], NDArray]] = {
    "chi2": compute_chi2_in_parallel,
    "sqeuclidean": partial(euclidean_distances, squared=True),
}


@dataclass(frozen=True)
class MultiViewDataset:
    """Several feature matrices of the same items, and a train/test split."""

    views: list[NDArray]
    labels: NDArray
    metric: str
    train_indices: NDArray
    test_indices: NDArray

    @property
    def y_train(self) -> NDArray:
        return self.labels[self.train_indices]

    @property
    def y_test(self) -> NDArray:
        return self.labels[self.test_indices]

    def concatenate_views(self) -> tuple[NDArray, dict[str, slice]]:
        """Return the arguments `X` and `views` of manyfit's estimators."""
        offsets = np.cumsum([0, *(view.shape[1] for view in self.views)])
        indices = range(len(self.views))
        columns = {f"view{index}": slice(*offsets[index : index + 2]) for index in indices}
        return np.hstack(self.views), columns

    def compute_peer_distances(self) -> list[NDArray]:
        """Return for each view the distances (train + test, train), with a training mean of 1."""
        train, order = self.train_indices, np.concatenate([self.train_indices, self.test_indices])
        matrices = [PEER_DISTANCES[self.metric](view[order], view[train]) for view in self.views]
        return [matrix / matrix[: len(train)].mean(dtype=np.float64) for matrix in matrices]


type DatasetLoader = Callable[[int], MultiViewDataset]  # takes the number of training items


def split_views(
    views: list[NDArray], labels: NDArray, metric: str, train_count: int
) -> MultiViewDataset:
    train_indices, test_indices = train_test_split(
        np.arange(len(labels)),
        train_size=train_count,
        test_size=TEST_ITEM_COUNT,
        stratify=labels,
        random_state=0,
    )
    return MultiViewDataset(views, labels, metric, train_indices, test_indices)


def read_dataset(name: str, metric: str, train_count: int) -> MultiViewDataset:
    paths = sorted((DATA / name).glob("*.csv"))
    tables = {path.stem: pd.read_csv(path).to_numpy() for path in paths}
    labels = tables.pop("labels").ravel()
    views = [table if metric == "chi2" else table / table.std(axis=0) for table in tables.values()]
    return split_views(views, labels, metric, train_count)


def make_histogram_dataset(train_count: int) -> MultiViewDataset:
    pairs = [make_histograms(train_count + TEST_ITEM_COUNT, 200, seed) for seed in range(3)]
    return split_views([view for view, _ in pairs], pairs[0][1], "chi2", train_count)


read_mfeat = partial(read_dataset, "mfeat", "sqeuclidean")
read_leaves = partial(read_dataset, "leaves100", "chi2")


def prepare_boosting(load_dataset: DatasetLoader, train_count: int) -> Workload:
    """Fit with the defaults, which also select C for each member. The peer has a fixed C."""
    data = load_dataset(train_count)
    X, views = data.concatenate_views()
    model = BoostedSVMClassifier(views, metric=data.metric)

    def fit_and_score() -> float:
        model.fit(X[data.train_indices], data.y_train)
        return 1 - model.score(X[data.test_indices], data.y_test)

    return fit_and_score


def prepare_stacking(load_dataset: DatasetLoader, train_count: int) -> Workload:
    return partial(evaluate_stacked_svms, load_dataset(train_count))


def evaluate_stacked_svms(data: MultiViewDataset) -> float:
    """Return the test error of SVMs on each kernel and their mean, weighted out of fold."""
    y, train_count = data.y_train, len(data.train_indices)
    classes, class_indices = np.unique(y, return_inverse=True)
    kernels = [np.exp(-distances) for distances in data.compute_peer_distances()]
    kernels.append(np.mean(kernels, axis=0))
    svm = OneVsRestClassifier(SVC(kernel="precomputed", C=C), n_jobs=-1)
    with parallel_config("threading"):
        out_of_fold_scores = [
            cross_val_predict(svm, K[:train_count], y, method="decision_function") for K in kernels
        ]
        test_scores = [
            svm.fit(K[:train_count], y).decision_function(K[train_count:]) for K in kernels
        ]
    weights = fit_stacking_weights(np.array(out_of_fold_scores), class_indices)
    predictions = classes[np.tensordot(weights, test_scores, 1).argmax(axis=1)]
    return float(np.mean(predictions != data.y_test))


def fit_stacking_weights(scores: NDArray, class_indices: NDArray) -> NDArray:
    """Return the weights >= 0 that minimize the log loss of `scores` (members, items, classes)."""
    targets = np.eye(scores.shape[2])[class_indices]

    def compute_loss_and_gradient(weights: NDArray) -> tuple[float, NDArray]:
        log_probabilities = log_softmax(np.tensordot(weights, scores, 1), axis=1)
        gradient = np.tensordot(scores, np.exp(log_probabilities) - targets, 2)
        return -np.sum(targets * log_probabilities), gradient

    bounds = [(0, None)] * len(scores)
    return minimize(compute_loss_and_gradient, np.ones(len(scores)), jac=True, bounds=bounds).x


def prepare_boost_command(interface: Interface, train_count: int) -> Workload:
    split_options = "--train-per-class", train_count // 100, "--test-per-class", 5
    return prepare_classification_command(["boost", DATA / "leaves100", *split_options], interface)


def create_estimator_case(name: str, load_dataset: DatasetLoader, train_count: int) -> Case:
    return Case(
        f"boosted SVMs on {name}",
        "estimator",
        train_count,
        partial(prepare_boosting, load_dataset),
        {"cross_val_predict": partial(prepare_stacking, load_dataset)},
        goal=5,
        needs_data=load_dataset is not make_histogram_dataset,
        smoke_size=100 if load_dataset is read_mfeat else 500,  # five folds need five per class
    )


def create_command_case(interface: Interface) -> Case:
    setup = partial(prepare_boost_command, interface)
    peers = {"cross_val_predict alone": partial(prepare_stacking, read_leaves)}
    return Case(
        "boost on leaves100", interface, 1100, setup, peers, needs_data=True, smoke_size=500
    )


CASES = [
    create_command_case("command"),
    create_command_case("cluster"),
    create_estimator_case("mfeat", read_mfeat, 200),
    create_estimator_case("mfeat", read_mfeat, 1500),
    create_estimator_case("leaves100", read_leaves, 500),
    create_estimator_case("histograms", make_histogram_dataset, 1500),
]
