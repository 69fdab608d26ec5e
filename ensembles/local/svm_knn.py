"""Zhang, Berg, Maire and Malik's SVM-KNN (Govindaraj, section 1.1)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from manyfit.errors import InputError, suggest_choice
from manyfit.local.dag import predict_local_dag
from manyfit.local.neighbors import (
    AUTO_OR_POSITIVE_INTEGER,
    apply_unit_kernel,
    compute_vote_fractions,
    find_leave_one_out_neighbors,
    find_neighbors,
    has_mixed_classes,
    sample_items,
)
from manyfit.multiview.base import METRIC_CONSTRAINTS, MULTIVIEW_CONSTRAINTS
from manyfit.multiview.collection import Descriptor, ViewFeatures
from manyfit.multiview.fusion import FusionClassifier, FusionTrainingSet
from manyfit.multiview.pairwise import PrecomputedDistance, check_domain, resolve_distance
from manyfit.multiview.views import View, compute_mean_distance, fit_view
from manyfit.parallel import Executor, JoblibExecutor, MapSpec
from manyfit.validation import NONE, POSITIVE_INTEGER

_K_GRID, _C_GRID = (10, 30, 100, 300), (10.0, 100.0)
_TWO_STAGE_K, _TWO_STAGE_C = 20, 10.0
_MAX_VALIDATION_ITEMS = 500
_GAMMA_SAMPLE_SIZE = 32  # the two-stage form does not compute all expensive distances


class SVMKNNClassifier(FusionClassifier):
    """Fits a DAGSVM on the nearest training rows of each query [1]_.

    Neighbors are found by the mean d of the normalized distances, and the kernel is exp(-d). If all
    neighbors have one class, no SVM is fitted. The probabilities are the mean of the SVM's one-hot
    prediction and the neighbors' class fractions.

    Parameters
    ----------
    views : dict, default=None
        Descriptor name -> its columns of X, as a slice, indices or names. If None, X is one view.
    metric : str, callable or dict, default="auto"
        The distance, or a dict of distances by view; see `KernelSVC`.
    n_neighbors : int or "auto", default="auto"
        "auto" selects 10, 30, 100 or 300 by leave-one-out accuracy, or is 20 with `shortlist`.
    C : float or "auto", default="auto"
        "auto" selects 10 or 100 together with `n_neighbors`, or is 10 with `shortlist`.
    shortlist : int, default=None
        Enables the two-stage form: `cheap` selects this many training rows for each query, and
        `metric` is computed for those rows only.
    cheap : str or callable, default="auto"
        The first-stage distance: the name of a view, or a metric that is applied to every view.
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
    C_ : float
        The value of C that is used.

    References
    ----------
    .. [1] H. Zhang, A. Berg, M. Maire and J. Malik, "SVM-KNN: discriminative nearest neighbor
       classification for visual category recognition", CVPR, 2006.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> SVMKNNClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.97
    True
    >>> staged = SVMKNNClassifier(metric="chi2", shortlist=60, cheap="sqeuclidean")
    >>> staged.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.97
    True
    """

    parameter_constraints: ClassVar = {
        **MULTIVIEW_CONSTRAINTS,
        "n_neighbors": AUTO_OR_POSITIVE_INTEGER,
        "shortlist": [POSITIVE_INTEGER, NONE],
        "cheap": METRIC_CONSTRAINTS,
    }

    def __init__(
        self,
        views: Mapping[str, Any] | None = None,
        *,
        metric: Any = "auto",
        n_neighbors: int | str = "auto",
        C: float | str = "auto",
        shortlist: int | None = None,
        cheap: Any = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.views = views
        self.metric = metric
        self.n_neighbors = n_neighbors
        self.C = C
        self.shortlist = shortlist
        self.cheap = cheap
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _fit_training_set(self, training: FusionTrainingSet) -> None:
        self.class_indices_ = training.class_indices
        if self.shortlist:
            self._fit_two_stage(training, self.shortlist)
        else:
            self._fit_one_stage(training)

    def _fit_one_stage(self, training: FusionTrainingSet) -> None:
        self.views_, distances = training.compute_distances()
        mean_distance = compute_mean_distance(self.views_, distances)
        item_count = len(mean_distance)
        k_grid = _K_GRID if self.n_neighbors == "auto" else (int(self.n_neighbors),)
        C_grid = _C_GRID if self.C == "auto" else (float(self.C),)
        sample = sample_items(item_count, _MAX_VALIDATION_ITEMS, training.seed)
        neighbors = find_leave_one_out_neighbors(mean_distance, sample, max(k_grid))
        self.kernel_ = kernel = apply_unit_kernel(mean_distance)

        def count_correct(parameters: tuple[int, float]) -> int:
            k, C = parameters
            query_kernel = kernel[sample[:, None], neighbors[:, :k]]
            predictions = predict_local_dag(
                kernel, self.class_indices_, neighbors[:, :k], query_kernel, C, training.executor
            )
            return int(np.sum(predictions == self.class_indices_[sample]))

        grid = list(product(sorted({min(k, item_count) for k in k_grid}), C_grid))
        self.n_neighbors_, self.C_ = max(grid, key=count_correct) if len(grid) > 1 else grid[0]

    def _fit_two_stage(self, training: FusionTrainingSet, shortlist: int) -> None:
        if self.n_neighbors != "auto" and int(self.n_neighbors) > shortlist:
            raise InputError(f"n_neighbors={self.n_neighbors} exceeds shortlist={shortlist}")
        if any(isinstance(item.distance, PrecomputedDistance) for item in training.descriptors):
            raise InputError("shortlist must be None for precomputed distances")
        sample = sample_items(len(self.class_indices_), _GAMMA_SAMPLE_SIZE, training.seed)

        def fit_sampled_view(descriptor: Descriptor) -> View:
            view, _ = fit_view(descriptor.take(sample), training.executor)
            return replace(view, rows=descriptor.features)

        self.views_ = [fit_sampled_view(descriptor) for descriptor in training.descriptors]
        self.cheap_views_ = [view for view in self.views_ if view.name == self.cheap] or [
            fit_sampled_view(self._apply_cheap_metric(item)) for item in training.descriptors
        ]
        k = _TWO_STAGE_K if self.n_neighbors == "auto" else int(self.n_neighbors)
        self.n_neighbors_ = min(k, shortlist, len(self.class_indices_))
        self.C_ = _TWO_STAGE_C if self.C == "auto" else float(self.C)

    def _apply_cheap_metric(self, descriptor: Descriptor) -> Descriptor:
        try:
            distance = resolve_distance(self.cheap, descriptor.features)
        except InputError as error:
            suggestion = suggest_choice(self.cheap, [view.name for view in self.views_])
            raise InputError(f"cheap: {error} As a view: {suggestion}") from None
        check_domain(distance, descriptor.features, f'view "{descriptor.name}"')
        return replace(descriptor, distance=distance)

    def _predict_block(self, features: ViewFeatures, executor: Executor) -> NDArray:
        if self.shortlist:
            neighbors, predictions = self._predict_two_stage(features, self.shortlist, executor)
        else:
            distances = self._compute_mean_distance(features, executor)
            neighbors = find_neighbors(distances, self.n_neighbors_)
            query_kernel = apply_unit_kernel(np.take_along_axis(distances, neighbors, axis=1))
            predictions = predict_local_dag(
                self.kernel_, self.class_indices_, neighbors, query_kernel, self.C_, executor
            )
        fractions = compute_vote_fractions(self.class_indices_[neighbors], len(self.classes_))
        return fractions + compute_vote_fractions(predictions[:, None], len(self.classes_))

    def _predict_two_stage(
        self, features: ViewFeatures, shortlist: int, executor: Executor
    ) -> tuple[NDArray, NDArray]:
        distances = [v.compute_distances(features[v.name], executor) for v in self.cheap_views_]
        candidates = find_neighbors(compute_mean_distance(self.cheap_views_, distances), shortlist)
        items = [
            ([features[view.name][row : row + 1] for view in self.views_], row_candidates)
            for row, row_candidates in enumerate(candidates)
        ]
        shared = self.views_, self.class_indices_, self.n_neighbors_, self.C_
        results = executor.map(
            MapSpec("query", _predict_from_shortlist, shared, items, batch_size=64)
        )
        neighbors, predictions = zip(*results, strict=True)
        return np.array(neighbors), np.array(predictions)


def _predict_from_shortlist(
    shared: tuple[Sequence[View], NDArray, int, float], item: tuple[Sequence[NDArray], NDArray]
) -> tuple[NDArray, int]:
    """Return one query's neighbors and class, from the distances to its candidates only."""
    (views, class_indices, k, C), (query, candidates) = shared, item
    view_distances = [
        view.distance.compute_pairwise(features, view.rows[candidates])
        for view, features in zip(views, query, strict=True)
    ]
    distances = compute_mean_distance(views, view_distances)
    order = find_neighbors(distances, k)[0]
    neighbors = candidates[order]
    neighbor_classes = class_indices[neighbors]
    if not has_mixed_classes(neighbor_classes[None]):
        return neighbors, neighbor_classes[0]
    local_distances = compute_mean_distance(
        views, [view.distance.compute_pairwise(X := view.rows[neighbors], X) for view in views]
    )
    np.fill_diagonal(local_distances, 0)
    kernel = apply_unit_kernel((local_distances + local_distances.T) / 2)
    query_kernel, all_rows = (
        apply_unit_kernel(distances.take(order, axis=1)),
        np.arange(len(order))[None],
    )
    (prediction,) = predict_local_dag(
        kernel, neighbor_classes, all_rows, query_kernel, C, JoblibExecutor(1)
    )
    return neighbors, prediction
