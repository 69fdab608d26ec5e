"""Member weights: inverse error within a family, and least out-of-bag loss across families."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import minimize

from manyfit.bagging.scoring import ScoreFunction

_MIN_FAMILY_WEIGHT = 0.02  # a family with less is not worth storing and running
_SHRINKAGE_ROWS = 25.0  # the strength of the pull toward equal weights, relative to one row's loss
_PROBABILITY_FLOOR = 1e-6
_GREEDY_STEPS = (0.8, 0.5, 0.5, 0.3, 0.3, 0.2, 0.2, 0.1, 0.1, 0.05)


class Weighting(StrEnum):
    OUT_OF_BAG = "oob"
    TRAIN = "train"
    UNIFORM = "uniform"


def compute_inverse_error_weights(errors: NDArray) -> NDArray:
    """Return Draper and Baek's weights, 1 / error, normalized; equal ones if an error is NaN."""
    if np.isnan(errors).any() or not errors.any():
        return np.full(len(errors), 1 / len(errors))
    # The floor keeps a member that is perfect on a few rows from becoming the whole bag.
    typical_error = np.median(errors) or errors.mean()
    inverse = typical_error / np.maximum(errors, typical_error / 100)
    return inverse / inverse.sum()


@dataclass(frozen=True)
class WeightingProblem:
    """The out-of-bag predictions from which family weights are chosen."""

    outputs: NDArray  # (families, rows, outputs)
    y: NDArray  # values or class indices
    sample_weight: NDArray
    is_classification: bool

    def take(self, rows: NDArray) -> Self:
        """Return the problem on the rows at the indices `rows`."""
        outputs, weights = self.outputs[:, rows], self.sample_weight[rows]
        return type(self)(outputs, self.y[rows], weights, self.is_classification)


def compute_family_weights(
    problem: WeightingProblem, score: ScoreFunction | None = None
) -> NDArray:
    """Return non-negative weights that sum to 1 and minimize the MSE or the log loss.

    With `score`, they are then adjusted to maximize that.

    A ridge penalty that vanishes as 1 / rows keeps the weights of a small table from overfitting.
    """
    family_count, row_count, _ = problem.outputs.shape
    if family_count == 1 or not row_count:
        return np.full(family_count, 1 / family_count)
    row_weights = problem.sample_weight / problem.sample_weight.sum()
    if problem.is_classification:
        likelihoods = problem.outputs[:, np.arange(row_count), problem.y] + _PROBABILITY_FLOOR

        def compute_loss(weights: NDArray) -> tuple[float, NDArray]:
            mixture = weights @ likelihoods
            return -row_weights @ np.log(mixture), -likelihoods @ (row_weights / mixture)
    else:
        residuals = problem.outputs[:, :, 0] - problem.y
        gram = (residuals * row_weights) @ residuals.T

        def compute_loss(weights: NDArray) -> tuple[float, NDArray]:
            return weights @ gram @ weights, 2 * gram @ weights

    losses = np.array([compute_loss(vertex)[0] for vertex in np.eye(family_count)])
    scale, penalty = max(losses.min(), 1e-9 * losses.max(), 1e-300), _SHRINKAGE_ROWS / row_count

    def compute_objective(weights: NDArray) -> tuple[float, NDArray]:
        loss, gradient = compute_loss(weights)
        return loss / scale + penalty * weights @ weights, gradient / scale + 2 * penalty * weights

    best_family = np.eye(family_count)[losses.argmin()]
    simplex = {"type": "eq", "fun": lambda weights: weights.sum() - 1, "jac": np.ones_like}
    bounds = [(0, 1)] * family_count
    weights = minimize(
        compute_objective, best_family, method="SLSQP", jac=True, bounds=bounds, constraints=simplex
    ).x
    if score:
        weights = _maximize_score(weights, problem, score)
    weights = np.where(weights >= min(_MIN_FAMILY_WEIGHT, weights.max()), weights, 0)
    return weights / weights.sum()


def _maximize_score(weights: NDArray, problem: WeightingProblem, score: ScoreFunction) -> NDArray:
    """Move `weights` toward one family at a time, in shrinking steps, while `score` improves.

    This is greedy ensemble selection (Caruana et al., 2004), started from the default loss's
    weights because scores such as accuracy are noisy and have no gradient.
    """
    is_weighted = np.ptp(problem.sample_weight) > 0

    def score_weights(candidate: NDArray) -> float:
        outputs = np.tensordot(candidate, problem.outputs, 1)
        return score(outputs, problem.y, problem.sample_weight if is_weighted else None)

    best_score = score_weights(weights)
    for step in _GREEDY_STEPS:
        candidates = (1 - step) * weights + step * np.eye(len(weights))
        scores = np.array([score_weights(candidate) for candidate in candidates])
        if scores.max() > best_score:
            best_score, weights = scores.max(), candidates[scores.argmax()]
    return weights
