import re
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import httpx
import pytest

from manyfit import InputError
from manyfit.flows.cli import execute
from manyfit.serving.access import TOKEN_VARIABLE, check_listen_address
from manyfit.serving.model_watcher import ModelWatcher
from tests.processes import Command
from tests.serving.tables import convert_to_rows, make_houses
from tests.waiting import wait_until


def promote_run(directory, name, model_path):
    (directory / name).mkdir(parents=True)
    shutil.copy(model_path, directory / name / "model.manyfit")
    (directory / "link").symlink_to(name)
    (directory / "link").replace(directory / "latest")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "models.invalid"])
def test_other_addresses_require_a_token(host):
    with pytest.raises(InputError, match=TOKEN_VARIABLE):
        check_listen_address(host, "")
    check_listen_address(host, "a token")


def test_command_checks_the_token_first(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv(TOKEN_VARIABLE, " ")
    # The model does not exist, so no socket is opened even if the check were absent.
    assert execute(["serve", str(tmp_path / "absent.manyfit"), "--host", "0.0.0.0"]) == 2
    assert TOKEN_VARIABLE in capsys.readouterr().err


def test_command_names_a_port_in_use(model_paths, capsys):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert execute(["serve", str(model_paths["regressor"]), "--port", str(port)]) == 2
    assert f"port {port}" in capsys.readouterr().err


@pytest.mark.parametrize("relative_path", [".", "latest", "latest/model.manyfit"])
def test_watcher_keeps_the_old_model_until_a_valid_one_arrives(
    model_paths, tmp_path, relative_path
):
    promote_run(tmp_path, "first", model_paths["regressor"])
    watcher = ModelWatcher(tmp_path / relative_path)
    first = watcher.current
    watcher.reload_if_changed()
    assert watcher.current is first
    promote_run(tmp_path, "second", __file__)
    shutil.rmtree(tmp_path / "first")
    watcher.reload_if_changed()
    assert watcher.current is first
    assert watcher.is_stale
    shutil.copy(model_paths["classifier"], tmp_path / "second" / "model.manyfit")
    watcher.reload_if_changed()
    assert watcher.current.predictor.model.classes_.tolist() == ["cheap", "expensive"]
    assert not watcher.is_stale


def test_server_follows_latest_under_load_without_an_error(model_paths, tmp_path):
    models, is_finished = tmp_path / "models", Event()
    promote_run(models, "first", model_paths["regressor"])
    with Command(tmp_path, "manyfit", "serve", "models/latest", "--port", 0) as command:
        wait_until(lambda: command.has_printed("http://127.0.0.1:"))
        url = re.search(r"http://\S+", command.output)[0]
        prediction_types = []

        def send_requests(row_count):
            body = {"rows": convert_to_rows(make_houses(row_count, 1)[0])}
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                while not is_finished.is_set():
                    response = client.post("/predict", json=body).raise_for_status()
                    prediction_types.append(type(response.json()["predictions"][0]["prediction"]))

        with ThreadPoolExecutor() as pool:
            futures = [pool.submit(send_requests, row_count) for row_count in (1, 1, 100)]
            try:
                wait_until(lambda: float in prediction_types)
                promote_run(models, "corrupt", __file__)
                wait_until(lambda: command.has_printed("the reload failed"))
                health = httpx.get(f"{url}/health", trust_env=False).json()
                promote_run(models, "third", model_paths["classifier"])
                wait_until(lambda: str in prediction_types)
            finally:
                is_finished.set()
            for future in futures:
                future.result()
        assert health == {"status": "ok", "model": "first/model.manyfit", "stale": True}
        command.process.terminate()
        assert command.wait() == 0
        assert "Traceback" not in command.output


def test_serve_and_export_import_neither_prefect_nor_dask():
    script = (
        "import sys, manyfit.flows.cli, manyfit.flows.commands.deploying, manyfit.export.bag, "
        "manyfit.serving.app, manyfit.serving.multiview, manyfit.serving.server;"
        "sys.exit(sorted({'prefect', 'dask', 'distributed'} & set(sys.modules)) or None)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
