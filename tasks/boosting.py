"""The stages of the `boost` flow as Prefect tasks, which other flows can import."""

from manyfit.boosting import evaluation, fitting, members
from manyfit.multiview.collection import Collection, SplitDescriptor
from manyfit.parallel import Executor
from manyfit.tasks.stage_task import stage_task


@stage_task(name="extract descriptor", task_run_name="extract {name}")
def extract_descriptor(
    name: str, train: Collection, test: Collection, seed: int, executor: Executor
) -> SplitDescriptor:
    """Fit the extractor of descriptor `name` on `train`, and transform `train` and `test`."""
    return train.extract_descriptor(name, test, seed, executor)


plan_members = stage_task(name="plan members")(fitting.plan_members)
fit_descriptor_member = stage_task(
    name="fit descriptor member", task_run_name="descriptor {descriptor.name}"
)(members.fit_descriptor_member)
add_mean_kernel_members = stage_task(name="mean kernel")(members.add_mean_kernel_members)
compute_weights = stage_task(name="compute weights")(fitting.compute_weights)
evaluate_boosting = stage_task(name="evaluate")(evaluation.evaluate_boosting)

# Pass this to `fit_boosting` to record each of its steps as a task run.
BOOSTING_TASKS = fitting.BoostingSteps(
    plan_members, fit_descriptor_member, add_mean_kernel_members, compute_weights
)
