"""`manyfit serve` with a default bag, and FastAPI around a HistGradientBoosting pipeline.

Each side answers the same requests from the same client, so the ratio of the times is that of the
requests per second. The error is the fraction of misclassified test rows.
"""

import atexit
import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import manyfit
from benchmarks.case import DATA, Case, Workload

HOST, CONNECTION_COUNT = "127.0.0.1", 4
REQUEST_COUNTS = {1: 1000, 1000: 100}  # by the rows in a request
TRAIN_ROWS, TARGET = 16_000, "income"
PIPELINE_TYPES = ("functools.partial", "sklearn.utils.validation.check_array")
STARTUP_TIMEOUT_SECONDS = 300
SERVE_COMMAND = [str(Path(sys.executable).with_name("manyfit")), "serve", "model.manyfit"]


class PeerRequest(BaseModel):
    rows: list[dict[str, Any]]


def create_peer_app() -> FastAPI:
    """Return the application that a user of scikit-learn would write."""
    app, pipeline = FastAPI(), joblib.load("pipeline.joblib")
    labels = pipeline.classes_.tolist()
    names = [f"probability_{label}" for label in labels]

    @app.post("/predict")
    def predict(request: PeerRequest) -> JSONResponse:
        probabilities = pipeline.predict_proba(pd.DataFrame(request.rows))
        pairs = zip(probabilities.argmax(axis=1).tolist(), probabilities.tolist(), strict=True)
        predictions = [
            dict(zip(names, row, strict=True), prediction=labels[index]) for index, row in pairs
        ]
        return JSONResponse({"predictions": predictions})

    return app


def read_split() -> tuple[pd.DataFrame, pd.DataFrame]:
    table = pd.read_csv(DATA / "benchmark" / "adult.csv.gz").sample(frac=1, random_state=0)
    return table[:TRAIN_ROWS], table[TRAIN_ROWS:]


def fit_pipeline(train: pd.DataFrame) -> Pipeline:
    X = train.drop(columns=TARGET)
    names = X.select_dtypes(exclude="number").columns.tolist()
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    return make_pipeline(
        make_column_transformer((encoder, names), remainder="passthrough"),
        HistGradientBoostingClassifier(categorical_features=[*range(len(names))], random_state=0),
    ).fit(X, train[TARGET])


def serve_bag(row_count: int) -> Workload:
    train, test = read_split()
    bag = manyfit.BaggedClassifier(random_state=0).fit(train.drop(columns=TARGET), train[TARGET])
    manyfit.save(bag, "model.manyfit")
    return create_workload(SERVE_COMMAND, test, row_count)


def serve_pipeline_with_manyfit(row_count: int) -> Workload:
    train, test = read_split()
    manyfit.save(fit_pipeline(train), "model.manyfit")
    options = [f"--trusted={name}" for name in PIPELINE_TYPES]
    return create_workload([*SERVE_COMMAND, *options], test, row_count)


def serve_pipeline_with_fastapi(row_count: int) -> Workload:
    train, test = read_split()
    joblib.dump(fit_pipeline(train), "pipeline.joblib")
    command = [sys.executable, "-m", "uvicorn", "--factory", "benchmarks.serving:create_peer_app"]
    return create_workload([*command, "--host", HOST, "--no-access-log"], test, row_count)


def create_workload(command: list[str], test: pd.DataFrame, row_count: int) -> Workload:
    """Start the server, and return a workload that fails unless every response has status 200."""
    port = start_server(command)
    rows = json.loads(test.drop(columns=TARGET).to_json(orient="records"))
    starts = [
        index * row_count % (len(rows) - row_count) for index in range(REQUEST_COUNTS[row_count])
    ]
    bodies = [json.dumps({"rows": rows[start : start + row_count]}).encode() for start in starts]
    (response,) = post_bodies(port, [json.dumps({"rows": rows}).encode()])
    labels = [record["prediction"] for record in json.loads(response)["predictions"]]
    error_rate = float((test[TARGET] != labels).mean())

    def send_requests() -> float:
        shares = [bodies[index::CONNECTION_COUNT] for index in range(CONNECTION_COUNT)]
        with ThreadPoolExecutor(CONNECTION_COUNT) as pool:
            list(pool.map(partial(post_bodies, port), shares))
        return error_rate

    return send_requests


def start_server(command: list[str]) -> int:
    """Return the port of a server that accepts connections, and runs until this process ends."""
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    process = subprocess.Popen([*command, "--port", str(port)])
    atexit.register(process.kill)
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as client:
            if client.connect_ex((HOST, port)) == 0:
                return port
        time.sleep(0.1)
    raise RuntimeError(f"{command} did not start")


def post_bodies(port: int, bodies: list[bytes]) -> list[bytes]:
    connection, contents = HTTPConnection(HOST, port), []
    for body in bodies:
        connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        contents.append(response.read())
        if response.status != 200:
            raise RuntimeError(f"status {response.status}: {contents[-1][:500]!r}")
    connection.close()
    return contents


PEERS = {
    "FastAPI and HistGradientBoosting": serve_pipeline_with_fastapi,
    "manyfit serve and HistGradientBoosting": serve_pipeline_with_manyfit,
}
CASES = [
    Case(
        f"serve {request_count:,} requests", "command", row_count, serve_bag, PEERS, needs_data=True
    )
    for row_count, request_count in REQUEST_COUNTS.items()
]
