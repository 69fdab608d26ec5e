"""The kernel weights of Varma and Ray's multiple kernel learning.

With W(K) the optimal objective of a binary SVM on the kernel K, the weights d solve

    minimize T(d) = mean over the SVMs of W(sum_k d_k K_k) + penalty . d,   d >= 0,   A d >= p.

T is convex, and the SVMs' dual solutions b give its gradient: penalty_k - mean(b . K_k . b) / 2.
The paper uses projected gradient descent; this module uses SciPy's quasi-Newton SLSQP, and
warm-starts each SVM from its previous solution.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linprog, minimize

from manyfit.errors import InputError
from manyfit.multiview.views import compute_weighted_sum
from manyfit.parallel import Executor, MapSpec
from manyfit.svm.multiclass import SVMProblem
from manyfit.svm.solver import solve_dual

type LinearConstraints = tuple[NDArray, NDArray]  # A, p


class DualObjective:
    """The mean SVM objective as a function of the kernel weights. `coef` is the warm start."""

    def __init__(self, kernels: Sequence[NDArray], problem: SVMProblem, executor: Executor) -> None:
        self._kernels, self._executor = kernels, executor
        self._signs, self._svm_slices = problem.encode_signs(), problem.split_svms()
        self.coef = np.zeros(self._signs.shape)

    def compute_value(self, weights: NDArray, C: float) -> tuple[float, NDArray]:
        """Return the mean of W, and for each kernel k the mean of b . K_k . b / 2."""
        shared = compute_weighted_sum(weights, self._kernels), self._kernels, C
        items = [(self._signs[svms], self.coef[svms]) for svms in self._svm_slices]
        results = self._executor.map(MapSpec("svm", _solve_svms, shared, items))
        coef, quadratic_sums = zip(*results, strict=True)
        self.coef = np.concatenate(coef)
        quadratic_terms = np.sum(quadratic_sums, axis=0) / len(self.coef)
        linear_term = abs(self.coef).sum() / len(self.coef)
        return float(linear_term - weights @ quadratic_terms), quadratic_terms


def _solve_svms(
    shared: tuple[NDArray, Sequence[NDArray], float], item: tuple[NDArray, NDArray]
) -> tuple[NDArray, list[float]]:
    (combined_kernel, kernels, C), (signs, initial_coef) = shared, item
    coef = solve_dual(combined_kernel, signs, C, initial_coef).coef
    coef_float32 = coef.astype(np.float32)
    return coef, [np.sum((coef_float32 @ kernel) * coef) / 2 for kernel in kernels]


def optimize_kernel_weights(
    objective: DualObjective,
    initial_weights: NDArray,
    C: float,
    penalty: NDArray,
    constraints: LinearConstraints,
    tol: float,
    max_iter: int,
) -> tuple[NDArray, float, int]:
    """Return the optimal weights, T at those weights, and the number of iterations."""
    A, p = constraints
    # SLSQP converges best if the variables and the objective are near 1.
    weight_scale = initial_weights.sum()
    value_scale = objective.compute_value(initial_weights, C)[0] + penalty @ initial_weights

    def compute_scaled_objective(x: NDArray) -> tuple[float, NDArray]:
        value, quadratic_terms = objective.compute_value(weight_scale * x, C)
        gradient = weight_scale * (penalty - quadratic_terms)
        return (value + weight_scale * penalty @ x) / value_scale, gradient / value_scale

    inequality = {"type": "ineq", "fun": lambda x: A @ x - p / weight_scale, "jac": lambda _: A}
    result = minimize(
        compute_scaled_objective,
        initial_weights / weight_scale,
        jac=True,
        method="SLSQP",
        bounds=[(0, None)] * len(initial_weights),
        constraints=[inequality] if len(p) else [],
        options={"ftol": tol, "maxiter": max_iter},
    )
    weights = weight_scale * np.where(result.x > 1e-9, result.x, 0)
    return weights, float(value_scale * result.fun), result.nit


def validate_constraints(constraints: Any, view_count: int) -> LinearConstraints:
    """Return `constraints` as arrays. Raise `InputError` if they are malformed or infeasible."""
    if constraints is None:
        return np.empty((0, view_count)), np.empty(0)
    try:
        A, p = (np.array(part, np.float64) for part in constraints)
        A, p = np.atleast_2d(A), np.atleast_1d(p)
        is_feasible = linprog(np.zeros(view_count), -A, -p).success
    except TypeError, ValueError:
        raise InputError(
            f"constraints must be a pair (A, p) of finite numbers: A with one column for each of "
            f"the {view_count} views, and p with one value for each row of A"
        ) from None
    if not is_feasible:
        raise InputError("constraints: no weights d >= 0 satisfy A d >= p; relax them")
    return A, p
