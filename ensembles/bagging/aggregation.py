"""Turning fitted members into a fitted bag: weights, out-of-bag estimates and intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.bagging.extrapolation import TrainingDomain
from manyfit.bagging.intervals import IntervalModel, PredictionSummary
from manyfit.bagging.member_pool import MemberPool
from manyfit.bagging.members import FittedMember
from manyfit.bagging.out_of_bag import OutOfBagSummary
from manyfit.bagging.plan import BaggingPlan
from manyfit.bagging.sampling import thin_rows
from manyfit.bagging.scoring import ScoreFunction
from manyfit.bagging.weighting import (
    Weighting,
    WeightingProblem,
    compute_family_weights,
    compute_inverse_error_weights,
)
from manyfit.explanation.background import synthesize_background
from manyfit.neural_network.dataset import EncodedDataset
from manyfit.parallel import limit_blas_threads
from manyfit.splits import hash_to_uniform

_CROSS_FIT_FOLDS = 5
_MAX_WEIGHTING_VALUES = 2**18  # rows x outputs


@dataclass(frozen=True)
class BaggingFit:
    """A fitted bag, and all the members that were trained for it, with or without weight."""

    bag: Any
    pool: MemberPool
    family_names: list[str]  # per member of `pool`
    weights: NDArray
    oob_errors: NDArray
    sample_size: int


def compute_weights(bag: Any, plan: BaggingPlan, members: Sequence[FittedMember]) -> BaggingFit:
    """Weight `members`, and set the fitted attributes of `bag`."""
    dataset = plan.context.sampler.evaluation_rows.dataset
    with limit_blas_threads():
        weights, out_of_bag = _weight_members(members, Weighting(bag.weights), dataset, plan.score)
    # Members of one sample arrive with equal copies of its encoding. Sharing one saves time.
    encodings = {member.spec.sample_index: member.target_encoding for member in members}
    pool = MemberPool(
        [member.model for member in members],
        [encodings[member.spec.sample_index] for member in members],
        dataset.class_count,
        plan.context.bounds,
        plan.context.trend,
    )
    stored = [member for member, weight in zip(members, weights, strict=True) if weight]

    for name in [name for name in vars(bag) if name.endswith("_")]:
        delattr(bag, name)
    bag.n_features_in_ = plan.column_count
    if plan.column_names is not None:
        bag.feature_names_in_ = plan.column_names
    bag.columns_, bag.bounds_ = plan.preprocessor.schema, plan.context.bounds
    bag.text_vectorizer_ = plan.preprocessor.text_vectorizer
    bag.one_hot_encoding_ = plan.preprocessor.one_hot_encoding
    bag.row_sampler_, bag.trend_ = plan.context.sampler.row_sampler, plan.context.trend
    bag.profile_ = plan.profile
    bag.estimators_, bag.weights_ = [member.model for member in stored], weights[weights > 0]
    bag.families_ = [member.spec.family.name for member in stored]
    bag.sample_indices_ = np.array([member.spec.sample_index for member in stored])
    bag.target_encodings_ = [encodings[member.spec.sample_index] for member in stored]
    bag.train_errors_ = np.array([member.train_error for member in stored])
    bag.oob_errors_ = np.array([member.oob_error for member in stored])
    _set_out_of_bag_attributes(bag, out_of_bag, dataset, plan)
    bag.background_ = synthesize_background(bag, plan.rows.dataset)
    family_names = [member.spec.family.name for member in members]
    oob_errors = np.array([member.oob_error for member in members])
    return BaggingFit(bag, pool, family_names, weights, oob_errors, plan.sample_size)


def index_families(family_names: Sequence[str]) -> dict[str, NDArray]:
    """Return the indices of each family's members, given the family name of each member."""
    names = np.array(family_names)
    return {name: np.flatnonzero(names == name) for name in dict.fromkeys(family_names)}


