from dataclasses import replace

import numpy as np
import pytest

from manyfit import InputError, MLPRegressor, load, save
from manyfit.neural_network.dataset import EncodedDataset
from manyfit.neural_network.network import NetworkStack


@pytest.fixture(scope="module")
def dataset():
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(150, 4)).astype(np.float32)
    X[:, 1], X[:, 2], X[::7, 3] = rng.integers(0, 20, 150), X[:, 2] > 1, np.nan
    return EncodedDataset(X, np.log(X[:, 0]) + X[:, 1] % 2, np.array([0, 20, 0, 0]), 0)


def fit_model(dataset, **parameters):
    model = MLPRegressor((9,), "tanh", bins=20, embedding_size=3, max_iter=1, **parameters)
    return model.fit_encoded(dataset, 0)


def test_folded_network_predicts_the_same_in_one_stack(dataset):
    network = fit_model(dataset).net_
    assert network.projection.output_counts.tolist() == [3, 8, 1, 3]
    predictions = NetworkStack([network, network.fold_projection(), network])(dataset.X)
    np.testing.assert_allclose(predictions[1], predictions[0], atol=1e-5)
    np.testing.assert_array_equal(predictions[2], predictions[0])


def test_projection_gradient_matches_finite_differences(dataset):
    parameters = {"solver": "sgd", "momentum": 0.0, "alpha": 0.0}
    initial = fit_model(dataset, learning_rate_init=1e-20, **parameters).net_
    updated = fit_model(dataset, learning_rate_init=0.1, **parameters).net_
    weights = initial.projection.weights
    gradient = (weights - updated.projection.weights) / (0.1 * 0.6)

    def compute_loss(values):
        network = replace(initial, projection=replace(initial.projection, weights=values))
        residuals = NetworkStack([network])(dataset.X)[0, :, 0] - dataset.y
        return np.mean(residuals**2) / dataset.y.var() / 2

    steps = 0.01 * np.eye(len(weights))
    expected = [(compute_loss(weights + s) - compute_loss(weights - s)) / 0.02 for s in steps]
    np.testing.assert_allclose(gradient, expected, atol=2e-4)


def test_save_and_load_preserve_projection(dataset, tmp_path):
    model = fit_model(dataset)
    save(model, tmp_path / "model.manyfit")
    actual = load(tmp_path / "model.manyfit").predict(dataset.X)
    np.testing.assert_array_equal(actual, model.predict(dataset.X))


def test_inconsistent_projection_raises(dataset):
    network = fit_model(dataset).net_
    projection = network.projection
    for changes in (
        {"input_counts": projection.input_counts + 1},
        {"output_counts": -projection.output_counts},
        {"weights": projection.weights[:-1]},
    ):
        with pytest.raises(InputError, match="inconsistent"):
            NetworkStack([replace(network, projection=replace(projection, **changes))])
