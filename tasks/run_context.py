"""The resources of a running job: its executor, its result cache and its flow run."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, Protocol, cast
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.client.orchestration import SyncPrefectClient
from prefect.context import FlowRunContext
from prefect.exceptions import Abort, MissingContextError
from prefect.states import Cancelled

from manyfit.parallel import JobCancelled, is_cancelled
from manyfit.tasks.cluster import Cluster
from manyfit.tasks.connection import API_ERRORS
from manyfit.tasks.executor import DaskExecutor
from manyfit.tasks.result_cache import DiskResultCache
from manyfit.tasks.stage_task import stage_task

MONITOR_INTERVAL_SECONDS = 1
MAX_ARTIFACT_PREFIX_LENGTH = 120


class RunOptions(Protocol):
    """The fields of a job that `open_run_context` uses."""

    @property
    def artifact_prefix(self) -> str: ...
    @property
    def cluster(self) -> str | None: ...
    @property
    def fresh(self) -> bool: ...


@dataclass(frozen=True)
class RunContext:
    """The resources of one flow run. Methods receive `executor` and `result_cache`."""

    artifact_prefix: str  # the same in every run of a job
    executor: DaskExecutor
    result_cache: DiskResultCache
    flow_run_id: UUID
    start_time: float = field(default_factory=time.monotonic)

    def make_artifact_key(self, suffix: str) -> str:
        """Return a valid artifact key. Prefect shows the artifacts of one key as a history."""
        text = f"{self.artifact_prefix[:MAX_ARTIFACT_PREFIX_LENGTH]} {suffix}"
        return "-".join(re.findall("[a-z0-9]+", text.lower()))

    def get_statistics(self) -> dict[str, Any]:
        """Return the `run` entry of report.json."""
        return {
            "flow_run_id": str(self.flow_run_id),
            "fitted": self.executor.fitted_count,
            "reused": self.executor.reused_count,
            "workers": len(self.executor.worker_addresses),
            "seconds": round(time.monotonic() - self.start_time, 3),
        }


class _RunMonitor:
    """Publishes progress, and polls for cancellation, which Prefect signals only to its runners."""

    def __init__(self, run: RunContext, client: SyncPrefectClient) -> None:
        self.cancelled, self.stopped = threading.Event(), threading.Event()
        self._run, self._client = run, client
        self._artifact_id: UUID | None = None

    def poll_until_stopped(self) -> None:
        published_status = None
        while not self.stopped.wait(MONITOR_INTERVAL_SECONDS):
            # RuntimeError: the run ended and closed the client while a request waited to retry.
            with suppress(*API_ERRORS, RuntimeError):
                state = self._client.read_flow_run(self._run.flow_run_id).state
                if state and (state.is_cancelling() or state.is_final()):
                    self.cancelled.set()
                status = self._run.executor.progress.latest
                if status != published_status and not self.stopped.is_set():
                    self.publish_progress(status.percent, str(status))
                    published_status = status

    def publish_progress(self, percent: float, description: str) -> None:
        if self._artifact_id is None:
            key = self._run.make_artifact_key("progress")
            self._artifact_id = cast(UUID, create_progress_artifact(percent, key, description))
        else:
            update_progress_artifact(self._artifact_id, percent, description)


@stage_task(name="connect to Dask")
def connect_to_cluster(cluster: Cluster) -> None:
    """Connect to `cluster`, and check the versions of its scheduler and workers."""
    cluster.connect()


@contextmanager
def open_run_context(job: RunOptions) -> Iterator[RunContext]:
    """Connect to the Dask cluster of `job`, and monitor the current flow run.

    Without `job.cluster`, the executor connects when it first has a task that is not cached.

    Parameters
    ----------
    job : RunOptions
        A job, such as a `BagJob`. Its `cluster`, `fresh` and `artifact_prefix` are used.

    Yields
    ------
    RunContext
        Its executor stops its tasks if the flow run is cancelled.
    """
    context = FlowRunContext.get()
    if not (context and context.flow_run):
        raise MissingContextError("open_run_context must be called in a Prefect flow")
    client = cast(SyncPrefectClient, context.client)
    result_cache, cluster = DiskResultCache(job.fresh), Cluster(job.cluster)
    executor = DaskExecutor(cluster, result_cache)
    run = RunContext(job.artifact_prefix, executor, result_cache, context.flow_run.id)
    monitor = _RunMonitor(run, client)
    thread = threading.Thread(
        target=monitor.poll_until_stopped, context=copy_context(), daemon=True
    )
    token = is_cancelled.set(monitor.cancelled.is_set)
    try:
        with closing(cluster):
            thread.start()
            if job.cluster:
                connect_to_cluster(cluster)
            yield run
    except JobCancelled:
        client.set_flow_run_state(run.flow_run_id, Cancelled(), force=True)
        raise Abort("The run was cancelled.") from None
    finally:
        monitor.stopped.set()
        is_cancelled.reset(token)
    thread.join(2 * MONITOR_INTERVAL_SECONDS)
    if not thread.is_alive():
        with suppress(*API_ERRORS):
            monitor.publish_progress(100, "Done")
