"""`manyfit schedule` and `manyfit promote`, and the output directory of deployment runs."""

import re
import shutil
import signal
from itertools import pairwise
from pathlib import Path

import httpx
import pandas as pd
import pytest
from prefect.client.schemas.filters import ArtifactFilter, DeploymentFilter, FlowRunFilter
from prefect.flow_engine import run_flow
from prefect.schedules import Cron

from manyfit.flows import BagJob, bag, read_job
from manyfit.flows.scheduling import ScheduleService, _make_deployment_name
from tests.flows.tables import read_report, write_sales
from tests.processes import Command
from tests.waiting import wait_until

JOB = """job = "bag"
data = "sales.csv"
target = "amount"
out = "models"
members = 3
epochs = 30
hidden = [16]
"""
VERSION_1_SCHEDULE = Path(__file__).parents[1] / "serialization" / "version-1" / "schedule"


@pytest.fixture
def run_deployment(prefect_client, tmp_path):
    """Run a job in this process as a deployment run. Return its result and its final state."""
    deployment_id = prefect_client.create_deployment(prefect_client.create_flow(bag), tmp_path.name)

    def run_job(job):
        flow_run = prefect_client.create_flow_run_from_deployment(deployment_id)
        result = run_flow(bag, flow_run=flow_run, parameters={"job": job})
        return result, prefect_client.read_flow_run(flow_run.id).state

    return run_job


def test_a_schedule_retrains_on_changed_data_and_survives_a_bad_file_and_a_restart(
    tmp_path, prefect_client, prefect_server
):
    def list_runs(*states):
        state_filter = FlowRunFilter(state={"type": {"any_": states}})
        return prefect_client.read_flow_runs(
            flow_run_filter=state_filter, deployment_filter=deployment_filter
        )

    sales, latest = write_sales(tmp_path / "sales.csv"), tmp_path / "models" / "latest"
    (tmp_path / "nightly.toml").write_text(JOB)
    deployment_filter = DeploymentFilter(name={"like_": "nightly"})
    command = ["manyfit", "schedule", "nightly.toml"]
    with Command(tmp_path, *command, "--every", 2, environment=prefect_server) as service:
        wait_until(lambda: service.has_printed("Prefect UI") and latest.exists())
        first_run = latest.readlink()
        write_sales(sales, 800)
        wait_until(lambda: read_report(latest)["rows"]["train"] > 400)
        valid_text = sales.read_text()
        sales.write_text(valid_text.replace("amount", "total"))
        (failed_run, *_) = wait_until(lambda: list_runs("FAILED"))
        service.process.send_signal(signal.SIGTERM)
        assert service.wait() == 0
        wait_until(lambda: not service.list_processes())
    assert 'no column "amount"' in failed_run.state.message
    assert re.search(r"Next runs: \d{4}-", service.output)
    assert not first_run.is_absolute()
    assert (latest.parent / first_run / "model.manyfit").exists()
    assert read_report(latest)["history"][0]["run"] == first_run.name
    assert list_runs("RUNNING", "PENDING") == []
    spans = sorted((run.start_time, run.end_time) for run in list_runs("COMPLETED", "FAILED"))
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))

    sales.write_text(valid_text)
    previous_run = latest.readlink()
    options = ["--cron", "0 2 1 1 *", "--timezone", "Asia/Tokyo", "--now"]
    with Command(tmp_path, *command, *options, environment=prefect_server) as service:
        wait_until(
            lambda: service.has_printed("01-01 02:00:00 JST") and latest.readlink() != previous_run
        )
        (deployment,) = prefect_client.read_deployments(deployment_filter=deployment_filter)
        service.process.send_signal(signal.SIGINT)
        assert service.wait() == 0
    assert read_report(latest)["run"]["fitted"] == 0
    assert (deployment.paused, deployment.global_concurrency_limit) == (False, None)
    assert prefect_client.read_deployment(deployment.id).paused


def test_a_running_job_survives_a_crash_of_the_server(tmp_path):
    def list_states():
        try:
            runs = httpx.post(f"{url}/api/flow_runs/filter", auth=(user, password), timeout=60)
        except httpx.TransportError:
            return []
        return [run["state_type"] for run in runs.json()]

    write_sales(tmp_path / "sales.csv")
    (tmp_path / "job.toml").write_text(JOB)
    options = ["--cron", "0 2 1 1 *", "--now"]
    with Command(tmp_path, "manyfit", "schedule", "job.toml", *options) as service:
        wait_until(lambda: service.has_printed("Ctrl-C"))
        pattern = r"UI: (\S+)\nPassword: (\w+):(\S+)"
        url, user, password = re.search(pattern, service.output).groups()
        wait_until(lambda: "RUNNING" in list_states())
        service.find_process("prefect_server").kill()
        wait_until(lambda: service.has_printed("Reconnected") and "COMPLETED" in list_states())
        service.process.send_signal(signal.SIGTERM)
        assert service.wait() == 0
    assert "Traceback" not in service.output
    assert read_report(tmp_path / "models" / "latest")["promoted"]


