import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from manyfit import BaggedClassifier, BaggedRegressor, InputError, MLPRegressor, load, save
from manyfit.bagging.plan import plan_members
from manyfit.bagging.sources.base import TrainingRows
from manyfit.bagging.sources.in_memory import InMemorySource

X, Y = make_friedman1(300, noise=1, random_state=0)
SMALL_NETWORK = MLPRegressor((8,), learning_rate_init=0.02, max_iter=10)


def make_small_bag(members=6, **parameters):
    return BaggedRegressor(SMALL_NETWORK, members, random_state=0, **parameters)


@parametrize_with_checks(
    [BaggedRegressor(n_estimators=4), BaggedClassifier(n_estimators=4)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "repeating rows changes the draws, "
        "as in scikit-learn's own bagging"
    },
)
def test_scikit_learn_accepts_the_bags(estimator, check):
    check(estimator)


@pytest.mark.parametrize("weights", ["oob", "train", "uniform"])
def test_the_bag_is_the_mean_of_its_members_weighted_by_inverse_error(weights):
    bag, y = make_small_bag(weights=weights, bootstrap=True), Y - 10
    outputs = np.array([member.predict(X) for member in bag.fit(X, y).estimators_])
    in_bag = np.array([np.isin(np.arange(300), rows) for rows in bag.estimators_samples_])
    errors = np.mean((outputs - y) ** 2, axis=1, where=in_bag if weights == "train" else ~in_bag)
    expected = np.ones(6) if weights == "uniform" else 1 / errors
    expected /= expected.sum()
    np.testing.assert_allclose(bag.weights_, expected)
    np.testing.assert_allclose(bag.member_outputs(X)[..., 0], outputs)
    np.testing.assert_allclose(bag.predict(X), mean := expected @ outputs)
    np.testing.assert_allclose(bag.predict_spread(X) ** 2, expected @ (outputs - mean) ** 2)

    is_covered = ~in_bag.all(axis=0)
    oob = (expected @ (outputs * ~in_bag))[is_covered] / (expected @ ~in_bag)[is_covered]
    np.testing.assert_allclose(bag.oob_prediction_[is_covered], oob)
    assert bag.oob_score_ == pytest.approx(r2_score(y[is_covered], oob))


def test_with_no_row_left_out_there_is_no_estimate_and_weights_are_equal():
    bag = make_small_bag(4, max_samples=1.0).fit(X, Y)
    assert np.isnan(bag.oob_score_)
    assert bag.weights_.tolist() == [0.25] * 4
    with pytest.raises(InputError, match="out-of-bag"):
        bag.predict_interval(X)


def test_a_larger_bag_begins_with_the_members_of_a_smaller():
    smaller, larger = make_small_bag(4), make_small_bag(7, n_jobs=2, weights="train")
    shared = [
        plan_members(bag, InMemorySource(TrainingRows(X, Y))).context for bag in (smaller, larger)
    ]
    assert joblib.hash(shared[0]) == joblib.hash(shared[1])
    outputs = [bag.fit(X, Y).member_outputs(X) for bag in (smaller, larger)]
    np.testing.assert_array_equal(outputs[0], outputs[1][:4])


def test_threads_and_dask_give_the_same_bag():
    many_rows = np.tile(X, (800, 1))
    expected = make_small_bag(n_jobs=1).fit(X, Y).predict(many_rows)
    np.testing.assert_array_equal(make_small_bag(n_jobs=2).fit(X, Y).predict(many_rows), expected)
    ports = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        Client(processes=False, n_workers=2, threads_per_worker=1, **ports),
        joblib.parallel_config("dask"),
    ):
        np.testing.assert_array_equal(make_small_bag().fit(X, Y).predict(many_rows), expected)


@pytest.mark.parametrize("member", [None, KNeighborsClassifier(1)])
def test_on_shuffled_labels_the_estimate_is_chance_even_if_rows_repeat(member):
    random = np.random.default_rng(0)
    features, labels = random.random((600, 10)), random.permutation(600) % 2
    bag = BaggedClassifier(member, 5 if member else None, random_state=0)
    bag.fit(np.tile(features, (3, 1)), np.tile(labels, 3))
    assert bag.oob_score_ == pytest.approx(0.5, abs=0.06)


def test_a_target_within_0_and_1_is_predicted_within_0_and_1():
    bag = BaggedRegressor(LinearRegression(), random_state=0).fit(X, Y / Y.max())
    far = (X - 0.5) * 10
    for values in (bag.predict(far), bag.member_outputs(far), *bag.predict_interval(far)):
        assert 0 <= values.min() < values.max() <= 1


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_categories_missing_values_and_large_scales_need_no_preprocessing(task, tmp_path):
    frame = pd.DataFrame({"area": X[:, 0] * 1e7, "roof": np.where(X[:, 1] > 0.5, "tin", "tile")})
    value = X[:, 0] + (X[:, 1] > 0.5)
    frame.loc[::50, "area"] = np.nan
    y = value if task == "regression" else np.where(value > 1.5, "expensive", "cheap")
    bag = (BaggedRegressor if task == "regression" else BaggedClassifier)(
        n_estimators=12, random_state=0
    ).fit(frame, y)
    assert bag.oob_score_ > 0.9

    save(bag, tmp_path / "bag.manyfit")
    loaded, new = load(tmp_path / "bag.manyfit"), frame[["roof", "area"]].replace("tin", "slate")
    np.testing.assert_array_equal(loaded.member_outputs(new), bag.member_outputs(new))
    assert loaded.predict(new[:1])[0] == pytest.approx(bag.predict(new)[0], rel=1e-12)
    assert loaded.predict(new[:0]).shape == (0,)


def test_fitting_again_forgets_the_first_fit():
    bag = make_small_bag().fit(pd.DataFrame(X).add_prefix("x"), Y)
    bag.predict(X)
    assert bag.fit(X[:, :5], -Y).predict(X[:, :5]).max() < 0
    assert not hasattr(bag, "feature_names_in_")


def test_too_many_members_are_rejected():
    with pytest.raises(InputError, match="limit of 10,000"):
        make_small_bag(10_001).fit(X, Y)


def test_the_paper_recipe_matches_draper_and_baek():
    features, y = make_friedman1(2874, 20, random_state=0)
    bag = BaggedRegressor(recipe="paper", max_iter=2).fit(features, y)
    assert [len(set(rows)) for rows in bag.estimators_samples_] == [2000] * 40
    network = bag.estimators_[0]
    assert [weights.shape for weights in network.coefs_] == [(20, 30), (30, 1)]
    assert (network.activation, network.solver, network.momentum, network.batch_size) == (
        "logistic",
        "sgd",
        0,
        32,
    )


def test_layers_and_epochs_replace_those_of_the_default_recipe():
    bag = BaggedRegressor(n_estimators=2, max_samples=100, hidden_layer_sizes=[7, 5], max_iter=3)
    network = bag.fit(X, Y).estimators_[0]
    assert ([len(biases) for biases in network.intercepts_], network.max_iter) == ([7, 5, 1], 3)
    assert len(bag.estimators_samples_[0]) == 100


def test_the_default_network_does_not_shrink_its_predictions_on_a_large_table():
    X, y = make_friedman1(210_000, noise=1, random_state=0)
    y = np.exp(y / 8)
    bag = BaggedRegressor(n_estimators=1, recipe="nets", random_state=0).fit(X[10_000:], y[10_000:])
    slope, _ = np.polyfit(bag.predict(X[:10_000]), y[:10_000], 1)
    assert slope == pytest.approx(1, abs=0.025)
