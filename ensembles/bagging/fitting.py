"""The sequence of steps that fits a bag, for the estimators and for the flow alike."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from manyfit.bagging.aggregation import BaggingFit, compute_weights
from manyfit.bagging.members import FittedMember, fit_member
from manyfit.bagging.plan import BaggingPlan, plan_members
from manyfit.bagging.sources.base import TableSource
from manyfit.parallel import Executor, MapSpec

_MIN_TASK_COUNT = 32  # tiny members are batched, but never so much that workers would idle
_MAX_CONSECUTIVE_MISSES = 20  # of the deadline; the remaining tasks would only delay the result


def fit_members(plan: BaggingPlan, executor: Executor) -> list[FittedMember]:
    """Fit the members of `plan`, each as a task. Those that miss the time limit are omitted."""
    feature_count = plan.context.sampler.evaluation_rows.dataset.X.shape[1]
    batch_size = plan.members[0].family.get_batch_size(feature_count, plan.sample_size)
    spec = MapSpec(
        "member",
        fit_member,
        plan.context,
        plan.members,
        cache_results=plan.context.deadline == math.inf,
        counts_as_members=True,
        batch_size=max(1, min(batch_size, len(plan.members) // _MIN_TASK_COUNT)),
    )
    members: list[FittedMember] = []
    for index, member in enumerate(executor.map(spec)):
        if member:
            members.append(member)
        elif index >= members[-1].spec.index + _MAX_CONSECUTIVE_MISSES:
            break
    return members


@dataclass(frozen=True)
class BaggingSteps:
    """The steps of `fit_bag`. A flow passes them wrapped as Prefect tasks, which records them."""

    plan_members: Callable[[Any, TableSource], BaggingPlan]
    fit_members: Callable[[BaggingPlan, Executor], list[FittedMember]]
    compute_weights: Callable[[Any, BaggingPlan, Sequence[FittedMember]], BaggingFit]


_UNRECORDED_STEPS = BaggingSteps(plan_members, fit_members, compute_weights)


def fit_bag(
    bag: Any, source: TableSource, executor: Executor, steps: BaggingSteps = _UNRECORDED_STEPS
) -> BaggingFit:
    """Fit the estimator `bag` on `source`, in place."""
    plan = steps.plan_members(bag, source)
    members = steps.fit_members(plan, executor)
    return steps.compute_weights(bag, plan, members)
