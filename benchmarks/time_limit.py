"""The default bag within HistGradientBoosting's time: `python -m benchmarks.time_limit`.

For each synthetic table, default HistGradientBoosting is timed on all cores, and the bag gets that
time as its `time_limit`. `--unlimited` adds the bag without a limit.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, root_mean_squared_error

import manyfit
from benchmarks.accuracy.tables import load_kernels

FEATURE_COUNT, TEST_ROWS = 20, 100_000

type TableFactory = Callable[[np.random.Generator, int], tuple[NDArray, NDArray]]


def make_smooth_table(random: np.random.Generator, row_count: int) -> tuple[NDArray, NDArray]:
    """Friedman's first problem, with unit noise."""
    X = random.random((row_count, FEATURE_COUNT))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2
    return X, y + 10 * X[:, 3] + 5 * X[:, 4] + random.normal(size=row_count)


def make_step_table(random: np.random.Generator, row_count: int) -> tuple[NDArray, NDArray]:
    """A sum of 40 axis-aligned boxes on skewed features, which favors trees."""
    X = random.lognormal(size=(row_count, FEATURE_COUNT))
    y = random.normal(size=row_count)
    for _ in range(40):
        features = random.choice(FEATURE_COUNT, 3, replace=False)
        y += random.normal() * (X[:, features] > random.lognormal(-0.3, 0.5, 3)).all(axis=1)
    return X, y


def make_binary_table(random: np.random.Generator, row_count: int) -> tuple[NDArray, NDArray]:
    """Noisy labels from products, thresholds and a linear term."""
    X = random.normal(size=(row_count, FEATURE_COUNT))
    logits = X @ random.normal(0, 0.2, FEATURE_COUNT) + X[:, 0] * X[:, 1]
    logits += 1.5 * (X[:, 2] > 0.5) * (X[:, 3] < 0) - np.abs(X[:, 4])
    return X, random.random(row_count) < expit(logits)


TABLES: dict[str, TableFactory] = {
    "smooth": make_smooth_table,
    "steps": make_step_table,
    "binary": make_binary_table,
}


def measure_fit(model: Any, X: NDArray, y: NDArray) -> tuple[float, float]:
    """Return the seconds to fit, and the RMSE or log loss on the first `TEST_ROWS` rows."""
    start_time = time.perf_counter()
    model.fit(X[TEST_ROWS:], y[TEST_ROWS:])
    seconds = time.perf_counter() - start_time
    if y.dtype == bool:
        return seconds, log_loss(y[:TEST_ROWS], model.predict_proba(X[:TEST_ROWS]))
    return seconds, root_mean_squared_error(y[:TEST_ROWS], model.predict(X[:TEST_ROWS]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=TABLES, default=list(TABLES))
    parser.add_argument("--rows", type=int, default=10**6)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unlimited", action="store_true")
    arguments = parser.parse_args()
    load_kernels("default")
    for name in arguments.tables:
        X, y = TABLES[name](np.random.default_rng(arguments.seed), arguments.rows + TEST_ROWS)
        peer, bag = HistGradientBoostingRegressor, manyfit.BaggedRegressor
        if y.dtype == bool:
            peer, bag = HistGradientBoostingClassifier, manyfit.BaggedClassifier
        results = {"HistGradientBoosting": measure_fit(peer(random_state=0), X, y)}
        time_limit = results["HistGradientBoosting"][0]
        results["time limit"] = measure_fit(bag(time_limit=time_limit, random_state=0), X, y)
        if arguments.unlimited:
            results["no limit"] = measure_fit(bag(random_state=0), X, y)
        for label, (seconds, error) in results.items():
            print(f"| {name} | {label} | {seconds:.2f} s | {error:.4f} |", flush=True)


if __name__ == "__main__":
    main()