def _weight_members(
    members: Sequence[FittedMember],
    weighting: Weighting,
    dataset: EncodedDataset,
    score: ScoreFunction | None,
) -> tuple[NDArray, OutOfBagSummary]:
    """Return the weights of `members`, and their combined out-of-bag predictions."""
    errors = {
        Weighting.OUT_OF_BAG: np.array([member.oob_error for member in members]),
        Weighting.TRAIN: np.array([member.train_error for member in members]),
        Weighting.UNIFORM: np.ones(len(members)),
    }[weighting]
    families = list(index_families([member.spec.family.name for member in members]).values())
    weights, summaries = np.empty(len(members)), []
    for indices in families:
        weights[indices] = compute_inverse_error_weights(errors[indices])
        family = [members[index] for index in indices]
        summaries.append(OutOfBagSummary.from_members(family, weights[indices], len(dataset.y)))
    if len(families) == 1:
        return weights, summaries[0]
    family_weights = np.array([len(indices) / len(members) for indices in families])
    row_weights = family_weights[:, None]
    if weighting != Weighting.UNIFORM and summaries[0].is_covered.any():
        family_weights, row_weights = _cross_fit_family_weights(summaries, dataset, score)
    for indices, family_weight in zip(families, family_weights, strict=True):
        weights[indices] *= family_weight
    return weights, OutOfBagSummary.from_families(summaries, row_weights)


def _cross_fit_family_weights(
    summaries: Sequence[OutOfBagSummary], dataset: EncodedDataset, score: ScoreFunction | None
) -> tuple[NDArray, NDArray]:
    """Return the family weights, and for each row those chosen without its fold of the rows.

    The latter keep the out-of-bag estimate honest, although the same rows choose the weights.
    """
    assert dataset.groups is not None
    sample_weight = dataset.row_weights
    is_usable = summaries[0].is_covered & (sample_weight > 0)
    max_rows = _MAX_WEIGHTING_VALUES // (dataset.class_count or 1) + 1000
    rows = thin_rows(np.flatnonzero(is_usable), max_rows)
    # A family that lacks some folds takes the first family's predictions on their rows.
    outputs = np.stack(
        [
            np.where(summary.is_covered[rows, None], summary.mean[rows], summaries[0].mean[rows])
            for summary in summaries
        ]
    )
    problem = WeightingProblem(
        outputs, dataset.y[rows], sample_weight[rows], dataset.class_count > 0
    )
    folds = (hash_to_uniform(dataset.groups, 0) * _CROSS_FIT_FOLDS).astype(np.intp)
    fold_weights = [
        compute_family_weights(problem.take(np.flatnonzero(folds[rows] != fold)), score)
        for fold in range(_CROSS_FIT_FOLDS)
    ]
    return compute_family_weights(problem, score), np.transpose(fold_weights)[:, folds]


def _set_out_of_bag_attributes(
    bag: Any, out_of_bag: OutOfBagSummary, dataset: EncodedDataset, plan: BaggingPlan
) -> None:
    outputs = np.where(out_of_bag.is_covered[:, None], out_of_bag.mean, np.nan)
    sample_weight = dataset.row_weights
    rows = np.flatnonzero(out_of_bag.is_covered & (sample_weight > 0))
    y, sample_weight = dataset.y[rows], sample_weight[rows]
    if plan.classes is not None:
        bag.classes_, bag.oob_decision_function_ = plan.classes, outputs
        is_correct = outputs[rows].argmax(axis=1) == y
        bag.oob_score_ = float(np.average(is_correct, weights=sample_weight)) if len(y) else np.nan
        return
    residuals = y - outputs[rows, 0]
    bag.oob_prediction_, bag.oob_score_, bag.intervals_ = outputs[:, 0], np.nan, None
    bag.domain_ = TrainingDomain.fit(plan.rows.dataset) if plan.preprocessor.schema else None
    if len(y):
        covered = dataset.take(rows)
        summary = PredictionSummary(
            covered.X, outputs[rows, 0], out_of_bag.variance[rows], out_of_bag.member_count[rows]
        )
        if plan.context.is_mixed:
            bag.intervals_ = IntervalModel.fit_mixed_bag(summary, covered)
        else:
            bag.intervals_ = IntervalModel.fit_single_family(summary, y)
    if len(y) > 1 and np.ptp(y) > 0:
        total = sample_weight @ (y - np.average(y, weights=sample_weight)) ** 2
        bag.oob_score_ = float(1 - sample_weight @ residuals**2 / total)
