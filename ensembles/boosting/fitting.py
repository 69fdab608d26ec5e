"""The steps that fit boosted SVMs, shared by the estimator and the `boost` flow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from manyfit.boosting.members import (
    BoostingPlan,
    MemberState,
    add_mean_kernel_members,
    fit_descriptor_member,
)
from manyfit.boosting.rounds import (
    BoostingRound,
    CandidateLearner,
    compute_learner_weights,
    run_rounds,
)
from manyfit.boosting.rules import RULES, create_candidate
from manyfit.boosting.solvers import Solver, resolve_solver
from manyfit.multiview.base import resolve_C, resolve_seed
from manyfit.multiview.collection import Descriptor
from manyfit.multiview.low_rank import sample_centers
from manyfit.multiview.views import View
from manyfit.parallel import Executor, ResultCache, limit_blas_threads
from manyfit.svm.calibration import Calibration, fit_calibration
from manyfit.svm.cross_validation import assign_folds
from manyfit.svm.multiclass import OneVsRestSVM, SVMProblem
lazy from manyfit.boosting.classifier import BoostedSVMClassifier


@dataclass(frozen=True)
class BoostingSolution:
    """The result of the boosting rounds."""

    candidates: list[CandidateLearner]  # in order of first use
    rounds: list[BoostingRound]
    calibration: Calibration


@dataclass(frozen=True)
class FoldModels:
    """The SVMs that were fitted without each fold, for the bias-variance decomposition."""

    members: list[Sequence[OneVsRestSVM]]  # in the order of `members_`
    learners: list[Sequence[OneVsRestSVM]]  # in the order of `learners_`


def plan_members(
    model: BoostedSVMClassifier,
    y: NDArray,
    item_hashes: NDArray,
    weights: NDArray | None,
    descriptor_count: int,
) -> BoostingPlan:
    """Select the solver, and assign the folds. Rows with equal `item_hashes` share a fold."""
    classes, class_indices = np.unique(y, return_inverse=True)
    seed = resolve_seed(model.random_state)
    folds = assign_folds(class_indices, item_hashes, model.n_folds, seed)
    weights = np.ones(len(y)) if weights is None else weights
    problem = SVMProblem(class_indices, len(classes), weights)
    center_indices = None
    if resolve_solver(model.solver, len(y), descriptor_count, len(classes)) is Solver.NYSTROEM:
        center_indices = sample_centers(class_indices, model.n_centers, seed)
    return BoostingPlan(classes, problem, folds, resolve_C(model.C), center_indices)


def compute_weights(
    model: BoostedSVMClassifier,
    plan: BoostingPlan,
    states: Sequence[MemberState],
    executor: Executor,
) -> BoostingSolution:
    """Run `model.rule` on the members' out-of-fold scores, and calibrate the result."""
    if plan.is_holdout.any():
        with limit_blas_threads():
            targets = plan.build_targets()
            rule = RULES[model.rule](plan, states, model.learning_rate, executor)
            max_rounds = model.n_estimators or rule.DEFAULT_ROUNDS
            candidates, rounds, margins = run_rounds(rule, targets, max_rounds)
            if rounds:
                return BoostingSolution(candidates, rounds, fit_calibration(margins, targets))
    # No member is better than chance: use the last included one, which has the most descriptors.
    index = max(index for index, state in enumerate(states) if not state.member.exclusion_reason)
    classifier = states[index].member.classifier
    rounds = [BoostingRound(0, 1.0, classifier.log_loss, classifier.accuracy)]
    return BoostingSolution(
        [create_candidate(index, states[index])], rounds, classifier.calibration
    )


@dataclass(frozen=True)
class BoostingSteps:
    """The functions that `fit_boosting` calls. A flow replaces each by its Prefect task."""

    plan_members: Callable[..., BoostingPlan] = plan_members
    fit_descriptor_member: Callable[..., tuple[View, MemberState]] = fit_descriptor_member
    add_mean_kernel_members: Callable[..., list[MemberState]] = add_mean_kernel_members
    compute_weights: Callable[..., BoostingSolution] = compute_weights


DEFAULT_STEPS = BoostingSteps()


def fit_boosting(
    model: BoostedSVMClassifier,
    descriptors: Sequence[Descriptor],
    y: NDArray,
    item_hashes: NDArray,
    executor: Executor,
    steps: BoostingSteps = DEFAULT_STEPS,
    weights: NDArray | None = None,
    result_cache: ResultCache | None = None,
) -> FoldModels:
    """Fit `model` in place, and return the fold models, which it does not keep."""
    plan = steps.plan_members(model, y, item_hashes, weights, len(descriptors))
    results = [
        steps.fit_descriptor_member(plan, descriptor, executor, result_cache)
        for descriptor in descriptors
    ]
    states = steps.add_mean_kernel_members(plan, [state for _, state in results], executor)
    solution = steps.compute_weights(model, plan, states, executor)

    model.classes_ = plan.classes
    model.solver_ = str(Solver.EXACT if plan.center_indices is None else Solver.NYSTROEM)
    model.views_ = [view for view, _ in results]
    model.members_ = [state.member for state in states]
    model.learners_ = [candidate.learner for candidate in solution.candidates]
    model.rounds_, model.calibration_ = solution.rounds, solution.calibration
    member_indices = [learner.member_index for learner in model.learners_]
    totals = np.bincount(member_indices, compute_learner_weights(model.rounds_), len(states))
    model.weights_ = totals / totals.sum()
    return FoldModels(
        [state.cross_validation.fold_models for state in states],
        [candidate.fold_models for candidate in solution.candidates],
    )
