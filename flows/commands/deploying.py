"""`manyfit serve` and `manyfit export`, which need neither Prefect nor Dask."""

import logging
import os
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from cyclopts.validators import Number

from manyfit.errors import InputError
lazy from manyfit.export.bag import export_onnx
lazy from manyfit.serialization.file import load
lazy from manyfit.serving.access import TOKEN_VARIABLE, check_listen_address
lazy from manyfit.serving.app import create_app
lazy from manyfit.serving.model_watcher import ModelWatcher
lazy from manyfit.serving.server import run_server


def serve(
    model: Path,
    /,
    *,
    port: Annotated[int, Parameter(validator=Number(gte=0, lte=65535))] = 8000,
    host: str = "127.0.0.1",
    max_body_mib: Annotated[int, Parameter(validator=Number(gte=1))] = 16,
    trusted: Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)] = (),
) -> None:
    """Serve a model's predictions over HTTP, until stopped.

    Args:
        model: A model.manyfit file, or a directory such as models/latest. Changes are followed.
        port: The TCP port; 0 selects a free one.
        host: The address to listen on. Any but loopback requires MANYFIT_SERVE_TOKEN.
        max_body_mib: The size limit of a request body, in MiB.
        trusted: The qualified name of a third-party type that the model may contain.
    """
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    check_listen_address(host, token)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("manyfit.serving").setLevel(logging.INFO)
    watcher = ModelWatcher(model, trusted)
    app = create_app(watcher, token=token, max_body_bytes=max_body_mib * 2**20)
    run_server(
        app, host, port, lambda url: print(f"Serving {watcher.current.path} at {url}", flush=True)
    )


def export(model: Path, /, *, out: Path) -> None:
    """Convert a bag, with its preprocessing, to an ONNX graph.

    Args:
        model: A model.manyfit file.
        out: The .onnx file to write.
    """
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise InputError(f"--out {out}: expected the path of a file that ends in .onnx")
    bag = load(model)
    if out.exists() and out.samefile(model):
        raise InputError(f"--out {out}: that is the model; choose another path")
    export_onnx(bag, out)
    print(f"Wrote {out} ({out.stat().st_size:,} bytes)")
