from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from manyfit import InputError, MLPClassifier, MLPRegressor, load, save
from manyfit.neural_network.network import NetworkStack
from manyfit.parallel import JobCancelled, is_cancelled

X, Y = make_friedman1(600, noise=0.5, random_state=0)


@parametrize_with_checks(
    [MLPRegressor(), MLPClassifier()],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "repeating rows changes the batches"
    },
)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_predictions_match_coefs_and_intercepts():
    model = MLPRegressor((20, 9), "tanh", max_iter=5, random_state=0).fit(X, Y)
    values = (X - X.mean(axis=0)) / X.std(axis=0)
    for weights, biases in zip(model.coefs_, model.intercepts_, strict=True):
        values = np.tanh(sums := values @ weights + biases)
    np.testing.assert_allclose(model.predict(X), sums[:, 0] * Y.std() + Y.mean(), atol=1e-3)


def test_predictions_are_invariant_to_feature_and_target_scale():
    model = MLPRegressor(activation="tanh", max_iter=20, random_state=0)
    expected = model.fit(X, Y).predict(X)
    scaled = model.fit(X * 1e6, Y * 1e-3 + 1e6).predict(X * 1e6)
    np.testing.assert_allclose((scaled - 1e6) * 1e3, expected, atol=0.01)


def test_classifier_is_accurate_on_digits():
    images, digits = load_digits(return_X_y=True)
    model = MLPClassifier(max_iter=60, random_state=0).fit(images[::2], digits[::2])
    assert model.score(images[1::2], digits[1::2]) > 0.94


def test_predictions_do_not_depend_on_batch():
    model = MLPClassifier(activation="tanh", bins=8, max_iter=3, random_state=0).fit(X, Y > 14)
    single_row_predictions = [model.predict_proba(row[None])[0] for row in X[:250]]
    np.testing.assert_array_equal(single_row_predictions, model.predict_proba(X)[:250])


def test_max_iter_is_exact_without_early_stopping():
    noise = np.random.default_rng(0).normal(size=len(X))
    assert MLPRegressor(max_iter=70, tol=1e3).fit(X, noise).n_iter_ == 70
    stopped = MLPRegressor(max_iter=300, early_stopping=True, random_state=0).fit(X, noise)
    assert stopped.n_iter_ < 100
    assert stopped.score(X, noise) < 0.2


def test_zero_weight_rows_are_ignored():
    model = MLPRegressor(max_iter=5, random_state=0)
    expected = model.fit(X[:300], Y[:300]).predict(X)
    is_included = np.arange(600) < 300
    model.fit(X, np.where(is_included, Y, 1e9), sample_weight=is_included)
    np.testing.assert_array_equal(model.predict(X), expected)


def test_missingness_is_a_feature():
    is_missing = np.arange(600) % 3 == 0
    X_missing = np.where(is_missing[:, None] & (np.arange(10) == 7), np.nan, X)
    model = MLPClassifier(max_iter=60, random_state=0).fit(X_missing, is_missing)
    assert model.score(X_missing, is_missing) > 0.98


def test_divergence_restarts_at_lower_learning_rate():
    model = MLPRegressor(solver="sgd", learning_rate_init=2.0, max_iter=60, random_state=0)
    with pytest.warns(ConvergenceWarning, match="diverged"):
        model.fit(X, Y)
    assert model.learning_rate_ < 2
    assert model.score(X, Y) > 0.7


@pytest.mark.parametrize("estimator_class", [MLPRegressor, MLPClassifier])
@pytest.mark.parametrize("epochs", [1, 20])
def test_persistent_divergence_raises(estimator_class, epochs):
    model = estimator_class(solver="sgd", learning_rate_init=1e7, batch_size=600, max_iter=epochs)
    with pytest.raises(InputError, match="diverged"):
        model.set_params(random_state=0).fit(X, Y > 14)


@pytest.mark.parametrize(
    "parameters",
    [
        {"hidden_layer_sizes": (8, 0)},
        {"hidden_layer_sizes": (10**5, 10**5)},
        {"activation": "sine"},
        {"batch_size": 0},
        {"dropout": 1.0},
    ],
)
def test_invalid_parameters_raise(parameters):
    with pytest.raises(ValueError, match=r"must be|limit"):
        MLPRegressor(**parameters).fit(X, Y)


def test_training_stops_when_the_job_is_cancelled():
    cancellation_states = iter([False, False, True])
    token = is_cancelled.set(lambda: next(cancellation_states))
    try:
        with pytest.raises(JobCancelled):
            MLPRegressor(max_iter=10**6).fit(X, Y)
    finally:
        is_cancelled.reset(token)


@pytest.mark.parametrize("estimator_class", [MLPRegressor, MLPClassifier])
def test_save_and_load_preserve_predictions(estimator_class, tmp_path):
    fitted = estimator_class(bins=4, max_iter=3).fit(X, Y.round() // 5)
    save(fitted, tmp_path / "model.manyfit")
    np.testing.assert_array_equal(load(tmp_path / "model.manyfit").predict(X), fitted.predict(X))


def test_inconsistent_network_arrays_raise():
    network = MLPRegressor(max_iter=1).fit(X, Y).net_
    features = network.embedding.features
    shifted = [replace(network.embedding, features=features + offset) for offset in (-1, 1)]
    invalid_networks = [replace(network, embedding=embedding) for embedding in shifted]
    invalid_networks += [replace(network, layers=layers) for layers in ([], network.layers[::-1])]
    for invalid_network in invalid_networks:
        with pytest.raises(InputError):
            NetworkStack([invalid_network])(X)
