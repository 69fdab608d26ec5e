"""Members that are multilayer perceptrons."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from manyfit.bagging.families.base import FitRequest, MemberFamily, format_family_name
from manyfit.neural_network.estimators import BaseMLP
from manyfit.neural_network.network import get_network_stack
from manyfit.neural_network.portfolio import configure_network

_OPERATIONS_PER_TASK = 10**9  # weights x rows x epochs: about 50 ms


@dataclass(frozen=True)
class MLPFamily(MemberFamily):
    """Copies of `template`, or else a `configuration` of the portfolio with `parameters` set."""

    member_type: ClassVar[type] = BaseMLP
    configuration: int = 0
    parameters: Mapping[str, Any] = field(default_factory=dict)
    template: BaseMLP | None = None

    @property
    def name(self) -> str:
        return format_family_name("mlp", self.configuration)

    def fit_member(self, request: FitRequest) -> BaseMLP:
        train, validation = request.train, None
        network: Any = copy(self.template)
        if network is None:
            network = configure_network(self.configuration, train, len(train.y) * train.batch_count)
            network.set_params(**self.parameters).check_parameters()
            validation = request.validation
        network.random_state = request.seed
        network.max_iter *= train.batch_count  # a network's epoch is one pass over one batch
        network.n_iter_no_change *= train.batch_count
        if train.class_count:
            network.classes_ = np.arange(train.class_count)
        return network.fit_encoded(train, request.seed, validation, request.deadline)

    @classmethod
    def predict_members(cls, members: Sequence[Any], X: Any, class_count: int) -> NDArray:
        return get_network_stack([member.net_ for member in members])(X)

    def get_batch_size(self, feature_count: int, row_count: int) -> int:
        if (network := self.template) is None:
            return 1
        input_count = feature_count * (network.bins + network.n_periodic_features + 1)
        widths = np.array([input_count, *np.atleast_1d(network.hidden_layer_sizes), 1])
        operation_count = (widths[1:] @ widths[:-1] + 1000) * row_count * network.max_iter
        return int(max(1, _OPERATIONS_PER_TASK // operation_count))
