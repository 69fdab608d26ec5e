"""A table as rows to learn from: features, a target, and the decisions made in reading them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.inputs.column import Column, ColumnKind
from manyfit.inputs.data_checks import find_leaks, find_sentinel
from manyfit.inputs.identifiers import has_identifier_name
from manyfit.inputs.locations import TableLocation
from manyfit.inputs.parse_context import ParseContext
from manyfit.inputs.reader import TableReader
from manyfit.inputs.row_counts import DropReason, RowCounts
from manyfit.inputs.row_hashing import hash_frame_rows, hash_groups
from manyfit.inputs.schema import ColumnOverrides, TableSchema, infer_schema
from manyfit.inputs.strings import convert_to_strings, normalize_spelling
from manyfit.inputs.tables import open_table
from manyfit.inputs.targets import (
    ParsedTarget,
    Task,
    check_target,
    parse_target,
    parse_target_like,
)
from manyfit.inputs.time_order import (
    SplitChoice,
    SplitMethod,
    SplitRequest,
    choose_split,
    get_times,
    split_by_time,
)
from manyfit.inputs.type_inference import ExclusionReason
from manyfit.splits import disambiguate_repeated_hashes, split_by_hash

MIN_ROWS = 5
_MAX_LISTED_COLUMNS = 20
# Exclusions that follow from an option, and so end when the option is removed.
_OPTION_REASONS = (
    ExclusionReason.DROPPED,
    ExclusionReason.GROUP,
    ExclusionReason.SAMPLE_WEIGHT,
    ExclusionReason.DECLARED_IDENTIFIER,
)


@dataclass(frozen=True)
class ColumnRoles:
    """What the user, or the previous model of a schedule, decided about a table's columns."""

    target: str
    group: str | None
    task: Task | None
    task_reason: str  # empty unless it replaces that of `parse_target`
    overrides: ColumnOverrides
    fixed_columns: Mapping[str, Column]
    has_string_names: bool
    weight_column: str | None
    split: SplitRequest


@dataclass(frozen=True)
class ReadOptions:
    """How a table was read, so that more rows can be read in the same way."""

    target: str
    task: Task
    task_reason: str
    classes: NDArray  # empty for regression
    schema: TableSchema  # a model learns its categories anew, from its training rows alone
    group: str | None
    weight_column: str | None
    split: SplitChoice


@dataclass(frozen=True)
class LabeledTable:
    """Rows that have a target. The frames are indexed by position among the data rows, from 1."""

    name: str  # of the file
    options: ReadOptions
    X: pd.DataFrame  # the used columns, parsed
    y: NDArray
    groups: NDArray | None
    identifiers: pd.DataFrame  # strings, exactly as in the table
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    keys: NDArray[np.uint64]  # a hash of each row's values, or of its group
    row_counts: RowCounts  # of the whole table
    sample_weight: NDArray | None = None

    @property
    def target(self) -> str:
        return self.options.target

    @property
    def schema(self) -> TableSchema:
        return self.options.schema

    @property
    def task(self) -> Task:
        return self.options.task

    @property
    def task_reason(self) -> str:
        """Either `GIVEN_TASK_REASON`, or a clause that can follow "because"."""
        return self.options.task_reason

    def __len__(self) -> int:
        return len(self.y)

    def take(self, positions: NDArray) -> Self:
        """Return the rows at `positions`."""
        return replace(
            self,
            X=self.X.iloc[positions],
            y=self.y[positions],
            groups=None if self.groups is None else self.groups[positions],
            identifiers=self.identifiers.iloc[positions],
            keys=self.keys[positions],
            sample_weight=None if self.sample_weight is None else self.sample_weight[positions],
        )


