"""Inferring the type of a column from all of its values."""

from dataclasses import replace
from enum import StrEnum

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from manyfit.inputs.categories import count_strings, detect_case_sensitivity, find_literal_markers
from manyfit.inputs.column import MAX_CATEGORIES, Column, ColumnKind
from manyfit.inputs.dates import NAIVE_ISO_DATE, ParsedDates, parse_dates, resembles_dates
from manyfit.inputs.frames import normalize_dtype
from manyfit.inputs.identifiers import (
    contains_codes,
    has_key_name,
    has_rare_repeats,
)
from manyfit.inputs.numbers import (
    BOOLEAN_VOCABULARIES,
    ParsedNumbers,
    cast_plain_numbers,
    parse_booleans,
    parse_numbers,
    validate_numbers,
)
from manyfit.inputs.parse_context import ParseContext, compute_invalid_share, find_invalid
from manyfit.inputs.strings import (
    MISSING_MARKERS,
    SAMPLE_SIZE,
    convert_to_arrow,
    convert_to_plain_text,
    convert_to_strings,
    sample_values,
    split_name,
)

type InferredColumn = tuple[Column, pd.Series]  # with its parsed values

_DATE_WORDS = {"date", "datetime", "when", "dob"}
_SMALLEST_BY_LENGTH = np.array([-np.inf, -np.inf, *10.0 ** np.arange(1, 30)])  # unpadded integers
_FILE_NAME = r"(?i).+\.(?:jpe?g|png|tiff?|bmp|gif|webp|wav|mp[34]|txt|pdf|csv|json|npy|dcm)"
_WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{2}|[^\s\p{Han}]*\pL\pL[^\s\p{Han}]*"


class ExclusionReason(StrEnum):
    """Why a column is not used. Models store the values, and reports show them."""

    DROPPED = "dropped, as asked"
    GROUP = "it names the groups"
    SAMPLE_WEIGHT = "it contains the sample weights"
    DECLARED_IDENTIFIER = "an identifier, as asked"
    IDENTIFIER = "an identifier: its values rarely repeat"
    ROW_COUNTER = "an identifier: it numbers the rows"
    FILE_NAMES = "an identifier: file names"
    EMPTY = "it is empty"
    CONSTANT = "it is constant"
    UNSUPPORTED_TYPE = "it contains binary data, lists or other objects"
    PREVIOUS_PREDICTION = "an earlier model's prediction"
    DESCRIPTOR_TEXT = "free text"


def infer_column(
    values: pd.Series, context: ParseContext, *, detect_identifiers: bool = True
) -> InferredColumn:
    """Infer the type of `values`, and parse them. The row order does not affect the type."""
    name, values = str(values.name), context.mask_na_values(normalize_dtype(values))
    if values.dtype == object:
        return Column(name, ColumnKind.UNUSED, ExclusionReason.UNSUPPORTED_TYPE), values
    if values.dtype.kind == "b" and values.count():
        return Column(name, ColumnKind.BOOLEAN), values.astype("boolean")
    if values.dtype.kind == "M" and values.count():
        return _build_date_column(values, parse_dates(values, context), context)
    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    if values.dtype.kind == "M" or (is_categorical and not values.count()):
        return Column(name, ColumnKind.UNUSED, ExclusionReason.EMPTY), values
    if is_categorical:
        return _infer_string_column(values, context, detect_identifiers)

    if parsed := infer_numbers(values, context):
        is_missing = np.isnan(parsed.numbers)
        numbers = parsed.numbers[~is_missing] if is_missing.any() else parsed.numbers
        if not (len(numbers) or parsed.is_invalid.any()):
            empty = pd.Series(np.nan, values.index, name=name)
            return Column(name, ColumnKind.UNUSED, ExclusionReason.EMPTY), empty
        if _contains_serial_dates(name, numbers):
            dates = parse_dates(pd.Series(parsed.numbers), context)
            if np.isnat(dates.local_times).mean() < is_missing.mean() + 0.1:
                return _build_date_column(values, dates, context)
        if detect_identifiers and _are_integers(numbers) and contains_codes(name, numbers):
            if len(numbers) > 1 and np.diff(np.sort(numbers)).all():  # faster than hashing strings
                return Column(name, ColumnKind.IDENTIFIER, ExclusionReason.IDENTIFIER), values
            return _infer_string_column(values, context, detect_identifiers, are_codes=True)
        return _build_number_column(values, parsed, context)
    if resembles_dates(values):
        dates = parse_dates(values, context)
        is_invalid = find_invalid(values, np.isnat(dates.local_times))
        if compute_invalid_share(values, is_invalid) < 0.3:
            return _build_date_column(values, dates, context)
    return _infer_string_column(values, context, detect_identifiers)


