"""The squared hinge loss of many SVMs and its gradient, on one strip of kernel values.

The matrix products use register tiles, because the strips are too thin to amortize the repacking
that BLAS does for each call.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from manyfit.jit import compile_kernel
from manyfit.multiview.distance_kernels import allocate_matrix
from manyfit.neural_network.arithmetic import multiply_matrices
from manyfit.simd.memory import as_kernel_input, as_read_only, get_pointer, pad_to_cache_line
from manyfit.simd.vectors import (
    LANE_COUNT,
    broadcast_scalar,
    compute_abs,
    extract_lane,
    load_vector,
    select_greater,
    store_vector,
)
from manyfit.svm.multiclass import OneVsRestSVM, SVMProblem
from manyfit.svm.nystroem import HingeSums

_SUMMED_ROWS = 128  # rows that are summed in float32, before the sums are added in float64


@dataclass(frozen=True)
class StackedSVMs:
    """The one-vs-rest SVMs of several models. Model k excludes the rows whose fold is k."""

    coef: NDArray  # float32 (centers, SVMs), both padded with zeros to whole vectors
    intercept: NDArray  # float32 (SVMs,), likewise
    svm_count: int
    center_count: int

    @classmethod
    def from_svms(cls, svms: OneVsRestSVM) -> Self:
        """Lay out `svms`, which has the SVMs of each model in consecutive rows."""
        svm_count, center_count = svms.coef.shape
        coef = allocate_matrix(pad_to_cache_line(center_count), pad_to_cache_line(svm_count))
        coef[:center_count, :svm_count] = svms.coef.T
        intercept = np.zeros(coef.shape[1], np.float32)
        intercept[:svm_count] = svms.intercept
        return cls(coef, intercept, svm_count, center_count)

    def compute_scores(self, kernel: NDArray) -> NDArray:
        """Return float32 scores (rows, SVMs) from `kernel` (rows, padded centers)."""
        return (_compute_product(kernel, self.coef) + self.intercept)[:, : self.svm_count]

    def compute_hinge_sums(self, kernel: NDArray, problem: SVMProblem, folds: NDArray) -> HingeSums:
        """Sum over the rows of `kernel` (rows, padded centers)."""
        svm_count, width = self.svm_count, len(self.intercept)
        models, classes = np.divmod(np.arange(width), problem.svm_count)
        classes += problem.class_count - problem.svm_count  # two classes: the second is positive
        svm_table = as_kernel_input([self.intercept, classes, models])
        row_table = as_kernel_input([problem.weights, problem.class_indices, folds])
        residuals, sums = _compute_product(kernel, self.coef), np.zeros((3, width))
        _convert_to_residuals(residuals, svm_table, row_table, sums)
        kernel_residuals = _compute_product(residuals.T[:svm_count], kernel)
        squares, totals, support = sums[:, :svm_count]
        return HingeSums(squares, totals, support, kernel_residuals[:, : self.center_count])


def _compute_product(a: NDArray, b: NDArray) -> NDArray:
    """Return `a @ b` for float32 matrices. `a` may be strided; a row of `b` is whole vectors."""
    if a.dtype != np.float32 or a.shape[1] != len(b) or b.shape[1] % LANE_COUNT:
        raise ValueError(f"cannot multiply {a.dtype} {a.shape} by {b.shape} in whole vectors")
    product = allocate_matrix(len(a), b.shape[1])
    strides = tuple(stride // a.itemsize for stride in a.strides)
    _multiply_strided(as_read_only(a[:1, 0]), strides, as_kernel_input(b), product)
    return product


@compile_kernel
def _multiply_strided(a: NDArray, strides: tuple[int, int], b: NDArray, product: NDArray) -> None:
    """`a` is a view of the first entry of the left matrix."""
    width = b.shape[1]
    multiply_matrices(
        (get_pointer(product, 0), width),
        (get_pointer(a, 0), strides[0], strides[1]),
        (get_pointer(b, 0), width),
        (len(product), len(b), width),
    )


@compile_kernel
def _convert_to_residuals(
    scores: NDArray, svm_table: NDArray, row_table: NDArray, sums: NDArray
) -> None:
    """Overwrite `scores` (rows, SVMs), which lack the intercepts, with weighted residuals.

    `svm_table` has each SVM's intercept, positive class and model; `row_table` has each row's
    weight, class and fold. `sums` receives the first three fields of `HingeSums`.
    """
    width, zero, unit = scores.shape[1], broadcast_scalar(0), broadcast_scalar(1)
    for column in range(0, width, LANE_COUNT):
        intercepts = load_vector(svm_table, column)
        classes = load_vector(svm_table, width + column)
        models = load_vector(svm_table, 2 * width + column)
        for start in range(0, len(scores), _SUMMED_ROWS):
            squares = totals = support = zero
            for row in range(start, min(start + _SUMMED_ROWS, len(scores))):
                mismatches = compute_abs(classes - broadcast_scalar(row_table[1, row]))
                signs = select_greater(mismatches, zero, zero - unit, unit)
                mismatches = compute_abs(models - broadcast_scalar(row_table[2, row]))
                weights = select_greater(
                    mismatches, zero, broadcast_scalar(row_table[0, row]), zero
                )
                violations = unit - signs * (load_vector(scores, row * width + column) + intercepts)
                weights = select_greater(zero, violations, zero, weights)
                residuals = signs * weights * violations
                store_vector(scores, row * width + column, residuals)
                squares = squares + weights * violations * violations
                totals, support = totals + residuals, support + weights
            for lane in range(LANE_COUNT):
                sums[0, column + lane] += extract_lane(squares, lane)
                sums[1, column + lane] += extract_lane(totals, lane)
                sums[2, column + lane] += extract_lane(support, lane)
