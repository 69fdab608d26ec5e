"""Running commands and loopback clusters for the benchmarks."""

import atexit
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.case import Interface, Workload
lazy from tests.cluster import LoopbackCluster

MANYFIT = str(Path(sys.executable).with_name("manyfit"))


def run_command(arguments: Sequence[object]) -> None:
    """Run a command silently. If it fails, raise an error with its stderr."""
    result = subprocess.run(
        list(map(str, arguments)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    if result.returncode:
        raise RuntimeError(f"{arguments} exited with {result.returncode}:\n{result.stderr}")


def start_cluster(worker_count: int = 2) -> str:
    """Return the address of a cluster of one-thread workers, which stops with this process."""
    cluster = LoopbackCluster(Path("cluster").absolute(), worker_count)
    atexit.register(cluster.__exit__)
    cluster.wait_for_workers()
    return cluster.address


def build_command(arguments: Sequence[object], interface: Interface) -> list[object]:
    """Return the `manyfit` command line. For the interface "cluster", start a cluster first."""
    options = ["--cluster", start_cluster()] if interface == "cluster" else []
    return [MANYFIT, *arguments, *options]


def read_test_metrics() -> dict[str, Any]:
    """Return `test` of the report in the default output directory."""
    return json.loads(Path("manyfit-out/report.json").read_text())["test"]


def prepare_classification_command(arguments: Sequence[object], interface: Interface) -> Workload:
    """Run a `manyfit` command, and return its test error rate."""
    command = build_command(arguments, interface)

    def run_and_score() -> float:
        run_command(command)
        return 1 - read_test_metrics()["accuracy"]

    return run_and_score
