from copy import copy
from itertools import product
from math import comb

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

from manyfit import BaggedClassifier, BaggedRegressor, load, save
from manyfit.errors import InputError
from manyfit.explanation.contributions import explain_predictions
from manyfit.inference.frames import make_prediction_frame


def compute_exact_shapley_values(predict, row, background):
    column_count = len(row)
    masks = list(product([False, True], repeat=column_count))
    values = {mask: predict(np.where(mask, row, background)).mean() for mask in masks}
    shapley_values = np.zeros(column_count)
    for mask, column in product(masks, range(column_count)):
        if not mask[column]:
            gain = values[(*mask[:column], True, *mask[column + 1 :])] - values[mask]
            shapley_values[column] += gain / column_count / comb(column_count - 1, sum(mask))
    return shapley_values


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "size": np.where(random.random(300) < 0.1, np.nan, random.normal(size=300)),
            "shop": random.choice(["north", "south", "east"], 300),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.permutation(300), "D"),
        }
    )
    return X, X["size"].fillna(0) + 2 * (X.shop == "north")


@pytest.fixture(scope="module")
def mixed_bag(table):
    return BaggedRegressor(n_estimators=4, random_state=0).fit(*table)


def test_contributions_match_exact_shapley_values():
    X = np.random.default_rng(0).normal(size=(400, 5)).astype(np.float32)
    y = X[:, 0] * X[:, 1] * (X[:, 2] > 0) + X[:, 3]
    bag = BaggedRegressor(ExtraTreesRegressor(5), 3, random_state=0).fit(X, y)
    expected = [compute_exact_shapley_values(bag.predict, row, X[100:132]) for row in X[:5]]
    for permutation_count, tolerance in ((1, 0.15), (64, 0.02)):
        actual = explain_predictions(
            bag, X[:5], background=X[100:132], permutation_count=permutation_count
        )
        error = np.linalg.norm(actual.to_numpy()[:, 1:] - expected)
        assert error < tolerance * np.linalg.norm(expected)


def test_linear_contribution_is_coefficient_times_distance_from_mean():
    X = np.random.default_rng(0).uniform(size=(500, 3))
    bag = BaggedRegressor(LinearRegression(), 2).fit(X, X @ [3, -2, 0])
    expected = (X[:4] - X.mean(axis=0)) * [3, -2, 0]
    assert explain_predictions(bag, X[:4]).to_numpy()[:, 1:] == pytest.approx(expected, abs=0.01)


def test_contributions_are_by_input_column_and_sum_to_the_prediction(mixed_bag, table):
    frame = make_prediction_frame(mixed_bag, table[0][:6], explain=True)
    names = ["baseline", "contribution_size", "contribution_shop", "contribution_day"]
    assert list(frame) == ["prediction", "spread", *names]
    assert frame[names].sum(axis=1).to_numpy() == pytest.approx(frame.prediction, abs=1e-9)


def test_contributions_do_not_depend_on_batching_or_saving(mixed_bag, table, tmp_path):
    save(mixed_bag, tmp_path / "model.manyfit")
    expected = explain_predictions(mixed_bag, table[0][:9]).to_numpy()[[7, 2]]
    actual = explain_predictions(load(tmp_path / "model.manyfit"), table[0].iloc[[7, 2]])
    assert actual.to_numpy() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("class_count", [2, 3])
def test_class_contributions_sum_to_a_probability(table, class_count):
    X, y = table[0], pd.qcut(table[1], class_count, labels=False)
    bag = BaggedClassifier(LogisticRegression(), 2).fit(X[["size", "shop"]], y)
    probabilities = bag.predict_proba(X[:20])
    expected = probabilities[:, 1] if class_count == 2 else probabilities.max(axis=1)
    assert explain_predictions(bag, X[:20]).sum(axis=1).to_numpy() == pytest.approx(expected)


def test_relevant_columns_of_a_wide_table_get_their_contributions():
    X = np.random.default_rng(0).normal(size=(900, 600))
    bag = BaggedRegressor(Ridge(1e-3), 1, max_samples=1.0).fit(X, 4 * X[:, 17] - X[:, 444])
    actual = explain_predictions(bag, X[:2], background=X[2:10])
    expected = np.zeros((2, 600))
    expected[:, [17, 444]] = (X[:2] - X[2:10].mean(axis=0))[:, [17, 444]] * [4, -1]
    assert actual.to_numpy()[:, 1:] == pytest.approx(expected, abs=1e-3)


def test_background_keeps_correlations_and_copies_no_row():
    random = np.random.default_rng(0)
    X = (random.normal(size=(1000, 1)) + [0.3, 0.3, 30] * random.normal(size=(1000, 3))).round(4)
    background = BaggedRegressor(LinearRegression(), 1).fit(X, X[:, 0]).background_
    assert not np.isclose(background[:, None], X).all(axis=2).any()
    assert np.corrcoef(background.T)[0, 1:] == pytest.approx([0.92, 0.03], abs=0.35)
    assert background.std(axis=0) == pytest.approx(X.std(axis=0), rel=0.05)


def test_model_without_background_is_rejected(mixed_bag, table):
    bag = copy(mixed_bag)
    del bag.background_
    with pytest.raises(InputError, match="train it again"):
        make_prediction_frame(bag, table[0], explain=True)


def test_threshold_applies_to_the_second_class(table, mixed_bag):
    X, y = table[0][["size"]], np.where(table[1] > 1, "yes", "no")
    bag = BaggedClassifier(LogisticRegression(), 2).fit(X, y)
    frame = make_prediction_frame(bag, X, threshold=0.2)
    assert (frame.prediction == "yes").equals(frame.probability_yes >= 0.2)
    assert (frame.prediction != bag.predict(X)).any()
    with pytest.raises(InputError, match="between 0 and 1"):
        make_prediction_frame(bag, X, threshold=20)
    with pytest.raises(InputError, match="is a regressor"):
        make_prediction_frame(mixed_bag, table[0], threshold=0.5)
