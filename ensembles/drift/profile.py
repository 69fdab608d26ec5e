"""A summary of the training columns that is stored in the model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.inputs.column import Column, ColumnKind
from manyfit.inputs.frames import as_table
from manyfit.inputs.parse_context import ParseContext
from manyfit.inputs.schema import TableSchema
from manyfit.inputs.strings import convert_to_plain_text

# Numbers, with NaN if missing; the count of each category; or else the count of present values.
type ObservedValues = NDArray[np.float64] | Mapping[str, int] | int

# The positions in a column's counts. The rest describe the distribution of the present values.
MISSING_INDEX, UNSEEN_INDEX, DISTRIBUTION_INDEX = 0, 1, 2

_QUANTILE_LEVELS = np.array([0, 1, 5, *range(10, 100, 10), 95, 99, 100]) / 100
_MAX_CATEGORIES = 30
_MAX_ROWS = 20_000


@dataclass(frozen=True)
class ColumnDistribution:
    """The number of training rows that satisfy each of a few conditions on one column.

    Dates and text have only a missing count: dates advance by their nature.

    Attributes
    ----------
    thresholds : ndarray
        The distinct quantiles of a numeric column.
    categories : tuple of str
        The most frequent values of a categorical column.
    counts : ndarray of shape (2 + 2 * len(thresholds) + len(categories),)
        Missing values; unseen categories; values below each threshold; values above each
        threshold; and values equal to each category.
    """

    thresholds: NDArray[np.float64]
    categories: tuple[str, ...]
    counts: NDArray[np.int64]

    @classmethod
    def fit(cls, column: Column, values: ObservedValues, row_count: int) -> Self:
        """Summarize the training `values` of `column`."""
        distribution, singleton_count = cls(np.empty(0), (), np.empty(0, np.int64)), 0
        if isinstance(values, Mapping):
            frequent = [category for category in column.categories if category in values]
            frequent.sort(key=values.__getitem__, reverse=True)
            distribution = replace(distribution, categories=tuple(frequent[:_MAX_CATEGORIES]))
            singleton_count = sum(values[category] == 1 for category in frequent)
        elif not isinstance(values, int) and len(numbers := _sort_present(values)):
            quantiles = numbers[(_QUANTILE_LEVELS * (len(numbers) - 1)).astype(np.intp)]
            distribution = replace(distribution, thresholds=np.unique(quantiles))
        counts, _ = distribution.count_values(column, values, row_count)
        # Good-Turing: a new sample has about as many unseen values as this one has singletons.
        counts[UNSEEN_INDEX] += singleton_count
        return replace(distribution, counts=counts)

    def count_values(
        self, column: Column, values: ObservedValues, row_count: int
    ) -> tuple[NDArray, dict[str, int]]:
        """Return the `counts` of `values`, and the count of each unseen category."""
        if isinstance(values, int):
            return np.array([row_count - values, 0]), {}
        if isinstance(values, Mapping):
            unseen = {name: values[name] for name in sorted(values.keys() - column.categories)}
            counts = [row_count - sum(values.values()), sum(unseen.values())]
            return np.array(counts + [values.get(name, 0) for name in self.categories]), unseen
        numbers = _sort_present(values)
        below = numbers.searchsorted(self.thresholds, "left")
        above = len(numbers) - numbers.searchsorted(self.thresholds, "right")
        return np.concatenate([[row_count - len(numbers), 0], below, above]), {}

    def describe_condition(self, index: int) -> str:
        """Return the condition of `counts[index]`, from `DISTRIBUTION_INDEX` on."""
        if self.categories:
            return f'"{self.categories[index - DISTRIBUTION_INDEX]}"'
        is_above, position = divmod(index - DISTRIBUTION_INDEX, len(self.thresholds))
        return f"{'above' if is_above else 'below'} {self.thresholds[position]:.10g}"


@dataclass(frozen=True)
class DataProfile:
    """The distribution of each column that a model reads. Its size is independent of the rows.

    Attributes
    ----------
    row_count : int
        The number of rows that were counted: all of them, or a random sample.
    columns : tuple of ColumnDistribution
        One for each of the schema's `used_columns`.
    """

    row_count: int
    columns: tuple[ColumnDistribution, ...]

    @classmethod
    def fit(cls, schema: TableSchema, X: Any) -> Self:
        """Summarize the training rows `X`, from which `schema` was inferred."""
        table = as_table(X)
        if len(table) > _MAX_ROWS:
            rows = np.sort(np.random.default_rng(0).choice(len(table), _MAX_ROWS, replace=False))
            table = table.take(rows, axis=0)
        pairs = zip(schema.used_columns, _observe_table(schema, table), strict=True)
        return cls(len(table), tuple(ColumnDistribution.fit(*pair, len(table)) for pair in pairs))


def observe_values(column: Column, values: pd.Series) -> ObservedValues:
    """Reduce the parsed `values` of `column` to what a `ColumnDistribution` counts."""
    match column.kind:
        case ColumnKind.CATEGORY:
            codes = values.array.codes.astype(np.intp) + 1  # the code of null is -1
            pairs = zip(values.array.categories, np.bincount(codes)[1:].tolist(), strict=False)
            return {category: count for category, count in pairs if count}
        case ColumnKind.TEXT:
            return int((convert_to_plain_text(values) != "").sum())
        case ColumnKind.DATE:
            return int(values.count())
    return values.to_numpy(np.float64)


def _observe_table(schema: TableSchema, table: pd.DataFrame | NDArray) -> Iterable[ObservedValues]:
    is_plain = not schema.na_values and all(c.kind == ColumnKind.NUMBER for c in schema.columns)
    if is_plain and isinstance(table, np.ndarray) and table.dtype.kind in "iuf":
        return (values.astype(np.float64) for values in table.T)  # much faster than pandas
    # Invalid values were reported when the schema was inferred.
    parsed = schema.parse_table(table, ParseContext(warn=lambda message: None))
    return (observe_values(column, parsed[column.name]) for column in schema.used_columns)


def _sort_present(numbers: NDArray) -> NDArray[np.float64]:
    numbers = np.sort(numbers)
    return numbers[: numbers.searchsorted(np.nan)]
