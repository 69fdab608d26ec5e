"""The files in deploy/, tested as far as possible without a container engine."""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from manyfit.flows import read_job
from tests.flows.tables import read_report, write_views
from tests.processes import Command, find_free_port
from tests.waiting import wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)


@pytest.fixture
def deploy_directory(run_cli, tmp_path):
    """A copy of deploy/, with the examples' data."""
    copy = tmp_path / "deploy"
    shutil.copytree(DEPLOY, copy, ignore=shutil.ignore_patterns("data", "models", ".env"))
    assert run_cli("demo", "--data-only", "--out", copy).returncode == 0
    return copy


@pytest.mark.parametrize("command_name", ["bag", "boost", "compare"])
def test_an_example_job_accepts_the_example_data(deploy_directory, command_name):
    job = read_job(deploy_directory / "jobs" / f"{command_name}.toml")
    assert (job.command_name, bool(job.read_input())) == (command_name, True)


def test_a_process_worker_runs_the_deployments_in_prefect_yaml(
    deploy_directory, prefect_client, prefect_server
):
    def run_prefect(line):
        settings = prefect_server | {
            "MANYFIT_FOLDER": str(deploy_directory),
            "PREFECT_HOME": str(deploy_directory / "home"),
        }
        with Command(
            deploy_directory, "prefect", "--no-prompt", *line.split(), environment=settings
        ) as command:
            assert command.wait() == 0

    shutil.rmtree(deploy_directory / "data" / "images")
    write_views(deploy_directory / "data" / "images")  # quicker than describing images
    run_prefect("work-pool create --type process manyfit")
    run_prefect("deploy --all")
    deployments = map(
        prefect_client.read_deployment_by_name, ["bag/diabetes", "boost/images", "compare/images"]
    )
    runs = [
        prefect_client.create_flow_run_from_deployment(deployment.id) for deployment in deployments
    ]
    run_prefect("worker start --pool manyfit --run-once")
    assert [prefect_client.read_flow_run(run.id).state_name for run in runs] == ["Completed"] * 3
    jobs = {read_report(latest)["job"] for latest in deploy_directory.glob("models/*/latest")}
    assert jobs == {"bag", "boost", "compare"}


def test_compose_has_no_default_password_and_no_port_beyond_loopback():
    for service in yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values():
        assert "healthcheck" in service
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        secrets = [
            v for k, v in service.get("environment", {}).items() if re.search("PASSWORD|AUTH", k)
        ]
        assert all(re.search(r"\$\{\w+:\?", secret) for secret in secrets)


def adapt_to_loopback(compose):
    """Return the services, with variables substituted and every host and port on loopback."""
    text = re.sub(r"\$\{\w+:-(.*?)}", r"\1", re.sub(r"\$\{\w+:\?.*?}", "pass-word", compose))
    text = re.sub(r"0\.0\.0\.0|(?<=//)\w+(?=:)|(?<=HOST: )postgres", "127.0.0.1", text)
    for port in ("5432", "4200", "8786", "8787", "8790"):
        text = re.sub(rf"\b{port}\b", str(find_free_port()), text)
    return yaml.safe_load(text)["services"]


def start_postgres(stack, service, port):
    """Do what the official image does with the service's variables. It cannot run as root."""
    settings, user = service["environment"], "postgres" if os.geteuid() == 0 else None
    home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (home / "password").write_text(settings["POSTGRES_PASSWORD"])
    if user:
        shutil.chown(home, user)

    def run_program(program, line, **options):
        subprocess.run(
            [POSTGRES / program, *line.split()], cwd=home, user=user, check=True, **options
        )

    name = settings["POSTGRES_USER"]
    run_program(
        "initdb",
        f"--pgdata data --username {name} --pwfile password --auth scram-sha-256 --no-sync",
    )
    run_program(
        "postgres",
        "--single -D data postgres",
        input=f"CREATE DATABASE {settings['POSTGRES_DB']}".encode(),
    )
    stack.enter_context(
        Command(home, POSTGRES / "postgres", "-D", "data", "-p", port, "-k", home, user=user)
    )


@pytest.mark.skipif(not (POSTGRES and (POSTGRES / "initdb").exists()), reason="needs PostgreSQL")
def test_the_commands_of_the_compose_file_retrain_a_model(deploy_directory):
    def is_healthy(service):
        check = service["healthcheck"]["test"][1:]
        with Command(deploy_directory, *check, environment={"no_proxy": "127.0.0.1"}) as command:
            return command.wait() == 0

    services = adapt_to_loopback(
        (deploy_directory / "compose.yaml").read_text().replace("/tmp/", f"{deploy_directory}/")
    )
    port = services["prefect"]["environment"]["PREFECT_SERVER_DATABASE_PORT"]
    image = {"PREFECT_HOME": str(deploy_directory / "home"), "DO_NOT_TRACK": "1"}
    with ExitStack() as stack:
        start_postgres(stack, services["postgres"], port)
        for service in services.values():  # each is listed after those that it depends on
            if "profiles" in service:  # not started by default
                continue
            if "command" in service:
                settings = image | service.get("environment", {})
                stack.enter_context(
                    Command(deploy_directory, *service["command"], environment=settings)
                )
            wait_until(lambda service=service: is_healthy(service), interval=0.5)
        wait_until((deploy_directory / "models/diabetes/latest").exists)
        query = [
            "-h",
            "127.0.0.1",
            "-p",
            port,
            "-U",
            "prefect",
            "-Atc",
            "select state_type from flow_run",
        ]
        environment = os.environ | {"PGPASSWORD": "pass-word"}
        wait_until(
            lambda: (
                b"COMPLETED"
                in subprocess.check_output([POSTGRES / "psql", *query], env=environment)
            )
        )
    assert read_report(deploy_directory / "models/diabetes/latest")["run"]["workers"] == 1
