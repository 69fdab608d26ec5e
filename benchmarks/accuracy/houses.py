"""Draper and Baek's experiment on the houses: `python -m benchmarks.accuracy.houses`.

It fits 40 networks with 500 test rows, with and without replacement, weighted and uniform. Then it
cross-validates the recipe "nets" and two peers, in five folds grouped by image.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import GroupKFold

from benchmarks.regions import HOUSES_DIRECTORY, SUN_AZIMUTH
from manyfit import BaggedRegressor
from manyfit.flows import BagJob, RegionsJob, bag, score_regions
from manyfit.inputs.labeled_table import read_labeled_table
from manyfit.tasks.server import start_local_server

FOLD_COUNT = 5


def run_experiment(path: Path, bootstrap: bool, output_directory: Path) -> dict[str, float]:
    """Return the figures of `manyfit bag PATH --target iou --recipe paper --test-size 500`."""
    job = BagJob(
        data=path,
        target="iou",
        recipe="paper",
        test_size=500,
        bootstrap=bootstrap,
        out=output_directory,
    )
    report = bag(job).report
    decomposition, error = report["decomposition"], report["test"]["mse"]
    return {
        "members": decomposition["member_error"],
        "bags of 15": np.mean(report["random_bags"]["errors"]),
        "all 40": error,
        "decrease, %": 100 * (1 - error / decomposition["member_error"]),
        "all 40, uniform": decomposition["squared_bias"],  # the error of the unweighted mean
        "variance": decomposition["variance"],
    }


def cross_validate_by_image(path: Path) -> pd.Series:
    """Return the mean test MSE of the recipe "nets" and of its peers."""
    table = read_labeled_table(path, "iou", group="image")
    X, X_one_hot, y = table.X, pd.get_dummies(table.X), table.y
    assert table.groups is not None
    peers = {
        "HistGradientBoosting": HistGradientBoostingRegressor(random_state=0),
        "RandomForest": RandomForestRegressor(n_jobs=-1, random_state=0),
    }
    errors = []
    for train, test in GroupKFold(FOLD_COUNT).split(X, groups=table.groups):
        model = BaggedRegressor(recipe="nets", random_state=0)
        model.fit(X.iloc[train], y[train], groups=table.groups[train])
        predictions = {"manyfit": model.predict(X.iloc[test])} | {
            name: peer.fit(X_one_hot.iloc[train], y[train]).predict(X_one_hot.iloc[test])
            for name, peer in peers.items()
        }
        errors.append(
            {name: mean_squared_error(y[test], values) for name, values in predictions.items()}
        )
    return pd.DataFrame(errors).mean()


def main(directory: Path) -> None:
    paths = {
        "manyfit's features": directory / "regions.csv",
        "the data set's features": HOUSES_DIRECTORY / "features.csv",
    }
    score_regions(
        RegionsJob(
            images=HOUSES_DIRECTORY / "images",
            hypotheses=HOUSES_DIRECTORY / "hypotheses.json",
            truth=HOUSES_DIRECTORY / "truth.json",
            sun_azimuth=SUN_AZIMUTH,
            out=paths["manyfit's features"],
        )
    )
    experiments = {
        (name, f"{bootstrap=}"): run_experiment(path, bootstrap, directory / "out")
        for name, path in paths.items()
        for bootstrap in (False, True)
    }
    print(pd.DataFrame(experiments).round(5).to_string(), end="\n\n")
    errors = {name: cross_validate_by_image(path) for name, path in paths.items()}
    print(pd.DataFrame(errors).round(4))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory, start_local_server():
        main(Path(temporary_directory))
