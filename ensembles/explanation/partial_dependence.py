"""Partial dependence (Friedman, 2001): the mean prediction when one column is set to a value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.errors import InputError, suggest_choice
from manyfit.explanation.columns import ColumnModel
from manyfit.explanation.segments import assign_quantile_bins, format_column_value
from manyfit.inputs.column import ColumnKind

GRID_SIZE = 10


@dataclass(frozen=True)
class PartialDependence:
    """The curve of one column, with one output for a value, or one for each class."""

    column: str
    values: list[float] | list[str]  # numbers, or the labels of categories and dates
    outputs: NDArray  # (values, outputs)
    member_spread: NDArray  # (values, outputs): of the members' curves, each centered on its mean


def compute_partial_dependence(
    bag: Any, X: Any, columns: Sequence[str], *, max_rows: int = 500
) -> list[PartialDependence]:
    """Return the partial dependence of `bag` on each of `columns`, over `max_rows` rows of `X`.

    The grid is at most 10 quantiles of a number, or the 10 most frequent categories. A date's
    points are the means over tenths of its values, which averages out hours and weekdays. Text
    columns, and columns without values, are skipped.
    """
    model, table = ColumnModel.from_bag(bag), bag.columns_.parse_table(X)
    features, random = bag.preprocess_table(X), np.random.default_rng(0)
    rows = features.take(random.permutation(len(table))[:max_rows])
    names, results = model.layout.names, []
    for name in columns:
        if name not in names:
            raise InputError(f'the model has no column "{name}"; {suggest_choice(name, names)}')
        kind = bag.columns_.used_columns[names.index(name)].kind
        values = table[name].reset_index(drop=True).dropna()
        if kind == ColumnKind.TEXT or values.empty:
            continue
        grid = _create_grid(values, kind)
        mask = np.tile(np.arange(len(names)) == names.index(name), (len(rows), 1))
        curves = []
        for candidates in grid.values():
            donors = features.take(np.resize(random.permutation(candidates), len(rows)))
            merged = model.layout.merge_rows(mask, donors, rows)
            curves.append(model.pool.predict_outputs(merged).mean(axis=1, dtype=np.float64))
        member_curves = np.stack(curves, axis=1)  # (members, values, outputs)
        spread = model.compute_member_spread(member_curves - member_curves.mean(1, keepdims=True))
        results.append(
            PartialDependence(name, list(grid), model.combine_members(member_curves), spread)
        )
    return results


def _create_grid(values: pd.Series, kind: str) -> dict[Any, NDArray]:
    """Return each grid point, with the indices of the rows whose features represent it."""
    if kind == ColumnKind.DATE:
        groups = values.groupby(assign_quantile_bins(values, GRID_SIZE))
        return {
            format_column_value(group.quantile(0.5, "lower")): group.index.to_numpy()
            for _, group in groups
        }
    if kind != ColumnKind.NUMBER:
        counts = values.value_counts()[:GRID_SIZE]
        return {
            format_column_value(value, kind): values.index[values == value].to_numpy()
            for value in counts.index[counts > 0]
        }
    points = np.unique(values)
    if len(points) > GRID_SIZE:
        points = np.unique(np.quantile(values, np.linspace(0.02, 0.98, GRID_SIZE), method="lower"))
    return {float(point): values.index[values == point].to_numpy() for point in points}
