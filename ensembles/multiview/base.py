"""The base of the multi-view classifiers: validating `X`, and splitting it into descriptors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from manyfit.errors import InputError, suggest_choice
from manyfit.multiview.collection import Descriptor, ViewFeatures
from manyfit.multiview.distances import FLOAT_DTYPES
from manyfit.multiview.pairwise import (
    HISTOGRAM_METRICS,
    PrecomputedDistance,
    check_domain,
    resolve_distance,
    resolve_view_metrics,
)
from manyfit.multiview.views import View
from manyfit.validation import (
    CALLABLE,
    INTEGER,
    MAPPING,
    NONE,
    POSITIVE_REAL,
    RANDOM_STATE,
    STRING,
    Constraint,
    HasMethods,
    Interval,
    ParameterConstraints,
    StrOptions,
    validate_parameters,
    validate_sample_weight,
)

AUTO_OR_POSITIVE_REAL: list[Constraint] = [StrOptions({"auto"}), POSITIVE_REAL]
METRIC_CONSTRAINTS: list[Constraint] = [STRING, CALLABLE, HasMethods(["compute_pairwise"])]
# The parameters that several classifiers have. Entries for absent parameters are ignored.
MULTIVIEW_CONSTRAINTS: ParameterConstraints = {
    "views": [MAPPING, NONE],
    "metric": [*METRIC_CONSTRAINTS, MAPPING],
    "C": AUTO_OR_POSITIVE_REAL,
    "n_folds": [Interval(Integral, 2, None, closed="left")],
    "class_weight": [MAPPING, StrOptions({"balanced"}), NONE],
    "n_jobs": [INTEGER, NONE],
    "random_state": RANDOM_STATE,
}


class MultiViewClassifier(ClassifierMixin, BaseEstimator):
    """Base class of the classifiers that split `X` into descriptors by `views` and `metric`.

    A fitted classifier also accepts a dict from view name to features in place of `X`.
    """

    views: Mapping[str, Any] | None
    metric: Any
    n_jobs: int | None
    views_: list[View]

    def set_input_layout(self, descriptors: Sequence[Descriptor]) -> Self:
        """Define the columns of `X` as the concatenated `descriptors`, for a fit without `X`."""
        bounds = np.cumsum([0, *(item.features[0].size for item in descriptors)]).tolist()
        self.n_features_in_ = bounds[-1]
        self.view_columns_: dict[str, slice | NDArray] = {
            descriptor.name: slice(start, stop)
            for descriptor, (start, stop) in zip(descriptors, pairwise(bounds), strict=True)
        }
        return self

    def _validate_training_data(
        self, X: Any, y: Any, sample_weight: Any = None
    ) -> tuple[list[Descriptor], NDArray, NDArray]:
        """Return the descriptors, labels and weights of the rows with nonzero weight."""
        validate_parameters(self)
        X, y = validate_data(self, X, y, dtype=FLOAT_DTYPES)
        check_classification_targets(y)
        weights = _compute_row_weights(y, sample_weight, getattr(self, "class_weight", None))
        rows = np.flatnonzero(weights)
        if len(np.unique(y[rows])) < 2:
            raise InputError("y has only one class with nonzero weight; at least two are required")
        views = {"all": slice(None)} if self.views is None else self.views
        if not views:
            raise InputError("views is empty; give the columns of at least one descriptor")
        names = list(getattr(self, "feature_names_in_", ()))
        self.view_columns_ = {
            name: _resolve_columns(name, columns, X.shape[1], names)
            for name, columns in views.items()
        }
        metrics = resolve_view_metrics(self.metric, list(views))
        descriptors = [
            _create_descriptor(name, X[:, columns], metrics[name], rows)
            for name, columns in self.view_columns_.items()
        ]
        return descriptors, y[rows], weights[rows]

    def _validate_features(self, X: Any) -> ViewFeatures:
        """Return the features of new items by view, checked against `views_`."""
        check_is_fitted(self)
        if isinstance(X, Mapping):
            if missing_names := [name for name in self.view_columns_ if name not in X]:
                raise InputError(f'the descriptor "{missing_names[0]}" is missing')
            features = {
                name: check_array(X[name], allow_nd=True, input_name=str(name))
                for name in self.view_columns_
            }
        else:
            X = validate_data(self, X, dtype=FLOAT_DTYPES, reset=False)
            features = {name: X[:, columns] for name, columns in self.view_columns_.items()}
        for view in self.views_:
            actual, expected = features[view.name].shape[1:], view.rows.shape[1:]
            if actual != expected and not isinstance(view.distance, PrecomputedDistance):
                raise InputError(f'view "{view.name}": items have shape {actual}, not {expected}')
            check_domain(view.distance, features[view.name], f'view "{view.name}"')
        return features

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        metric_name = self.metric if isinstance(self.metric, str) else None
        tags.input_tags.pairwise = metric_name == "precomputed" and self.views is None
        tags.input_tags.positive_only = metric_name in (*HISTOGRAM_METRICS, "precomputed")
        return tags


def resolve_seed(random_state: Any) -> int:
    """Return an integer seed. An integer is unchanged, so that an estimator and a job agree."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


