"""The Dask executor on real `dask scheduler` and `dask worker` processes."""

import os
import socket
from contextlib import closing
from dataclasses import replace
from itertools import islice

import numpy as np
import psutil
import pytest
from distributed import Status

from manyfit.errors import InputError
from manyfit.parallel import MapSpec
from manyfit.tasks import cluster as cluster_module
from manyfit.tasks.cluster import Cluster
from manyfit.tasks.errors import ExecutionError, ServiceError
from manyfit.tasks.executor import DaskExecutor
from manyfit.tasks.result_cache import DiskResultCache
from tests.cluster import LoopbackCluster
from tests.tasks import worker_functions as functions
from tests.waiting import wait_until

OVERRIDE_VERSION = """
from distributed import versions
get_package_info = versions.get_package_info
versions.get_package_info = lambda names: get_package_info(names) | {"%s": "%s"}
"""


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    with LoopbackCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def dask(scheduler):
    yield scheduler
    scheduler.kill_workers()


@pytest.fixture
def executor(dask):
    with closing(Cluster(dask.address)) as cluster:
        yield DaskExecutor(cluster, DiskResultCache())


@pytest.fixture
def local_executor():
    with closing(Cluster(None)) as cluster:
        yield DaskExecutor(cluster, DiskResultCache())


def add_workers(dask, count, options=("--no-nanny",)):
    for _ in range(count):
        dask.add_worker(options)
    dask.wait_for_workers()


def make_spec(function, count, shared=None):
    return MapSpec(
        "member", function, shared, range(count), cache_results=True, counts_as_members=True
    )


def submit_sum(executor, directory, items=(1, 2, 3), **options):
    blocks = executor.submit(MapSpec("block", functions.make_block, directory, items, **options))
    return blocks, executor.submit_call("sum", functions.add_blocks, blocks)


def count_computed_blocks(directory):
    return len(list(directory.glob("computed-*")))


def list_remote_keys(executor):
    return [key for keys in executor.cluster.connect().has_what().values() for key in keys]


def test_shared_data_is_sent_once_per_worker_and_a_late_worker_gets_tasks(dask, executor, tmp_path):
    add_workers(dask, 1)
    shared = functions.UnpicklingRecorder(tmp_path)
    results = executor.map(make_spec(functions.compute_square, 80, shared))
    first = next(results)
    add_workers(dask, 1)
    assert [first, *results] == [item**2 for item in range(80)]
    assert len(executor.worker_addresses) == 2
    assert [path.read_text() for path in tmp_path.glob("unpickled-*")] == ["x", "x"]


def test_map_completes_when_one_worker_dies_and_then_all_are_replaced(dask, executor):
    add_workers(dask, 2)
    iterator = executor.map(make_spec(functions.compute_square, 90))
    results = list(islice(iterator, 5))
    dask.kill_workers(1)
    results += islice(iterator, 30)
    dask.kill_workers()
    dask.add_worker()
    assert [*results, *iterator] == [item**2 for item in range(90)]
    assert executor.fitted_count == 90


def test_a_member_that_raises_is_named_and_finished_results_are_cached(dask, executor):
    add_workers(dask, 1)
    with pytest.raises(ExecutionError, match=r"member 3 failed: ZeroDivisionError.*to resume"):
        list(executor.map(make_spec(functions.raise_on_three, 6)))
    finished_count = executor.fitted_count
    assert list(executor.map(make_spec(functions.raise_on_three, 3))) == [-1 / 3, -1 / 2, -1]
    assert executor.reused_count == min(finished_count, 3) > 0


def test_a_member_that_keeps_killing_its_worker_is_named(dask, executor):
    add_workers(dask, 1, options=("--nanny",))
    with pytest.raises(ExecutionError, match=r"member 3 keeps killing its worker.*to resume"):
        list(executor.map(make_spec(functions.exit_on_three, 6)))


def test_closing_the_iterator_cancels_the_running_tasks(dask, executor, tmp_path):
    add_workers(dask, 2)
    results = executor.map(make_spec(functions.run_until_cancelled, 2, tmp_path))
    assert next(results) == 0
    assert not (tmp_path / "stopped-1").exists()
    results.close()
    wait_until((tmp_path / "stopped-1").exists)


def test_handles_stay_on_the_workers_and_are_recomputed_and_released(dask, executor, tmp_path):
    add_workers(dask, 2)
    blocks, total = submit_sum(executor, tmp_path)
    assert list(executor.map(MapSpec("product", functions.multiply_block, total, blocks))) == [
        6,
        12,
        18,
    ]
    assert count_computed_blocks(tmp_path) == 3
    assert not (tmp_path / f"unpickled-{os.getpid()}").exists()
    assert executor.cluster.connect().nbytes(summary=True)["sum"] >= 8000

    del blocks
    wait_until(lambda: [key[:3] for key in set(list_remote_keys(executor))] == ["sum"], timeout=30)
    assert list(executor.map(MapSpec("product", functions.multiply_block, total, [2]))) == [12]
    assert count_computed_blocks(tmp_path) == 3

    dask.kill_workers()
    dask.add_worker()
    np.testing.assert_array_equal(total.get().values, np.full(1000, 6))
    assert count_computed_blocks(tmp_path) == 6

    del total
    wait_until(lambda: not list_remote_keys(executor), timeout=30)


