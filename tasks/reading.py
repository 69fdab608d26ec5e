"""The first stage of every flow."""

from typing import Protocol

from manyfit.tasks.stage_task import is_deployment_run, stage_task


class InputLoader[Input](Protocol):
    """The part of a job that `read_input` uses."""

    def load_input(self, is_deployment_run: bool) -> Input: ...


@stage_task(name="read input")
def read_input[Input](job: InputLoader[Input]) -> Input:
    """Read, validate and split the input of `job`."""
    return job.load_input(is_deployment_run())
