"""The output directory of a scheduled job: one directory for each run, and the link `latest`."""

import json
import re
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from manyfit.atomic import write_atomically
from manyfit.errors import InputError, suggest_choice
from manyfit.reports.history import ProductionRun, SplitRows
from manyfit.reports.row_matching import CellHashes
from manyfit.serialization.file import load
from manyfit.tasks.paths import OUTPUT_FILENAMES

LATEST_LINK = "latest"
ROW_KEYS_FILE, CELL_HASHES_FILE = "trained-rows.npy", "trained-cells.npz"
_RUN_NAME = re.compile(r"\d{4}-\d\d-\d\dT\d{6}Z")
_READ_ERRORS = (OSError, ValueError, EOFError, KeyError, BadZipFile)


@dataclass(frozen=True)
class RunHistory:
    """The runs in `directory`. A caller that modifies them must hold the directory's lock."""

    directory: Path

    def make_run_name(self) -> str:
        """Return an unused name: the time in UTC, which sorts correctly across clock changes."""
        while (self.directory / (name := f"{datetime.now(UTC):%Y-%m-%dT%H%M%SZ}")).exists():
            time.sleep(0.1)
        return name

    def list_run_names(self) -> list[str]:
        """Return the names of the runs, oldest first."""
        paths = self.directory.glob(f"*/{OUTPUT_FILENAMES['model']}")
        return sorted(path.parent.name for path in paths if _RUN_NAME.fullmatch(path.parent.name))

    def get_latest_name(self) -> str | None:
        """Return the name of the run that `latest` points to, if there is one."""
        link = self.directory / LATEST_LINK
        return link.resolve().name if link.is_dir() else None

    def load_production_run(self) -> ProductionRun | None:
        """Load the run that `latest` points to. A part that is missing or corrupt is None."""
        if (name := self.get_latest_name()) is None:
            return None
        run_directory = (self.directory / LATEST_LINK).resolve()
        model = row_keys = cell_hashes = None
        with suppress(*_READ_ERRORS):
            model = load(run_directory / OUTPUT_FILENAMES["model"])
        with suppress(*_READ_ERRORS):
            row_keys = np.load(run_directory / ROW_KEYS_FILE)
        with suppress(*_READ_ERRORS), np.load(run_directory / CELL_HASHES_FILE) as arrays:
            cell_hashes = CellHashes(arrays["columns"].tolist(), arrays["values"])
        return ProductionRun(name, model, _read_summary(run_directory), row_keys, cell_hashes)

    def read_entries(self) -> list[dict[str, Any]]:
        """Return the `history` of the newest report, which also covers deleted runs."""
        names = reversed(self.list_run_names())
        histories = (_read_summary(self.directory / name).get("history") for name in names)
        return next(filter(None, histories), [])

    def add_run(self, source: Path, name: str, splits: list[SplitRows], target_name: str) -> None:
        """Record the training rows `splits` in the directory `source`, and rename it to `name`."""
        np.save(source / ROW_KEYS_FILE, np.unique(np.concatenate([rows.keys for rows in splits])))
        if splits[0].features is not None:
            hashes = CellHashes.from_table(pd.concat(rows.to_table(target_name) for rows in splits))
            np.savez(source / CELL_HASHES_FILE, columns=hashes.columns, values=hashes.values)
        source.rename(self.directory / name)

    def promote_run(self, name: str) -> None:
        """Point `latest` to the run `name`, atomically."""
        with write_atomically(self.directory / LATEST_LINK, durable=False) as link:
            link.symlink_to(name)

    def check_run(self, name: str) -> None:
        """Raise `InputError` unless the run `name` exists and its model loads."""
        names = self.list_run_names()
        if not names:
            raise InputError(f"{self.directory}: no runs; give the `out` directory of a schedule")
        if name not in names:
            suggestion = suggest_choice(name, reversed(names))
            raise InputError(f'{self.directory}: no run "{name}"; {suggestion}')
        load(self.directory / name / OUTPUT_FILENAMES["model"])

    def delete_old_runs(self, keep_count: int) -> None:
        """Delete all runs except the newest `keep_count` and the one that `latest` points to."""
        for name in self.list_run_names()[:-keep_count]:
            if name != self.get_latest_name():
                shutil.rmtree(self.directory / name)


def _read_summary(run_directory: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((run_directory / OUTPUT_FILENAMES["json"]).read_bytes()))
    except OSError, TypeError, ValueError:
        return {}
