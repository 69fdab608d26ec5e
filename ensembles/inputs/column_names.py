"""Matching the names of columns."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from manyfit.errors import InputError, suggest_choice
from manyfit.inputs.parse_context import ParseContext
from manyfit.inputs.strings import normalize_spelling, normalize_whitespace, split_name

MAX_COLUMNS = 20_000


def check_column_count(column_count: int, context: ParseContext) -> None:
    """Raise `InputError` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        message = f"{column_count:,} columns, past the limit of {MAX_COLUMNS:,}"
        raise InputError(context.format_message(message))


def normalize_names(names: Sequence[Any], context: ParseContext) -> list[str]:
    """Return `names` as normalized strings, which must be distinct."""
    check_column_count(len(names), context)
    normalized = pd.Index([normalize_whitespace(name) for name in names])
    if normalized.has_duplicates:
        duplicate = normalized[normalized.duplicated()][0]
        message = f'two columns are named "{duplicate}"; rename or remove one'
        raise InputError(context.format_message(message))
    return normalized.tolist()


def find_columns(expected: Sequence[Any], names: Sequence[Any], context: ParseContext) -> list[int]:
    """Return the position of each `expected` name: an exact match, or else a loose one.

    >>> find_columns(["sale_price", 7], [7, "Sale Price"], ParseContext())
    [1, 0]
    """
    expected, names = ([*map(normalize_whitespace, items)] for items in (expected, names))
    positions: dict[str, int] = {}
    for get_key in (str, normalize_spelling, lambda name: " ".join(split_name(name))):
        candidates, matched = defaultdict(list), set(positions.values())
        for position, name in enumerate(names):
            if position not in matched:
                candidates[get_key(name)].append(position)
        for name in expected:
            if name not in positions and (matches := candidates.pop(get_key(name), None)):
                if len(matches) > 1:
                    message = f'two columns are named "{name}"; rename one'
                    raise InputError(context.format_message(message))
                positions[name] = matches[0]
        if len(positions) == len(set(expected)):
            return [positions[name] for name in expected]
    missing, matched = [name for name in expected if name not in positions], set(positions.values())
    unmatched = [name for position, name in enumerate(names) if position not in matched]
    listing = ", ".join(f'"{name}"' for name in missing[:20]) + ", ..." * (len(missing) > 20)
    advice = suggest_choice(missing[0], unmatched) if unmatched else "add it"
    if len(expected) > 1:
        advice = f"every training column is required, though its values may be missing; {advice}"
    raise InputError(context.format_message(f"no column {listing}; {advice}"))
