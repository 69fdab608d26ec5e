"""Parsing dates and times, and extracting their numeric parts."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timezone

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.inputs.parse_context import ParseContext
from manyfit.inputs.strings import convert_to_arrow, convert_to_plain_text, sample_values

TIMESTAMP = "datetime64[us]"
NAIVE_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?")
_SPREADSHEET_EPOCH = np.datetime64("1899-12-30", "us")
_LAST_TWO_DIGIT_YEAR = 2049
_TIME_ORIGIN = np.datetime64("2020-01-01")
DAYS_PER_YEAR = 365.2425

_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)?"
_ZONE = r"(?:z|utc|gmt|[-+]\d\d:?(?:\d\d)?)"
_TIME = rf"{_CLOCK} ?{_ZONE}?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_BEFORE_YEAR = (
    rf"(?:\d\d?[-/.]\d\d?[-/.]"
    rf"|(?:[a-z]{{3,9}},? )?(?:{_DAY}[- /]?{_MONTH},?[- /]?|{_MONTH}[- ]{_DAY},?[- ]))"
)
_CALENDAR_DATE = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|(?:1[6-9]|2[0-2])\d\d-(?:0\d|1[0-2])"
    rf"|{_BEFORE_YEAR}(?:\d\d){{1,2}}|{_MONTH}[- ]\d{{4}}|\d{{4}}-{_MONTH}-\d\d"
)
_DATE = rf"(?:(?:{_CALENDAR_DATE})(?:(?:t|,? +){_TIME})?|{_TIME})"
_TWO_DIGIT_YEAR = rf"^({_BEFORE_YEAR})(\d\d)\b(.*)$"
_NUMERIC_TWO_DIGIT_YEAR = r"(\d\d?)[-/.](\d\d?)[-/.](\d\d)\b"
_DOTTED_TIME = r"^([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d)$"
_NOTATIONS = {  # other year-first notations, and their ISO 8601 form
    r"^((?:19|20)\d\d)/(0[1-9]|1[0-2])$": r"\1-\2",
    r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)(z?)$": r"\1-\2-\3t\4:\5:\6\7",
    **{rf"^((?:19|20)\d\d)[- ]?q{n + 1}$": rf"\1-{3 * n + 1:02}" for n in range(4)},
}
_END_OF_DAY = r"[ t]24(:00(?::00)?(?:$|[^:.,\d]))"
_NUMERIC_DATE = re.compile(r"\s*\d\d?(?:[-/]\d\d?[-/]\d\d|\.\d\d?\.\d{4})")


def _count_days(dates: NDArray, origin: NDArray | np.datetime64) -> NDArray:
    return (dates - origin) / np.timedelta64(1, "D")


def _compute_year_angle(dates: NDArray) -> NDArray:
    return 2 * np.pi * _count_days(dates, _TIME_ORIGIN) / DAYS_PER_YEAR


DATE_PARTS: dict[str, Callable[[NDArray], NDArray]] = {
    "time": lambda dates: _count_days(dates, _TIME_ORIGIN),
    "year_sin": lambda dates: np.sin(_compute_year_angle(dates)),
    "year_cos": lambda dates: np.cos(_compute_year_angle(dates)),
    # Only format 1 models have this part, which jumps at the end of a year.
    "month": lambda dates: dates.astype("M8[M]").astype(np.int64) % 12 + 1.0,
    "day": lambda dates: np.floor(_count_days(dates, dates.astype("M8[M]"))) + 1,
    "weekday": lambda dates: (dates.astype("M8[D]").astype(np.int64) + 3) % 7.0,  # Monday is 0
    "hour": lambda dates: 24 * _count_days(dates, dates.astype("M8[D]")),
}


@dataclass(frozen=True)
class ParsedDates:
    """A column as wall-clock times, and the notation that it used."""

    local_times: NDArray[np.datetime64]  # NaT where missing or invalid
    utc_offsets: NDArray[np.timedelta64] | None = None  # NaT for a value without one
    day_first: bool | None = None
    century_start: int | None = None  # two-digit years lie in the 100 years from this one
    has_dotted_times: bool | None = None  # whether 10.05.00 is a time of day

    @property
    def lacks_offset(self) -> NDArray[np.bool_]:
        """Which values are valid but have no UTC offset."""
        is_valid = ~np.isnat(self.local_times)
        return is_valid if self.utc_offsets is None else is_valid & np.isnat(self.utc_offsets)

    def get_time_zones(self) -> list[str]:
        """Return the distinct UTC offsets, as names such as "UTC+09:00"."""
        offsets = [] if self.utc_offsets is None else pd.Series(self.utc_offsets).dropna().unique()
        return [str(timezone(offset.to_pytimedelta())) for offset in offsets]

    def convert_time_zone(self, time_zone: str | None) -> pd.DatetimeIndex:
        """Convert to `time_zone`, in which naive values are taken to be. None drops the offsets."""
        local_times = pd.DatetimeIndex(self.local_times)
        if time_zone is None:
            return local_times
        is_summer_time = np.zeros(len(local_times), bool)
        dates = local_times.tz_localize(time_zone, is_summer_time, nonexistent="shift_forward")
        if self.utc_offsets is None:
            return dates
        instants = pd.DatetimeIndex(self.local_times - self.utc_offsets, tz="UTC")
        return dates.where(np.isnat(self.utc_offsets), instants.tz_convert(time_zone))


def extract_date_part(local_times: NDArray, part: str) -> NDArray[np.float64]:
    """Return one of the `DATE_PARTS` of each date, with NaN for NaT."""
    return np.where(np.isnat(local_times), np.nan, DATE_PARTS[part](local_times))


def get_local_times(dates: pd.Series) -> NDArray[np.datetime64]:
    """Return the wall-clock times of a datetime series, as a new array."""
    return np.array(dates.dt.tz_localize(None), TIMESTAMP)


def resembles_dates(values: pd.Series) -> bool:
    """Return whether a sample of the strings `values` makes it worth parsing all as dates."""
    sample = sample_values(values)
    if len(sample) and sample.str.fullmatch(NAIVE_ISO_DATE.pattern).all():
        return True
    counts = sample.value_counts()
    text = convert_to_plain_text(counts.index.to_series())
    if not text.str.contains(r"\d\d").any():
        return False
    is_date = _replace_notations(_replace_dotted_times(text)).str.fullmatch(_DATE)
    return bool(counts[is_date].sum() > 0.5 * counts[text != ""].sum())


def parse_dates(
    values: pd.Series,
    context: ParseContext,
    *,
    day_first: bool | None = None,
    century_start: int | None = None,
    has_dotted_times: bool | None = None,
    is_format_1: bool = False,
) -> ParsedDates:
    """Parse `values`. The keyword arguments describe the column in training, if it is known.

    The order of day and month is that which the values show, or else that of `context`, or else
    `day_first`. With `is_format_1`, only the notations of a format 1 model are valid, and a
    two-digit year beside a month name lies within 50 years of today.
    """
    if values.dtype.kind == "M":
        local_times = get_local_times(values)
        offsets = local_times - np.array(values.dt.tz_convert(None)) if values.dt.tz else None
        return ParsedDates(local_times, offsets)
    if values.dtype.kind in "biuf":
        return ParsedDates(_convert_serial_dates(values.to_numpy(np.float64, na_value=np.nan)))
    if all(NAIVE_ISO_DATE.fullmatch(str(value)) for value in values.iloc[:100].dropna()):
        with suppress(pa.ArrowInvalid):
            timestamps = convert_to_arrow(values).cast(pa.timestamp("us"))
            return ParsedDates(timestamps.to_numpy(zero_copy_only=False))

    codes, uniques = pd.factorize(values, use_na_sentinel=False)
    text = _replace_dotted_times(convert_to_plain_text(pd.Series(uniques)))
    text = text if is_format_1 else _replace_notations(text)
    if has_dotted_times is None:
        has_dotted_times = _detect_dotted_times(text)
    if has_dotted_times:
        text = text.str.replace(_DOTTED_TIME, r"\1:\2:\3", regex=True)
    dates = text.where(text.str.fullmatch(_DATE), "")
    if century_start is None:  # the column is being inferred
        _check_field_order(values, dates, context)
    orders = (detect_day_first(dates), context.day_first, day_first)
    day_first = next((order for order in orders if order is not None), None)
    if day_first is None and (is_ambiguous := find_ambiguous_dates(dates)).any():
        raise InputError(
            f"{context.describe_first(values, is_ambiguous[codes])} is ambiguous: no date shows "
            "whether the day or the month comes first; write dates as year-month-day, such as "
            "2024-01-31, or give --categorical if these are codes"
        )
    expanded_dates, century_start = _expand_years(dates, century_start)
    if is_format_1:
        dates = dates.mask(dates.str.match(_NUMERIC_TWO_DIGIT_YEAR), expanded_dates)
        is_end_of_day = np.zeros(len(dates), bool)
    else:  # 24:00 is midnight of the next day
        dates = expanded_dates.str.replace(_END_OF_DAY, r" 00\1", regex=True)
        is_end_of_day = (dates != expanded_dates).to_numpy(bool)
    order = r"\3-\1-\2" if day_first is False else r"\3-\2-\1"
    dates = dates.str.replace(r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})", order, regex=True)
    dates = dates.str.replace(r"^(\d\d?:)", r"1970-01-01 \1", regex=True)
    naive_dates = dates.str.replace(rf"({_CLOCK}) ?{_ZONE}$", r"\1", regex=True)
    local_times, offsets = _convert_to_utc(naive_dates), None
    if (has_zone := naive_dates != dates).any():
        offsets = (local_times - _convert_to_utc(dates.where(has_zone, "")))[codes]
    local_times[is_end_of_day] += np.timedelta64(1, "D")
    is_serial = text.str.fullmatch(r"\d{5}(?:\.\d+)?|\d{8}").to_numpy(bool)
    local_times[is_serial] = _convert_serial_dates(text[is_serial].to_numpy(np.float64))
    return ParsedDates(local_times[codes], offsets, day_first, century_start, has_dotted_times)


def detect_day_first(values: pd.Series) -> bool | None:
    """Return whether the day precedes the month, or None if no date in `values` shows it."""
    day_count, month_count = map(len, _select_by_order(values.astype("str").str.strip()))
    return None if day_count == month_count else bool(day_count > month_count)


def add_date_order(context: ParseContext, frame: pd.DataFrame) -> ParseContext:
    """Return `context` with the order of day and month, if the columns of `frame` agree on one."""
    orders = set()
    for _, values in frame.items():
        if values.dtype.kind == "O":
            first_values = (values.array.dropna() if values.hasnans else values.array)[:5].tolist()
            if any(_NUMERIC_DATE.match(str(value)) for value in first_values):
                orders.add(detect_day_first(values))
    orders.discard(None)
    return replace(context, day_first=orders.pop()) if len(orders) == 1 else context


def find_ambiguous_dates(values: pd.Series) -> NDArray[np.bool_]:
    """Return which `values`, such as 03/04/2020, have two readings. Periods imply day first."""
    text = values.astype("str").str.strip()
    is_ambiguous = np.array(text.str.match(r"\d\d?[-/]\d\d?[-/]"), bool)
    fields = text[is_ambiguous].str.extract(r"(\d+)\D(\d+)").astype(int)
    is_ambiguous[is_ambiguous] = (fields[0] != fields[1]) & (fields.max(axis=1) <= 12)
    return is_ambiguous


def _select_by_order(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return the dates that can only be day first, and those that can only be month first."""
    day = r"(?:1[3-9]|2\d|3[01])"
    return (
        text[text.str.match(rf"{day}[-/.]\d\d?[-/.]\d\d")],
        text[text.str.match(rf"\d\d?[-/.]{day}[-/.]\d\d")],
    )


