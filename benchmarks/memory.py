"""Peak memory on tables larger than memory: `python -m benchmarks.memory`. It needs 6 GB of disk.

It runs `bag` on a sorted table of four times a worker's limit, then `predict` at three sizes.
"""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
from scipy.special import ndtri

from benchmarks.processes import MANYFIT, read_test_metrics
lazy from manyfit.inputs.writers import write_table
lazy from tests.cluster import LoopbackCluster

WORKER_LIMIT_BYTES = 10**9
FEATURE_COUNT, BATCH_SIZE = 19, 250_000
ROW_COUNT = 4 * WORKER_LIMIT_BYTES // (8 * (FEATURE_COUNT + 1))


def iter_batches(row_count: int) -> Iterator[pd.DataFrame]:
    """Yield rows sorted by y. The noise limits the RMSE of any model to about 0.1."""
    rng = np.random.default_rng(0)
    for start in range(0, row_count, BATCH_SIZE):
        y = ndtri((np.arange(start, min(start + BATCH_SIZE, row_count)) + 0.5) / row_count)
        X = rng.normal(size=(len(y), FEATURE_COUNT))
        X[:, 0] = y - np.sin(2 * X[:, 1]) + X[:, 0] / 10
        yield pd.DataFrame(X).add_prefix("x").assign(y=y)


def profile_command(arguments: Sequence[str], worker_pids: Iterable[int] = ()) -> str:
    """Run `manyfit`, and describe its duration and the peak memory of it and of each worker."""
    start, command = time.perf_counter(), psutil.Popen([MANYFIT, *arguments])
    peaks = dict.fromkeys([command, *map(psutil.Process, worker_pids)], 0)
    while command.poll() is None:
        with suppress(psutil.Error):
            peaks = {
                process: max(peak, process.memory_info().rss) for process, peak in peaks.items()
            }
        time.sleep(0.05)
    if command.returncode:
        raise SystemExit(command.returncode)
    sizes = ", ".join(f"{peak / 1e6:.0f}" for peak in peaks.values())
    return f"{time.perf_counter() - start:.0f} s; peak MB: {sizes}"


def main() -> None:
    table_path = Path("large.parquet").absolute()
    write_table(iter_batches(ROW_COUNT), table_path)
    with LoopbackCluster(Path("cluster").absolute()) as cluster:
        for _ in range(2):
            cluster.add_worker(["--no-nanny", "--memory-limit", str(WORKER_LIMIT_BYTES)])
        cluster.wait_for_workers()
        arguments = ["bag", str(table_path), "--target", "y", "--members", "4"]
        arguments += ["--test-size", "0.02", "--cluster", cluster.address]
        usage = profile_command(arguments, [worker.pid for worker in cluster.workers])
    print(f"bag on {ROW_COUNT:,} rows: RMSE {read_test_metrics()['rmse']:.3f}; {usage}")
    table_path.unlink()
    for row_count in (10**5, 10**6, 10**7):
        write_table((batch.round(3) for batch in iter_batches(row_count)), Path("new.csv"))
        arguments = ["predict", "manyfit-out/model.manyfit", "new.csv", "--out", "out.csv"]
        print(f"predict {row_count:,} rows: {profile_command(arguments)}")


if __name__ == "__main__":
    with TemporaryDirectory() as directory, chdir(directory):
        os.environ["MANYFIT_HOME"] = f"{directory}/home"
        main()
