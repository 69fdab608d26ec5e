"""Finding the exporter of a fitted member."""

from collections.abc import Callable
from typing import Any

from manyfit.bagging.families.linear import LinearModel
from manyfit.bagging.families.tree_ensemble import TreeEnsemble
from manyfit.export.graph import Tensor
from manyfit.export.members.linear import export_linear_model
from manyfit.export.members.mlp import export_mlp
from manyfit.export.members.tree_ensemble import export_tree_ensemble
from manyfit.neural_network.estimators import BaseMLP

# (float32 features, member) -> float64 values or probabilities of shape (N, outputs)
type MemberExporter = Callable[[Tensor, Any], Tensor]

MEMBER_EXPORTERS: dict[type, MemberExporter] = {
    BaseMLP: export_mlp,
    TreeEnsemble: export_tree_ensemble,
    LinearModel: export_linear_model,
}


def find_member_exporter(member: Any) -> MemberExporter | None:
    """Return the exporter of `member`, or None if its type has none."""
    return next(filter(None, map(MEMBER_EXPORTERS.get, type(member).__mro__)), None)
