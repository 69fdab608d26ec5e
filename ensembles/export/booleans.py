"""Converting the strings of a boolean column to 0 and 1, as `Column.encode_values` does."""

import numpy as np
import pandas as pd

from manyfit.export.graph import Tensor
from manyfit.export.patterns import create_caseless_pattern, create_missing_pattern, join_patterns
from manyfit.inputs.column import Column
from manyfit.inputs.numbers import BOOLEAN_VOCABULARIES, parse_booleans


def export_booleans(strings: Tensor, column: Column) -> list[Tensor]:
    """Return 0, 1 or NaN for each string. A string that is none of these makes the run fail."""
    words = pd.Series(sorted(set().union(*BOOLEAN_VOCABULARIES)))

    def match_value(value: int) -> Tensor:
        patterns = map(create_caseless_pattern, words[parse_booleans(words) == value])
        return strings.matches_pattern(join_patterns([rf"{value}(?:\.0*)?", *patterns]))

    is_true, is_missing = match_value(1), strings.matches_pattern(create_missing_pattern())
    is_valid = is_true | match_value(0) | is_missing
    values = is_true.cast_to(np.float64).replace_where(is_missing, np.nan)
    return [values.assert_condition(is_valid, f'"{column.name}" is not true or false')]
