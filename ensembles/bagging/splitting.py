"""A job's table, split into a source to fit on and rows to test on."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.bagging.sources.base import TableSource, TrainingRows
from manyfit.bagging.sources.in_memory import InMemorySource
from manyfit.bagging.sources.partitioned import PartitionedSource
from manyfit.inputs.labeled_table import LabeledTable
from manyfit.inputs.partitions import PartitionPlan, TableProfile
from manyfit.inputs.row_counts import RowCounts
from manyfit.inputs.time_order import SplitChoice, SplitMethod


@dataclass(frozen=True)
class TrainTestSplit:
    """The data of a bagging job. Of a large table, the tables here are samples."""

    source: TableSource
    train: LabeledTable
    out_of_bag: LabeledTable  # the rows of the bag's out-of-bag predictions
    test: LabeledTable | PartitionPlan
    test_sample: LabeledTable
    row_counts: RowCounts
    has_test_file: bool
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    refit_source: TableSource | None = None  # all rows, if the test rows are the latest

    @property
    def method(self) -> SplitMethod:
        return SplitMethod.FILE if self.has_test_file else self.train.options.split.method

    @property
    def time_column(self) -> str | None:
        return self.train.options.split.time_column

    @property
    def reason(self) -> str:
        """How the test rows were chosen, and why."""
        if self.has_test_file:
            return "The test rows are those of the --test table."
        refit = " The test rows are the latest; the saved model was then refitted on all rows."
        return self.train.options.split.reason + (refit if self.refit_source else "")


def create_in_memory_split(
    train: LabeledTable, test: LabeledTable, *, has_test_file: bool
) -> TrainTestSplit:
    """Return the split of a table that was read whole."""
    choice, refit_source = train.options.split, None
    if choice.time_column and not has_test_file:
        refit_source = _create_source([train, test], choice)
    source = _create_source([train], choice)
    warnings = tuple(dict.fromkeys(train.warnings + test.warnings))
    return TrainTestSplit(
        source,
        train,
        train,
        test,
        test,
        train.row_counts,
        has_test_file,
        train.notes,
        warnings,
        refit_source,
    )


def _create_source(tables: list[LabeledTable], choice: SplitChoice) -> InMemorySource:
    """Return the source of the rows of all `tables`, which were read from one file."""

    def concatenate_field(name: str) -> NDArray | None:
        arrays = [getattr(table, name) for table in tables]
        return None if arrays[0] is None else np.concatenate(arrays)

    y, weights, groups = map(concatenate_field, ("y", "sample_weight", "groups"))
    X = pd.concat([table.X for table in tables])
    return InMemorySource(TrainingRows(X, y, weights, groups, tables[0].schema, choice))


def create_partitioned_split(
    profile: TableProfile, test_file: LabeledTable | PartitionPlan | None
) -> TrainTestSplit:
    """Return the split of a large table, whose test rows are its own unless in `test_file`."""
    note = (
        "The table was streamed in batches. Each member sampled its rows from all of it, and was "
        f"evaluated on {len(profile.validation):,} validation rows that no member could sample."
    )
    split = TrainTestSplit(
        PartitionedSource(profile),
        profile.sample,
        profile.validation,
        profile.partition_plan,
        profile.test,
        profile.row_counts,
        test_file is not None,
        (*profile.sample.notes, note),
        profile.sample.warnings,
    )
    if isinstance(test_file, LabeledTable):
        return replace(split, test=test_file, test_sample=test_file)
    return split if test_file is None else replace(split, test=test_file)
