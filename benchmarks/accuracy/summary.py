"""Comparing the recorded results of one model with those of its peers, as Markdown tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy.protocol import HOLDOUT_TABLES, INTERVAL_LEVEL
from benchmarks.accuracy.recording import read_results
from benchmarks.markdown import format_table


def format_summary(path: Path, table_names: Sequence[str] = ()) -> str:
    """Compare the result file at `path` with the others in its directory, on all or some tables."""
    frames = {
        file.stem: read_frame(file, table_names) for file in sorted(path.parent.glob("*.json"))
    }
    results = frames.pop(path.stem, None)
    if results is None or results.empty:
        raise SystemExit(f"{path}: no results; run the benchmark without --summary first")
    peers = {
        name: frame[frame.index.isin(results.index)]
        for name, frame in frames.items()
        if frame.index.isin(results.index).any()
    }
    failures = [
        f"{file.stem} failed on {name}, which is left out: {result['failure']}"
        for file in sorted(path.parent.glob("*.json"))
        for name, result in read_results(file).items()
        if "failure" in result
    ]
    sections = [
        f"Ratios are {path.stem} / peer, on the tables that both have; errors by geometric mean.",
        format_error_ratios(results, peers),
        format_errors(path.stem, results, peers),
        f"The {INTERVAL_LEVEL:.0%} interval. Fifths are of each model's own predictions.",
        format_intervals(path.stem, results, peers),
    ]
    return "\n\n".join(sections + failures)


def read_frame(path: Path, table_names: Sequence[str]) -> pd.DataFrame:
    """Return one row for each table that has a recorded error."""
    records = {
        name: result | {"cpu_seconds": result["fit_cpu_seconds"] + result["predict_cpu_seconds"]}
        for name, result in read_results(path).items()
        if "error" in result and (not table_names or name in table_names)
    }
    return pd.DataFrame.from_dict(records, orient="index")


def format_geometric_mean(ratios: pd.Series) -> str:
    """Return the geometric mean of `ratios`, or "" if there are none."""
    return "" if ratios.empty else f"{np.exp(np.log(ratios).mean()):.3f}"


def format_error_ratios(results: pd.DataFrame, peers: Mapping[str, pd.DataFrame]) -> str:
    """Return one row for each peer."""
    rows = []
    for name, peer in peers.items():
        paired = results.loc[peer.index]
        ratios = paired["error"] / peer["error"]
        is_holdout = ratios.index.isin(HOLDOUT_TABLES)
        subsets = ratios, ratios[~is_holdout], ratios[is_holdout]
        rows.append(
            [
                name,
                f"{len(ratios)} ({is_holdout.sum()})",
                *map(format_geometric_mean, subsets),
                f"{ratios.max():.3f} ({ratios.idxmax()})",
                (ratios < 1).sum(),
                f"{paired['cpu_seconds'].sum() / peer['cpu_seconds'].sum():.2f}x",
            ]
        )
    header = ["peer", "tables (holdout)", "error, all", "tuning", "holdout", "worst table"]
    return format_table([*header, "wins", "total CPU time"], rows)


def format_errors(name: str, results: pd.DataFrame, peers: Mapping[str, pd.DataFrame]) -> str:
    """Return one row for each table, with each model's error and CPU seconds."""
    rows = [
        [
            table + " (holdout)" * (table in HOLDOUT_TABLES),
            metric,
            *(format_error(frame, table) for frame in (results, *peers.values())),
        ]
        for table, metric in results["metric"].items()
    ]
    return format_table(["table", "metric", name, *peers], rows)


def format_error(frame: pd.DataFrame, table: str) -> str:
    """Return the error and the CPU seconds on `table`, or "" if `frame` lacks it."""
    if table not in frame.index:
        return ""
    error, seconds = frame.loc[table, ["error", "cpu_seconds"]]
    return f"{error:{',.0f' if error >= 1000 else '.4g'}} ({seconds:.1f} s)"


def format_intervals(name: str, results: pd.DataFrame, peers: Mapping[str, pd.DataFrame]) -> str:
    """Return one row for each model that has intervals, with means over its regression tables."""
    rows = []
    for model_name, frame in {name: results, **peers}.items():
        if "interval_score" not in frame:
            continue
        regression = frame.dropna(subset="interval_score")
        coverages = np.array(regression["coverage_by_fifth"].tolist())  # (tables, 5)
        ratios = results.loc[regression.index, "interval_score"] / regression["interval_score"]
        rows.append(
            [
                model_name,
                len(regression),
                f"{regression['coverage'].mean():.1%}",
                " / ".join(f"{coverage:.1%}" for coverage in coverages.mean(axis=0)),
                f"{coverages.min(axis=1).mean():.1%}",
                f"{coverages.min():.1%} ({regression.index[coverages.min(axis=1).argmin()]})",
                format_geometric_mean(ratios),
            ]
        )
    header = ["model", "tables", "coverage", "by fifth, ascending", "worst fifth, mean"]
    return format_table([*header, "worst fifth of any table", "interval score ratio"], rows)
