import math

import lightgbm
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import make_friedman1
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge

from manyfit import InputError
from manyfit.bagging.families import gradient_boosting, linear
from manyfit.bagging.families.base import FitRequest
from manyfit.bagging.families.random_splits import grow_tree
from manyfit.bagging.families.randomized_trees import RandomizedTreesFamily
from manyfit.bagging.families.tree_ensemble import TreeEnsemble
from manyfit.bagging.features.one_hot import OneHotEncoding
from manyfit.neural_network.dataset import EncodedDataset

RANDOM = np.random.default_rng(0)
X, X_NEW = RANDOM.normal(size=(2, 600, 4)).astype(np.float32)
SCORE = X[:, 0] * X[:, 1] + X[:, 2]
LABELS = np.digitize(SCORE, [-0.5, 0.5])
X[RANDOM.random(600) < 0.2, 0] = np.nan  # the other features are missing only in new rows
X_NEW[RANDOM.random(X_NEW.shape) < 0.2] = np.nan
IDENTITY = OneHotEncoding(np.full(4, np.nan), {})


def test_converted_lightgbm_trees_predict_as_lightgbm_does():
    parameters = {"objective": "multiclass", "num_class": 3, "verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(parameters, lightgbm.Dataset(X, LABELS), 20)
    trees = list(gradient_boosting._parse_trees(booster.model_to_string(), np.arange(3)))
    ensemble = TreeEnsemble.from_trees(trees, IDENTITY, np.zeros(3), 1, apply_softmax=True)
    rows = np.vstack([X, X_NEW])
    expected = softmax(booster.predict(rows, raw_score=True), axis=1)
    np.testing.assert_allclose(ensemble.predict_outputs(rows), expected, atol=1e-6)


def grow_ensemble(features, outputs, values, weights, min_split_rows):
    random = np.random.default_rng(0)
    tree = grow_tree(features, outputs, values, weights, min_split_rows, random)
    identity = OneHotEncoding(np.full(features.shape[1], np.nan), {})
    return TreeEnsemble.from_trees([tree], identity, np.zeros(outputs.max() + 1), 1)


@pytest.mark.parametrize("column_count", [4, 100])
def test_a_fully_grown_random_tree_reproduces_its_labels(column_count):
    features = np.hstack([np.zeros((600, column_count - 4), np.float32), X.round(1)])
    ensemble = grow_ensemble(features, LABELS, np.ones(600), np.ones(600), 2)
    assert (ensemble.predict_outputs(features)[np.arange(600), LABELS] == 1).mean() > 0.99


def test_the_leaves_of_a_random_tree_are_weighted_means():
    weights = RANDOM.uniform(0.1, 3, 600)
    ensemble = grow_ensemble(X, np.zeros(600, int), SCORE, weights, 40)
    means, leaves = np.unique(ensemble.predict_outputs(X)[:, 0], return_inverse=True)
    assert len(means) == len(ensemble.leaf_sizes) > 15
    expected = np.bincount(leaves, weights * SCORE) / np.bincount(leaves, weights)
    np.testing.assert_allclose(means, expected, atol=1e-6)


def test_a_random_tree_separates_the_missing_values_of_a_constant_column():
    features = np.where(LABELS == 0, np.nan, 7).astype(np.float32)[:, None]
    ensemble = grow_ensemble(features, np.minimum(LABELS, 1), np.ones(600), np.ones(600), 2)
    assert ensemble.predict_outputs(np.array([[np.nan], [7]])).tolist() == [[1, 0], [0, 1]]


def test_randomized_trees_are_as_accurate_as_scikit_learn_s():
    features, y = make_friedman1(3000, n_features=20, noise=1, random_state=0)
    dataset = EncodedDataset(features[:1500], y[:1500], np.zeros(20, int), 0)
    model = RandomizedTreesFamily().fit_member(FitRequest(dataset, None, 0, math.inf))
    peer = ExtraTreesRegressor(24, max_features=11, min_samples_split=4, random_state=0)
    expected = np.mean((peer.fit(dataset.X, dataset.y).predict(features[1500:]) - y[1500:]) ** 2)
    actual = np.mean((model.predict_outputs(features[1500:])[:, 0] - y[1500:]) ** 2)
    assert actual == pytest.approx(expected, rel=0.12)


@pytest.mark.parametrize(
    ("field", "value"), [("children", 0), ("children", 10**6), ("features", 9), ("leaf_outputs", 3)]
)
def test_inconsistent_tree_arrays_are_rejected_before_the_kernel_runs(field, value):
    ensemble = grow_ensemble(X, LABELS, np.ones(600), np.ones(600), 2)
    getattr(ensemble, field)[0] = value
    with pytest.raises(InputError, match="inconsistent"):
        ensemble.predict_outputs(X)


def test_the_linear_family_solves_ridge_regression(monkeypatch):
    monkeypatch.setattr(linear, "_PENALTIES", (100.0,))
    features = X[:, 1:]
    dataset = EncodedDataset(features, SCORE.astype(float), np.zeros(3, int), 0)
    model = linear.LinearFamily().fit_member(FitRequest(dataset, None, 0, math.inf))
    standardized = (features - features.mean(axis=0)) / features.std(axis=0)
    expected = Ridge(100).fit(standardized, SCORE).predict(standardized)
    np.testing.assert_allclose(model.predict_outputs(features)[:, 0], expected, atol=2e-3)
