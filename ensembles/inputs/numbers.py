"""Parsing formatted numbers, such as 1.234,5 or (12) or $3.5M or 74 bhp, and booleans."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.inputs.parse_context import ParseContext, find_invalid, parse_na_numbers
from manyfit.inputs.strings import MISSING_MARKERS, convert_to_arrow, convert_to_plain_text

FLOAT32_MAX = float(np.finfo(np.float32).max)
BOOLEAN_VOCABULARIES = ({"true", "false", "yes", "no"}, {"y", "n"}, {"t", "f"})
_BOOLEANS = {"true": 1, "false": 0, "yes": 1, "no": 0, "y": 1, "n": 0, "t": 1, "f": 0}
_MAGNITUDES = {
    "k": 1e3, "m": 1e6, "mn": 1e6, "mm": 1e6, "b": 1e9, "bn": 1e9, "t": 1e12,
    "thousand": 1e3, "million": 1e6, "billion": 1e9, "trillion": 1e12,
}  # fmt: skip
_CURRENCY = r"(?:(?:us|[acr])?\$|[€£¥₹]|usd|eur|gbp|chf|inr|rs\.?)"
_NUMBER_WITH_SUFFIX = "^[-+]?[0-9.,' \u2019]*[0-9.] ?((?:sq[.]? )?[a-z°μ][a-z°μ/]{0,9}[23]?)$"
# By decimal mark. Digits are grouped in threes, or in the Indian twos and a final three.
_NUMBER_PATTERNS = {
    mark: rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:[{grouping}]\d{{2,3}})*[{grouping}]\d{{3}}|\d+)"
    rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?"
    for mark, grouping in ((".", ", '\u2019"), (",", ". '\u2019"))
}
_MARKER_SPELLINGS = sorted(
    {convert(marker) for marker in MISSING_MARKERS for convert in (str, str.upper, str.title)}
)
_PROBE_SIZE = 100  # Arrow is slow to reject many values, so a short prefix is cast first


@dataclass(frozen=True)
class ParsedNumbers:
    """A column as float64, and the notation that it used."""

    numbers: NDArray[np.float64]  # NaN where missing or invalid
    is_invalid: NDArray[np.bool_]
    unit: str = ""
    has_magnitudes: bool | None = None  # whether K, M and B multiply; None if there is no suffix


def parse_numbers(
    values: pd.Series,
    context: ParseContext,
    *,
    typical_magnitude: float | None = None,
    unit: str = "",
    has_magnitudes: bool | None = None,
) -> ParsedNumbers:
    """Parse `values`. The keyword arguments describe the column in training, if it is known.

    `typical_magnitude` distinguishes 1,234 from 1.234 where neither the column nor the table does.
    It also decides whether 3% is 0.03 or 3, unless `unit` is "%", for which it is 0.03.
    """
    if (numbers := cast_plain_numbers(values, context)) is None:
        codes, uniques = pd.factorize(values, use_na_sentinel=False)
        text = convert_to_plain_text(pd.Series(uniques))
        is_percentage = text.str.endswith("%").to_numpy(bool)
        if not typical_magnitude:
            _warn_of_mixed_currencies(values, text, context)
        text, factors, unit, has_magnitudes = _strip_affixes(
            text, np.bincount(codes), unit, has_magnitudes
        )
        numbers = _parse_digits(values, codes, text, context, typical_magnitude) * factors
        fractions = np.where(is_percentage, numbers / 100, numbers)
        if not (typical_magnitude or unit) and is_percentage.any():
            unit = "%"
        if typical_magnitude and unit != "%":
            fractions = _choose_by_magnitude(fractions, numbers, typical_magnitude)
        numbers = fractions[codes]
    return validate_numbers(values, numbers, context, unit, has_magnitudes)


def validate_numbers(
    values: pd.Series,
    numbers: NDArray,
    context: ParseContext,
    unit: str = "",
    has_magnitudes: bool | None = None,
) -> ParsedNumbers:
    """Mark the `numbers` outside the float32 range as invalid, and mask the `na_values`."""
    if max(np.fmax.reduce(numbers, initial=0), -np.fmin.reduce(numbers, initial=0)) > FLOAT32_MAX:
        numbers = np.where(np.abs(numbers) > FLOAT32_MAX, np.nan, numbers)
    is_invalid = find_invalid(values, np.isnan(numbers))
    if context.na_values:
        numbers = np.where(np.isin(numbers, parse_na_numbers(context.na_values)), np.nan, numbers)
    return ParsedNumbers(numbers, is_invalid, unit, has_magnitudes)


def cast_plain_numbers(values: pd.Series, context: ParseContext) -> NDArray[np.float64] | None:
    """Return `values` as float64 if each is an unformatted number or missing, and else None."""
    if values.dtype == np.float64:
        return values.to_numpy()
    if values.dtype.kind in "biuf":
        return np.asarray(values.astype(np.float64))
    text = convert_to_arrow(values)
    is_period_ambiguous = context.decimal_mark == "," or (
        context.has_semicolons and not context.decimal_mark
    )
    if is_period_ambiguous:  # a period may group thousands, so it must not cast
        text = pc.replace_substring(text, ".", "_")
    if context.decimal_mark == ",":
        text = pc.replace_substring(text, ",", ".")
    for prepare in (lambda text: text, _mask_markers):
        with suppress(pa.ArrowInvalid):
            if len(text) > 100 * _PROBE_SIZE:
                _cast_floats(prepare(text[:_PROBE_SIZE]))
            return _cast_floats(prepare(text))
    return None


def parse_booleans(values: pd.Series) -> NDArray[np.float64]:
    """Map true and yes to 1, false and no to 0, and any other value to NaN."""
    codes, uniques = pd.factorize(values, use_na_sentinel=False)
    text = convert_to_plain_text(pd.Series(uniques))
    return text.map(_BOOLEANS).to_numpy(np.float64, na_value=np.nan)[codes]


def detect_decimal_mark(text: pd.Series) -> str | None:
    """Return the decimal mark, if some of the numbers in `text` are valid only with that mark."""
    period, comma = (text.str.fullmatch(_NUMBER_PATTERNS[mark]).to_numpy(bool) for mark in ".,")
    period_count, comma_count = (period & ~comma).sum(), (comma & ~period).sum()
    return None if period_count == comma_count else "." if period_count > comma_count else ","


def _warn_of_mixed_currencies(values: pd.Series, text: pd.Series, context: ParseContext) -> None:
    """Warn if `text`, the distinct `values`, has amounts with several currency symbols."""
    amounts = text[text.str.fullmatch(r"[-(]?[$€£¥₹] ?[-\d.,]+\w*\)?|[-\d., ]+[$€£¥₹]")]
    symbols = sorted(set("$€£¥₹").intersection("".join(amounts.tolist())))
    if len(symbols) > 1:
        message = (
            f'column "{values.name}" mixes the currencies {" and ".join(symbols)}, and its amounts '
            "are not converted; convert them, or put the currency in a column of its own"
        )
        context.warn(context.format_message(message))


def _strip_affixes(
    text: pd.Series, counts: NDArray, unit: str, has_magnitudes: bool | None
) -> tuple[pd.Series, NDArray | float, str, bool | None]:
    """Return the signed digits, the factor of each, the unit, and whether suffixes multiply."""
    if not text.str.contains(r"[^\d.,-]|\d-$").any():
        return text, 1.0, unit, has_magnitudes
    has_currency = text.str.contains(rf"^[-(]?{_CURRENCY}|[\d kmb]{_CURRENCY}$").any()
    text = text.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    text = text.str.replace(rf"^(-?){_CURRENCY} ?| ?(?:%|{_CURRENCY})$", r"\1", regex=True)
    suffixes = text.where(text.str.match(_NUMBER_WITH_SUFFIX), "")
    suffixes = suffixes.str.replace(_NUMBER_WITH_SUFFIX, r"\1", regex=True)
    suffix_counts = pd.Series(counts).groupby(suffixes).sum().drop("", errors="ignore")
    if len(suffix_counts):
        number_count = counts[text.str.contains(r"\d").to_numpy(bool)].sum()
        is_constant = suffix_counts.max() > max(0.9 * suffix_counts.sum(), 0.5 * number_count)
        if has_magnitudes is None:
            magnitudes = suffix_counts[suffix_counts.index.isin(_MAGNITUDES)]
            # Without a currency, "5 m" alone is a length and "300 K" alone is a temperature.
            large_suffixes = magnitudes.index.difference(["mn", "mm", "t"])
            is_mixed = "k" in magnitudes or len(large_suffixes) > 1
            has_magnitudes = bool(
                magnitudes.sum() > 0.9 * suffix_counts.sum()
                and (has_currency or (is_mixed and (len(magnitudes) > 1 or not is_constant)))
            )
        if is_constant and not (unit or has_magnitudes):
            unit = suffix_counts.idxmax()
    factors: NDArray | float = 1.0
    if has_magnitudes:
        factors = suffixes.map(_MAGNITUDES).to_numpy(np.float64, na_value=1.0)
    if removable := "|".join(_MAGNITUDES) if has_magnitudes else re.escape(unit):
        text = text.str.replace(rf"([\d.]) ?(?:{removable})$", r"\1", regex=True)
    return text.str.replace(r"^([\d., ]+)-$", r"-\1", regex=True), factors, unit, has_magnitudes


def _parse_digits(
    values: pd.Series,
    codes: NDArray,
    text: pd.Series,
    context: ParseContext,
    typical_magnitude: float | None,
) -> NDArray:
    """Parse `text`, the distinct `values`, with the decimal mark that the evidence supports."""
    if mark := detect_decimal_mark(text) or context.decimal_mark:
        return _parse_with_mark(text, mark)
    with_period, with_comma = _parse_with_mark(text, "."), _parse_with_mark(text, ",")
    is_ambiguous = np.abs(with_period - with_comma) > 0
    if not context.has_semicolons:
        is_ambiguous &= text.str.contains(",", regex=False).to_numpy(bool)
    if not is_ambiguous.any() or 2 * (~np.isnan(with_period)).sum() < (text != "").sum():
        return with_period
    if typical_magnitude:
        return _choose_by_magnitude(with_period, with_comma, typical_magnitude)
    index = is_ambiguous.argmax()
    raise InputError(
        f"{context.describe_first(values, is_ambiguous[codes])} is ambiguous: it may be "
        f"{with_period[index]:g} or {with_comma[index]:g}, and no other number shows the decimal "
        "mark; save the table comma-separated and without thousands separators, or give "
        "--categorical if these are codes"
    )


def _parse_with_mark(text: pd.Series, mark: str) -> NDArray:
    numbers = text.where(text.str.fullmatch(_NUMBER_PATTERNS[mark]))
    digits = numbers.str.replace(rf"[^\de+{mark}-]", "", regex=True).str.replace(",", ".")
    return _cast_floats(pa.array(digits))


def _choose_by_magnitude(first: NDArray, second: NDArray, magnitude: float) -> NDArray:
    """Return the one of two readings that is closer to `magnitude` on a log scale."""
    differs = np.abs(first - second) > 0
    return min(first, second, key=lambda v: np.abs(np.log(np.abs(v[differs]) / magnitude)).sum())


def _mask_markers(text: pa.Array) -> pa.Array:
    text = pc.ascii_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, pa.array(_MARKER_SPELLINGS, text.type)), None, text)


def _cast_floats(text: pa.Array) -> NDArray:
    return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
