"""The low-rank solver of boosted SVMs: `python -m benchmarks.low_rank COMMAND`.

accuracy  test accuracy and CPU time of both solvers, on one core
peers     the same for scikit-learn's Nystroem with linear models, on the same kernels
job       wall-clock time, accuracy and peak memory of `manyfit boost` on synthetic items

Each combination of the listed values of --items, --centers and --workers prints one line.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from subprocess import DEVNULL
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import psutil
from numpy.typing import NDArray
lazy from distributed import LocalCluster
lazy from sklearn.base import clone
lazy from sklearn.compose import make_column_transformer
lazy from sklearn.kernel_approximation import Nystroem
lazy from sklearn.linear_model import RidgeClassifier
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.svm import LinearSVC

from benchmarks.case import DATA
from manyfit import BoostedSVMClassifier
from manyfit.parallel import limit_blas_threads

DATASET_NAMES = ("letter", "mfeat", "synthetic")
TEST_ITEM_COUNT = 10_000  # of the synthetic data
WARM_UP_ITEM_COUNT = 700


@dataclass(frozen=True)
class Dataset:
    """Shuffled items, of which the first `train_count` are for training."""

    name: str
    X: NDArray
    y: NDArray
    views: dict[str, slice]
    train_count: int


def generate_dataset(train_count: int) -> Dataset:
    """Ten classes of four Gaussian clusters each, in three descriptors of 16 columns."""
    rng = np.random.default_rng(0)
    centers = 0.6 * rng.standard_normal((40, 48), np.float32)
    # The test items are drawn first, so that they are the same for every `train_count`.
    tables, labels = [], []
    for count in (TEST_ITEM_COUNT, train_count):
        clusters = rng.integers(40, size=count)
        tables.insert(0, centers[clusters] + rng.standard_normal((count, 48), np.float32))
        labels.insert(0, clusters % 10)
    views = {name: slice(16 * index, 16 * index + 16) for index, name in enumerate("abc")}
    return Dataset("synthetic", np.vstack(tables), np.concatenate(labels), views, train_count)


def load_dataset(name: str, item_count: int) -> Dataset:
    """Return at most `item_count` training items. Real data is standardized, with 20% held out."""
    if name == "synthetic":
        return generate_dataset(item_count)
    if name == "letter":
        table = pd.read_csv(DATA / "tables/letter/letter.csv")
        labels = table.pop("letter")
        tables = {
            "box": table.iloc[:, :5],
            "moments": table.iloc[:, 5:12],
            "edges": table.iloc[:, 12:],
        }
    else:
        tables = {path.stem: pd.read_csv(path) for path in sorted((DATA / name).glob("*.csv"))}
        labels = tables.pop("labels").iloc[:, -1]
    bounds = np.cumsum([0, *(table.shape[1] for table in tables.values())]).tolist()
    views = {key: slice(*bounds[index : index + 2]) for index, key in enumerate(tables)}
    test_count = len(labels) // 5
    train_count = min(item_count, len(labels) - test_count)
    rows = np.random.default_rng(0).permutation(len(labels))[-train_count - test_count :]
    X = np.hstack(list(tables.values()))[rows].astype(np.float32)
    X = (X - X[:train_count].mean(axis=0)) / X[:train_count].std(axis=0)
    return Dataset(name, X, labels.to_numpy()[rows], views, train_count)


def measure_model(label: str, model: Any, data: Dataset) -> None:
    """Print the CPU time of `fit`, and the test accuracy."""
    count = data.train_count
    with limit_blas_threads():
        if isinstance(model, BoostedSVMClassifier):  # loads the compiled kernels
            clone(model).fit(data.X[:WARM_UP_ITEM_COUNT], data.y[:WARM_UP_ITEM_COUNT])
        start_time = time.process_time()
        model.fit(data.X[:count], data.y[:count])
        seconds = time.process_time() - start_time
        accuracy = model.score(data.X[count:], data.y[count:])
    print(f"{data.name}, {count:,} items, {label}: {accuracy:.2%}, {seconds:.1f} CPU s", flush=True)


def measure_solvers(data: Dataset, center_counts: Sequence[int], rule: str) -> None:
    """Measure the low-rank solver at each of `center_counts`. The count 0 is the exact solver."""
    for count in center_counts:
        options = {"solver": "nystroem", "n_centers": count} if count else {"solver": "exact"}
        model = BoostedSVMClassifier(data.views, rule=rule, n_jobs=1, **options)
        measure_model(f"{rule}, {f'{count:,} centers' if count else 'exact'}", model, data)


def measure_peers(data: Dataset, center_counts: Sequence[int], names: Sequence[str]) -> None:
    """Measure linear models, each fitted once, on the Nystroem features of all views."""
    for count in filter(None, center_counts):
        # The mean squared distance between two rows is twice the total variance.
        transformers = [
            (Nystroem(gamma=0.5 / variance, n_components=count, random_state=0), columns)
            for columns in data.views.values()
            for variance in [float(data.X[: data.train_count, columns].var(axis=0).sum())]
        ]
        classifiers = {
            "ridge": [RidgeClassifier(alpha=alpha) for alpha in (0.001, 0.01, 0.1, 1, 10)],
            "svc": [LinearSVC(C=1), LinearSVC(C=10)],
        }
        for classifier in (classifier for name in names for classifier in classifiers[name]):
            model = make_pipeline(make_column_transformer(*transformers), classifier)
            measure_model(f"Nystroem({count}) and {classifier}", model, data)


def write_tables(data: Dataset, rows: slice, directory: Path) -> Path:
    """Write `rows` of `data` as an input directory of `manyfit boost`."""
    directory.mkdir()
    for name, columns in data.views.items():
        table = pd.DataFrame(data.X[rows, columns]).add_prefix(name)
        table.to_parquet(directory / f"{name}.parquet")
    pd.DataFrame({"label": data.y[rows]}).to_csv(directory / "labels.csv", index=False)
    return directory


def measure_job(item_count: int, center_count: int, worker_count: int, memory_limit: str) -> None:
    """Run `manyfit boost` on single-threaded worker processes, or without any on threads."""
    data = generate_dataset(item_count)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory()))
        arguments = [
            *(Path(sys.executable).with_name("manyfit"), "boost"),
            write_tables(data, slice(item_count), directory / "train"),
            *("--test", write_tables(data, slice(item_count, None), directory / "test")),
            *("--solver", "nystroem", "--centers", str(center_count), "--out", directory / "out"),
        ]
        workers = []
        if worker_count:
            cluster = LocalCluster(
                n_workers=worker_count,
                threads_per_worker=1,
                memory_limit=memory_limit,
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                local_directory=directory,
            )
            arguments += ["--cluster", stack.enter_context(cluster).scheduler_address]
            workers = [psutil.Process(nanny.pid) for nanny in cluster.workers.values()]
        environment = os.environ | {"MANYFIT_HOME": str(directory / "home")}
        log_path = directory / "command.log"
        log_file = stack.enter_context(log_path.open("w"))
        start_time = time.perf_counter()
        command = psutil.Popen(arguments, env=environment, stdout=DEVNULL, stderr=log_file)
        peaks, cpu_seconds = dict.fromkeys([command, *workers], 0), {}
        while command.poll() is None:
            for process in peaks:
                with suppress(psutil.Error):
                    peaks[process] = max(peaks[process], process.memory_info().rss)
                    cpu_seconds[process] = sum(process.cpu_times()[:2])
            time.sleep(0.2)
        seconds = time.perf_counter() - start_time
        if command.returncode:
            raise SystemExit(log_path.read_text())
        accuracy = json.loads((directory / "out/report.json").read_text())["test"]["accuracy"]
    usage = (f"{peak / 2**30:.2f} GiB, {cpu_seconds[key]:.0f} CPU s" for key, peak in peaks.items())
    print(
        f"boost, {item_count:,} items, {center_count:,} centers, {worker_count} workers: "
        f"{accuracy:.2%}, {seconds:.0f} s. The command, then each worker: {'; '.join(usage)}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=["accuracy", "peers", "job"])
    parser.add_argument("--data", nargs="+", default=DATASET_NAMES, choices=DATASET_NAMES)
    parser.add_argument("--items", type=int, nargs="+", default=[20_000], help="training items")
    parser.add_argument(
        "--centers", type=int, nargs="+", default=[2000], help="0: exact, in accuracy"
    )
    parser.add_argument("--rule", default="confidence", choices=["confidence", "discrete"])
    parser.add_argument("--workers", type=int, nargs="+", default=[0], help="0: threads")
    parser.add_argument("--peers", nargs="+", default=["ridge"], choices=["ridge", "svc"])
    parser.add_argument("--memory-limit", default="2GiB", help="of each worker")
    options = parser.parse_args()
    if options.command == "job":
        for sizes in product(options.items, options.centers, options.workers):
            measure_job(*sizes, options.memory_limit)
        return
    for name, item_count in product(options.data, options.items):
        data = load_dataset(name, item_count)
        if options.command == "accuracy":
            measure_solvers(data, options.centers, options.rule)
        else:
            measure_peers(data, options.centers, options.peers)


if __name__ == "__main__":
    main()