def read_labeled_table(
    source: TableLocation | Any,
    target: str,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    like: LabeledTable | None = None,
    **role_options: Any,
) -> LabeledTable:
    """Read a training table or, given that as `like`, a test table.

    `role_options` are those of `resolve_roles`. A test table takes them from `like`.
    """
    warnings: list[str] = []
    try:
        reader = open_table(source, sheet=sheet, encoding=encoding, warn=warnings.append)
    except InputError:
        if not (like and sheet):
            raise
        reader = open_table(source, encoding=encoding, warn=warnings.append)  # `sheet` is like's
    if like:
        target, *_ = reader.find_names([target, *(c.name for c in like.schema.used_columns)])
        table = parse_labeled_rows(reader.read(), reader.context, like.options, target)
        if not len(table):
            raise InputError(f'{reader.context.name}: the target "{target}" is empty in every row')
        warnings += _describe_overlap(like, table)
    else:
        roles = resolve_roles(reader, target, **role_options)
        frame = reader.read(convertible_names=_find_convertible_names(reader, roles))
        table = infer_labeled_table(frame, reader.context, roles)
    dropped = dict(+reader.dropped_rows) | dict(table.row_counts.dropped)
    return replace(
        table,
        notes=(reader.note, *table.notes) if reader.note else table.notes,
        warnings=tuple(warnings),
        row_counts=RowCounts(len(table), dropped),
    )


def split_labeled_table(
    table: LabeledTable, test_size: float, seed: int
) -> tuple[LabeledTable, LabeledTable]:
    """Return training and test rows. A `test_size` below 1 is a fraction, and else a row count."""
    hashes = table.keys if table.groups is not None else disambiguate_repeated_hashes(table.keys)
    labels = table.y if table.task == Task.CLASSIFICATION else None
    try:
        if time_column := table.options.split.time_column:
            indices = split_by_time(get_times(table.X[time_column]), test_size)
        else:
            indices = split_by_hash(hashes, test_size, seed, labels)
        train, test = map(table.take, indices)
    except InputError as error:
        raise InputError(f"{table.name}: {error}") from None
    if len(pd.unique(train.y)) < 2:
        raise InputError(
            f'{table.name}: the target "{table.target}" is constant in the {len(train):,} '
            "training rows; hold out fewer with --test-size"
        )
    return train, add_row_numbers(test)


def match_split_to_test(train: LabeledTable, test: LabeledTable) -> LabeledTable:
    """Return `train`, without an inferred split by time if `test` lies within its period."""
    if name := train.options.split.time_column:
        train_times, test_times = get_times(train.X[name]), get_times(test.X[name])
        if np.mean(test_times < np.nanmax(train_times)) > 0.5:
            choice = SplitChoice(SplitMethod.RANDOM, "The test rows are from the training period.")
            return replace(train, options=replace(train.options, split=choice))
    return train


def add_row_numbers(test: LabeledTable) -> LabeledTable:
    """Add the identifier `row` if no other traces a prediction to its row in the table."""
    repeating_names = [test.options.group, *(column.name for column in test.schema.used_columns)]
    if set(test.identifiers) - set(repeating_names) or "row" in test.identifiers:
        return test
    return replace(test, identifiers=test.identifiers.assign(row=test.X.index))


def resolve_roles(
    reader: TableReader,
    target: str,
    *,
    group: str | None = None,
    drop: Sequence[str] = (),
    task: str | None = None,
    overrides: ColumnOverrides | None = None,
    previous_schema: TableSchema | None = None,
    previous_task: str | None = None,
    sample_weight: str | None = None,
    split: SplitRequest | None = None,
) -> ColumnRoles:
    """Match the user's options to the columns of `reader`.

    The columns of `previous_schema` keep their types, and `previous_task` stays the task, unless
    an option says otherwise.
    """
    overrides = overrides or ColumnOverrides()
    (target,) = reader.find_names([target])
    group = reader.find_names([group])[0] if group else None
    kinds = overrides.resolve_kinds(reader.names, reader.context)
    previous_columns = {
        normalize_spelling(column.name): column
        for column in (previous_schema.columns if previous_schema and previous_schema.named else ())
        if column.reason not in _OPTION_REASONS
    }
    fixed_columns = {
        name: previous_columns[normalize_spelling(name)]
        for name in reader.names
        if normalize_spelling(name) in previous_columns and name != target
    }
    if {"id", "image", "prediction"} <= set(reader.names) - {target}:  # from `regions --model`
        reason = ExclusionReason.PREVIOUS_PREDICTION
        fixed_columns["prediction"] = Column("prediction", ColumnKind.UNUSED, reason)
    for name in (reader.find_names([entry])[0] for entry in drop):
        fixed_columns[name] = Column(name, ColumnKind.UNUSED, ExclusionReason.DROPPED)
        if kinds.get(name) != ColumnKind.IDENTIFIER:
            kinds.pop(name, None)
    if group:
        fixed_columns[group] = Column(group, ColumnKind.IDENTIFIER, ExclusionReason.GROUP)
        kinds.pop(group, None)
    weight_column = reader.find_names([sample_weight])[0] if sample_weight else None
    if weight_column:
        reason = ExclusionReason.SAMPLE_WEIGHT
        fixed_columns[weight_column] = Column(weight_column, ColumnKind.UNUSED, reason)
        kinds.pop(weight_column, None)
    target_kind = kinds.pop(target, None)
    if target in fixed_columns or target_kind in (ColumnKind.IDENTIFIER, ColumnKind.TEXT):
        raise InputError(
            f'"{target}" is the target, so it cannot be given to --drop, --group, --id, --text '
            "or --sample-weight"
        )
    tasks_by_kind = {ColumnKind.NUMBER: Task.REGRESSION, ColumnKind.CATEGORY: Task.CLASSIFICATION}
    task = task or (target_kind and tasks_by_kind[target_kind])
    return ColumnRoles(
        target,
        group,
        Task(chosen_task) if (chosen_task := task or previous_task) else None,
        "that is the task of the previous model" if previous_task and not task else "",
        ColumnOverrides.from_kinds(kinds, overrides.na_values),
        fixed_columns,
        reader.has_string_names,
        weight_column,
        split or SplitRequest(),
    )


