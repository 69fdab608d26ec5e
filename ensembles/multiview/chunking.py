"""Vapnik's chunking: a binary SVM on many rows, without computing the whole kernel matrix.

The SVM of a working set scores all rows. Rows inside its margin are added to the working set until
no other row violates the margin; the solution is then that of the full problem.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from manyfit.multiview.distances import compute_distance_matrix
from manyfit.multiview.views import View, compute_mean_kernel, compute_svm_scores
from manyfit.parallel import Executor
from manyfit.svm.multiclass import OneVsRestSVM, SVMProblem
from manyfit.svm.solver import solve_dual

_MARGIN_SLACK = 0.3  # rows this far outside the margin are added too, which saves iterations
_MAX_WORKING_FRACTION = 0.7  # above it, one iteration on all rows is faster


def fit_by_chunking(
    views: Sequence[View],
    problem: SVMProblem,
    C: float,
    working_rows: NDArray,
    kernel: NDArray,
    executor: Executor,
) -> OneVsRestSVM:
    """Fit on all rows of `views`, starting from `working_rows` and their `kernel`."""
    signs, upper_bounds = problem.encode_signs(), C * problem.weights
    row_count = len(upper_bounds)
    coef = np.zeros(signs.shape)
    is_working = np.zeros(row_count, bool)  # rows are never removed, so the loop terminates
    while True:
        initial_coef = coef[:, working_rows]
        solution = solve_dual(
            kernel, signs[:, working_rows], upper_bounds[working_rows], initial_coef, problem.tol
        )
        coef[:, working_rows] = solution.coef
        svm = OneVsRestSVM(coef, solution.intercept)
        other_rows = np.delete(np.arange(row_count), working_rows)
        if not len(other_rows):
            return svm
        margins = np.empty(row_count)
        margins[working_rows] = solution.scores[0]
        margins[other_rows] = _score_rows(views, svm, other_rows, executor)
        margins *= signs[0]
        if margins[other_rows].min() >= 1 - problem.tol:
            return svm
        is_working |= (margins < 1 + _MARGIN_SLACK) | (coef[0] != 0)
        is_working |= is_working.mean() > _MAX_WORKING_FRACTION
        working_rows = np.flatnonzero(is_working)
        del kernel
        kernel = compute_mean_kernel([_compute_kernel(v, working_rows, executor) for v in views])


def _score_rows(
    views: Sequence[View], svm: OneVsRestSVM, rows: NDArray, executor: Executor
) -> NDArray:
    support = svm.find_support()
    support_views = [view.take(support) for view in views]
    features = {view.name: view.rows[rows] for view in views}
    return compute_svm_scores(support_views, svm.take(support), features, executor)[:, 1]


def _compute_kernel(view: View, rows: NDArray, executor: Executor) -> NDArray:
    distances = compute_distance_matrix(view.distance, view.rows[rows], None, executor)
    return view.apply_kernel(distances)
