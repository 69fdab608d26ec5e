from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from manyfit.errors import InputError
from manyfit.inputs.data_checks import _argsort_stably
from manyfit.inputs.parse_context import InputWarning, ParseContext
from manyfit.inputs.schema import TableSchema
from manyfit.inputs.type_inference import infer_column


def infer_strings(values):
    return infer_column(pd.Series(values, name="value"), ParseContext())


@pytest.mark.parametrize(("text", "fraction"), [("3%", 0.03), ("0.5%", 0.005), ("900%", 9)])
def test_a_percentage_has_the_scale_of_training_in_a_single_row(text, fraction):
    schema = TableSchema.infer(pd.DataFrame({"rate": [f"{number}%" for number in range(80)]}))
    assert_allclose(schema.encode(pd.DataFrame({"rate": [text]})), [[fraction]], rtol=1e-6)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["$2 million", "$1.5 billion"], [2e6, 1.5e9]),
        (["2 million", "1.5 billion"], [2e6, 1.5e9]),
        (["500 sq ft", "620 sq ft"], [500, 620]),
    ],
)
def test_a_magnitude_word_or_an_area_unit_is_parsed(values, expected):
    assert infer_strings(values)[1].tolist() == expected


def test_mixed_currencies_are_reported():
    with pytest.warns(InputWarning, match="mixes the currencies"):
        infer_strings(["$5", "€6", "$7"])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["2023Q4", "2024-Q1"], ["2023-10-01", "2024-01-01"]),
        (["2023/12", "2024/01"], ["2023-12-01", "2024-01-01"]),
        (["20240131T103000"], ["2024-01-31 10:30"]),
        (["2024-01-31 23:00", "2024-01-31 24:00"], ["2024-01-31 23:00", "2024-02-01"]),
        (["31/01/2024 24:00:00"], ["2024-02-01"]),
        (["0000-00-00", "2024-01-31", "0000-00-00"], ["NaT", "2024-01-31", "NaT"]),
    ],
)
def test_a_date_notation_is_parsed(values, expected):
    assert_array_equal(infer_strings(values)[1].to_numpy(), np.array(expected, "M8[us]"))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"{21 + day % 3}-03-{day:02}" for day in range(1, 31)], "may start with the year"),
        ([f"{d}/3/2020" if d % 4 else f"3/{d}/2020" for d in range(1, 31)], "mixes day-first"),
    ],
)
def test_an_uncertain_order_of_date_fields_is_rejected(values, message):
    with pytest.raises(InputError, match=message):
        infer_strings(values)


def test_a_format_1_column_keeps_its_centuries():
    column = replace(infer_strings(["2020-01-31"])[0], century_start=1970, masks_distant_years=True)
    dates = column.parse_values(pd.Series(["31-Jan-72", "31/01/72"]), ParseContext())
    assert dates.dt.year.tolist() == [2072, 1972]


def test_the_leak_check_sorts_ties_stably():
    values = np.random.default_rng(0).integers(50, size=1000) / 2
    assert_array_equal(_argsort_stably(values), np.argsort(values, kind="stable"))
