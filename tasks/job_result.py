"""The return value of a flow."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class JobResult:
    """The result of a finished job.

    Attributes
    ----------
    report : dict
        The contents of report.json.
    paths : dict of str to Path
        The output files, under the keys "model", "report", "json" and "predictions".
    summary : list of str
        The main result and the warnings, one sentence each.
    is_recorded : bool
        False if the connection to the Prefect server was lost during the run.
    """

    report: dict[str, Any]
    paths: dict[str, Path]
    summary: list[str]
    is_recorded: bool = True
