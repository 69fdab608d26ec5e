"""Pairwise distances and single SVMs, against scikit-learn."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed, parallel_config
from numpy.typing import NDArray
from sklearn import metrics
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from benchmarks.case import Case, Workload
from manyfit import KernelSVC, pairwise_distances

C = 10
CLASS_COUNT, TEST_ITEM_COUNT = 100, 500

type DistanceFunction = Callable[[NDArray], object]


def make_histograms(row_count: int, bin_count: int, seed: int = 0) -> tuple[NDArray, NDArray]:
    """Return noisy histograms around a prototype per class, like visual words, and the labels."""
    rng, labels = np.random.default_rng(seed), np.arange(row_count) % CLASS_COUNT
    prototypes = np.exp(rng.normal(0, 4 / np.sqrt(bin_count), (CLASS_COUNT, bin_count)))
    counts = rng.gamma(prototypes[labels]).astype(np.float32)
    return counts / counts.sum(axis=1, keepdims=True), labels


def compute_chi2_in_parallel(X: NDArray, Y: NDArray | None = None) -> NDArray:
    """Return scikit-learn's chi-squared distances, computed on all cores instead of one."""
    Y = X if Y is None else Y
    calls = (delayed(additive_chi2_kernel)(block, Y) for block in np.array_split(X, 8))
    return -np.vstack(Parallel(-1, prefer="threads")(calls))


def prepare_distances(compute_distances: DistanceFunction, row_count: int) -> Workload:
    """Compute the distances between all pairs of histograms."""
    X, _ = make_histograms(row_count, 2000)

    def compute_matrix() -> None:
        compute_distances(X)

    return compute_matrix


def prepare_precomputed_fit(model: Any, row_count: int) -> Workload:
    """Fit on 100 classes. manyfit receives distances; a peer receives the finished kernel."""
    X, y = make_histograms(row_count + TEST_ITEM_COUNT, 200)
    matrix = pairwise_distances(X, X[:row_count])
    train, test = slice(row_count), slice(row_count, None)
    if not isinstance(model, KernelSVC):
        matrix = np.exp(-2 * matrix / matrix[train].mean(), dtype=np.float64)

    def fit_and_score() -> float:
        with parallel_config("threading"):
            return 1 - model.fit(matrix[train], y[train]).score(matrix[test], y[test])

    return fit_and_score


def prepare_binary_fit(model: Any, row_count: int) -> Workload:
    """Fit on two classes and 20 features."""
    X, y = make_classification(
        row_count + 2000, 20, n_informative=10, n_redundant=0, random_state=0
    )
    train, test = slice(row_count), slice(row_count, None)
    return lambda: 1 - model.fit(X[train], y[train]).score(X[test], y[test])


def create_case(
    name: str,
    prepare: Callable[[Any, int], Workload],
    row_count: int,
    manyfit_argument: Any,
    peer_argument: Any,
    goal: float,
) -> Case:
    return Case(
        name,
        "estimator",
        row_count,
        partial(prepare, manyfit_argument),
        {"scikit-learn": partial(prepare, peer_argument)},
        goal,
        growth=100 if row_count <= 1000 else None,
        smoke_size=200,
    )


def create_distance_case(metric: str, row_count: int, peer: DistanceFunction, goal: float) -> Case:
    function = partial(pairwise_distances, metric=metric)
    name = f"{metric} distances, 2,000 bins"
    return create_case(name, prepare_distances, row_count, function, peer, goal)


LIBSVM = SVC(kernel="precomputed", C=C)
ONE_VS_REST = KernelSVC(C, metric="precomputed"), OneVsRestClassifier(LIBSVM, n_jobs=-1)
ONE_VS_ONE = KernelSVC(C, metric="precomputed", multi_class="ovo"), LIBSVM

CASES = [
    create_distance_case("chi2", 200, compute_chi2_in_parallel, 2),
    create_distance_case("chi2", 1500, compute_chi2_in_parallel, 20),
    create_distance_case(
        "l1", 1500, partial(metrics.pairwise_distances, metric="l1", n_jobs=-1), 2
    ),
    create_distance_case(
        "sqeuclidean", 1500, partial(metrics.euclidean_distances, squared=True), 2
    ),
    create_case("one-vs-rest SVM, 100 classes", prepare_precomputed_fit, 500, *ONE_VS_REST, 5),
    create_case("one-vs-rest SVM, 100 classes", prepare_precomputed_fit, 1500, *ONE_VS_REST, 5),
    create_case("one-vs-one SVM, 100 classes", prepare_precomputed_fit, 1500, *ONE_VS_ONE, 2),
    create_case("binary SVM, fixed C", prepare_binary_fit, 1000, KernelSVC(1), SVC(), 1),
    create_case("binary SVM, fixed C", prepare_binary_fit, 10_000, KernelSVC(1), SVC(), 1),
    create_case("binary SVM, manyfit selects C", prepare_binary_fit, 10_000, KernelSVC(), SVC(), 1),
]
