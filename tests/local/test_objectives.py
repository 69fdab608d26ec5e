"""Each item's weights, compared with a generic solver's optimum of the explicit objective."""

from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from manyfit.local.alignment import compute_local_gram_matrices, maximize_alignment
from manyfit.local.push import minimize_push
from manyfit.parallel import JoblibExecutor

LABELS = np.arange(24) % 3
VIEWS = [
    np.eye(3)[LABELS] * strength + np.random.default_rng(seed).normal(size=(24, 3))
    for seed, strength in enumerate([2, 1.5, 0])
]
DISTANCES = np.array([cdist(view, view) for view in VIEWS], np.float32)


def test_kernel_weights_maximize_the_local_alignment():
    kernels, affinities = np.exp(-DISTANCES / 3), np.exp(-DISTANCES[:, 0] / 4).mean(axis=0)
    p, q = np.transpose(list(combinations(range(24), 2)))

    def compute_alignment(weights):
        mixed, target = np.tensordot(weights, kernels, 1)[p, q], LABELS[p] == LABELS[q]
        covariance = np.cov(mixed, target, aweights=affinities[p] * affinities[q])
        return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])

    best = minimize(
        lambda w: -compute_alignment(w), np.ones(3), bounds=[(1e-9, None)] * 3, tol=1e-12
    ).x
    neighbors = np.arange(24)[None]
    (gram,) = compute_local_gram_matrices(
        kernels, LABELS, neighbors, affinities[None], JoblibExecutor(1)
    )
    assert maximize_alignment(gram) == pytest.approx(best / best.sum(), abs=5e-3)


@pytest.mark.parametrize("p", [1, 4])
def test_distance_weights_minimize_the_p_norm_push(p):
    is_positive, is_negative = (LABELS == 0) & (np.arange(24) > 0), LABELS != 0
    scales = DISTANCES[:, 0, 1:].std(axis=1)

    def compute_objective(weights):
        distance = (weights / scales) @ DISTANCES[:, 0]
        pushes = [
            np.exp(distance[is_positive] - negative).sum() ** p
            for negative in distance[is_negative]
        ]
        return np.log(sum(pushes)) / p + 0.5 * np.sum((weights - 1 / 3) ** 2) / 2

    best = minimize(compute_objective, np.full(3, 1 / 3), bounds=[(0, None)] * 3).x
    (actual,) = minimize_push(
        DISTANCES[None, :, 0], is_positive[None], is_negative[None], p, alpha=0.5
    )
    assert actual * scales == pytest.approx(best, abs=0.02)
