import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import pdist, squareform
from sklearn.svm import SVC

from manyfit import InputError, KernelSVC, MKLClassifier

VIEWS = {"strong": slice(0, 3), "weak": slice(3, 6), "noise": slice(6, 9)}


def make_dataset(rows, seed, strengths=(2, 1.2, 0)):
    y = np.arange(rows) % 3
    signal = np.hstack([strength * np.eye(3)[y] for strength in strengths])
    return signal + np.random.default_rng(seed).normal(size=signal.shape), y


X, y = make_dataset(45, 0)


def compute_objective(weights, C):
    """Varma and Ray's T, from libsvm's solutions."""
    distances = [pdist(X[:, columns], "sqeuclidean") for columns in VIEWS.values()]
    K = np.tensordot(
        weights, [np.exp(-squareform(condensed) / condensed.mean()) for condensed in distances], 1
    )
    optima = []
    for label in range(3):
        svm = SVC(C=C, kernel="precomputed", tol=1e-8).fit(K, y == label)
        (coef,), support = svm.dual_coef_, svm.support_
        optima.append(abs(coef).sum() - coef @ K[np.ix_(support, support)] @ coef / 2)
    return np.mean(optima) + sum(weights)


@pytest.mark.parametrize("min_noise_weight", [0, 1])
def test_weights_match_a_generic_solver(min_noise_weight):
    bounds = [(0, None), (0, None), (min_noise_weight, None)]
    best = minimize(
        compute_objective, np.ones(3), args=(1,), bounds=bounds, method="Powell", tol=1e-4
    )
    constraints = ([0, 0, 1], min_noise_weight)
    model = MKLClassifier(VIEWS, metric="sqeuclidean", C=1, constraints=constraints).fit(X, y)
    assert model.objective_ == pytest.approx(best.fun, rel=2e-3)
    assert compute_objective(model.weights_, 1) < best.fun * 1.001
    assert model.weights_[2] >= min_noise_weight - 1e-6


def test_outperforms_the_mean_kernel_when_most_descriptors_are_noise():
    strengths, views = (
        (2.5, *[0] * 9),
        {str(index): slice(3 * index, 3 * index + 3) for index in range(10)},
    )
    train, test = make_dataset(90, 0, strengths), make_dataset(900, 1, strengths)
    model = MKLClassifier(views).fit(*train)
    assert model.weights_.argmax() == 0
    assert model.score(*test) > KernelSVC(views=views).fit(*train).score(*test) + 0.01


def test_high_penalty_gives_a_view_zero_weight():
    assert MKLClassifier(VIEWS, C=1, penalty=[1000, 1, 1]).fit(X, y).weights_[0] == 0


def test_infeasible_constraints_are_rejected():
    with pytest.raises(InputError, match="no weights"):
        MKLClassifier(VIEWS, constraints=([-1, -1, -1], 1)).fit(X, y)
