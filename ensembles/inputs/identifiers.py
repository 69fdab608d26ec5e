"""Recognizing identifiers and codes. A name is only ever evidence in addition to the values."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.inputs.strings import split_name

MAX_EXACT_INTEGER = 2**53  # float64 cannot represent every integer past this
_ID_WORDS = {"id", "ids", "uuid", "guid", "uid", "identifier"}
_FILE_WORDS = {"image", "img", "file", "filename", "filepath", "path", "photo", "url"}
_COUNTER_NAMES = {"index", "idx", "row", "rownum", "rowid", "rownames", "record", "#", "level 0"}
_NUMBERING_WORDS = {"no", "nr", "number", "num", "key", "code", "serial", "ref", "#"}
_ENTITY_WORDS = {
    "account", "acct", "customer", "client", "user", "member", "patient", "employee", "student",
    "order", "invoice", "ticket", "transaction", "policy", "card", "phone", "ssn", "sku", "barcode",
}  # fmt: skip
_MEASUREMENT_WORDS = {
    "t", "x", "time", "second", "minute", "hour", "day", "week", "month", "quarter", "year", "age",
    "step", "period", "cycle", "epoch", "rank", "position", "size", "dose", "depth", "distance",
    "timestamp", "stamp", "date", "created", "updated", "price", "cost", "revenue", "income",
    "salary", "amount", "sale", "value", "total", "budget", "population", "count", "byte", "area",
}  # fmt: skip


def has_identifier_name(name: str) -> bool:
    """Return whether `name` suggests an identifier, a row counter or a saved index."""
    words = split_name(name)
    return has_key_name(name) or " ".join(words) in _COUNTER_NAMES or words[:1] == ["unnamed"]


def has_key_name(name: str) -> bool:
    """Return whether `name`, like store_id or image, suggests that the values name entities."""
    words = split_name(name) or [""]
    is_file_name = words[0] in _FILE_WORDS and set(words[1:]) <= {"name", "path", "id"}
    return is_file_name or words[0] in _ID_WORDS or words[-1] in _ID_WORDS


def has_rare_repeats(counts: NDArray) -> bool:
    """Return whether values with these `counts` repeat too rarely to learn from as categories."""
    frequent_share = counts[counts >= 5].sum() / counts.sum()
    return bool(counts.max() == 1 or (len(counts) >= 10 and frequent_share < 0.25))


def contains_codes(name: str, integers: NDArray) -> bool:
    """Return whether the non-missing `integers` are labels, whose magnitude has no meaning."""
    words = split_name(name) or [""]
    low, high = integers.min(), integers.max()
    if has_key_name(name):
        return True
    if has_identifier_name(name):
        is_saved_index = words == ["unnamed", "0"] and has_rare_repeats(_count_values(integers))
        return is_saved_index or _count_values(integers).max() == 1
    is_measurement = _has_measurement_name(name)
    if max(high, -low) >= MAX_EXACT_INTEGER:
        return not is_measurement
    if len(integers) < 20:
        return False
    is_dense = high - low < 2 * len(integers)
    if words[-1] in _NUMBERING_WORDS or (words[-1].endswith("id") and is_dense):
        return _count_values(integers).max() == 1
    width = len(str(int(high)))
    if low < 10 ** (width - 1) or width < 5 or is_measurement:
        return False
    # Measurements rarely fill the range of one digit count without leaving it. Random keys do.
    fills_range = width >= 7 and high - low > 0.7 * 10**width
    return (fills_range or words[-1] in _ENTITY_WORDS) and has_rare_repeats(_count_values(integers))


def is_row_counter(values: pd.Series) -> bool:
    """Return whether the parsed `values` of a whole table number its rows from 0 or 1."""
    if values.dtype.kind not in "iuf" or len(values) < 20:
        return False
    if values.dtype == np.float64 and values.to_numpy()[0] % 1:
        return False
    numbers = values.to_numpy(np.float64, na_value=np.nan)
    low = numbers.min()
    is_counter = (
        low in (0, 1)
        and numbers.max() - low == len(numbers) - 1
        and (np.diff(np.sort(numbers)) == 1).all()
    )
    # A sample of a large table has gaps, but is indexed by row number.
    lag = values.index[0] - numbers[0]
    follows_index = lag in (0, 1) and (values.index.to_numpy() - numbers == lag).all()
    return bool(is_counter or follows_index) and not _has_measurement_name(str(values.name))


def _has_measurement_name(name: str) -> bool:
    words = (word.rstrip("s0123456789") for word in split_name(name))
    return not _MEASUREMENT_WORDS.isdisjoint(words)


def _count_values(integers: NDArray) -> NDArray:
    return np.unique(integers, return_counts=True)[1]
