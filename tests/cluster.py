"""Real `dask scheduler` and `dask worker` processes on loopback."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from distributed import Client

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class LoopbackCluster:
    """The processes run in `directory`, without the Prefect settings of the client."""

    def __init__(self, directory: Path, workers: int = 0, options: Sequence[str] = ()) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory, self.workers = directory, list[subprocess.Popen[bytes]]()
        scheduler_file = directory / "scheduler.json"
        self.scheduler = self._start_process(
            ["scheduler", "--port", "0", "--scheduler-file", str(scheduler_file), *options]
        )
        while not (scheduler_file.exists() and scheduler_file.read_text().endswith("}")):
            if self.scheduler.poll() is not None:
                raise RuntimeError(f"the scheduler did not start; see {directory / 'log'}")
            time.sleep(0.05)
        self.address: str = json.loads(scheduler_file.read_text())["address"]
        for _ in range(workers):
            self.add_worker()

    def add_worker(
        self, options: Sequence[str] = ("--no-nanny",), environment: Mapping[str, str] | None = None
    ) -> None:
        """Start a worker with one thread."""
        self.workers.append(
            self._start_process(["worker", self.address, "--nthreads", "1", *options], environment)
        )

    def wait_for_workers(self) -> None:
        """Block until every worker has registered."""
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(len(self.workers), timeout=120)

    def kill_workers(self, count: int | None = None) -> None:
        for worker in self.workers[:count]:
            _kill_process_group(worker)
            self.workers.remove(worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill_workers()
        _kill_process_group(self.scheduler)

    def _start_process(
        self, arguments: Sequence[str], environment: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("PREFECT")
        }
        python_path = os.pathsep.join(
            [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
        )
        with (self.directory / "log").open("a") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *LOOPBACK],
                cwd=self.directory,
                env=inherited | {"PYTHONPATH": python_path} | dict(environment or {}),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )


def _kill_process_group(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, 9)  # with its nanny's child, if it has one
    process.wait()
