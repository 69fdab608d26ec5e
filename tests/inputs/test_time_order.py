import numpy as np
import pandas as pd
import pytest

from manyfit import InputError
from manyfit.inputs.schema import TableSchema
from manyfit.inputs.time_order import SplitRequest, choose_split, split_by_time

RANDOM = np.random.default_rng(0)
DAYS = pd.date_range("2022-01-01", periods=600)
NOISE = RANDOM.normal(size=600)
TREND = np.arange(600) / 100 + NOISE
SHUFFLED = RANDOM.permutation(600)


@pytest.mark.parametrize(
    ("columns", "y", "expected"),
    [
        ({"date": DAYS}, TREND, "time"),
        ({"date": DAYS[::-1]}, TREND, "time"),
        ({"date": np.tile(DAYS[:100], 6)}, np.tile(np.arange(100) / 30, 6) + NOISE, "time"),
        ({"date": DAYS}, np.sin(np.arange(600) / 3) + NOISE / 3, "time"),
        ({"date": DAYS}, np.where(TREND > 3, "late", "early"), "time"),
        ({"date": DAYS}, NOISE, "random"),
        ({"date": DAYS[SHUFFLED]}, TREND[SHUFFLED], "random"),
        ({"date_of_birth": DAYS}, TREND, "random"),
        ({"day": np.arange(600)}, TREND, "random"),
    ],
)
def test_the_split_is_by_time_if_a_date_orders_the_rows_and_predicts_the_target(
    columns, y, expected
):
    options = {"is_classification": y.dtype.kind == "U", "has_groups": False}
    assert choose_split(SplitRequest(), pd.DataFrame(columns), y, **options).method == expected


def test_the_options_overrule_the_inferred_split():
    table = pd.DataFrame({"date": DAYS, "week": SHUFFLED, "shop": "north"})

    def choose_time_column(has_groups=False, **request):
        options = {"is_classification": False, "has_groups": has_groups}
        return choose_split(SplitRequest(**request), table, TREND, **options).time_column

    assert choose_time_column(split="random") is None
    assert choose_time_column(has_groups=True) is None
    assert choose_time_column(time="Week") == "week"
    with pytest.raises(InputError, match="dates or numbers"):
        choose_time_column(time="shop")
    with pytest.raises(InputError, match="either by group or in time order"):
        choose_time_column(split="time", has_groups=True)


def test_the_latest_rows_are_tested_and_equal_times_stay_together():
    train, test = split_by_time(np.array([5, 1, np.nan, 4, 4, 2]), 2)
    assert (train.tolist(), test.tolist()) == ([1, 2, 5], [0, 3, 4])


def test_date_features_change_at_a_year_end_as_they_do_at_another_month_end():
    schema = TableSchema.infer(pd.DataFrame({"date": DAYS}))
    dates = pd.to_datetime(["2022-12-31", "2023-01-01", "2021-07-31", "2021-08-01"])  # Saturdays
    features = schema.encode(pd.DataFrame({"date": dates}))
    np.testing.assert_allclose(features[1] - features[0], features[3] - features[2], atol=0.04)
