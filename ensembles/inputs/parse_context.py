"""The conventions of one table, and the messages about its values."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.inputs.strings import convert_to_plain_text


class InputWarning(UserWarning):
    """A table was read, but some of its values or rows need attention."""


def issue_warning(message: str) -> None:
    """Issue `message` as an `InputWarning`."""
    warnings.warn(message, InputWarning, stacklevel=2)


@dataclass(frozen=True)
class ParseContext:
    """The source of some values, and the conventions that resolve ambiguous ones.

    A series from a file is indexed by its row numbers in that file, which messages quote.
    """

    name: str = ""  # the path or the redacted URL; empty for an estimator's input
    decimal_mark: str | None = None  # "." or ","; None if the table does not show it
    day_first: bool | None = None
    has_semicolons: bool = False  # the delimiter of the locales that write a thousand as 1.000
    na_values: tuple[str, ...] = ()
    warn: Callable[[str], None] = issue_warning

    def format_message(self, message: str) -> str:
        """Prefix `message` with the name of the table."""
        return f"{self.name}: {message}" if self.name else message

    def describe_first(self, values: pd.Series, mask: NDArray[np.bool_]) -> str:
        """Return the table, row, column and text of the first value in `mask`."""
        position = int(mask.argmax())
        text = str(values.iloc[position]).strip()[:60]
        return self.format_message(
            f'row {values.index[position]}, column "{values.name}": "{text}"'
        )

    def mask_na_values(self, values: pd.Series) -> pd.Series:
        """Replace the `na_values` by null. Numbers and dates are compared by value."""
        if not self.na_values:
            return values
        if values.dtype.kind in "iuf":
            return values.mask(values.isin(parse_na_numbers(self.na_values)))
        if values.dtype.kind == "M":
            dates = pd.to_datetime(self.na_values, format="ISO8601", errors="coerce", utc=True)
            return values.mask(values.dt.tz_localize(None).isin(dates.tz_localize(None)))
        return values.mask(values.astype("str").str.strip().isin(self.na_values))

    def check_invalid(self, values: pd.Series, is_invalid: NDArray, expected: str) -> None:
        """Warn of the values that are not `expected`, or raise `InputError` if most are not."""
        if not (invalid_count := int(is_invalid.sum())):
            return
        problem = f"{self.describe_first(values, is_invalid)} is not {expected}"
        if compute_invalid_share(values, is_invalid) > 0.5 and invalid_count >= min(2, len(values)):
            raise InputError(
                f"{problem}, which is this column's type; correct the values or leave them empty, "
                "or train with --na-values or --categorical"
            )
        rows = ", ".join(map(str, values.index[is_invalid][1:6])) + ", ..." * (invalid_count > 6)
        others = f", as were {invalid_count - 1:,} more (row {rows})" if rows else ""
        self.warn(f"{problem}, and was read as missing{others}")


@cache
def parse_na_numbers(na_values: tuple[str, ...]) -> list[float]:
    """Return those of `na_values` that are numbers."""
    numbers = []
    for value in na_values:
        with suppress(ValueError):
            numbers.append(float(value.replace(",", ".")))
    return numbers


def find_invalid(values: pd.Series, is_unparsed: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return which of the unparsed `values` are neither null nor a missing marker."""
    if not is_unparsed.any():
        return is_unparsed
    is_invalid = is_unparsed & values.notna().to_numpy()
    if is_invalid.any():
        is_invalid[is_invalid] = (convert_to_plain_text(values[is_invalid]) != "").to_numpy(bool)
    return is_invalid


def compute_invalid_share(values: pd.Series, is_invalid: NDArray[np.bool_]) -> float:
    """Return the fraction of the non-missing `values` that are invalid."""
    if not is_invalid.any():
        return 0.0
    return float(is_invalid.sum() / (convert_to_plain_text(values) != "").sum())
