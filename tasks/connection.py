"""Configuring Prefect's client for a server, and waiting until the server has recorded a run."""

import os
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.context import FlowRunContext, TaskRunContext
from prefect.events.worker import EventsWorker
from prefect.exceptions import PrefectException
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings, temporary_settings

from manyfit.tasks.errors import ServiceError
from manyfit.tasks.server import LocalServer, start_local_server
from manyfit.urls import redact_urls

START_TIMEOUT_SECONDS, FLUSH_TIMEOUT_SECONDS, HEALTH_TIMEOUT_SECONDS = 120, 5, 10
API_ERRORS = (httpx.HTTPError, PrefectException)  # raised by a request to an unavailable server


@contextmanager
def connect_to_prefect() -> Iterator[LocalServer | None]:
    """Use the user's server and yield None, or else use the local server and yield it."""
    if FlowRunContext.get() or TaskRunContext.get():  # a subflow uses the server of its parent
        yield None
        return
    with start_local_server() as server:
        # With Prefect's default of five retries, each request to a dead server blocks for minutes.
        settings: dict[Any, Any] = {"PREFECT_CLIENT_MAX_RETRIES": 1}
        if server:
            _wait_for_start(server)
            settings |= {
                "PREFECT_API_URL": f"{server.url}/api",
                "PREFECT_API_AUTH_STRING": server.password,
                "PREFECT_UI_URL": server.url,
                "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": False,
                "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": False,
            }
        with temporary_settings(settings):
            if not server:
                _check_configured_server()
            try:
                yield server
            finally:  # these workers send in the background, and would stay bound to this server
                timeout = FLUSH_TIMEOUT_SECONDS if is_server_reachable() else 0
                EventsWorker.drain_all(timeout)
                APILogWorker.drain_all(timeout)


def is_server_reachable(timeout: float = 0) -> bool:
    """Return whether the server answers a health check, polling it for `timeout` seconds."""
    # Prefect's client would retry, and changing its settings takes longer than the request.
    api, deadline = get_current_settings().api, time.monotonic() + timeout
    verify: ssl.SSLContext | bool = False
    if str(api.url).lower().startswith("https:") and not api.tls_insecure_skip_verify:
        verify = ssl.create_default_context(cafile=api.ssl_cert_file) if api.ssl_cert_file else True
    while True:
        with suppress(httpx.TransportError):
            httpx.get(f"{api.url}/health", timeout=HEALTH_TIMEOUT_SECONDS, verify=verify)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(1)


def wait_for_task_runs(flow_run_id: UUID, last_task_run_id: UUID | None) -> None:
    """Wait until the server has the final state of every task run of a flow run.

    Task runs reach the server as events, which it records in order and after a delay.
    """
    flow_run_filter = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run_id]))
    deadline = time.monotonic() + FLUSH_TIMEOUT_SECONDS
    with suppress(*API_ERRORS), get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            runs = client.read_task_runs(flow_run_filter=flow_run_filter)
            is_complete = last_task_run_id in (None, *(run.id for run in runs))
            if is_complete and all(run.state and run.state.is_final() for run in runs):
                return
            time.sleep(0.03)


def _wait_for_start(server: LocalServer) -> None:
    for name in ("no_proxy", "NO_PROXY"):  # the password must not be sent through a proxy
        hosts = os.environ.get(name) or os.environ.get(name.swapcase(), "")
        if "127.0.0.1" not in hosts and hosts != "*":
            os.environ[name] = f"{hosts},127.0.0.1".lstrip(",")
    try:
        # The URL is plain HTTP; verify=False only skips loading the CA certificates.
        url = f"{server.url}/api/health"
        httpx.get(url, timeout=START_TIMEOUT_SECONDS, verify=False).raise_for_status()
    except httpx.HTTPError:
        raise ServiceError(
            f"the local Prefect server did not start; see {server.log_path}"
        ) from None


def _check_configured_server() -> None:
    try:
        with get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except (httpx.HTTPError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        message = (
            f"cannot use the Prefect server at {get_current_settings().api.url}: {cause}. Check "
            "PREFECT_API_URL and PREFECT_API_AUTH_STRING, or unset them to use a local server"
        )
        raise ServiceError(redact_urls(message)) from None
