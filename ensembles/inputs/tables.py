"""Opening a table of any format.

To add a format, write a `TableReader` in its own module and add one line to `TABLE_FORMATS`.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import pandas as pd

from manyfit.errors import InputError
from manyfit.inputs.dates import add_date_order
from manyfit.inputs.locations import TableLocation, get_suffix, is_url
from manyfit.inputs.parse_context import ParseContext, issue_warning
from manyfit.inputs.reader import FrameReader, TableReader
from manyfit.inputs.type_inference import infer_column
from manyfit.urls import redact_urls


@dataclass(frozen=True)
class TableFormat:
    """A file format, and the reader that is imported when it is first needed."""

    reader: str  # "module:Class" in this package, called as Class(location, context, **options)
    suffixes: tuple[str, ...]
    options: tuple[str, ...] = ()  # the arguments of `open_table` that the reader takes


TABLE_FORMATS = (
    DELIMITED := TableFormat("delimited:DelimitedReader", (".csv", ".tsv", ".tab"), ("encoding",)),
    PARQUET := TableFormat("parquet:ParquetReader", (".parquet", ".parq", ".pq")),
    TableFormat(
        "workbooks:WorkbookReader", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), ("sheet",)
    ),
)
_TEXT_SUFFIXES = (".txt", ".data", ".dat", ".gz", ".bz2", ".zst")
_UNSUPPORTED_SUFFIXES = (
    ".arff", ".arrow", ".avro", ".db", ".dta", ".feather", ".h5", ".html", ".jpg", ".json",
    ".jsonl", ".manyfit", ".mat", ".npy", ".npz", ".orc", ".pdf", ".pkl", ".png", ".rds",
    ".sas7bdat", ".sav", ".sqlite", ".tar", ".xml", ".xz", ".zip",
)  # fmt: skip


def open_table(
    source: TableLocation | Any,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    warn: Callable[[str], None] = issue_warning,
) -> TableReader:
    """Open a path, a URL or a data frame, reading only enough to find its columns."""
    if not isinstance(source, str | os.PathLike):
        return FrameReader(source, ParseContext("data frame", warn=warn))
    location = os.fspath(source)
    context = ParseContext(redact_urls(location), warn=warn)
    if not is_url(location) and not os.path.exists(location):  # noqa: PTH110  (never raises)
        raise InputError(f"{location}: no such file{_suggest_file(Path(location))}")
    table_format = detect_format(location)
    if sheet and "sheet" not in table_format.options:
        raise InputError(f"{context.name}: only a workbook has sheets; omit --sheet")
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(f"--encoding {encoding}: no such encoding; try cp1252") from None
    options = {"sheet": sheet, "encoding": encoding}
    reader_class = resolve_name(f"{__package__}.{table_format.reader}")
    return reader_class(location, context, **{name: options[name] for name in table_format.options})


def detect_format(location: str) -> TableFormat:
    """Choose by suffix. Otherwise a directory or a URL is Parquet, and a file is text."""
    if os.path.isdir(location):  # noqa: PTH112  (never raises)
        return PARQUET
    suffix = get_suffix(location)
    for table_format in TABLE_FORMATS:
        if suffix in table_format.suffixes:
            return table_format
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(
            f"{redact_urls(location)}: unsupported format {suffix}; "
            "give a CSV, TSV, Excel or Parquet table"
        )
    return PARQUET if is_url(location) and suffix not in _TEXT_SUFFIXES else DELIMITED


def read_table(
    source: TableLocation | Any, *, sheet: str | None = None, encoding: str | None = None
) -> pd.DataFrame:
    """Read a table, with each column parsed as its inferred type and indexed by row number."""
    reader = open_table(source, sheet=sheet, encoding=encoding)
    return parse_columns(reader.read(convertible_names=set(reader.names)), reader.context)


def parse_columns(frame: pd.DataFrame, context: ParseContext) -> pd.DataFrame:
    """Parse each column of `frame` as its inferred type, and exclude none."""
    context = add_date_order(context, frame)
    columns = {
        name: infer_column(values, context, detect_identifiers=False)[1].array
        for name, values in frame.items()
    }
    return pd.DataFrame(columns, frame.index, copy=False)


def _suggest_file(path: Path) -> str:
    with suppress(OSError):
        names = [sibling.name for sibling in path.parent.iterdir()]
        if matches := get_close_matches(path.name, names, n=1):
            return f'; did you mean "{matches[0]}"?'
    return ""
