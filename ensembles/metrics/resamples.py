"""The quantities that metrics are made of, for many bootstrap resamples at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from manyfit.metrics.accumulator import BUCKET_COUNT, MetricAccumulator

_RESAMPLED_THRESHOLDS = 256  # quantiles of the positives' scores, and as many of the negatives'


@dataclass(frozen=True)
class RankingScores:
    """One-versus-rest scores, averaged over the classes, or those of the second of two."""

    roc_auc: NDArray
    average_precision: NDArray


@dataclass(frozen=True)
class Resamples:
    """Reweightings of an accumulator's rows. Each method returns one value per resample."""

    accumulator: MetricAccumulator
    bucket_counts: NDArray  # (buckets, resamples): how often each bucket was drawn

    def compute_mean(self, name: str) -> NDArray:
        """Return the weighted mean of the column `name` of the accumulator's sums."""
        sums = self.accumulator.sums
        total, weight = (np.bincount(sums.bucket, sums[n], BUCKET_COUNT) for n in (name, "weight"))
        return (total @ self.bucket_counts) / (weight @ self.bucket_counts)

    def compute_mean_recall(self) -> NDArray:
        """Return the mean recall over the labels that occur."""
        sums = self.accumulator.sums
        codes, labels = pd.factorize(sums["label"], use_na_sentinel=False)
        correct, weight = (
            self._sum_bins(codes, len(labels), sums.bucket, sums[name])
            for name in ("correct", "weight")
        )
        return _average_defined(correct / weight)

    def compute_r2(self) -> NDArray:
        """Return the coefficient of determination: 1 or 0 for a constant target."""
        error = self.compute_mean("squared_error")
        variance = self.compute_mean("squared_target") - self.compute_mean("target") ** 2
        return np.where(variance > 0, 1 - error / variance, error == 0)

    @cached_property
    def ranking_scores(self) -> RankingScores:
        """The scores over the classes that have both positive and negative rows."""
        assert self.accumulator.classes is not None
        class_count = len(self.accumulator.classes)
        scores = [self._rank_class(i) for i in ([1] if class_count == 2 else range(class_count))]
        return RankingScores(*_average_defined(np.array(scores)))

    def _rank_class(self, class_index: int) -> NDArray:
        """Return the ROC AUC and the average precision, of shape (2, resamples)."""
        sample = self.accumulator.sample
        assert sample is not None
        scores = -sample.probabilities[:, class_index]  # ascending from the most probable
        is_positive = sample.class_indices == class_index
        thresholds = np.unique(scores[is_positive])
        if self.bucket_counts.shape[1] > 1 and len(thresholds) > 2 * _RESAMPLED_THRESHOLDS:
            sides = (thresholds, np.sort(scores[~is_positive]))
            thresholds = np.union1d(*(s[:: 1 + len(s) // _RESAMPLED_THRESHOLDS] for s in sides))
        # Odd bins hold the scores that equal a threshold, and even bins those between two.
        bins = thresholds.searchsorted(scores, "left") + thresholds.searchsorted(scores, "right")
        bin_count = 2 * len(thresholds) + 1
        positives, negatives = (
            self._sum_bins(bins[rows], bin_count, sample.buckets[rows], sample.weights[rows])
            for rows in (is_positive, ~is_positive)
        )
        true, false = positives.cumsum(axis=0), negatives.cumsum(axis=0)
        roc_auc = 1 - (positives * (false - negatives / 2)).sum(axis=0) / (true[-1] * false[-1])
        precision = true / np.maximum(true + false, 1e-300)
        return np.array([roc_auc, (positives * precision).sum(axis=0) / true[-1]])

    def _sum_bins(
        self, bins: NDArray, bin_count: int, buckets: NDArray, values: NDArray
    ) -> NDArray:
        """Return the sum of `values` in each bin, of shape (bins, resamples)."""
        matrix = sparse.csr_array((values, (bins, buckets)), (bin_count, BUCKET_COUNT))
        return matrix @ self.bucket_counts


def _average_defined(values: NDArray) -> NDArray:
    """Return the mean over the first axis of the finite values; NaN if there is none."""
    is_defined = np.isfinite(values)
    return np.where(is_defined, values, 0).sum(axis=0) / is_defined.sum(axis=0)
