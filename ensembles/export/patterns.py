"""Regular expressions for the spellings that `Column` treats as equal.

ONNX has no locale-independent operator that normalizes a string, so the graph matches every
spelling instead. The syntax is common to RE2 (onnxruntime) and Python (the reference evaluator).
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from functools import cache

from manyfit.inputs.strings import MISSING_MARKERS, normalize_spelling

_SPACE = "[\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"  # str.isspace
_CASED_CODE_POINTS = range(0x2000)  # the Latin, Greek, Cyrillic, Armenian and Georgian blocks
_MAX_EXPONENT = 30  # larger numbers are matched only as written


def join_patterns(patterns: Iterable[str]) -> str:
    """Return a pattern that matches any of `patterns`, with surrounding whitespace."""
    return f"{_SPACE}*(?:{'|'.join(patterns)}){_SPACE}*"


def create_exact_pattern(text: str) -> str:
    """Return a pattern for `text` with any spacing, and with composed or decomposed accents."""
    return "".join(_match_any([character]) for character in text)


def create_caseless_pattern(folded_text: str) -> str:
    """Return a pattern like `create_exact_pattern` that also ignores letter case."""
    variants = _get_case_variants()
    tokens = re.findall("ss|.", folded_text)  # the sharp s folds to two letters
    return "".join(
        "(?:[Ss][Ss]|[ßẞ])" if token == "ss" else _match_any([token, *variants.get(token, "")])
        for token in tokens
    )


def create_category_pattern(category: str, *, is_case_sensitive: bool) -> str:
    """Return a pattern for the spellings of `category`. Equivalent categories get equal patterns.

    >>> pattern = create_category_pattern("St. Louis", is_case_sensitive=False)
    >>> [bool(re.fullmatch(pattern, text)) for text in ("ST.  LOUIS", "st. louis.", "St Louis")]
    [True, True, False]
    """
    with suppress(ArithmeticError):
        number = Decimal(category.replace(",", ".")).normalize()
        if number.is_finite() and abs(number.adjusted()) <= _MAX_EXPONENT:
            with_period = "" if is_case_sensitive else "|" + re.escape(f"{number}.")
            return f"(?:{_create_number_pattern(number)}{with_period})"
    if is_case_sensitive:
        return create_exact_pattern(category)
    key = normalize_spelling(category)
    return create_caseless_pattern(key) + (r"\." if key.endswith(".") else r"\.?")


def create_missing_pattern() -> str:
    """Return a pattern for the built-in missing-value markers."""
    return join_patterns(map(create_caseless_pattern, sorted(MISSING_MARKERS)))


def _create_number_pattern(number: Decimal) -> str:
    """Return a pattern for `number` with leading and trailing zeros, such as 007 or 7,0."""
    whole, _, fraction = f"{abs(number):f}".partition(".")
    sign = "-" if number.is_signed() else r"\+?"
    if fraction:
        return f"{sign}0*{whole.lstrip('0')}[.,]{fraction}0*"
    return f"{sign}0*{whole}(?:[.,]0*)?"


def _match_any(characters: list[str]) -> str:
    if characters == [" "]:
        return f"{_SPACE}+"
    decomposed = (unicodedata.normalize("NFD", character) for character in characters)
    forms = [re.escape(form) for form in dict.fromkeys([*characters, *decomposed])]
    return forms[0] if len(forms) == 1 else f"(?:{'|'.join(forms)})"


@cache
def _get_case_variants() -> dict[str, list[str]]:
    """Map a case-folded character to the other characters that fold to it."""
    variants = defaultdict(list)
    for character in map(chr, _CASED_CODE_POINTS):
        if character.casefold() != character:
            variants[character.casefold()].append(character)
    return dict(variants)