def _check_field_order(values: pd.Series, dates: pd.Series, context: ParseContext) -> None:
    """Raise `InputError` if the distinct `dates` mix two orders, or may start with the year."""
    day_first, month_first = _select_by_order(dates)
    problem = ""
    # A code such as 14.25.30 matches both orders, and shows neither.
    both = day_first.index.intersection(month_first.index)
    day_first, month_first = day_first.drop(both), month_first.drop(both)
    counts = len(day_first), len(month_first)
    if min(counts) >= max(3, 0.1 * max(counts)):
        problem = f'mixes day-first dates ("{day_first.iloc[0]}") with month-first dates'
        problem += f' ("{month_first.iloc[0]}")'
    elif len(short_dates := dates[dates.str.match(_NUMERIC_TWO_DIGIT_YEAR)]):
        first, month, last = short_dates.str.extract(_NUMERIC_TWO_DIGIT_YEAR).astype(int).T.values
        # Days of the month fill 1 to 31. Years rarely do, beside only a few consecutive days.
        is_last_day = last.min() >= 1 and 28 <= last.max() <= 31 and len(set(last)) >= 15
        if is_last_day and month.max() <= 12 and first.min() > 1 and np.ptp(first) < 15:
            problem = f'has dates, such as "{short_dates.iloc[0]}", that may start with the year'
    if problem:
        message = (
            f'column "{values.name}" {problem}; write dates as year-month-day with four-digit '
            "years, such as 2024-01-31, or give --categorical if these are codes"
        )
        raise InputError(context.format_message(message))