def declare_column(values: pd.Series, kind: ColumnKind, context: ParseContext) -> InferredColumn:
    """Parse `values` as the `kind` that the user declared."""
    name, values = str(values.name), context.mask_na_values(normalize_dtype(values))
    match kind:
        case ColumnKind.NUMBER:
            parsed = parse_numbers(values, context)
            if parsed.is_invalid.any():  # booleans are valid too, and other values are reported
                column = Column(name, unit=parsed.unit, has_magnitudes=parsed.has_magnitudes)
                numbers = column.parse_values(values, context).to_numpy()
                parsed = replace(parsed, numbers=numbers, is_invalid=np.zeros(len(values), bool))
            return _build_number_column(values, parsed, context)
        case ColumnKind.CATEGORY:
            markers = find_literal_markers(count_strings(values))
            column = Column(name, kind, categories=markers, is_case_sensitive=True).fit(values)
            return column, column.parse_values(values, context)
        case ColumnKind.TEXT:
            return Column(name, kind), convert_to_strings(values)
    return Column(name, kind, ExclusionReason.DECLARED_IDENTIFIER), values


def infer_numbers(values: pd.Series, context: ParseContext) -> ParsedNumbers | None:
    """Parse `values` as numbers, unless they are zero-padded codes or too many are words."""
    if (numbers := cast_plain_numbers(values, context)) is not None:
        parsed = validate_numbers(values, numbers, context)
        return None if _is_zero_padded(values, numbers) else parsed
    if not _may_contain_numbers(values, context):
        return None
    parsed = parse_numbers(values, context)
    numbers = parsed.numbers[~np.isnan(parsed.numbers)]
    words = convert_to_plain_text(values[parsed.is_invalid])
    word_share = len(words) / max(1, len(words) + len(numbers))
    if _is_zero_padded(values, parsed.numbers):
        return None
    if len(words) <= 1:
        is_numeric = word_share < 0.5
    elif len(pd.unique(numbers)) <= 12:  # may be an ordinal scale, such as 1, 2, 3, "more"
        is_numeric = word_share <= 0.01 or (word_share < 0.1 and words.is_unique)
    else:
        is_numeric = word_share <= 0.1 or (word_share <= 0.5 and words.nunique() <= 3)
        if not is_numeric and words.nunique() <= 3:
            context.warn(
                f"{context.describe_first(values, parsed.is_invalid)} and other words outnumber "
                "the numbers, so the column is not numeric; if they mean missing, give --na-values"
            )
    return parsed if is_numeric else None


def _may_contain_numbers(values: pd.Series, context: ParseContext) -> bool:
    """Rule out a column by a sample, with a wide margin, before all of it is parsed."""
    sample = sample_values(values)
    if not sample.str.contains(r"\d").any():
        return bool((convert_to_plain_text(sample) == "").all())
    if len(values) <= SAMPLE_SIZE:
        return True
    if sample.str.fullmatch(NAIVE_ISO_DATE.pattern).all():
        return False
    parsed = parse_numbers(sample, context, typical_magnitude=1)
    return compute_invalid_share(sample, parsed.is_invalid) < 0.98


def _are_integers(numbers: NDArray) -> bool:
    """Return whether there are `numbers`, and each is whole or NaN."""
    subsets = (numbers[:100], numbers)  # the first is a shortcut
    return len(numbers) > 0 and not any((subset > np.floor(subset)).any() for subset in subsets)


def _is_zero_padded(values: pd.Series, numbers: NDArray) -> bool:
    """Return whether `values` are codes such as 007, which a number would not preserve."""
    if values.dtype.kind != "O" or not _are_integers(numbers):
        return False
    # Only a string that is longer than its number's digits can be padded.
    lengths = pc.binary_length(convert_to_arrow(values)).fill_null(0).to_numpy()
    is_candidate = numbers < _SMALLEST_BY_LENGTH.take(lengths, mode="clip")
    is_candidate &= numbers >= 0
    if not (is_candidate.any() and values[is_candidate].str.fullmatch(r"\s*0\d+\s*").any()):
        return False
    text = values[~np.isnan(numbers)].str.strip()
    has_fixed_width = text.str.len().value_counts(normalize=True).max() > 0.9
    return bool(has_fixed_width or text.str.match(r"0\d").mean() > 0.05 or text.nunique() <= 30)


def _contains_serial_dates(name: str, numbers: NDArray) -> bool:
    """Return whether a column named as a date has a spreadsheet's day counts, or 20240131."""
    if not len(numbers) or _DATE_WORDS.isdisjoint(split_name(name)):
        return False
    low, high = numbers.min(), numbers.max()
    return bool(20_000 <= low <= high <= 60_000 or 19e6 <= low <= high <= 21e6)


