"""The low-rank solver on real `dask worker` processes."""

import os
from collections import defaultdict
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from manyfit import BoostedSVMClassifier
from manyfit.boosting.fitting import fit_boosting
from manyfit.multiview.collection import Descriptor
from manyfit.multiview.pairwise import CallableDistance
from manyfit.parallel import JoblibExecutor
from manyfit.tasks.cluster import Cluster
from manyfit.tasks.executor import DaskExecutor
from manyfit.tasks.result_cache import DiskResultCache
from tests.cluster import LoopbackCluster

ITEM_COUNT, CENTER_COUNT = 9000, 300  # four row blocks, and no warm start
LABELS = np.arange(ITEM_COUNT) % 3
FEATURES = np.eye(3)[LABELS] + np.random.default_rng(0).normal(size=(ITEM_COUNT, 3))


def compute_logged_distances(log_path, X, Y):
    """Log the process and the first feature of each strip of rows."""
    if len(X) > CENTER_COUNT:
        with Path(log_path).open("a") as log_file:
            log_file.write(f"{os.getpid()} {X[0, 0]}\n")
    return cdist(X, Y, "cityblock")


def fit_and_predict(log_path, executor, result_cache=None):
    distance = CallableDistance(partial(compute_logged_distances, str(log_path)), True)
    descriptors = [Descriptor("all", FEATURES, distance)]
    model = BoostedSVMClassifier(solver="nystroem", n_centers=CENTER_COUNT, C=1)
    model.set_input_layout(descriptors)
    hashes = np.arange(ITEM_COUNT)
    fit_boosting(model, descriptors, LABELS, hashes, executor, result_cache=result_cache)
    return model.predict_proba(FEATURES[:CENTER_COUNT])


def test_lost_worker_costs_only_its_blocks_and_the_fit_is_then_cached(tmp_path):
    pass_count, log_path = 0, tmp_path / "strips.log"

    class WorkerKillingExecutor(DaskExecutor):
        def map(self, spec):
            nonlocal pass_count
            if spec.name == "gradient block" and (pass_count := pass_count + 1) == 3:
                dask.kill_workers(1)
            return super().map(spec)

    expected = fit_and_predict(os.devnull, JoblibExecutor(1))
    with LoopbackCluster(tmp_path, workers=2) as dask, closing(Cluster(dask.address)) as cluster:
        dask.wait_for_workers()
        executor = WorkerKillingExecutor(cluster, DiskResultCache())
        fit_on_workers = partial(fit_and_predict, log_path, executor, executor.result_cache)
        np.testing.assert_array_equal(fit_on_workers(), expected)
        (survivor,) = dask.workers
        pids_by_strip = defaultdict(list)
        for pid, strip in map(str.split, log_path.read_text().splitlines()):
            pids_by_strip[strip].append(int(pid))
        assert len(pids_by_strip) == 8
        assert all(pids.count(survivor.pid) <= 1 for pids in pids_by_strip.values())

        pass_count = 0
        np.testing.assert_array_equal(fit_on_workers(), expected)
        assert (pass_count, executor.fitted_count, executor.reused_count) == (0, 1, 1)
