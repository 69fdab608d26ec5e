"""The built-in, precomputed and user-defined distances, and automatic selection among them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from manyfit.errors import InputError, suggest_choice
from manyfit.multiview.collection import Distance
lazy from manyfit.multiview.distance_kernels import DistanceTerm, compute_additive_distances

_MAX_ADDITIVE_COLUMNS = 64  # with more, a matrix product is faster than summing differences
_MAX_SCALE_RATIO = 5  # between column scales; from this ratio on, "auto" standardizes
_PRECOMPUTED_TOLERANCE = 1e-5  # negative rounding error accepted in precomputed distances


def _compute_chi2(X: NDArray, Y: NDArray) -> NDArray:
    """sum((x - y)^2 / (x + y)), where 0 / 0 is 0."""
    return compute_additive_distances(X, Y, DistanceTerm.CHI2)


def _compute_l1(X: NDArray, Y: NDArray) -> NDArray:
    """sum(|x - y|)."""
    return compute_additive_distances(*_center_rows(X, Y), DistanceTerm.ABSOLUTE)


def _compute_sqeuclidean(X: NDArray, Y: NDArray) -> NDArray:
    """sum((x - y)^2)."""
    is_narrow = X.shape[1] <= _MAX_ADDITIVE_COLUMNS
    term = DistanceTerm.SQUARED if is_narrow else DistanceTerm.EXPANDED_SQUARED
    return compute_additive_distances(*_center_rows(X, Y), term)


def _compute_euclidean(X: NDArray, Y: NDArray) -> NDArray:
    """sqrt(sum((x - y)^2))."""
    return np.sqrt(compute_additive_distances(*_center_rows(X, Y), DistanceTerm.SQUARED))


def _compute_cosine(X: NDArray, Y: NDArray) -> NDArray:
    """1 - x.y / (|x| |y|), or 1 if either row is zero."""
    X, Y = _transform_both(lambda rows: _normalize_rows(rows, 2), X, Y)
    distances = _compute_sqeuclidean(X, Y) / 2
    distances[~X.any(axis=1)] = distances[:, ~Y.any(axis=1)] = 1
    return distances


def _compute_intersection(X: NDArray, Y: NDArray) -> NDArray:
    """1 - sum(min(x, y)) for L1-normalized rows, which equals half their L1 distance."""
    return _compute_l1(*_transform_both(lambda rows: _normalize_rows(rows, 1), X, Y)) / 2


def _center_rows(X: NDArray, Y: NDArray) -> tuple[NDArray, NDArray]:
    """Subtract a common center, so that float32 keeps small differences between large values."""
    a, b, c = Y[0], Y[len(Y) // 2], Y[-1]
    center = np.clip(a, np.minimum(b, c), np.maximum(b, c))  # median of three: robust to an outlier
    center = center.astype(np.result_type(center, np.float32))
    return _transform_both(lambda rows: np.asarray(rows - center, np.float32), X, Y)


def _transform_both(
    transform: Callable[[NDArray], NDArray], X: NDArray, Y: NDArray
) -> tuple[NDArray, NDArray]:
    """Apply `transform` to `X` and `Y`, preserving `Y is X`, which halves the computation."""
    result = transform(X)
    return result, result if Y is X else transform(Y)


def _normalize_rows(X: NDArray, order: int) -> NDArray:
    norms = np.linalg.norm(X, order, axis=1, keepdims=True)
    return X / np.where(norms > 0, norms, 1)


METRIC_FUNCTIONS: dict[str, Callable[[NDArray, NDArray], NDArray]] = {
    "chi2": _compute_chi2,
    "sqeuclidean": _compute_sqeuclidean,
    "euclidean": _compute_euclidean,
    "l1": _compute_l1,
    "cosine": _compute_cosine,
    "intersection": _compute_intersection,
}
HISTOGRAM_METRICS = ("chi2", "intersection")  # defined for non-negative values only
_METRIC_ALIASES = {"manhattan": "l1", "cityblock": "l1", "l2": "euclidean"}


@dataclass(frozen=True)
class Metric:
    """A built-in distance. The columns are first divided by `scale`, if it is given."""

    metric: str  # a key of METRIC_FUNCTIONS
    scale: NDArray | None = None
    linear: bool = False
    is_expensive: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return self.metric if self.scale is None else f"{self.metric}, standardised"

    def compute_pairwise(self, X: NDArray, Y: NDArray) -> NDArray:
        if self.scale is not None:
            X, Y = _transform_both(lambda rows: rows / self.scale, X, Y)
        return METRIC_FUNCTIONS[self.metric](X, Y)


@dataclass(frozen=True)
class PrecomputedDistance:
    """Each row of `X` holds distances to the training items; `Y` holds their column indices."""

    name: ClassVar[str] = "precomputed"
    linear: ClassVar[bool] = False
    is_expensive: ClassVar[bool] = False

    def compute_pairwise(self, X: NDArray, Y: NDArray) -> NDArray:
        return X[:, Y]


@dataclass(frozen=True)
class CallableDistance:
    """A user's function of two rows or, which is much faster, of two blocks of rows."""

    function: Callable[[NDArray, NDArray], Any]
    is_vectorized: bool
    name: ClassVar[str] = "user-defined"
    linear: ClassVar[bool] = False
    is_expensive: ClassVar[bool] = False  # the result cache cannot detect changes to `function`

    def compute_pairwise(self, X: NDArray, Y: NDArray) -> NDArray:
        if self.is_vectorized:
            return np.asarray(self.function(X, Y))
        distances = np.zeros((len(X), len(Y)), np.float32)
        for index, x in enumerate(X):
            start = index + 1 if X is Y else 0
            distances[index, start:] = [self.function(x, y) for y in Y[start:]]
        return distances + distances.T if X is Y else distances


