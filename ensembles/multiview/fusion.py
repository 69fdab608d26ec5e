"""The base of the classifiers that fuse the distances or kernels of several descriptors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from manyfit.multiview.base import MultiViewClassifier, resolve_C, resolve_seed
from manyfit.multiview.collection import Descriptor, ViewFeatures
from manyfit.multiview.memory import check_kernel_memory
from manyfit.multiview.views import (
    View,
    compute_mean_distance,
    compute_weighted_sum,
    fit_view,
    hash_items,
    iter_item_blocks,
)
from manyfit.parallel import Executor, JoblibExecutor, limit_blas_threads, raise_if_cancelled
from manyfit.svm.calibrated import CalibratedSVM, fit_calibrated_svm
from manyfit.svm.cross_validation import DEFAULT_FOLD_COUNT, assign_folds
from manyfit.svm.multiclass import SVMProblem


@dataclass(frozen=True)
class FusionTrainingSet:
    """The training items of a `FusionClassifier`, with its seed and executor."""

    descriptors: Sequence[Descriptor]
    class_indices: NDArray
    class_count: int
    seed: int
    executor: Executor
    item_hashes: NDArray | None = None  # None: computed from the descriptors

    @cached_property
    def folds(self) -> NDArray:
        """The cross-validation fold of each item."""
        item_hashes = hash_items(self.descriptors) if self.item_hashes is None else self.item_hashes
        return assign_folds(self.class_indices, item_hashes, DEFAULT_FOLD_COUNT, self.seed)

    @cached_property
    def problem(self) -> SVMProblem:
        """The unweighted SVM problem."""
        return SVMProblem(self.class_indices, self.class_count, np.ones(len(self.class_indices)))

    def compute_distances(self) -> tuple[list[View], list[NDArray]]:
        """Return each descriptor's view, and a new matrix of its training distances."""
        check_kernel_memory(len(self.class_indices), len(self.descriptors), self.class_count)
        results = [fit_view(descriptor, self.executor) for descriptor in self.descriptors]
        return [view for view, _ in results], [distances for _, distances in results]

    def compute_kernels(self) -> tuple[list[View], list[NDArray]]:
        """Return each descriptor's view, and its training kernel."""
        views, distances = self.compute_distances()
        return views, list(map(View.apply_kernel, views, distances, strict=True))

    def fit_svm(self, kernel: NDArray, C: float | str = "auto") -> CalibratedSVM:
        """Fit calibrated one-vs-rest SVMs on `kernel`."""
        return fit_calibrated_svm(kernel, self.problem, self.folds, resolve_C(C), self.executor)[0]


class FusionClassifier(MultiViewClassifier, ABC):
    """Base class. A subclass implements `_fit_training_set` and `_predict_block`."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the classifier.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The concatenated descriptors, which `views` separates.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self
        """
        descriptors, labels, _ = self._validate_training_data(X, y)
        return self.fit_descriptors(descriptors, labels, JoblibExecutor(self.n_jobs))

    def fit_descriptors(
        self,
        descriptors: Sequence[Descriptor],
        y: NDArray,
        executor: Executor,
        *,
        item_hashes: NDArray | None = None,
    ) -> Self:
        """Fit on validated `descriptors`. Call `set_input_layout` before predicting.

        Items with equal `item_hashes` share a fold. By default, the features are hashed.
        """
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        seed = resolve_seed(getattr(self, "random_state", 0))
        training = FusionTrainingSet(
            descriptors, class_indices, len(self.classes_), seed, executor, item_hashes
        )
        with limit_blas_threads():
            self._fit_training_set(training)
        return self

    def predict_proba(self, X: Any) -> NDArray:
        """Predict class probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or dict from view name to features

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        features, executor = self._validate_features(X), JoblibExecutor(self.n_jobs)
        blocks = []
        with limit_blas_threads():
            for block in iter_item_blocks(features, len(self.views_[0].rows)):
                raise_if_cancelled()
                blocks.append(self._predict_block(block, executor))
        probabilities = np.concatenate(blocks, dtype=np.float64)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> NDArray:
        """Predict the most probable class of each row. `X` is as in `predict_proba`."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    @abstractmethod
    def _fit_training_set(self, training: FusionTrainingSet) -> None:
        """Set `views_` and the other fitted attributes."""

    @abstractmethod
    def _predict_block(self, features: ViewFeatures, executor: Executor) -> NDArray:
        """Return unnormalized probabilities of shape (items, classes)."""

    def _compute_distances(self, features: ViewFeatures, executor: Executor) -> list[NDArray]:
        return [view.compute_distances(features[view.name], executor) for view in self.views_]

    def _compute_mean_distance(self, features: ViewFeatures, executor: Executor) -> NDArray:
        return compute_mean_distance(self.views_, self._compute_distances(features, executor))

    def _combine_kernels(
        self, weights: NDArray, features: ViewFeatures, executor: Executor
    ) -> NDArray:
        """Return the weighted sum of the views' kernels, skipping the views of zero weight."""
        indices = np.flatnonzero(weights) if weights.any() else np.arange(1)
        views = [self.views_[index] for index in indices]
        kernels = [view.compute_kernel(features[view.name], executor) for view in views]
        return compute_weighted_sum(weights[indices], kernels)
