"""Cross-validation of one-vs-rest SVMs: selecting C, and out-of-fold scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from manyfit.parallel import DataHandle, Executor, MapSpec
from manyfit.svm.calibration import CalibrationTargets, compute_calibrated_loss
from manyfit.svm.multiclass import OneVsRestSVM, SVMProblem, expand_binary_scores
from manyfit.svm.solver import solve_dual, solve_dual_path

type KernelMatrix = NDArray | DataHandle[NDArray]  # float32 (rows, rows)

C_GRID = (1.0, 10.0, 100.0)
DEFAULT_C = 10.0  # used if no row can be held out
DEFAULT_FOLD_COUNT = 5
NO_FOLD = -1  # the fold of a row whose class has no other distinct row
MAX_SEARCH_ROWS = 2000  # C is selected on a sample of at most this size
_MIN_SEARCH_ROWS_PER_CLASS = 20
_FOLD_TOL = 1e-2  # ranks and calibrates as well as DEFAULT_TOL, in two thirds of the steps


@dataclass(frozen=True)
class CrossValidationResult:
    """The fold models at one C, and their out-of-fold scores."""

    C: float
    fold_models: list[OneVsRestSVM]  # empty if no row can be held out
    scores: NDArray  # float32 (held-out rows, classes), in row order


def assign_folds(
    class_indices: NDArray, row_hashes: NDArray, fold_count: int, seed: int
) -> NDArray:
    """Return each row's fold, stratified by class. Rows with equal `row_hashes` share a fold."""
    row_count = len(class_indices)
    _, first_rows, groups = np.unique(row_hashes, return_index=True, return_inverse=True)
    if len(first_rows) < row_count / 4:  # with so few distinct rows, new rows repeat them too
        first_rows = groups = np.arange(row_count)
    group_classes = class_indices[first_rows]
    order = np.lexsort((np.random.default_rng(seed).random(row_count)[first_rows], group_classes))
    order = order[np.bincount(group_classes)[group_classes[order]] > 1]
    group_folds = np.full(len(first_rows), NO_FOLD)
    group_folds[order] = np.arange(len(order)) % fold_count
    return group_folds[groups]


def build_holdout_targets(problem: SVMProblem, folds: NDArray) -> CalibrationTargets:
    """Return the targets of the rows in `CrossValidationResult.scores`."""
    is_holdout = folds != NO_FOLD
    return CalibrationTargets.from_labels(
        problem.class_indices[is_holdout], problem.class_count, problem.weights[is_holdout]
    )


def cross_validate_svm(
    kernel: KernelMatrix, problem: SVMProblem, folds: NDArray, C: float | None, executor: Executor
) -> CrossValidationResult:
    """Fit one model without each fold. If `C` is None, select it from `C_GRID` by log loss."""
    if folds.max() == NO_FOLD:
        no_scores = np.empty((0, problem.class_count), np.float32)
        return CrossValidationResult(C or DEFAULT_C, [], no_scores)
    if C is None and len(folds) > MAX_SEARCH_ROWS:
        C = select_C(kernel, problem, folds, executor)
    C_values = C_GRID if C is None else (float(C),)
    fold_count = int(folds.max()) + 1
    coef = np.empty((len(C_values), fold_count, problem.svm_count, len(folds)), np.float32)
    intercept = np.empty(coef.shape[:3])
    scores = np.empty((len(C_values), len(folds), problem.svm_count), np.float32)
    items = list(product(range(fold_count), problem.split_svms()))
    spec = MapSpec("fold", _fit_fold, (kernel, problem, folds, C_values), items, cache_results=True)
    for (fold, svm_slice), path in zip(items, executor.map(spec), strict=True):
        for index, (fold_coef, fold_intercept, fold_scores) in enumerate(path):
            coef[index, fold, svm_slice] = fold_coef
            intercept[index, fold, svm_slice] = fold_intercept
            scores[index][folds == fold, svm_slice] = fold_scores.T
    scores = expand_binary_scores(scores[:, folds != NO_FOLD])
    best = _find_best_index(scores, build_holdout_targets(problem, folds)) if C is None else 0
    fold_models = list(map(OneVsRestSVM, coef[best].copy(), intercept[best], strict=True))
    return CrossValidationResult(C_values[best], fold_models, scores[best].copy())


