import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.tree import ExtraTreeRegressor

from manyfit import BaggedRegressor, InputError

X, Y = make_friedman1(9000, 5, noise=0.5, random_state=0)


def fit_tree_bag(members, seed=0, **parameters):
    """Members with a high variance, so that a few of them are far worse than the whole bag."""
    bag = BaggedRegressor(ExtraTreeRegressor(), members, random_state=seed, **parameters)
    return bag.fit(X[:3000], Y[:3000])


@pytest.mark.parametrize(
    ("members", "bootstrap"), [(1, False), (5, False), (10, False), (30, True)]
)
def test_new_rows_are_covered_at_the_requested_level(members, bootstrap):
    bags = [fit_tree_bag(members, seed, bootstrap=bootstrap) for seed in range(3)]
    for level in (0.5, 0.8, 0.9, 0.95):
        lower, upper = np.stack([bag.predict_interval(X[3000:], level) for bag in bags], axis=1)
        assert np.mean((lower <= Y[3000:]) & (Y[3000:] <= upper)) == pytest.approx(level, abs=0.03)


def test_intervals_are_wider_where_members_disagree():
    bag = fit_tree_bag(10)
    lower, upper = bag.predict_interval(X[3000:])
    widths = (upper - lower)[np.argsort(bag.predict_spread(X[3000:]))]
    assert widths[-500:].mean() > 1.2 * widths[:500].mean()


@pytest.mark.parametrize("level", [0, 1, 90, np.nan])
def test_a_level_must_be_a_fraction(level):
    with pytest.raises(InputError, match="between 0 and 1"):
        fit_tree_bag(2).predict_interval(X[:1], level)


@pytest.fixture(scope="module")
def skewed_data():
    """The noise is skewed, and its size grows tenfold with the first column."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"size": random.random(6000), "age": random.random(6000)})
    table["city"] = random.choice(["Paris", "Rome"], 6000)
    y = 10 * table["age"] + 3 * (table["city"] == "Rome")
    return table, y + (0.1 + 0.9 * table["size"]) * random.exponential(size=6000)


@pytest.fixture(scope="module")
def mixed_bag(skewed_data):
    return BaggedRegressor(random_state=0).fit(*(part[:2000] for part in skewed_data))


def test_intervals_cover_every_fifth_of_the_predictions_and_of_the_noise(mixed_bag, skewed_data):
    table, y = (part[2000:] for part in skewed_data)
    interval = mixed_bag.predict_with_interval(table, 0.9)
    is_covered = (interval.lower <= y) & (y <= interval.upper)
    assert is_covered.groupby(pd.qcut(interval.prediction, 5)).mean().between(0.85, 0.95).all()
    assert is_covered.groupby(pd.qcut(table["size"], 5)).mean().between(0.8, 0.98).all()
    assert not interval.is_extrapolated.any()


def test_rows_out_of_range_or_with_an_unseen_category_are_marked_and_covered(mixed_bag):
    cities = ["Paris", None, "Paris", "Oslo"]
    table = pd.DataFrame({"size": 0.5, "age": [0.5, 0.5, 10, 0.5], "city": cities})
    interval = mixed_bag.predict_with_interval(table, 0.9)
    assert interval.is_extrapolated.tolist() == [False, False, True, True]
    assert interval.lower[2] < 100.5 < interval.upper[2]
    assert interval.upper[3] - interval.lower[3] > 2 * (interval.upper[0] - interval.lower[0])
