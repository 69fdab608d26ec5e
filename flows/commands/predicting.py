"""`manyfit predict`, which needs neither Prefect nor Dask."""

import sys
from functools import partial
from pathlib import Path

from manyfit.errors import InputError
lazy from manyfit.inference.files import predict_file


def predict(
    model: Path,
    input: str,
    /,
    *,
    out: Path,
    interval: float | None = None,
    explain: bool = False,
    threshold: float | None = None,
    trusted: tuple[str, ...] = (),
    sheet: str | None = None,
    encoding: str | None = None,
) -> None:
    """Apply a model to new rows or images.

    Args:
        model: A model.manyfit file.
        input: A table, a directory of descriptor tables, or a directory of images.
        out: The table to write: .csv, .tsv, .parquet or .xlsx.
        interval: Add columns lower and upper, to cover this fraction of the targets, such as 0.9.
        explain: Add a baseline and each column's contribution, which sum to the prediction.
        threshold: Of two classes, predict the second where its probability is at least this.
        trusted: The qualified name of a third-party class that the model may use. Repeatable.
        sheet: The sheet of an Excel file.
        encoding: The encoding of a text file that is not UTF-8, such as cp1252.
    """
    if interval is not None and not 0 < interval < 1:
        raise InputError(f"--interval {interval:g}: give a level between 0 and 1, such as 0.9")
    warn = partial(print, "Warning:", file=sys.stderr)
    row_count = predict_file(
        model,
        input,
        out,
        interval=interval,
        explain=explain,
        threshold=threshold,
        trusted=trusted,
        sheet=sheet,
        encoding=encoding,
        warn=warn,
    )
    print(f"Wrote {row_count:,} prediction{'s' * (row_count != 1)} to {out}")
