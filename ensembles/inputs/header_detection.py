"""Locating the header among the first rows of a text file or a worksheet."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise, zip_longest

import pandas as pd

from manyfit.errors import InputError
from manyfit.inputs.column_names import check_column_count
from manyfit.inputs.numbers import detect_decimal_mark
from manyfit.inputs.parse_context import ParseContext
from manyfit.inputs.strings import MISSING_MARKERS, normalize_whitespace

HEAD_ROWS = 200
_NO_HEADER_NOTE = "The table has no header row, so its columns are called 1, 2, 3 and so on."
_MAX_SECOND_HEADERS = 2  # Qualtrics writes the question, and then an import identifier
_VALUE = re.compile(r"[-+\u2212($€£]*\.?\d[\d\s.,:/'-]*(e[-+]?\d+)?[%)€]?", re.IGNORECASE)

type Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Header:
    """The column names, and where the data starts."""

    names: list[str]  # a column without a name is "Unnamed: 0" and so on, as in pandas
    data_start: int  # the number of rows above the data
    raw_names: Sequence[str] = ()
    second_header_rows: Sequence[int] = ()  # row numbers of units or survey subheadings
    note: str = ""


def detect_header(rows: Rows, context: ParseContext) -> Header:
    """Skip titles and notes: the header is the first row that is about as full as the data."""
    cell_counts = [len(list(filter(str.strip, row))) for row in rows]
    indices = [index for index, count in enumerate(cell_counts) if count]
    if not indices:
        raise InputError(f"{context.name}: the table is empty")
    lengths = Counter(len(rows[index]) for index in indices)
    width = max(lengths, key=lambda size: (size > 1 or len(indices) > 9, lengths[size], size))
    check_column_count(width, context)
    column_count = sum(any(map(str.strip, cells)) for cells in zip_longest(*rows, fillvalue=""))
    min_cells = min(column_count, width) * 0.6 if min(column_count, width) > 2 else 1
    full_indices = [
        index
        for index in indices
        if cell_counts[index] >= min_cells and len(rows[index]) >= width - 1
    ] or indices
    is_single_column = column_count == 1 and len(indices) > 9
    top = _skip_single_column_title(rows, indices) if is_single_column else full_indices[0]
    for index in full_indices[1:4]:  # a title or group names may lie above a fuller row of names
        is_fuller = cell_counts[index] > cell_counts[top]
        if is_fuller and _is_above_names(rows[top], rows[index], rows[index + 1 :]):
            top = index
    rows_below = [rows[index] for index in indices if index > top]
    if _is_data_row(rows[top], rows_below):
        return Header([str(number + 1) for number in range(width)], top, note=_NO_HEADER_NOTE)
    names = [normalize_whitespace(cell) for cell in rows[top]]
    if len(names) < width:  # R omits the name of its row names
        has_trailing_delimiter = all(not row[-1].strip() for row in rows_below)
        names = [*names, ""] if has_trailing_delimiter else ["", *names]
    elif not any(names[width:]):
        names = names[:width]
    names = [name or f"Unnamed: {position}" for position, name in enumerate(names)]
    start = top + 1
    while start <= top + _MAX_SECOND_HEADERS and _is_second_header(rows[start:]):
        start += 1
    return Header(names, start, [cell.strip() for cell in rows[top]], range(top + 2, start + 1))


def detect_table_decimal_mark(rows: Rows) -> str | None:
    """Return the decimal mark that `rows` show, for the columns that do not show their own."""
    cells = (cell for row in rows for cell in row if "," in cell or "." in cell)
    numbers = [normalize_whitespace(cell).strip(" $€£%") for cell in islice(cells, 20_000)]
    return detect_decimal_mark(pd.Series(numbers, dtype="str"))


def is_value(cell: str) -> bool:
    """Return whether `cell` looks like a number or a date."""
    return bool(_VALUE.fullmatch(cell.strip()))


def is_missing_cell(cell: str) -> bool:
    """Return whether `cell` is empty or a missing marker."""
    return cell.strip().casefold() in MISSING_MARKERS


def find_value_columns(rows: Rows) -> list[int]:
    """Return the positions of the columns whose first cells are mostly numbers or dates."""
    return list(_iter_value_columns(rows))


def _iter_value_columns(rows: Rows) -> Iterator[int]:
    for position, cells in enumerate(zip_longest(*rows[:12], fillvalue="")):
        if sum(1 if is_value(cell) else -1 for cell in cells if not is_missing_cell(cell)) > 0:
            yield position


def _skip_single_column_title(rows: Rows, indices: Sequence[int]) -> int:
    """A title is as full as a single name, so only a gap or a marker such as # identifies it."""
    cells = ["".join(row).strip() for row in rows]
    top = indices[0]
    for previous, index in pairwise(indices[:6]):
        if is_value(cells[index]) or cells.count(cells[index]) > 1:
            break
        if index > previous + 1 or cells[previous].startswith(("#", "```", "sep=")):
            top = index
    return top