def resolve_C(C: float | str) -> float | None:
    """Return the parameter `C` as a float, or None for "auto"."""
    return None if C == "auto" else float(C)


def _compute_row_weights(y: NDArray, sample_weight: Any, class_weight: Any) -> NDArray:
    """Return each row's multiplier of C: its class weight times its normalized sample weight.

    Nonzero sample weights are scaled to mean 1. Otherwise weights that sum to 1, as AdaBoost's do,
    would shrink C.
    """
    weights = np.ones(len(y))
    if sample_weight is not None:
        sample_weight = validate_sample_weight(sample_weight, len(y))
        weights *= sample_weight / sample_weight[sample_weight > 0].mean()
    if class_weight is not None:
        rows = weights > 0
        classes, class_indices = np.unique(y[rows], return_inverse=True)
        weights[rows] *= compute_class_weight(
            class_weight, classes=classes, y=y[rows], sample_weight=weights[rows]
        )[class_indices]
        if not (weights >= 0).all():
            raise InputError("class_weight must not be negative")
    return weights


def _create_descriptor(name: str, features: NDArray, metric: Any, rows: NDArray) -> Descriptor:
    """Return the descriptor of `rows`. Only they affect the choice of an "auto" metric."""
    descriptor = Descriptor(name, features, PrecomputedDistance())
    if len(rows) < len(features):
        descriptor = descriptor.take(rows)
    distance = resolve_distance(metric, descriptor.features)
    check_domain(distance, features, f'view "{name}"')
    if isinstance(distance, PrecomputedDistance):
        _check_precomputed(name, features)
    return replace(descriptor, distance=distance)


def _resolve_columns(
    view: str, columns: Any, column_count: int, names: list[str]
) -> slice | NDArray:
    """Return the `columns` of a view, given as a slice, indices or names, as a slice or indices."""
    if isinstance(columns, slice):
        if isinstance(columns.start, str) or isinstance(columns.stop, str):
            # Both ends of a slice of names are included, as in pandas.
            ends = [columns.start or names[0], columns.stop or names[-1]] if names else []
            first, last = _find_columns(view, ends, names).tolist()
            columns = slice(first, last + 1)
        if (columns.stop or 0) > column_count or not range(column_count)[columns]:
            raise InputError(
                f'view "{view}": {columns} is empty or exceeds the {column_count} columns of X'
            )
        return columns
    selection = np.atleast_1d(columns)
    if not selection.size:
        raise InputError(f'view "{view}" has no columns')
    if selection.dtype.kind in "OU":
        return _find_columns(view, selection.tolist(), names)
    try:
        return np.arange(column_count)[selection]
    except IndexError as error:
        raise InputError(
            f'view "{view}" does not match the {column_count} columns of X: {error}'
        ) from None


def _find_columns(view: str, selection: list[str], names: list[str]) -> NDArray:
    if not names:
        raise InputError(f'view "{view}" selects columns by name, so X must be a DataFrame')
    indices = {name: index for index, name in enumerate(names)}
    if missing_names := [str(name) for name in selection if name not in indices]:
        name = missing_names[0]
        raise InputError(f'view "{view}": no column "{name}"; {suggest_choice(name, names)}')
    return np.array([indices[name] for name in selection])


def _check_precomputed(view: str, matrix: NDArray) -> None:
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(
            f'view "{view}": precomputed distances must be square, but have shape {matrix.shape}; '
            "select the columns of the training items as well as their rows"
        )
    diagonal = matrix.diagonal()
    if diagonal.mean() > matrix[0].mean() and (diagonal[:50] >= matrix[:50].max(axis=1)).all():
        raise InputError(
            f'view "{view}" is largest on its diagonal, like a kernel; expected distances'
        )
