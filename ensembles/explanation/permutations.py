"""Choosing each background row's permutation of the columns, so that sampling errors cancel.

This is kernel herding (Mitchell et al., "Sampling permutations for Shapley value estimation",
2022), extended to the background: similar rows get dissimilar permutations. The kernel is the
squared Kendall correlation, since each permutation is also used in reverse, times a cubic kernel
of the rows, since the error starts with three-way interactions.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_CANDIDATE_COUNT, _PASS_COUNT = 512, 3
_MAX_COLUMNS, _MAX_ROWS = 32, 256  # beyond these, herding costs more and gains less


def select_permutations(background: NDArray, column_count: int) -> NDArray:
    """Return an order of the columns for each row of `background`, which holds dense features."""
    random, row_count = np.random.default_rng(0), len(background)
    if column_count > _MAX_COLUMNS or row_count > _MAX_ROWS:
        return random.random((row_count, column_count)).argsort(axis=1)
    positions = random.random((_CANDIDATE_COUNT, column_count))
    first, second = np.triu_indices(column_count, 1)
    signs = np.sign(positions[:, first] - positions[:, second])
    permutation_kernel = np.square(signs @ signs.T)

    ranks = pd.DataFrame(background).rank(na_option="bottom").to_numpy() - (row_count + 1) / 2
    scores = ranks / np.maximum(ranks.std(axis=0), 1e-9)
    row_kernel = (1 + scores @ scores.T / max(scores.shape[1], 1)) ** 3
    np.fill_diagonal(row_kernel, 0)
    selected = np.arange(row_count)
    for row in np.tile(np.arange(row_count), _PASS_COUNT):  # coordinate descent
        penalties = row_kernel[row] @ permutation_kernel[selected]
        selected[row] = penalties.round(6).argmin()  # rounding makes ties platform-independent
    return positions[selected].argsort(axis=1)
