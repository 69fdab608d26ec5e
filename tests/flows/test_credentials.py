"""The credentials in a URL reach the file's server, and nothing else."""

import json
import signal
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

from manyfit.errors import InputError
from manyfit.flows import BagJob, BoostJob, bag
from manyfit.tasks.errors import redact_exceptions
from tests.flows.tables import QUICK, write_sales
from tests.processes import Command
from tests.waiting import wait_until

SECRET = "s3cr3t" + "token"  # split, because tracebacks quote source lines


class SignedRequestHandler(SimpleHTTPRequestHandler):
    def send_head(self):
        return super().send_head() if SECRET in self.path else self.send_error(403)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def signed_url(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    directory = tmp_path_factory.mktemp("files")
    pd.read_csv(write_sales(directory / "sales.csv")).to_parquet(directory / "sales.parquet")
    handler = partial(SignedRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/sales.parquet?signature={SECRET}.1"
        server.shutdown()


def dump_server_records(client):
    readers = (client.read_flow_runs, client.read_task_runs, client.read_artifacts)
    records = [*client.read_deployments(), *client.read_logs()]
    records += [record for read in readers for record in read()]
    return "\n".join(record.model_dump_json() for record in records)


def test_runs_store_and_print_no_credentials(run_cli, prefect_client, signed_url, tmp_path):
    process = run_cli("bag", signed_url, "--target", "amount", *QUICK)
    assert process.returncode == 0, process.stderr
    with pytest.raises(InputError) as raised:
        bag({"data": signed_url.replace("sales", "absent"), "target": "amount"})
    records = dump_server_records(prefect_client)
    assert signed_url.partition("?")[0] in records
    assert SECRET not in records + process.stdout + process.stderr + str(raised.value)
    for name in ("report.json", "report.html", "predictions.csv"):
        assert SECRET not in (tmp_path / "manyfit-out" / name).read_text()


def test_a_scheduled_run_reads_a_signed_url(prefect_client, prefect_server, signed_url, tmp_path):
    options = f'data = "{signed_url}"\ntarget = "amount"\nmembers = 2\nhidden = [16]'
    (tmp_path / "signed.toml").write_text(f'job = "bag"\n{options}')
    command = ["manyfit", "schedule", "signed.toml", "--every", 10**6, "--now"]
    with Command(tmp_path, *command, environment=prefect_server) as service:
        wait_until((tmp_path / "manyfit-out" / "latest").exists)
        service.process.send_signal(signal.SIGTERM)
        assert service.wait() == 0
    assert SECRET not in dump_server_records(prefect_client) + service.output


def test_a_job_is_serialized_without_credentials_and_restores_only_its_own(monkeypatch):
    url = f"https://user:{SECRET}@files.invalid/sales.csv?signature={SECRET}"
    job = BagJob(data=url, target="amount", cluster=f"tls://user:{SECRET}@dask.invalid:8786")
    assert SECRET not in job.model_dump_json() + repr(job) + str(job) + job.artifact_prefix
    monkeypatch.setenv("MANYFIT_SIGNED_URLS", json.dumps(job.get_signed_urls()))
    parameters = job.model_dump(mode="json")
    assert BagJob(**parameters).restore_credentials() == job
    other = BagJob(**parameters | {"data": "https://other.invalid/sales.csv"})
    assert other.restore_credentials().data == "https://other.invalid/sales.csv"
    with pytest.raises(InputError, match=r"files\.invalid/sales\.csv: it must be a local path"):
        BoostJob.from_options({"data": url})


def test_a_data_frame_is_not_serialized_as_a_flow_parameter():
    options = {"data": pd.DataFrame({"amount": [SECRET]}), "target": "amount"}
    for job in (options, BagJob(**options)):
        assert bag.serialize_parameters({"job": job})["job"]["data"] == "<DataFrame>"


def test_an_exception_with_credentials_in_its_cause_is_replaced():
    with pytest.raises(OSError, match=r"^cannot read$") as raised, redact_exceptions():
        raise FileNotFoundError("cannot read") from ValueError(f"https://files.invalid/a?{SECRET}")
    assert (raised.value.__cause__, raised.value.__suppress_context__) == (None, True)
