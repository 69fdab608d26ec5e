"""Timing manyfit or one peer on one case, in a process of its own."""

import os
import pickle
import resource
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.case import Case

# A repeatable workload runs until either limit is reached, and its best time counts.
MAX_REPEATS, MAX_TOTAL_SECONDS = 5, 6
POLL_INTERVAL_SECONDS = 0.2
REQUEST_FILE, RESULT_FILE = ".request", ".result"


@dataclass(frozen=True)
class MeasurementRequest:
    """What to time."""

    module_name: str
    case_index: int  # in the module's `CASES`
    size: int
    max_repeats: int
    peer: str | None = None  # None for manyfit


@dataclass(frozen=True)
class Measurement:
    """The result of a workload."""

    seconds: float
    error: float | None
    peak_bytes: int  # resident memory of the process and its children together


@dataclass(frozen=True)
class MissingLibrary:
    """The result of a peer that is not installed."""

    name: str | None


def measure_in_subprocess(request: MeasurementRequest) -> Measurement | MissingLibrary | None:
    """Return the result of `request`, or None if its process fails, which prints the traceback."""
    with TemporaryDirectory() as directory:
        Path(directory, REQUEST_FILE).write_bytes(pickle.dumps(request))
        variables = {"MANYFIT_HOME": f"{directory}/.home", "PYTHONPATH": os.pathsep.join(sys.path)}
        process = psutil.Popen(
            [sys.executable, "-c", f"from {__name__} import run_request; run_request()"],
            cwd=directory,
            env=os.environ | variables,
            stdout=subprocess.DEVNULL,
        )
        peak_bytes = 0
        while process.poll() is None:
            with suppress(psutil.Error):
                processes = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(item.memory_info().rss for item in processes))
                process.wait(POLL_INTERVAL_SECONDS)
        if not (result_path := Path(directory, RESULT_FILE)).exists():
            return None
        result = pickle.loads(result_path.read_bytes())
    if isinstance(result, MissingLibrary):
        return result
    return Measurement(result.seconds, result.error, max(peak_bytes, result.peak_bytes))


def run_request() -> None:
    """Run the request in the working directory. This is the entry point of the subprocess."""
    request, result_path = pickle.loads(Path(REQUEST_FILE).read_bytes()), Path.cwd() / RESULT_FILE
    result: Measurement | MissingLibrary
    try:
        result = time_workload(request)
    except ModuleNotFoundError as error:
        if request.peer is None or (error.name or "").startswith(("manyfit", "benchmarks")):
            raise
        result = MissingLibrary(error.name)
    result_path.write_bytes(pickle.dumps(result))


def time_workload(request: MeasurementRequest) -> Measurement:
    """Set up the workload, and return its best time."""
    inherited_bytes = get_peak_bytes()  # Linux starts from the peak of the parent process
    case: Case = import_module(request.module_name).CASES[request.case_index]
    workload = (case.peers[request.peer] if request.peer else case.setup)(request.size)
    max_repeats = request.max_repeats if case.is_repeatable else 1
    durations: list[float] = []
    while len(durations) < max_repeats and sum(durations) < MAX_TOTAL_SECONDS:
        start = time.perf_counter()
        error = workload()
        durations.append(time.perf_counter() - start)
    peak_bytes = get_peak_bytes() if get_peak_bytes() > inherited_bytes else 0
    return Measurement(min(durations), None if error is None else float(error), peak_bytes)


def get_peak_bytes() -> int:
    """Return the peak resident memory of this process."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
