"""Sequential minimal optimization (SMO) of a binary SVM on a precomputed kernel matrix.

With labels y in {-1, 1} and signed dual coefficients b = y * alpha, the dual problem is

    maximize y.b - b.K.b / 2   subject to   sum(b) = 0,   0 <= y * b <= upper.

Each step updates two coefficients, chosen by libsvm's second-order working set selection [1]_.
Unlike libsvm, the solver works on float32 vectors and maintains the gradient y - K.b of every row.
A row with `upper` = 0 is excluded from training, and its gradient gives its decision value.

References
----------
.. [1] R.-E. Fan, P.-H. Chen and C.-J. Lin, "Working set selection using second order information
   for training support vector machines", JMLR 6, 2005.
"""

import numpy as np
from numpy.typing import NDArray

from manyfit.jit import compile_inline, compile_kernel
from manyfit.simd.memory import mark_read_only
from manyfit.simd.reductions import reduce_max
from manyfit.simd.search import find_lane
from manyfit.simd.vectors import (
    LANE_COUNT,
    Vector,
    broadcast_scalar,
    extract_lane,
    insert_lane,
    load_vector,
    select_greater,
    store_vector,
)

_MASK_PENALTY = 1e18  # excludes a row from an argmax; its square is finite in float32
_MIN_CURVATURE = 1e-7  # duplicate rows have zero curvature, and an indefinite kernel has negative


@compile_inline
def _load_kernel_values(K: NDArray, offset: int) -> Vector:
    """Load `K.flat[offset : offset + LANE_COUNT]`, with zeros past the end of `K`."""
    if offset + LANE_COUNT <= K.size:
        return load_vector(K, offset)
    values = broadcast_scalar(0)
    for lane in range(K.size - offset):
        values = insert_lane(values, K.flat[offset + lane], lane)
    return values


@compile_inline
def _reduce_argmax(values: Vector, offsets: Vector) -> tuple[float, int]:
    """Return the largest lane of `values` and its row, which is `offsets[lane] + lane`."""
    maximum = reduce_max(values)
    lane = find_lane(values, maximum)
    return maximum, int(extract_lane(offsets, lane)) + lane


@compile_inline
def _update_masks(
    row: int, value: float, bound: float, upper_mask: NDArray, lower_mask: NDArray
) -> None:
    """Mask `row` if its coefficient `value` is at an end of the interval between 0 and `bound`."""
    upper_mask[row] = 0 if value < max(bound, 0) else _MASK_PENALTY
    lower_mask[row] = 0 if value > min(bound, 0) else _MASK_PENALTY


