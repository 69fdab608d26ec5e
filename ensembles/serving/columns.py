"""Reading JSON objects as the columns of a `TableSchema`."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.drift.profile import ObservedValues, observe_values
from manyfit.errors import InputError
from manyfit.inputs.column import Column, ColumnKind
from manyfit.inputs.column_names import find_columns
from manyfit.inputs.parse_context import ParseContext
from manyfit.inputs.schema import TableSchema
from manyfit.serving.request import (
    JsonSchema,
    Row,
    format_location,
    get_field_values,
)

_NUMERIC_TYPES = frozenset({int, float, NoneType})
_MAX_EXAMPLES = 10
_JSON_TYPES = {ColumnKind.NUMBER: "number", ColumnKind.BOOLEAN: "boolean"}


@dataclass(frozen=True)
class RequestContext(ParseContext):
    """Names a value by its path in the request, and rejects every invalid one."""

    parents: tuple[str, ...] = ()  # the path from `rows[i]` to the object that has the columns

    def describe_first(self, values: pd.Series, mask: NDArray[np.bool_]) -> str:
        index = int(mask.argmax())
        location = format_location("rows", index, *self.parents, str(values.name))
        return f'{location}: "{str(values.iloc[index])[:60]}"'

    def check_invalid(self, values: pd.Series, is_invalid: NDArray, expected: str) -> None:
        if is_invalid.any():
            problem = f"{self.describe_first(values, is_invalid)} is not {expected}"
            raise InputError(f"{problem}; send null for a missing value")


class ColumnReader:
    """Extracts the columns `names` from rows. Keys are matched as the header of a file is."""

    def __init__(self, names: Sequence[str], *parents: str) -> None:
        self.names, self.context = list(names), RequestContext(parents=parents)
        self._match_keys = lru_cache(maxsize=4)(self._find_keys)

    def match_keys(self, row: Row) -> list[str]:
        """Return the key in `row` of each column."""
        is_exact = all(map(row.__contains__, self.names))
        return self.names if is_exact else self._match_keys(tuple(row))

    def read_columns(self, rows: list[Row]) -> list[list[Any]]:
        """Return the values of each column."""
        parents = self.context.parents
        return [get_field_values(rows, key, *parents) for key in self.match_keys(rows[0])]

    def create_frame(self, columns: Sequence[Sequence[Any]]) -> pd.DataFrame:
        """Return `columns` as a data frame, with their JSON types."""
        pairs, parents = zip(self.names, columns, strict=True), self.context.parents
        arrays = {name: _create_array(values, *parents, name) for name, values in pairs}
        return pd.DataFrame(arrays, copy=False)

    def _find_keys(self, keys: tuple[str, ...]) -> list[str]:
        context = ParseContext(format_location("rows", 0, *self.context.parents))
        return [keys[position] for position in find_columns(self.names, keys, context)]


def validate_columns(schema: TableSchema, columns: Sequence[list[Any]]) -> list[ObservedValues]:
    """Raise `InputError` for an invalid value, or return what the drift test counts.

    JSON numbers and known categories are handled without pandas, whose overhead for each column
    would exceed the cost of the prediction.
    """
    context, observed = RequestContext(na_values=schema.na_values), []
    for column, values in zip(schema.used_columns, columns, strict=True):
        if schema.na_values or (result := _observe_plain_values(column, values)) is None:
            series = pd.Series(_create_array(values, column.name), name=column.name)
            result = observe_values(column, column.parse_values(series, context))
        observed.append(result)
    return observed


def _observe_plain_values(column: Column, values: list[Any]) -> ObservedValues | None:
    """Return `observe_values` of `values`, or None if they need the parser."""
    if column.kind == ColumnKind.CATEGORY and set(map(type, values)) <= {str, NoneType}:
        counts = Counter(values)
        del counts[None]
        return None if counts.keys() - column.categories else counts
    return column.cast_numbers(values)


def _create_array(values: Sequence[Any], *path: str) -> NDArray:
    """Return the values of the field at `path` in each row, as float64 or else as objects."""
    types = set(map(type, values))
    if list in types or dict in types:
        index = next(i for i, value in enumerate(values) if isinstance(value, list | dict))
        location = format_location("rows", index, *path)
        raise InputError(f"{location}: expected a number, a string, a boolean or null")
    if types <= _NUMERIC_TYPES:
        with suppress(OverflowError):
            numbers = np.array(values, np.float64)
            if int not in types or not (np.abs(numbers) >= 2**53).any():  # else codes collide
                return numbers
        values = [str(value) if isinstance(value, int) else value for value in values]
    return np.array(values, object)


def create_columns_schema(columns: Sequence[Column]) -> JsonSchema:
    """Return the JSON Schema of an object with a value, or null, for each of `columns`."""
    properties = {}
    for column in columns:
        schema: JsonSchema = {"type": [_JSON_TYPES.get(column.kind, "string"), "null"]}
        schema["description"] = column.describe()["read_as"]
        if column.categories:  # not an enum: an unseen category is valid, and counts as missing
            schema["examples"] = list(column.categories[:_MAX_EXAMPLES])
        properties[column.name] = schema
    return {"type": "object", "properties": properties, "required": list(properties)}
