"""Parsing date strings and extracting their parts, as `Column.encode_values` does."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

import numpy as np

from manyfit.export.graph import Tensor
from manyfit.export.patterns import create_missing_pattern
from manyfit.inputs.column import Column
from manyfit.inputs.dates import DAYS_PER_YEAR

_MICROSECONDS_PER_DAY = 86_400e6
_MONTH, _DAY = "(?:0?[1-9]|1[0-2])", "(?:0?[1-9]|[12][0-9]|3[01])"
_CLOCK = r"(?:[01]?[0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{1,6})?)?"
_UTC_OFFSET = " ?(?:Z|[-+][01][0-9]:[0-5][0-9])"
_YEAR_FIRST = f"[0-9]{{4}}[-/.]{_MONTH}[-/.]{_DAY}"
_YEAR_AND_MONTH = "[0-9]{4}-(?:0[1-9]|1[0-2])"
_FIXED_TIME_ZONE = re.compile(r"UTC(?:([-+])(\d\d):(\d\d))?")


@dataclass(frozen=True)
class DateFields:
    """The wall-clock time of each row, as float64 tensors."""

    days: Tensor  # whole days since 1970-01-01
    microseconds: Tensor  # since midnight
    month: Tensor  # from 1
    day: Tensor  # from 1


def _compute_time(fields: DateFields) -> Tensor:
    days = fields.days - (date(2020, 1, 1) - date(1970, 1, 1)).days
    return (days * _MICROSECONDS_PER_DAY + fields.microseconds) / _MICROSECONDS_PER_DAY


def _compute_year_angle(fields: DateFields) -> Tensor:
    return 2 * np.pi * _compute_time(fields) / DAYS_PER_YEAR


# One for each of `DATE_PARTS`, with the same float64 operations: trees split on the last bit.
DATE_PART_EXPORTERS: dict[str, Callable[[DateFields], Tensor]] = {
    "time": _compute_time,
    "year_sin": lambda fields: _compute_year_angle(fields).apply_operator("Sin"),
    "year_cos": lambda fields: _compute_year_angle(fields).apply_operator("Cos"),
    "month": lambda fields: fields.month,
    "day": lambda fields: fields.day,
    "weekday": lambda fields: (fields.days + 3) % 7,
    "hour": lambda fields: 24 * (fields.microseconds / _MICROSECONDS_PER_DAY),
}


def has_fixed_utc_offset(column: Column) -> bool:
    """Return whether the wall-clock times of `column` follow without a time zone database."""
    return column.time_zone is None or bool(_FIXED_TIME_ZONE.fullmatch(column.time_zone))


def export_dates(strings: Tensor, column: Column) -> list[Tensor]:
    """Return the `parts` of each date. A string in an unsupported notation makes the run fail."""
    is_missing = strings.matches_pattern(create_missing_pattern())
    is_supported = is_missing | strings.matches_pattern(_create_date_pattern(column))
    strings = strings.assert_condition(is_supported, f'"{column.name}" is not an ISO 8601 date')
    strings = strings.replace_where(is_missing, "1970-01-01")
    strings = strings.replace_where(strings.matches_pattern("[0-9]+:.*"), "1970-01-01 " + strings)
    date_text, clock_text, offset_text = _split_fields(strings + " 0:0", "T", 3)

    year, month, day = _parse_date(date_text, column)
    days = _count_epoch_days(year, month, day)
    is_missing |= ~(days < _count_epoch_days(year, month + 1, day * 0 + 1))  # such as February 30
    if column.masks_distant_years:
        is_missing |= strings.matches_pattern("(?:0[0-9]|1[0-5]|2[3-9]|[3-9][0-9])[0-9]{2}[-/.].*")
    clock_text, offset_text = _split_fields(clock_text + " " + offset_text, "Z+-", 2)
    microseconds = _parse_clock(clock_text)
    if column.time_zone is not None:
        is_behind = strings.matches_pattern(".*-[0-9]+:[0-9]+")
        offsets = _parse_clock(offset_text.replace_where(offset_text.is_equal(""), "0:0"))
        shifted = (
            microseconds - offsets.replace_where(is_behind, offsets * -1) + _get_utc_offset(column)
        )
        microseconds = microseconds.replace_where(
            strings.matches_pattern(f".*{_UTC_OFFSET}"), shifted
        )
        days, microseconds = (
            days + microseconds // _MICROSECONDS_PER_DAY,
            microseconds % _MICROSECONDS_PER_DAY,
        )
        month, day = _convert_epoch_days(days)
    fields = DateFields(days, microseconds, month, day)
    return [
        DATE_PART_EXPORTERS[part](fields).replace_where(is_missing, np.nan) for part in column.parts
    ]


def _create_date_pattern(column: Column) -> str:
    """Return a pattern for ISO 8601, and for the numeric notation of the training data."""
    dates = [_YEAR_FIRST]
    if column.day_first is not None:
        first, second = (_DAY, _MONTH) if column.day_first else (_MONTH, _DAY)
        year = "[0-9]{4}" if column.century_start is None else "(?:[0-9]{2}){1,2}"
        dates.append(f"{first}[-/.]{second}[-/.]{year}")
    any_date = f"(?:{'|'.join(dates)})"
    if column.requires_utc_offset:
        return f"{any_date}[T ]{_CLOCK}{_UTC_OFFSET}"
    patterns = [f"{any_date}(?:[T ]{_CLOCK}(?:{_UTC_OFFSET})?)?", _YEAR_AND_MONTH, _CLOCK]
    # With dotted times, 10.05.00 is a time of day, which the graph does not parse.
    return "|".join(patterns).replace("[-/.]", "[-/]" if column.has_dotted_times else "[-/.]")


def _split_fields(strings: Tensor, delimiters: str, count: int) -> list[Tensor]:
    """Return the first `count` fields between spaces or `delimiters`; absent ones are empty."""
    for delimiter in delimiters:
        first, *others = _split_once(strings, delimiter, count)
        strings = sum((" " + field for field in others), first)
    fields = _split_once(strings + " _" * count, "", count)  # whitespace, however much
    return [field.replace_where(field.is_equal("_"), "") for field in fields]


def _split_once(strings: Tensor, delimiter: str, count: int) -> list[Tensor]:
    attributes = {"delimiter": delimiter} if delimiter else {}
    fields = (strings + delimiter * count).apply_operator(
        "StringSplit", output_count=2, **attributes
    )
    return [fields.take(index, axis=2) for index in range(count)]


def _parse_date(text: Tensor, column: Column) -> tuple[Tensor, Tensor, Tensor]:
    """Return the year, the month and the day."""
    first, second, third = (f.cast_to(np.float64) for f in _split_fields(text + " 1", "-/.", 3))
    if column.day_first is None:
        return first, second, third
    year = third
    if (start := column.century_start) is not None:
        year = year.replace_where(year < 100, (year - start) % 100 + start)
    month, day = (second, first) if column.day_first else (first, second)
    is_iso = text.matches_pattern("[0-9]{4}.*")
    return (
        year.replace_where(is_iso, first),
        month.replace_where(is_iso, second),
        day.replace_where(is_iso, third),
    )


def _parse_clock(text: Tensor) -> Tensor:
    """Return the microseconds since midnight."""
    hours, minutes, seconds = (f.cast_to(np.float64) for f in _split_fields(text + " 0", ":", 3))
    return (hours * 60 + minutes) * 60e6 + (seconds * 1e6 + 0.5) // 1


def _get_utc_offset(column: Column) -> float:
    """Return the offset of the column's time zone in microseconds."""
    match = _FIXED_TIME_ZONE.fullmatch(str(column.time_zone))
    assert match
    sign, hours, minutes = match.groups("0")
    return (int(hours) * 60 + int(minutes)) * (-60e6 if sign == "-" else 60e6)


# The two conversions count years from March 1, which makes the leap day the last of its year.
_EPOCH_DAYS = 719_468  # from 0000-03-01 to 1970-01-01


def _count_epoch_days(year: Tensor, month: Tensor, day: Tensor) -> Tensor:
    """Return the days since 1970-01-01 of a Gregorian date. Month 13 is the next January."""
    year = year + (month - 3) // 12
    day_of_year = (153 * ((month - 3) % 12) + 2) // 5 + day - 1
    return 365 * year + year // 4 - year // 100 + year // 400 + day_of_year - _EPOCH_DAYS


def _convert_epoch_days(days: Tensor) -> tuple[Tensor, Tensor]:
    """Return the Gregorian month and day of a result of `_count_epoch_days`."""
    day_of_century = (4 * (days + _EPOCH_DAYS) + 3) % 146_097 // 4
    day_of_year = (4 * day_of_century + 3) % 1461 // 4
    fifth_days = 5 * day_of_year + 2  # five months have 153 days
    return (fifth_days // 153 + 2) % 12 + 1, fifth_days % 153 // 5 + 1