@compile_kernel
def optimize_dual(
    K: NDArray, bounds: NDArray, coef: NDArray, gradient: NDArray, tol: float, max_steps: int
) -> tuple[float, bool]:
    """Run at most `max_steps` SMO steps, updating `coef` and `gradient` in place.

    Parameters
    ----------
    K : contiguous float32 ndarray of shape (n_samples, n_samples)
    bounds : float64 ndarray of shape (n_samples,)
        y * upper.
    coef : float64 ndarray of shape (n_samples,)
        A feasible starting point.
    gradient : float32 ndarray of shape (n_samples,)
        y - K @ coef.
    tol : float
        The largest KKT violation at convergence.
    max_steps : int

    Returns
    -------
    intercept : float
    has_converged : bool
    """
    row_count = len(coef)
    padded_count = -(-row_count // LANE_COUNT) * LANE_COUNT
    buffer = np.empty((4, padded_count), np.float32)
    padded_gradient, diagonal, upper_mask, lower_mask = buffer[0], buffer[1], buffer[2], buffer[3]
    for row in range(row_count):
        padded_gradient[row], diagonal[row] = gradient[row], K[row, row]
        _update_masks(row, coef[row], bounds[row], upper_mask, lower_mask)
    for row in range(row_count, padded_count):
        padded_gradient[row], diagonal[row] = 0, 0
        upper_mask[row], lower_mask[row] = _MASK_PENALTY, _MASK_PENALTY

    zero, min_curvature = broadcast_scalar(0), broadcast_scalar(_MIN_CURVATURE)
    i, j, step_size, has_converged = 0, 0, 0.0, False
    while True:
        # Apply the previous step, and select i: the largest gradient whose coefficient can grow.
        maxima, negated_minima = broadcast_scalar(-_MASK_PENALTY), broadcast_scalar(-_MASK_PENALTY)
        best_offsets, offsets = zero, zero
        for offset in range(0, padded_count, LANE_COUNT):
            kernel_i = _load_kernel_values(K, i * row_count + offset)
            kernel_j = _load_kernel_values(K, j * row_count + offset)
            change = kernel_i - kernel_j
            values = load_vector(padded_gradient, offset) - broadcast_scalar(step_size) * change
            store_vector(padded_gradient, offset, values)
            masked = values - load_vector(upper_mask, offset)
            negated = zero - values - load_vector(lower_mask, offset)
            best_offsets = select_greater(masked, maxima, offsets, best_offsets)
            maxima = select_greater(masked, maxima, masked, maxima)
            negated_minima = select_greater(negated, negated_minima, negated, negated_minima)
            offsets = offsets + broadcast_scalar(LANE_COUNT)
        max_gradient, i = _reduce_argmax(maxima, best_offsets)
        min_gradient = -reduce_max(negated_minima)
        has_converged = not max_gradient - min_gradient > tol
        if has_converged or max_steps == 0:
            break
        max_steps -= 1

        # Select j: the largest gain in the objective, violation^2 / curvature.
        maxima, best_offsets, offsets = zero, zero, zero
        for offset in range(0, padded_count, LANE_COUNT):
            violations = broadcast_scalar(max_gradient) - load_vector(padded_gradient, offset)
            violations = violations - load_vector(lower_mask, offset)
            violations = select_greater(violations, zero, violations, zero)
            diagonal_sums = broadcast_scalar(diagonal[i]) + load_vector(diagonal, offset)
            kernel_i = _load_kernel_values(K, i * row_count + offset)
            curvatures = diagonal_sums - broadcast_scalar(2) * kernel_i
            curvatures = select_greater(curvatures, min_curvature, curvatures, min_curvature)
            gains = violations * violations / curvatures
            best_offsets = select_greater(gains, maxima, offsets, best_offsets)
            maxima = select_greater(gains, maxima, gains, maxima)
            offsets = offsets + broadcast_scalar(LANE_COUNT)
        j = _reduce_argmax(maxima, best_offsets)[1]

        upper_bound, lower_bound = max(bounds[i], 0), min(bounds[j], 0)
        curvature = max(diagonal[i] + diagonal[j] - 2.0 * K[i, j], _MIN_CURVATURE)
        max_step_i, max_step_j = upper_bound - coef[i], coef[j] - lower_bound
        step_size = min((max_gradient - padded_gradient[j]) / curvature, max_step_i, max_step_j)
        coef[i] = upper_bound if step_size == max_step_i else coef[i] + step_size
        coef[j] = lower_bound if step_size == max_step_j else coef[j] - step_size
        _update_masks(i, coef[i], bounds[i], upper_mask, lower_mask)
        _update_masks(j, coef[j], bounds[j], upper_mask, lower_mask)

    # The intercept is the mean gradient of the free support vectors.
    gradient_sum, free_count = 0.0, 0
    for row in range(row_count):
        gradient[row] = padded_gradient[row]
        if upper_mask[row] == 0 and lower_mask[row] == 0:
            gradient_sum, free_count = gradient_sum + padded_gradient[row], free_count + 1
    if free_count:
        return gradient_sum / free_count, has_converged
    # If all rows have the same label, one of the two extrema is undefined.
    if max_gradient < -_MASK_PENALTY / 2:
        return -1.0, has_converged
    if min_gradient > _MASK_PENALTY / 2:
        return 1.0, has_converged
    return (max_gradient + min_gradient) / 2, has_converged


@compile_kernel
def subtract_rows(K: NDArray, weights: NDArray, gradient: NDArray) -> None:
    """Compute `gradient -= weights @ K`, summing in float64 because large weights cancel."""
    total = np.zeros(len(gradient))
    for row in range(len(weights)):
        if weights[row] != 0:
            for column in range(len(total)):
                total[column] += weights[row] * K[row, column]
    for column in range(len(total)):
        gradient[column] -= total[column]


@compile_kernel
def optimize_pair(
    K: NDArray,
    labels: NDArray,
    upper: NDArray,
    positive_class: int,
    negative_class: int,
    tol: float,
    coef: NDArray,
) -> float:
    """Train `positive_class` against `negative_class`, and return the intercept.

    Only the entries of `coef` for rows of the two classes are written. Kernels can call this.
    """
    rows, row_count = np.empty(len(labels), np.intp), 0
    for row in range(len(labels)):
        if labels[row] == positive_class or labels[row] == negative_class:
            rows[row_count], row_count = row, row_count + 1
    if row_count == 0:
        return 0.0
    pair_kernel = np.empty((row_count, row_count), np.float32)
    gradient = np.empty(row_count, np.float32)
    bounds, pair_coef = np.empty(row_count), np.zeros(row_count)
    for i in range(row_count):
        gradient[i] = 1 if labels[rows[i]] == positive_class else -1
        bounds[i] = gradient[i] * upper[rows[i]]
        for j in range(i + 1):  # each read of K is a cache miss
            pair_kernel[i, j] = pair_kernel[j, i] = K[rows[i], rows[j]]
    max_steps = 1000 * row_count + 100_000
    intercept, _ = optimize_dual(
        mark_read_only(pair_kernel), bounds, pair_coef, gradient, tol, max_steps
    )
    for i in range(row_count):
        coef[rows[i]] = pair_coef[i]
    return intercept


@compile_kernel
def optimize_pairs(
    K: NDArray, labels: NDArray, upper: NDArray, positive_class: int, class_count: int, tol: float
) -> tuple[NDArray, NDArray, NDArray]:
    """Train `positive_class` against each later class.

    Returns
    -------
    positive_coef : ndarray of shape (later classes, rows of `positive_class`)
    negative_coef : ndarray of shape (n_samples,)
        Valid for the rows of the later classes, each of which is in one pair.
    intercepts : ndarray of shape (later classes,)
    """
    positive_rows, row_count = np.empty(len(labels), np.intp), 0
    for row in range(len(labels)):
        if labels[row] == positive_class:
            positive_rows[row_count], row_count = row, row_count + 1
    intercepts, coef = np.empty(class_count - positive_class - 1), np.zeros(len(labels))
    positive_coef = np.empty((len(intercepts), row_count))
    for index in range(len(intercepts)):
        negative_class = positive_class + 1 + index
        intercepts[index] = optimize_pair(
            K, labels, upper, positive_class, negative_class, tol, coef
        )
        for position in range(row_count):
            positive_coef[index, position] = coef[positive_rows[position]]
    return positive_coef, coef, intercepts
