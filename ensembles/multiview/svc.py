"""A kernel SVM as a scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from manyfit.multiview.base import (
    AUTO_OR_POSITIVE_REAL,
    MULTIVIEW_CONSTRAINTS,
    MultiViewClassifier,
    resolve_seed,
)
from manyfit.multiview.chunking import fit_by_chunking
from manyfit.multiview.collection import Descriptor
from manyfit.multiview.memory import check_kernel_memory
from manyfit.multiview.pairwise import Metric
from manyfit.multiview.views import (
    View,
    compute_mean_kernel,
    compute_svm_scores,
    fit_view,
    hash_items,
)
from manyfit.parallel import Executor, JoblibExecutor
from manyfit.svm.cross_validation import assign_folds, sample_search_rows, select_C
from manyfit.svm.multiclass import MulticlassStrategy, SVMProblem, fit_multiclass_svm
from manyfit.svm.solver import DEFAULT_TOL
from manyfit.validation import POSITIVE_REAL, StrOptions

_MIN_TOL = 1e-6  # the solver's gradient is float32
# Relative to 1 / the mean distance. A wider kernel underfits unless C is selected to compensate.
_AUTO_GAMMA_FACTOR = 2


class KernelSVC(MultiViewClassifier):
    """Support vector classifier with the kernel exp(-gamma * distance).

    Parameters
    ----------
    C : float or "auto", default="auto"
        The penalty on margin violations. "auto" selects 1, 10 or 100 by cross-validation.
    metric : str, callable or dict, default="auto"
        "chi2", "sqeuclidean", "euclidean", "l1", "cosine", "intersection", a function, or
        "precomputed" for distances to the training rows; or a dict of these by view. "auto" is
        chi2 for histograms, and otherwise sqeuclidean, standardized if the column scales differ.
    gamma : float or "auto", default="auto"
        "auto" is 2 / the mean distance between training rows. For sqeuclidean on centered columns,
        that is the "scale" of `SVC`.
    multi_class : {"ovr", "ovo", "dag"}, default="ovr"
        One-vs-rest; one-vs-one voting, as in `SVC`; or DAGSVM [2]_.
    views : dict, default=None
        Descriptor name -> its columns of X, as a slice, indices or names. The kernels of the views
        are averaged. If None, X is one view.
    class_weight : dict or "balanced", default=None
        The multiplier of C for each class.
    n_folds : int, default=5
        The number of cross-validation folds that select C.
    tol : float, default=1e-3
        The stopping tolerance, as in `SVC`.
    n_jobs : int, default=None
        The number of threads. None uses every core.
    random_state : int, RandomState or None, default=0
        Controls the assignment of rows to folds.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    C_ : float
        The value of C that was used.
    views_ : list of View
        Each descriptor's `distance`, `gamma` and support vectors (`rows`).

    References
    ----------
    .. [1] R.-E. Fan, P.-H. Chen and C.-J. Lin, "Working set selection using second order
       information for training support vector machines", JMLR 6, 2005.
    .. [2] J. Platt, N. Cristianini and J. Shawe-Taylor, "Large margin DAGs for multiclass
       classification", NIPS, 1999.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> KernelSVC().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95
    True
    """

    parameter_constraints: ClassVar = {
        **MULTIVIEW_CONSTRAINTS,
        "gamma": AUTO_OR_POSITIVE_REAL,
        "multi_class": [StrOptions([strategy.value for strategy in MulticlassStrategy])],
        "tol": [POSITIVE_REAL],
    }

    def __init__(
        self,
        C: float | str = "auto",
        *,
        metric: Any = "auto",
        gamma: float | str = "auto",
        multi_class: str = "ovr",
        views: Mapping[str, Any] | None = None,
        class_weight: dict | str | None = None,
        n_folds: int = 5,
        tol: float = DEFAULT_TOL,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.C = C
        self.metric = metric
        self.gamma = gamma
        self.multi_class = multi_class
        self.views = views
        self.class_weight = class_weight
        self.n_folds = n_folds
        self.tol = tol
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the classifier.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Only the ratios between weights matter. A row of weight 0 is ignored.

        Returns
        -------
        self
        """
        descriptors, labels, weights = self._validate_training_data(X, y, sample_weight)
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        problem = SVMProblem(class_indices, len(self.classes_), weights, max(self.tol, _MIN_TOL))
        check_kernel_memory(len(labels), len(descriptors), problem.class_count)
        executor = JoblibExecutor(self.n_jobs)

        # A large binary problem with built-in metrics starts from a sample, and grows by chunking.
        rows = np.arange(len(labels))
        if problem.class_count == 2 and all(isinstance(d.distance, Metric) for d in descriptors):
            rows = sample_search_rows(class_indices)
        uses_chunking = len(rows) < len(labels)
        sample = [item.take(rows) for item in descriptors] if uses_chunking else descriptors
        views, kernel = self._fit_kernel(sample, executor)
        if self.C == "auto":
            seed = resolve_seed(self.random_state)
            folds = assign_folds(class_indices[rows], hash_items(sample), self.n_folds, seed)
            self.C_ = select_C(kernel, problem.take(rows), folds, executor)
        else:
            self.C_ = float(self.C)

        if uses_chunking:
            pairs = zip(views, descriptors, strict=True)
            views = [replace(view, rows=descriptor.features) for view, descriptor in pairs]
        svm = (
            fit_by_chunking(views, problem, self.C_, rows, kernel, executor)
            if uses_chunking
            else fit_multiclass_svm(
                kernel, problem, self.C_, MulticlassStrategy(self.multi_class), executor
            )
        )
        support = svm.find_support()
        self.svm_ = svm.take(support)
        self.views_ = [view.take(support) for view in views]
        return self

    def decision_function(self, X: ArrayLike) -> NDArray:
        """Compute the score of each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or dict from view name to features

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            For two classes, the score of `classes_[1]`, of shape (n_samples,).
        """
        scores = self._compute_scores(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> NDArray:
        """Predict the class with the highest score. `X` is as in `decision_function`."""
        class_indices = self._compute_scores(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _fit_kernel(
        self, descriptors: Sequence[Descriptor], executor: Executor
    ) -> tuple[list[View], NDArray]:
        views, kernels = [], []
        for descriptor in descriptors:
            view, distances = fit_view(descriptor, executor)
            gamma = _AUTO_GAMMA_FACTOR * view.gamma if self.gamma == "auto" else float(self.gamma)
            views.append(replace(view, gamma=gamma))
            kernels.append(views[-1].apply_kernel(distances))
        return views, compute_mean_kernel(kernels)

    def _compute_scores(self, X: ArrayLike) -> NDArray:
        features = self._validate_features(X)
        return compute_svm_scores(self.views_, self.svm_, features, JoblibExecutor(self.n_jobs))
