"""Out-of-bag predictions: for each row, the mean of the members that did not train on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from manyfit.bagging.members import FittedMember


@dataclass(frozen=True)
class OutOfBagSummary:
    """Per row, weighted statistics over its out-of-bag members. Rows without any are zero."""

    mean: NDArray  # (rows, outputs)
    variance: NDArray  # (rows,), summed over the outputs
    member_count: NDArray  # (rows,): the effective number, (sum of w)^2 / sum of w^2

    @classmethod
    def from_members(
        cls, members: Sequence[FittedMember], weights: NDArray, row_count: int
    ) -> Self:
        """Summarize `members` by West's (1979) incremental algorithm."""
        total, squared_total, scatter = np.zeros((3, row_count))
        mean = np.zeros((row_count, members[0].oob_outputs.shape[1]))
        for member, weight in zip(members, weights, strict=True):
            rows = member.oob_indices
            total[rows] += weight
            squared_total[rows] += weight**2
            deviation = member.oob_outputs - mean[rows]
            mean[rows] += deviation * (weight / total[rows, None])
            scatter[rows] += weight * (deviation * (member.oob_outputs - mean[rows])).sum(axis=1)
        return cls(mean, _divide_or_zero(scatter, total), _divide_or_zero(total**2, squared_total))

    @classmethod
    def from_families(cls, families: Sequence[Self], weights: NDArray) -> Self:
        """Combine `families` with `weights` of shape (families, rows), renormalized in each row."""
        weights = weights * np.array([family.is_covered for family in families])
        weights = _divide_or_zero(weights, weights.sum(axis=0))
        mean = np.zeros_like(families[0].mean)
        variance, squared_total = np.zeros((2, len(mean)))
        for family, weight in zip(families, weights, strict=True):
            mean += weight[:, None] * family.mean
        for family, weight in zip(families, weights, strict=True):
            variance += weight * (family.variance + np.square(family.mean - mean).sum(axis=1))
            squared_total += _divide_or_zero(weight**2, family.member_count)
        return cls(mean, variance, _divide_or_zero(np.ones(len(mean)), squared_total))

    @property
    def is_covered(self) -> NDArray[np.bool_]:
        """Whether each row has an out-of-bag member."""
        return self.member_count > 0


def _divide_or_zero(numerator: NDArray, denominator: NDArray) -> NDArray:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
