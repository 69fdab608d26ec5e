"""The two baseline SVMs that a method of combining descriptors should outperform."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from manyfit.multiview.base import MULTIVIEW_CONSTRAINTS
from manyfit.multiview.collection import ViewFeatures
from manyfit.multiview.fusion import FusionClassifier, FusionTrainingSet
from manyfit.multiview.views import compute_weighted_sum
from manyfit.parallel import Executor
from manyfit.validation import StrOptions


class PlainKernelClassifier(FusionClassifier):
    """Calibrated one-vs-rest SVMs on the mean kernel, or on the best single kernel.

    Parameters
    ----------
    views : dict, default=None
        Descriptor name -> its columns of X, as a slice, indices or names. If None, X is one view.
    metric : str, callable or dict, default="auto"
        The distance, or a dict of distances by view; see `KernelSVC`.
    kernel : {"mean", "best"}, default="mean"
        "best" selects the view with the highest cross-validated accuracy.
    n_jobs : int, default=None
        The number of threads. None uses every core.
    random_state : int, RandomState or None, default=0
        Controls the assignment of rows to folds.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    weights_ : ndarray of shape (n_views,)
        The weight of each view's kernel: uniform or one-hot.
    C_ : float
        The value of C, selected by cross-validation.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> model = PlainKernelClassifier({"sepal": [0, 1], "petal": [2, 3]}, kernel="best")
    >>> model.fit(*load_iris(return_X_y=True)).weights_
    array([0., 1.])
    """

    parameter_constraints: ClassVar = {
        **MULTIVIEW_CONSTRAINTS,
        "kernel": [StrOptions({"mean", "best"})],
    }

    def __init__(
        self,
        views: Mapping[str, Any] | None = None,
        *,
        metric: Any = "auto",
        kernel: str = "mean",
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.views = views
        self.metric = metric
        self.kernel = kernel
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _fit_training_set(self, training: FusionTrainingSet) -> None:
        self.views_, kernels = training.compute_kernels()
        count = len(kernels)
        candidates = np.eye(count) if self.kernel == "best" else np.full((1, count), 1 / count)
        svms = [training.fit_svm(compute_weighted_sum(weights, kernels)) for weights in candidates]
        best = np.argmax([svm.accuracy for svm in svms])
        self.weights_, self.svm_, self.C_ = candidates[best], svms[best], svms[best].C

    def _predict_block(self, features: ViewFeatures, executor: Executor) -> NDArray:
        kernel = self._combine_kernels(self.weights_, features, executor)
        return self.svm_.compute_probabilities(kernel)
