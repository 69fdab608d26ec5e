"""Recipes: which families a bag contains, and which sample each member trains on."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sklearn.base import clone, is_classifier, is_regressor

from manyfit.bagging import MAX_MEMBERS
from manyfit.bagging.families.base import MemberFamily
from manyfit.bagging.families.gradient_boosting import GradientBoostingFamily
from manyfit.bagging.families.linear import LinearFamily
from manyfit.bagging.families.mlp import MLPFamily
from manyfit.bagging.families.randomized_trees import RandomizedTreesFamily
from manyfit.bagging.families.third_party import ThirdPartyFamily
from manyfit.errors import InputError
from manyfit.neural_network.estimators import BaseMLP, MLPClassifier, MLPRegressor


class Recipe(StrEnum):
    DEFAULT = "default"
    NETS = "nets"
    PAPER = "paper"


FOLD_COUNT = 5
DEFAULT_SAMPLE_FRACTION = 1 - 1 / FOLD_COUNT
_SINGLE_FAMILY_MEMBERS = 10
_TIME_LIMITED_BLOCKS = 40  # the most blocks of further configurations that a time limit can add

# Draper and Baek give no batch size, learning rate or number of epochs; those three are ours.
PAPER_MEMBERS = 40
PAPER_SAMPLE_FRACTION = 2000 / 2874
PAPER_NETWORK = {
    "hidden_layer_sizes": (30,),
    "activation": "logistic",
    "solver": "sgd",
    "momentum": 0.0,
    "alpha": 0.0,
    "batch_size": 32,
    "learning_rate_init": 0.05,
    "max_iter": 100,
}


@dataclass(frozen=True)
class MemberSpec:
    """One member of a bag. It does not depend on the number of members."""

    index: int
    family: MemberFamily
    sample_index: int
    is_first_of_family: bool


def get_sample_fraction(bag: Any) -> float:
    """Return the fraction of the rows in each sample, for a bag without `max_samples`."""
    if bag.recipe == Recipe.PAPER:
        return PAPER_SAMPLE_FRACTION
    return 1.0 if bag.bootstrap else DEFAULT_SAMPLE_FRACTION


def create_template(bag: Any) -> Any:
    """Return the unfitted estimator that all members copy, or None if the bag mixes families."""
    if bag.estimator is not None:
        if bag.recipe != Recipe.DEFAULT:
            raise InputError(f'give either an estimator or recipe="{bag.recipe}", not both')
        template = clone(bag.estimator)
        if (is_regressor if is_classifier(bag) else is_classifier)(template):
            raise InputError(f"{type(bag).__name__} cannot bag a {type(template).__name__}")
    elif bag.recipe == Recipe.PAPER:
        network_type = MLPClassifier if is_classifier(bag) else MLPRegressor
        template = network_type().set_params(**PAPER_NETWORK)
    else:
        return None
    template.set_params(**_get_network_parameters(bag))
    if isinstance(template, BaseMLP):
        template.check_parameters()
    return template


def list_members(
    bag: Any, template: Any, *, has_out_of_bag_rows: bool, shares_samples: bool
) -> list[MemberSpec]:
    """Return the members of `bag`, given its `template`.

    Without `shares_samples`, every member of a recipe has a sample of its own.
    """
    if (bag.n_estimators or 0) > MAX_MEMBERS:
        raise InputError(f"{bag.n_estimators:,} members, past the limit of {MAX_MEMBERS:,}")
    if template is not None:
        is_mlp = isinstance(template, BaseMLP)
        family: MemberFamily = (
            MLPFamily(template=template) if is_mlp else ThirdPartyFamily(template)
        )
        default_count = PAPER_MEMBERS if bag.recipe == Recipe.PAPER else _SINGLE_FAMILY_MEMBERS
        count = bag.n_estimators or default_count
        return [MemberSpec(index, family, index, index == 0) for index in range(count)]

    parameters = _get_network_parameters(bag)
    # Families are weighted on out-of-bag rows; without any, only comparable members are averaged.
    only_networks = bag.recipe == Recipe.NETS or bool(parameters) or not has_out_of_bag_rows
    members: list[MemberSpec] = []
    block, block_count = 0, 1 + _TIME_LIMITED_BLOCKS * (bag.time_limit is not None)
    while len(members) < bag.n_estimators if bag.n_estimators else block < block_count:
        families = _list_networks(block, parameters) if only_networks else _list_families(block)
        # The families of a block share each fold, so that any prefix of the members has
        # out-of-bag rows on which to compare them. Even sample indices are consecutive folds.
        for fold in range(FOLD_COUNT):
            for family in families:
                sample_index = 2 * fold if shares_samples else len(members)
                members.append(MemberSpec(len(members), family, sample_index, fold == 0))
        block += 1
    return members[: bag.n_estimators]


def _list_families(block: int) -> list[MemberFamily]:
    if block:
        return [GradientBoostingFamily(block), MLPFamily(block + 1)]
    return [
        GradientBoostingFamily(0),
        MLPFamily(0),
        RandomizedTreesFamily(),
        LinearFamily(),
        MLPFamily(1),
    ]


def _list_networks(block: int, parameters: dict[str, Any]) -> list[MemberFamily]:
    configurations = [block + 2] if block else range(3)
    return [MLPFamily(configuration, parameters) for configuration in configurations]


def _get_network_parameters(bag: Any) -> dict[str, Any]:
    values = {name: getattr(bag, name) for name in ("hidden_layer_sizes", "max_iter")}
    return {name: value for name, value in values.items() if value is not None}
