"""Whole jobs on real `dask scheduler` and `dask worker` processes."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import dask
import pytest
from distributed import Security
from prefect.client.schemas.filters import FlowRunFilter

from tests.cluster import LoopbackCluster
from tests.flows.tables import QUICK, read_report, write_sales, write_views
from tests.processes import Command
from tests.waiting import wait_until

OUT = Path("manyfit-out")
BAG = ["bag", "sales.csv", "--target", "amount", *QUICK]
JOBS = [BAG, ["boost", "views"], ["compare", "views", "--methods", "knn,svm,boost", "--repeats", 2]]


@pytest.fixture
def run_job(run_cli, tmp_path):
    write_sales(tmp_path / "sales.csv")
    write_views(tmp_path / "views")

    def run_job(*arguments):
        process = run_cli(*arguments)
        assert process.returncode == 0, process.stderr
        return (OUT / "predictions.csv").read_text()

    return run_job


def test_predictions_are_the_same_locally_and_on_one_or_three_workers(run_job, tmp_path):
    local = [run_job(*job) for job in JOBS]
    with LoopbackCluster(tmp_path / "cluster") as cluster:
        for added_count in (1, 2):
            for _ in range(added_count):
                cluster.add_worker()
            cluster.wait_for_workers()
            for job, expected in zip(JOBS, local, strict=True):
                assert run_job(*job, "--cluster", cluster.address, "--fresh") == expected
                assert read_report(OUT)["run"]["reused"] == 0


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job[0])
def test_a_second_run_fits_nothing(run_job, job):
    first, fitted = run_job(*job), read_report(OUT)["run"]["fitted"]
    assert run_job(*job) == first
    statistics = read_report(OUT)["run"]
    assert (statistics["fitted"], statistics["reused"]) == (0, fitted)
    assert fitted > 0


def test_a_cluster_without_workers_fails_the_flow(run_cli, prefect_client, tmp_path, monkeypatch):
    write_sales(tmp_path / "sales.csv")
    monkeypatch.setenv("MANYFIT_WORKER_WAIT", "0.5")
    with LoopbackCluster(tmp_path / "cluster") as cluster:
        process = run_cli(*BAG, "--cluster", cluster.address)
    assert (process.returncode, "no workers" in process.stderr) == (1, True)
    failed = prefect_client.read_flow_runs(
        flow_run_filter=FlowRunFilter(state={"type": {"any_": ["FAILED"]}})
    )
    assert any(cluster.address in run.state.message for run in failed)


def test_tls_comes_from_dasks_configuration(run_job, tmp_path, monkeypatch):
    security = Security.temporary()
    (certificate := tmp_path / "cert.pem").write_text(security.tls_ca_file)
    (key := tmp_path / "key.pem").write_text(security.tls_client_key)
    settings = {"require-encryption": True, "tls.ca-file": str(certificate)}
    for role in ("client", "scheduler", "worker"):
        settings |= {f"tls.{role}.cert": str(certificate), f"tls.{role}.key": str(key)}
    for name, value in settings.items():
        variable = f"DASK_DISTRIBUTED__COMM__{name.replace('.', '__').replace('-', '_').upper()}"
        monkeypatch.setenv(variable, str(value))
    with (
        dask.config.set({f"distributed.comm.{name}": value for name, value in settings.items()}),
        LoopbackCluster(tmp_path / "cluster", 1, ["--protocol", "tls"]) as cluster,
    ):
        assert cluster.address.startswith("tls://")
        run_job(*BAG, "--cluster", cluster.address)
    assert read_report(OUT)["run"]["fitted"] == 4


@pytest.fixture
def network_namespace():
    """Yield the name of a network namespace, and the host's address on a veth pair to it."""
    name, subnet = f"mf{os.getpid()}", "198.18.77"  # a range reserved for benchmarks by RFC 2544
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name]).returncode:
        pytest.skip("network namespaces need root and iproute2")
    with ExitStack() as stack:
        stack.callback(subprocess.run, ["ip", "netns", "delete", name])
        for line in (
            f"link add {name} type veth peer name remote netns {name}",
            f"address add {subnet}.1/30 dev {name}",
            f"link set {name} up",
            f"-n {name} address add {subnet}.2/30 dev remote",
            f"-n {name} link set remote up",
            f"-n {name} link set lo up",
        ):
            subprocess.run(["ip", *line.split()], check=True)
        yield name, f"{subnet}.1"


def test_workers_need_neither_the_clients_files_nor_prefect(run_job, network_namespace, tmp_path):
    """The worker cannot reach the client's loopback, and a mount hides the client's files."""
    name, address = network_namespace
    dashboard_options = "--no-dashboard --dashboard-address 127.0.0.1:0"
    hide_files = f"mount -t tmpfs none {tmp_path} && cd /"
    worker_options = f"--no-nanny --interface remote {dashboard_options}"
    worker = f"{hide_files} && dask worker {address}:8786 {worker_options}"
    with (
        Command(tmp_path, "dask", "scheduler", "--host", address, *dashboard_options.split()),
        Command(tmp_path, "ip", "netns", "exec", name, "sh", "-c", worker) as remote,
    ):
        wait_until(lambda: remote.has_printed("Registered to"))
        for job in JOBS:
            assert run_job(*job, "--cluster", f"tcp://{address}:8786") == run_job(*job, "--fresh")
