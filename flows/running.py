"""Running a job's flow on a real Prefect server, whether or not the user has one."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, cast
from uuid import UUID

from prefect import Flow
from prefect.exceptions import Abort
from prefect.runtime import flow_run
from prefect.states import Completed

from manyfit.flows.jobs.base import Job, redact_option
from manyfit.tasks.abandoned_runs import close_abandoned_runs, watch_flow_run
from manyfit.tasks.connection import API_ERRORS, connect_to_prefect, wait_for_task_runs
from manyfit.tasks.errors import ExecutionError, redact_exceptions
from manyfit.tasks.job_result import JobResult
from manyfit.tasks.publishing import log_summary, wait_for_server
from manyfit.urls import redact_urls
from manyfit.version import __version__

REJECTED_STATE_NAME = "Rejected"

type FlowBody = Callable[[Any], JobResult]


@dataclass
class _FlowCall:
    """The state of one direct call of a flow, which outlives the connection to the server."""

    exit_stack: ExitStack = field(default_factory=ExitStack)
    flow_run_id: UUID | None = None
    last_task_run_id: UUID | None = None
    outcome: JobResult | Exception | None = None


class JobFlow(Flow[..., JobResult]):
    """A flow that starts a local server if necessary, and returns its result if the server dies."""

    def __init__(self, body: FlowBody) -> None:
        super().__init__(_wrap_body(body, None), version=__version__, persist_result=False)
        self._body = body

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call, flow = _FlowCall(), copy(self)
        flow.fn = _wrap_body(self._body, call)
        with connect_to_prefect():
            try:
                with call.exit_stack:
                    return Flow.__call__(flow, *args, **kwargs)
            except (Abort, *API_ERRORS) as error:
                call.flow_run_id = None  # there are no task runs to wait for
                return _recover_outcome(call, error)
            finally:
                if call.flow_run_id:
                    wait_for_task_runs(call.flow_run_id, call.last_task_run_id)
                    close_abandoned_runs()

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters as the server stores them: see `redact_option`."""
        if isinstance(job := parameters.get("job"), Job):
            return {"job": job.model_dump(mode="json")}  # the base class would import FastAPI
        if isinstance(job, Mapping):
            parameters = {"job": {name: redact_option(value) for name, value in job.items()}}
        return super().serialize_parameters(parameters)


def job_flow[Body: FlowBody](body: Body) -> Body:
    """Make `body`, whose one parameter is named `job`, a Prefect flow."""
    return cast(Body, JobFlow(body))


def _wrap_body(body: FlowBody, direct_call: _FlowCall | None) -> Callable[..., Any]:
    """Return the flow's function. Prefect's engine runs deployments without `__call__`."""

    @wraps(body)
    def run_body(job: Job) -> Any:
        call = direct_call or _FlowCall()
        if direct_call:
            call.flow_run_id = UUID(flow_run.id)
            call.exit_stack.enter_context(watch_flow_run(call.flow_run_id))
        try:
            with redact_exceptions():
                call.outcome = result = body(job.restore_credentials())
        except Exception as error:
            call.outcome = error
            call.last_task_run_id = _log_outcome(str(error), logging.ERROR)
            raise
        call.last_task_run_id = _log_outcome("\n".join(result.summary), logging.INFO)
        if result.report.get("promoted", True):
            return result
        return Completed(name=REJECTED_STATE_NAME, message=result.report["promotion"], data=result)

    return run_body


def _log_outcome(text: str, level: int) -> UUID:
    if not wait_for_server():  # Prefect would retry setting the final state for half a minute
        raise Abort("The connection to the Prefect server was lost.")
    return log_summary(redact_urls(text), level)


def _recover_outcome(call: _FlowCall, error: BaseException) -> JobResult:
    """Return the result of the body or raise its exception, after Prefect failed with `error`."""
    if isinstance(call.outcome, JobResult):
        return replace(call.outcome, is_recorded=False)
    if call.outcome:
        raise call.outcome from None
    problem = "was cancelled" if isinstance(error, Abort) else f"did not start: {error}"
    raise ExecutionError(redact_urls(f"the run {problem}.")) from None
