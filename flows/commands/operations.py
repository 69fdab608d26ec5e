"""The commands for scheduled retraining and for the Prefect UI."""

import signal
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Annotated
from zoneinfo import available_timezones

from cyclopts import Parameter
from tzlocal import get_localzone_name
lazy from prefect.schedules import Cron, Interval, Schedule
lazy from prefect.settings import get_current_settings

from manyfit.errors import InputError, suggest_choice
from manyfit.tasks.paths import lock_path
from manyfit.tasks.server import LocalServer, start_local_server
from manyfit.urls import redact_urls
lazy from manyfit.flows.jobs.file import read_job
lazy from manyfit.flows.scheduling import ScheduleService, compute_next_run_times, lock_schedule
lazy from manyfit.tasks.abandoned_runs import close_abandoned_runs
lazy from manyfit.tasks.connection import connect_to_prefect
lazy from manyfit.tasks.run_history import LATEST_LINK, RunHistory

MAX_INTERVAL = timedelta(days=3660)


def schedule(
    job: Path,
    /,
    *,
    cron: str | None = None,
    every: float | None = None,
    timezone: str | None = None,
    cluster: str | None = None,
    now: Annotated[bool, Parameter(negative=(), show_default=False)] = False,
) -> None:
    """Run the job in a TOML file on a schedule, until stopped.

    Args:
        job: The job file.
        cron: A cron expression, such as "0 2 * * *".
        every: Seconds between runs, instead of --cron.
        timezone: The time zone of --cron, such as Europe/Paris. By default, this machine's.
        cluster: Address of a Dask scheduler, instead of the one in the file.
        now: Also run once at the start.
    """
    options = read_job(job, {"cluster": cluster} if cluster else {})
    with start_local_server():
        options.check_output_paths()
        timetable, run_times = _parse_schedule(
            cron, every, timezone or get_localzone_name() or "UTC"
        )
        options.read_scheduled_input()
        with lock_schedule(options.out), connect_to_prefect() as server:
            close_abandoned_runs()
            service = ScheduleService(options, job, timetable)
            if now:
                service.create_run()
            name = f"{options.command_name}/{service.deployment_name}"
            print(f"Serving {name}; results are written to {options.out}")
            times = [f"{time:%Y-%m-%d %H:%M:%S %Z}" for time in run_times]
            print("Next runs:", ", ".join(["now"] * now + times))
            with suppress(KeyboardInterrupt):
                _print_ui_address(server)
                service.serve_runs(server, partial(print, flush=True))


def promote(models_directory: Path, run: Path, /) -> None:
    """Make a run of a schedule the latest one: override a rejection, or roll back.

    Args:
        models_directory: The output directory of the schedule.
        run: The name of a run directory in it, such as 2027-01-31T020000Z.
    """
    history = RunHistory(models_directory)
    if not models_directory.is_dir():
        raise InputError(f"{models_directory}: no such directory")
    if run.parent != Path() and run.parent.resolve() != models_directory.resolve():
        raise InputError(f"{run}: not a run in {models_directory}")
    with lock_path(models_directory):
        history.check_run(run.name)
        previous_name = history.get_latest_name()
        history.promote_run(run.name)
    suffix = f" (previously {previous_name})" if previous_name else ""
    print(f"{models_directory / LATEST_LINK} now points to {run.name}{suffix}")


def ui() -> None:
    """Show past runs in the Prefect UI."""
    with start_local_server(), connect_to_prefect() as server, suppress(KeyboardInterrupt):
        close_abandoned_runs()
        _print_ui_address(server)
        while server:
            signal.pause()


def _parse_schedule(
    cron: str | None, every: float | None, timezone: str
) -> tuple[Schedule, list[datetime]]:
    """Return the schedule that the options describe, and its next run times."""
    if (cron is None) == (every is None):
        raise InputError('give either --cron "0 2 * * *" or --every SECONDS')
    if every is not None and not 1 <= every <= MAX_INTERVAL.total_seconds():
        raise InputError(f"--every {every:g}: give from 1 second to {MAX_INTERVAL.days} days")
    if timezone not in available_timezones():
        suggestion = suggest_choice(timezone, sorted(available_timezones()))
        raise InputError(f'unknown time zone "{timezone}"; {suggestion}')
    if every is not None:
        timetable = Interval(timedelta(seconds=every), datetime.now(UTC), timezone)
        return timetable, compute_next_run_times(timetable)
    try:
        timetable = Cron(str(cron), timezone)
    except ValueError:
        raise InputError(
            f'--cron "{cron}": write minute, hour, day, month and weekday, such as "0 2 * * *"'
        ) from None
    with suppress(ValueError):  # raised for a date that does not exist, such as 30 February
        if run_times := compute_next_run_times(timetable):
            return timetable, run_times
    raise InputError(f'--cron "{cron}": it matches no date, so the job would never run')


def _print_ui_address(server: LocalServer | None) -> None:
    print(redact_urls(f"Prefect UI: {get_current_settings().ui_url}"), flush=True)
    if server:
        print(f"Password: {server.password}\nPress Ctrl-C to stop.", flush=True)
