"""Binary SVMs on one kernel matrix, with warm starts and shrinking."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from manyfit.parallel import raise_if_cancelled
from manyfit.simd.memory import as_read_only
from manyfit.svm.smo import optimize_dual, subtract_rows

DEFAULT_TOL = 1e-3  # LIBSVM's stopping criterion and default
_MAX_ENTRIES_PER_CALL = 2**28  # kernel entries read between cancellation checks
_MAX_CALLS = 2000
_MIN_ROWS_FOR_SHRINKING = 600
_MAX_ACTIVE_ROWS = 4096  # their kernel is copied: 64 MB


@dataclass(frozen=True)
class DualSolution:
    """One binary SVM per row. The decision value of an item is `kernel_row @ coef + intercept`."""

    coef: NDArray  # (problems, rows): sign * alpha
    intercept: NDArray  # (problems,)
    scores: NDArray  # (problems, rows): decision values, also for rows of zero weight


def encode_one_vs_rest(class_indices: NDArray, class_count: int) -> NDArray[np.float32]:
    """Return signs (problems, rows). Two classes are one problem: class 1 against 0."""
    positive_classes = np.arange(1 if class_count == 2 else 0, class_count)
    return np.where(class_indices == positive_classes[:, None], np.float32(1), np.float32(-1))


def solve_dual(
    kernel: NDArray,
    signs: NDArray,
    upper_bounds: NDArray | float,
    initial_coef: NDArray | None = None,
    tol: float = DEFAULT_TOL,
) -> DualSolution:
    """Solve one SVM for each row of `signs`, which is +1 or -1 and has shape (problems, rows).

    `upper_bounds` is C times each row's weight; a row with 0 is held out. `initial_coef` is a warm
    start, such as the solution for another kernel, C or weights.
    """
    return solve_dual_path(kernel, signs, upper_bounds, [1.0], tol, initial_coef)[0]


def solve_dual_path(
    kernel: NDArray,
    signs: NDArray,
    weights: NDArray | float,
    C_values: Sequence[float],
    tol: float = DEFAULT_TOL,
    initial_coef: NDArray | None = None,
) -> list[DualSolution]:
    """Solve for each of the increasing `C_values`, warm-started from the previous solution."""
    kernel = as_read_only(np.ascontiguousarray(kernel, np.float32))
    if kernel.shape != (signs.shape[1],) * 2 or not kernel.size:
        raise ValueError(f"kernel has shape {kernel.shape}, but there are {signs.shape[1]} rows")
    signed_weights = np.ascontiguousarray(signs * np.asarray(weights, np.float64))
    gradient = np.array(signs, np.float32, order="C")
    coef = np.zeros(signs.shape)
    if initial_coef is not None:
        coef = _make_feasible(initial_coef, C_values[0] * signed_weights)
        for problem in zip(coef, gradient, strict=True):
            subtract_rows(kernel, *problem)
    path = []
    for C in C_values:
        problems = zip(C * signed_weights, coef, gradient, strict=True)
        intercept = np.array([_optimize_problem(kernel, *problem, tol) for problem in problems])
        scores = signs - gradient + intercept[:, None].astype(np.float32)
        path.append(DualSolution(coef.copy(), intercept, scores))
    return path


def _make_feasible(coef: NDArray, bounds: NDArray) -> NDArray:
    """Clip `coef` to `bounds`, then scale down the sign of larger total so that it sums to 0."""
    coef = np.clip(coef, np.minimum(bounds, 0), np.maximum(bounds, 0), order="C")
    positive, negative = np.maximum(coef, 0), np.maximum(-coef, 0)
    totals = np.stack([positive.sum(axis=1), negative.sum(axis=1)])[:, :, None]
    scales = totals.min(axis=0) / np.maximum(totals, 1e-300)
    scales[scales > 1 - 1e-9] = 1  # otherwise rounding moves coefficients off their bounds
    return positive * scales[0] - negative * scales[1]


def _optimize_problem(
    kernel: NDArray, bounds: NDArray, coef: NDArray, gradient: NDArray, tol: float
) -> float:
    """Update `coef` and `gradient`, and return the intercept.

    Large problems alternate between all rows and the active set (shrinking).
    """
    row_count = len(kernel)
    uses_shrinking = row_count >= _MIN_ROWS_FOR_SHRINKING
    max_steps = _MAX_ENTRIES_PER_CALL // max(row_count, 256)
    if uses_shrinking:
        max_steps = min(row_count, max_steps)
    for _ in range(_MAX_CALLS):
        raise_if_cancelled()
        intercept, has_converged = optimize_dual(kernel, bounds, coef, gradient, tol, max_steps)
        if has_converged or not uses_shrinking:
            break
        active = _find_active_rows(bounds, coef, gradient)
        if len(active) > min(row_count // 2, _MAX_ACTIVE_ROWS):
            continue
        active_kernel, active_coef = as_read_only(kernel[np.ix_(active, active)]), coef[active]
        step_count = min(50 * row_count, _MAX_ENTRIES_PER_CALL // max(len(active), 256))
        optimize_dual(active_kernel, bounds[active], active_coef, gradient[active], tol, step_count)
        del active_kernel
        update = np.zeros(row_count)
        update[active] = active_coef - coef[active]
        coef[active] = active_coef
        subtract_rows(kernel, update, gradient)
    return intercept


def _find_active_rows(bounds: NDArray, coef: NDArray, gradient: NDArray) -> NDArray:
    """Return the rows that belong, or nearly belong, to a pair that violates optimality."""
    can_increase, can_decrease = coef < np.maximum(bounds, 0), coef > np.minimum(bounds, 0)
    highest, lowest = gradient[can_increase].max(), gradient[can_decrease].min()
    slack = min(highest - lowest, 0.1)
    return np.flatnonzero(
        can_increase & (gradient > lowest - slack) | can_decrease & (gradient < highest + slack)
    )
