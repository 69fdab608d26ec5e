"""Evaluating one model on each table, and recording its results in a JSON file."""

import argparse
import json
import os
import platform
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.accuracy.protocol import (
    Split,
    compute_error,
    compute_interval_metrics,
    get_metric_name,
    load_index,
    load_split,
)
from benchmarks.case import DATA

RESULTS_DIRECTORY = Path(__file__).parent / "results"

type Results = dict[str, dict[str, Any]]  # by table name


@dataclass(frozen=True)
class Predictor:
    """The prediction functions of a fitted model."""

    predict: Callable[[pd.DataFrame], np.ndarray]  # values or class probabilities
    predict_interval: Callable[[pd.DataFrame], tuple[np.ndarray, np.ndarray]] | None = None


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that select the tables and the results directory."""
    parser.add_argument("tables", nargs="*", help="default: all tables, smallest first")
    parser.add_argument(
        "--data", type=Path, default=DATA / "benchmark", help="directory with index.json"
    )
    parser.add_argument(
        "--results", type=Path, default=RESULTS_DIRECTORY, help="directory of the result files"
    )


def select_tables(arguments: argparse.Namespace, task: str | None = None) -> list[str]:
    """Return the names in `arguments.tables`, or all; only those of `task` if it is given."""
    if not (arguments.data / "index.json").is_file():
        raise SystemExit(f"{arguments.data}: no index.json; set --data or MANYFIT_DATA")
    index = load_index(arguments.data)
    if unknown_names := sorted(set(arguments.tables) - set(index)):
        raise SystemExit(f"tables not in index.json: {', '.join(unknown_names)}")
    names = arguments.tables or sorted(index, key=lambda name: index[name]["rows"])
    return [name for name in names if task in (None, index[name]["task"])]


def get_versions(libraries: Iterable[str]) -> dict[str, str]:
    """Return the versions of Python, of the common libraries and of `libraries`."""
    versions = {"python": platform.python_version()}
    for name in ("numpy", "pandas", "scikit-learn", *libraries):
        for distribution in (name, f"{name}-cpu"):
            with suppress(metadata.PackageNotFoundError):
                versions[distribution] = metadata.version(distribution)
    return versions


def get_cpu_seconds() -> float:
    """Return the user and system CPU time of this process and its terminated children."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def evaluate_model(fit_model: Callable[[Split], Predictor], split: Split) -> dict[str, Any]:
    """Fit a model on `split`, and return its test error, CPU seconds and interval metrics."""
    fit_start = get_cpu_seconds()
    predictor = fit_model(split)
    predict_start = get_cpu_seconds()
    predictions = predictor.predict(split.X_test)
    predict_end = get_cpu_seconds()
    result = {
        "metric": get_metric_name(split),
        "error": compute_error(split, predictions),
        "fit_cpu_seconds": round(predict_start - fit_start, 2),
        "predict_cpu_seconds": round(predict_end - predict_start, 2),
    }
    if predictor.predict_interval:
        lower, upper = predictor.predict_interval(split.X_test)
        result |= compute_interval_metrics(split, predictions, lower, upper)
    return result


def read_results(path: Path) -> Results:
    """Return the content of the result file at `path`, which is empty if it does not exist."""
    return json.loads(path.read_text()) if path.exists() else {}


def write_results(path: Path, results: Results) -> None:
    """Replace the JSON file at `path` atomically."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{path.name}.tmp")
    temporary_path.write_text(json.dumps(results, indent=2, sort_keys=True) + "\n")
    temporary_path.replace(path)


def record_results(
    evaluate: Callable[[Split], dict[str, Any]],
    data_directory: Path,
    table_names: Iterable[str],
    path: Path,
    libraries: Iterable[str],
) -> int:
    """Evaluate each table that has no error in `path` yet. Return 1 if any failed, otherwise 0."""
    versions, exit_code = get_versions(libraries), 0
    for name in table_names:
        if "error" in read_results(path).get(name, {}):
            continue
        try:
            result = evaluate(load_split(data_directory, name))
        except Exception as exception:
            traceback.print_exc()
            result = {"failure": f"{type(exception).__name__}: {exception}"}
            exit_code = 1
        print(path.stem, name, json.dumps(result), flush=True)
        write_results(path, read_results(path) | {name: result | {"versions": versions}})
    return exit_code
