"""The decorator that defines a flow's stages as Prefect tasks."""

from collections.abc import Callable
from typing import Any, cast

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.utilities.annotations import opaque

from manyfit.parallel import raise_if_cancelled
from manyfit.tasks.errors import ServiceError, redact_exceptions

RETRY_DELAYS_SECONDS = [5.0, 30.0, 120.0]
TRANSIENT_ERRORS = (ServiceError, OSError, MemoryError)
_PREFECT_CALL_OPTIONS = {"return_state", "wait_for"}


class StageTask[**Parameters, Result](Task[Parameters, Result]):
    """A Prefect task that marks its arguments `opaque` when it is called.

    Prefect otherwise visits every element of every nested list, dict and dataclass, twice.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise_if_cancelled()
        # If the first task started this worker, its connection would hold that task's context, and
        # so its arguments and result, until the end of the flow run.
        EventsWorker.instance()
        for name in kwargs.keys() - _PREFECT_CALL_OPTIONS:
            kwargs[name] = opaque(kwargs[name])
        return super().__call__(*map(opaque, args), **kwargs)


def stage_task[Function: Callable[..., Any]](
    *, name: str, **options: Any
) -> Callable[[Function], Function]:
    """Return a decorator that makes a function a Prefect task for large in-memory arguments.

    The task does not hash, traverse or retain its arguments, and does not persist its result. In
    deployment runs it retries `TRANSIENT_ERRORS` after `RETRY_DELAYS_SECONDS`.

    Parameters
    ----------
    name : str
        The name of the task and, unless `task_run_name` is given, of its runs.
    **options
        Other arguments of `prefect.task`, such as ``task_run_name="descriptor {name}"``.

    Examples
    --------
    >>> @stage_task(name="count rows")
    ... def count_rows(rows):
    ...     return len(rows)
    >>> count_rows.name, count_rows.fn([1, 2])
    ('count rows', 2)
    """
    defaults: dict[str, Any] = {
        "task_run_name": name,
        "cache_policy": NO_CACHE,
        "persist_result": False,
        "cache_result_in_memory": False,
        "retries": len(RETRY_DELAYS_SECONDS),
        "retry_delay_seconds": RETRY_DELAYS_SECONDS,
        "retry_condition_fn": _should_retry,
    }

    def create_task(function: Function) -> Function:
        redacting_function = redact_exceptions()(function)  # Prefect stores a task's exception
        return cast(Function, StageTask(redacting_function, name=name, **defaults | options))

    return create_task


def is_deployment_run() -> bool:
    """Return whether the current flow run belongs to a deployment, as a scheduled run does."""
    context = FlowRunContext.get()
    return bool(context and context.flow_run and context.flow_run.deployment_id)


def _should_retry(task: Task[..., Any], task_run: TaskRun, state: State[Any]) -> bool:
    return isinstance(state.data, TRANSIENT_ERRORS) and is_deployment_run()
