"""One-vs-rest SVMs with the squared hinge loss, in the span of a sample of the training rows.

With phi(x) the Nystroem features of the centers, each binary SVM minimizes

    |w|^2 / 2 + C / 2 * sum_i weight_i * max(0, 1 - sign_i * (w . phi(x_i) + b))^2.

The features are never formed: w is mapped to one coefficient per center, so a pass over the rows
needs only their kernel values. One pass serves every class and every fold. As in Falkon (Rudi,
Carratino and Rosasco, 2017), the centers' own kernel matrix gives the preconditioner.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy.linalg import eigh

from manyfit.svm.lbfgs import ObjectiveValue, minimize_batch
from manyfit.svm.multiclass import OneVsRestSVM

_MIN_RELATIVE_EIGENVALUE = 1e-6  # smaller ones are float32 rounding error
_MIN_EIGENVALUE = 1e-5
_TOL = 4e-3  # accuracy converges long before the loss
_MAX_PASSES = 60


@dataclass(frozen=True)
class NystroemBasis:
    """phi(x) = (kernel values of x - `kernel_mean`) @ `projection`."""

    projection: NDArray  # (centers, rank)
    kernel_mean: NDArray  # (centers,)
    variances: NDArray  # (rank,): of each feature over the centers

    @classmethod
    def from_kernel(cls, kernel: NDArray) -> Self:
        """Decompose the centers' `kernel`, keeping its positive eigenvalues.

        Centering makes the linear kernel 1 - gamma d positive semidefinite. Duplicate centers and
        indefinite kernels only lower the rank.
        """
        mean = kernel.mean(axis=0, dtype=np.float64).astype(np.float32)
        centered = kernel - mean - (mean - mean.mean())[:, None]
        eigenvalues, eigenvectors = eigh(centered, overwrite_a=True, driver="evd")
        is_kept = eigenvalues > max(_MIN_RELATIVE_EIGENVALUE * eigenvalues[-1], _MIN_EIGENVALUE)
        projection = eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])
        projection -= projection.mean(axis=0, dtype=np.float64)
        return cls(projection, mean, eigenvalues[is_kept] / len(kernel))

    def create_parameters(self, svm_count: int) -> NDArray:
        """Return the parameters of `svm_count` SVMs whose scores are 0."""
        return np.zeros((svm_count, len(self.variances) + 1), np.float32)

    def create_svm(self, parameters: NDArray) -> OneVsRestSVM:
        """Return the SVMs on the centers' kernel values. Each row of `parameters` is (w, b)."""
        coef = parameters[:, :-1] @ self.projection.T
        return OneVsRestSVM(coef, parameters[:, -1] - coef @ self.kernel_mean.astype(np.float64))


@dataclass(frozen=True)
class HingeSums:
    """Weighted sums over rows, for each SVM. A residual is sign * max(0, 1 - sign * score)."""

    squared_residuals: NDArray  # (SVMs,)
    residuals: NDArray  # (SVMs,)
    support_weights: NDArray  # (SVMs,): of the rows with a nonzero residual
    kernel_residuals: NDArray  # (SVMs, centers): residual times kernel value

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: sums + vars(other)[name] for name, sums in vars(self).items()})


def solve_primal(
    basis: NystroemBasis,
    iter_sums: Callable[[OneVsRestSVM], Iterable[HingeSums]],
    initial_parameters: NDArray,
    C: float,
) -> NDArray:
    """Return each SVM's parameters. `iter_sums` makes one pass, and yields each block's sums."""

    def evaluate_objective(parameters: NDArray) -> ObjectiveValue:
        block_sums = iter(iter_sums(basis.create_svm(parameters)))
        sums = sum(block_sums, next(block_sums))
        centered = sums.kernel_residuals - np.outer(sums.residuals, basis.kernel_mean)
        w = parameters[:, :-1]
        gradient = w - C * (centered.astype(np.float32) @ basis.projection)
        # The features of the support vectors are assumed to vary as those of the centers do.
        support = C * np.maximum(sums.support_weights, 1)
        return ObjectiveValue(
            (np.vecdot(w, w) + C * sums.squared_residuals) / 2,
            np.column_stack([gradient, -C * sums.residuals]).astype(np.float32),
            np.column_stack([1 + np.outer(support, basis.variances), support]).astype(np.float32),
        )

    return minimize_batch(evaluate_objective, initial_parameters, _TOL, _MAX_PASSES)
