"""Multiple kernel learning as a scikit-learn classifier (Govindaraj, section 1.4)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from manyfit.errors import InputError
from manyfit.multiview.base import MULTIVIEW_CONSTRAINTS
from manyfit.multiview.collection import ViewFeatures
from manyfit.multiview.fusion import FusionClassifier, FusionTrainingSet
from manyfit.multiview.mkl_weights import (
    DualObjective,
    optimize_kernel_weights,
    validate_constraints,
)
from manyfit.multiview.views import compute_mean_kernel, compute_weighted_sum
from manyfit.parallel import Executor
from manyfit.svm.cross_validation import select_C
from manyfit.validation import ARRAY_LIKE, NONE, POSITIVE_INTEGER, POSITIVE_REAL


class MKLClassifier(FusionClassifier):
    """One-vs-rest SVMs on a learned weighted sum of the descriptors' kernels.

    All classes share the weights d, which minimize the mean SVM objective plus `penalty . d` [1]_.

    Parameters
    ----------
    views : dict, default=None
        Descriptor name -> its columns of X, as a slice, indices or names. If None, X is one view.
    metric : str, callable or dict, default="auto"
        The distance, or a dict of distances by view; see `KernelSVC`.
    C : float or "auto", default="auto"
        "auto" is selected by cross-validation with the mean kernel.
    penalty : float or array-like of shape (n_views,), default=1.0
        The L1 penalty on each weight. A higher penalty gives a view less weight.
    constraints : tuple (A, p), default=None
        The linear constraints A d >= p. A has one column per view.
    tol : float, default=1e-5
        The relative change in the objective at which optimization stops.
    max_iter : int, default=100
        The maximum number of iterations.
    n_jobs : int, default=None
        The number of threads. None uses every core.
    random_state : int, RandomState or None, default=0
        Controls the assignment of rows to folds.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    weights_ : ndarray of shape (n_views,)
        The kernel weights d, in the order of `views`. They are not normalized.
    objective_ : float
        The objective at `weights_`.
    n_iter_ : int
        The number of iterations.
    C_ : float
        The value of C that was used.

    References
    ----------
    .. [1] M. Varma and D. Ray, "Learning the discriminative power-invariance trade-off", ICCV,
       2007.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> model = MKLClassifier(views={"top": slice(0, 32), "bottom": slice(32, 64)})
    >>> model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.96
    True
    """

    parameter_constraints: ClassVar = {
        **MULTIVIEW_CONSTRAINTS,
        "penalty": [POSITIVE_REAL, ARRAY_LIKE],
        "constraints": [ARRAY_LIKE, NONE],
        "tol": [POSITIVE_REAL],
        "max_iter": [POSITIVE_INTEGER],
    }

    def __init__(
        self,
        views: Mapping[str, Any] | None = None,
        *,
        metric: Any = "auto",
        C: float | str = "auto",
        penalty: ArrayLike = 1.0,
        constraints: tuple[ArrayLike, ArrayLike] | None = None,
        tol: float = 1e-5,
        max_iter: int = 100,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.views = views
        self.metric = metric
        self.C = C
        self.penalty = penalty
        self.constraints = constraints
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _fit_training_set(self, training: FusionTrainingSet) -> None:
        view_count, problem = len(training.descriptors), training.problem
        penalty = self._validate_penalty(view_count)
        constraints = validate_constraints(self.constraints, view_count)
        self.views_, kernels = training.compute_kernels()
        if self.C == "auto":
            C = select_C(compute_mean_kernel(kernels), problem, training.folds, training.executor)
        else:
            C = float(self.C)

        # The SVMs of (K, C) equal those of (s K, C / s). Start from the scale s at which the
        # objective is stationary along the uniform weights.
        objective = DualObjective(kernels, problem, training.executor)
        uniform = np.full(view_count, 1 / view_count)
        _, quadratic_terms = objective.compute_value(uniform, C)
        scale = max(np.sqrt(max(quadratic_terms.sum(), 0) / penalty.sum()), 1e-3)
        objective.coef /= scale
        self.C_ = float(C / scale) if self.C == "auto" else C
        self.weights_, self.objective_, self.n_iter_ = optimize_kernel_weights(
            objective, scale * uniform, self.C_, penalty, constraints, self.tol, self.max_iter
        )
        self.svm_ = training.fit_svm(compute_weighted_sum(self.weights_, kernels), self.C_)

    def _validate_penalty(self, view_count: int) -> NDArray:
        penalty = np.asarray(self.penalty, np.float64)
        is_positive = np.isfinite(penalty) & (penalty > 0)
        if penalty.shape not in ((), (view_count,)) or not is_positive.all():
            raise InputError(f"penalty must be one positive number, or {view_count}: one per view")
        return np.broadcast_to(penalty, view_count)

    def _predict_block(self, features: ViewFeatures, executor: Executor) -> NDArray:
        kernel = self._combine_kernels(self.weights_, features, executor)
        return self.svm_.compute_probabilities(kernel)
