"""Multiclass SVMs on a kernel matrix: one-vs-rest, one-vs-one and DAGSVM."""

from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from manyfit.parallel import Executor, MapSpec
from manyfit.simd.memory import as_read_only
from manyfit.svm.smo import optimize_pairs
from manyfit.svm.solver import DEFAULT_TOL, encode_one_vs_rest, solve_dual
from manyfit.svm.voting import count_votes, subtract_pairs, traverse_dag

_MAX_MARGINS_PER_BLOCK = 2**19  # they stay in the CPU cache
_MIN_ITEMS_PER_BLOCK = 8
_MAX_COPIED_CLASS_SIZE = 1000  # mean rows per class up to which each pair's kernel is copied
_COEFFICIENTS_PER_TASK = 20_000


class MulticlassStrategy(StrEnum):
    """How binary SVMs are combined."""

    ONE_VS_REST = "ovr"
    ONE_VS_ONE = "ovo"
    DAG = "dag"


@dataclass(frozen=True)
class SVMProblem:
    """The labels and weights of the training rows. The kernel is passed separately."""

    class_indices: NDArray
    class_count: int
    weights: NDArray  # multipliers of C, with mean 1
    tol: float = DEFAULT_TOL

    @property
    def svm_count(self) -> int:
        """The number of one-vs-rest SVMs."""
        return 1 if self.class_count == 2 else self.class_count

    def encode_signs(self) -> NDArray[np.float32]:
        """Return the one-vs-rest targets, of shape (svm_count, rows)."""
        return encode_one_vs_rest(self.class_indices, self.class_count)

    def take(self, rows: NDArray | slice) -> Self:
        """Return the problem on `rows`, with the same classes."""
        return replace(self, class_indices=self.class_indices[rows], weights=self.weights[rows])

    def split_svms(self) -> list[slice]:
        """Split the one-vs-rest SVMs into slices that are large enough for one task."""
        coefficient_count = self.svm_count * len(self.class_indices)
        task_count = min(self.svm_count, -(-coefficient_count // _COEFFICIENTS_PER_TASK))
        bounds = np.linspace(0, self.svm_count, task_count + 1).astype(int).tolist()
        return [slice(start, stop) for start, stop in pairwise(bounds)]


@dataclass(frozen=True)
class _DualModel:
    coef: NDArray  # one column per training row
    intercept: NDArray

    def find_support(self) -> NDArray:
        """Return the indices of the support vectors, or [0] if there is none."""
        is_support = self.coef.any(axis=0)
        return np.flatnonzero(is_support) if is_support.any() else np.arange(1)


@dataclass(frozen=True)
class OneVsRestSVM(_DualModel):
    """One SVM per class, or one for two classes. `coef` has one row per SVM."""

    def compute_scores(self, kernel: NDArray) -> NDArray:
        """Return scores (items, classes) from `kernel` (items, training rows)."""
        return expand_binary_scores(kernel @ self.coef.T.astype(np.float64) + self.intercept)

    def take(self, indices: NDArray) -> Self:
        """Return the same SVMs, restricted to the training rows at `indices`."""
        return replace(self, coef=self.coef[:, indices])


@dataclass(frozen=True)
class OneVsOneSVM(_DualModel):
    """One SVM per pair of classes, combined by voting or as in Platt et al.'s DAGSVM.

    `coef[c, row]` is the row's alpha in the SVM of the row's class against class c. `intercept` is
    antisymmetric, of shape (classes, classes).
    """

    class_indices: NDArray
    uses_dag: bool

    def compute_scores(self, kernel: NDArray) -> NDArray:
        """Return scores (items, classes) from `kernel` (items, training rows)."""
        class_count = len(self.coef)
        size = max(_MIN_ITEMS_PER_BLOCK, _MAX_MARGINS_PER_BLOCK // class_count**2)
        combine = traverse_dag if self.uses_dag else count_votes
        blocks = (kernel[start : start + size] for start in range(0, len(kernel), size))
        return np.concatenate([combine(self.compute_margins(rows), class_count) for rows in blocks])

    def compute_margins(self, kernel: NDArray) -> NDArray:
        """Return decision values (pairs of classes, items), positive if the first class wins."""
        sums = np.empty((*self.intercept.shape, len(kernel)))  # by the rows' class and its opponent
        order = np.argsort(self.class_indices, kind="stable")
        bounds = np.searchsorted(self.class_indices[order], np.arange(len(sums) + 1)).tolist()
        coef, values = self.coef.T[order], kernel.T[order].astype(np.float64)
        for class_sums, (start, stop) in zip(sums, pairwise(bounds), strict=True):
            np.matmul(coef[start:stop].T, values[start:stop], out=class_sums)
        intercept = self.intercept[np.triu_indices(len(sums), 1)]
        return subtract_pairs(sums, intercept)

    def take(self, indices: NDArray) -> Self:
        """Return the same SVMs, restricted to the training rows at `indices`."""
        return replace(self, coef=self.coef[:, indices], class_indices=self.class_indices[indices])


type MulticlassSVM = OneVsRestSVM | OneVsOneSVM


def expand_binary_scores(scores: NDArray) -> NDArray:
    """Return one column per class: a single column s becomes (-s, s)."""
    return np.concatenate([-scores, scores], -1) if scores.shape[-1] == 1 else scores


def fit_multiclass_svm(
    kernel: NDArray, problem: SVMProblem, C: float, strategy: MulticlassStrategy, executor: Executor
) -> MulticlassSVM:
    """Fit every binary SVM that `strategy` needs."""
    shared, class_count = (kernel, problem, C), problem.class_count
    if strategy is MulticlassStrategy.ONE_VS_REST or class_count == 2:
        results = executor.map(MapSpec("svm", _fit_one_vs_rest, shared, problem.split_svms()))
        return OneVsRestSVM(*map(np.concatenate, zip(*results, strict=True)))
    coef = np.zeros((class_count, len(problem.class_indices)))
    intercept = np.zeros((class_count, class_count))
    first_classes = range(class_count - 1)
    spec = MapSpec("svm", _fit_pairs, shared, first_classes, batch_size=-(-len(first_classes) // 8))
    for first, (first_coef, later_coef, pair_intercept) in enumerate(executor.map(spec)):
        is_first, is_later = problem.class_indices == first, problem.class_indices > first
        coef[first + 1 :, is_first] = first_coef
        coef[first, is_later] = -later_coef[is_later]
        intercept[first, first + 1 :] = pair_intercept
        intercept[first + 1 :, first] = -pair_intercept
    return OneVsOneSVM(coef, intercept, problem.class_indices, strategy is MulticlassStrategy.DAG)


def _fit_one_vs_rest(
    shared: tuple[NDArray, SVMProblem, float], svm_slice: slice
) -> tuple[NDArray, NDArray]:
    kernel, problem, C = shared
    signs = problem.encode_signs()[svm_slice]
    solution = solve_dual(kernel, signs, C * problem.weights, tol=problem.tol)
    return solution.coef, solution.intercept


def _fit_pairs(shared: tuple[NDArray, SVMProblem, float], first: int) -> tuple[NDArray, ...]:
    """Fit class `first` against each later class. The results are those of `optimize_pairs`."""
    kernel, problem, C = shared
    class_indices = problem.class_indices.astype(np.intp)
    row_count, upper_bounds = len(class_indices), float(C) * problem.weights.astype(np.float64)
    later_classes = np.arange(first + 1, problem.class_count)
    if row_count > _MAX_COPIED_CLASS_SIZE * problem.class_count:
        is_in_pair = (class_indices == first) | (class_indices == later_classes[:, None])
        signs = np.broadcast_to(np.where(class_indices == first, 1.0, -1.0), is_in_pair.shape)
        solution = solve_dual(kernel, signs, upper_bounds * is_in_pair, tol=problem.tol)
        first_coef = solution.coef[:, class_indices == first]
        return first_coef, solution.coef.sum(axis=0), solution.intercept
    kernel = np.ascontiguousarray(kernel, np.float32)
    if kernel.shape != (row_count, row_count) or upper_bounds.shape != (row_count,):
        raise ValueError(f"kernel has shape {kernel.shape}, but there are {row_count} rows")
    arrays = map(as_read_only, (kernel, class_indices, upper_bounds))
    return optimize_pairs(*arrays, first, problem.class_count, problem.tol)
