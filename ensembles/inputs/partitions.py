"""A table that is too large to read at once. Each worker reads the partitions it needs.

A row's split value, a seeded uniform hash of its values or its group, assigns it to the test rows,
the validation rows or the training rows. No pass has to remember a row. In a split by time, the
latest rows have the smallest split values, and the validation rows are blocks of time.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.inputs.labeled_table import (
    ColumnRoles,
    LabeledTable,
    ReadOptions,
    describe_missing_targets,
    infer_labeled_table,
    parse_labeled_rows,
    resolve_roles,
)
from manyfit.inputs.locations import TableLocation, is_url
from manyfit.inputs.parse_context import issue_warning
from manyfit.inputs.reader import Partition, PartitionedReader
from manyfit.inputs.row_counts import DropReason, RowCounts
from manyfit.inputs.streamed_text import StreamedTextReader, count_lines
from manyfit.inputs.strings import MISSING_MARKERS
from manyfit.inputs.tables import DELIMITED, PARQUET, detect_format, open_table
from manyfit.inputs.targets import MAX_CLASSES, MISSING_LABELS, Task
from manyfit.inputs.time_order import get_times
from manyfit.parallel import Executor, MapSpec, raise_if_cancelled
from manyfit.splits import apply_splitmix64, has_few_distinct_hashes, hash_to_uniform

LARGE_CELLS = 2**24  # rows x columns from which a table is no longer read whole
SAMPLE_ROWS, SAMPLE_CELLS = 150_000, 2**22
VALIDATION_FRACTION = 0.1  # of the rows outside the test set; no member trains on these
_VALIDATION_BLOCK_COUNT = 10  # in a split by time
_COVERAGE_ROWS = 10  # the sample has at least this many of each class, or of each target extreme


@dataclass(frozen=True)
class LargeTable:
    """An open table, and the roles of its columns."""

    reader: PartitionedReader
    roles: ColumnRoles

    @property
    def target(self) -> str:
        return self.roles.target

    @property
    def group(self) -> str | None:
        return self.roles.group

    def iter_batches(self, partitions: Sequence[Partition]) -> Iterator[pd.DataFrame]:
        """Yield the unparsed rows that have a target."""
        context = replace(self.reader.context, na_values=tuple(self.roles.overrides.na_values))
        pending = []
        for partition in partitions:
            for frame in self.reader.iter_partition(partition):
                raise_if_cancelled()
                target = context.mask_na_values(frame[self.target])
                is_missing = target.isna() | _find_markers(target, MISSING_LABELS)
                pending.append(frame[~is_missing] if is_missing.any() else frame)
                if sum(map(len, pending)) >= self.reader.batch_size:
                    yield pd.concat(pending)
                    pending = []
        if any(map(len, pending)):
            yield pd.concat(pending)


@dataclass(frozen=True)
class PartitionPlan:
    """How a large table is parsed and split."""

    table: LargeTable
    options: ReadOptions
    seed: int
    test_fraction: float  # rows with a split value below this are test rows
    hashes_row_numbers: bool = False  # needed if the table has only a few distinct rows
    time_quantiles: NDArray | None = None  # evenly spaced, if the split is by time

    @property
    def train_threshold(self) -> float:
        """Members train on the rows with a split value from this one up."""
        return self.test_fraction + VALIDATION_FRACTION * (1 - self.test_fraction)

    def read_batch(self, frame: pd.DataFrame) -> tuple[LabeledTable, NDArray]:
        """Return the parsed rows that have a target, by row number, and their split values."""
        warnings: list[str] = []
        context = replace(self.table.reader.context, warn=warnings.append)
        index = frame.index - self.table.reader.header_row_count
        rows = parse_labeled_rows(frame, context, self.options, self.table.target, index)
        rows = replace(rows, warnings=tuple(warnings))
        if self.time_quantiles is not None:
            times = get_times(rows.X[self.options.split.time_column])
            return rows, self._map_times_to_split_values(times, self.time_quantiles)
        hashes = rows.keys
        if self.hashes_row_numbers:
            hashes = hashes + apply_splitmix64(rows.X.index.to_numpy(np.uint64))
        return rows, hash_to_uniform(hashes, self.seed)

    def _map_times_to_split_values(self, times: NDArray, quantiles: NDArray) -> NDArray:
        levels = np.linspace(1, 0, len(quantiles) + 1)[1:]
        ages = np.interp(np.nan_to_num(times, nan=-np.inf), quantiles, levels)  # in [0, 1)
        phases = (ages * _VALIDATION_BLOCK_COUNT + 0.5) % 1
        others = self.test_fraction + (1 - self.test_fraction) * phases
        return np.where(ages < self.test_fraction, ages, others)


@dataclass(frozen=True)
class TableProfile:
    """The result of one pass over a large table."""

    partition_plan: PartitionPlan
    sample: LabeledTable  # of the training rows; it has every class, or both target extremes
    validation: LabeledTable  # a uniform sample of the validation rows
    test: LabeledTable  # a uniform sample of the test rows
    train_row_count: int  # an estimate
    missing_target_count: int

    @property
    def row_counts(self) -> RowCounts:
        """The row counts of the whole table."""
        reader = self.partition_plan.table.reader
        counts = RowCounts(reader.rows, dict(+reader.dropped_rows))
        return counts.drop(DropReason.MISSING_TARGET, self.missing_target_count)


@dataclass(frozen=True)
class _PartitionSample:
    uniform_rows: pd.DataFrame
    coverage_rows: pd.DataFrame | None  # None if no row has a target
    missing_count: int
    marker_count: int  # targets such as NA, which are missing unless the target has labels


def open_large_table(
    source: TableLocation | Any, target: str, *, encoding: str | None = None, **role_options: Any
) -> LargeTable | None:
    """Open `source` if it is Parquet or local text, and too large to read whole.

    `role_options` are those of `resolve_roles`.
    """
    if not isinstance(source, str | os.PathLike):
        return None
    location = os.fspath(source)
    table_format = detect_format(location)
    if table_format != PARQUET and (table_format != DELIMITED or is_url(location)):
        return None
    reader = open_table(location, encoding=encoding, warn=lambda message: None)
    row_count = reader.rows if isinstance(reader, PartitionedReader) else count_lines(location)
    if row_count * len(reader.names) <= LARGE_CELLS:
        return None
    roles = resolve_roles(reader, target, **role_options)
    context = reader.context = replace(reader.context, warn=issue_warning)
    if not isinstance(reader, PartitionedReader):
        reader = StreamedTextReader(location, context, encoding)
    return LargeTable(reader, roles) if reader.rows * len(reader.names) > LARGE_CELLS else None


def profile_table(
    table: LargeTable, test_size: float, seed: int, executor: Executor
) -> TableProfile:
    """Infer the schema from a sample of every partition, and split it. `test_size` may be 0."""
    reader, warnings = table.reader, list(table.reader.warnings)
    context = replace(reader.context, warn=warnings.append)
    rate = min(SAMPLE_ROWS, SAMPLE_CELLS / len(reader.names)) / reader.rows
    uniform_frames, coverage_rows, missing_count, marker_count = [], None, 0, 0
    spec = MapSpec("sample", _sample_partition, (table, rate, seed), reader.parts)
    for sample in executor.map(spec):
        missing_count += sample.missing_count
        marker_count += sample.marker_count
        if sample.coverage_rows is not None:
            uniform_frames.append(sample.uniform_rows)
            candidates = pd.concat([coverage_rows, sample.coverage_rows])
            coverage_rows = _select_coverage_rows(candidates, table.target)
    if coverage_rows is None:
        raise InputError(f'{context.name}: the target "{table.target}" is empty in every row')
    frame = pd.concat([*uniform_frames, coverage_rows])
    uniform_index = frame.index[: len(frame) - len(coverage_rows)]
    frame = frame[~frame.index.duplicated()].sort_index()

    inferred = infer_labeled_table(frame, context, table.roles)
    missing_count += marker_count if inferred.row_counts.dropped else 0
    if missing_count:
        warnings.append(describe_missing_targets(context, table.target, missing_count))
    has_few_rows = not table.group and has_few_distinct_hashes(inferred.keys)
    plan = PartitionPlan(table, inferred.options, seed, test_size, has_few_rows)
    if time_column := inferred.options.split.time_column:
        times = get_times(inferred.X[time_column])
        plan = replace(plan, time_quantiles=np.nanquantile(times, np.linspace(0, 1, 1001)))
    if test_size >= 1:
        plan = replace(plan, test_fraction=_find_test_threshold(plan, int(test_size), executor))

    rows, split_values = plan.read_batch(frame)
    rows = replace(rows, warnings=tuple(warnings))
    is_uniform = rows.X.index.isin(uniform_index - reader.header_row_count)
    is_test, is_training = split_values < plan.test_fraction, split_values >= plan.train_threshold
    is_validation = is_uniform & ~is_training & ~is_test
    if rows.task == Task.CLASSIFICATION:  # members cannot be scored on a class that they never see
        is_validation &= np.isin(rows.y, rows.y[is_training])
    if not (is_validation.any() and is_training.any()):
        raise InputError(f"{context.name}: too few different rows or groups to hold some out")
    return TableProfile(
        plan,
        rows.take(np.flatnonzero(is_training)),
        rows.take(np.flatnonzero(is_validation)),
        rows.take(np.flatnonzero(is_uniform & is_test)),
        round(is_training[is_uniform].mean() * (reader.rows - missing_count)),
        missing_count,
    )


def _sample_partition(
    shared: tuple[LargeTable, float, int], partition: Partition
) -> _PartitionSample:
    table, rate, seed = shared
    rng = np.random.default_rng([seed, partition.row_offset])
    frames, coverage_rows, row_count, marker_count = [], None, 0, 0
    for frame in table.iter_batches([partition]):
        frames.append(frame[rng.random(len(frame)) < rate])
        candidates = pd.concat([coverage_rows, _select_coverage_rows(frame, table.target)])
        coverage_rows = _select_coverage_rows(candidates, table.target)
        row_count += len(frame)
        marker_count += int(_find_markers(frame[table.target], MISSING_MARKERS).sum())
    uniform_rows = pd.concat(frames or [pd.DataFrame()])
    return _PartitionSample(
        uniform_rows, coverage_rows, partition.row_count - row_count, marker_count
    )


def _find_markers(values: pd.Series, markers: frozenset[str]) -> NDArray[np.bool_]:
    if values.dtype != "str":
        return np.zeros(len(values), bool)
    return values.str.strip().str.lower().isin(markers).to_numpy()


def _select_coverage_rows(frame: pd.DataFrame, target: str) -> pd.DataFrame:
    """Return a few rows of each class or, if the target has too many values, of its extremes."""
    values = frame[target].reset_index(drop=True)
    has_fractions = values.dtype.kind == "f" and (values % 1 != 0).any()
    if not has_fractions and values.nunique() <= MAX_CLASSES:
        return frame.iloc[values.groupby(values).head(_COVERAGE_ROWS).index]
    order = values.sort_values(kind="stable").index
    return frame.iloc[order[:_COVERAGE_ROWS].union(order[-_COVERAGE_ROWS:])]


def _find_test_threshold(plan: PartitionPlan, row_count: int, executor: Executor) -> float:
    """Return the split value below which `row_count` rows lie."""
    reader, smallest = plan.table.reader, np.empty(0)
    spec = MapSpec("split values", _find_smallest_split_values, (plan, row_count), reader.parts)
    for split_values in executor.map(spec):
        smallest = np.sort(np.concatenate([smallest, split_values]))[: row_count + 1]
    if len(smallest) <= row_count:
        raise InputError(f"{reader.context.name}: --test-size {row_count} leaves no training rows")
    return float(smallest[-1])


def _find_smallest_split_values(shared: tuple[PartitionPlan, int], partition: Partition) -> NDArray:
    plan, row_count = shared
    split_values = [plan.read_batch(frame)[1] for frame in plan.table.iter_batches([partition])]
    return np.sort(np.concatenate([[], *split_values]))[: row_count + 1]