def _is_above_names(upper: Sequence[str], lower: Sequence[str], rows_below: Rows) -> bool:
    cells = [lower[index] for index in find_value_columns(rows_below) if index < len(lower)]
    has_gaps = len(upper) < len(lower) or not all(cell.strip() for cell in upper[1:])
    return has_gaps and bool(cells) and not any(is_value(c) or is_missing_cell(c) for c in cells)


def _is_data_row(row: Sequence[str], rows_below: Rows) -> bool:
    """Return whether the first row contains values, and not names."""
    cells = []
    for index in _iter_value_columns(rows_below or [row]):
        if index < len(row) and not is_missing_cell(row[index]):
            if not is_value(row[index]):
                return False
            cells.append(row[index].strip())
    if not cells:  # only words: names recur below only as a whole repeated header
        data_rows = [other for other in rows_below if len(row) == 1 or other != row]
        return {pair for other in data_rows for pair in enumerate(other)} >= set(enumerate(row))
    return not _is_regular_sequence(cells)


def _is_regular_sequence(cells: Sequence[str]) -> bool:
    """Return whether numbers increase as names do: 0, 1, 2, or years, or wavelengths."""
    values = pd.to_numeric(pd.Series(cells).str.replace(",", "."), errors="coerce")
    steps = values.diff().iloc[1:]
    if not len(steps) or not (steps > 0).all() or steps.max() > 1.5 * steps.min():
        return False
    is_counter = (steps == 1).all() and (values[0] == 0 or 1900 <= values[0] <= 2100)
    return bool(is_counter or len(steps) > 2 or (len(steps) == 2 and values[0] > 100))


def _is_second_header(rows: Rows) -> bool:
    """Return whether the first of `rows`, such as units or "Response", fits none of its columns."""
    if len(rows) < 2 or 2 * sum(map(is_value, rows[0])) > len(rows[0]):
        return False
    row, value_columns = rows[0], set(find_value_columns(rows[1:]))
    words_above_values, unseen_category_count = [], 0
    for position, cell in enumerate(row):
        if is_missing_cell(cell):
            continue
        if position in value_columns:
            if any(map(str.isdigit, cell.strip(" $€£-+(")[:1])):  # such as 12 or 74 bhp
                return False
            words_above_values.append(cell.strip())
            continue
        counts = Counter(other[position] for other in rows[1:] if position < len(other))
        if cell in counts:
            return False
        # Good-Turing: the share of singletons estimates the probability of an unseen value.
        unseen_category_count += 20 * (list(counts.values()).count(1) + 1) <= counts.total()
    if any(map(is_value, words_above_values)):
        return False
    is_only_cell = len(row) > 2 and sum(map(bool, row)) == 1
    if len(words_above_values) == 1 and (is_only_cell or words_above_values[0][0] in "(["):
        return True
    return len(words_above_values) + unseen_category_count > 1
