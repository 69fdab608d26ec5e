"""Compares the compiled training loop with a NumPy implementation of SGD and Adam."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from manyfit import MLPClassifier, MLPRegressor
from manyfit.neural_network.backward import GROUP_LASSO_INTERVAL

ACTIVATION_FUNCTIONS = {  # name -> (function, derivative as a function of the output)
    "identity": (lambda z: z, np.ones_like),
    "relu": (lambda z: np.maximum(z, 0), lambda h: h > 0),
    "logistic": (expit, lambda h: h * (1 - h)),
    "tanh": (np.tanh, lambda h: 1 - h**2),
}


def compute_gradients(layers, X, targets, sample_weight, activation, alpha):
    """Return the gradient of the mean loss. Layers have shape (outputs, inputs + 1), bias last."""
    function, derivative = ACTIVATION_FUNCTIONS[activation]
    inputs, values = [], X
    for layer in layers:
        inputs.append(np.column_stack([values, np.ones(len(X))]))
        sums = inputs[-1] @ layer.T
        values = function(sums)
    outputs = softmax(sums, axis=1) if targets.shape[1] > 1 else sums
    deltas, gradients = (outputs - targets) * sample_weight[:, None], []
    for layer, layer_inputs in zip(layers[::-1], inputs[::-1], strict=True):
        penalty = alpha * np.column_stack([layer[:, :-1], np.zeros(len(layer))])
        gradients.insert(0, (deltas.T @ layer_inputs + penalty) / len(X))
        deltas = deltas @ layer[:, :-1] * derivative(layer_inputs[:, :-1])
    return gradients


def train_reference(model, layers, X, targets, sample_weight):
    means, squares, step = [0] * len(layers), [0] * len(layers), 0
    for _ in range(model.max_iter):
        for offset in range(0, len(X), model.batch_size):
            batch, step = slice(offset, offset + model.batch_size), step + 1
            data = X[batch], targets[batch], sample_weight[batch]
            for index, gradient in enumerate(
                compute_gradients(layers, *data, model.activation, model.alpha)
            ):
                if model.solver == "adam":
                    means[index] = 0.9 * means[index] + 0.1 * gradient
                    squares[index] = 0.999 * squares[index] + 0.001 * gradient**2
                    denominator = np.sqrt(squares[index] / (1 - 0.999**step) + model.epsilon**2)
                    update = means[index] / (1 - 0.9**step) / denominator
                else:
                    means[index] = model.momentum * means[index] + gradient
                    nesterov_update = gradient + model.momentum * means[index]
                    update = nesterov_update if model.nesterovs_momentum else means[index]
                layers[index] -= model.learning_rate_init * (
                    update + model.weight_decay * layers[index]
                )
    return layers


@pytest.mark.parametrize("class_count", [0, 3])
@pytest.mark.parametrize("activation", ACTIVATION_FUNCTIONS)
@pytest.mark.parametrize(
    "settings",
    [
        {"hidden_layer_sizes": (30,), "solver": "sgd", "momentum": 0.0, "alpha": 0.0},
        {"hidden_layer_sizes": (16, 7), "solver": "sgd", "alpha": 0.5},
        {"hidden_layer_sizes": (), "solver": "sgd", "nesterovs_momentum": False},
        {"hidden_layer_sizes": (70, 5, 33), "weight_decay": 0.1, "epsilon": 1e-4},
    ],
)
def test_training_matches_numpy_reference(settings, activation, class_count):
    rng = np.random.default_rng(0)
    X, sample_weight = rng.normal(3, 5, (101, 6)), rng.uniform(0.5, 4, 101)
    y = np.arange(101) % 3 if class_count else X[:, 0] * X[:, 1]
    model = (MLPClassifier if class_count else MLPRegressor)(
        activation=activation, batch_size=37, max_iter=2, shuffle=False, random_state=0, **settings
    )
    initial = model.set_params(learning_rate_init=1e-20).fit(X, y).net_.layers
    model.set_params(learning_rate_init=0.01).fit(X, y, sample_weight=sample_weight)

    centered = y - np.average(y, weights=sample_weight)
    standardized = centered / np.sqrt(np.average(centered**2, weights=sample_weight))
    targets = np.eye(3)[y] if class_count else standardized[:, None]
    initial = [layer.astype(np.float64) for layer in initial]
    expected = train_reference(
        model, initial, (X - X.mean(0)) / X.std(0), targets, sample_weight / sample_weight.mean()
    )
    for actual_layer, expected_layer in zip(model.net_.layers, expected, strict=True):
        np.testing.assert_allclose(actual_layer, expected_layer, atol=2e-5)


@pytest.mark.parametrize("activation", ACTIVATION_FUNCTIONS)
def test_training_with_dropout_converges(activation):
    X = np.random.default_rng(0).normal(size=(600, 3))
    y = X @ [1, -2, 0.5]
    model = MLPRegressor((64,), activation, dropout=0.3, batch_size=32, max_iter=40, random_state=0)
    assert model.fit(X, y).score(X, y) > 0.95
    # Dropout raises the training loss, and is disabled in prediction.
    assert model.loss_ > np.mean((model.predict(X) - y) ** 2) / y.var() / 2


def test_shuffled_epoch_visits_each_row_once():
    X = np.random.default_rng(0).normal(size=(203, 4))
    y = X[:, 0] ** 3
    model = MLPRegressor(learning_rate_init=1e-20, batch_size=32, max_iter=3, random_state=0)
    loss = np.mean((model.fit(X, y).predict(X) - y) ** 2) / y.var() / 2
    np.testing.assert_allclose(model.loss_curve_, loss, rtol=1e-5)


def test_group_lasso_soft_thresholds_each_feature():
    X = np.random.default_rng(0).normal(size=(GROUP_LASSO_INTERVAL * 10, 3))
    model = MLPRegressor((9,), solver="sgd", bins=4, batch_size=10, max_iter=1, random_state=0)
    initial = model.set_params(learning_rate_init=1e-20).fit(X, X[:, 0]).net_
    weights, features = initial.layers[0][:, :-1], initial.embedding.features
    norms = np.array([np.sqrt(np.mean(weights[:, features == index] ** 2)) for index in range(3)])
    threshold = np.sort(norms)[:2].mean()  # removes only the feature with the smallest norm
    model.set_params(sparsity=threshold / (1e-20 * np.sqrt(GROUP_LASSO_INTERVAL))).fit(X, X[:, 0])
    expected = weights * np.maximum(1 - threshold / norms, 0)[features]
    np.testing.assert_allclose(model.net_.layers[0][:, :-1], expected, atol=1e-6)
