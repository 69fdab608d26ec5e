"""The schema of a table: inferred once, stored in the model, and applied to every later table."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.inputs.column import Column, ColumnKind
from manyfit.inputs.column_names import check_column_count, find_columns, normalize_names
from manyfit.inputs.dates import add_date_order
from manyfit.inputs.frames import as_table
from manyfit.inputs.identifiers import has_identifier_name, is_row_counter
from manyfit.inputs.parse_context import ParseContext, parse_na_numbers
from manyfit.inputs.strings import MISSING_MARKERS, normalize_spelling, normalize_whitespace
from manyfit.inputs.type_inference import ExclusionReason, declare_column, infer_column

_MAX_SCALAR_ROWS = 16  # up to here, a loop over values is faster than pandas on each column
_NUMERIC_KINDS = (ColumnKind.NUMBER, ColumnKind.BOOLEAN)
_OPTION_KINDS = {
    "id": ColumnKind.IDENTIFIER,
    "numeric": ColumnKind.NUMBER,
    "categorical": ColumnKind.CATEGORY,
    "text": ColumnKind.TEXT,
}


@dataclass(frozen=True)
class ColumnOverrides:
    """Column types and missing-value markers that overrule inference.

    Parameters
    ----------
    id, numeric, categorical, text : sequence
        The columns of each type, by name or, for an array, by position.
    na_values : sequence
        Additional values that mean missing, in every column.
    """

    id: Sequence[Any] = ()
    numeric: Sequence[Any] = ()
    categorical: Sequence[Any] = ()
    text: Sequence[Any] = ()
    na_values: Sequence[Any] = ()

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            items = value if pd.api.types.is_list_like(value) else [value] * (value is not None)
            if field.name == "na_values":
                items = map(normalize_whitespace, items)
            object.__setattr__(self, field.name, tuple(items))

    @classmethod
    def from_kinds(
        cls, kinds: Mapping[str, ColumnKind], na_values: Sequence[Any]
    ) -> ColumnOverrides:
        """Return the overrides for which `resolve_kinds` returns `kinds`."""
        names = {
            option: [name for name in kinds if kinds[name] == kind]
            for option, kind in _OPTION_KINDS.items()
        }
        return cls(**names, na_values=na_values)

    def resolve_kinds(self, names: Sequence[str], context: ParseContext) -> dict[str, ColumnKind]:
        """Return the declared kind of each column, by its name in `names`."""
        kinds: dict[str, ColumnKind] = {}
        for option, kind in _OPTION_KINDS.items():
            for entry in getattr(self, option):
                is_position = isinstance(entry, Integral) and -len(names) <= int(entry) < len(names)
                if is_position and str(entry) not in names:
                    name = names[entry]
                else:
                    name = names[find_columns([entry], names, context)[0]]
                if kinds.setdefault(name, kind) != kind:
                    message = f'column "{name}" is declared as both {kinds[name]} and {kind}'
                    raise InputError(context.format_message(message))
        return kinds


@dataclass(frozen=True)
class TableSchema:
    """Converts a data frame or an array to float32 features, in the same way at every call.

    Attributes
    ----------
    columns : tuple of Column
        Every column, whether it is used or not.
    named : bool
        Whether columns are matched by name. Those of an array are matched by position.
    has_string_names : bool
        False if the training data frame had no name of type `str`.
    na_values : tuple of str
        The user's additional missing-value markers.

    Examples
    --------
    >>> frame = pd.DataFrame({"id": [1, 2], "size": ["1,5", "2"], "roof": ["tin", "tile"]})
    >>> schema = TableSchema.infer(frame)
    >>> schema.feature_names, schema.encode(frame).tolist()
    (['size', 'roof'], [[1.5, 1.0], [2.0, 0.0]])
    """

    columns: tuple[Column, ...]
    named: bool = True
    has_string_names: bool = True
    na_values: tuple[str, ...] = ()

    @classmethod
    def infer(
        cls,
        X: Any,
        file_schema: TableSchema | None = None,
        overrides: ColumnOverrides | None = None,
    ) -> TableSchema:
        """Learn a schema from the training rows `X`.

        Parameters
        ----------
        X : data frame or array-like of shape (n_rows, n_columns)
        file_schema : TableSchema, optional
            The schema of the file that `X` came from. Its types are kept, and only categories,
            date parts and offsets are learned from `X`.
        overrides : ColumnOverrides, optional
            Ignored with `file_schema`, to which they were already applied.
        """
        table, overrides = as_table(X), overrides or ColumnOverrides()
        check_column_count(table.shape[1], ParseContext())
        if 0 in table.shape:
            axis = "feature(s)" if len(table) else "sample(s)"
            raise InputError(
                f"Found 0 {axis} (shape={table.shape}) while a minimum of 1 is required."
            )
        if file_schema:
            parsed = file_schema.parse_table(table)
            columns = [column.fit(parsed[column.name]) for column in file_schema.used_columns]
            columns += [column for column in file_schema.columns if not column.is_used]
            schema = replace(file_schema, columns=tuple(columns))
        elif isinstance(table, pd.DataFrame):
            frame = table.set_axis(normalize_names(table.columns, ParseContext()), axis=1)
            schema, parsed = infer_schema(frame, ParseContext(), overrides)
            schema = replace(schema, has_string_names=contains_strings(table.columns))
        else:
            names = [f"x{position}" for position in range(table.shape[1])]
            if table.dtype.kind in "biuf" and overrides == ColumnOverrides():
                pairs = zip(names, table.T, strict=True)
                return cls(tuple(Column(name).fit_offset(x) for name, x in pairs), named=False)
            frame = pd.DataFrame(table, columns=names)
            schema, parsed = infer_schema(frame, ParseContext(), overrides, named=False)
        columns = [c.fit_offset(parsed[c.name]) if c.is_used else c for c in schema.columns]
        return replace(schema, columns=tuple(columns))

    @cached_property
    def used_columns(self) -> list[Column]:
        """The columns that a model reads, including text columns."""
        return [column for column in self.columns if column.is_used]

    @cached_property
    def feature_names(self) -> list[str]:
        """The name of each feature."""
        return [name for column in self.used_columns for name in column.feature_names]

    @cached_property
    def feature_columns(self) -> NDArray[np.intp]:
        """Each feature's index into `used_columns`."""
        feature_counts = [len(column.feature_names) for column in self.used_columns]
        return np.repeat(np.arange(len(feature_counts)), feature_counts)

    @cached_property
    def category_counts(self) -> NDArray[np.int64]:
        """Each feature's number of categories, which is 0 for a numeric feature."""
        counts = np.array([len(column.categories) for column in self.used_columns], np.int64)
        return counts[self.feature_columns]

    def describe(self) -> list[dict[str, str]]:
        """Return each column's `name` and `kind`, what it was `read_as`, and any `reason`."""
        return [column.describe() for column in self.columns]

    def encode(self, X: Any, context: ParseContext | None = None) -> NDArray[np.float32]:
        """Return C-ordered features of shape (n_rows, n_features), NaN where missing or unseen."""
        table = as_table(X)
        if isinstance(table, np.ndarray) and table.dtype.kind in "biuf" and self._is_numeric:
            positions = self.match_by_position(table.shape[1])
            is_complete = len(positions) == table.shape[1]
            return self._encode_numbers(table if is_complete else table[:, positions])
        if len(table) <= _MAX_SCALAR_ROWS and (features := self._encode_rows(table)) is not None:
            return features
        if isinstance(table, np.ndarray) and table.dtype == object and not self.na_values:
            return self._encode_objects(table, context)
        frame = self._select_columns(table, context)
        if self._is_numeric and all(dtype.kind in "biuf" for dtype in frame.dtypes):
            with suppress(InputError):  # an infinite value is reported below, with its column
                return self._encode_numbers(frame.to_numpy(np.float64, na_value=np.nan))
        context = self._extend_context(context, frame)
        features = np.empty((len(self.feature_names), len(frame)), np.float32)
        feature_rows = iter(features)
        for column, (_, values) in zip(self.used_columns, frame.items(), strict=True):
            for feature in column.encode_values(values, context):
                next(feature_rows)[:] = feature
        return np.ascontiguousarray(features.T)

    def read_text(self, X: Any) -> dict[str, NDArray[np.object_]]:
        """Return the strings of each text column by its name, with "" for a missing value."""
        if all(column.kind != ColumnKind.TEXT for column in self.used_columns):
            return {}
        table, context, texts = as_table(X), ParseContext(na_values=self.na_values), {}
        frame = pd.DataFrame(table) if isinstance(table, np.ndarray) else table
        for column, position in zip(self.used_columns, self._locate_columns(table), strict=True):
            if column.kind == ColumnKind.TEXT:
                strings = column.parse_values(frame.iloc[:, position], context).tolist()
                texts[column.name] = np.array([*map(_replace_missing_text, strings)], object)
        return texts

    def parse_table(self, X: Any, context: ParseContext | None = None) -> pd.DataFrame:
        """Return the used columns of `X`, under their training names and parsed as in training."""
        frame = self._select_columns(as_table(X), context)
        context = self._extend_context(context, frame)
        parsed = {c.name: c.parse_values(frame[c.name], context).array for c in self.used_columns}
        return pd.DataFrame(parsed, frame.index, copy=False)

    def select_identifiers(self, names: Iterable[str]) -> list[str]:
        """Return those of a table's `names` that are copied to its predictions."""
        columns = {normalize_spelling(column.name): column for column in self.columns}

        def is_identifier(name: str) -> bool:
            column = columns.get(normalize_spelling(name))
            if column and (column.is_used or column.kind == ColumnKind.IDENTIFIER):
                return column.is_key or not column.is_used
            # Only a first column without a name is a saved index; others are extra delimiters.
            is_padding = name.startswith("Unnamed: ") and name != "Unnamed: 0"
            return has_identifier_name(name) and not is_padding

        return list(filter(is_identifier, dict.fromkeys(names)))

    def matches_by_name(self, names: Sequence[Any]) -> bool:
        """Return whether a table with these `names` is matched by name, and not by position."""
        if not self.named or contains_strings(names) == self.has_string_names:
            return self.named
        # One side has integer labels, which may be those that pandas gives to an array.
        actual = list(map(normalize_whitespace, names))
        expected = {column.name for column in self.used_columns}
        if not self.has_string_names:
            return not expected.isdisjoint(actual)
        if not all(isinstance(name, Integral) for name in names):
            return True
        is_default = actual == list(map(str, range(len(actual))))
        return expected == set(actual) or (expected < set(actual) and not is_default)

    def _locate_columns(
        self, table: pd.DataFrame | NDArray, context: ParseContext | None = None
    ) -> list[int]:
        """Return the position in `table` of each used column."""
        if isinstance(table, np.ndarray):
            return self.match_by_position(table.shape[1])
        names = table.columns.tolist()
        cached_names, positions = self.__dict__.get("_last_match", (None, []))
        if names != cached_names:
            if self.matches_by_name(names):
                expected = [column.name for column in self.used_columns]
                positions = find_columns(expected, names, context or ParseContext())
            else:
                positions = self.match_by_position(len(names))
            self.__dict__["_last_match"] = (names, positions)
        return positions

    def match_by_position(self, width: int) -> list[int]:
        """Return the position of each used column among `width` columns without names."""
        if width == len(self.used_columns):
            return list(range(width))
        if width == len(self.columns):
            return [position for position, column in enumerate(self.columns) if column.is_used]
        expected = len(self.used_columns if self.named else self.columns)
        raise InputError(
            f"X has {width} features, but manyfit is expecting {expected} features as input"
        )

    def _select_columns(
        self, table: pd.DataFrame | NDArray, context: ParseContext | None
    ) -> pd.DataFrame:
        frame = pd.DataFrame(table).iloc[:, self._locate_columns(table, context)]
        return frame.set_axis([column.name for column in self.used_columns], axis=1)

    def _extend_context(self, context: ParseContext | None, frame: pd.DataFrame) -> ParseContext:
        context = replace(context or ParseContext(), na_values=self.na_values)
        date_names = [c.name for c in self.used_columns if c.kind == ColumnKind.DATE]
        if context.day_first is None and len(date_names) > 1:
            return add_date_order(context, frame[date_names])
        return context

    @cached_property
    def _is_numeric(self) -> bool:
        return not self.na_values and all(c.kind in _NUMERIC_KINDS for c in self.used_columns)

    @cached_property
    def _offsets(self) -> NDArray[np.float64] | None:
        offsets = np.array([column.offset for column in self.used_columns])
        return offsets if offsets.any() else None

    def _encode_numbers(self, numbers: NDArray) -> NDArray[np.float32]:
        centered = numbers if self._offsets is None else numbers - self._offsets
        with np.errstate(over="ignore"):
            features = np.require(centered, np.float32, ["C", "W"])
        if np.isinf(features).any():
            row, column = np.argwhere(np.isinf(features))[0]
            raise InputError(
                f"X[{row}, {column}] is infinity or too large for float32; "
                "use NaN for a missing value"
            )
        return features

    def _encode_objects(self, table: NDArray, context: ParseContext | None) -> NDArray[np.float32]:
        """Use pandas, which costs a millisecond for each column, only where a parser is needed."""
        positions, remaining = np.array(self._locate_columns(table)), []
        features = np.empty((len(table), len(self.feature_names)), np.float32)
        for index, column in enumerate(self.used_columns):
            if (feature := column.encode_objects(table[:, positions[index]].tolist())) is None:
                remaining.append(index)
            else:
                features[:, self.feature_columns.searchsorted(index)] = feature
        if remaining:
            schema = TableSchema(tuple(self.used_columns[i] for i in remaining), named=False)
            frame = pd.DataFrame(table[:, positions[remaining]])
            features[:, np.isin(self.feature_columns, remaining)] = schema.encode(frame, context)
        return features

    def _encode_rows(self, table: pd.DataFrame | NDArray) -> NDArray[np.float32] | None:
        """Encode value by value, or return None if a value needs the vectorized parser."""
        positions, features = self._locate_columns(table), []
        rows = table.to_numpy(object) if isinstance(table, pd.DataFrame) else table
        if rows.dtype.kind in "mM":
            return None
        na_values = (*self.na_values, *parse_na_numbers(self.na_values))
        for row in rows.tolist():
            for column, position in zip(self.used_columns, positions, strict=True):
                value = row[position]
                if na_values and isinstance(value, str | float | int):
                    value = value.strip() if isinstance(value, str) else value
                    value = None if value in na_values else value
                elif na_values and value is not None:
                    return None
                if (encoded := column.encode_scalar(value)) is None:
                    return None
                features += encoded
        return np.array(features, np.float32).reshape(len(table), len(self.feature_names))

    def __getstate__(self) -> dict[str, Any]:  # result cache keys must not depend on the caches
        return {field.name: getattr(self, field.name) for field in fields(self)}


