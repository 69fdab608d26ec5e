"""Linear models on sparse rows, by dual coordinate descent (Hsieh et al., 2008)."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from manyfit.jit import compile_kernel

_EPOCHS = 5
_PENALTY = 1.0  # for rows of unit length


def fit_sparse_linear(
    X: sparse.csr_array, targets: NDArray, rows: NDArray, *, is_classification: bool, seed: int
) -> NDArray[np.float32]:
    """Return coefficients of shape (features + 1, outputs), the intercept last, fitted on `rows`.

    The loss is squared, or for `is_classification` the squared hinge of `targets` in {-1, 1}.
    """
    coefficients = np.zeros((X.shape[1] + 1, targets.shape[1]), np.float32)
    duals = np.zeros(targets.shape, np.float32)
    matrix = (X.data, X.indices.astype(np.int32, copy=False), X.indptr.astype(np.int64))
    targets = np.ascontiguousarray(targets, np.float32)
    random = np.random.default_rng(seed)
    for _ in range(_EPOCHS):
        order = random.permutation(rows)
        _run_epoch(matrix, targets, order, is_classification, duals, coefficients)
    return coefficients


def predict_sparse_linear(X: sparse.csr_array, coefficients: NDArray) -> NDArray:
    """Return the decision values, of shape (rows, outputs)."""
    return X @ coefficients[:-1] + coefficients[-1]


@compile_kernel
def _run_epoch(
    matrix: tuple[NDArray, NDArray, NDArray],
    targets: NDArray,
    order: NDArray,
    is_hinge: bool,
    duals: NDArray,
    coefficients: NDArray,
) -> None:
    """Minimize the dual exactly along each row's variables, keeping coefficients = X' duals."""
    values, features, row_starts = matrix
    intercept, intercept_input = len(coefficients) - 1, np.float32(0.1)
    for row in order:
        start, stop = row_starts[row], row_starts[row + 1]
        curvature = _PENALTY + intercept_input
        for entry in range(start, stop):
            curvature += values[entry] * values[entry]
        for output in range(targets.shape[1]):
            decision = coefficients[intercept, output]
            for entry in range(start, stop):
                decision += values[entry] * coefficients[np.uint32(features[entry]), output]
            target, dual = targets[row, output], duals[row, output]
            step = np.float32((target - decision - _PENALTY * dual) / curvature)
            if is_hinge and target * (dual + step) < 0:
                step = -dual
            if step != 0:
                duals[row, output] += step
                coefficients[intercept, output] += intercept_input * step
                for entry in range(start, stop):
                    coefficients[np.uint32(features[entry]), output] += step * values[entry]
