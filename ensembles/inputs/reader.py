"""The interface of every table format, and the row filter that text and workbooks share."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.inputs.column_names import find_columns, normalize_names
from manyfit.inputs.frames import as_table, convert_arrow_table
from manyfit.inputs.header_detection import Header, is_value
from manyfit.inputs.parse_context import ParseContext
from manyfit.inputs.row_counts import DropReason
from manyfit.inputs.schema import contains_strings
from manyfit.inputs.strings import normalize_spelling

BATCH_ROWS = 2**15
BATCH_VALUES = 2**21
_TOTALS_LABEL = re.compile(r"\s*(grand )?(totals?|sum):?\s*", re.IGNORECASE)

type RowBlock = tuple[pa.Table, NDArray[np.int64]]  # rows, and their numbers in the file


class TableReader(ABC):
    """An open table. Text stays text until a schema parses it.

    Attributes
    ----------
    names : list of str
        The column names.
    context : ParseContext
        The table's name and conventions.
    note : str
        A choice that was made in opening the table, and the option that changes it.
    dropped_rows : Counter of DropReason
        The rows that the last pass found not to be data.
    """

    def __init__(self, names: list[str], context: ParseContext, note: str = "") -> None:
        self.names, self.context, self.note = names, context, note
        self.has_string_names = True
        self.dropped_rows: Counter[DropReason] = Counter()

    @property
    def batch_size(self) -> int:
        """The approximate number of rows in a batch."""
        return max(1, min(BATCH_ROWS, BATCH_VALUES // max(1, len(self.names))))

    @abstractmethod
    def iter_frames(
        self, batch_size: int | None, keep_blank_rows: bool, convertible_names: Collection[str] = ()
    ) -> Iterator[pd.DataFrame]:
        """Yield non-empty frames, indexed by row number. A `batch_size` of None is unbounded."""

    def read(
        self, *, keep_blank_rows: bool = False, convertible_names: Collection[str] = ()
    ) -> pd.DataFrame:
        """Return all rows, without the columns that have neither a name nor a value.

        The exact spelling of the columns `convertible_names` is not needed, so those that hold
        only plain numbers may be returned as float64.
        """
        normalize_names(self.names, self.context)
        frames = list(self.iter_frames(None, keep_blank_rows, convertible_names))
        if not frames:
            raise self.make_empty_error()
        frame = pd.concat(frames) if len(frames) > 1 else frames[0]
        padding = [
            name
            for name in self.names
            if name.startswith("Unnamed: ")
            and not frame[name].astype("str").fillna("").str.strip().any()
        ]
        return frame.drop(columns=padding) if padding else frame

    def find_names(self, expected: Iterable[Any]) -> list[str]:
        """Return this table's spelling of each of the `expected` column names."""
        try:
            positions = find_columns(list(expected), self.names, self.context)
        except InputError as error:
            raise InputError(f"{error} {self.note}".strip()) from None
        return [self.names[position] for position in positions]

    def make_empty_error(self) -> InputError:
        """Return the error for a table without rows."""
        return InputError(f"{self.context.name}: the table is empty; it has a header but no rows")


@dataclass(frozen=True)
class Partition:
    """Consecutive rows of one file. Any machine that reaches `url` can read them."""

    url: str = field(repr=False)  # may contain credentials
    version: str  # changes when the file does
    row_offset: int  # the number of rows of the table before these
    row_count: int
    row_groups: tuple[int, ...] = ()  # of Parquet
    path_values: dict[str, str | None] = field(default_factory=dict)  # Hive's, such as year=2024


class PartitionedReader(TableReader):
    """A table that workers can read without the client.

    Attributes
    ----------
    parts : list of Partition
    rows : int
        The number of rows of all `parts`.
    warnings : sequence of str
        What opening the table found.
    header_row_count : int
        The rows above the data. Row numbers include them, so that messages match the file.
    """

    parts: list[Partition]
    rows: int
    warnings: Sequence[str] = ()
    header_row_count = 0

    @abstractmethod
    def iter_partition(self, partition: Partition) -> Iterator[pd.DataFrame]:
        """Yield the rows of `partition` in batches, indexed by row number."""

    def iter_frames(
        self, batch_size: int | None, keep_blank_rows: bool, convertible_names: Collection[str] = ()
    ) -> Iterator[pd.DataFrame]:
        for partition in self.parts:
            yield from self.iter_partition(partition)


class FrameReader(TableReader):
    """A data frame of any library that narwhals supports."""

    def __init__(self, data: Any, context: ParseContext) -> None:
        frame = pd.DataFrame(as_table(data))
        super().__init__(normalize_names(frame.columns, context), context)
        self.has_string_names = contains_strings(frame.columns)
        self._frame = frame.set_axis(self.names, axis=1).set_axis(range(1, len(frame) + 1))

    def iter_frames(
        self, batch_size: int | None, keep_blank_rows: bool, convertible_names: Collection[str] = ()
    ) -> Iterator[pd.DataFrame]:
        step = batch_size or len(self._frame) + 1
        return (
            self._frame.iloc[start : start + step] for start in range(0, len(self._frame), step)
        )