def infer_labeled_table(
    frame: pd.DataFrame, context: ParseContext, roles: ColumnRoles
) -> LabeledTable:
    """Infer the task and the schema of the unparsed `frame`, and parse it."""
    context = replace(context, na_values=tuple(roles.overrides.na_values))
    target = parse_target(frame[roles.target], context, roles.task)
    check_target(target, roles.target, context)
    if len(target.y) < MIN_ROWS:
        raise InputError(f"{context.name}: {len(target.y)} rows are too few; {MIN_ROWS} are needed")
    schema, X = infer_schema(
        frame.drop(columns=roles.target),
        context,
        roles.overrides,
        fixed_columns=roles.fixed_columns,
        exclude_constants=True,
        exclude_row_counters=frame.shape[1] > 2,
    )
    is_classification = target.task == Task.CLASSIFICATION
    options = ReadOptions(
        roles.target,
        target.task,
        roles.task_reason or target.task_reason,
        np.unique(target.y) if is_classification else target.y[:0].copy(),
        replace(schema, has_string_names=roles.has_string_names),
        roles.group,
        roles.weight_column,
        choose_split(
            roles.split,
            X if target.is_present.all() else X[target.is_present],
            target.y,
            is_classification=is_classification,
            has_groups=roles.group is not None,
        ),
    )
    table = _build_labeled_table(frame, context, options, X, target)
    _warn_of_sentinels(table, context)
    for name in find_leaks(table.X, table.y, table.task):
        context.warn(
            f'{context.name}: the column "{name}" leaks the target: alone, it predicts '
            f'"{roles.target}" almost exactly. If new rows will not have it, use --drop "{name}"'
        )
    return table


def parse_labeled_rows(
    frame: pd.DataFrame,
    context: ParseContext,
    options: ReadOptions,
    target_name: str,
    index: pd.Index | None = None,
) -> LabeledTable:
    """Parse `frame` as a training table was parsed. `index` defaults to 1, 2, 3 and so on."""
    context = replace(context, na_values=options.schema.na_values)
    target = parse_target_like(frame[target_name], context, options.task, options.classes)
    X = options.schema.parse_table(frame, context)
    return _build_labeled_table(frame, context, options, X, target, index)


def describe_missing_targets(context: ParseContext, target: str, row_count: int) -> str:
    """Return the warning about rows without a target."""
    subject, verb = ("1 row has", "is") if row_count == 1 else (f"{row_count:,} rows have", "are")
    return f'{context.name}: {subject} no target "{target}" and {verb} left out'


def _find_convertible_names(reader: TableReader, roles: ColumnRoles) -> set[str]:
    """Return the columns that are neither the target, nor declared or named as anything else."""
    kinds = {name: column.kind for name, column in roles.fixed_columns.items()}
    kinds |= roles.overrides.resolve_kinds(reader.names, reader.context)
    return {
        name
        for name in reader.names
        if kinds.get(name, ColumnKind.NUMBER) == ColumnKind.NUMBER
        and name != roles.target
        and not has_identifier_name(name)
    }