def _replace_notations(text: pd.Series) -> pd.Series:
    """Rewrite 2024/01, 2024q1 and 20240131t103000 in ISO 8601."""
    if text.str.match(r"\d{4}(?:/\d\d$|[- ]?q|\d{4}t)").any():
        for pattern, replacement in _NOTATIONS.items():
            text = text.str.replace(pattern, replacement, regex=True)
    return text


def _replace_dotted_times(text: pd.Series) -> pd.Series:
    """Rewrite 18.30 and 18.30.00 with colons where they follow a date."""
    text = text.str.replace(r"(\d[ t]+\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3", regex=True)
    return text.str.replace(r"([-/.]\d+[ t]+\d\d?)\.(\d\d)$", r"\1:\2", regex=True)


def _detect_dotted_times(text: pd.Series) -> bool:
    """Return whether values such as 10.05.00 are valid as times more often than as dates."""
    is_date = text.str.fullmatch(r"(?:0?[1-9]|[12]\d|3[01])\.(?:0?[1-9]|1[0-2])\.\d\d")
    is_month_first = text.str.fullmatch(r"(?:0?[1-9]|1[0-2])\.(?:0?[1-9]|[12]\d|3[01])\.\d\d")
    return bool(text.str.match(_DOTTED_TIME).sum() > max(is_date.sum(), is_month_first.sum()))


