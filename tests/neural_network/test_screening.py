import numpy as np
import pytest

from manyfit import MLPRegressor
from manyfit.neural_network.dataset import EncodedDataset
from manyfit.neural_network.screening import select_features


@pytest.mark.parametrize("class_count", [0, 2])
def test_nonlinear_binary_categorical_and_missingness_effects_are_selected(class_count):
    rng = np.random.default_rng(0)
    X, category_counts = rng.normal(size=(1500, 300)).astype(np.float32), np.zeros(300, int)
    X[:, 20], X[:, 30], category_counts[30] = X[:, 20] > -1, rng.integers(0, 6, 1500), 6
    X[::2, 40], X[:, 50], X[:, 60] = np.nan, np.nan, 3
    y = np.abs(X[:, 10]) + X[:, 20] + X[:, 30] % 2 + np.isnan(X[:, 40])
    y = (y > np.median(y)).astype(int) if class_count else y
    dataset = EncodedDataset(X, y, category_counts, class_count)
    assert select_features(dataset, 4, rng).tolist() == [10, 20, 30, 40]
    assert len(select_features(dataset, 100, rng)) < 15


def test_screened_network_reads_original_columns():
    X = np.random.default_rng(0).normal(size=(400, 50))
    model = MLPRegressor((), max_features=1, learning_rate_init=0.05, random_state=0)
    assert model.fit(X, X[:, 37]).score(X, X[:, 37]) > 0.999
    assert model.net_.embedding.features.tolist() == [37]
