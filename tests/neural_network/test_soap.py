import numpy as np
import pytest

from manyfit import MLPRegressor
from manyfit.neural_network.dataset import EncodedDataset
from manyfit.neural_network.embedding import fit_embedding
from manyfit.neural_network.soap import BASIS, COVARIANCE, INVERSE_BASIS
from manyfit.neural_network.trainer import MLPTrainer


def test_soap_converges_faster_than_adam_on_collinear_features():
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(1000, 3))
    X = rng.normal(size=(1000, 1)) + 0.1 * np.column_stack([np.zeros(1000), signals])
    y = signals[:, 0] * signals[:, 1] + np.abs(signals[:, 2])
    model = MLPRegressor((32, 32), learning_rate_init=0.03, max_iter=25, random_state=0)
    adam_loss = model.fit(X, y).loss_
    assert model.set_params(solver="soap").fit(X, y).loss_ < adam_loss / 5


@pytest.mark.parametrize("hidden_sizes", [(33, 7), (300, 16)])
def test_basis_is_orthonormal_and_diagonalizes_covariance(hidden_sizes):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(200, 5)) @ rng.normal(size=(5, 5))).astype(np.float32)
    X[:, 4] = 1  # makes the first covariance singular
    dataset = EncodedDataset(X, X[:, 0] ** 2, np.zeros(5, int), 0)
    model = MLPRegressor(hidden_sizes, solver="soap")
    trainer = MLPTrainer(model, dataset, fit_embedding(X, np.zeros(5, int), 0, 0, rng), rng)
    trainer.train_until(113, 1e-20)
    segments, matrices = trainer._preconditioner
    for _, _, size, stride, offset in segments[segments["size"] > 0].tolist():
        views = matrices[offset : offset + 3 * stride**2].reshape(3, stride, stride)
        covariance, basis, inverse = views[[COVARIANCE, BASIS, INVERSE_BASIS], :size, :size]
        np.testing.assert_allclose(inverse @ basis, np.eye(size), atol=1e-4)
        eigenvalues = np.linalg.eigvalsh(covariance)[::-1]
        actual = np.diag(inverse @ covariance @ basis)
        np.testing.assert_allclose(actual, eigenvalues, atol=1e-3 * eigenvalues[0])
