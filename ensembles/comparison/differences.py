"""Confidence intervals for the difference in accuracy between two methods.

Random splits of one data set share most of their items, so a plain t-test over splits becomes
overconfident as splits are added. Nadeau and Bengio's corrected variance of the mean of J
differences is

    (1 / J + test items / training items) * the variance of the differences.

A few splits can agree by chance, and one split has no variance. The interval is therefore never
narrower than the one that the sampling of the test items implies.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

CONFIDENCE_LEVEL = 0.95


@dataclass(frozen=True)
class AccuracyDifference:
    """One method's accuracy minus another's, with its confidence interval."""

    difference: float
    lower: float
    upper: float

    @property
    def is_significant(self) -> bool:
        """Whether the interval excludes 0."""
        return not self.lower <= 0 <= self.upper


def estimate_accuracy_difference(
    is_correct: Sequence[NDArray],
    is_reference_correct: Sequence[NDArray],
    train_count: float,
    distinct_test_count: int,
) -> AccuracyDifference:
    """Compare two methods, given one boolean array over the test items for each split."""
    pairs = zip(is_correct, is_reference_correct, strict=True)
    item_differences = [first.astype(float) - second for first, second in pairs]
    differences = np.array([split.mean() for split in item_differences])
    quantile = (1 + CONFIDENCE_LEVEL) / 2
    # Agresti and Min's correction adds half a disagreement in each direction, for small samples.
    variance = np.concatenate(item_differences).var() + 1 / distinct_test_count
    half_width = ndtri(quantile) * np.sqrt(variance / distinct_test_count)
    if len(differences) > 1:
        test_train_ratio = np.mean([len(split) for split in item_differences]) / train_count
        variance = (1 / len(differences) + test_train_ratio) * differences.var(ddof=1)
        half_width = max(half_width, stdtrit(len(differences) - 1, quantile) * np.sqrt(variance))
    mean, half_width = float(differences.mean()), float(half_width)
    return AccuracyDifference(mean, max(mean - half_width, -1), min(mean + half_width, 1))
