"""Which third-party types a model file may contain without being named in `trusted`.

skops trusts scikit-learn's public estimators, but not the internal objects that most of them hold
once fitted. Those are listed here. skops excludes the tree structures because compiled code follows
their indices without bounds checks, so `validate_indices` checks them before anything predicts.
"""

from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.ensemble import BaseEnsemble

from manyfit.serialization.object_graph import iterate_objects

_DECISION_TREE = "sklearn.tree._tree.Tree"
_HISTOGRAM_TREE = "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"
_NEIGHBOR_TREES = ("sklearn.neighbors._kd_tree.KDTree", "sklearn.neighbors._ball_tree.BallTree")

_TRUSTED_TYPES = {
    _DECISION_TREE,
    _HISTOGRAM_TREE,
    *_NEIGHBOR_TREES,
    "numpy.dtype",
    "sklearn.utils._bunch.Bunch",
}
# The classes that these modules define hold parameters and fitted values, and perform no I/O.
_TRUSTED_MODULES = {
    "sklearn._loss.link",
    "sklearn._loss.loss",
    "sklearn.calibration",
    "sklearn.compose._column_transformer",
    "sklearn.gaussian_process._gpc",
    "sklearn.gaussian_process.kernels",
    "sklearn.impute._iterative",
    "sklearn.linear_model._ridge",
    "sklearn.metrics._dist_metrics",
    "sklearn.metrics._scorer",
    "sklearn.model_selection._search_successive_halving",
    "sklearn.model_selection._split",
    "sklearn.multiclass",
    "sklearn.neural_network._stochastic_optimizers",
    "sklearn.utils._metadata_requests",
}


def is_trusted_type(type_name: str) -> bool:
    """Return whether the qualified `type_name` is part of an ordinary scikit-learn estimator."""
    module_name, _, class_name = type_name.rpartition(".")
    if module_name not in _TRUSTED_MODULES:
        return type_name in _TRUSTED_TYPES
    cls = getattr(import_module(module_name), class_name, None)
    return isinstance(cls, type) and cls.__module__ == module_name  # not a function or re-export


def validate_indices(estimator: Any) -> None:
    """Raise `ValueError` if a tree in `estimator` has a node or feature index out of bounds."""
    for value in iterate_objects(estimator):
        type_name = _get_type_name(value)
        if type_name == _DECISION_TREE:
            is_valid = _is_valid_decision_tree(value)
        elif type_name == _HISTOGRAM_TREE:
            is_valid = _is_valid_histogram_tree(value)
        elif type_name in _NEIGHBOR_TREES:
            is_valid = _is_valid_neighbor_tree(value)
        else:
            is_valid = not type_name.startswith("sklearn.") or _has_enough_features(value)
        if not is_valid:
            raise ValueError(f"{type_name} has an index out of bounds")


def _get_type_name(value: Any) -> str:
    return f"{type(value).__module__}.{type(value).__name__}"


def _is_in_range(indices: NDArray, start: Any, stop: Any) -> bool:
    return bool(np.all((start <= indices) & (indices < stop)))


def _has_valid_children(left: NDArray, right: NDArray, is_split: NDArray) -> bool:
    """Children come after their parent, so that every traversal ends at a leaf."""
    children = np.array([left[is_split], right[is_split]])
    return len(left) > 0 and _is_in_range(children, np.flatnonzero(is_split) + 1, len(left))


def _is_valid_decision_tree(tree: Any) -> bool:
    if not 0 < tree.node_count <= tree.capacity:
        return False
    is_split = tree.children_left != -1
    has_valid_features = _is_in_range(tree.feature[is_split], 0, tree.n_features)
    return has_valid_features and _has_valid_children(
        tree.children_left, tree.children_right, is_split
    )


def _is_valid_histogram_tree(tree: Any) -> bool:
    nodes = tree.nodes
    is_split = nodes["is_leaf"] == 0
    bitset_indices = nodes["bitset_idx"][is_split & (nodes["is_categorical"] != 0)]
    has_valid_bitsets = _is_in_range(bitset_indices, 0, len(tree.raw_left_cat_bitsets))
    return has_valid_bitsets and _has_valid_children(nodes["left"], nodes["right"], is_split)


def _is_valid_neighbor_tree(tree: Any) -> bool:
    rows, row_indices, nodes, bounds = map(np.asarray, tree.get_arrays())
    splits = np.flatnonzero(nodes["is_leaf"] == 0)  # the children of node i are 2i + 1 and 2i + 2
    return (
        len(nodes) > 0
        and bounds.shape[1:] == (len(nodes), rows.shape[1])
        and _is_in_range(row_indices, 0, len(rows))
        and _is_in_range(np.array([nodes["idx_start"], nodes["idx_end"]]), 0, len(row_indices) + 1)
        and _is_in_range(2 * splits + 2, 0, len(nodes))
    )


def _has_enough_features(estimator: Any) -> bool:
    """Return whether the trees that `estimator` evaluates read only the columns it validates."""
    state = getattr(estimator, "__dict__", {})
    feature_count = state.get("n_features_in_", 0)
    trees: list[Any] = [state.get("tree_")]
    if isinstance(estimator, BaseEnsemble):
        members = state.get("estimators_", [])
        members = members.flat if isinstance(members, np.ndarray) else members
        trees += [getattr(member, "tree_", None) for member in members]
    return all(
        tree.n_features <= feature_count for tree in trees if _get_type_name(tree) == _DECISION_TREE
    ) and all(
        _is_in_range(tree.nodes["feature_idx"], 0, feature_count)
        for iteration in state.get("_predictors", [])
        for tree in iteration
    )
