"""Extrapolation in time: trees and networks cannot continue a trend, so the bag does."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from manyfit.inputs.dates import DAYS_PER_YEAR
from manyfit.neural_network.dataset import EncodedDataset

_VALIDATION_FRACTION = 0.25
_MIN_SEASONAL_YEARS = 1.15  # less cannot tell a season from a trend
_MIN_ROWS = 12


@dataclass(frozen=True)
class TimeTrend:
    """A bag's output is its members' plus `slope` x (time - `stop`).

    Members see the time clipped to the training range. For classes, `slope` is 0.
    """

    feature: int
    start: float
    stop: float
    slope: float

    @classmethod
    def fit(cls, dataset: EncodedDataset, feature: int, *, is_date: bool) -> Self:
        """Fit the slope, damped by how well earlier rows' slope predicts the latest rows."""
        times = dataset.X[:, feature].astype(np.float64)
        is_known = ~np.isnan(times)
        times, y = times[is_known], dataset.y[is_known]
        trend = cls(feature, float(times.min()), float(times.max()), 0.0)
        is_early = times <= np.quantile(times, 1 - _VALIDATION_FRACTION)
        if dataset.class_count or is_early.all() or is_early.sum() < _MIN_ROWS:
            return trend
        end = times[is_early].max()
        design = _build_design(times - end, is_date, np.ptp(times[is_early]))
        coefficients = np.linalg.lstsq(design[is_early], y[is_early])[0]
        growth = design[~is_early, 0] * coefficients[0]
        residuals = y[~is_early] - design[~is_early, 1:] @ coefficients[1:]
        damping = np.clip(growth @ residuals / (growth @ growth or 1), 0, 1)
        design = _build_design(times - end, is_date, np.ptp(times))
        return replace(trend, slope=float(damping * np.linalg.lstsq(design, y)[0][0]))

    def compute_offsets(self, X: NDArray) -> NDArray:
        """Return the trend at each row of the features `X`, with 0 for a missing time."""
        return self.slope * np.nan_to_num(X[:, self.feature].astype(np.float64) - self.stop)

    def clip_times(self, X: NDArray) -> NDArray:
        """Return a copy of the features `X`, with the time inside the training range."""
        X = X.copy()
        X[:, self.feature] = X[:, self.feature].clip(self.start, self.stop)
        return X

    def subtract_from(self, dataset: EncodedDataset) -> EncodedDataset:
        """Return `dataset` with the targets that members learn."""
        return (
            replace(dataset, y=dataset.y - self.compute_offsets(dataset.X))
            if self.slope
            else dataset
        )


def _build_design(times: NDArray, is_date: bool, span: float) -> NDArray:
    """Return the columns time, 1 and, if `span` days allow it, two annual harmonics."""
    columns = [times, np.ones(len(times))]
    if is_date and span >= _MIN_SEASONAL_YEARS * DAYS_PER_YEAR:
        angles = 2 * np.pi * times / DAYS_PER_YEAR
        columns += [wave(order * angles) for order in (1, 2) for wave in (np.sin, np.cos)]
    return np.column_stack(columns)
