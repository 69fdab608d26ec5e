"""Running an application on uvicorn."""

import socket
from collections.abc import Callable
from contextlib import suppress

import uvicorn
from fastapi import FastAPI

from manyfit.errors import InputError
from manyfit.parallel import limit_blas_threads

_SHUTDOWN_TIMEOUT_SECONDS = 25  # for running requests; Kubernetes kills a container after 30


def run_server(app: FastAPI, host: str, port: int, report_url: Callable[[str], None]) -> None:
    """Serve `app` until SIGINT or SIGTERM. `report_url` receives the base URL."""
    is_ipv6 = ":" in host
    try:
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}, port {port}: {error.strerror}; "
            "choose another --host or --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    config = uvicorn.Config(
        app,
        http="h11",  # unlike httptools, it limits the size of the headers
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    with listener, limit_blas_threads(), suppress(KeyboardInterrupt):
        report_url(f"http://{f'[{host}]' if is_ipv6 else host}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])
