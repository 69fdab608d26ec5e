"""Each training item's ranking of the other items, and the rank of a query in it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from manyfit.local.push import minimize_push
from manyfit.parallel import Executor, MapSpec

_KNOT_COUNT = 24
_ENTRIES_PER_BLOCK = 2**19
_EXTRAPOLATION = 4  # below rank 1, in halves of the log of the ranking's length


@dataclass(frozen=True)
class Ranker:
    """A query's rank for an item is the number of items of other classes at least as near."""

    weights: NDArray  # (items, views)
    knots: NDArray  # (items, knots): increasing weighted distances
    log_ranks: NDArray  # (items, knots): at those distances

    def compute_log_ranks(self, distances: Sequence[NDArray]) -> NDArray[np.float32]:
        """Return log ranks (queries, items) from each view's `distances` of that shape."""
        terms = zip(distances, self.weights.T, strict=True)
        combined = sum(view_distances * weights for view_distances, weights in terms)
        rankings = zip(np.transpose(combined), self.knots, self.log_ranks, strict=True)
        return np.array([np.interp(*ranking) for ranking in rankings], np.float32).T


def fit_ranker(
    distances: Sequence[NDArray], class_indices: NDArray, p: float, alpha: float, executor: Executor
) -> Ranker:
    """Fit each item's ranking. Column i of each matrix holds the distances from item i."""
    size = max(1, _ENTRIES_PER_BLOCK // (len(class_indices) * len(distances)))
    blocks = [slice(start, start + size) for start in range(0, len(class_indices), size)]
    shared = distances, class_indices, p, alpha
    results = executor.map(MapSpec("ranking block", _fit_block, shared, blocks, batch_size=4))
    return Ranker(*map(np.concatenate, zip(*results, strict=True)))


def _fit_block(
    shared: tuple[Sequence[NDArray], NDArray, float, float], items: slice
) -> tuple[NDArray, ...]:
    matrices, class_indices, p, alpha = shared
    distances = np.ascontiguousarray(np.array([m[:, items] for m in matrices]).transpose(2, 0, 1))
    indices = np.arange(len(class_indices))
    is_negative = class_indices[items, None] != class_indices
    is_positive = ~is_negative & (indices[items, None] != indices)
    weights = minimize_push(distances, is_positive, is_negative, p, alpha)
    ranked = np.sort(np.where(is_negative, (weights[:, None] @ distances)[:, 0], np.inf), axis=1)
    ranks = np.geomspace(1, is_negative.sum(axis=1), _KNOT_COUNT - 1, axis=1)
    ranks = np.rint(ranks).astype(np.intp)
    knots, log_ranks = np.take_along_axis(ranked, ranks - 1, axis=1), np.log(ranks)
    # A query nearer than every item gets a rank below 1, extrapolated from the top half.
    middle = _KNOT_COUNT // 2
    first_knot = knots[:, 0] - _EXTRAPOLATION * np.maximum(knots[:, middle] - knots[:, 0], 0.1)
    first_log_rank = -_EXTRAPOLATION * np.maximum(log_ranks[:, middle], 0.1)
    return weights, np.c_[first_knot, knots], np.c_[first_log_rank, log_ranks].astype(np.float32)


def compute_class_scores(
    log_ranks: NDArray, class_indices: NDArray, power: float, leave_one_out: bool = False
) -> NDArray:
    """Return the log of the power mean of 1 / rank over each class, shape (queries, classes)."""
    one_hot = (class_indices[:, None] == np.arange(class_indices.max() + 1)).astype(np.float32)
    terms = np.exp(-np.float32(power) * log_ranks) if power else -log_ranks
    counts = one_hot.sum(axis=0)
    if leave_one_out:
        np.fill_diagonal(terms, 0)
        counts = counts - one_hot
    means = (terms @ one_hot) / np.maximum(counts, 1, dtype=np.float64)
    scores = np.log(np.maximum(means, 1e-30)) / power if power else means
    return np.where(counts > 0, scores, -np.log(len(class_indices)))
