"""The stages of the `compare` flow as Prefect tasks, which other flows can import."""

from manyfit.comparison import data, evaluation
from manyfit.tasks.stage_task import stage_task

submit_descriptor_distances = stage_task(
    name="descriptor distances", task_run_name="descriptor {name}"
)(data.submit_descriptor_distances)
select_method = stage_task(name="select method")(evaluation.select_method)
evaluate_split = stage_task(name="fit members")(evaluation.evaluate_split)
decompose_method_error = stage_task(name="decompose error")(evaluation.decompose_method_error)
evaluate_splits = stage_task(name="repeat on other splits")(evaluation.evaluate_splits)