class GridReader(TableReader):
    """A table that people edit, and so may contain blank rows, further headers and totals."""

    def __init__(self, header: Header, context: ParseContext, note: str = "") -> None:
        super().__init__(header.names, context, header.note or note)
        self._header = header
        # Without a header, or with numbers for names, a row like the header is data.
        names = [] if all(map(is_value, header.names)) else header.names
        self._header_keys = [
            "" if name.startswith("Unnamed: ") else normalize_spelling(name) for name in names
        ]
        spellings = {convert(name) for name in names for convert in (str, str.lower, str.upper)}
        # A byte-order mark starts each joined export, and makes the quotes after it literal.
        first_names = [f"\ufeff{quote}{name}{quote}" for name in spellings for quote in ("", '"')]
        spellings |= {*header.raw_names, *first_names, ""}
        self._header_spellings = pa.array(spellings, pa.large_string())

    @abstractmethod
    def _iter_blocks(
        self, keep_blank_rows: bool, convertible_names: Collection[str]
    ) -> Iterator[RowBlock]:
        """Yield the rows below the header, with null for an empty cell."""

    def iter_frames(
        self, batch_size: int | None, keep_blank_rows: bool, convertible_names: Collection[str] = ()
    ) -> Iterator[pd.DataFrame]:
        self.dropped_rows = Counter()
        for row_number in self._header.second_header_rows:
            self.dropped_rows[DropReason.SECOND_HEADER] += 1
            self._warn_dropped(row_number, "continues the header")
        previous = None
        blocks = self._iter_blocks(keep_blank_rows, convertible_names)
        for table, row_numbers in _merge_blocks(blocks, batch_size):
            frame = convert_arrow_table(table).set_axis(self.names, axis=1).set_axis(row_numbers)
            if len(positions := self._find_non_data(table, row_numbers, keep_blank_rows)):
                frame = frame.drop(index=row_numbers[positions])
            if len(frame):
                if previous is not None:
                    yield previous
                previous = frame
        if previous is not None:
            yield self._drop_totals(previous)

    def _find_non_data(
        self, table: pa.Table, row_numbers: NDArray, keep_blank_rows: bool
    ) -> list[int]:
        """Count, and return the positions of, the blank rows and the repeats of the header."""
        candidates = np.arange(len(table))
        for column in table.columns:
            if not len(candidates):
                return []
            values = column if len(candidates) == len(table) else column.take(candidates)
            is_candidate = values.is_null(nan_is_null=True)
            if pa.types.is_large_string(values.type):
                is_name = pc.is_in(pc.ascii_trim_whitespace(values), self._header_spellings)
                is_candidate = pc.or_(is_candidate, is_name)
            candidates = candidates[is_candidate.to_numpy()]
        positions = []
        rows = zip(*(column.take(candidates).to_pylist() for column in table.columns), strict=True)
        for position, row in zip(candidates.tolist(), rows, strict=True):
            cells = [cell if isinstance(cell, str) else "" for cell in row]
            cells[0] = re.sub('^\ufeff"(.*)"$', r"\1", cells[0])
            keys = list(map(normalize_spelling, cells))
            if not any(keys) and not keep_blank_rows:
                self.dropped_rows[DropReason.BLANK] += 1
                positions.append(position)
            elif keys == self._header_keys:
                if not self.dropped_rows[DropReason.REPEATED_HEADER]:
                    self._warn_dropped(row_numbers[position], "repeats the header")
                self.dropped_rows[DropReason.REPEATED_HEADER] += 1
                positions.append(position)
            elif sorted(keys) == sorted(self._header_keys):
                raise InputError(
                    f"{self.context.name}: row {row_numbers[position]} repeats the header with the "
                    "columns in another order; reorder the columns of the rows below it"
                )
        return positions

    def _drop_totals(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Drop the last row if a label that occurs only there, such as "Total", marks it."""
        if min(frame.shape) > 1:
            for position, label in enumerate(frame.iloc[-1:, :20].to_numpy()[0]):
                is_label = isinstance(label, str) and _TOTALS_LABEL.fullmatch(label)
                if is_label and (frame.iloc[:, position] == label).sum() == 1:
                    self.dropped_rows[DropReason.TOTALS] += 1
                    self._warn_dropped(frame.index[-1], f'contains totals ("{label.strip()}")')
                    return frame.iloc[:-1]
        return frame

    def _warn_dropped(self, row_number: int, reason: str) -> None:
        self.context.warn(f"{self.context.name}: row {row_number} {reason}, and is left out")


def _merge_blocks(blocks: Iterable[RowBlock], batch_size: int | None) -> Iterator[RowBlock]:
    """Concatenate consecutive blocks until they have at least `batch_size` rows."""
    tables, row_numbers, row_count = [], [], 0
    for table, numbers in blocks:
        tables.append(table)
        row_numbers.append(numbers)
        row_count += len(table)
        if batch_size and row_count >= batch_size:
            yield pa.concat_tables(tables), np.concatenate(row_numbers)
            tables, row_numbers, row_count = [], [], 0
    if row_count:
        yield pa.concat_tables(tables), np.concatenate(row_numbers)
