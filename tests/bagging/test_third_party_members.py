"""Bags of scikit-learn's estimators, with the cases in which its own bagging goes wrong."""

import numpy as np
import pandas as pd
import pytest
from sklearn import neural_network
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris, make_regression
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDRegressor
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import ExtraTreeRegressor

from manyfit import BaggedClassifier, BaggedRegressor, InputError, MLPClassifier, load, save

X, Y = make_regression(201, 4, noise=1, random_state=0)
IRIS, SPECIES = load_iris(return_X_y=True)
FRAME = pd.DataFrame({"size": X[:, 0], "roof": ["tin", "tile", "thatch"] * 67})
PRICE = 2 * FRAME["size"] + FRAME["roof"].map({"tin": -5, "tile": 9, "thatch": 0})


def test_a_precomputed_kernel_is_indexed_by_rows_and_columns():
    kernel = rbf_kernel(IRIS, gamma=0.5)
    bag = BaggedClassifier(SVC(kernel="precomputed"), 5, bootstrap=True, random_state=0)
    assert bag.fit(kernel, SPECIES).oob_score_ > 0.9
    assert cross_val_score(bag, kernel, SPECIES, cv=3).mean() > 0.9


def test_a_zero_weight_works_with_a_precomputed_kernel():
    kernel, weight = rbf_kernel(IRIS, gamma=0.5), np.arange(150) % 7 > 0
    bag = BaggedClassifier(SVC(kernel="precomputed"), 5, random_state=0)
    assert bag.fit(kernel, SPECIES, weight).score(kernel, SPECIES) > 0.9


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learn_networks_can_be_bagged_on_201_rows():
    net = neural_network.MLPRegressor(hidden_layer_sizes=(4,), max_iter=5)
    bag = BaggedRegressor(net, bootstrap=True, random_state=0).fit(X, Y)
    assert np.isfinite(bag.predict(X)).all()


def test_rows_that_are_never_left_out_do_not_count_in_the_score():
    bag = BaggedRegressor(LinearRegression(), 2, bootstrap=True, random_state=0).fit(X, Y + 1000)
    never_omitted = np.intersect1d(*bag.estimators_samples_)
    np.testing.assert_array_equal(np.flatnonzero(np.isnan(bag.oob_prediction_)), never_omitted)
    assert bag.oob_score_ > 0.99


@pytest.mark.parametrize("member", [LogisticRegression(), SVC(), MLPClassifier()])
def test_a_class_may_be_missing_from_a_bag(member):
    labels = np.array(["b", "c", "d"])[SPECIES]
    labels[0] = "a"
    bag = BaggedClassifier(member, 10, random_state=0).fit(IRIS - IRIS.mean(0), labels)
    assert any(0 not in rows for rows in bag.estimators_samples_)
    assert bag.oob_decision_function_.shape == (150, 4)
    assert bag.oob_score_ > 0.85


def test_a_bag_may_contain_a_single_class():
    bag = BaggedClassifier(SVC(), 10, random_state=0).fit(X, np.arange(201) == 0)
    assert not bag.predict(X[1:]).any()


def test_out_of_bag_needs_no_replacement():
    assert BaggedRegressor(LinearRegression(), bootstrap=False).fit(X, Y).oob_score_ > 0.99


def test_categories_are_one_hot_and_missing_values_are_imputed(tmp_path):
    bag = BaggedRegressor(LinearRegression(), 3).fit(FRAME, PRICE)
    save(bag, tmp_path / "bag.manyfit")
    new = pd.DataFrame({"roof": ["tile", "tin"], "size": [1, None]})
    expected = [11, 2 * FRAME["size"].median() - 5]
    np.testing.assert_allclose(load(tmp_path / "bag.manyfit").predict(new), expected, atol=1e-4)


def test_a_pipeline_that_selects_columns_receives_the_frame():
    selector = make_column_transformer((OneHotEncoder(), ["roof"]), (StandardScaler(), ["size"]))
    bag = BaggedRegressor(make_pipeline(selector, LinearRegression()), 3)
    bag.fit(FRAME, PRICE, sample_weight=np.arange(201) % 3 + 1)
    np.testing.assert_allclose(bag.predict(FRAME), PRICE, atol=1e-6)


def test_the_seed_reaches_estimators_inside_a_pipeline():
    bag = BaggedRegressor(make_pipeline(StandardScaler(), ExtraTreeRegressor()), random_state=1)
    np.testing.assert_array_equal(bag.fit(X, Y).predict(X + 1), bag.fit(X, Y).predict(X + 1))


def test_a_member_that_diverged_is_rejected():
    with pytest.raises(InputError, match="SGDRegressor diverged"):
        BaggedRegressor(SGDRegressor(), 2, random_state=0).fit(X * 1e4, Y)


def test_a_regressor_rejects_a_classifier_as_member():
    with pytest.raises(InputError, match="cannot bag a SVC"):
        BaggedRegressor(SVC()).fit(X, Y)
