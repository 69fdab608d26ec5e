"""Small inputs for the flows."""

import json

import numpy as np
import pandas as pd

QUICK = ["--members", 4, "--epochs", 30, "--hidden", 16]


def write_sales(path, rows=400):
    """A target with a noise of 0.1. More rows add to the same first ones."""
    numbers = np.random.default_rng(0).normal(size=(rows, 4))
    table = pd.DataFrame({"price": numbers[:, 0], "season": numbers[:, 1]})
    table["shop"] = np.where(numbers[:, 2] > 0, "north", "south")
    table["amount"] = table.price**2 + table.season + (numbers[:, 2] > 0) + 0.1 * numbers[:, 3]
    temporary_path = path.with_suffix(".temporary_path")
    table.round(5).to_csv(temporary_path, index=False)
    return temporary_path.replace(path)


def write_views(directory, rows=120):
    """Two descriptors of items in three classes."""
    random, labels = np.random.default_rng(0), np.arange(rows) % 3
    directory.mkdir(exist_ok=True)
    for name, is_separated in (("shape", labels == 0), ("colour", labels == 1)):
        features = random.normal(size=(rows, 4)) + 2 * is_separated[:, None]
        pd.DataFrame(features).add_prefix("x").to_csv(directory / f"{name}.csv", index=False)
    pd.DataFrame({"label": np.array(list("abc"))[labels]}).to_csv(
        directory / "labels.csv", index=False
    )
    return directory


def read_report(directory):
    return json.loads((directory / "report.json").read_text())