def _build_number_column(
    values: pd.Series, parsed: ParsedNumbers, context: ParseContext
) -> InferredColumn:
    expected = f"a number in {parsed.unit}" if parsed.unit else "a number"
    context.check_invalid(values, parsed.is_invalid, expected)
    magnitudes = np.abs(parsed.numbers[:: max(1, len(values) // 1000)])
    magnitudes = np.sort(magnitudes[magnitudes > 0])
    median = float(f"{magnitudes[len(magnitudes) // 2]:.2g}") if len(magnitudes) else None
    column = Column(
        str(values.name),
        typical_magnitude=median,
        unit=parsed.unit,
        has_magnitudes=parsed.has_magnitudes,
    )
    return column, pd.Series(parsed.numbers, values.index, name=values.name, copy=False)


def _build_date_column(
    values: pd.Series, parsed: ParsedDates, context: ParseContext
) -> InferredColumn:
    is_missing = np.isnat(parsed.local_times)
    context.check_invalid(values, find_invalid(values, is_missing), "a date")
    region = getattr(getattr(values.dtype, "tz", None), "key", None)  # such as Europe/Oslo
    zones = [region] if region else parsed.get_time_zones()
    median_time = np.median(parsed.local_times[~is_missing].view(np.int64))
    median_year = 1970 + int(median_time // (365.25 * 86_400e6))
    column = Column(
        str(values.name),
        ColumnKind.DATE,
        day_first=context.day_first if parsed.day_first is None else parsed.day_first,
        century_start=parsed.century_start or median_year - 50,
        has_dotted_times=parsed.has_dotted_times or None,
        time_zone="UTC" if len(zones) > 1 else next(iter(zones), None),
        requires_utc_offset=len(zones) > 1 and not parsed.lacks_offset.any(),
    )
    dates = pd.Series(parsed.convert_time_zone(column.time_zone), values.index, name=values.name)
    return column.fit(dates), dates


def _infer_string_column(
    values: pd.Series, context: ParseContext, detect_identifiers: bool, *, are_codes: bool = False
) -> InferredColumn:
    """Choose between identifiers, free text, booleans and categories."""
    name = str(values.name)
    codes, uniques = pd.factorize(values)
    distinct_values = convert_to_strings(pd.Series(uniques, name=name))
    counts = np.bincount(codes + 1)[1:]
    is_present = ~distinct_values.isin(["", " ", "NA", "N/A", "?", "NULL", "null"]).to_numpy()
    counts = counts[is_present] if is_present.any() else counts
    distinct_count, row_count = len(counts), counts.sum()
    is_nearly_unique = distinct_count >= 10 and (
        distinct_count > 0.9 * row_count
        or (distinct_count > max(100, 0.5 * row_count) and has_rare_repeats(counts))
    )
    is_key = detect_identifiers and has_key_name(name)
    sample = sample_values(distinct_values)
    if detect_identifiers and sample.str.fullmatch(_FILE_NAME).mean() > 0.9:
        return Column(name, ColumnKind.IDENTIFIER, ExclusionReason.FILE_NAMES), values
    word_count = pc.mean(pc.count_substring_regex(convert_to_arrow(sample), _WORD)).as_py()
    is_diverse = distinct_count > min(max(50, row_count / 5), MAX_CATEGORIES)
    if not is_key and (
        (is_nearly_unique and word_count >= 1.5) or (is_diverse and word_count >= 3)
    ):
        is_name = bool(is_nearly_unique and word_count < 4 and detect_identifiers)
        return Column(name, ColumnKind.TEXT, is_key=is_name), convert_to_strings(values)
    is_identifier = has_rare_repeats(counts) if is_key or are_codes else is_nearly_unique
    if detect_identifiers and is_identifier:
        return Column(name, ColumnKind.IDENTIFIER, ExclusionReason.IDENTIFIER), values

    is_declared = isinstance(values.dtype, pd.CategoricalDtype)
    if not is_declared:  # so that the strings are hashed only once
        categorical = pd.Categorical.from_codes(codes, distinct_values)
        values = pd.Series(categorical, values.index, name=name)
    string_counts = count_strings(values)
    markers = find_literal_markers(string_counts)
    word_counts = {
        word: count
        for word, count in string_counts.items()
        if word in markers or word.casefold() not in MISSING_MARKERS
    }
    words = {word.casefold() for word in word_counts}
    if len(string_counts.keys() - word_counts.keys()) + len(markers) == 1:
        words -= MISSING_MARKERS  # a single marker beside booleans is their missing value
    if not is_declared and any(words <= vocabulary for vocabulary in BOOLEAN_VOCABULARIES):
        booleans = pd.Series(parse_booleans(values), values.index, name=name)
        return Column(name, ColumnKind.BOOLEAN), booleans.astype("boolean")
    column = Column(
        name,
        ColumnKind.CATEGORY,
        is_key=is_key,
        categories=markers,
        is_case_sensitive=detect_case_sensitivity(word_counts),
    ).fit(values)
    return column, column.parse_values(values, context)
