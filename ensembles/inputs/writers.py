"""Writing a table batch by batch, atomically."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from os import PathLike
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv
lazy from openpyxl import Workbook
lazy from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, Cell
lazy from pyarrow.parquet import ParquetWriter

from manyfit.atomic import write_atomically
from manyfit.errors import InputError

MAX_SHEET_ROWS = 2**20 - 1
# Text that a spreadsheet would evaluate. Labels such as -1, +ve and @home are inert.
_FORMULA = r"^\s*(?:=.|[-+@].*[(|!]|[-+][\d.]+[-+*/]\d)"


def write_table(frames: Iterable[pd.DataFrame], path: str | PathLike[str]) -> int:
    """Write frames with the same columns as one table, and return its number of rows.

    The suffix chooses the format. In CSV and TSV, text that a spreadsheet would run as a
    formula is prefixed with an apostrophe; Excel and Parquet files store it unchanged.
    """
    path = Path(path)
    write = get_writer(path)
    row_count = 0

    def convert_frames() -> Iterator[pa.Table]:
        nonlocal row_count
        for frame in frames:
            row_count += len(frame)
            yield pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)

    tables = convert_frames()
    first_table = next(tables, pa.table({}))
    with write_atomically(path) as temporary_path:
        write(first_table.schema, chain([first_table], tables), temporary_path)
    return row_count


def get_writer(path: Path) -> Callable[[pa.Schema, Iterable[pa.Table], Path], None]:
    """Return the writer for the suffix of `path`. Call it early, to reject a bad path at once."""
    if path.is_dir():
        raise InputError(
            f"{path}: is a directory; give --out a file name, such as {path / 'out.csv'}"
        )
    suffix = "".join(path.suffixes[-2:] if path.suffix.lower() == ".gz" else path.suffixes[-1:])
    if suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: cannot write this format; use {', '.join(_WRITERS)}")
    return _WRITERS[suffix.lower()]


def _write_text(schema: pa.Schema, tables: Iterable[pa.Table], path: Path) -> None:
    delimiter = "\t" if path.name.lower().removesuffix(".gz").endswith(".tsv") else ","
    names = _escape_formulas(pa.array(schema.names, pa.string())).to_pylist()
    header = pd.DataFrame(columns=names).to_csv(sep=delimiter, index=False, lineterminator="\n")
    with pa.output_stream(path, "gzip" if path.suffix.lower() == ".gz" else None) as stream:
        stream.write(header.encode())
        for table in tables:
            columns = [_format_column(column) for column in table.columns]
            # Arrow quotes all text or none, and none is more readable where it suffices.
            special_characters = f'[{delimiter}"\r\n]'
            needs_quotes = any(
                pc.any(pc.match_substring_regex(c, special_characters)).as_py()
                for c in columns
                if _is_text(c)
            )
            style = "needed" if needs_quotes else "none"
            options = csv.WriteOptions(
                include_header=False, delimiter=delimiter, quoting_style=style
            )
            csv.write_csv(pa.table(columns, names), stream, options)


def _write_parquet(schema: pa.Schema, tables: Iterable[pa.Table], path: Path) -> None:
    with ParquetWriter(path, schema) as writer:
        for table in tables:
            writer.write_table(table.cast(schema))


def _write_sheet(schema: pa.Schema, tables: Iterable[pa.Table], path: Path) -> None:
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()

    def make_cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        cell = Cell(sheet, 1, 1, ILLEGAL_CHARACTERS_RE.sub("", value))
        cell.data_type = "s"
        return cell

    sheet.append([make_cell(name) for name in schema.names])
    row_count = 0
    for table in tables:
        if (row_count := row_count + len(table)) > MAX_SHEET_ROWS:
            raise InputError(
                f"a sheet holds {MAX_SHEET_ROWS:,} rows; write .csv or .parquet instead"
            )
        for row in zip(*table.to_pydict().values(), strict=True):
            sheet.append([make_cell(value) for value in row])
    workbook.save(path)


def _format_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_boolean(column.type):
        return pc.if_else(column, "True", "False")
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return _escape_formulas(column) if _is_text(column) else column


def _escape_formulas(text: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    is_formula = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(is_formula).as_py():
        return text
    return pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


_WRITERS = {
    **dict.fromkeys((".csv", ".tsv", ".csv.gz", ".tsv.gz"), _write_text),
    ".parquet": _write_parquet,
    ".xlsx": _write_sheet,
}
