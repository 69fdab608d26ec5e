"""Exporting a `TreeEnsemble`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.bagging.families.tree_ensemble import TreeEnsemble
from manyfit.export.graph import ML_DOMAIN, Tensor
from manyfit.export.preprocessing import export_one_hot_encoding


def export_tree_ensemble(features: Tensor, model: TreeEnsemble) -> Tensor:
    """Return `model.predict_outputs` of `features`.

    The inputs and the thresholds are float32 here as in the model, so every row reaches the same
    leaves. The operator returns float32, so the offset and the scale are applied after it.
    """
    sums = export_one_hot_encoding(features, model.encoding).apply_operator(
        "TreeEnsembleRegressor",
        domain=ML_DOMAIN,
        n_targets=len(model.offset),
        **_create_tree_attributes(model),
    )
    outputs = sums.cast_to(np.float64) * model.scale + model.offset
    return outputs.apply_operator("Softmax", axis=1) if model.apply_softmax else outputs


def _create_tree_attributes(model: TreeEnsemble) -> dict[str, list[Any]]:
    """Return the operator's arrays, which list each tree's splits and then its leaves."""
    split_count, leaf_count = len(model.features), len(model.leaf_sizes)

    def index_nodes(references: NDArray) -> NDArray:  # into the splits followed by the leaves
        return np.where(references < 0, split_count + ~references.astype(np.int64), references)

    children = index_nodes(model.children)
    tree_ids = np.empty(split_count + leaf_count, np.int64)
    level = index_nodes(model.roots)
    tree_ids[level] = np.arange(len(level))
    while len(level := level[level < split_count]):
        tree_ids[children[level]] = tree_ids[level, None]
        level = children[level].ravel()
    order = np.argsort(tree_ids, kind="stable")
    node_ids = np.empty_like(order)
    node_ids[order] = np.arange(len(order)) - np.searchsorted(tree_ids[order], tree_ids[order])

    def list_by_node(split_values: NDArray) -> list[Any]:
        return np.append(split_values, np.zeros(leaf_count, split_values.dtype))[order].tolist()

    leaves = split_count + np.repeat(np.arange(leaf_count), model.leaf_sizes)
    return {
        "nodes_treeids": tree_ids[order].tolist(),
        "nodes_nodeids": node_ids[order].tolist(),
        "nodes_modes": np.array([b"LEAF", b"BRANCH_LEQ"], object)[
            1 * (order < split_count)
        ].tolist(),
        "nodes_featureids": list_by_node(model.input_columns[model.features]),
        "nodes_values": list_by_node(model.thresholds),
        "nodes_truenodeids": list_by_node(node_ids[children[:, 0]]),
        "nodes_falsenodeids": list_by_node(node_ids[children[:, 1]]),
        "nodes_missing_value_tracks_true": list_by_node(1 - model.missing_right),
        "target_treeids": tree_ids[leaves].tolist(),
        "target_nodeids": node_ids[leaves].tolist(),
        "target_ids": model.leaf_outputs.tolist(),
        "target_weights": model.leaf_values.tolist(),
    }
