"""Bottou and Vapnik's local learning (Govindaraj, section 1.1)."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from manyfit.errors import InputError
from manyfit.local.neighbors import (
    AUTO_OR_POSITIVE_INTEGER,
    apply_unit_kernel,
    compute_vote_fractions,
    find_leave_one_out_neighbors,
    find_neighbors,
    has_mixed_classes,
    sample_items,
)
from manyfit.multiview.base import MULTIVIEW_CONSTRAINTS
from manyfit.multiview.collection import ViewFeatures
from manyfit.multiview.fusion import FusionClassifier, FusionTrainingSet
from manyfit.multiview.pairwise import CallableDistance, Metric
from manyfit.multiview.views import compute_mean_distance
from manyfit.neural_network.dataset import EncodedDataset
from manyfit.neural_network.estimators import MLPClassifier
from manyfit.neural_network.network import NetworkStack
from manyfit.neural_network.training import train_network
from manyfit.parallel import Executor, MapSpec
from manyfit.validation import NONE, HasMethods, StrOptions

_K_GRID = (60, 20)  # the first is preferred in a tie
_MAX_VALIDATION_ITEMS = 150


class LocalLearningClassifier(FusionClassifier):
    """Fits an estimator on the nearest training rows of each query [1]_.

    Neighbors are found by the mean d of the normalized distances. If they all have one class, that
    class is predicted without a fit.

    Parameters
    ----------
    estimator : classifier, default=None
        Cloned for each query. If None, an MLP with 32 hidden units.
    views : dict, default=None
        Descriptor name -> its columns of X, as a slice, indices or names. If None, X is one view.
    metric : str, callable or dict, default="auto"
        The distance, or a dict of distances by view; see `KernelSVC`.
    n_neighbors : int or "auto", default="auto"
        "auto" selects 20 or 60 by leave-one-out accuracy on up to 150 training rows.
    features : {"auto", "columns", "kernel"}, default="auto"
        The estimator's input for a row: the views' columns, or the kernel values exp(-d) between
        the row and each neighbor. "auto" is "columns", or "kernel" for precomputed distances.
    n_jobs : int, default=None
        The number of threads. None uses every core.
    random_state : int, RandomState or None, default=0
        Seeds each estimator that has no seed, and controls the sample of validation rows.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_neighbors_ : int
        The number of neighbors that is used.

    References
    ----------
    .. [1] L. Bottou and V. Vapnik, "Local learning algorithms", Neural Computation 4, 1992.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = make_moons(400, noise=0.1, random_state=0)
    >>> model = LocalLearningClassifier(LogisticRegression(alpha=0.01), n_neighbors=20)
    >>> model.fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.97
    True
    """

    parameter_constraints: ClassVar = {
        **MULTIVIEW_CONSTRAINTS,
        "estimator": [HasMethods(["fit", "predict"]), NONE],
        "n_neighbors": AUTO_OR_POSITIVE_INTEGER,
        "features": [StrOptions({"auto", "columns", "kernel"})],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        views: Mapping[str, Any] | None = None,
        metric: Any = "auto",
        n_neighbors: int | str = "auto",
        features: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.views = views
        self.metric = metric
        self.n_neighbors = n_neighbors
        self.features = features
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _fit_training_set(self, training: FusionTrainingSet) -> None:
        has_columns = all(
            isinstance(item.distance, Metric | CallableDistance) for item in training.descriptors
        )
        if self.features == "columns" and not has_columns:
            raise InputError('these views have distances but no columns; use features="kernel"')
        self.estimator_ = self._create_estimator(training.seed)
        self.views_, distances = training.compute_distances()
        self.class_indices_ = training.class_indices

        mean_distance = compute_mean_distance(self.views_, distances)
        item_count = len(mean_distance)
        sample = sample_items(item_count, _MAX_VALIDATION_ITEMS, training.seed)
        k_grid = _K_GRID if self.n_neighbors == "auto" else (int(self.n_neighbors),)
        neighbors = find_leave_one_out_neighbors(mean_distance, sample, max(k_grid))
        uses_kernel = self.features == "kernel" or not has_columns
        self.kernel_ = apply_unit_kernel(mean_distance) if uses_kernel else None
        learner = self._create_learner()

        def count_correct(k: int) -> int:
            queries = learner.inputs[sample]
            probabilities = learner.predict_queries(queries, neighbors[:, :k], training.executor)
            return int(np.sum(probabilities.argmax(axis=1) == self.class_indices_[sample]))

        k_values = list(dict.fromkeys(min(k, item_count) for k in k_grid))
        self.n_neighbors_ = max(k_values, key=count_correct) if len(k_values) > 1 else k_values[0]

    def _create_estimator(self, seed: int) -> Any:
        if self.estimator is None:
            estimator = MLPClassifier(
                (32,), "tanh", learning_rate_init=0.02, max_iter=30, alpha=0.1
            )
        else:
            estimator = clone(self.estimator)
        for name, value in estimator.get_params().items():
            if name.endswith("random_state") and value is None:
                estimator.set_params(**{name: seed})
        if isinstance(estimator, MLPClassifier):
            estimator.check_parameters()
        return estimator

    def _create_learner(self) -> _LocalLearner:
        inputs = np.hstack([v.rows for v in self.views_]) if self.kernel_ is None else self.kernel_
        uses_kernel, class_count = self.kernel_ is not None, len(self.classes_)
        return _LocalLearner(self.estimator_, inputs, uses_kernel, self.class_indices_, class_count)

    def _predict_block(self, features: ViewFeatures, executor: Executor) -> NDArray:
        distances, learner = self._compute_mean_distance(features, executor), self._create_learner()
        neighbors = find_neighbors(distances, self.n_neighbors_)
        queries = (
            apply_unit_kernel(distances)
            if learner.uses_kernel
            else np.hstack(list(features.values()))
        )
        return learner.predict_queries(queries, neighbors, executor)


@dataclass(frozen=True)
class _LocalLearner:
    estimator: Any
    inputs: NDArray  # one row per training item: its columns, or its kernel with every item
    uses_kernel: bool
    class_indices: NDArray
    class_count: int

    def predict_queries(self, queries: NDArray, neighbors: NDArray, executor: Executor) -> NDArray:
        """Return probabilities for `queries`, which have the columns of `inputs`."""
        neighbor_classes = self.class_indices[neighbors]
        probabilities = compute_vote_fractions(neighbor_classes, self.class_count)
        rows = np.flatnonzero(has_mixed_classes(neighbor_classes))
        items = [(queries[row], neighbors[row]) for row in rows]
        results = executor.map(MapSpec("query", _predict_query, self, items, batch_size=32))
        for row, result in zip(rows, results, strict=True):
            probabilities[row] = result
        return probabilities


def _predict_query(learner: _LocalLearner, item: tuple[NDArray, NDArray]) -> NDArray:
    query, neighbors = item
    if learner.uses_kernel:
        X, query = learner.inputs[np.ix_(neighbors, neighbors)], query[neighbors]
    else:
        X = learner.inputs[neighbors]
    classes, y = np.unique(learner.class_indices[neighbors], return_inverse=True)
    probabilities = np.zeros(learner.class_count)
    probabilities[classes] = _fit_and_predict(learner.estimator, X, y, query[None])
    return probabilities


def _fit_and_predict(estimator: Any, X: NDArray, y: NDArray, query: NDArray) -> NDArray:
    class_count = int(y.max()) + 1
    if type(estimator) is MLPClassifier and isinstance(estimator.random_state, int):
        # Bypass `clone` and input validation, which take as long as training so small a network.
        X, category_counts = np.ascontiguousarray(X, np.float32), np.zeros(X.shape[1], int)
        dataset = EncodedDataset(X, y, category_counts, class_count)
        network = train_network(estimator, dataset, estimator.random_state).net
        return NetworkStack([network])(query)[0, 0]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # expected for neighbors
        model = clone(estimator).fit(X, y)
    if hasattr(model, "predict_proba"):
        return model.predict_proba(query)[0]
    return np.arange(class_count) == model.predict(query)[0]
