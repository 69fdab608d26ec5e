import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from manyfit.errors import InputError
from manyfit.inputs.parse_context import InputWarning, ParseContext
from manyfit.inputs.schema import TableSchema
from manyfit.inputs.type_inference import infer_column

ROWS = np.arange(200)
RANDOM_KEYS = np.random.default_rng(0).integers(10**7, 10**8, 200)


def infer_strings(values, name="value"):
    return infer_column(pd.Series(values, name=name).astype("str"), ParseContext())


def parse_like(training_values, values):
    column = infer_strings(training_values)[0]
    return column.parse_values(pd.Series(values, name="value"), ParseContext())


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("PassengerId", ROWS * 31, "identifier"),
        ("customer_id", ROWS // 2, "identifier"),
        ("userid", ROWS, "identifier"),
        ("order no", ROWS * 977, "identifier"),
        ("Unnamed: 0", ROWS[::-1], "identifier"),
        ("image", [f"{row // 50}.jpg" for row in ROWS], "identifier"),
        ("ticket", [f"A{row}" for row in ROWS], "identifier"),
        ("buyer", [f"Customer {row}" for row in ROWS], "identifier"),
        ("account", RANDOM_KEYS, "identifier"),
        ("account", 500_000 + ROWS, "identifier"),
        ("f7", RANDOM_KEYS, "identifier"),
        ("f7", 1234567890123456789 + ROWS, "identifier"),
        ("id", ROWS % 7, "category"),
        ("store_id", ROWS % 40, "category"),
        ("image_id", ROWS // 50, "category"),
        ("f7", 1234567890123456789 + ROWS % 4, "category"),
        ("zip", ["94110", "60614"] * 3000 + ["02134"], "category"),
        ("version", ["1.2.10", "1.14.20", "2.0.1"] * 5, "category"),
        ("duration", ["25:30", "47:10", "31:00"] * 5, "category"),
        ("doors", ["2", "3", "4", "5more"] * 5, "category"),
        ("holiday", ["Martin Luther King Jr Day", "New Years Day"] * 100, "category"),
        ("remark", [f"it was a day like {row // 2}" for row in ROWS], "text"),
        ("product", [f"steel kettle {row}" for row in ROWS], "text"),
        ("review", [f"这个产品非常好用{row}" for row in ROWS], "text"),
        ("year", 1800 + ROWS, "number"),
        ("area", ROWS**2, "number"),
        ("paid", ROWS * 31, "number"),
        ("revenue", RANDOM_KEYS, "number"),
        ("f7", 1_700_000_000 + ROWS * 7, "number"),
        ("timestamp", 1_700_000_000 * 10**9 + ROWS * 10**9, "number"),
        ("refractive index", ROWS / 7, "number"),
        ("index", ROWS / 7, "number"),
        ("id", ROWS / 7, "number"),
        ("image_width", ROWS, "number"),
        ("active", ["yes", "No", "NA"], "boolean"),
        ("date", 20240101 + ROWS % 28, "date"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_type_follows_from_the_values_in_any_order(name, values, kind):
    for ordered in (values, values[::-1], np.random.default_rng(0).permutation(values)):
        assert infer_strings(ordered, name)[0].kind == kind


@pytest.mark.parametrize(
    ("counts", "categories"),
    [
        ({"AA": 389, "Aa": 192, "aa": 19}, ["AA", "Aa", "aa"]),
        ({"BB": 570, "Bb": 29, "bb": 1, "CC": 50}, ["BB", "Bb", "bb", "CC"]),
        ({"AABB": 50, "AaBb": 30, "aaBB": 3}, ["AABB", "AaBb", "aaBB"]),
        ({"A": 90, "a": 10}, ["A", "a"]),
        ({"mW": 90, "MW": 4, "kW": 30}, ["kW", "MW", "mW"]),
        ({"Co": 90, "CO": 10, "Fe": 30}, ["CO", "Co", "Fe"]),
        ({"Paris": 31, "paris": 30, "PARIS": 30, "Rome": 5}, ["Paris", "Rome"]),
        ({"McKay": 30, "MCKAY": 9, "mckay ": 9, "Lee": 5}, ["Lee", "McKay"]),
        ({"M": 90, "m": 4, "F": 90, "f": 3}, ["F", "M"]),
        ({"Oslo": 30, "OSLO": 20, "NY": 30, "ny": 29}, ["NY", "Oslo"]),
        ({"EU": 9, "NA": 9, "None": 9, None: 9}, ["EU", "NA", "None"]),
        ({"EU": 9, "NA": 9, "APAC": 9}, ["APAC", "EU", "NA"]),
        ({"Na": 9, "Fe": 9}, ["Fe", "Na"]),
        ({"+": 9, "-": 9, None: 9}, ["+", "-"]),
        ({"elm": 9, "oak": 9, "NA": 9}, ["elm", "oak"]),
        ({"elm": 9, "oak": 9, "?": 9, "N/A": 9, None: 9}, ["elm", "oak"]),
    ],
    ids=str,
)
def test_spellings_merge_only_where_they_are_one_category(counts, categories):
    frame = pd.DataFrame({"value": [word for word in counts for _ in range(counts[word])]})
    schema = TableSchema.infer(frame)
    assert list(schema.columns[0].categories) == categories
    encoded = schema.encode(pd.DataFrame({"value": [*categories, None]}))
    assert_array_equal(encoded[:, 0], [*range(len(categories)), nan])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["$78.7M", "$241K", "-", "$1.2B", "($3M)"], [78.7e6, 241e3, nan, 1.2e9, -3e6]),
        (["$5M", "$7M"], [5e6, 7e6]),
        (["1.2k", "950", "30"], [1200, 950, 30]),
        (["€2,5bn", "€300m"], [2.5e9, 3e8]),
        (["74 bhp", "103.52 bhp", None], [74, 103.52, nan]),
        (["1248 CC", "998CC"], [1248, 998]),
        (["5 m", "7 m"], [5, 7]),
        (["300 K", "290 K"], [300, 290]),
        (["USD 1,200.50", "USD 3"], [1200.5, 3]),
    ],
    ids=str,
)
def test_formatted_numbers_are_parsed_and_each_alone_gives_the_same(values, expected):
    assert_allclose(infer_strings(values)[1], expected)
    assert_allclose([parse_like(values, [value])[0] for value in values], expected)


