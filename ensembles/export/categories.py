"""Converting the strings of a categorical column to codes, as `Column.encode_values` does."""

import re
from collections.abc import Mapping
from itertools import batched

import numpy as np

from manyfit.export.graph import Tensor
from manyfit.export.patterns import (
    create_category_pattern,
    create_exact_pattern,
    create_missing_pattern,
    join_patterns,
)
from manyfit.inputs.column import Column
from manyfit.inputs.strings import MISSING_MARKERS

_PATTERNS_PER_GROUP = 127  # keeps each expression far below RE2's memory limit


def export_categories(strings: Tensor, column: Column) -> list[Tensor]:
    """Return the code of each string, with NaN for a missing or unseen one."""
    patterns = [
        create_category_pattern(category, is_case_sensitive=column.is_case_sensitive)
        for category in column.categories
    ]
    loose_codes = {pattern: code for code, pattern in enumerate(patterns)}
    # An exact match takes precedence: "007" and "7" may both be categories, and so may "NA".
    exact_codes = {
        create_exact_pattern(category): code
        for code, (category, pattern) in enumerate(zip(column.categories, patterns, strict=True))
        if loose_codes[pattern] != code
        or category.casefold() in MISSING_MARKERS
        or not re.fullmatch(pattern, category)
    }
    is_missing = strings.matches_pattern(create_missing_pattern())
    codes = is_missing.cast_to(np.float64) * np.nan
    codes = _assign_codes(codes, strings, loose_codes).replace_where(is_missing, np.nan)
    return [_assign_codes(codes, strings, exact_codes)]


def _assign_codes(codes: Tensor, strings: Tensor, codes_by_pattern: Mapping[str, int]) -> Tensor:
    """Overwrite `codes` where `strings` match one of the mutually exclusive patterns.

    Each expression yields one bit of the matching pattern's position, so that n patterns need
    log2(n) matches and not n.
    """
    for group in batched(codes_by_pattern, _PATTERNS_PER_GROUP, strict=False):
        terms = []
        for bit in (2**exponent for exponent in range(len(group).bit_length())):
            patterns = (pattern for position, pattern in enumerate(group, 1) if position & bit)
            terms.append(strings.matches_pattern(join_patterns(patterns)).cast_to(np.int64) * bit)
        positions = sum(terms[1:], terms[0])
        table = codes.convert_operand([np.nan, *map(codes_by_pattern.get, group)])
        codes = codes.replace_where(positions > 0, table.take(positions, axis=0))
    return codes