def test_a_restart_resumes_the_paused_deployment(prefect_client, tmp_path):
    arguments = BagJob(data="sales.csv", target="amount"), tmp_path / "job.toml", Cron("0 2 1 1 *")
    name = f"bag/{ScheduleService(*arguments).deployment_name}"
    prefect_client.pause_deployment(prefect_client.read_deployment_by_name(name).id)
    ScheduleService(*arguments)
    assert not prefect_client.read_deployment_by_name(name).paused


def test_deployment_names_differ_between_installations(tmp_path, monkeypatch):
    first_name = _make_deployment_name(tmp_path / "job.toml")
    assert _make_deployment_name(tmp_path / "job.toml") == first_name
    monkeypatch.setenv("MANYFIT_HOME", str(tmp_path / "other"))
    assert _make_deployment_name(tmp_path / "job.toml") != first_name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "either --cron"),
        (["--cron", "at two"], '--cron "at two"'),
        (["--cron", "0 0 30 2 *"], "would never run"),
        (["--every", 0], "--every 0"),
        (["--every", 5, "--timezone", "Europe/Pari"], '"Europe/Paris"'),
        (["--every", 5], "sales.csv"),
    ],
)
def test_a_job_is_validated_before_it_is_served(run_cli, options, message):
    Path("job.toml").write_text(JOB)
    process = run_cli("schedule", "job.toml", *options)
    assert process.returncode == 2
    assert message in process.stderr


def test_a_rejected_run_is_kept_explained_and_can_be_promoted(
    run_deployment, run_cli, prefect_client, tmp_path
):
    sales, models = write_sales(tmp_path / "sales.csv"), tmp_path / "models"
    (models / "notes").mkdir(parents=True)
    job = BagJob(data=sales, target="amount", out=models, members=2, epochs=60, hidden=16, keep=1)
    accepted, state = run_deployment(job)
    assert state.name == "Completed"
    (models / "latest" / "trained-rows.npy").write_bytes(b"\x93NUMPY")  # truncated

    write_sales(sales, 200)
    run_deployment(job)
    rejected, state = run_deployment(job)
    reason = "the row count fell from 400 to 200"
    assert [run["promoted"] for run in rejected.report["history"]] == [True, False, False]
    assert (state.name, reason in state.message) == ("Rejected", True)
    assert reason in rejected.paths["report"].read_text()
    run_filter = ArtifactFilter(flow_run_id={"any_": [rejected.report["run"]["flow_run_id"]]})
    assert reason in str(prefect_client.read_artifacts(artifact_filter=run_filter))
    directories = [result.paths["model"].parent for result in (accepted, rejected)]
    assert (models / "latest").resolve() == directories[0]
    assert set(models.iterdir()) == {*directories, models / "latest", models / "notes"}

    assert run_cli("promote", models, directories[1].name).returncode == 0
    assert (models / "latest").readlink() == Path(directories[1].name)
    accepted.paths["model"].write_bytes(b"corrupt")
    for run in (directories[0], "notes", "latest", "..", tmp_path / directories[1].name):
        assert run_cli("promote", models, run).returncode == 2
    assert (models / "latest").resolve() == directories[1]


def test_a_better_model_is_promoted_after_a_column_is_added(run_deployment, tmp_path):
    sales = write_sales(tmp_path / "sales.csv", 1200)
    job = BagJob(data=sales, target="amount", out=tmp_path / "models", members=2, hidden=16)
    run_deployment(job)
    table = pd.read_csv(sales)
    table.assign(squared_price=table.price**2).to_csv(sales, index=False)
    report = run_deployment(job)[0].report
    assert report["promoted"]
    assert 'The column "squared_price" is new.' in report["column_changes"]
    compared_count = int(re.search(r"on (\d+) rows that neither", report["promotion"])[1])
    assert compared_count < report["rows"]["test"] / 2


def test_a_schedule_directory_of_format_1_is_continued(run_deployment, run_cli, tmp_path):
    shutil.copytree(VERSION_1_SCHEDULE, tmp_path / "schedule", symlinks=True)
    latest = tmp_path / "schedule" / "out" / "latest"
    previous_run = latest.readlink()
    report = run_deployment(read_job(tmp_path / "schedule" / "job.toml", {"epochs": 200}))[0].report
    assert [run["promoted"] for run in report["history"]] == [True, True, True]
    assert f"not worse than {previous_run}" in report["promotion"]
    assert report["column_changes"] == []
    assert latest.readlink() != previous_run
    assert run_cli("promote", latest.parent, previous_run).returncode == 0
    assert latest.readlink() == previous_run
