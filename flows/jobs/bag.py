"""The settings of `manyfit bag`."""

import os
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from manyfit.bagging import MAX_MEMBERS
from manyfit.flows.jobs.base import (
    SPLIT_ON_COMMAS,
    FractionOrCount,
    TrainingJob,
    resolve_relative_path,
)
lazy from manyfit.inputs.frames import convert_data_frame
lazy from manyfit.inputs.labeled_table import (
    LabeledTable,
    match_split_to_test,
    read_labeled_table,
    split_labeled_table,
)
lazy from manyfit.inputs.partitions import LargeTable, open_large_table
lazy from manyfit.inputs.schema import ColumnOverrides, TableSchema
lazy from manyfit.inputs.targets import Task
lazy from manyfit.inputs.time_order import SplitRequest

DEFAULT_TEST_SIZE = 0.2


def _validate_source(source: Any, info: ValidationInfo) -> Any:
    """Return a URL as a `str`, a path as a `Path`, and a data frame as a pandas one."""
    if isinstance(source, str | os.PathLike):
        location = os.fspath(source)
        return location if "://" in location else resolve_relative_path(Path(location), info)
    if (frame := convert_data_frame(source)) is None:
        raise ValueError("give a path, a URL or a data frame")
    return frame


def _convert_to_strings(values: Any) -> Any:
    """Accept a single value for a list, and numbers, such as -200 in a job file, for strings."""
    values = values if isinstance(values, list | tuple) else [values]
    return [str(value) if isinstance(value, Real) else value for value in values]


StringList = Annotated[tuple[str, ...], BeforeValidator(_convert_to_strings)]
ColumnName = Annotated[str, Field(coerce_numbers_to_str=True)]
TableArgument = Annotated[Any, AfterValidator(_validate_source), WithJsonSchema({"type": "string"})]


class BagJob(TrainingJob):
    """Bag models on a table."""

    command_name: ClassVar[str] = "bag"
    flow_name: ClassVar[str] = "bag"

    data: TableArgument
    """The table: the path or URL of a CSV, TSV, Excel or Parquet file, or a Parquet directory."""
    target: ColumnName
    """The column to predict."""
    test: TableArgument | None = None
    """A table of test rows. Without it, some of the rows are held out."""
    test_size: FractionOrCount | None = None
    """Fraction or number of rows to hold out; 0.2 unless given."""
    group: ColumnName | None = None
    """A column whose values, such as customers or images, stay on one side of every split."""
    time: ColumnName | None = None
    """A column of dates or numbers: test on the latest rows, then refit on all rows."""
    split: Literal["auto", "random", "time"] = "auto"
    """With auto, the split is by time if a date orders the rows and the target depends on it."""
    drop: StringList = ()
    """A column not to learn from. Repeatable."""
    id: StringList = ()
    """A column of identifiers: not a feature, and copied to the predictions. Repeatable."""
    numeric: StringList = ()
    """A column to read as numbers. Repeatable."""
    categorical: StringList = ()
    """A column to read as categories. Repeatable."""
    text: StringList = ()
    """A column to read as free text. Repeatable."""
    na_values: StringList = ()
    """A value that means missing in every column, such as -200 or NA. Repeatable."""
    task: Literal["regression", "classification"] | None = None
    """Inferred from the target unless given."""
    recipe: Literal["default", "nets", "paper"] = "default"
    """A mix of networks, boosted trees, randomized trees and a linear model; networks only; or
    Draper and Baek's networks."""
    time_limit: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """Seconds for training, in which as many configurations as possible are tried."""
    members: Annotated[int, Field(gt=0, le=MAX_MEMBERS)] | None = None
    """The total number of members. By default it follows from the recipe."""
    rows_per_member: FractionOrCount | None = None
    """Fraction or number of the training rows that each member draws."""
    hidden: Annotated[tuple[PositiveInt, ...], SPLIT_ON_COMMAS, Field(min_length=1)] | None = None
    """Units in each hidden layer, such as 64,64. Implies networks only."""
    epochs: PositiveInt | None = None
    """Passes of each network over its rows. Implies networks only."""
    bootstrap: bool = False
    """Draw rows with replacement."""
    weights: Literal["oob", "train", "uniform"] = "oob"
    """Weight members by their error on out-of-bag rows or on training rows, or uniformly."""
    scoring: str | None = None
    """The metric that weights optimize and the report leads with, such as mae or roc_auc."""
    sample_weight: ColumnName | None = None
    """A column of non-negative row weights."""
    class_weight: Literal["balanced"] | None = None
    """Weight rows so that every class counts equally."""
    sheet: str | None = None
    """The sheet of an Excel file."""
    encoding: str | None = None
    """The encoding of a text file that is not UTF-8, such as cp1252."""

    @model_validator(mode="after")
    def _check_test_options(self) -> Self:
        if self.test is not None and self.test_size:
            raise ValueError("give --test or --test-size, not both")
        return self

    @property
    def artifact_prefix(self) -> str:
        return f"{super().artifact_prefix} {self.target}"

    @property
    def overrides(self) -> ColumnOverrides:
        """The column types and missing-value markers that overrule inference."""
        return ColumnOverrides(self.id, self.numeric, self.categorical, self.text, self.na_values)

    def read_input(
        self, previous_schema: TableSchema | None = None, previous_task: str | None = None
    ) -> tuple[LabeledTable, LabeledTable] | LargeTable:
        """Return the training and test rows, or a table that only the workers will read.

        A scheduled run passes the schema and the task of the latest model, which are then kept.
        """
        split = SplitRequest(self.split, self.time)
        role_options: dict[str, Any] = {
            "group": self.group,
            "drop": self.drop,
            "task": self.task,
            "overrides": self.overrides,
            "sample_weight": self.sample_weight,
            "split": split,
            "previous_schema": previous_schema,
            "previous_task": previous_task,
        }
        if large_table := open_large_table(
            self.data, self.target, encoding=self.encoding, **role_options
        ):
            return large_table
        read = partial(
            read_labeled_table, target=self.target, sheet=self.sheet, encoding=self.encoding
        )
        table = read(self.data, **role_options)
        if self.test is not None:
            test = read(self.test, like=table)
            return table if split.requires_time else match_split_to_test(table, test), test
        return split_labeled_table(table, self.test_size or DEFAULT_TEST_SIZE, self.seed)

    def read_input_like(self, model: Any) -> tuple[LabeledTable, LabeledTable] | LargeTable:
        """Read the input under the schema and the task of `model`, a schedule's latest."""
        if (schema := getattr(model, "columns_", None)) is None:
            return self.read_input()
        task = Task.CLASSIFICATION if hasattr(model, "classes_") else Task.REGRESSION
        return self.read_input(schema, task)
