"""Selecting the items of a trial from the training matrix and the test matrix of a split."""

import numpy as np
from numpy.typing import NDArray

from manyfit.jit import compile_kernel
from manyfit.simd.memory import as_kernel_input, as_read_only


def take_rows(upper: NDArray, lower: NDArray, indices: NDArray) -> NDArray:
    """Return `np.vstack([upper, lower])[indices]` without building the stack."""
    is_upper = indices < len(upper)
    rows = np.empty((len(indices), *upper.shape[1:]), upper.dtype)
    rows[is_upper] = upper[indices[is_upper]]
    rows[~is_upper] = lower[indices[~is_upper] - len(upper)]
    return rows


def take_submatrix(upper: NDArray, lower: NDArray, rows: NDArray, columns: NDArray) -> NDArray:
    """Return `np.vstack([upper, lower])[np.ix_(rows, columns)]` as float32, in one pass."""
    submatrix = np.empty((len(rows), len(columns)), np.float32)
    indices = (as_read_only(array.astype(np.uintp)) for array in (rows, columns))
    _gather_entries(as_kernel_input(upper), as_kernel_input(lower), *indices, submatrix)
    return submatrix


@compile_kernel
def _gather_entries(
    upper: NDArray, lower: NDArray, rows: NDArray, columns: NDArray, submatrix: NDArray
) -> None:
    for i in range(len(rows)):
        row = np.intp(rows[i])
        source = upper[row] if row < len(upper) else lower[row - len(upper)]
        for j in range(len(columns)):
            submatrix[i, j] = source[columns[j]]