def _build_labeled_table(
    frame: pd.DataFrame,
    context: ParseContext,
    options: ReadOptions,
    X: pd.DataFrame,
    target: ParsedTarget,
    index: pd.Index | None = None,
) -> LabeledTable:
    index = pd.RangeIndex(1, len(frame) + 1) if index is None else index
    target_key, group_key = normalize_spelling(options.target), normalize_spelling(options.group)
    names = [name for name in frame if normalize_spelling(name) != target_key]
    identifiers = copy_identifiers(frame, options.schema.select_identifiers(names))
    X, identifiers = X.set_axis(index), identifiers.set_axis(index)
    if missing_count := int((~target.is_present).sum()):
        X, identifiers = X[target.is_present], identifiers[target.is_present]
        message = describe_missing_targets(context, options.target, missing_count)
        context.warn(f"{message} (the first is row {frame.index[target.is_present.argmin()]})")
    hashes = hash_frame_rows(X) + hash_frame_rows(pd.DataFrame({options.target: target.y}))
    group_names = [n for n in identifiers if options.group and normalize_spelling(n) == group_key]
    if group_names:
        group_hashes = hash_groups(context.mask_na_values(identifiers[group_names[0]]))
        hashes = np.where(group_hashes > 0, group_hashes, hashes)
    excluded = [f'"{c.name}" ({c.reason})' for c in options.schema.columns if not c.is_used]
    return LabeledTable(
        name=Path(context.name).name,
        options=options,
        X=X,
        y=target.y,
        groups=hashes if group_names else None,
        identifiers=identifiers,
        notes=(f"Left out: {_join_items(excluded)}.",) if excluded else (),
        warnings=(),
        keys=hashes,
        row_counts=RowCounts(len(frame)).drop(DropReason.MISSING_TARGET, missing_count),
        sample_weight=_parse_sample_weight(frame, context, options, target),
    )


def _parse_sample_weight(
    frame: pd.DataFrame, context: ParseContext, options: ReadOptions, target: ParsedTarget
) -> NDArray | None:
    """Return the weights of the rows that have a target. A test table need not have any."""
    key = options.weight_column and normalize_spelling(options.weight_column)
    name = next((name for name in frame if key and normalize_spelling(name) == key), None)
    if name is None:
        return None
    values = frame[name][target.is_present]
    weights = Column(name).parse_values(values, context).to_numpy(np.float64)
    if (is_invalid := ~(weights >= 0)).any():
        raise InputError(
            f"{context.describe_first(values, is_invalid)} is not a valid sample weight; "
            "give every row a number from 0"
        )
    return weights


def copy_identifiers(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Return the columns `names` of `frame` as strings, so that every batch has the same dtypes."""
    return pd.DataFrame({name: convert_to_strings(frame[name]) for name in names}, frame.index)


def _warn_of_sentinels(table: LabeledTable, context: ParseContext) -> None:
    columns = {name: values for name, values in table.X.items() if values.dtype == np.float64}
    if table.task == Task.REGRESSION:
        columns[table.target] = table.y
    names_by_sentinel = defaultdict(list)
    for name, values in columns.items():
        if (sentinel := find_sentinel(np.asarray(values))) is not None:
            names_by_sentinel[f"{sentinel:.12g}"].append(f'"{name}"')
    for text, names in names_by_sentinel.items():
        context.warn(
            f"{context.name}: {text} lies apart from the other values of {_join_items(names)}, "
            f"and was read as a number; if it means missing, give --na-values={text}"
        )


def _describe_overlap(train: LabeledTable, test: LabeledTable) -> list[str]:
    row_count = int(np.isin(test.keys, train.keys).sum())
    clause = "are in a group with training rows" if test.options.group else "repeat a training row"
    return [f"{test.name}: {row_count:,} of the {len(test):,} test rows {clause}"] * (row_count > 0)


def _join_items(items: Sequence[str]) -> str:
    omitted_count = len(items) - _MAX_LISTED_COLUMNS
    return ", ".join(items[:_MAX_LISTED_COLUMNS]) + f" and {omitted_count:,} more" * (
        omitted_count > 0
    )
