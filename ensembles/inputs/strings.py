"""Normalizing column names and string values."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# Case-folded. A superset of the markers of pandas.read_csv, so that a file and its frame agree.
MISSING_MARKERS = frozenset({
    "", "?", "-", "--", ".", "\u2013", "\u2014", "na", "n/a", "n.a.", "<na>", "#na", "#n/a",
    "#n/a n/a", "nan", "-nan", "nat", "null", "none", "\\n", "1.#ind", "-1.#ind", "1.#qnan",
    "-1.#qnan",
})  # fmt: skip
SAMPLE_SIZE = 2_000
STRING_DTYPE = pd.StringDtype("pyarrow", na_value=np.nan)  # the dtype "str"
_ZERO_DATES = ("0000-00-00", "0000-00-00 00:00:00")  # MySQL's missing date
_PLAIN_TEXT_MARKERS = pa.array([*MISSING_MARKERS, *_ZERO_DATES], pa.large_string())
_ZERO_WIDTH_CHARACTERS = dict.fromkeys(map(ord, "\0\u200b\ufeff"))


def normalize_whitespace(value: Any) -> str:
    """Return `value` as an NFC string with single spaces. A whole float loses its ".0"."""
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    text = str(value)
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", text).translate(_ZERO_WIDTH_CHARACTERS)
    return " ".join(text.split())


def normalize_spelling(value: Any) -> str:
    """Return a key for `value` that ignores case, spacing and a final period."""
    return unicodedata.normalize("NFKC", normalize_whitespace(value)).casefold().removesuffix(".")


def split_name(name: Any) -> list[str]:
    """Split a column name into lower-case words.

    >>> split_name("PassengerId")
    ['passenger', 'id']
    """
    return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).casefold())


def factorize_strings(values: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Return each value's index into a list of normalized strings, whose last, "", is null."""
    if isinstance(values.dtype, pd.CategoricalDtype):  # already hashed; omit unused categories
        codes = values.array.codes.astype(np.intp)
        is_used = np.zeros(len(values.dtype.categories) + 1, bool)
        is_used[codes], is_used[-1] = True, True
        strings = [*map(normalize_whitespace, values.dtype.categories[is_used[:-1]].tolist()), ""]
        return (np.cumsum(is_used) - 1)[codes], strings
    codes, uniques = pd.factorize(values)
    strings = [*map(normalize_whitespace, uniques.tolist()), ""]
    return np.where(codes < 0, len(uniques), codes), strings


def convert_to_strings(values: pd.Series) -> pd.Series:
    """Return `values` with the dtype `str`. Strings and nulls are unchanged."""
    if values.dtype.kind == "f":
        with suppress(pa.ArrowInvalid):  # whole numbers, such as identifiers beside missing values
            strings = pa.array(values).cast(pa.int64()).cast(pa.large_string())
            return pd.Series(strings, values.index, STRING_DTYPE, values.name)
        values = values.map(normalize_whitespace, na_action="ignore")
    return values.astype("str")


def convert_to_arrow(values: pd.Series) -> pa.Array | pa.ChunkedArray:
    """Return `values` as Arrow strings, without a copy if they are strings."""
    return pa.array((values if values.dtype == STRING_DTYPE else values.astype(STRING_DTYPE)).array)


def convert_to_plain_text(values: pd.Series) -> pd.Series:
    """Return `values` as stripped, lower-case NFKC strings, with "" for each missing marker."""
    text = values.astype("str").fillna("")
    if not text.str.isascii().all():
        text = text.str.normalize("NFKC").str.replace("\u2212", "-").str.replace("\u200b", "")
    strings = convert_to_arrow(text.str.strip(" \t\r\n\0").str.lower())
    strings = pc.if_else(pc.is_in(strings, _PLAIN_TEXT_MARKERS), "", strings)
    return pd.Series(pd.array(strings, STRING_DTYPE), values.index, name=values.name)


def sample_values(values: pd.Series) -> pd.Series:
    """Return a seeded sample of at most `SAMPLE_SIZE` of the non-null `values`."""
    values = values.dropna() if values.hasnans else values
    if len(values) <= SAMPLE_SIZE:
        return values
    return values.iloc[np.sort(np.random.default_rng(0).integers(len(values), size=SAMPLE_SIZE))]
