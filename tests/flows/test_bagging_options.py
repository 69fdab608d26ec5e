"""Splits in time order and row weights, through the command."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from manyfit import load
from manyfit.inputs import partitions
from tests.flows.tables import read_report

OUT = Path("manyfit-out")


def make_trend(row_count):
    days = np.arange(row_count)
    y = 100 + days / 2 + np.random.default_rng(0).normal(0, 5, row_count)
    return pd.DataFrame({"date": pd.date_range("2022-01-01", periods=row_count), "y": y})


@pytest.mark.parametrize("name", ["trend.csv", "trend.parquet"])
@pytest.mark.parametrize("large_cells", [100, 10**6])
def test_a_trend_is_tested_on_the_latest_rows_and_continues(
    run_cli, monkeypatch, name, large_cells
):
    monkeypatch.setattr(partitions, "LARGE_CELLS", large_cells)
    table = make_trend(790)
    table[:730].to_csv("trend.csv", index=False)
    table[:730].to_parquet("trend.parquet")
    result = run_cli("bag", name, "--target", "y", "--members", 12)
    assert result.returncode == 0, result.stderr
    report, model = read_report(OUT), load(OUT / "model.manyfit")
    assert report["split"]["method"] == "time" and '"date" orders the rows' in result.stdout
    assert pd.read_csv(OUT / "predictions.csv").row.tolist() == list(range(585, 731))
    assert report["test"]["rmse"] < 7
    assert model.trend_.stop - model.trend_.start == 729  # refitted on all rows
    future = table[730:]
    interval = model.predict_with_interval(future[["date"]], 0.9)
    assert np.abs(interval.prediction - (100 + future.index / 2)).max() < 6
    assert future.y.between(interval.lower, interval.upper).mean() > 0.8


def test_rows_count_by_their_sample_weight_which_is_not_a_feature(run_cli):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=600), "weight": np.tile([9.0, 1.0], 300)})
    table["y"] = table.x + 10 * (table.weight == 1)
    table.to_csv("table.csv", index=False)
    arguments = ("bag", "table.csv", "--target", "y", "--sample-weight", "weight", "--members", 4)
    assert run_cli(*arguments).returncode == 0
    offsets = load(OUT / "model.manyfit").predict(table[["x"]]) - table.x
    assert offsets.mean() == pytest.approx(1, abs=0.4)

    table.assign(weight=-table.weight).to_csv("table.csv", index=False)
    result = run_cli(*arguments)
    assert result.returncode == 2 and "not a valid sample weight" in result.stderr
