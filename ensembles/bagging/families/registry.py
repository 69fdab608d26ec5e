"""Finding the family that predicts with a fitted member."""

from typing import Any

from manyfit.bagging.families.base import MemberFamily
from manyfit.bagging.families.gradient_boosting import GradientBoostingFamily
from manyfit.bagging.families.linear import LinearFamily
from manyfit.bagging.families.mlp import MLPFamily
from manyfit.bagging.families.third_party import ThirdPartyFamily

# The first whose `member_type` matches is used. Both tree families fit a `TreeEnsemble`.
FAMILY_TYPES = (MLPFamily, GradientBoostingFamily, LinearFamily, ThirdPartyFamily)


def find_family_type(member: Any) -> type[MemberFamily]:
    """Return the family whose `predict_members` accepts `member`."""
    return next(family for family in FAMILY_TYPES if isinstance(member, family.member_type))