def resolve_distance(metric: Any, features: NDArray) -> Distance:
    """Return the distance for the `metric` parameter. "auto" depends on `features` alone."""
    if hasattr(metric, "compute_pairwise"):
        return metric
    if callable(metric):
        return CallableDistance(metric, _is_vectorized(metric, features))
    if metric == "auto":
        return _infer_metric(features)
    if metric == "precomputed":
        return PrecomputedDistance()
    return Metric(normalize_metric_name(metric))


def normalize_metric_name(metric: str) -> str:
    """Return the canonical name of a built-in metric, or raise `InputError`."""
    if (name := _METRIC_ALIASES.get(metric, metric)) not in METRIC_FUNCTIONS:
        suggestion = suggest_choice(str(metric), ["auto", *METRIC_FUNCTIONS])
        raise InputError(f'no metric "{metric}"; {suggestion}')
    return name


def resolve_view_metrics(metric: Any, view_names: list[str]) -> dict[str, Any]:
    """Return the metric of each view. Views that a dict `metric` omits get "auto"."""
    if not isinstance(metric, Mapping):
        return dict.fromkeys(view_names, metric)
    if unknown_names := [name for name in metric if name not in view_names]:
        name = unknown_names[0]
        raise InputError(f'metric: no view "{name}"; {suggest_choice(str(name), view_names)}')
    return {name: metric.get(name, "auto") for name in view_names}


def check_domain(
    distance: Distance, features: NDArray, source: str, row_indices: NDArray | None = None
) -> None:
    """Raise `InputError` if `distance` is undefined for `features`.

    The message names `source`; `row_indices` are the rows' 0-based indices in it.
    """
    match distance:
        case Metric(metric) if metric in HISTOGRAM_METRICS:
            minimum = 0.0
        case PrecomputedDistance():
            minimum = -_PRECOMPUTED_TOLERANCE
        case _:
            return
    if features.min(initial=0) < minimum:
        row, column = np.unravel_index(features.argmin(), features.shape)[:2]
        row_number = 1 + (row if row_indices is None else row_indices[row])
        raise InputError(
            f"{source}: Negative values in data, such as {features.min():g} in row {row_number}, "
            f"column {column + 1}, have no {distance.name} distance; correct them, "
            'or train with another metric, such as "sqeuclidean"'
        )


def _infer_metric(X: NDArray) -> Metric:
    """Return chi2 for histograms, else sqeuclidean, standardized if the column scales differ."""
    if X.shape[1] > 2 and X.min() >= 0:
        row_sums = X.sum(axis=1)
        row_sums = row_sums[row_sums > 0]
        if len(row_sums) > 1 and row_sums.std() < 0.02 * row_sums.mean():
            return Metric("chi2")
    scales, ranges = X.std(axis=0, dtype=np.float64), np.ptp(X, axis=0)
    # A sparse column has a small standard deviation, and would dominate after scaling by it.
    is_sparse = (X.min(axis=0) == X).mean(axis=0) > 0.9
    scales = np.where(is_sparse, np.maximum(scales, ranges / 3), scales)
    is_varying = ranges > np.finfo(X.dtype).eps * np.abs(X[0])
    if not is_varying.any() or scales.max() < _MAX_SCALE_RATIO * scales[is_varying].min():
        return Metric("sqeuclidean")
    return Metric("sqeuclidean", np.where(is_varying, scales, np.inf))


def _is_vectorized(function: Callable[..., Any], X: NDArray) -> bool:
    try:
        return np.shape(function(X[[0] * 2], X[[0] * 3])) == (2, 3)
    except ValueError, TypeError, IndexError:  # a function of two rows fails on blocks
        return False
