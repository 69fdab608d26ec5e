"""Worksheets of Excel and OpenDocument workbooks."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import IO, Any
from xml.etree.ElementTree import Element, iterparse
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from manyfit.errors import InputError, suggest_choice
from manyfit.inputs.header_detection import HEAD_ROWS, detect_header, detect_table_decimal_mark
from manyfit.inputs.locations import get_suffix, open_binary, translate_read_errors
from manyfit.inputs.parse_context import ParseContext
from manyfit.inputs.reader import GridReader, RowBlock
from manyfit.inputs.strings import normalize_spelling, normalize_whitespace

_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

type CellRange = tuple[tuple[int, int], tuple[int, int]]  # first and last (row, column), from 0


class WorkbookReader(GridReader):
    """The named sheet, or else the first visible one that is not far smaller than another."""

    def __init__(self, location: str, context: ParseContext, sheet: str | None = None) -> None:
        is_ods = get_suffix(location) == ".ods"  # calamine does not report its merged cells
        with translate_read_errors(location, "a workbook"), open_binary(location) as file:
            workbook = CalamineWorkbook.from_filelike(file)
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=not is_ods)
                for name in _list_candidate_sheets(workbook, sheet, context)
            }
            worksheet, note = _choose_sheet(sheets)
            rows = worksheet.to_python(skip_empty_area=False)
            merged_ranges = (
                list(_iter_ods_merged_ranges(file, worksheet.name))
                if is_ods
                else worksheet.merged_cell_ranges
            )
        head = [[normalize_whitespace(cell) for cell in row] for row in rows[:HEAD_ROWS]]
        header = detect_header(head, context)
        for (top, left), (bottom, right) in merged_ranges or ():
            if header.data_start <= top < len(rows) and left < len(rows[top]):
                for row in rows[top : bottom + 1]:
                    row[left : right + 1] = [rows[top][left]] * len(row[left : right + 1])
        self._rows = rows[header.data_start :]
        decimal_mark = detect_table_decimal_mark(head[header.data_start :])
        super().__init__(header, replace(context, decimal_mark=decimal_mark), note)

    def _iter_blocks(
        self, keep_blank_rows: bool, convertible_names: Collection[str]
    ) -> Iterator[RowBlock]:
        if self._rows:
            columns = [_convert_cells(cells) for cells in zip(*self._rows, strict=True)]
            table = pa.table(columns, [str(position) for position in range(len(columns))])
            yield table, self._header.data_start + 1 + np.arange(len(table))


def _iter_ods_merged_ranges(file: IO[bytes], sheet_name: str) -> Iterator[CellRange]:
    """Yield the merged cells of one sheet of an OpenDocument file."""
    with ZipFile(file) as archive, archive.open("content.xml") as content:
        top, is_selected = 0, False
        for event, element in iterparse(content, ("start", "end")):
            if element.tag == f"{_ODS_TABLE}table" and event == "start":
                is_selected = element.get(f"{_ODS_TABLE}name") == sheet_name
            elif element.tag == f"{_ODS_TABLE}table-row" and event == "end":
                if is_selected:
                    left = 0
                    for cell in element:
                        height = _get_count(cell, "rows-spanned")
                        width = _get_count(cell, "columns-spanned")
                        if height * width > 1:
                            yield (top, left), (top + height - 1, left + width - 1)
                        left += _get_count(cell, "columns-repeated")
                    top += _get_count(element, "rows-repeated")
                element.clear()


def _get_count(element: Element, attribute: str) -> int:
    return int(element.get(f"{_ODS_TABLE}number-{attribute}", 1))


def _convert_cells(cells: Sequence[Any]) -> pa.Array:
    """Convert a column to float64 if it has only numbers, and otherwise to strings."""
    cells = [None if cell == "" else cell for cell in cells]
    if set(map(type, cells)) <= {float, int, type(None)}:
        return pa.array([cell and float(cell) for cell in cells], pa.float64())
    strings = [c if isinstance(c, str | None) else normalize_whitespace(c) for c in cells]
    return pa.array(strings, pa.large_string())


def _list_candidate_sheets(
    workbook: CalamineWorkbook, sheet: str | None, context: ParseContext
) -> list[str]:
    """Return the name of `sheet`, which may be a number from 1, or else the visible sheets."""
    names = workbook.sheet_names
    if not sheet:
        metadata = workbook.sheets_metadata
        return [item.name for item in metadata if item.visible == SheetVisibleEnum.Visible] or names
    names_by_key = {str(number): name for number, name in enumerate(names, 1)}
    names_by_key |= {normalize_spelling(name): name for name in names}
    if normalize_spelling(sheet) not in names_by_key:
        raise InputError(f'{context.name}: no sheet "{sheet}"; {suggest_choice(sheet, names)}')
    return [names_by_key[normalize_spelling(sheet)]]


def _choose_sheet(sheets: dict[str, CalamineSheet]) -> tuple[CalamineSheet, str]:
    """Return the sheet to read, and a note if others have content."""
    sizes = {name: sheet.height * sheet.width for name, sheet in sheets.items()}
    chosen = next(name for name, size in sizes.items() if 10 * size >= max(sizes.values()))
    others = ", ".join(f'"{name}"' for name, size in sizes.items() if size and name != chosen)
    note = f'Only the sheet "{chosen}" was read; --sheet chooses from {others}.'
    return sheets[chosen], note if others else ""
