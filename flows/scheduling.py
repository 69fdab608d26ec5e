"""Serving a job as a Prefect deployment.

Prefect's `Runner` is not used, for two reasons. It exits after three failed polls, and it prevents
overlapping runs with a concurrency lease, whose loss in a server restart kills the running job.
"""

import asyncio
import fcntl
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import cast
from uuid import UUID, uuid4

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.responses import SetStateStatus
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Schedule
from prefect.server.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Pending, State
from prefect.types.entrypoint import EntrypointType

from manyfit import flows
from manyfit.atomic import write_atomically
from manyfit.errors import InputError
from manyfit.flows.jobs.base import SIGNED_URLS_VARIABLE, TrainingJob
from manyfit.tasks.abandoned_runs import crash_unfinished_run
from manyfit.tasks.connection import API_ERRORS, is_server_reachable
from manyfit.tasks.paths import get_home_directory, lock_path
from manyfit.tasks.server import LocalServer

POLL_INTERVAL_SECONDS, STOP_TIMEOUT_SECONDS = 1, 20
LOCK_FILE = ".schedule-lock"  # modified at every successful poll, for health checks


@dataclass(frozen=True)
class _RunProcess:
    flow_run_id: UUID
    process: subprocess.Popen[bytes]


class ScheduleService:
    """Registers the deployment of a job, and executes its runs one at a time in subprocesses."""

    def __init__(self, job: TrainingJob, job_file: Path, schedule: Schedule) -> None:
        self.deployment_name = _make_deployment_name(job_file)
        self._job, self._schedule = job, schedule
        self._deployment_id = self._register_deployment()
        self._active: _RunProcess | None = None
        states = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
        unfinished = FlowRunFilter.model_validate(
            {"deployment_id": {"any_": [self._deployment_id]}, "state": states}
        )
        with get_client(sync_client=True) as client:
            for run in client.read_flow_runs(flow_run_filter=unfinished):
                crash_unfinished_run(client, run.id, "`manyfit schedule` was killed.")

    def create_run(self) -> None:
        """Create a run that is due now."""
        with get_client(sync_client=True) as client:
            client.create_flow_run_from_deployment(self._deployment_id)

    def serve_runs(self, local_server: LocalServer | None, log: Callable[[str], None]) -> None:
        """Poll for due runs until interrupted, reconnecting whenever the server is unavailable."""
        is_connected = True
        with get_client(sync_client=True) as client:
            try:
                while True:
                    try:
                        if not is_connected:
                            self._restore_connection(client, local_server)
                            is_connected = True
                            log("Reconnected to the Prefect server.")
                        self._poll_runs(client)
                    except API_ERRORS as error:
                        if is_connected:
                            log(f"Lost the Prefect server ({type(error).__name__}); reconnecting.")
                        is_connected = False
                    time.sleep(POLL_INTERVAL_SECONDS)
            finally:
                self._shut_down(client)

    def _register_deployment(self) -> UUID:
        deployment = getattr(flows, self._job.flow_name).to_deployment(
            self.deployment_name,
            schedules=[self._schedule],
            paused=False,  # it was paused when the previous service stopped
            parameters={"job": self._job.model_dump(mode="json", exclude_none=True)},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        return cast(UUID, deployment.apply())

    def _restore_connection(
        self, client: SyncPrefectClient, local_server: LocalServer | None
    ) -> None:
        if local_server:
            local_server.restart_if_stopped()
        try:
            client.read_deployment(self._deployment_id)
        except ObjectNotFound:  # the server has a new database
            self._deployment_id = self._register_deployment()

    def _poll_runs(self, client: SyncPrefectClient) -> None:
        if self._active and (exit_status := self._active.process.poll()) is not None:
            message = f"The process exited with status {exit_status} and reported no final state."
            with suppress(ObjectNotFound):
                crash_unfinished_run(client, self._active.flow_run_id, message)
            self._active = None
        for run in client.get_scheduled_flow_runs_for_deployments(
            [self._deployment_id], scheduled_before=datetime.now(UTC)
        ):
            if self._active:  # so that runs neither overlap nor accumulate
                client.set_flow_run_state(run.id, Cancelled(message="Another run is in progress."))
            elif client.set_flow_run_state(run.id, Pending()).status == SetStateStatus.ACCEPT:
                self._active = _RunProcess(run.id, self._start_process(run.id))
        with suppress(OSError):
            os.utime(self._job.out / LOCK_FILE)

    def _start_process(self, flow_run_id: UUID) -> subprocess.Popen[bytes]:
        environment = os.environ | get_current_settings().to_environment_variables(
            exclude_unset=True
        )
        if signed_urls := self._job.get_signed_urls():  # the server has only the redacted URLs
            environment[SIGNED_URLS_VARIABLE] = json.dumps(signed_urls)
        command = [sys.executable, "-P", "-m", "prefect.engine", str(flow_run_id)]
        return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL)

    def _shut_down(self, client: SyncPrefectClient) -> None:
        """Cancel the active run, and pause the schedule so that no runs accumulate."""
        if self._active:
            self._active.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._active.process.wait(STOP_TIMEOUT_SECONDS)
            self._active.process.kill()
        if not is_server_reachable():
            return
        with suppress(*API_ERRORS):
            client.pause_deployment(self._deployment_id)
            if self._active:
                state = client.read_flow_run(self._active.flow_run_id).state
                if not (state and (state.is_completed() or state.is_failed())):
                    cancelled: State = Cancelled(message="`manyfit schedule` was stopped.")
                    client.set_flow_run_state(self._active.flow_run_id, cancelled, force=True)


@contextmanager
def lock_schedule(output_directory: Path) -> Iterator[None]:
    """Raise `InputError` if another `manyfit schedule` writes to `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as exit_stack:
        try:
            mode = fcntl.LOCK_EX | fcntl.LOCK_NB
            exit_stack.enter_context(lock_path(output_directory / LOCK_FILE, mode))
        except BlockingIOError:
            raise InputError(
                f"{output_directory}: another `manyfit schedule` already writes here"
            ) from None
        yield


def compute_next_run_times(schedule: Schedule, count: int = 3) -> list[datetime]:
    """Return up to `count` run times, computed by the code that the server's scheduler uses."""
    rule: CronSchedule | IntervalSchedule
    if schedule.cron:
        rule = CronSchedule(cron=schedule.cron, timezone=schedule.timezone)
    else:
        names = ("interval", "anchor_date", "timezone")
        rule = IntervalSchedule.model_validate({name: getattr(schedule, name) for name in names})
    return list(asyncio.run(rule.get_dates(count)))


def _make_deployment_name(job_file: Path) -> str:
    """Return a name that is specific to the path of `job_file` and to this MANYFIT_HOME.

    A host name would not do, as it changes when a container is replaced. The file itself is not
    resolved, because in Kubernetes it is a link whose target changes.
    """
    directory = get_home_directory("schedules")
    id_path = directory / "installation-id"
    with lock_path(directory):
        if not id_path.exists():
            with write_atomically(id_path) as temporary_path:
                temporary_path.write_text(uuid4().hex)
    digest = sha256(id_path.read_bytes() + bytes(job_file.parent.resolve() / job_file.name))
    stem = "".join(character if character.isalnum() else "-" for character in job_file.stem)
    return f"{stem}-{digest.hexdigest()[:8]}"
