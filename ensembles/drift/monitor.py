"""Comparing a stream of rows with a model's `DataProfile`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.drift.profile import (
    DISTRIBUTION_INDEX,
    MISSING_INDEX,
    UNSEEN_INDEX,
    DataProfile,
    ObservedValues,
    observe_values,
)
from manyfit.drift.proportions import compare_proportions
from manyfit.inputs.schema import TableSchema

MIN_ROWS = 30  # fewer rows are seldom a random sample
_TRACKED_CATEGORIES, _LISTED_CATEGORIES = 20, 3  # unseen ones, for each column
_MAX_CATEGORY_LENGTH = 60  # characters, in a message


class DriftKind(StrEnum):
    """What has changed in a column."""

    MISSING_RATE = "missing_rate"
    UNSEEN_CATEGORIES = "unseen_categories"
    DISTRIBUTION = "distribution"


@dataclass(frozen=True)
class DriftFinding:
    """A proportion of one column's values that differs from that in training.

    Attributes
    ----------
    column : str
    kind : DriftKind
    rate, training_rate : float
        The proportion in the new rows, and in the training rows.
    message : str
    """

    column: str
    kind: DriftKind
    rate: float
    training_rate: float
    message: str


class DriftMonitor:
    """Accumulates counts over batches of rows, in constant memory, and tests them for drift.

    Parameters
    ----------
    schema : TableSchema
    profile : DataProfile
        The profile of the rows from which `schema` was inferred.

    Attributes
    ----------
    row_count : int
        The number of rows that were counted.

    Examples
    --------
    >>> train = pd.DataFrame({"length": np.arange(1.0, 501)})
    >>> schema = TableSchema.infer(train)
    >>> monitor = DriftMonitor(schema, DataProfile.fit(schema, train))
    >>> monitor.update(schema.parse_table(train * 1000))
    >>> print(monitor.detect_drift()[0].message)
    drift in column "length": 100% of the values are above 500, compared with 0% in training
    """

    def __init__(self, schema: TableSchema, profile: DataProfile) -> None:
        self.schema, self.profile, self.row_count = schema, profile, 0
        self._sizes = np.array([len(column.counts) for column in profile.columns])
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._counts = np.zeros(self._sizes.sum(), np.int64)
        self._unseen: dict[int, Counter[str]] = {}  # by column index

    @classmethod
    def for_model(cls, model: Any) -> Self | None:
        """Return an empty monitor for `model`, or None if it stores no profile."""
        profile = getattr(model, "profile_", None)
        return None if profile is None else cls(model.columns_, profile)

    def update(self, parsed: pd.DataFrame) -> None:
        """Count a batch of rows, which `schema.parse_table` returned."""
        pairs = zip(self.schema.used_columns, parsed.items(), strict=True)
        self.add_values([observe_values(column, item[1]) for column, item in pairs], len(parsed))

    def add_values(self, columns: Sequence[ObservedValues], row_count: int) -> None:
        """Count a batch of `row_count` rows, given the `observe_values` of each used column."""
        counts = []
        for index, values in enumerate(columns):
            column, distribution = self.schema.used_columns[index], self.profile.columns[index]
            column_counts, unseen = distribution.count_values(column, values, row_count)
            counts.append(column_counts)
            if unseen:
                self._add_unseen(index, Counter(unseen))
        self._counts += np.concatenate(counts)
        self.row_count += row_count

    def merge_counts(self, other: DriftMonitor) -> None:
        """Add the rows that `other`, a monitor of the same model, has counted."""
        self._counts += other._counts
        self.row_count += other.row_count
        for index, unseen in other._unseen.items():
            self._add_unseen(index, unseen)

    def detect_drift(self) -> list[DriftFinding]:
        """Return the largest change of each kind in each column; none below `MIN_ROWS` rows."""
        if self.row_count < MIN_ROWS:
            return []
        reference_counts = np.concatenate([column.counts for column in self.profile.columns])
        totals = self._compute_totals(self._counts, self.row_count)
        reference_totals = self._compute_totals(reference_counts, self.profile.row_count)
        effect_sizes = compare_proportions(
            self._counts, totals, reference_counts, reference_totals, len(totals)
        )
        findings = []
        has_changed = np.logical_or.reduceat(effect_sizes != 0, self._starts)
        for column_index in np.flatnonzero(has_changed).tolist():
            start = self._starts[column_index]
            for kind, index in _select_changes(effect_sizes[start:][: self._sizes[column_index]]):
                rate = float(self._counts[start + index] / totals[start + index])
                expected = float(reference_counts[start + index] / reference_totals[start + index])
                findings.append(self._create_finding(column_index, index, kind, rate, expected))
        return findings

    def _add_unseen(self, index: int, unseen: Counter[str]) -> None:
        merged = self._unseen.get(index, Counter()) + unseen
        self._unseen[index] = Counter(dict(merged.most_common(_TRACKED_CATEGORIES)))

    def _compute_totals(self, counts: NDArray, row_count: int) -> NDArray:
        """Return each count's denominator: all rows for the missing count, else present values."""
        totals = np.repeat(row_count - counts[self._starts + MISSING_INDEX], self._sizes)
        totals[self._starts + MISSING_INDEX] = row_count
        return totals

    def _create_finding(
        self, column_index: int, index: int, kind: DriftKind, rate: float, training_rate: float
    ) -> DriftFinding:
        match kind:
            case DriftKind.MISSING_RATE:
                condition = "missing"
            case DriftKind.UNSEEN_CATEGORIES:
                examples = self._unseen[column_index].most_common(_LISTED_CATEGORIES)
                listing = ", ".join(f'"{name[:_MAX_CATEGORY_LENGTH]}"' for name, _ in examples)
                condition = f"unseen categories, such as {listing}"
            case DriftKind.DISTRIBUTION:
                condition = self.profile.columns[column_index].describe_condition(index)
        name = self.schema.used_columns[column_index].name
        message = (
            f'drift in column "{name}": {rate:.0%} of the values are {condition}, '
            f"compared with {training_rate:.0%} in training"
        )
        return DriftFinding(name, kind, rate, training_rate, message)


def _select_changes(effect_sizes: NDArray) -> list[tuple[DriftKind, int]]:
    """Return the indices into one column's counts that are to be reported."""
    changes = []
    if effect_sizes[MISSING_INDEX]:
        changes.append((DriftKind.MISSING_RATE, MISSING_INDEX))
    if effect_sizes[UNSEEN_INDEX] > 0:
        changes.append((DriftKind.UNSEEN_CATEGORIES, UNSEEN_INDEX))
    distribution = effect_sizes[DISTRIBUTION_INDEX:]
    if distribution.max(initial=0) > 0:
        changes.append((DriftKind.DISTRIBUTION, DISTRIBUTION_INDEX + int(distribution.argmax())))
    elif distribution.any() and effect_sizes[UNSEEN_INDEX] <= 0:  # else unseen values explain it
        changes.append((DriftKind.DISTRIBUTION, DISTRIBUTION_INDEX + int(distribution.argmin())))
    return changes
