"""The graph's inputs, and the encodings between them and the members."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from manyfit.bagging.features.one_hot import OneHotEncoding
from manyfit.bagging.features.target_encoding import TargetEncoding
from manyfit.bagging.trend import TimeTrend
from manyfit.export.booleans import export_booleans
from manyfit.export.categories import export_categories
from manyfit.export.dates import export_dates
from manyfit.export.graph import GraphBuilder, Tensor, concatenate_columns
from manyfit.export.patterns import join_patterns
from manyfit.inputs.column import Column, ColumnKind
from manyfit.inputs.numbers import FLOAT32_MAX
from manyfit.inputs.parse_context import parse_na_numbers
from manyfit.inputs.schema import TableSchema


@dataclass(frozen=True)
class ColumnExporter:
    """The input type of a kind of column, and the function that returns its float64 features."""

    input_dtype: DTypeLike
    export_features: Callable[[Tensor, Column], list[Tensor]]


def _export_numbers(numbers: Tensor, column: Column) -> list[Tensor]:
    return [numbers.replace_where(abs(numbers) > FLOAT32_MAX, np.nan)]


COLUMN_EXPORTERS = {
    ColumnKind.NUMBER: ColumnExporter(np.float64, _export_numbers),
    ColumnKind.BOOLEAN: ColumnExporter(object, export_booleans),
    ColumnKind.CATEGORY: ColumnExporter(object, export_categories),
    ColumnKind.DATE: ColumnExporter(object, export_dates),
}


def export_schema(graph: GraphBuilder, schema: TableSchema) -> Tensor:
    """Declare an input for each used column, and return `schema.encode` of those inputs."""
    features = []
    for column in schema.used_columns:
        exporter = COLUMN_EXPORTERS[column.kind]
        values = _mask_na_values(graph.add_input(column.name, exporter.input_dtype), schema)
        first, *others = exporter.export_features(values, column)
        features += [first - column.offset if column.offset else first, *others]
    return concatenate_columns(features).cast_to(np.float32)


def export_trend(features: Tensor, trend: TimeTrend, feature_count: int) -> tuple[Tensor, Tensor]:
    """Return `trend.clip_times` of `features`, and `trend.compute_offsets` of shape (N, 1)."""
    times = features.take([trend.feature], axis=1)
    # Clip is not defined for NaN.
    clipped = times.replace_where(times < trend.start, trend.start).replace_where(
        times > trend.stop, trend.stop
    )
    order = np.arange(feature_count)
    order[trend.feature] = feature_count
    elapsed = (times.cast_to(np.float64) - trend.stop).replace_where(times.is_nan(), 0)
    return concatenate_columns([features, clipped]).take(order, axis=1), trend.slope * elapsed


def export_target_encoding(features: Tensor, encoding: TargetEncoding) -> Tensor:
    """Return `encoding.transform` of `features`, for an encoding without text."""
    blocks = [features]
    for feature, table in encoding.category_tables.items():
        codes = features.take(feature, axis=1)
        rows = codes.replace_where(codes.is_nan(), len(table) - 1).cast_to(np.int64)
        blocks.append(features.convert_operand(table).take(rows, axis=0))
    return concatenate_columns(blocks)


def export_one_hot_encoding(features: Tensor, encoding: OneHotEncoding) -> Tensor:
    """Return `encoding.transform` of `features`, in their dtype."""
    sources, codes = encoding.output_features
    numeric, categorical = np.split(sources, [len(sources) - len(codes)])
    blocks = []
    if len(numeric):
        numbers = features.take(numeric, axis=1)
        blocks.append(numbers.replace_where(numbers.is_nan(), encoding.fill_values[numeric]))
    if len(categorical):
        blocks.append(features.take(categorical, axis=1).is_equal(codes).cast_to(features.dtype))
    return concatenate_columns(blocks)


def _mask_na_values(values: Tensor, schema: TableSchema) -> Tensor:
    if values.dtype != object:
        for number in parse_na_numbers(schema.na_values):
            values = values.replace_where(values.is_equal(number), np.nan)
    elif schema.na_values:
        values = values.replace_where(
            values.matches_pattern(join_patterns(map(re.escape, schema.na_values))), ""
        )
    return values
