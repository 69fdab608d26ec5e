"""Deciding which strings of a column are the same category, and which are missing values."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from manyfit.inputs.strings import MISSING_MARKERS, factorize_strings, normalize_spelling

_AMBIGUOUS_MARKERS = frozenset({"na", "none", "-"})  # also North America, sodium, a minus strand
_CONVENTIONAL_MARKERS = frozenset({"NA", "None", "-"})


def count_strings(values: pd.Series) -> Counter[str]:
    """Count the normalized strings of `values`. Null counts as ""."""
    codes, strings = factorize_strings(values)
    counts: Counter[str] = Counter()
    for string, count in zip(strings, np.bincount(codes).tolist(), strict=False):
        counts[string] += count
    return +counts


def find_literal_markers(strings: Iterable[str]) -> tuple[str, ...]:
    """Return the missing markers among a column's distinct `strings` that are categories.

    A column's only marker is read as missing, which loses nothing, except for "NA" among other
    upper-case codes. Beside a second marker or an empty value, it would lose a distinction.

    >>> find_literal_markers(["oak", "NA"]), find_literal_markers(["oak", "NA", ""])
    ((), ('NA',))
    """
    strings = set(strings)
    markers = {string for string in strings if string.casefold() in MISSING_MARKERS}
    literals = {marker for marker in markers if marker.casefold() in _AMBIGUOUS_MARKERS}
    words = strings - markers
    is_code_column = any(len(word) == 2 for word in words) and all(
        re.fullmatch("[A-Z]{2,5}", word) for word in words
    )
    if len(markers) == 1 and not (is_code_column and markers == {"NA"}):
        literals -= _CONVENTIONAL_MARKERS
    return tuple(sorted(literals))


def detect_case_sensitivity(counts: Mapping[str, int]) -> bool:
    """Return whether letter case distinguishes the categories with these `counts`.

    >>> detect_case_sensitivity({"AA": 389, "Aa": 192, "aa": 19})
    True
    >>> detect_case_sensitivity({"Paris": 30, "paris": 30, "PARIS": 30, "Rome": 5})
    False
    """
    groups = _group_spellings(counts)
    is_case_sensitive = False
    for key, spellings in groups.items():
        spellings = list(dict.fromkeys(spelling.removesuffix(".") for spelling in spellings))
        if len(spellings) == 1:
            continue
        letter_count = sum(map(str.isalpha, key))
        irregular_count = sum(
            word not in (word.lower(), word.upper(), word.title(), word.capitalize())
            for word in spellings
        )
        if irregular_count > (letter_count > 3):  # AaBb and AAbb, mW and MW; not McKay and MCKAY
            is_case_sensitive = True
        elif letter_count > 2:  # a word varies in case, so case is noise in this column
            return False
        elif key != "no":
            first_count, second_count = (counts.get(word, 0) for word in spellings[:2])
            is_mixed_case = any(word not in (word.lower(), word.upper()) for word in spellings)
            is_genotype = is_mixed_case and len(set(key)) == 1
            is_balanced = second_count >= max(5, 0.7 * first_count)
            # Co and CO differ, but a column of Ny, NY and ny is inconsistent.
            is_symbol = is_mixed_case and key not in spellings and second_count >= 5
            is_case_sensitive |= len(groups) == 1 or is_genotype or is_balanced or is_symbol
    return is_case_sensitive


def merge_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each string to its most frequent spelling."""
    groups = _group_spellings(counts).values()
    return {spelling: spellings[0] for spellings in groups for spelling in spellings}


def sort_categories(categories: Iterable[str]) -> tuple[str, ...]:
    """Sort `categories` in an order that ignores letter case."""
    return tuple(sorted(set(categories), key=lambda category: (category.casefold(), category)))


def _group_spellings(counts: Mapping[str, int]) -> dict[str, list[str]]:
    """Group strings that are spelled alike, the most frequent first."""
    groups = defaultdict(list)
    for string in sorted(counts, key=lambda string: (-counts[string], string)):
        groups[normalize_spelling(string)].append(string)
    return groups
