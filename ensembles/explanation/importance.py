"""Permutation importance by input column (Breiman, 2001), for the bag and for each member."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.bagging.features.preprocessing import FeatureTable
from manyfit.explanation.columns import ColumnModel
from manyfit.explanation.paths import MAX_EXACT_STEPS, ColumnPaths, compute_increments
from manyfit.inputs.frames import as_labels
from manyfit.metrics import encode_targets
from manyfit.parallel import raise_if_cancelled

_MIN_ROWS, _MAX_ROWS, _MAX_REPEATS = 200, 4000, 5  # per column; a small table repeats its rows
_MIN_MEASURED_COLUMNS = 20
_MIN_SCREENING_PATHS = 16


@dataclass(frozen=True)
class ColumnImportance:
    """The increase in the MSE or Brier score when a column's values are permuted."""

    column: str
    importance: float
    standard_error: float  # from the sampling of rows
    member_spread: float  # the weighted standard deviation of the members' own importances
    is_screened_out: bool  # permuted together with other such columns, which share the result


@dataclass(frozen=True)
class PermutedRows:
    """Rows, and for each the row that supplies a permuted column."""

    features: FeatureTable
    donors: FeatureTable
    targets: NDArray
    weights: NDArray  # they sum to 1
    source_rows: NDArray  # the index of each row in X


def compute_permutation_importance(
    bag: Any, X: Any, y: Any, *, sample_weight: Any = None, max_predictions: int = 50_000
) -> list[ColumnImportance]:
    """Return the importance of each input column, largest first.

    Parameters
    ----------
    bag : BaggedRegressor or BaggedClassifier
        A fitted bag.
    X, y : data frame or array-like
        Rows that `bag` was not trained on, and their targets.
    sample_weight : array-like of shape (n_samples,), optional
        Row weights.
    max_predictions : int, default=50_000
        The approximate number of rows to predict. If that leaves fewer than 200 per column, the
        columns are first screened for their effect on the prediction.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from manyfit import BaggedRegressor
    >>> X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
    >>> bag = BaggedRegressor(Ridge()).fit(X[:100], X.b[:100])
    >>> [result.column for result in compute_permutation_importance(bag, X[100:], X.b[100:])]
    ['b', 'a']
    """
    model, features = ColumnModel.from_bag(bag), bag.preprocess_table(X)
    names = model.layout.names
    measured = np.arange(len(names))
    if len(names) > (limit := max(_MIN_MEASURED_COLUMNS, max_predictions // _MIN_ROWS)):
        effects = _screen_columns(model, features, max_predictions // 3)
        measured = np.argsort(-effects, kind="stable")[: max(_MIN_MEASURED_COLUMNS, limit // 2)]
        max_predictions -= max_predictions // 3
    row_count = np.clip(max_predictions // (len(measured) + 1), _MIN_ROWS, _MAX_ROWS)
    row_count = min(row_count, _MAX_REPEATS * len(features))
    targets = encode_targets(as_labels(y), getattr(bag, "classes_", None))
    rows = _sample_rows(features, targets, sample_weight, row_count)

    losses = _compute_losses(model, rows.features, rows.targets)
    is_different = model.layout.find_differences(rows.features, rows.donors)
    column_sets = [*measured[:, None], np.setdiff1d(np.arange(len(names)), measured)]
    results = []
    for columns in filter(len, column_sets):
        raise_if_cancelled()
        mask = np.isin(np.arange(len(names)), columns)
        increases = _compute_increases(model, rows, losses, is_different & mask) / len(columns)
        means = increases @ rows.weights
        deviations = np.bincount(rows.source_rows, rows.weights * (increases[0] - means[0]))
        values = means[0], np.linalg.norm(deviations), model.compute_member_spread(means[1:])
        importance, standard_error, spread = map(float, values)
        results += [
            ColumnImportance(names[column], importance, standard_error, spread, len(columns) > 1)
            for column in columns
        ]
    return sorted(results, key=lambda result: -result.importance)


def _sample_rows(
    features: FeatureTable, targets: NDArray, sample_weight: Any, row_count: int
) -> PermutedRows:
    """Draw a systematic sample that favors rare classes, with weights that correct for that."""
    random = np.random.default_rng(0)
    weights = np.ones(len(targets)) if sample_weight is None else np.asarray(sample_weight, float)
    boosts = np.ones(len(targets))
    if targets.shape[1] > 1:
        boosts = pd.Series(weights).groupby(targets.argmax(axis=1)).transform("sum").to_numpy()
        boosts = np.maximum(boosts, weights.mean()) ** -0.5

    def draw_rows(sizes: NDArray) -> NDArray:
        order = random.permutation(len(sizes))
        points = (np.arange(row_count) + 0.5) / row_count * sizes.sum()
        return order[sizes[order].cumsum().searchsorted(points)]

    rows, donors = draw_rows(weights * boosts), random.permutation(draw_rows(weights))
    row_weights = 1 / boosts[rows] / np.sum(1 / boosts[rows])
    return PermutedRows(
        features.take(rows), features.take(donors), targets[rows], row_weights, rows
    )


def _compute_increases(
    model: ColumnModel, rows: PermutedRows, losses: NDArray, mask: NDArray
) -> NDArray:
    """Return the increase in `losses` when the columns in `mask` come from the donors."""
    increases = np.zeros(losses.shape)
    if len(changed := np.flatnonzero(mask.any(axis=1))):
        donors, originals = rows.donors.take(changed), rows.features.take(changed)
        features = model.layout.merge_rows(mask[changed], donors, originals)
        new_losses = _compute_losses(model, features, rows.targets[changed])
        increases[:, changed] = new_losses - losses[:, changed]
    return increases


def _compute_losses(model: ColumnModel, features: FeatureTable, targets: NDArray) -> NDArray:
    """Return the squared errors of the bag and then of its members: (1 + members, rows)."""
    blocks = []
    for start in range(0, len(features), model.block_size):
        rows = slice(start, start + model.block_size)
        outputs = model.pool.predict_outputs(features.take(rows))
        outputs = np.concatenate([model.combine_members(outputs)[None], outputs])
        blocks.append(np.square(outputs - targets[rows]).sum(axis=2))
    return np.concatenate(blocks, axis=1)


def _screen_columns(model: ColumnModel, features: FeatureTable, max_predictions: int) -> NDArray:
    """Return each column's mean absolute effect along paths between random rows (Morris, 1991)."""
    column_count, random = len(model.layout.names), np.random.default_rng(0)
    path_count = max(_MIN_SCREENING_PATHS, max_predictions // min(column_count, MAX_EXACT_STEPS))
    starts, ends = map(features.take, random.integers(len(features), size=(2, path_count)))
    start_outputs, end_outputs = model.predict_outputs(starts), model.predict_outputs(ends)
    indices = np.abs(end_outputs - start_outputs).argmax(axis=1)
    orders = random.random((path_count, column_count)).argsort(axis=1)
    values = (outputs[np.arange(path_count), indices] for outputs in (start_outputs, end_outputs))
    increments = compute_increments(model, ColumnPaths(starts, ends, orders, indices, *values))
    return np.abs(increments).mean(axis=0)
