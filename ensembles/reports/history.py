"""The runs of a scheduled job, and the report section that compares a run with earlier ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from manyfit.reports.drift import ColumnProfiles
from manyfit.reports.page import Block, Chart, Report, Section, Series, Table
from manyfit.reports.row_matching import CellHashes

MAX_HISTORY_ENTRIES, MAX_TABLE_ROWS = 1000, 20


@dataclass(frozen=True)
class SplitRows:
    """The training rows or the test rows of a run."""

    keys: NDArray[np.uint64]  # (n_rows,), the hash of each row or of its group
    targets: ArrayLike  # (n_rows,), target values or class labels
    features: pd.DataFrame | None = None  # None unless the input is a table

    def to_table(self, target_name: str) -> pd.DataFrame:
        """Return the features, if there are any, and the targets as the column `target_name`."""
        table = pd.DataFrame() if self.features is None else self.features.copy(deep=False)
        table[target_name] = np.asarray(self.targets)
        return table


@dataclass(frozen=True)
class CandidateRun:
    """A new model, with the data that is needed to compare it with the production model."""

    model: Any
    train: SplitRows
    test: SplitRows
    # Maps a model to its squared error or Brier score on each test row, or raises InputError.
    compute_losses: Callable[[Any], NDArray]
    # True for a split by time: `model` was evaluated, and a refit on all rows is saved.
    is_refitted: bool = False

    @property
    def fitted_rows(self) -> list[SplitRows]:
        """The rows that the saved model was trained on."""
        return [self.train, self.test] if self.is_refitted else [self.train]


@dataclass(frozen=True)
class ProductionRun:
    """The run that `latest` points to. A part that could not be read is None or empty."""

    name: str
    model: Any | None
    summary: dict[str, Any]  # its report.json
    train_keys: NDArray[np.uint64] | None = None
    train_cells: CellHashes | None = None  # only for tables, and absent from older runs


@dataclass(frozen=True)
class PromotionDecision:
    """Whether a candidate replaces the production model, and why."""

    is_promoted: bool
    explanation: str
    profiles: ColumnProfiles  # of the candidate's training data, for the checks of later runs
    column_changes: list[str]


def get_test_error(summary: dict[str, Any]) -> float | None:
    """Return the test MSE or Brier score in the report summary `summary`."""
    metrics = summary.get("test", {})
    error: float | None = metrics.get("mse", metrics.get("brier"))
    return error


def add_run_history(
    report: Report, run_name: str, decision: PromotionDecision, entries: list[dict[str, Any]]
) -> Report:
    """Return `report` with `decision`, and with this run appended to the history `entries`."""
    entry = {
        "run": run_name,
        "error": get_test_error(report.summary),
        "promoted": decision.is_promoted,
        **report.summary.get("decomposition", {}),
    }
    entries = [*entries, entry][-MAX_HISTORY_ENTRIES:]
    summary = {
        "promoted": decision.is_promoted,
        "promotion": decision.explanation,
        "history": entries,
        "column_changes": decision.column_changes,
        "profile": decision.profiles,
    }
    metric = "MSE" if "mse" in report.summary["test"] else "Brier score"
    page = replace(
        report.page,
        finding=[*report.page.finding, decision.explanation],
        warnings=[*report.page.warnings, *decision.column_changes],
        sections=[Section("Run history", _build_blocks(entries, metric)), *report.page.sections],
    )
    return Report(report.summary | summary, page)


def _build_blocks(entries: list[dict[str, Any]], metric: str) -> list[Block]:
    labels = {"error": f"Test {metric}", "squared_bias": "Squared bias", "variance": "Variance"}
    series = [Series(label, [entry.get(key) for entry in entries]) for key, label in labels.items()]
    series[1] = replace(series[1], style="dashed")  # it nearly coincides with the error
    rows = [
        [entry["run"], *map(entry.get, labels), "yes" if entry["promoted"] else "no"]
        for entry in reversed(entries[-MAX_TABLE_ROWS:])
    ]
    return [
        Chart("Error, bias and variance by run", range(1, len(entries) + 1), series, "Run", metric),
        Table(
            ["Run", *labels.values(), "Promoted"],
            rows,
            "The most recent runs, each evaluated on its own test rows.",
            artifact="history",
        ),
    ]
