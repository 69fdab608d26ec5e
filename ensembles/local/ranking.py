"""Local distance functions learned for ranking (Govindaraj, section 1.3)."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import inv

from manyfit.local.rankers import compute_class_scores, fit_ranker
from manyfit.multiview.base import MULTIVIEW_CONSTRAINTS
from manyfit.multiview.collection import ViewFeatures
from manyfit.multiview.fusion import FusionClassifier, FusionTrainingSet
from manyfit.multiview.views import View
from manyfit.parallel import Executor, raise_if_cancelled
from manyfit.svm.calibration import CalibrationTargets, fit_calibration
from manyfit.validation import BOOLEAN, POSITIVE_REAL, Interval, StrOptions

_POWER_GRID = (0.0, 0.25, 0.5, 1.0, 2.0)  # a larger power emphasizes a class's best ranks
_RIDGE = 0.5  # relative to the kernel's diagonal minus its mean
_MAX_AUTO_WHITEN_ITEMS = 4000  # whitening takes O(n^3) time, and O(n^2) space in the model


class RankedNeighborsClassifier(FusionClassifier):
    """Learns for each training item a weighted distance that ranks its own class first.

    A query gets a rank in every item's ranking, and is assigned to the class whose items rank it
    highest. `manyfit.local.push` states the objective, the P-norm push [1]_.

    Parameters
    ----------
    views : dict, default=None
        Descriptor name -> its columns of X, as a slice, indices or names. If None, X is one view.
    metric : str, callable or dict, default="auto"
        The distance, or a dict of distances by view; see `KernelSVC`.
    p : float in [1, 1000], default=4.0
        The norm of the push. A larger value concentrates the loss at the top of a ranking.
    alpha : float, default=4.0
        The L2 regularization of an item's weights toward uniform weights.
    whiten : bool or "auto", default="auto"
        If True, the distance from an item is minus its coefficient in a kernel ridge
        reconstruction of the query, which discounts what other items also explain. This is not in
        the paper. "auto" decides by leave-one-out accuracy, or is False above 4,000 training rows.
    n_jobs : int, default=None
        The number of threads. None uses every core.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    weights_ : ndarray of shape (n_samples, n_views)
        The distance weights of each training item. Each row sums to 1.
    whiten_ : bool
        Whether whitening is used.
    power_ : float
        The exponent of the power mean of 1 / rank over a class.

    References
    ----------
    .. [1] C. Rudin, "The P-norm push: a simple convex ranking algorithm that concentrates at the
       top of the list", JMLR 10, 2009.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> model = RankedNeighborsClassifier(views={"top": slice(0, 32), "bottom": slice(32, 64)})
    >>> model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.93
    True
    """

    parameter_constraints: ClassVar = {
        **MULTIVIEW_CONSTRAINTS,
        "p": [Interval(Real, 1, 1000, closed="both")],
        "alpha": [POSITIVE_REAL],
        "whiten": [BOOLEAN, StrOptions({"auto"})],
    }

    def __init__(
        self,
        views: Mapping[str, Any] | None = None,
        *,
        metric: Any = "auto",
        p: float = 4.0,
        alpha: float = 4.0,
        whiten: bool | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.views = views
        self.metric = metric
        self.p = p
        self.alpha = alpha
        self.whiten = whiten
        self.n_jobs = n_jobs

    @property
    def weights_(self) -> NDArray:
        """The distance weights of each training item, for normalized distances."""
        weights = self.ranker_.weights / [1 if self.whiten_ else view.gamma for view in self.views_]
        return weights / weights.sum(axis=1, keepdims=True)

    @property
    def whiten_(self) -> bool:
        """Whether whitening is used."""
        return bool(self.inverse_kernels_)

    def _fit_training_set(self, training: FusionTrainingSet) -> None:
        self.views_, distances = training.compute_distances()
        self.class_indices_ = class_indices = training.class_indices
        item_count = len(class_indices)
        targets = CalibrationTargets.from_labels(
            class_indices, training.class_count, np.ones(item_count)
        )
        whiten_grid = [self.whiten]
        if self.whiten == "auto":  # True is last, because whitening overwrites `distances`
            whiten_grid = [False, True] if item_count <= _MAX_AUTO_WHITEN_ITEMS else [False]
        best_accuracy, inverses = -1.0, []
        for whiten in whiten_grid:
            if whiten:
                inverses = list(map(_invert_kernel, self.views_, distances, strict=True))
                distances = [_compute_whitened_distances(inverse) for inverse in inverses]
            ranker = fit_ranker(distances, class_indices, self.p, self.alpha, training.executor)
            log_ranks = ranker.compute_log_ranks(distances)
            for power in _POWER_GRID:
                raise_if_cancelled()
                scores = compute_class_scores(log_ranks, class_indices, power, leave_one_out=True)
                calibration = fit_calibration(scores, targets)
                accuracy = targets.compute_accuracy(calibration.compute_probabilities(scores))
                if accuracy > best_accuracy:
                    best_accuracy, self.power_, self.calibration_ = accuracy, power, calibration
                    self.ranker_, self.inverse_kernels_ = ranker, inverses

    def _predict_block(self, features: ViewFeatures, executor: Executor) -> NDArray:
        distances = self._compute_distances(features, executor)
        if self.whiten_:
            terms = zip(self.views_, distances, self.inverse_kernels_, strict=True)
            distances = [-view.apply_kernel(matrix) @ inverse for view, matrix, inverse in terms]
        log_ranks = self.ranker_.compute_log_ranks(distances)
        scores = compute_class_scores(log_ranks, self.class_indices_, self.power_)
        return self.calibration_.compute_probabilities(scores)


def _invert_kernel(view: View, distances: NDArray) -> NDArray:
    """Return (K + ridge I)^-1. This overwrites `distances`."""
    raise_if_cancelled()
    kernel = view.apply_kernel(distances)
    kernel[np.diag_indices(len(kernel))] += _RIDGE * max(1 - kernel.mean(dtype=np.float64), 1e-2)
    return np.asarray(inv(kernel, overwrite_a=True, check_finite=False), np.float32, order="C")


def _compute_whitened_distances(inverse: NDArray) -> NDArray:
    """Return minus the coefficient of item j in the leave-one-out reconstruction of item i."""
    diagonal = inverse.diagonal()[:, None]
    return inverse / np.where(diagonal == 0, 1, diagonal)
