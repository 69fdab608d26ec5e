"""Delimited text files, plain or compressed.

Arrow parses a regular file. From the first block that it rejects, or that may contain a stray
quote, the `csv` module continues: it is slower, but it knows the line number of every record.
A large file that is read whole goes to `csv_kernel` first.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from manyfit.errors import InputError
from manyfit.inputs.header_detection import (
    HEAD_ROWS,
    detect_header,
    detect_table_decimal_mark,
    find_value_columns,
    is_missing_cell,
    is_value,
)
from manyfit.inputs.locations import get_suffix, is_url, open_binary, translate_read_errors
from manyfit.inputs.parse_context import ParseContext
from manyfit.inputs.reader import GridReader, RowBlock
from manyfit.inputs.row_counts import DropReason
lazy from manyfit.inputs import csv_kernel

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
KERNEL_MIN_BYTES = 2**24  # for a smaller file, loading the kernel costs more than it saves
_SHORT_NUMBER = re.compile(r"(?:-?(?!0\d)\d[\d.]{0,15}(?:[eE][-+]?\d+)?|NA)?")
_DELIMITERS = "\t;,|"  # of two that fit equally, the earlier is less likely to be part of a value
_WHITESPACE = " "  # any run of spaces and tabs
_END = "\uffff"  # a noncharacter, appended as a line: an unclosed quote absorbs it
_HEAD_CHARACTERS = 2**16
_BLANK_LINE = re.compile(r"[\s,;|\"\x1a]*")
_ROW_COUNT_FOOTER = re.compile(r"\(\d+ rows?(?: affected)?\)\s*")  # of psql and sqlcmd
_OTHER_FORMAT = re.compile(r"(?im)\A(?:\s*(?:[{[]\s*[{[\"]|<[?!]|<html)|PAR1|PK\x03)|^@relation\s")


class DelimitedReader(GridReader):
    """A text file whose delimiter, header and decimal mark are detected from its first lines."""

    def __init__(self, location: str, context: ParseContext, encoding: str | None = None) -> None:
        self._location, self._encoding, self.context = location, encoding, context
        self._source: str | pa.Buffer = location
        with self._translate_errors():
            if is_url(location):
                with open_binary(location) as file:
                    self._source = pa.py_buffer(file.read())
            with self._open_text() as stream:
                lines = stream.readlines(_HEAD_CHARACTERS) + list(islice(stream, 12))
            if "\0" in (text := "".join(lines))[:4]:
                raise UnicodeError
            if _OTHER_FORMAT.search(text):
                raise InputError(f"{context.name}: unsupported format; convert it to CSV")
            self._delimiter = delimiter = _detect_delimiter(lines)
            rows = _split_head(lines, delimiter)
        header = detect_header(rows, context)
        if any(name.count("\n") > 5 for name in header.raw_names):
            raise self._make_quote_error(header.data_start)
        self._head = rows[header.data_start :]
        self._skipped_line_count = sum(
            1 + "".join(row).count("\n") for row in rows[: header.data_start]
        )
        self._has_quotes = '"' in text
        # Arrow reads a quote after ", " as part of the value.
        self._suits_arrow = delimiter != _WHITESPACE and not re.search(
            f'{re.escape(delimiter)} +"(?![",\n])', text
        )
        mark = None
        if delimiter != "," or any("," in "".join(row) for row in self._head):
            mark = detect_table_decimal_mark(self._head)
        mark = mark or ("." if delimiter == "," else None)
        context = replace(context, decimal_mark=mark, has_semicolons=delimiter == ";")
        super().__init__(header, context)

    def _iter_blocks(
        self, keep_blank_rows: bool, convertible_names: Collection[str]
    ) -> Iterator[RowBlock]:
        record_count = self._header.data_start
        with self._translate_errors():
            if convertible_names and (table := self._parse_large_file(convertible_names)):
                yield table, record_count + 1 + np.arange(len(table))
                return
            last_value = "\n"  # with a line break, it may be the content of an unclosed quote
            with suppress(pa.ArrowInvalid):
                for batch in self._iter_arrow_batches() if self._suits_arrow else ():
                    if not self._is_regular(batch) or (keep_blank_rows and _has_null_row(batch)):
                        break
                    first_row, record_count = record_count + 1, record_count + len(batch)
                    yield pa.table(batch), np.arange(first_row, record_count + 1)
                    last_value = "".join(batch.columns[-1][-1:].drop_null().to_pylist())
                else:
                    if "\n" not in last_value:
                        return
            records = self._iter_records(record_count, keep_blank_rows)
            for block in batched(records, self.batch_size, strict=False):
                row_numbers, rows = zip(*block, strict=True)
                columns = [pa.array(cells, pa.large_string()) for cells in zip(*rows, strict=True)]
                columns = [pc.if_else(pc.equal(cells, ""), None, cells) for cells in columns]
                yield pa.table(columns, self._field_names), np.array(row_numbers)

    def _parse_large_file(self, convertible_names: Collection[str]) -> pa.Table | None:
        """Return all rows from the compiled parser, or None if the file does not suit it."""
        size = (
            len(self._source)
            if isinstance(self._source, pa.Buffer)
            else Path(self._source).stat().st_size
        )
        is_plain = self._suits_arrow and not self._encoding and self._delimiter.isascii()
        if not (is_plain and size >= KERNEL_MIN_BYTES and self._skipped_line_count):
            return None
        rows = [row for row in self._head if len(row) == len(self.names)]
        is_numeric = np.array(
            [
                name in convertible_names
                and self.context.decimal_mark != ","
                and (self.context.decimal_mark or not self.context.has_semicolons)
                and all(_SHORT_NUMBER.fullmatch(row[position]) for row in rows[:20])
                for position, name in enumerate(self.names)
            ],
            bool,
        )
        for _ in range(3):  # each attempt reads one more column as text
            with io.BufferedReader(self._open_bytes()) as stream:
                if any(b"\r" in line[:-2] for line in islice(stream, self._skipped_line_count)):
                    break
                try:
                    return csv_kernel.parse_csv(stream, self._delimiter, is_numeric)
                except csv_kernel.IrregularBlockError as error:
                    if error.position < 0:
                        break
                    is_numeric[error.position] = False
                except ValueError:  # invalid UTF-8, or no rows
                    break
        return None

    @property
    def _field_names(self) -> list[str]:
        return [str(position) for position in range(len(self.names))]

    def _iter_arrow_batches(self) -> Iterator[pa.RecordBatch]:
        options = (
            arrow_csv.ReadOptions(
                skip_rows=self._skipped_line_count,
                column_names=self._field_names,
                encoding=self._encoding or "utf8",
                block_size=max(2**20, 2**12 * len(self.names)),
            ),
            arrow_csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values=self._has_quotes,
                ignore_empty_lines=False,
            ),
            arrow_csv.ConvertOptions(
                default_column_type=pa.large_string(),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,  # `_is_regular` checks only the batches that are not ASCII
            ),
        )
        with self._open_bytes() as stream:
            yield from arrow_csv.open_csv(stream, *options)

    def _iter_records(self, start: int, keep_blank_rows: bool) -> Iterator[tuple[int, list[str]]]:
        """Yield the row number and the cells of each data record after the first `start`."""
        width, empty_lines = len(self.names), list[int]()
        with self._open_text() as stream:
            reader, line_number = _split_lines(chain(stream, [_END]), self._delimiter), 1
            try:
                for row_number, row in enumerate(reader, 1):
                    is_multiline = reader.line_num > line_number
                    if row == [_END]:
                        return
                    if row and row[-1].rstrip().endswith(_END):
                        raise self._make_quote_error(line_number)
                    if row_number <= start:
                        pass
                    elif is_multiline and (len(row) != width or self._contains_rows(row)):
                        raise self._make_quote_error(line_number)
                    elif len(row) == width:
                        # In a single column, an empty line between values is a missing value.
                        self.dropped_rows[DropReason.BLANK] -= len(empty_lines)
                        yield from ((number, [""]) for number in empty_lines)
                        yield row_number, row
                        empty_lines = []
                    else:
                        self.dropped_rows[self._classify_record(row, row_number)] += 1
                        empty_lines += [row_number] * (keep_blank_rows and width == 1 and not row)
                    line_number = reader.line_num + 1
            except csv.Error:  # the field size limit
                raise self._make_quote_error(line_number) from None

    def _classify_record(self, row: list[str], row_number: int) -> DropReason:
        """Return why a record with the wrong number of cells is not data, or raise `InputError`."""
        text = self._delimiter.join(row)
        if _BLANK_LINE.fullmatch(text):
            return DropReason.BLANK
        if text.startswith(("#", "```")) or _ROW_COUNT_FOOTER.fullmatch(text):
            return DropReason.COMMENT
        is_long = len(row) > len(self.names)
        advice = (
            "quote the values that contain the delimiter" if is_long else "complete or remove it"
        )
        raise InputError(
            f"{self.context.name}: row {row_number} has {len(row)} cell{'s' * (len(row) != 1)} "
            f"where the header has {len(self.names)}: {text[:60]!r}; {advice}"
        )

    def _is_regular(self, batch: pa.RecordBatch) -> bool:
        """Return whether no value has absorbed rows. Invalid UTF-8 raises `ArrowInvalid`."""
        columns = [(column, column.buffers()[2].to_pybytes()) for column in batch.columns]
        if not all(data.isascii() for _, data in columns):
            batch.validate(full=True)
        for column, data in columns:
            if b"\n" in data or b"\r" in data:
                is_candidate = pc.and_(
                    pc.match_substring_regex(column, "[\r\n]"),
                    pc.greater_equal(
                        pc.count_substring(column, self._delimiter), len(self.names) - 1
                    ),
                )
                rows = batch.filter(is_candidate).to_pylist()
                if any(self._contains_rows([cell or "" for cell in row.values()]) for row in rows):
                    return False
        return True

    def _contains_rows(self, row: Sequence[str]) -> bool:
        """Return whether most lines of a multi-line record would be valid rows by themselves."""
        lines = list(filter(str.strip, self._delimiter.join(row).splitlines()))[:20]
        value_columns = find_value_columns(self._head)
        head_cells = {pair for other in self._head for pair in enumerate(other) if pair[1]}

        def is_valid_row(line: str) -> bool:
            cells = next(_split_lines([line], self._delimiter))
            if len(cells) != len(self.names):
                return False
            if not value_columns:
                is_long = len(lines) > 9 and len(cells) > 1
                return is_long or not head_cells.isdisjoint(enumerate(cells))
            values = [cells[i] for i in value_columns if i < len(cells)]
            values = [value for value in values if not is_missing_cell(value)]
            return bool(values) and all(map(is_value, values))

        return len(lines) > 1 and 2 * sum(map(is_valid_row, lines)) > len(lines)

    def _make_quote_error(self, line_number: int) -> InputError:
        return InputError(
            f"{self.context.name}: line {line_number} opens a quote that is not closed there, and "
            'absorbs the following rows; close or remove the quote, or write it as "" inside quotes'
        )

    def _open_bytes(self) -> pa.NativeFile:
        return pa.input_stream(self._source, COMPRESSIONS.get(get_suffix(self._location)))

    def _open_text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self._open_bytes(), self._encoding or "utf-8-sig")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        with translate_read_errors(self._location, "a table"):
            try:
                yield
            except UnicodeError:
                raise InputError(
                    f"{self.context.name}: not {self._encoding or 'UTF-8'} text; name its encoding "
                    "with --encoding, such as cp1252 or utf-16"
                ) from None


def _split_lines(lines: Iterable[str], delimiter: str) -> Any:
    if delimiter == _WHITESPACE:
        lines = (f"{line.expandtabs(1).strip()}\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _split_head(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    return list(islice(_split_lines(lines, delimiter), HEAD_ROWS))


def _detect_delimiter(lines: Sequence[str]) -> str:
    """Return the delimiter that splits the most lines into the same number of cells."""
    if declaration := re.match(r'"?sep=(.)"?\s', "".join(lines[:1])):
        return declaration[1]

    def measure_fit(delimiter: str) -> tuple[int, int]:
        """Return the number of rows that have the most frequent width, and that width."""
        try:
            rows = [row for row in _split_head(lines[:50], delimiter) if row]
        except csv.Error:  # the field size limit
            return 0, 0
        widths = Counter(len(row) for row in rows if len(row) > 1)
        width, row_count = max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))
        if 3 * row_count < max(1, len(rows)):
            return 0, 0
        rows = [row for row in rows if not row[0].startswith("#")] or rows
        if delimiter == "," and width == 2 and len(rows[0]) == 1:  # one column with decimal commas
            return (0, 0) if all(is_value(",".join(row)) for row in rows[1:]) else (row_count, 2)
        if delimiter == _WHITESPACE:  # spaces also occur in "74 bhp" and "2024-01-31 10:00"
            number_count = sum(map(bool, (re.fullmatch(r"[-+.,\deE]+", c) for c in rows[-1])))
            is_units = width == 2 and len({row[-1] for row in rows[1:]}) == 1
            is_ragged = row_count < 0.9 * len(rows) or len(rows[0]) not in (width, width - 1)
            if is_units or is_ragged or number_count < (2 if ":" in rows[-1][-1] else 1):
                return 0, 0
        return row_count, width

    fits = {delimiter: measure_fit(delimiter) for delimiter in _DELIMITERS}
    best = max(fits, key=lambda delimiter: (fits[delimiter][0], delimiter != "|"))
    return _WHITESPACE if best == "\t" and measure_fit(_WHITESPACE) > fits[best] else best


def _has_null_row(batch: pa.RecordBatch) -> bool:
    """Return whether a row has only nulls: Arrow reads an empty line and ",," alike."""
    if not all(column.null_count for column in batch.columns):
        return False
    is_null = [column.is_null().to_numpy(zero_copy_only=False) for column in batch.columns]
    return bool(np.all(is_null, axis=0).any())
