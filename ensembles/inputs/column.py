"""One column of a schema: its type, and how its values are parsed and encoded."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from enum import StrEnum
from functools import cached_property
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.inputs.categories import count_strings, merge_spellings, sort_categories
from manyfit.inputs.dates import (
    DATE_PARTS,
    NAIVE_ISO_DATE,
    TIMESTAMP,
    extract_date_part,
    get_local_times,
    parse_dates,
)
from manyfit.inputs.frames import normalize_dtype
from manyfit.inputs.numbers import FLOAT32_MAX, parse_booleans, parse_numbers
from manyfit.inputs.parse_context import ParseContext, find_invalid
from manyfit.inputs.strings import (
    MISSING_MARKERS,
    convert_to_plain_text,
    convert_to_strings,
    factorize_strings,
    normalize_spelling,
    normalize_whitespace,
)

MAX_CATEGORIES = 10_000  # less frequent values are encoded as missing
# At this ratio of median to spread, float32 resolves only about 1/2000 of the spread.
_LARGE_OFFSET_RATIO = 2**12
_DISTANT_DATE = r"\s*(?:0\d|1[0-5]|2[3-9]|[3-9]\d)\d\d[-/.]\d"  # outside 1600 to 2299
_MIN_SEASONAL_SPAN = np.timedelta64(330, "D")


class ColumnKind(StrEnum):
    """The type of a column. A loaded model holds it as a plain string, so compare with `==`."""

    NUMBER = "number"
    BOOLEAN = "boolean"
    DATE = "date"
    CATEGORY = "category"
    TEXT = "text"
    IDENTIFIER = "identifier"
    UNUSED = "unused"


@dataclass(frozen=True)
class Column:
    """How one column is parsed and encoded. A model reads no identifier and no unused column."""

    name: str
    kind: ColumnKind = ColumnKind.NUMBER
    reason: str = ""  # why the column is not used
    is_key: bool = False  # used, but also copied to the predictions, as a customer_id is
    offset: float = 0.0  # subtracted from the first feature in float64
    # Numbers: see `parse_numbers`.
    typical_magnitude: float | None = None
    unit: str = ""
    has_magnitudes: bool | None = None
    # Categories.
    categories: tuple[str, ...] = ()
    is_case_sensitive: bool = False
    # Dates: see `ParsedDates`.
    parts: tuple[str, ...] = ()  # the `DATE_PARTS` that varied in training
    day_first: bool | None = None
    century_start: int | None = None
    has_dotted_times: bool | None = None
    time_zone: str | None = None  # None: wall-clock times are used as written
    requires_utc_offset: bool = False  # training had several, so a naive time is ambiguous
    masks_distant_years: bool = False  # format 1: 9999-12-31 is missing; see also `parse_dates`

    @property
    def is_used(self) -> bool:
        return self.kind not in (ColumnKind.IDENTIFIER, ColumnKind.UNUSED)

    @property
    def feature_names(self) -> list[str]:
        """The names of the features that `encode_values` returns."""
        if self.kind == ColumnKind.DATE:
            return [f"{self.name} ({part})" for part in self.parts]
        return [self.name] if self.is_used and self.kind != ColumnKind.TEXT else []

    def describe(self) -> dict[str, str]:
        """Return the `name`, the `kind`, what the column was `read_as`, and any `reason`."""
        read_as = {
            ColumnKind.CATEGORY: f"{len(self.categories):,} categories",
            ColumnKind.DATE: f"date ({', '.join(self.parts)})",
        }.get(self.kind, str(self.kind) if self.is_used else "left out")
        kind = str(self.kind)
        return {"name": self.name, "kind": kind, "read_as": read_as, "reason": str(self.reason)}

    def fit(self, values: pd.Series) -> Column:
        """Return this column with the categories or the date parts of the parsed `values`."""
        if self.kind == ColumnKind.DATE:
            times = get_local_times(values.dropna())
            parts = tuple(part for part in _list_date_parts(times) if _has_variation(times, part))
            return replace(self, parts=parts or ("time",))
        if self.kind != ColumnKind.CATEGORY:
            return self
        counts = count_strings(values)
        counts = Counter({word: counts[word] for word in counts if not self._is_missing(word)})
        if not self.is_case_sensitive:
            for spelling, category in merge_spellings(counts).items():
                if spelling != category:
                    counts[category] += counts.pop(spelling)
        by_frequency = sorted(counts, key=lambda word: (-counts[word], word))
        return replace(self, categories=sort_categories(by_frequency[:MAX_CATEGORIES]))

    def fit_offset(self, values: pd.Series | NDArray) -> Column:
        """Return this column with the offset that the parsed `values` need to fit in float32."""
        if self.kind == ColumnKind.DATE:
            values = extract_date_part(get_local_times(values), self.parts[0])
        elif self.kind != ColumnKind.NUMBER:
            return self
        numbers = np.asarray(values, np.float64)
        numbers = np.sort(numbers[np.isfinite(numbers)])
        if not len(numbers):
            return replace(self, offset=0.0)
        lower, median, upper = numbers[np.arange(1, 4) * len(numbers) // 4]
        spread = upper - lower or numbers[-1] - numbers[0]
        is_large = 0 < _LARGE_OFFSET_RATIO * spread < abs(median)
        return replace(self, offset=float(median) if is_large else 0.0)

    def parse_values(self, values: pd.Series, context: ParseContext) -> pd.Series:
        """Parse `values` as this column's type. Parsing the result again does not change it."""
        values = context.mask_na_values(normalize_dtype(values))
        match self.kind:
            case ColumnKind.CATEGORY:
                parsed = self._parse_categories(values)
            case ColumnKind.TEXT:
                parsed = convert_to_strings(values).array
            case ColumnKind.DATE:
                parsed = self._parse_dates(values, context)
            case _:
                parsed = self._parse_numbers(values, context)
        return pd.Series(parsed, values.index, name=values.name, copy=False)

    def encode_values(self, values: pd.Series, context: ParseContext) -> list[NDArray]:
        """Return the float64 values of each feature, with NaN for missing and unseen values."""
        if self.kind == ColumnKind.TEXT:
            return []
        values = self.parse_values(values, context)
        if self.kind == ColumnKind.CATEGORY:
            codes = [self._exact_codes.get(word, np.nan) for word in values.cat.categories]
            return [np.array([*codes, np.nan])[values.cat.codes.to_numpy()]]
        if self.kind == ColumnKind.DATE:
            return self._encode_dates(get_local_times(values))
        return [values.to_numpy() - self.offset]

    def encode_objects(self, values: list[Any]) -> NDArray[np.float64] | None:
        """Return the one feature of `values` without pandas, or None if it needs a parser."""
        if self.kind != ColumnKind.CATEGORY:
            numbers = self.cast_numbers(values)
            return None if numbers is None else numbers - self.offset
        types = set(map(type, values))
        if not (types <= {str, NoneType} or types <= {int, float, NoneType}):
            return None
        codes = {value: self._encode_category(value) for value in set(values)}
        return np.fromiter(map(codes.__getitem__, values), np.float64, len(values))

    def cast_numbers(self, values: list[Any]) -> NDArray[np.float64] | None:
        """Return `values` as float64, if the column is numeric and each is None or valid as is."""
        is_numeric = self.kind in (ColumnKind.NUMBER, ColumnKind.BOOLEAN)
        if is_numeric and set(map(type, values)) <= {int, float, bool, NoneType}:
            with suppress(OverflowError):
                numbers = np.array(values, np.float64)
                return None if (np.abs(numbers) > FLOAT32_MAX).any() else numbers
        return None

    def encode_scalar(self, value: Any) -> list[float] | None:
        """Return the features of one value without pandas, or None if it needs `encode_values`."""
        is_number = isinstance(value, float | int)
        if value is None or (is_number and value != value) or self.kind == ColumnKind.TEXT:
            return [np.nan] * len(self.feature_names)
        if self.kind == ColumnKind.CATEGORY:
            return [self._encode_category(value)] if is_number or isinstance(value, str) else None
        if self.kind != ColumnKind.DATE:
            return [value - self.offset] if is_number and abs(value) <= FLOAT32_MAX else None
        is_plain = NAIVE_ISO_DATE.fullmatch(text := str(value)) and not re.match(
            _DISTANT_DATE, text
        )
        if is_plain and not self.requires_utc_offset:
            with suppress(ValueError):
                return [part[0] for part in self._encode_dates(np.array([text], TIMESTAMP))]
        return None

    def _parse_numbers(self, values: pd.Series, context: ParseContext) -> NDArray:
        parsed = parse_numbers(
            values,
            context,
            typical_magnitude=self.typical_magnitude,
            unit=self.unit,
            has_magnitudes=self.has_magnitudes,
        )
        numbers, is_invalid = parsed.numbers, parsed.is_invalid
        if is_invalid.any():
            words = convert_to_plain_text(values[is_invalid])
            if self.kind == ColumnKind.NUMBER:  # among numbers, "n" or "no" is an error
                words = words.where(words.isin(["true", "false"]))
            numbers = numbers.copy()
            numbers[is_invalid] = parse_booleans(words)
            expected = "a number" if self.kind == ColumnKind.NUMBER else "true or false"
            expected += f" in {self.unit}" if self.unit else ""
            context.check_invalid(values, is_invalid & np.isnan(numbers), expected)
        return numbers

    def _parse_dates(self, values: pd.Series, context: ParseContext) -> pd.DatetimeIndex:
        if self.masks_distant_years and values.dtype.kind == "O":
            values = values.mask(values.astype("str").str.match(_DISTANT_DATE))
        parsed = parse_dates(
            values,
            context,
            day_first=self.day_first,
            century_start=self.century_start,
            has_dotted_times=self.has_dotted_times,
            is_format_1=self.masks_distant_years,
        )
        context.check_invalid(values, find_invalid(values, np.isnat(parsed.local_times)), "a date")
        if self.requires_utc_offset and parsed.lacks_offset.any():
            raise InputError(
                f"{context.describe_first(values, parsed.lacks_offset)} has no UTC offset, and the "
                "training data had several; append the offset, such as +01:00"
            )
        return parsed.convert_time_zone(self.time_zone)

    def _encode_dates(self, local_times: NDArray) -> list[NDArray]:
        first, *others = (extract_date_part(local_times, part) for part in self.parts)
        return [first - self.offset, *others]

    def _encode_category(self, value: str | float | None) -> float:
        if value is None or value != value:
            return np.nan
        return self._exact_codes.get(self._find_category(normalize_whitespace(value)), np.nan)

    def _parse_categories(self, values: pd.Series) -> pd.Categorical:
        if values.dtype == object:
            raise InputError(f'column "{self.name}" contains lists or binary data, not categories')
        codes, strings = factorize_strings(values)
        words = [self._find_category(string) for string in strings]
        categories = pd.Index(sort_categories(filter(None, words)), dtype="str")
        return pd.Categorical.from_codes(categories.get_indexer(words)[codes], categories)

    def _find_category(self, word: str) -> str:
        """Return the training spelling of `word`, or `word` if it is unseen, or "" if missing."""
        if word in self._exact_codes:
            return word
        if self._is_missing(word):
            return ""
        return self._categories_by_key.get(self._compute_key(word), word)

    def _is_missing(self, word: str) -> bool:
        return word.casefold() in MISSING_MARKERS and word not in self._exact_codes

    def _compute_key(self, word: str) -> str:
        with suppress(ArithmeticError):  # other readers convert the category 007 to 7 or 7.0
            return str(Decimal(word.replace(",", ".")).normalize())
        return word if self.is_case_sensitive else normalize_spelling(word)

    @cached_property
    def _exact_codes(self) -> dict[str, float]:
        return {category: float(code) for code, category in enumerate(self.categories)}

    @cached_property
    def _categories_by_key(self) -> dict[str, str]:
        return {self._compute_key(category): category for category in self.categories}

    def __getstate__(self) -> dict[str, Any]:  # result cache keys must not depend on the caches
        return {field.name: getattr(self, field.name) for field in fields(self)}


def _list_date_parts(local_times: NDArray) -> list[str]:
    """Within less than a year, the season is only another function of the time."""
    has_seasons = len(local_times) and np.ptp(local_times) >= _MIN_SEASONAL_SPAN
    return ["time", *(["year_sin", "year_cos"] if has_seasons else []), "day", "weekday", "hour"]


def _has_variation(local_times: NDArray, part: str) -> bool:
    subsets = (local_times[:: len(local_times) // 100 + 1], local_times)  # the first is a shortcut
    return len(local_times) > 0 and any(np.ptp(DATE_PARTS[part](times)) > 0 for times in subsets)
