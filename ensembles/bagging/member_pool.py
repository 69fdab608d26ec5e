"""Predicting with a list of fitted members of any families."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.bagging.families.base import MemberFamily
from manyfit.bagging.families.registry import find_family_type
from manyfit.bagging.features.preprocessing import FeatureTable
from manyfit.bagging.features.target_encoding import TargetEncoding
from manyfit.bagging.members import OutputBounds
from manyfit.bagging.trend import TimeTrend


@dataclass(frozen=True)
class KernelColumns:
    """Selects a member's training rows among the columns of a precomputed kernel."""

    indices: NDArray

    def transform(self, features: FeatureTable) -> NDArray:
        return features.dense[:, self.indices]


type InputTransform = TargetEncoding | KernelColumns | None


@dataclass(frozen=True)
class MemberPool:
    """Members, each with the transform that gives its inputs."""

    models: Sequence[Any]
    transforms: Sequence[InputTransform]
    class_count: int
    bounds: OutputBounds
    trend: TimeTrend | None = None

    def predict_outputs(self, features: FeatureTable) -> NDArray:
        """Return values or class probabilities, of shape (members, rows, outputs)."""
        blocks, order, dense = [], [], features.dense
        if self.trend:
            features = replace(features, dense=self.trend.clip_times(dense))
        for transform, families in self._groups:
            X = transform.transform(features) if transform else features.dense
            for family, indices in families.items():
                models = [self.models[index] for index in indices]
                blocks.append(family.predict_members(models, X, self.class_count))
                order += indices
        outputs = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)[np.argsort(order)]
        if self.trend and self.trend.slope:
            outputs += self.trend.compute_offsets(dense)[:, None]
        return outputs if self.bounds[0] < 0 else outputs.clip(*self.bounds, out=outputs)

    @cached_property
    def _groups(self) -> list[tuple[InputTransform, dict[type[MemberFamily], list[int]]]]:
        """The indices of the members, by their shared transform and then by family type."""
        groups: dict[int, tuple[InputTransform, dict[type[MemberFamily], list[int]]]] = {}
        for index, (model, transform) in enumerate(zip(self.models, self.transforms, strict=True)):
            _, families = groups.setdefault(id(transform), (transform, {}))
            families.setdefault(find_family_type(model), []).append(index)
        return list(groups.values())


def combine_outputs(
    outputs: NDArray, weights: NDArray, bounds: OutputBounds, is_classification: bool
) -> NDArray:
    """Return the weighted mean over the members of `outputs` (members, rows, outputs)."""
    mean = np.einsum("m,mro->ro", weights, outputs).clip(*bounds)
    # Probabilities are renormalized because members compute them in float32.
    return mean / mean.sum(axis=1, keepdims=True) if is_classification else mean


def compute_spread(outputs: NDArray, weights: NDArray, mean: NDArray) -> NDArray:
    """Return the members' standard deviation of the value or of the top class's probability."""
    rows, top = np.arange(len(mean)), mean.argmax(axis=1)
    return np.sqrt(np.einsum("m,mr->r", weights, (outputs[:, rows, top] - mean[rows, top]) ** 2))
