"""Hashing rows by their values.

The hashes of `hash_frame_rows`, `hash_feature_rows` and `hash_groups` decide the test split, and
schedules store them, so they must never change.
"""

from typing import Any
from zlib import adler32, crc32

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.inputs.strings import MISSING_MARKERS, factorize_strings, normalize_spelling
from manyfit.splits import apply_splitmix64

_BLOCK_SIZE = 2**15  # values hashed at once, so that the temporaries stay in the CPU cache
_MIN_CHECKSUM_BYTES = 256  # from this row size, one call per row is faster than array operations


def hash_frame_rows(frame: pd.DataFrame) -> NDArray[np.uint64]:
    """Hash each row of a parsed frame, whatever the file format and the order of the columns.

    A missing value contributes nothing.
    """
    hashes = np.zeros(len(frame), np.uint64)
    for salt, (_, values) in zip(_hash_strings(list(frame)), frame.items(), strict=True):
        bits, is_present = _convert_to_bits(values)
        for start in range(0, len(frame), _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            hashes[block] += apply_splitmix64(bits[block] ^ salt) * is_present[block]
    return hashes


def hash_feature_rows(features: NDArray) -> NDArray[np.uint64]:
    """Hash each row of a numeric matrix, whose values have at most 8 bytes."""
    salts = apply_splitmix64(np.arange(1, features.shape[1] + 1, dtype=np.uint64))
    blocks = np.array_split(features, 1 + features.size // _BLOCK_SIZE)
    return np.concatenate([apply_splitmix64(_view_bits(b) ^ salts).sum(axis=1) for b in blocks])


def hash_rows(*tables: Any) -> NDArray[np.uint64]:
    """Hash the rows of arrays or data frames of equal length, to find duplicates within one call.

    >>> hashes = hash_rows(np.array([[1, 2], [2, 1], [1, 2]]), pd.DataFrame({"a": list("xxx")}))
    >>> pd.factorize(hashes)[0].tolist()
    [0, 1, 0]
    """
    hashes = np.zeros(len(tables[0]), np.uint64)
    for table in tables:
        if not (isinstance(table, np.ndarray) and table.dtype.kind in "biuf"):
            table_hashes = pd.util.hash_pandas_object(pd.DataFrame(table), index=False).to_numpy()
        elif table[:1].nbytes < _MIN_CHECKSUM_BYTES:
            table_hashes = hash_feature_rows(table.reshape(len(table), table[:1].size))
        else:  # 32 bits alone would collide among 100,000 rows
            rows = map(np.ascontiguousarray, table)
            checksums = (crc32(row.data) << 32 | adler32(row.data) for row in rows)
            table_hashes = np.fromiter(checksums, np.uint64, len(table))
        hashes = apply_splitmix64(hashes) + table_hashes
    return hashes


def hash_groups(values: pd.Series) -> NDArray[np.uint64]:
    """Hash each row's group name. A row without a group gets 0."""
    codes, strings = factorize_strings(values)
    markers = MISSING_MARKERS - {"na", "none"}
    is_present = np.array([string.casefold() not in markers for string in strings])
    return (_hash_strings([string.removesuffix(".0") for string in strings]) * is_present)[codes]


def _convert_to_bits(values: pd.Series) -> tuple[NDArray, NDArray[np.bool_]]:
    """Return an unsigned integer for each value, and whether the value is present."""
    if values.dtype.kind in "biuf":  # as float32, which every format represents alike
        numbers = values.to_numpy(np.float32, na_value=np.nan)
        return _view_bits(numbers), ~np.isnan(numbers)
    if values.dtype.kind == "M":
        seconds = values.to_numpy("M8[s]")  # in UTC if there is a time zone
        return seconds.view(np.uint64), ~np.isnat(seconds)
    codes, strings = factorize_strings(values)
    is_present = np.array([string.casefold() not in MISSING_MARKERS for string in strings])
    return _hash_strings(strings)[codes], is_present[codes]


def _view_bits(numbers: NDArray) -> NDArray:
    return (numbers + numbers.dtype.type(0)).view(f"u{numbers.itemsize}")  # -0.0 + 0.0 is 0.0


def _hash_strings(strings: list[str]) -> NDArray[np.uint64]:
    keys = np.array([normalize_spelling(string) for string in strings], object)
    return pd.util.hash_array(keys, categorize=False)
