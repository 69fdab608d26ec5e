"""The statistical test behind every drift finding: do two proportions differ?"""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import rel_entr

MIN_EFFECT_SIZE = 0.25  # Cohen's h: from 50% to 63%, from 10% to 19%, or from 0% to 1.6%
FALSE_ALARM_RATE = 0.001  # of all `test_count` tests together


def compare_proportions(
    count: ArrayLike,
    total: ArrayLike,
    reference_count: ArrayLike,
    reference_total: ArrayLike,
    test_count: int = 1,
) -> NDArray[np.float64]:
    """Return Cohen's h where two proportions differ significantly and materially, and else 0.

    Significance is that of the G-test, whose p-value is below exp(-G / 2), with the Bonferroni
    correction. Unlike a normal approximation, it holds for proportions near 0 and 1.

    Parameters
    ----------
    count, total : array-like
        The numerators and denominators of the new proportions. All arrays are broadcast.
    reference_count, reference_total : array-like
        Those of the reference proportions.
    test_count : int, default=1
        The number of tests that share `FALSE_ALARM_RATE`.

    Returns
    -------
    ndarray
        Positive for an increase and negative for a decrease; 0 if a denominator is 0.

    Examples
    --------
    >>> compare_proportions([4, 400, 5100], [5, 500, 10_000], 5000, 10_000).round(2)
    array([0.  , 0.64, 0.  ])
    """
    values = np.array(np.broadcast_arrays(count, reference_count, total, reference_total), float)
    counts, totals = values[:2], values[2:]
    with np.errstate(invalid="ignore"):
        proportions, pooled = counts / totals, counts.sum(axis=0) / totals.sum(axis=0)
    divergences = rel_entr(proportions, pooled) + rel_entr(1 - proportions, 1 - pooled)
    is_significant = (totals * divergences).sum(axis=0) > np.log(test_count / FALSE_ALARM_RATE)
    angles = 2 * np.arcsin(np.sqrt(proportions))
    effect_sizes = angles[0] - angles[1]
    return np.where(is_significant & (np.abs(effect_sizes) > MIN_EFFECT_SIZE), effect_sizes, 0.0)
