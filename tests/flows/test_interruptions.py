"""Commands in subprocesses, and the state that remains when they or their server are stopped."""

import re
import signal

import httpx
import pytest
from distributed import Client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.states import Cancelling

from tests.cluster import LoopbackCluster
from tests.flows.tables import QUICK, read_report, write_sales
from tests.processes import Command
from tests.waiting import wait_until

BAG = ["manyfit", "bag", "sales.csv", "--target", "amount"]
SLOW = ["--members", 12, "--epochs", 1500, "--hidden", 64]
UNBOUNDED = ["--members", 2, "--epochs", 9_000_000, "--hidden", 64]


@pytest.fixture(autouse=True)
def sales_table(tmp_path):
    write_sales(tmp_path / "sales.csv")


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with LoopbackCluster(tmp_path_factory.mktemp("cluster"), workers=1) as cluster:
        yield cluster


def list_run_states(directory):
    """Return the states of the runs that `manyfit ui` shows."""
    with Command(directory, "manyfit", "ui") as ui:
        wait_until(lambda: ui.has_printed("Ctrl-C"))
        url, user, password = re.search(r"UI: (\S+)\nPassword: (\w+):(\S+)", ui.output).groups()
        assert httpx.get(url).headers["content-type"].startswith("text/html")
        assert httpx.post(f"{url}/api/flow_runs/filter").status_code == 401
        runs = httpx.post(f"{url}/api/flow_runs/filter", auth=(user, password)).json()
        ui.process.send_signal(signal.SIGINT)
        assert (ui.wait(), ui.list_processes()) == (0, [])
    return sorted(run["state_type"] for run in runs)


def test_two_commands_share_a_home_and_leave_no_process(tmp_path):
    with (
        Command(tmp_path, *BAG, *QUICK, "--out", "one") as first,
        Command(tmp_path, *BAG, *QUICK, "--out", "two", "--seed", 1) as second,
    ):
        assert (first.wait(), second.wait()) == (0, 0)
        assert first.list_processes() + second.list_processes() == []
    assert list_run_states(tmp_path) == ["COMPLETED", "COMPLETED"]


def test_a_repeated_command_reuses_the_server_which_exits_when_idle(tmp_path):
    with Command(tmp_path, *BAG, *QUICK, environment={"MANYFIT_SERVER_IDLE": "600"}) as first:
        assert first.wait() == 0
        assert first.list_processes() == [first.find_process("prefect_server")]
        report = read_report(tmp_path / "manyfit-out")
        environment = {"MANYFIT_SERVER_IDLE": "2", "PYTHONPROFILEIMPORTTIME": "1"}
        with Command(tmp_path, *BAG, *QUICK, environment=environment) as second:
            assert (second.wait(), second.list_processes()) == (0, [])
            imported = set(re.findall(r"\| +([\w.]+)$", second.output, re.MULTILINE))
        wait_until(lambda: not first.list_processes())
    assert "numba" in imported
    assert not imported & {"distributed", "matplotlib"}
    assert read_report(tmp_path / "manyfit-out")["test"] == report["test"]


def test_a_killed_command_stops_its_server_and_can_be_resumed(tmp_path, manyfit_home):
    with Command(tmp_path, *BAG, *SLOW) as killed:
        wait_until(lambda: killed.has_printed(" of 12"))
        sockets = [
            connection
            for process in killed.list_processes()
            for connection in process.net_connections()
        ]
        killed.process.kill()
        assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
        wait_until(lambda: not killed.list_processes())
    cached_count = len(list((manyfit_home / "store").glob("[!.]*")))
    with Command(tmp_path, *BAG, *SLOW) as resumed:
        assert resumed.wait() == 0
    statistics = read_report(tmp_path / "manyfit-out")["run"]
    assert (statistics["reused"], statistics["fitted"]) == (cached_count, 12 - cached_count)
    assert 0 < cached_count < 12
    assert list_run_states(tmp_path) == ["COMPLETED", "CRASHED"]


def test_results_are_saved_when_the_server_dies(tmp_path, manyfit_home):
    with Command(tmp_path, *BAG, *SLOW) as command:
        wait_until(lambda: command.has_printed(" of 12"))
        command.find_process("prefect_server").kill()
        assert command.wait() == 0
        assert "the run was not recorded" in command.output
        assert "Traceback" not in command.output
    assert len(read_report(tmp_path / "manyfit-out")["members"]) == 12


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, "Cancel", signal.SIGKILL])
def test_stopping_a_run_stops_the_workers(
    tmp_path, dask, prefect_client, prefect_server, stop_signal
):
    def count_running_tasks():
        return sum(client.run(lambda dask_worker: len(dask_worker.active_threads)).values())

    running = FlowRunFilter(state={"type": {"any_": ["RUNNING", "CANCELLING"]}})
    options = [*UNBOUNDED, "--cluster", dask.address]
    with (
        Client(dask.address, set_as_default=False) as client,
        Command(tmp_path, *BAG, *options, environment=prefect_server) as command,
    ):
        wait_until(count_running_tasks)
        (run,) = prefect_client.read_flow_runs(flow_run_filter=running)
        if stop_signal == "Cancel":
            prefect_client.set_flow_run_state(run.id, Cancelling())
        else:
            command.process.send_signal(stop_signal)
        if stop_signal == signal.SIGKILL:
            wait_until(lambda: not command.list_processes())
        else:
            assert (command.wait(), command.list_processes()) == (1, [])
        assert "Traceback" not in command.output
        wait_until(lambda: not count_running_tasks())
    assert prefect_client.read_flow_run(run.id).state.is_final()
    stages = prefect_client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [run.id]}))
    assert all(stage.state.is_final() for stage in stages)
