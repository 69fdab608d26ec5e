"""A summary of predictions that has bounded size and adds across sets of rows."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.metrics.losses import compute_brier_losses, encode_labels
from manyfit.splits import hash_to_uniform

BUCKET_COUNT = 512  # groups of rows are hashed into buckets, which the bootstrap resamples
MAX_SAMPLE_VALUES = 2**22  # rows x classes
_EPSILON = np.finfo(np.float64).eps  # scikit-learn's bound on probabilities in the log loss
_BUCKET_SEED, _PRIORITY_SEED = 0xB0C4E7, 0x5A3B1E  # unlike any seed of a train/test split


@dataclass(frozen=True)
class ProbabilitySample:
    """All rows or a uniform sample of them, for the metrics that are not sums."""

    probabilities: NDArray  # (rows, classes)
    class_indices: NDArray  # -1 for an unknown label
    weights: NDArray
    buckets: NDArray
    priorities: NDArray

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]
        arrays = [np.concatenate([getattr(self, name), getattr(other, name)]) for name in names]
        rows = select_by_priority(arrays[-1], MAX_SAMPLE_VALUES // self.probabilities.shape[1])
        return type(self)(*(array[rows] for array in arrays))


@dataclass(frozen=True)
class MetricAccumulator:
    """The sums from which metrics are computed. `+` concatenates the rows.

    `sums` has one row for each `bucket`, or for classes, for each `bucket`, `label` and index of
    the `predicted` class. Its other columns are `row_count`, `weight`, and weighted sums.
    """

    sums: pd.DataFrame
    classes: NDArray | None
    sample: ProbabilitySample | None
    target_offset: float = 0.0  # subtracted before targets are squared, to avoid cancellation

    @classmethod
    def from_outputs(
        cls,
        outputs: NDArray,
        y: NDArray,
        classes: NDArray | None,
        sample_weight: NDArray | None = None,
        groups: NDArray | None = None,
    ) -> Self:
        """Accumulate these rows. A label unknown to the model counts as a misclassification.

        `groups` holds an integer hash per row. Rows with equal hashes are resampled together.
        """
        groups = np.arange(len(y)) if groups is None else groups
        buckets = (hash_to_uniform(groups, _BUCKET_SEED) * BUCKET_COUNT).astype(np.int16)
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
        outputs, keys = np.asarray(outputs, np.float64), {"bucket": buckets}
        if classes is None:
            y, sample = np.asarray(y, np.float64), None
            offset, errors = float(y[0]) if len(y) else 0.0, outputs[:, 0] - y
            values = {"squared_error": errors**2, "absolute_error": np.abs(errors)}
            values |= {"target": y - offset, "squared_target": (y - offset) ** 2}
        else:
            offset, indices = 0.0, encode_labels(y, classes)
            keys |= {"label": np.asarray(y), "predicted": outputs.argmax(axis=1)}
            likelihoods = outputs[np.arange(len(y)), indices] * (indices >= 0)
            values = {
                "squared_error": compute_brier_losses(outputs, indices),
                "log_loss": -np.log(likelihoods.clip(_EPSILON, 1 - _EPSILON)),
                "correct": keys["predicted"] == indices,
            }
            sample = ProbabilitySample(outputs, indices, weights, buckets, draw_priorities(groups))
        values = {name: weights * value for name, value in values.items()}
        rows = pd.DataFrame(keys | values | {"row_count": 1, "weight": weights})
        return cls(_sum_by_key(rows), classes, sample, offset)

    @property
    def row_count(self) -> int:
        return int(self.sums["row_count"].sum())

    def __add__(self, other: Self) -> Self:
        sums = other.sums
        if shift := other.target_offset - self.target_offset:
            target = sums["target"] + shift * sums["weight"]
            squared_target = sums["squared_target"] + shift * (sums["target"] + target)
            sums = sums.assign(target=target, squared_target=squared_target)
        sample = self.sample + other.sample if self.sample and other.sample else None
        sums = _sum_by_key(pd.concat([self.sums, sums]))
        return type(self)(sums, self.classes, sample, self.target_offset)


def draw_priorities(hashes: NDArray) -> NDArray:
    """Return a deterministic uniform value for each row, even where `hashes` repeat."""
    positions = np.arange(len(hashes), dtype=np.uint64)
    return hash_to_uniform(np.asarray(hashes, np.uint64) + positions, _PRIORITY_SEED)


def select_by_priority(priorities: NDArray, max_count: int) -> NDArray:
    """Return the sorted indices of the `max_count` lowest priorities: a sample that merges."""
    if len(priorities) <= max_count:
        return np.arange(len(priorities))
    return np.sort(np.argpartition(priorities, max_count)[:max_count])


def _sum_by_key(rows: pd.DataFrame) -> pd.DataFrame:
    keys = [name for name in ("bucket", "label", "predicted") if name in rows]
    return rows.groupby(keys, sort=False, dropna=False, as_index=False).sum()
