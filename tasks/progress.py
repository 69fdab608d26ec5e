"""The progress of a job. It is published as log records, which the command line displays."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
)

PRINT_INTERVAL_SECONDS = 3  # between lines, when the output is not a terminal
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProgressStatus:
    """The number of completed items of one `MapSpec` name."""

    name: str = "task"
    completed: int = 0
    total: int = 0

    @property
    def percent(self) -> float:
        return 100 * self.completed / max(self.total, 1)

    @property
    def plural_name(self) -> str:
        return re.sub("(?<=[sxh])$", "e", re.sub("(?<=r)y$", "ie", self.name)) + "s"

    def __str__(self) -> str:
        return f"{self.plural_name}: {self.completed:,} of {self.total:,}"


@dataclass
class ProgressTracker:
    """Counts the completed and the expected items of each name."""

    latest: ProgressStatus = field(default_factory=ProgressStatus)
    _statuses: dict[str, ProgressStatus] = field(default_factory=dict)

    def add_items(self, name: str, *, total: int = 0, completed: int = 0) -> None:
        """Increase the counts of `name`, and log its status."""
        previous = self._statuses.get(name, ProgressStatus(name))
        status = ProgressStatus(name, previous.completed + completed, previous.total + total)
        self.latest = self._statuses[name] = status
        if status.total:
            logger.debug("%s", status, extra={"status": status})


class _ProgressHandler(logging.Handler):
    """Shows each status as a bar on a terminal, and otherwise as an occasional line."""

    def __init__(self, display: Progress) -> None:
        super().__init__()
        self._display = display
        self._task_ids: dict[str, TaskID] = {}
        self._next_print_time = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        status: ProgressStatus = vars(record)["status"]
        if status.name not in self._task_ids:
            self._task_ids[status.name] = self._display.add_task(status.plural_name)
        task_id = self._task_ids[status.name]
        self._display.update(task_id, completed=status.completed, total=status.total)
        if self._display.disable and status.completed and time.monotonic() > self._next_print_time:
            self._next_print_time = time.monotonic() + PRINT_INTERVAL_SECONDS
            self._display.console.print(str(status))


@contextmanager
def show_progress(console: Console) -> Iterator[None]:
    """Display on `console` the progress of the jobs that run in the block."""
    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    logger.addHandler(handler := _ProgressHandler(display))
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    try:
        with display if console.is_terminal else nullcontext():
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
        logger.propagate = True
