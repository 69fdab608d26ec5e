from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from manyfit.neural_network.dataset import EncodedDataset
from manyfit.neural_network.portfolio import CONFIGURATION_COUNT, configure_network


def create_dataset(X, y, class_count=0):
    return EncodedDataset(X.astype(np.float32), y, np.zeros(X.shape[1], int), class_count)


def fit_member(dataset, index=0, seed=0):
    """Fit on the first 80% of `dataset`. Return the model and the remaining, validation rows."""
    train, validation = map(
        dataset.take, np.split(np.arange(len(dataset.y)), [len(dataset.y) * 4 // 5])
    )
    model = configure_network(index, train, len(train.y))
    model.check_parameters()
    return model.fit_encoded(train, seed, validation), validation


def test_configurations_and_variations_are_distinct_and_deterministic():
    dataset = create_dataset(np.zeros((1, 10)), np.zeros(1))

    def describe_configurations():
        models = [configure_network(index, dataset, 5000) for index in range(45)]
        for model in models:
            model.check_parameters()
        return [str(model.get_params()) for model in models]

    assert len(set(describe_configurations())) == 45
    assert describe_configurations() == describe_configurations()


@pytest.mark.parametrize("index", range(CONFIGURATION_COUNT))
def test_few_relevant_features_are_found_among_thousands(index):
    X = np.random.default_rng(0).normal(size=(600, 2000))
    model, validation = fit_member(create_dataset(X, X[:, 5] + np.abs(2 * X[:, 1500])), index)
    assert r2_score(validation.y, model.predict(validation.X)) > 0.9


def test_signal_in_low_variance_direction_is_learned():
    rng = np.random.default_rng(0)
    latent, signal = rng.normal(size=(2, 2000))
    X = latent[:, None] + 0.05 * rng.normal(size=(2000, 6))
    X[:, 1] = X[:, 0] + 0.05 * signal
    y = np.abs(signal) + 0.3 * rng.normal(size=2000)  # the best possible R^2 is 0.8
    # About one initialization in four does not find the direction, and gets a low weight in a bag.
    fits = [fit_member(create_dataset(X, y), seed=seed) for seed in range(9)]
    assert np.median([r2_score(rows.y, model.predict(rows.X)) for model, rows in fits]) > 0.6


def test_validation_score_is_at_chance_on_random_labels():
    scores = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        dataset = create_dataset(rng.normal(size=(500, 8)), rng.integers(0, 2, 500), 2)
        model, validation = fit_member(dataset, seed=seed)
        scores.append(roc_auc_score(validation.y, model.predict_proba(validation.X)[:, 1]))
    assert np.mean(scores) == pytest.approx(0.5, abs=0.05)  # the standard error is 0.02


@pytest.mark.parametrize("row_count", [1, 2, 5])
@pytest.mark.parametrize("value", [1.0, np.nan])
def test_tiny_constant_table_trains_without_validation(row_count, value):
    dataset = create_dataset(np.full((row_count, 3), value), np.full(row_count, 7.0))
    model = configure_network(0, dataset, row_count).fit_encoded(dataset, 0)
    np.testing.assert_allclose(model.predict(dataset.X), 7)


def test_zero_weight_validation_rows_are_ignored():
    X = np.random.default_rng(0).normal(size=(200, 3))
    dataset = replace(create_dataset(X, X[:, 0]), sample_weight=np.arange(200) % 2.0)
    corrupted = replace(dataset, y=np.where(dataset.sample_weight, dataset.y, 1e9))
    expected, actual = (fit_member(item)[0].predict(X) for item in (dataset, corrupted))
    np.testing.assert_array_equal(actual, expected)