def test_a_unit_other_than_that_of_training_is_rejected():
    with pytest.raises(InputError, match='"55 kW" is not a number in bhp'):
        parse_like(["74 bhp", "90 bhp"], ["55 kW"])


def test_a_column_that_mostly_fails_to_parse_is_not_read_as_missing():
    with pytest.warns(InputWarning, match="--na-values"):
        assert infer_strings([*ROWS[:50] / 4, *["pending"] * 150])[1].notna().all()
    with pytest.raises(InputError, match='"low" is not a number'):
        parse_like(["1.5", "2"], ["3", "low", "high"])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["18.00.00", "10.10.10", "00.30.00"], ["1970-01-01 18:00", "1970-01-01 10:10:10"]),
        (["31.01.24", "10.10.10"], ["2024-01-31", "2010-10-10"]),
        (["31/03/2004 18.00.00", "01/04/2004 9.30"], ["2004-03-31 18:00", "2004-04-01 09:30"]),
        (["16/04/69", "27/03/97", "01/02/50"], ["1969-04-16", "1997-03-27", "1950-02-01"]),
        (["16-Apr-69", "27-Mar-97"], ["1969-04-16", "1997-03-27"]),
        (["16/04/99", "27/03/03"], ["1999-04-16", "2003-03-27"]),
        ([f"16/04/{year}" for year in range(30, 69)], ["1930-04-16", "1931-04-16"]),
        (["9999-12-31", "2020-01-01"], ["9999-12-31"]),
        (["12/31/9999", "01/02/2020"], ["9999-12-31", "2020-01-02"]),
    ],
    ids=lambda values: values[0],
)
def test_dates_are_parsed_and_each_alone_gives_the_same(values, expected):
    expected = [pd.Timestamp(text) for text in expected]
    assert infer_strings(values)[1].tolist()[: len(expected)] == expected
    assert [parse_like(values, [value])[0] for value in values[: len(expected)]] == expected


@pytest.mark.parametrize("copies", [1, 20])
@pytest.mark.parametrize("dtype", ["str", "datetime64[us, Asia/Tokyo]"])
def test_times_are_read_in_the_time_zone_of_training(dtype, copies):
    times = pd.Series(["2024-01-01 02:00:00+09:00", "2024-01-02 14:00:00+09:00"], dtype=dtype)
    schema = TableSchema.infer(times.to_frame("time"))
    for text in ("2024-01-01 02:00:00", "2024-01-01T02:00+09:00", "2023-12-31T17:00:00Z"):
        features = schema.encode(pd.DataFrame({"time": [text] * copies}))
        assert_array_equal(features[:1], schema.encode(times.to_frame("time"))[:1])
        assert features[0, schema.feature_names.index("time (hour)")] == 2


def test_after_naive_training_an_offset_does_not_change_the_wall_clock_time():
    parsed = parse_like(["2024-01-01 02:00", "2024-01-02 03:00"], ["2024-01-01 02:00+09:00"])
    assert parsed[0] == pd.Timestamp("2024-01-01 02:00")


def test_after_training_on_several_offsets_a_naive_time_is_rejected():
    with pytest.raises(InputError, match="no UTC offset"):
        parse_like(["2024-01-01 02:00+01:00", "2024-07-01 02:00+02:00"], ["2024-01-01 02:00"])
