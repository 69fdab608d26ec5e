"""The commands that run a flow."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console

from manyfit import flows
from manyfit.flows.commands.options import make_command
from manyfit.flows.importing import pause_garbage_collection, preload_libraries
from manyfit.flows.jobs.base import Job
from manyfit.flows.jobs.file import JOB_CLASS_NAMES, read_job
from manyfit.flows.precompilation import compile_in_background, list_missing_groups
from manyfit.tasks.progress import show_progress
from manyfit.tasks.server import get_idle_timeout, start_local_server
lazy from manyfit.jit import COMPILATION_MESSAGE, announce_compilation


def __getattr__(name: str) -> Callable[..., None]:
    """Generate the command `bag`, `boost`, `compare` or `regions`."""
    if class_name := (JOB_CLASS_NAMES | {"regions": "RegionsJob"}).get(name):
        return make_command(getattr(flows, class_name), run_job)
    raise AttributeError(name)


def run(
    job: Path,
    /,
    *,
    out: Path | None = None,
    seed: int | None = None,
    cluster: str | None = None,
    fresh: Annotated[bool, Parameter(negative=(), show_default=False)] = False,
) -> None:
    """Run the job in a TOML file. Options given here replace the file's.

    Args:
        job: The job file.
        out: Directory for the results.
        seed: Seed of the split and of every member.
        cluster: Address of a Dask scheduler.
        fresh: Ignore the result cache, and recompute everything.
    """
    overrides = {
        "out": out and out.absolute(),
        "seed": seed,
        "cluster": cluster,
        "fresh": fresh or None,
    }
    run_job(read_job(job, {key: value for key, value in overrides.items() if value is not None}))


def run_job(job: Job) -> None:
    """Run the flow of `job` with a progress display, and print its summary."""
    for logger_name in ("HANDLERS_CONSOLE", "INTERNAL"):  # the run's log is in the Prefect UI
        os.environ.setdefault(f"PREFECT_LOGGING_{logger_name}_LEVEL", "CRITICAL")
    logging.raiseExceptions = False  # otherwise each record reports a lost server again
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    print_once, idle_timeout = cache(console.print), get_idle_timeout()
    with start_local_server() as server, ExitStack() as exit_stack:
        with pause_garbage_collection():
            job.preload_input()
            if not job.cluster and (group_names := list_missing_groups(job.command_name)):
                print_once(COMPILATION_MESSAGE)
                exit_stack.enter_context(compile_in_background(group_names))
            preload_libraries()
            flow = getattr(flows, job.flow_name)
        with show_progress(console), announce_compilation(print_once):
            result = flow(job)
        if server:
            server.keep_alive(idle_timeout)
        print(*result.summary, sep="\n")
        if not result.is_recorded:
            console.print(
                "The results are saved, but the run was not recorded: the Prefect server was lost."
            )
        for role, path in result.paths.items():
            if role != "json":
                print(f"{role.capitalize()}: {path}")