def infer_schema(
    frame: pd.DataFrame,
    context: ParseContext,
    overrides: ColumnOverrides | None = None,
    *,
    fixed_columns: Mapping[str, Column] | None = None,
    named: bool = True,
    exclude_constants: bool = False,
    exclude_row_counters: bool = False,
) -> tuple[TableSchema, pd.DataFrame]:
    """Infer the schema of `frame`, and return it with the parsed values of its used columns.

    The types of `fixed_columns` are kept unless `overrides` contradicts them. Without `named`, the
    names are placeholders and no column is taken for an identifier.
    """
    overrides = overrides or ColumnOverrides()
    context = add_date_order(replace(context, na_values=tuple(overrides.na_values)), frame)
    declared_kinds = overrides.resolve_kinds(frame.columns.tolist(), context)
    columns, parsed_columns = [], {}
    for name, values in frame.items():
        column, kind = (fixed_columns or {}).get(name), declared_kinds.get(name)
        if kind and not (column and column.kind == kind):
            column, values = declare_column(values, kind, context)
        elif column is None:
            column, values = infer_column(values, context, detect_identifiers=named)
            if column.reason == ExclusionReason.UNSUPPORTED_TYPE and not named:
                raise TypeError(
                    f'column "{name}" contains lists or other objects, '
                    "but each argument must be a string or a number"
                )
            if column.is_used and exclude_constants and _is_constant(values):
                column = Column(name, ColumnKind.UNUSED, ExclusionReason.CONSTANT)
            elif column.is_used and exclude_row_counters and is_row_counter(values):
                column = Column(name, ColumnKind.IDENTIFIER, ExclusionReason.ROW_COUNTER)
        elif column.is_used:
            values = column.parse_values(values, context)
            column = replace(column, name=name).fit(values)
        columns.append(replace(column, name=name) if column.name != name else column)
        if column.is_used:
            parsed_columns[name] = values.array
    if not parsed_columns:
        reasons = "; ".join(f'"{column.name}": {column.reason}' for column in columns[:8])
        advice = f"({reasons}); declare one with --numeric, --categorical or --text"
        message = f"no column to learn from {advice if reasons else '(only the target)'}"
        raise InputError(context.format_message(message))
    schema = TableSchema(tuple(columns), named, na_values=context.na_values)
    return schema, pd.DataFrame(parsed_columns, frame.index, copy=False)


def contains_strings(names: Iterable[Any]) -> bool:
    """Return whether any of the column `names` is a `str`."""
    return any(isinstance(name, str) for name in names)


def _is_constant(values: pd.Series) -> bool:
    if values.dtype == np.float64:  # there is at least one number, and NaN differs from it
        return bool(np.ptp(values.to_numpy()) == 0)
    return len(values.unique()) == 1


def _replace_missing_text(text: Any) -> str:
    return text if isinstance(text, str) and text.strip().casefold() not in MISSING_MARKERS else ""
