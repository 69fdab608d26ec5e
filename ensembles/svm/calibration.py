"""Probability calibration: a softmax of the scores that minimizes the log loss.

Arrays of shape (rows, classes) that are read repeatedly are in Fortran order, in which NumPy
reduces over a few classes several times faster.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

_MIN_SLOPE = 1e-3  # a positive slope preserves the order of uninformative scores
_MAX_NEWTON_STEPS = 30


def compute_softmax(logits: NDArray) -> NDArray:
    """Return probabilities along the last axis."""
    result = logits - logits.max(axis=-1, keepdims=True)
    np.exp(np.maximum(result, -60, out=result), out=result)  # subnormal numbers are slow
    result /= result.sum(axis=-1, keepdims=True)
    return result


def center_scores(scores: NDArray) -> NDArray[np.float32]:
    """Return `scores` (rows, classes) minus each row's mean, as a new array in Fortran order."""
    scores = np.asfortranarray(scores)
    return (scores - scores.mean(axis=1, keepdims=True)).astype(np.float32, copy=False)


@dataclass(frozen=True)
class CalibrationTargets:
    """The smoothed and weighted labels of held-out rows."""

    class_indices: NDArray
    weights: NDArray  # sum to 1
    weighted_targets: NDArray  # float32 (rows, classes), in Fortran order
    log_prior: NDArray  # (classes,), centered

    @classmethod
    def from_labels(cls, class_indices: NDArray, class_count: int, weights: NDArray) -> Self:
        """As in Platt scaling, the true class of each of n rows has target (n + 1) / (n + 2)."""
        weights = weights / weights.sum()
        smoothing = 1 / (len(class_indices) + 2)
        is_true_class = (np.arange(class_count)[:, None] == class_indices).T
        targets = np.where(is_true_class, 1 - smoothing, smoothing / (class_count - 1))
        prior = np.bincount(class_indices, weights, class_count)
        log_prior = np.log(np.maximum(prior, prior[prior > 0].min()))
        return cls(
            class_indices,
            weights,
            (targets * weights[:, None]).astype(np.float32),
            (log_prior - log_prior.mean()).astype(np.float32),
        )

    def compute_log_loss(self, probabilities: NDArray) -> float:
        """Return the weighted mean log loss, in nats."""
        terms = np.log(probabilities)
        terms *= self.weighted_targets
        return -float(terms.sum(axis=1).sum(dtype=np.float64))

    def compute_accuracy(self, scores: NDArray) -> float:
        """Return the weighted fraction of rows whose true class has the highest score."""
        return float(np.sum(self.weights * (scores.argmax(axis=1) == self.class_indices)))


@dataclass(frozen=True)
class Calibration:
    """probabilities = softmax(slope * scores + offset)."""

    slope: float
    offset: NDArray  # (classes,): a multiple of the log prior

    def compute_logits(self, scores: NDArray) -> NDArray:
        """Return log-probabilities up to a constant per row."""
        return self.slope * scores + self.offset

    def compute_probabilities(self, scores: NDArray) -> NDArray:
        """Return probabilities along the last axis of `scores`."""
        return compute_softmax(self.compute_logits(scores))


def fit_calibration(scores: NDArray, targets: CalibrationTargets) -> Calibration:
    """Minimize the log loss by Newton's method with backtracking, keeping the slope positive."""
    centered = center_scores(scores)
    scale = float(centered.std()) or 1.0
    centered /= scale
    prior, weighted_targets = targets.log_prior, targets.weighted_targets
    observed_terms = np.einsum("rc,rc->r", weighted_targets, centered), weighted_targets @ prior
    observed = np.sum(observed_terms, axis=1, dtype=np.float64)

    def compute_probabilities(parameters: NDArray) -> NDArray:
        slope, prior_weight = parameters.astype(np.float32)
        return compute_softmax(slope * centered + prior_weight * prior)

    parameters = np.array([0.5, 0.0])
    probabilities = compute_probabilities(parameters)
    loss = targets.compute_log_loss(probabilities)
    for _ in range(_MAX_NEWTON_STEPS):
        weighted = centered * probabilities
        means = np.array([weighted.sum(axis=1), probabilities @ prior])
        cross_terms, squares = weighted @ prior, np.einsum("rc,rc->r", weighted, centered)
        moments = np.array([[squares, cross_terms], [cross_terms, probabilities @ prior**2]])
        hessian = (moments - means[:, None] * means) @ targets.weights + 1e-6 * np.eye(2)
        gradient = observed - means @ targets.weights  # of the log-likelihood
        step = np.linalg.solve(hessian, gradient)
        if parameters[0] + step[0] < _MIN_SLOPE:
            step[0] = _MIN_SLOPE - parameters[0]
            step[1] = (gradient[1] - hessian[1, 0] * step[0]) / hessian[1, 1]
        while gradient @ step > 1e-5:
            probabilities = compute_probabilities(parameters + step)
            if (new_loss := targets.compute_log_loss(probabilities)) < loss:
                parameters, loss = parameters + step, new_loss
                break
            step /= 2
        else:
            break
    slope, prior_weight = parameters
    return Calibration(float(slope / scale), prior_weight * targets.log_prior.astype(np.float64))


def compute_calibrated_loss(scores: NDArray, targets: CalibrationTargets) -> float:
    """Return the log loss of `scores` after calibration on `targets`."""
    scores = center_scores(scores)
    return targets.compute_log_loss(fit_calibration(scores, targets).compute_probabilities(scores))