def select_C(
    kernel: KernelMatrix, problem: SVMProblem, folds: NDArray, executor: Executor
) -> float:
    """Return the C with the lowest out-of-fold log loss on `sample_search_rows`."""
    rows = sample_search_rows(problem.class_indices)
    if len(rows) < len(folds):
        classes, class_indices = np.unique(problem.class_indices[rows], return_inverse=True)
        kernel = executor.submit_call("kernel sample", _take_submatrix, kernel, rows)
        problem = SVMProblem(class_indices, len(classes), problem.weights[rows])
    return cross_validate_svm(kernel, problem, folds[rows], None, executor).C


def sample_search_rows(class_indices: NDArray) -> NDArray:
    """Return a stratified sample of at most `MAX_SEARCH_ROWS` rows that keeps rare classes."""
    row_count = len(class_indices)
    if row_count <= MAX_SEARCH_ROWS:
        return np.arange(row_count)
    rng = np.random.default_rng(0)
    order = rng.permutation(row_count)
    classes = rng.permutation(class_indices.max() + 1)
    class_rows = [order[class_indices[order] == index] for index in classes]
    fraction = max(MAX_SEARCH_ROWS - _MIN_SEARCH_ROWS_PER_CLASS * len(classes), 0) / row_count
    sample = [rows[: _MIN_SEARCH_ROWS_PER_CLASS + int(fraction * len(rows))] for rows in class_rows]
    return np.sort(np.concatenate(sample)[:MAX_SEARCH_ROWS])


def refit_svm(
    kernel: KernelMatrix,
    problem: SVMProblem,
    cross_validation: CrossValidationResult,
    executor: Executor,
    *,
    counts_as_member: bool = False,
) -> OneVsRestSVM:
    """Fit on all rows at `cross_validation.C`, warm-started from the mean of the fold models."""
    spec = MapSpec(
        "member" if counts_as_member else "refit",
        _fit_all_rows,
        (kernel, problem, cross_validation),
        [None],
        cache_results=True,
        counts_as_members=counts_as_member,
    )
    (svm,) = executor.map(spec)
    return svm


def _fit_all_rows(
    shared: tuple[NDArray, SVMProblem, CrossValidationResult], _: None
) -> OneVsRestSVM:
    kernel, problem, cross_validation = shared
    fold_coef = [model.coef for model in cross_validation.fold_models]
    initial_coef = np.array(fold_coef, np.float64).mean(axis=0) if fold_coef else None
    upper_bounds = cross_validation.C * problem.weights
    solution = solve_dual(kernel, problem.encode_signs(), upper_bounds, initial_coef, problem.tol)
    return OneVsRestSVM(solution.coef.astype(np.float32), solution.intercept)


def _fit_fold(
    shared: tuple[NDArray, SVMProblem, NDArray, Sequence[float]], item: tuple[int, slice]
) -> list[tuple[NDArray, NDArray, NDArray]]:
    """Return (coef, intercept, held-out scores) for each C. No warm start saw the held-out rows."""
    (kernel, problem, folds, C_values), (fold, svm_slice) = shared, item
    is_holdout = folds == fold
    signs, weights = problem.encode_signs()[svm_slice], np.where(is_holdout, 0, problem.weights)
    return [
        (solution.coef.astype(np.float32), solution.intercept, solution.scores[:, is_holdout])
        for solution in solve_dual_path(kernel, signs, weights, C_values, _FOLD_TOL)
    ]


def _take_submatrix(kernel: NDArray, rows: NDArray) -> NDArray:
    return kernel[np.ix_(rows, rows)]


def _find_best_index(scores_by_C: NDArray, targets: CalibrationTargets) -> int:
    """Return the index of the smallest C whose log loss is within 0.1% of the minimum."""
    losses = np.array([compute_calibrated_loss(scores, targets) for scores in scores_by_C])
    return int(np.argmax(losses <= losses.min() * 1.001))
