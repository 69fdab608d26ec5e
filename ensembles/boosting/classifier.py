"""Boosted SVMs as a scikit-learn classifier (Govindaraj, section 1.6)."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from manyfit.boosting.fitting import fit_boosting
from manyfit.boosting.members import SVMMember
from manyfit.boosting.rounds import BoostingRound, WeakLearner, compute_learner_weights
from manyfit.boosting.rules import RULES
from manyfit.boosting.solvers import Solver
from manyfit.multiview.base import MULTIVIEW_CONSTRAINTS, MultiViewClassifier
from manyfit.multiview.collection import Descriptor, ViewFeatures
from manyfit.multiview.views import View, compute_mean_kernel, hash_items, iter_item_blocks
from manyfit.parallel import Executor, JoblibExecutor, limit_blas_threads
from manyfit.svm.calibration import Calibration, compute_softmax
from manyfit.validation import NONE, POSITIVE_REAL, Interval, StrOptions

_KERNEL_ENTRIES_PER_BLOCK = 2**25  # over all views


class BoostedSVMClassifier(MultiViewClassifier):
    """Boosting over one SVM per descriptor and one SVM on their mean kernel.

    Members are selected and weighted by their out-of-fold scores, because the training error of an
    SVM is usually 0.

    Parameters
    ----------
    views : dict, default=None
        Descriptor name -> its columns of X, as a slice, indices or names. If None, X is one view.
    metric : str, callable or dict, default="auto"
        The distance, or a dict of distances by view; see `KernelSVC`.
    rule : {"confidence", "discrete"}, default="confidence"
        Confidence-rated boosting of the members' scores [1]_; or multiclass AdaBoost (SAMME) [2]_,
        which refits every member on the reweighted rows in each round.
    n_estimators : int, default=None
        The maximum number of rounds. If None, 100 for "confidence" and 10 for "discrete".
    learning_rate : float, default=1.0
        The multiplier of each round's step.
    C : float or "auto", default="auto"
        "auto" selects 1, 10 or 100 for each member by cross-validation.
    solver : {"auto", "exact", "nystroem"}, default="auto"
        "exact" stores every kernel matrix, so its memory is quadratic in n_samples. "nystroem"
        restricts the SVMs to the span of `n_centers` training rows, and is linear in n_samples.
        "auto" is "exact" for at most 20,000 rows whose kernels fit in memory.
    n_centers : int, default=2000
        The number of training rows that "nystroem" samples. More are slower and more accurate.
    n_folds : int, default=5
        The number of cross-validation folds.
    class_weight : dict or "balanced", default=None
        The multiplier of the weight of each class's rows.
    n_jobs : int, default=None
        The number of threads. None uses every core.
    random_state : int, RandomState or None, default=0
        Controls the assignment of rows to folds, and the sample of centers.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    solver_ : {"exact", "nystroem"}
        The solver that was used.
    members_ : list of SVMMember
        One per descriptor, then the mean kernel. Each has a `name`, `C` and out-of-fold `accuracy`.
    weights_ : ndarray of shape (n_members,)
        The weight of each member. They sum to 1.
    rounds_ : list of BoostingRound
        Each round's `step`, `loss` and `accuracy`. These are training curves: the out-of-fold
        scores that they are measured on also determine the weights.

    References
    ----------
    .. [1] M. Collins, R. Schapire and Y. Singer, "Logistic regression, AdaBoost and Bregman
       distances", Machine Learning 48, 2002.
    .. [2] J. Zhu, H. Zou, S. Rosset and T. Hastie, "Multi-class AdaBoost", Statistics and Its
       Interface 2, 2009.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> model = BoostedSVMClassifier(views={"top": slice(0, 32), "bottom": slice(32, 64)})
    >>> model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.96
    True
    >>> [member.name for member in model.members_]
    ['top', 'bottom', 'mean kernel']
    """

    parameter_constraints: ClassVar = {
        **MULTIVIEW_CONSTRAINTS,
        "rule": [StrOptions(set(RULES))],
        "n_estimators": [Interval(Integral, 1, 10_000, closed="both"), NONE],
        "learning_rate": [POSITIVE_REAL],
        "solver": [StrOptions({solver.value for solver in Solver})],
        "n_centers": [Interval(Integral, 2, None, closed="left")],
    }

    classes_: NDArray
    solver_: str
    members_: list[SVMMember]
    learners_: list[WeakLearner]
    rounds_: list[BoostingRound]
    calibration_: Calibration
    weights_: NDArray

    def __init__(
        self,
        views: Mapping[str, Any] | None = None,
        *,
        metric: Any = "auto",
        rule: str = "confidence",
        n_estimators: int | None = None,
        learning_rate: float = 1.0,
        C: float | str = "auto",
        solver: str = "auto",
        n_centers: int = 2000,
        n_folds: int = 5,
        class_weight: dict | str | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.views = views
        self.metric = metric
        self.rule = rule
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.C = C
        self.solver = solver
        self.n_centers = n_centers
        self.n_folds = n_folds
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the members, and boost them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The concatenated descriptors, which `views` separates.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Only the ratios between weights matter. A row of weight 0 is ignored.

        Returns
        -------
        self
        """
        descriptors, labels, weights = self._validate_training_data(X, y, sample_weight)
        return self.fit_descriptors(descriptors, labels, JoblibExecutor(self.n_jobs), weights)

    def fit_descriptors(
        self,
        descriptors: Sequence[Descriptor],
        y: NDArray,
        executor: Executor,
        weights: NDArray | None = None,
        *,
        item_hashes: NDArray | None = None,
    ) -> Self:
        """Fit on validated `descriptors`. Call `set_input_layout` before predicting.

        Items with equal `item_hashes` share a fold. By default, the features are hashed.
        """
        item_hashes = hash_items(descriptors) if item_hashes is None else item_hashes
        fit_boosting(self, descriptors, y, item_hashes, executor, weights=weights)
        return self

    def predict(self, X: ArrayLike | ViewFeatures) -> NDArray:
        """Predict the most probable class of each row. `X` is as in `predict_proba`."""
        class_indices = self._compute_logits(X).argmax(axis=1)
        return self.classes_[class_indices]

    def predict_proba(self, X: ArrayLike | ViewFeatures) -> NDArray:
        """Predict class probabilities, calibrated on out-of-fold scores.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or dict from view name to features

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return compute_softmax(self._compute_logits(X))

    def decision_function(self, X: ArrayLike | ViewFeatures) -> NDArray:
        """Compute the logits; for two classes, the log-odds of `classes_[1]`."""
        logits = self._compute_logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def member_probabilities(self, X: ArrayLike | ViewFeatures) -> NDArray:
        """Predict each member's probabilities, of shape (n_members, n_samples, n_classes)."""
        blocks = [
            [m.classifier.compute_probabilities(kernels[m.view_names]) for m in self.members_]
            for kernels in self._iter_kernels(self._validate_features(X))
        ]
        return np.concatenate(blocks, axis=1)

    def iter_blocks(self, features: ViewFeatures) -> Iterator[ViewFeatures]:
        """Yield blocks of items whose kernels, for all views, take bounded memory."""
        entries_per_item = len(self.views_[0].rows) * len(self.views_)
        return iter_item_blocks(features, entries_per_item, _KERNEL_ENTRIES_PER_BLOCK)

    def _iter_kernels(self, features: ViewFeatures) -> Iterator[_KernelCache]:
        for block in self.iter_blocks(features):
            yield _KernelCache(self.views_, block, JoblibExecutor(self.n_jobs))

    def _compute_logits(self, X: ArrayLike | ViewFeatures) -> NDArray:
        features = self._validate_features(X)
        weights = compute_learner_weights(self.rounds_)
        terms = [
            (weight, learner, self.members_[learner.member_index].view_names)
            for weight, learner in zip(weights, self.learners_, strict=True)
            if weight
        ]
        with limit_blas_threads():
            margins = [
                sum(w * learner.compute_outputs(kernels[names]) for w, learner, names in terms)
                for kernels in self._iter_kernels(features)
            ]
        return self.calibration_.compute_logits(np.concatenate(margins))


class _KernelCache(dict[tuple[str, ...], NDArray]):
    """View names -> their mean kernel for one block of items, computed on first access."""

    def __init__(self, views: Sequence[View], features: ViewFeatures, executor: Executor) -> None:
        self._views = {view.name: view for view in views}
        self._features, self._executor = features, executor

    def __missing__(self, names: tuple[str, ...]) -> NDArray:
        if len(names) > 1:
            self[names] = compute_mean_kernel([self[name,] for name in names])
        else:
            view = self._views[names[0]]
            self[names] = view.compute_kernel(self._features[view.name], self._executor)
        return self[names]
