"""Kernel weights for each training item, by alignment with its local target kernel.

Item i gives item p the affinity w_p, the mean over the descriptors of exp(-d(i, p)^2). Its target
is w_p w_q G_pq, where G is 1 within a class and -1 between classes. Its weights a >= 0 maximize

    <K_a, G> / sqrt(<K_a, K_a>),   K_a = sum_r a_r K_r,
    <A, B> = sum over p != q of w_p w_q A_pq B_pq.

This departs from Lin, Liu and Fuh in three ways. The matrices are centered, because with many
classes G is almost all -1. The diagonal is excluded, because a noise kernel aligns with it. And w
is 0 outside the neighbors of i. Up to scale, the maximizer is the non-negative least-squares fit of
G by the kernels.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from manyfit.parallel import Executor, MapSpec

_PAIRS_PER_BLOCK = 2**16
_RIDGE = 1e-6


def compute_local_gram_matrices(
    kernels: Sequence[NDArray],
    class_indices: NDArray,
    neighbors: NDArray,
    affinities: NDArray,
    executor: Executor,
) -> NDArray:
    """Return each item's inner products of the kernels and G, shape (items, views + 1, views + 1).

    `neighbors` and `affinities` have shape (items, neighbors). G is last.
    """
    size = max(1, _PAIRS_PER_BLOCK // neighbors.shape[1] ** 2)
    blocks = [
        (neighbors[start : start + size], affinities[start : start + size])
        for start in range(0, len(neighbors), size)
    ]
    spec = MapSpec("alignment", _compute_block, (kernels, class_indices), blocks, batch_size=8)
    return np.concatenate(list(executor.map(spec)))


def _compute_block(
    shared: tuple[Sequence[NDArray], NDArray], block: tuple[NDArray, NDArray]
) -> NDArray:
    (kernels, class_indices), (neighbors, affinities) = shared, block
    first, second = np.triu_indices(neighbors.shape[1], 1)
    p, q = neighbors[:, first], neighbors[:, second]
    weights = affinities[:, first] * affinities[:, second] + 1e-30
    weights /= weights.sum(axis=1, keepdims=True)
    flat_indices = p * len(class_indices) + q
    target = np.where(class_indices[p] == class_indices[q], 1.0, -1.0)
    terms = np.stack([*(kernel.take(flat_indices) for kernel in kernels), target], axis=1)
    terms -= terms @ weights[:, :, None]
    return (terms * weights[:, None]) @ terms.transpose(0, 2, 1)


def maximize_alignment(gram: NDArray) -> NDArray:
    """Return one item's kernel weights, which sum to 1. They are uniform if no kernel aligns."""
    kernel_gram, target_products = gram[:-1, :-1], gram[:-1, -1]
    ridge = _RIDGE * kernel_gram.trace() + 1e-20
    factor = np.linalg.cholesky(kernel_gram + ridge * np.eye(len(kernel_gram)))
    weights = nnls(factor.T, np.linalg.solve(factor, target_products))[0]
    return weights / weights.sum() if weights.any() else np.full(len(weights), 1 / len(weights))
