import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

from manyfit import BaggedClassifier, BaggedRegressor
from manyfit.errors import InputError
from manyfit.explanation.contributions import explain_predictions
from manyfit.explanation.importance import compute_permutation_importance
from manyfit.explanation.partial_dependence import compute_partial_dependence
from manyfit.explanation.segments import RowErrors, find_error_segments

ROW_COUNT = 1000


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(ROW_COUNT, 2)), columns=["size", "noise"])
    X["shop"] = random.choice(["north", "south", "east"], ROW_COUNT)
    return X, 2 * X["size"] + 3 * (X.shop == "north")


@pytest.fixture(scope="module")
def linear_bag(table):
    return BaggedRegressor(LinearRegression(), 3, random_state=0).fit(*table)


def test_importance_of_a_linear_term_is_twice_its_variance(table, linear_bag):
    X, y = table
    results = compute_permutation_importance(linear_bag, X, y)
    assert [result.column for result in results] == ["size", "shop", "noise"]
    expected = [2 * np.var(2 * X["size"]), 2 * np.var(3 * (X.shop == "north")), 0]
    assert [result.importance for result in results] == pytest.approx(expected, 0.05, 1e-6)
    assert [result.member_spread for result in results] == pytest.approx([0, 0, 0], abs=1e-5)


def test_importance_with_a_rare_class_matches_scikit_learn(table):
    X, y = table[0], table[1] > 5
    bag = BaggedClassifier(LogisticRegression(), 2, random_state=0).fit(X, y)
    expected = permutation_importance(bag, X, y, scoring="neg_brier_score", random_state=0)
    actual = {r.column: r.importance for r in compute_permutation_importance(bag, X, y)}
    assert [actual[name] for name in X] == pytest.approx(2 * expected.importances_mean, 0.15, 1e-3)


def test_members_that_use_different_copies_of_a_column_have_a_large_spread():
    x = np.random.default_rng(0).normal(size=300)
    X, tree = np.column_stack([x, x + 1]), DecisionTreeRegressor(max_depth=1, max_features=1)
    bag = BaggedRegressor(tree, 10, random_state=0).fit(X, np.sign(x))
    for result in compute_permutation_importance(bag, X, np.sign(x)):
        assert result.member_spread > 0.6  # each member's importance is 0 or 2


def test_screening_finds_the_relevant_columns_of_a_wide_table():
    X = np.random.default_rng(0).normal(size=(900, 600))
    y = 4 * X[:, 17] - X[:, 444]
    bag = BaggedRegressor(Ridge(1e-3), 1, max_samples=1.0).fit(X, y)
    results = compute_permutation_importance(bag, X, y, max_predictions=6000)
    assert [result.column for result in results[:2]] == ["x17", "x444"]
    assert [result.importance for result in results[:2]] == pytest.approx([32, 2], rel=0.3)
    assert (len(results), sum(result.is_screened_out for result in results)) == (600, 580)


def test_each_text_column_is_explained_as_one_column():
    random = np.random.default_rng(0)
    words = random.choice(["good", "bad"], (2, 200))
    X = pd.DataFrame({"other": words[0], "noise": random.normal(size=200), "review": words[1]})
    X[["other", "review"]] = "it was " + X[["other", "review"]]
    y = 1.0 * (words[1] == "good")
    bag = BaggedRegressor(n_estimators=1, text=["other", "review"], random_state=0).fit(X, y)
    first, second, _ = compute_permutation_importance(bag, X, y)
    assert (first.column, first.importance) == ("review", pytest.approx(0.5, rel=0.2))
    assert second.importance < 0.02
    explanation = explain_predictions(bag, X[:8])
    assert explanation.sum(axis=1).to_numpy() == pytest.approx(bag.predict(X[:8]))
    assert explanation.contribution_review.std() > 10 * explanation.contribution_other.std()


def test_partial_dependence_matches_scikit_learn(table):
    X, y = table
    bag = BaggedRegressor(DecisionTreeRegressor(), 3, random_state=0).fit(X, y * X.noise + y)
    for curve in compute_partial_dependence(bag, X, ["size", "shop"], max_rows=ROW_COUNT):
        grid = {curve.column: curve.values}
        expected = partial_dependence(bag, X, [curve.column], custom_values=grid).average
        assert pytest.approx(expected) == curve.outputs.T
    with pytest.raises(InputError, match='did you mean "size"'):
        compute_partial_dependence(bag, X, ["sise"])


def create_row_errors(squared_bias, variance, groups=None):
    groups = np.arange(ROW_COUNT) if groups is None else groups
    return RowErrors(squared_bias, squared_bias, variance, np.ones(ROW_COUNT), groups)


def test_segments_name_the_rows_with_high_error_and_its_dominant_part(table, linear_bag):
    X, noise = table[0], np.random.default_rng(1).normal(size=ROW_COUNT)
    is_east, is_large = (X.shop == "east").to_numpy(), X["size"].rank().to_numpy() > 800
    losses = (noise * (1 + 3 * is_east + 2 * is_large)) ** 2
    first, second, *_ = find_error_segments(
        linear_bag, X, create_row_errors(losses, 50.0 * is_east)
    )
    assert (first.column, first.condition, first.rows) == ("shop", 'is "east"', is_east.sum())
    assert first.error_ratio == pytest.approx(losses[is_east].mean() / losses.mean())
    assert (first.dominant, first.is_significant) == ("variance", True)
    assert (second.column, second.rows, second.is_significant) == ("size", 200, True)
    assert second.variance == pytest.approx(50 * is_east[is_large].mean())


def test_no_segment_of_homogeneous_errors_is_significant(table, linear_bag):
    losses = np.random.default_rng(1).normal(size=ROW_COUNT) ** 2
    segments = find_error_segments(linear_bag, table[0], create_row_errors(losses, 0 * losses))
    assert {(segment.is_significant, segment.dominant) for segment in segments} == {(False, "bias")}
