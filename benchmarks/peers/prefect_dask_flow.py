"""The paper's recipe as a user would write it with prefect-dask and scikit-learn."""

import os
import warnings
from pathlib import Path

os.environ |= {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
os.environ["PREFECT_HOME"] = str(Path("prefect").absolute())

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from prefect import flow, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect_dask import DaskTaskRunner
from sklearn.neural_network import MLPRegressor

from benchmarks.networks import PAPER

CLUSTER_OPTIONS = {
    "n_workers": os.cpu_count(),
    "threads_per_worker": 1,
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


@task(cache_policy=NO_CACHE)
def fit_member(X: NDArray, y: NDArray, seed: int) -> tuple[MLPRegressor, float]:
    warnings.simplefilter("ignore")
    order = np.random.default_rng(seed).permutation(len(y))
    in_bag, out_of_bag = np.split(order, [round(PAPER.sample_fraction * len(y))])
    network = MLPRegressor(**PAPER.get_parameters() | {"random_state": seed}).fit(
        X[in_bag], y[in_bag]
    )
    return network, float(np.mean((network.predict(X[out_of_bag]) - y[out_of_bag]) ** 2))


@flow(task_runner=DaskTaskRunner(cluster_kwargs=CLUSTER_OPTIONS))
def fit_bag() -> float:
    train, test = (pd.read_csv(f"{name}.csv").to_numpy(np.float32) for name in ("train", "test"))
    futures = [
        fit_member.submit(train[:, :-1], train[:, -1], seed) for seed in range(PAPER.member_count)
    ]
    networks, errors = zip(*(future.result() for future in futures), strict=True)
    create_table_artifact([{"oob_error": error} for error in errors], key="members")
    outputs = [network.predict(test[:, :-1]) for network in networks]
    prediction = np.average(outputs, axis=0, weights=1 / np.array(errors))
    return float(np.mean((prediction - test[:, -1]) ** 2))


if __name__ == "__main__":
    Path("mse").write_text(str(fit_bag()))
