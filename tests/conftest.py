import os
import signal
from contextlib import ExitStack
from pathlib import Path
from subprocess import CompletedProcess
from uuid import uuid4

import httpx
import pytest
from hypothesis import settings

from manyfit.flows.cli import execute
from manyfit.tasks.server import start_local_server

DATA_DIRECTORY = Path(os.environ.get("MANYFIT_DATA", Path(__file__).parents[2] / "shared" / "data"))

# Tests never reach a server that the developer has configured.
for name in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[name]
os.environ["PREFECT_PROFILES_PATH"] = os.devnull
os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
os.environ["MANYFIT_SERVER_IDLE"] = "0"  # no server outlives its test

# A background shell job ignores SIGINT, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real data sets, which MANYFIT_DATA names."""
    if not DATA_DIRECTORY.is_dir():
        pytest.skip(f"no data sets in {DATA_DIRECTORY}; set MANYFIT_DATA")
    return DATA_DIRECTORY


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """A real Prefect server for the whole session: its settings, as environment variables."""
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv("MANYFIT_HOME", str(tmp_path_factory.mktemp("server")))
        server = stack.enter_context(start_local_server())
        patch.undo()
        httpx.get(f"{server.url}/api/health", timeout=300).raise_for_status()
        yield {"PREFECT_API_URL": f"{server.url}/api", "PREFECT_API_AUTH_STRING": server.password}


@pytest.fixture(autouse=True)
def manyfit_home(tmp_path_factory, monkeypatch):
    """Each test has a MANYFIT_HOME of its own."""
    directory = tmp_path_factory.getbasetemp() / "homes" / uuid4().hex
    monkeypatch.setenv("MANYFIT_HOME", str(directory))
    return directory


@pytest.fixture
def prefect_client(prefect_server):
    """A client of the session's server, which also records this test's flow runs."""
    from prefect import get_client
    from prefect.settings import temporary_settings

    with temporary_settings(prefect_server), get_client(sync_client=True) as client:
        yield client


@pytest.fixture
def run_cli(prefect_client, capsys, tmp_path, monkeypatch):
    """Run a command in this process and in `tmp_path`: `run_cli("bag", path, "--target", "y")`."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        capsys.readouterr()
        status = execute([str(argument) for argument in arguments])
        return CompletedProcess(arguments, status, *capsys.readouterr())

    return run_command
