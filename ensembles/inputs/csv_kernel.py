"""A one-pass parser for large, regular CSV files.

It converts short decimal numbers while it tokenizes, which no library does without also accepting
zero-padded codes and rounding long integers. It gives up on anything irregular, and the general
parsers in `delimited` then read the file and report the cause.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from manyfit.jit import compile_inline, compile_kernel

BLOCK_BYTES = 2**21
MAX_DIGITS = 15  # such a mantissa is exact in float64
# Powers of ten up to 1e22 are exact too, so one operation rounds correctly (Clinger, 1990).
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])
_LF, _CR, _QUOTE, _PLUS, _MINUS, _PERIOD, _ZERO, _LOWER_E, _UPPER_E, _N, _A = b'\n\r"+-.0eENA'
_SUCCESS, _IRREGULAR = -1, -2  # any other status is the position of a column that is not numeric


class IrregularBlockError(ValueError):
    """A block needs a general parser or, if `position` is not negative, that column as text."""

    def __init__(self, position: int = _IRREGULAR) -> None:
        self.position = position


def parse_csv(stream: IO[bytes], delimiter: str, is_numeric: NDArray[np.bool_]) -> pa.Table:
    """Parse the rest of `stream` into float64 and string columns, or raise IrregularBlockError."""
    types = [pa.float64() if is_number else pa.large_string() for is_number in is_numeric]
    schema = pa.schema({str(position): dtype for position, dtype in enumerate(types)})
    parse = partial(_parse_block, delimiter=ord(delimiter), is_numeric=is_numeric, schema=schema)
    with ThreadPoolExecutor(pa.cpu_count()) as executor:
        blocks = executor.map(parse, _iter_blocks(stream), buffersize=2 * pa.cpu_count())
        return pa.Table.from_batches(blocks)


def _iter_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield whole lines. The last byte is a line feed, at which every scan stops."""
    while block := stream.read(BLOCK_BYTES) + stream.readline():
        yield block if block.endswith(b"\n") else block + b"\n"


def _parse_block(
    block: bytes, delimiter: int, is_numeric: NDArray[np.bool_], schema: pa.Schema
) -> pa.RecordBatch:
    data = np.frombuffer(block, np.uint8)
    row_count, text_count = np.count_nonzero(data == _LF), np.count_nonzero(~is_numeric)
    if row_count * len(is_numeric) > 2 * len(data):  # empty lines; this bounds the allocations
        raise IrregularBlockError
    numbers = np.empty((len(is_numeric) - text_count, row_count))
    spans = np.empty((text_count, row_count, 2), np.int32)
    if (status := _scan_rows(data, delimiter, is_numeric, numbers, spans)) != _SUCCESS:
        raise IrregularBlockError(status)
    all_numbers = pa.array(numbers.ravel())  # slicing it costs less than converting each column
    starts, span_rows, columns = count(0, row_count), iter(spans), []
    for is_number in is_numeric:
        if is_number:
            columns.append(all_numbers.slice(next(starts), row_count))
            continue
        offsets, characters = _copy_strings(data, next(span_rows))
        validity = np.packbits(offsets[1:] > offsets[:-1], bitorder="little")
        buffers = [pa.py_buffer(array) for array in (validity, offsets, characters)]
        columns.append(pa.Array.from_buffers(pa.large_string(), row_count, buffers))
    batch = pa.RecordBatch.from_arrays(columns, schema=schema)
    if not block.isascii():
        batch.validate(full=True)
    return batch


@compile_kernel
def _scan_rows(
    data: NDArray, delimiter: int, is_numeric: NDArray, numbers: NDArray, spans: NDArray
) -> int:
    """Fill `numbers` (columns, rows) and the byte `spans` (columns, rows, 2) of the strings."""
    index, last_position = 0, len(is_numeric) - 1
    for row in range(numbers.shape[1]):
        number_column = 0
        for position in range(len(is_numeric)):
            if is_numeric[position]:
                numbers[number_column, row], index = _scan_number(data, index)
                number_column += 1
            else:
                spans[position - number_column, row, 0] = index
                index = _scan_string(data, index, delimiter)
                if index < 0:
                    return _IRREGULAR
                spans[position - number_column, row, 1] = index
            if data[index] == _CR and data[index + 1] == _LF:
                index += 1
            if data[index] != (_LF if position == last_position else delimiter):
                is_cell_end = data[index] == delimiter or data[index] == _LF
                return position if is_numeric[position] and not is_cell_end else _IRREGULAR
            index += 1
    return _SUCCESS


@compile_inline
def _scan_number(data: NDArray, start: int) -> tuple[float, int]:
    """Return a number and its end, or NaN and `start` if it is absent, padded or too long."""
    is_negative = data[start] == _MINUS
    first = start + is_negative
    mantissa, index = _scan_digits(data, first, 0)
    digit_count, exponent = index - first, 0
    if digit_count == 0:
        return np.nan, start + (2 if data[start] == _N and data[start + 1] == _A else 0)
    if digit_count > 1 and data[first] == _ZERO:
        return np.nan, start
    if data[index] == _PERIOD:
        mantissa, end = _scan_digits(data, index + 1, mantissa)
        exponent, index = index + 1 - end, end
        digit_count -= exponent
    if data[index] == _LOWER_E or data[index] == _UPPER_E:
        sign = data[index + 1]
        first = index + 1 + (sign in (_MINUS, _PLUS))
        power, index = _scan_digits(data, first, 0)
        if index == first or index > first + 3:
            return np.nan, start
        exponent += -power if sign == _MINUS else power
    if digit_count > MAX_DIGITS or abs(exponent) >= len(_POWERS_OF_TEN):
        return np.nan, start
    signed = float(mantissa * (1 - 2 * is_negative))
    scale = _POWERS_OF_TEN[abs(exponent)]
    return signed / scale if exponent < 0 else signed * scale, index


@compile_inline
def _scan_digits(data: NDArray, index: int, value: int) -> tuple[int, int]:
    """Append the digits from `index` on to `value`, and return it with their end."""
    while True:
        digit = np.int64(data[np.uint64(index)]) - _ZERO  # an unsigned index skips the wraparound
        if np.uint64(digit) > np.uint64(9):
            return value, index
        value = 10 * value + int(digit)
        index += 1


@compile_inline
def _scan_string(data: NDArray, index: int, delimiter: int) -> int:
    """Return the end of a cell, or -1 if a quote is not closed on the same line."""
    if data[index] != _QUOTE:
        while True:
            character = np.int64(data[np.uint64(index)])
            if character in (delimiter, _LF, _CR):
                return index
            index += 1
    while data[index] == _QUOTE:  # a doubled quote closes and reopens
        index += 1
        while data[index] != _QUOTE:
            if data[index] == _LF or data[index] == _CR:
                return -1
            index += 1
        index += 1
    return index


@compile_kernel
def _copy_strings(data: NDArray, spans: NDArray) -> tuple[NDArray, NDArray]:
    """Return the Arrow offsets and characters of the cells in `spans`, without their quoting."""
    offsets = np.zeros(len(spans) + 1, np.int64)
    characters = np.empty(np.sum(spans[:, 1] - spans[:, 0]), np.uint8)
    size = 0
    for row in range(len(spans)):
        is_quoted = data[spans[row, 0]] == _QUOTE
        index, end = spans[row, 0] + is_quoted, spans[row, 1] - is_quoted
        while index < end:
            character = data[np.uint64(index)]
            characters[np.uint64(size)] = character
            size += 1
            index += 2 if is_quoted and character == _QUOTE else 1
        offsets[row + 1] = size
    return offsets, characters
