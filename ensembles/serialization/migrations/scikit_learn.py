"""Upgrading estimators that scikit-learn 1.9 or earlier wrote to the state that 1.10 reads.

scikit-learn has no migrations of its own. Version 1.10 added categorical splits to its trees, so
without these no stored decision tree, forest or gradient boosting member would load.
"""

import json
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.linear_model import LogisticRegression
lazy from sklearn.tree import BaseDecisionTree

TREE_NODE_DTYPE = np.dtype(
    [
        ("left_child", np.intp),
        ("right_child", np.intp),
        ("feature", np.intp),
        ("threshold", np.float64),
        ("left_cat_bitset", np.uint32, 8),
        ("impurity", np.float64),
        ("n_node_samples", np.intp),
        ("weighted_n_node_samples", np.float64),
        ("missing_go_to_left", np.uint8),
        ("split_kind", np.int8),
    ],
    align=True,
)
LEAF, NUMERIC_SPLIT = -1, 0  # values of "split_kind"


def upgrade_tree_node(node: dict[str, Any], entries: dict[str, bytes]) -> None:
    """Upgrade the skops node of a `Tree` in place, and its arrays among the archive's `entries`."""
    arguments = node["__reduce__"]["args"]["content"]
    if len(arguments) != 3:  # n_features, n_classes, n_outputs; 1.10 adds n_categories
        return
    state = node["content"]["content"]
    old_nodes = np.load(BytesIO(entries[state["nodes"]["file"]]), allow_pickle=False)
    nodes = np.zeros(len(old_nodes), TREE_NODE_DTYPE)
    for field in old_nodes.dtype.names:
        nodes[field] = old_nodes[field]
    nodes["split_kind"] = np.where(nodes["left_child"] == -1, LEAF, NUMERIC_SPLIT)
    category_counts = np.full(json.loads(arguments[0]["content"]), -1, np.intp)  # -1: numeric
    state["nodes"] = _add_array(nodes, f"{node['__id__']}-nodes.npy", entries)
    arguments.append(_add_array(category_counts, f"{node['__id__']}-categories.npy", entries))


def upgrade_estimator(estimator: Any) -> None:
    """Add the attributes that the installed scikit-learn expects of `estimator`, in place."""
    state = vars(estimator)
    if isinstance(estimator, BaseDecisionTree) and "tree_" in state:
        state.setdefault("is_categorical_", None)
    if isinstance(estimator, LogisticRegression) and not state.keys() & {"alpha", "coef_"}:
        _upgrade_logistic_parameters(state)


def _upgrade_logistic_parameters(state: dict[str, Any]) -> None:
    """Replace the parameters that 1.10 removed or deprecated, since `fit` will read them."""
    penalty, inverse_strength = state.pop("penalty", "deprecated"), state.pop("C")
    state["alpha"] = 0.0 if penalty is None else 1 / inverse_strength
    state["l1_ratio"] = {"l1": 1.0, "l2": 0.0}.get(penalty, state["l1_ratio"] or 0.0)
    for name, old_default in {"dual": False, "intercept_scaling": 1}.items():
        if state[name] == old_default:
            del state[name]


def _add_array(array: NDArray, name: str, entries: dict[str, bytes]) -> dict[str, Any]:
    """Store `array` as the entry `name`, and return its skops node."""
    np.save(content := BytesIO(), array)
    entries[name] = content.getvalue()
    names = {"__loader__": "NdArrayNode", "__module__": "numpy", "__class__": "ndarray"}
    return names | {"type": "numpy", "file": name}
