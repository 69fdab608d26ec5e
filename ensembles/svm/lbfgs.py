"""L-BFGS for a batch of independent convex problems whose objectives are evaluated together."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from manyfit.parallel import raise_if_cancelled

_HISTORY_SIZE = 12
_BACKTRACKING_FACTOR = 0.4
_CONVERGENCE_WINDOW = 2  # evaluations


@dataclass(frozen=True)
class ObjectiveValue:
    """The objective of each problem at one point."""

    loss: NDArray  # (problems,)
    gradient: NDArray  # (problems, parameters)
    curvature: NDArray  # (problems, parameters): a positive estimate of the Hessian's diagonal


def minimize_batch(
    evaluate_objective: Callable[[NDArray], ObjectiveValue],
    initial_parameters: NDArray,
    tol: float,
    max_evaluations: int,
) -> NDArray:
    """Return the minimizers, of the shape (problems, parameters) of `initial_parameters`.

    An evaluation is a pass over the data, so there is no separate line search: a problem whose
    loss rises keeps its parameters, records the curvature, and shortens its next step. Iteration
    stops when successive evaluations change a loss by less than the fraction `tol` on average.
    """
    parameters = initial_parameters.copy()
    current = evaluate_objective(parameters)
    history = deque[tuple[NDArray, NDArray, NDArray]](maxlen=_HISTORY_SIZE)
    step_sizes = np.ones((len(parameters), 1), parameters.dtype)
    changes = deque([np.inf], maxlen=_CONVERGENCE_WINDOW)
    for _ in range(max_evaluations - 1):
        raise_if_cancelled()
        step = -step_sizes * _apply_inverse_hessian(current, history)
        trial = evaluate_objective(parameters + step)
        gradient_change = trial.gradient - current.gradient
        history.append((step, gradient_change, _invert_positive(_dot_rows(step, gradient_change))))

        changes.append(np.mean(np.abs(trial.loss - current.loss) / (current.loss + 1e-30)))
        is_accepted = (trial.loss <= current.loss)[:, None]
        parameters += is_accepted * step
        step_sizes = np.where(is_accepted, 1, _BACKTRACKING_FACTOR * step_sizes)
        current = ObjectiveValue(
            np.fmin(trial.loss, current.loss),
            np.where(is_accepted, trial.gradient, current.gradient),
            np.where(is_accepted, trial.curvature, current.curvature),
        )
        if np.mean(changes) <= tol:
            break
    return parameters


def _apply_inverse_hessian(
    value: ObjectiveValue, history: Sequence[tuple[NDArray, NDArray, NDArray]]
) -> NDArray:
    """The two-loop recursion (Nocedal and Wright, algorithm 7.4), from `value.curvature`."""
    direction, coefficients = value.gradient.copy(), []
    for step, gradient_change, inverse_product in reversed(history):
        coefficients.append(inverse_product * _dot_rows(step, direction))
        direction -= coefficients[-1] * gradient_change
    direction /= value.curvature
    if history:
        _, gradient_change, inverse_product = history[-1]
        ratio = inverse_product * _dot_rows(gradient_change, gradient_change / value.curvature)
        direction /= np.where(ratio > 0, ratio, 1)
    for step, gradient_change, inverse_product in history:
        correction = coefficients.pop() - inverse_product * _dot_rows(gradient_change, direction)
        direction += correction * step
    return direction


def _dot_rows(first: NDArray, second: NDArray) -> NDArray:
    return np.vecdot(first, second)[:, None]


def _invert_positive(values: NDArray) -> NDArray:
    """Return 1 / `values`, or 0 for a pair without positive curvature, which is then ignored."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > 1e-20)