def test_the_cache_key_of_a_handle_is_its_lineage(local_executor, tmp_path):
    def multiply_sum(items):
        total = submit_sum(local_executor, tmp_path, items)[1]
        return list(local_executor.map(make_spec(functions.multiply_block, 3, total)))

    assert multiply_sum([1, 2]) == multiply_sum([1, 2]) == [0, 3, 6]
    assert (count_computed_blocks(tmp_path), local_executor.reused_count) == (2, 3)
    assert multiply_sum([1, 3]) == [0, 4, 8]


def test_submitted_results_are_cached_on_request(local_executor, tmp_path):
    for _ in range(2):
        total = submit_sum(local_executor, tmp_path, cache_results=True)[1]
        assert total.get().values[0] == 6
    assert count_computed_blocks(tmp_path) == 3


def test_the_error_of_a_dependency_names_the_dependency(local_executor):
    spec = MapSpec("ratio", functions.raise_on_three, None, [1, 3])
    with pytest.raises(ExecutionError, match="ratio 1 failed: ZeroDivisionError"):
        local_executor.submit_call("sum", sum, local_executor.submit(spec)).get()
    with pytest.raises(InputError, match=r"^the input is invalid$"):
        local_executor.submit_call("check", functions.reject_input).get()


def test_the_local_cluster_listens_on_no_port(local_executor):
    def list_ports():
        connections = psutil.Process().net_connections()
        return {connection.laddr for connection in connections if connection.status == "LISTEN"}

    previous_ports = list_ports()
    local_executor.cluster.connect()
    assert list_ports() <= previous_ports


def test_tasks_leave_a_paused_worker_and_a_fully_paused_cluster_fails(dask, executor, monkeypatch):
    def pause_worker(dask_worker):
        dask_worker.status = Status.paused

    add_workers(dask, 2, options=("--no-nanny", "--memory-limit", "0"))  # so it stays paused
    client = executor.cluster.connect()
    spec = replace(make_spec(functions.compute_square, 30), cache_results=False)
    results = executor.map(spec)
    first = next(results)
    client.run(pause_worker, workers=list(client.nthreads())[:1])
    assert [first, *results] == [item**2 for item in range(30)]

    monkeypatch.setenv("MANYFIT_WORKER_WAIT", "1")
    client.run(pause_worker)
    with pytest.raises(ServiceError, match=r"has been paused for 1 s.*--memory-limit"):
        list(executor.map(spec))


def test_a_cluster_without_workers_is_reported(dask, executor, monkeypatch):
    monkeypatch.setenv("MANYFIT_WORKER_WAIT", "1")
    with pytest.raises(ServiceError, match="has had no workers for 1 s"):
        list(executor.map(make_spec(functions.compute_square, 2)))


@pytest.mark.filterwarnings("ignore::distributed.versions.VersionMismatchWarning")
@pytest.mark.parametrize(
    ("filename", "source", "message"),
    [
        ("manyfit.py", "raise ImportError", "does not have manyfit"),
        (
            "sitecustomize.py",
            "import manyfit.version as version; version.__version__ = '0.0.1'",
            r"has manyfit 0\.0\.1",
        ),
        ("sitecustomize.py", OVERRIDE_VERSION % ("distributed", "2020.1.0"), r"has Dask 2020\.1"),
        (
            "sitecustomize.py",
            OVERRIDE_VERSION % ("python", "3.14.2"),
            r"has Python 3\.14, but this client has Python 3\.1[5-9]",
        ),
    ],
)
def test_an_incompatible_worker_is_named(dask, executor, tmp_path, filename, source, message):
    (tmp_path / filename).parent.mkdir(exist_ok=True)
    (tmp_path / filename).write_text(source)
    dask.add_worker(environment={"PYTHONPATH": str(tmp_path)})
    dask.wait_for_workers()
    with pytest.raises(ServiceError, match=f"the Dask worker at .* {message}"):
        list(executor.map(make_spec(functions.compute_square, 2)))


def test_an_incompatible_worker_that_joins_late_receives_no_task(dask, executor, tmp_path):
    add_workers(dask, 1)
    client = executor.cluster.connect()
    compatible_addresses = set(client.nthreads())
    results = executor.map(make_spec(functions.compute_square, 1000))
    next(results)
    (tmp_path / "manyfit.py").write_text("raise ImportError")
    dask.add_worker(environment={"PYTHONPATH": str(tmp_path)})
    dask.wait_for_workers()
    with pytest.raises(ServiceError, match="does not have manyfit"):
        list(results)
    late_addresses = list(set(client.nthreads()) - compatible_addresses)
    logs = client.run(lambda dask_worker: list(dask_worker.state.log), workers=late_addresses)
    assert "member" not in str(logs)


def test_an_address_without_a_scheduler_is_reported_without_its_password(monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_TIMEOUT_SECONDS", 1)
    with socket.socket() as reserved:  # bound, so that no other process has it, and not listening
        reserved.bind(("127.0.0.1", 0))
        cluster = Cluster(f"tcp://user:secret@127.0.0.1:{reserved.getsockname()[1]}")
        with pytest.raises(ServiceError, match="a Dask scheduler at tcp://127") as raised:
            cluster.connect()
    assert "secret" not in str(raised.value)
