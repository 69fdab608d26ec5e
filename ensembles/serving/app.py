"""The FastAPI application."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import ConfigDict, TypeAdapter
from starlette.requests import ClientDisconnect

from manyfit.errors import InputError
from manyfit.serving.access import authorize_request
from manyfit.serving.model_watcher import ModelWatcher
from manyfit.serving.openapi import create_openapi_document
from manyfit.serving.predictor import Predictor
from manyfit.serving.request import (
    PredictRequest,
    parse_request,
)

DEFAULT_MAX_BODY_BYTES = 16 * 2**20
_MAX_INLINE_BODY_BYTES = 2048  # predicting so few rows costs less than switching threads twice
_JSON_ENCODER: TypeAdapter[Any] = TypeAdapter(Any, config=ConfigDict(ser_json_inf_nan="null"))
_logger = logging.getLogger(__name__)


def create_app(
    watcher: ModelWatcher,
    *,
    token: str | None = None,
    max_body_bytes: int = DEFAULT_MAX_BODY_BYTES,
    poll_interval: float = 1.0,
) -> FastAPI:
    """Return the ASGI application that serves `watcher.current`.

    Parameters
    ----------
    watcher : ModelWatcher
    token : str, optional
        The bearer token of every endpoint but /health. Without it, Host must be loopback.
    max_body_bytes : int, default=16 MiB
        A request that declares a longer body gets status 413 before the body is read.
    poll_interval : float, default=1.0
        Seconds between checks for a new model and for drift.
    """
    executor = ThreadPoolExecutor(os.process_cpu_count(), "predict")

    @asynccontextmanager
    async def run_background_tasks(app: FastAPI) -> AsyncIterator[None]:
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(poll(watcher, poll_interval))
                for poll in (_poll_model, _poll_drift)
            ]
            yield
            for task in tasks:
                task.cancel()

    async def predict(request: Request) -> Response:
        authorize_request(request, token)
        if request.scope["query_string"]:
            raise InputError("query: options such as interval are fields of the JSON body")
        predictor, body = watcher.current.predictor, await request.body()
        if predictor.is_low_latency and len(body) <= _MAX_INLINE_BODY_BYTES:
            parsed = parse_request(body)
            if not parsed.explain:
                return _predict_request(predictor, parsed)
        return await asyncio.get_running_loop().run_in_executor(
            executor, lambda: _predict_request(predictor, parse_request(body))
        )

    async def get_health(request: Request) -> Response:
        path = watcher.current.path
        model_name = f"{path.parent.name}/{path.name}"
        return _create_response({"status": "ok", "model": model_name, "stale": watcher.is_stale})

    def get_drift(request: Request) -> Response:
        authorize_request(request, token)
        if not (window := watcher.current.predictor.drift_window):
            raise HTTPException(404, "this model stores no profile of its training columns")
        return _create_response(window.create_report())

    def get_openapi_document(request: Request) -> Response:
        authorize_request(request, token)
        predictor = watcher.current.predictor
        return _create_response(create_openapi_document(predictor, requires_token=bool(token)))

    async def reject_input(request: Request, error: Exception) -> Response:
        return _create_response({"detail": str(error)}, 422)

    # FastAPI's own schema would not follow the model, and its pages load third-party scripts.
    app = FastAPI(
        openapi_url=None,
        max_body_size=max_body_bytes,
        lifespan=run_background_tasks,
        exception_handlers={InputError: reject_input, ClientDisconnect: reject_input},
    )
    app.add_route("/predict", predict, ["POST"])
    app.add_route("/health", get_health)
    app.add_route("/drift", get_drift)
    app.add_route("/openapi.json", get_openapi_document)
    return app


def _predict_request(predictor: Predictor, request: PredictRequest) -> Response:
    if not request.rows:
        return _create_response({"predictions": []})
    result = predictor.predict_rows(request)
    return _create_response(result if result.drift else {"predictions": result.predictions})


def _create_response(content: Any, status_code: int = 200) -> Response:
    return Response(_JSON_ENCODER.dump_json(content), status_code, media_type="application/json")


async def _poll_model(watcher: ModelWatcher, interval: float) -> None:
    while True:
        await asyncio.sleep(interval)
        await asyncio.to_thread(watcher.reload_if_changed)


async def _poll_drift(watcher: ModelWatcher, interval: float) -> None:
    """Log each finding when it appears in the window."""
    previous_keys: set[tuple[str, str]] = set()
    while True:
        await asyncio.sleep(interval)
        if not (window := watcher.current.predictor.drift_window):
            continue
        try:
            report = await asyncio.to_thread(window.create_report)
        except Exception:  # monitoring must not stop the server or the reloads
            _logger.exception("The drift test failed")
            continue
        for finding in report.drift:
            if (finding.column, finding.kind) not in previous_keys:
                _logger.warning("In the last %d rows, %s", report.rows, finding.message)
        previous_keys = {(finding.column, finding.kind) for finding in report.drift}
