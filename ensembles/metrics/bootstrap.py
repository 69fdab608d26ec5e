"""Confidence intervals of metrics and of their differences, by a paired cluster bootstrap.

Whole buckets of groups are resampled. The percentile interval is widened by Student's t for the
number of buckets, which matters when there are few groups (Hesterberg, 2015).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from manyfit.metrics.accumulator import BUCKET_COUNT, MetricAccumulator
from manyfit.metrics.registry import METRICS, compute_metrics, compute_resampled_metrics
from manyfit.metrics.resamples import Resamples

CONFIDENCE_LEVEL = 0.95
_RESAMPLE_COUNT = 400
_MIN_BUCKET_COUNT = 3
_MIN_DEFINED_FRACTION = 0.9  # of the resamples; AUC is undefined in one without positive rows

type ConfidenceInterval = list[float] | None  # [lower, upper]; None if the rows cannot give one


@dataclass(frozen=True)
class MetricDistribution:
    """The metrics of one model, and their deviations in each resample."""

    estimates: dict[str, float]
    deviations: dict[str, NDArray]
    bucket_count: int

    @classmethod
    def from_accumulator(cls, accumulator: MetricAccumulator) -> Self:
        """Resample the rows. Accumulators of the same rows get the same resamples."""
        sums = accumulator.sums
        buckets = np.unique(sums.bucket[sums.weight > 0])
        counts = np.ones((BUCKET_COUNT, 1 + _RESAMPLE_COUNT))  # the first is the original sample
        if bucket_count := len(buckets):
            uniform, random = np.full(bucket_count, 1 / bucket_count), np.random.default_rng(0)
            counts[buckets, 1:] = random.multinomial(bucket_count, uniform, _RESAMPLE_COUNT).T
        values = compute_resampled_metrics(Resamples(accumulator, counts))
        deviations = {key: value[1:] - value[0] for key, value in values.items()}
        return cls(compute_metrics(accumulator), deviations, bucket_count)

    def compute_intervals(self) -> dict[str, ConfidenceInterval]:
        """Return the confidence interval of each metric."""
        return {
            key: self._compute_interval(estimate, self.deviations[key], METRICS[key].scale.value)
            for key, estimate in self.estimates.items()
        }

    def compute_differences(self, baseline: Self) -> dict[str, dict[str, object]]:
        """Return the `difference` of each metric from `baseline`, and its `interval`."""
        differences: dict[str, dict[str, object]] = {}
        for key, estimate in self.estimates.items():
            difference = estimate - baseline.estimates[key]
            deviations = self.deviations[key] - baseline.deviations[key]
            interval = self._compute_interval(difference, deviations, (-np.inf, np.inf))
            differences[key] = {"difference": difference, "interval": interval}
        return differences

    def _compute_interval(
        self, estimate: float, deviations: NDArray, limits: tuple[float, float]
    ) -> ConfidenceInterval:
        deviations, count = deviations[np.isfinite(deviations)], self.bucket_count
        if count < _MIN_BUCKET_COUNT or len(deviations) < _MIN_DEFINED_FRACTION * _RESAMPLE_COUNT:
            return None
        if np.ptp(deviations) <= 1e-12 * abs(estimate):  # such as an accuracy of 100%
            return None
        upper_tail = (1 + CONFIDENCE_LEVEL) / 2
        expansion = stdtrit(count - 1, upper_tail) / ndtri(upper_tail) * (1 - 1 / count) ** -0.5
        lower, upper = expansion * np.quantile(deviations, [1 - upper_tail, upper_tail])
        return np.clip([estimate + min(lower, 0), estimate + max(upper, 0)], *limits).tolist()


def summarize_confidence(
    accumulator: MetricAccumulator, baselines: Mapping[str, MetricAccumulator]
) -> dict[str, Any]:
    """Return report.json's `confidence`. All accumulators must hold the same rows and groups."""
    distribution = MetricDistribution.from_accumulator(accumulator)
    return {
        "level": CONFIDENCE_LEVEL,
        "test": distribution.compute_intervals(),
        "differences": {
            name: distribution.compute_differences(MetricDistribution.from_accumulator(baseline))
            for name, baseline in baselines.items()
        },
    }