def _expand_years(dates: pd.Series, century_start: int | None) -> tuple[pd.Series, int | None]:
    """Rewrite two-digit years with four digits."""
    short_dates = dates[dates.str.match(_TWO_DIGIT_YEAR)]
    if short_dates.empty:
        return dates, century_start
    prefixes, digits, suffixes = (
        short_dates.str.replace(_TWO_DIGIT_YEAR, rf"\{group}", regex=True) for group in (1, 2, 3)
    )
    years = digits.astype(int)
    century_start = century_start or _choose_century_start(years.unique())
    years = century_start + (years - century_start) % 100
    return dates.mask(
        dates.index.isin(years.index), prefixes + years.astype("str") + suffixes
    ), century_start


def _choose_century_start(two_digit_years: NDArray) -> int:
    """Return the start of a 100-year window in which the years form one continuous range."""
    years = np.sort(_LAST_TWO_DIGIT_YEAR - (_LAST_TWO_DIGIT_YEAR - two_digit_years) % 100)
    gaps = np.diff(years, append=years[0] + 100)
    if gaps.max() > 2 * gaps[-1]:  # the default window cuts through the range
        years = np.where(years > years[gaps.argmax()], years - 100, years)
    return int(years.min() + years.max() + 1) // 2 - 50


def _convert_to_utc(dates: pd.Series) -> NDArray[np.datetime64]:
    dates = dates.str.upper()
    times = get_local_times(pd.to_datetime(dates, format="ISO8601", errors="coerce", utc=True))
    # Only month names and AM or PM take the slow parser, which swaps an invalid month and day.
    has_words = np.isnat(times) & dates.str.contains("[A-Z]{2}").to_numpy(bool)
    if has_words.any():
        parsed = pd.to_datetime(dates[has_words], format="mixed", errors="coerce", utc=True)
        times[has_words] = get_local_times(parsed)
    return times


def _convert_serial_dates(numbers: NDArray) -> NDArray[np.datetime64]:
    """Convert numbers such as 20240131, or a spreadsheet's day counts."""
    days = np.where((numbers > 0) & (numbers < 100_000), numbers, np.nan)
    dates = _SPREADSHEET_EPOCH + np.round(days * 86_400).astype("m8[s]")
    is_packed = (numbers > 1e7) & (numbers < 1e8)
    digits = pd.Series(numbers[is_packed].astype(np.int64)).astype("str")
    dates[is_packed] = get_local_times(pd.to_datetime(digits, format="%Y%m%d", errors="coerce"))
    return dates
