"""The stages of the bagging flow, as Prefect tasks that any flow can call."""

from manyfit.bagging import aggregation, baselines, fitting, plan
from manyfit.explanation import summary
from manyfit.inference import evaluation
from manyfit.tasks.stage_task import stage_task

plan_members = stage_task(name="plan members")(plan.plan_members)
fit_members = stage_task(name="fit members")(fitting.fit_members)
compute_weights = stage_task(name="compute weights")(aggregation.compute_weights)
fit_baselines = stage_task(name="fit baselines")(baselines.fit_baselines)
evaluate_test_set = stage_task(name="evaluate")(evaluation.evaluate_test_set)
explain_bag = stage_task(name="explain")(summary.explain_bag)

BAGGING_TASKS = fitting.BaggingSteps(plan_members, fit_members, compute_weights)
