"""Marking a flow run as Crashed when its process was killed before it could report a state.

A process locks a file named after its flow run, so an unlocked file identifies an abandoned run.
A watchdog process closes such a run at once. If the watchdog was killed too, the next command on
the same MANYFIT_HOME does.
"""

import fcntl
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.settings import get_current_settings
from prefect.states import Crashed

from manyfit.tasks.connection import API_ERRORS
from manyfit.tasks.paths import get_home_directory, is_locked, lock_path
from manyfit.tasks.server import CLIENT_LOCK

# `read` fails when the pipe closes without a line, as it does when the parent is killed. Waiting
# in a shell saves starting a second interpreter for every run.
_WATCHDOG_SCRIPT = 'read -r line || exec "$0" -P -m manyfit.tasks.abandoned_runs'


@contextmanager
def watch_flow_run(flow_run_id: UUID) -> Iterator[None]:
    """Have the flow run marked as Crashed if this process is killed in the block."""
    path = get_home_directory("runs") / str(flow_run_id)
    hidden_path = path.with_name(f".{path.name}")
    settings = get_current_settings().to_environment_variables(exclude_unset=True)
    with (
        lock_path(hidden_path),
        # The watchdog inherits this lock, which keeps a local server running for it.
        lock_path(get_home_directory("server") / CLIENT_LOCK, fcntl.LOCK_SH) as client_lock,
        subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG_SCRIPT, sys.executable],
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[client_lock],
            start_new_session=True,
        ) as watchdog,
    ):
        hidden_path.rename(path)  # so that it is never visible while unlocked
        try:
            yield
        finally:
            watchdog.communicate(b"\n")


def close_abandoned_runs() -> None:
    """Close the runs of exited processes, except those that the current server does not have."""
    for path in get_home_directory("runs").glob("????????-????-????-????-????????????"):
        if not is_locked(path):
            with suppress(*API_ERRORS), get_client(sync_client=True) as client:
                message = "The process exited without reporting a final state."
                crash_unfinished_run(client, UUID(path.name), message)
                path.unlink(missing_ok=True)


def crash_unfinished_run(client: SyncPrefectClient, flow_run_id: UUID, message: str) -> None:
    """Set a flow run and its unfinished task runs to Crashed, unless the run has a final state."""
    state = client.read_flow_run(flow_run_id).state
    if state and state.is_final():
        return
    flow_run_filter = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run_id]))
    for task_run in client.read_task_runs(flow_run_filter=flow_run_filter):
        if not (task_run.state and task_run.state.is_final()):
            client.set_task_run_state(task_run.id, Crashed(message=message), force=True)
    client.set_flow_run_state(flow_run_id, Crashed(message=message), force=True)


if __name__ == "__main__":
    close_abandoned_runs()
