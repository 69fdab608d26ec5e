"""Changing one row into another a column at a time, and recording each change in the output."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from manyfit.bagging.features.preprocessing import FeatureTable
from manyfit.explanation.columns import ColumnModel
from manyfit.parallel import raise_if_cancelled

MAX_EXACT_STEPS = 128
_INITIAL_SEGMENT_COUNT, _SPLITS_PER_ROUND = 64, 16


@dataclass(frozen=True)
class ColumnPaths:
    """Paths from the rows of `starts` to the rows of `ends`. Arrays have one entry per path."""

    starts: FeatureTable
    ends: FeatureTable
    orders: NDArray  # (paths, columns): the order in which the columns change
    output_indices: NDArray  # the output that is recorded
    start_values: NDArray
    end_values: NDArray


def compute_increments(model: ColumnModel, paths: ColumnPaths) -> NDArray:
    """Return the change in the output at each column's step, of shape (paths, columns).

    A column that is equal at both ends takes no step. A path of more than `MAX_EXACT_STEPS` steps
    is evaluated at 64 points, and the segments with the largest changes are bisected repeatedly;
    the columns of a remaining segment share its change equally. This finds k relevant columns
    among d in O(k log d) predictions. A path's increments always sum to `end - start`.
    """
    is_different = model.layout.find_differences(paths.starts, paths.ends)
    steps = np.empty(is_different.shape, np.int32)  # from 1
    ordered_steps = np.take_along_axis(is_different, paths.orders, 1).cumsum(axis=1)
    np.put_along_axis(steps, paths.orders, ordered_steps, 1)
    lengths = ordered_steps[:, -1]
    values = np.full((len(steps), lengths.max() + 1), np.nan)
    values[np.arange(len(steps)), lengths] = paths.end_values
    values[:, 0] = paths.start_values

    if lengths.max() <= MAX_EXACT_STEPS:
        is_pending = np.isnan(values) & (np.arange(values.shape[1]) < lengths[:, None])
        _evaluate_steps(model, paths, steps, np.nonzero(is_pending), values)
    else:
        _evaluate_by_bisection(model, paths, steps, lengths, values)
    increments = np.take_along_axis(np.diff(values, prepend=0), steps, 1)
    return np.where(is_different, increments, 0)


def _evaluate_by_bisection(
    model: ColumnModel, paths: ColumnPaths, steps: NDArray, lengths: NDArray, values: NDArray
) -> None:
    """Fill `values`, by interpolation where a step is not evaluated."""
    pending = [_list_initial_steps(length) for length in lengths.tolist()]
    for _ in range(1 + int((lengths.max() - 1) // _INITIAL_SEGMENT_COUNT).bit_length()):
        path_indices = np.repeat(np.arange(len(pending)), [*map(len, pending)])
        _evaluate_steps(model, paths, steps, (path_indices, np.concatenate(pending)), values)
        pending = [*map(_list_midpoints, values)]
    for path_values in values:
        evaluated_steps = np.flatnonzero(~np.isnan(path_values))
        path_values[:] = np.interp(
            np.arange(len(path_values)), evaluated_steps, path_values[evaluated_steps]
        )


def _list_initial_steps(length: int) -> NDArray:
    if length <= MAX_EXACT_STEPS:
        return np.arange(1, length)
    return np.arange(1, _INITIAL_SEGMENT_COUNT) * length // _INITIAL_SEGMENT_COUNT


def _list_midpoints(values: NDArray) -> NDArray:
    """Return the midpoints of the unevaluated segments over which `values` changes most."""
    evaluated_steps = np.flatnonzero(~np.isnan(values))
    changes = np.abs(np.diff(values[evaluated_steps])) * (np.diff(evaluated_steps) > 1)
    segments = np.argsort(-changes, kind="stable")[:_SPLITS_PER_ROUND]
    segments = segments[changes[segments] > 0]
    return (evaluated_steps[segments] + evaluated_steps[segments + 1]) // 2


def _evaluate_steps(
    model: ColumnModel,
    paths: ColumnPaths,
    steps: NDArray,
    pending: tuple[NDArray, ...],
    values: NDArray,
) -> None:
    """Set `values[path, step]` for the path indices and steps in `pending`."""
    for start in range(0, len(pending[0]), model.block_size):
        raise_if_cancelled()
        path, step = (array[start : start + model.block_size] for array in pending)
        mask = steps[path] <= step[:, None]
        features = model.layout.merge_rows(mask, paths.ends.take(path), paths.starts.take(path))
        outputs = model.predict_outputs(features)
        values[path, step] = outputs[np.arange(len(path)), paths.output_indices[path]]
