import numpy as np
import pytest
from sklearn.datasets import make_classification, make_friedman1
from sklearn.metrics import make_scorer, max_error, recall_score

from manyfit import BaggedClassifier, BaggedRegressor, InputError, load, save
from manyfit.bagging.scoring import create_score_function
from manyfit.bagging.weighting import WeightingProblem, compute_family_weights

X, Y = make_friedman1(200, noise=1, random_state=0)


@pytest.mark.parametrize(("scoring", "family"), [(None, 0), ("rmse", 0), ("mae", 1)])
def test_weights_optimize_the_chosen_score(scoring, family):
    """The two families predict the mean and the median of a very skewed target."""
    y = np.random.default_rng(0).lognormal(0, 1.5, 5000)
    outputs = np.array([y.mean(), np.median(y)])[:, None, None] * np.ones((2, 5000, 1))
    problem = WeightingProblem(outputs, y, np.ones(5000), False)
    assert compute_family_weights(problem, create_score_function(scoring, None))[family] > 0.9


def test_a_bag_fitted_with_a_scorer_object_can_be_saved(tmp_path):
    scorer = make_scorer(max_error, greater_is_better=False)
    bag = BaggedRegressor(n_estimators=4, scoring=scorer, random_state=0).fit(X, Y)
    save(bag, tmp_path / "model.manyfit")
    np.testing.assert_array_equal(load(tmp_path / "model.manyfit").predict(X), bag.predict(X))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"scoring": "roc_auc"}, "not a metric for regression"),
        ({"scoring": "maee"}, 'did you mean "mae"'),
        ({"class_weight": "balanced"}, "applies to classification"),
    ],
)
def test_an_objective_that_does_not_apply_is_rejected(parameters, message):
    with pytest.raises(InputError, match=message):
        BaggedRegressor(**parameters).fit(X, Y)


def test_balanced_class_weights_raise_the_recall_of_a_rare_class():
    features, y = make_classification(4000, 6, weights=[0.95], class_sep=0.6, random_state=0)
    recalls = [
        recall_score(y[1000:], bag.fit(features[:1000], y[:1000]).predict(features[1000:]))
        for bag in (
            BaggedClassifier(n_estimators=4, class_weight=class_weight, random_state=0)
            for class_weight in (None, "balanced")
        )
    ]
    assert recalls[1] > recalls[0] + 0.15


@pytest.mark.parametrize("scoring", ["average_precision", "brier", "roc_auc", "f1"])
def test_scoring_accepts_string_labels(scoring):
    labels = np.where(Y > 14, "yes", "no")
    bag = BaggedClassifier(n_estimators=4, scoring=scoring, random_state=0).fit(X, labels)
    assert bag.score(X, labels) > 0.8


def test_scoring_accepts_a_class_that_is_never_out_of_bag():
    labels = np.append((Y[1:] > 14).astype(int), 2)
    bag = BaggedClassifier(n_estimators=4, scoring="roc_auc", random_state=0).fit(X, labels)
    assert bag.predict_proba(X).shape == (200, 3)


def test_rows_of_zero_weight_do_not_affect_intervals():
    is_used, intervals = np.arange(200) >= 10, []
    for y in (Y, np.where(is_used, Y, 1e6)):
        bag = BaggedRegressor(n_estimators=1, random_state=0).fit(X, y, is_used)
        intervals.append(bag.predict_interval(X[:3] + 5))
    np.testing.assert_allclose(*intervals)
