"""k-nearest neighbors over several descriptors."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array
from sklearn.neighbors import KNeighborsClassifier

from manyfit.local.neighbors import (
    AUTO_OR_POSITIVE_INTEGER,
    find_leave_one_out_neighbors,
    sample_items,
)
from manyfit.multiview.base import MULTIVIEW_CONSTRAINTS
from manyfit.multiview.collection import ViewFeatures
from manyfit.multiview.fusion import FusionClassifier, FusionTrainingSet
from manyfit.multiview.views import compute_mean_distance
from manyfit.parallel import Executor

_K_GRID = (1, 3, 5, 7, 11, 15, 21, 31)
_MAX_VALIDATION_ITEMS = 2000


class NeighborsClassifier(FusionClassifier):
    """k-nearest neighbors on the mean normalized distance, with votes weighted by 1 / distance.

    Parameters
    ----------
    views : dict, default=None
        Descriptor name -> its columns of X, as a slice, indices or names. If None, X is one view.
    metric : str, callable or dict, default="auto"
        The distance, or a dict of distances by view; see `KernelSVC`.
    n_neighbors : int or "auto", default="auto"
        "auto" selects a value from 1 to 31 by leave-one-out accuracy on up to 2,000 training rows.
    n_jobs : int, default=None
        The number of threads. None uses every core.
    random_state : int, RandomState or None, default=0
        Controls the sample of validation rows.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_neighbors_ : int
        The number of neighbors that is used.

    Examples
    --------
    >>> NeighborsClassifier(n_neighbors=1).fit([[0], [1], [9]], ["a", "a", "b"]).predict([[7]])
    array(['b'], dtype='<U1')
    """

    parameter_constraints: ClassVar = {
        **MULTIVIEW_CONSTRAINTS,
        "n_neighbors": AUTO_OR_POSITIVE_INTEGER,
    }

    def __init__(
        self,
        views: Mapping[str, Any] | None = None,
        *,
        metric: Any = "auto",
        n_neighbors: int | str = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.views = views
        self.metric = metric
        self.n_neighbors = n_neighbors
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _fit_training_set(self, training: FusionTrainingSet) -> None:
        self.views_, distances = training.compute_distances()
        self.class_indices_ = training.class_indices
        if self.n_neighbors == "auto":
            mean_distance = compute_mean_distance(self.views_, distances)
            self.n_neighbors_ = self._select_k(mean_distance, training.seed)
        else:
            self.n_neighbors_ = min(int(self.n_neighbors), len(self.class_indices_))

    def _select_k(self, distances: NDArray, seed: int) -> int:
        sample = sample_items(len(distances), _MAX_VALIDATION_ITEMS, seed)
        neighbors = find_leave_one_out_neighbors(distances, sample, max(_K_GRID))
        values = np.maximum(distances[sample[:, None], neighbors], 0).ravel()
        row_starts = np.arange(len(sample) + 1) * neighbors.shape[1]
        shape = len(sample), len(distances)
        graph = csr_array((values, neighbors.ravel(), row_starts), shape=shape)
        k_values = [k for k in _K_GRID if k <= neighbors.shape[1]]
        predictions = [self._create_knn(k).predict_proba(graph).argmax(axis=1) for k in k_values]
        return k_values[np.sum(predictions == self.class_indices_[sample], axis=1).argmax()]

    def _create_knn(self, k: int) -> KNeighborsClassifier:
        """Created on demand, so that a model file holds no scikit-learn state."""
        placeholder = eye_array(len(self.class_indices_), format="csr")
        knn = KNeighborsClassifier(k, weights="distance", metric="precomputed")
        return knn.fit(placeholder, self.class_indices_)

    def _predict_block(self, features: ViewFeatures, executor: Executor) -> NDArray:
        distances = np.maximum(self._compute_mean_distance(features, executor), 0)
        return self._create_knn(self.n_neighbors_).predict_proba(distances)
