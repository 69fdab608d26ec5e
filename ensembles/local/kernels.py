"""Lin, Liu and Fuh's local ensemble kernels (Govindaraj, section 1.2)."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans, vq

from manyfit.local.alignment import compute_local_gram_matrices, maximize_alignment
from manyfit.local.neighbors import apply_unit_kernel, compute_vote_fractions, find_neighbors
from manyfit.multiview.base import MULTIVIEW_CONSTRAINTS
from manyfit.multiview.collection import ViewFeatures
from manyfit.multiview.fusion import FusionClassifier, FusionTrainingSet
from manyfit.multiview.views import View, compute_mean_distance, compute_weighted_sum
from manyfit.parallel import Executor
from manyfit.validation import POSITIVE_INTEGER, Interval

_QUERY_NEIGHBOR_COUNT = 5  # the training items whose SVMs predict a query


class LocalKernelClassifier(FusionClassifier):
    """SVMs on kernel weights that are aligned with the neighborhood of each training item.

    Items with similar weights share one set of one-vs-rest SVMs. A query gets the mean
    probabilities of the SVMs of its five nearest items. `manyfit.local.alignment` states the
    objective, and how it departs from [1]_.

    Parameters
    ----------
    views : dict, default=None
        Descriptor name -> its columns of X, as a slice, indices or names. If None, X is one view.
    metric : str, callable or dict, default="auto"
        The distance, or a dict of distances by view; see `KernelSVC`.
    n_neighbors : int, default=50
        The size of the neighborhood in which an item's kernel is aligned.
    smoothing : float in [0, 1], default=0.2
        The shrinkage of an item's inner products toward their mean over all items. It determines
        the weights where all neighbors have one class, and reduces their variance elsewhere.
    n_kernels : int, default=6
        The maximum number of k-means clusters of weights. Each cluster has its own SVMs.
    C : float or "auto", default="auto"
        "auto" selects 1, 10 or 100 by cross-validation with the largest cluster's kernel.
    n_jobs : int, default=None
        The number of threads. None uses every core.
    random_state : int, RandomState or None, default=0
        Controls k-means and the assignment of rows to folds.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    weights_ : ndarray of shape (n_samples, n_views)
        The kernel weights of each training item. Each row sums to 1.
    mixes_ : ndarray of shape (n_clusters, n_views)
        The cluster centers, for which SVMs were fitted.
    groups_ : ndarray of shape (n_samples,)
        The cluster of each training item.
    C_ : float
        The value of C that was used.

    References
    ----------
    .. [1] Y.-Y. Lin, T.-L. Liu and C.-S. Fuh, "Local ensemble kernel learning for object category
       recognition", CVPR, 2007.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> model = LocalKernelClassifier(views={"top": slice(0, 32), "bottom": slice(32, 64)})
    >>> model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95
    True
    >>> model.weights_.shape
    (899, 2)
    """

    parameter_constraints: ClassVar = {
        **MULTIVIEW_CONSTRAINTS,
        "n_neighbors": [Interval(Integral, 2, None, closed="left")],
        "smoothing": [Interval(Real, 0, 1, closed="both")],
        "n_kernels": [POSITIVE_INTEGER],
    }

    def __init__(
        self,
        views: Mapping[str, Any] | None = None,
        *,
        metric: Any = "auto",
        n_neighbors: int = 50,
        smoothing: float = 0.2,
        n_kernels: int = 6,
        C: float | str = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.views = views
        self.metric = metric
        self.n_neighbors = n_neighbors
        self.smoothing = smoothing
        self.n_kernels = n_kernels
        self.C = C
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _fit_training_set(self, training: FusionTrainingSet) -> None:
        self.views_, distances = training.compute_distances()
        neighbors = find_neighbors(compute_mean_distance(self.views_, distances), self.n_neighbors)
        neighbor_distances = [
            view.gamma * np.take_along_axis(matrix, neighbors, axis=1)
            for view, matrix in zip(self.views_, distances, strict=True)
        ]
        affinities = apply_unit_kernel(np.square(neighbor_distances)).mean(axis=0, dtype=np.float64)
        kernels = list(map(View.apply_kernel, self.views_, distances, strict=True))
        grams = compute_local_gram_matrices(
            kernels, training.class_indices, neighbors, affinities, training.executor
        )
        grams += self.smoothing * (grams.mean(axis=0) - grams)
        self.weights_ = np.array([maximize_alignment(gram) for gram in grams])
        self.mixes_, self.groups_ = _cluster_weights(self.weights_, self.n_kernels, training.seed)
        self.svms_ = [training.fit_svm(compute_weighted_sum(self.mixes_[0], kernels), self.C)]
        self.C_ = self.svms_[0].C
        for center in self.mixes_[1:]:
            self.svms_.append(training.fit_svm(compute_weighted_sum(center, kernels), self.C_))

    def _predict_block(self, features: ViewFeatures, executor: Executor) -> NDArray:
        distances = self._compute_distances(features, executor)
        mean_distance = compute_mean_distance(self.views_, distances)
        neighbors = find_neighbors(mean_distance, _QUERY_NEIGHBOR_COUNT)
        cluster_fractions = compute_vote_fractions(self.groups_[neighbors], len(self.mixes_))
        kernels = list(map(View.apply_kernel, self.views_, distances, strict=True))
        probabilities = np.zeros((len(neighbors), len(self.classes_)))
        for center, svm, fractions in zip(
            self.mixes_, self.svms_, cluster_fractions.T, strict=True
        ):
            if len(rows := np.flatnonzero(fractions)):
                kernel = compute_weighted_sum(center, [kernel[rows] for kernel in kernels])
                probabilities[rows] += fractions[rows, None] * svm.compute_probabilities(kernel)
        return probabilities


def _cluster_weights(weights: NDArray, max_clusters: int, seed: int) -> tuple[NDArray, NDArray]:
    """Return the k-means centers, largest cluster first, and each row's cluster."""
    centers = kmeans(weights, min(max_clusters, len(weights)), iter=3, rng=seed)[0]
    sizes = np.bincount(vq(weights, centers)[0])
    centers = centers[np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]]
    return centers, vq(weights, centers)[0]
