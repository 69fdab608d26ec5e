"""Growing one extremely randomized tree, with 16 candidate splits in the lanes of a vector.

A candidate is a column, a random sign and a random threshold. It *selects* the rows for which
sign * value > threshold. Missing values are never selected, so the sign decides their side.

Each row adds its value to one output: a regression target to output 0, or 1 to its class. The
reduction of the outputs' squared error is therefore also that of the Gini impurity.
"""

import math

import numpy as np
from numpy.typing import NDArray

from manyfit.bagging.families.tree_ensemble import DecisionTree
from manyfit.jit import compile_inline, compile_kernel
from manyfit.simd.vectors import (
    LANE_COUNT,
    Vector,
    broadcast_scalar,
    extract_lane,
    load_vector,
    select_greater,
    store_vector,
)

_MAX_COLUMNS = 256  # of one tree
_MAX_CANDIDATE_BLOCKS = 4  # of one split, each of `LANE_COUNT` columns
_UNIFORM_COUNT = 2**12
_MAX_FLOAT = np.float32(3e38)
_MIN_SIDE_FRACTION = np.float32(1e-6)  # of a node's weight; less is rounding error
_FALLBACK_FACTOR = np.float32(1e-12)  # on the gain of a column that was not drawn
_SPLIT = np.dtype([("column", "i4"), ("sign", "f4"), ("threshold", "f4"), ("children", "i4", 2)])


def grow_tree(
    X: NDArray[np.float32],
    outputs: NDArray,
    values: NDArray,
    weights: NDArray,
    min_split_rows: int,
    random: np.random.Generator,
) -> DecisionTree:
    """Return a tree whose leaves hold the weighted mean of `values` for each of `outputs`.

    About half of the columns of `X`, and at most 64, compete for each split.
    """
    columns = random.permutation(X.shape[1])[:_MAX_COLUMNS]
    block_count = math.ceil(len(columns) / LANE_COUNT)
    candidate_blocks = min(block_count, _MAX_CANDIDATE_BLOCKS)
    draw_probability = (len(columns) // 2 + 1) / len(columns) * block_count / candidate_blocks
    blocks = np.zeros((len(X), block_count * LANE_COUNT), np.float32)
    blocks[:, : len(columns)] = X.take(columns, axis=1)
    splits, leaves = np.empty(len(X), _SPLIT), np.empty(len(X), np.int64)
    split_count = _split_nodes(
        blocks,
        (outputs.astype(np.uint32), values.astype(np.float32), weights.astype(np.float32)),
        (min_split_rows, candidate_blocks, np.float32(draw_probability)),
        random.random(_UNIFORM_COUNT + 3 * LANE_COUNT, np.float32),
        random.integers(_UNIFORM_COUNT, size=2 * len(X) + block_count),
        splits,
        leaves,
    )
    splits, output_count = splits[:split_count], int(outputs.max()) + 1
    cells, cell_indices = np.unique(leaves * output_count + outputs, return_inverse=True)
    cell_leaves, cell_outputs = np.divmod(cells, output_count)
    means = np.bincount(cell_indices, weights * values) / np.bincount(leaves, weights)[cell_leaves]
    is_negated, thresholds, children = splits["sign"] < 0, splits["threshold"], splits["children"]
    return DecisionTree(
        columns[splits["column"]],
        np.where(is_negated, np.nextafter(-thresholds, -np.inf), thresholds),
        is_negated,
        np.where(is_negated[:, None], children[:, ::-1], children),
        np.bincount(cell_leaves),
        cell_outputs,
        means,
    )


@compile_kernel
def _split_nodes(
    X: NDArray,
    targets: tuple[NDArray, NDArray, NDArray],
    settings: tuple[int, int, float],
    uniforms: NDArray,
    draws: NDArray,
    splits: NDArray,
    leaves: NDArray,
) -> int:
    """Fill `splits` and each row's leaf, depth first, and return the number of splits.

    Child 1 of a split has its selected rows. `draws` are random offsets into `uniforms`.
    """
    outputs, values, weights = targets
    min_split_rows, candidate_blocks, draw_probability = settings
    block_count, output_count = X.shape[1] // LANE_COUNT, outputs.max() + 1
    rows = np.arange(len(X))
    totals = np.zeros(output_count, np.float32)
    sums = np.zeros(output_count * LANE_COUNT, np.float32)
    stack, split_count, leaf_count = [(0, len(X), -1, 0)], 0, 0
    while stack:
        start, stop, parent, side = stack.pop()
        node_rows, is_pure, total_weight = rows[start:stop], True, np.float32(0)
        totals[:] = 0
        for row in node_rows:
            totals[outputs[row]] += weights[row] * values[row]
            total_weight += weights[row]
            is_pure &= outputs[row] == outputs[rows[start]] and values[row] == values[rows[start]]

        best_gain, split, middle = np.float32(0), splits[split_count], start
        node_draws = draws[split_count + leaf_count :]
        for attempt in range(0 if is_pure or stop - start < min_split_rows else block_count):
            if attempt >= candidate_blocks and best_gain > 0:
                break
            column = (node_draws[0] + attempt) % block_count * LANE_COUNT
            offset = node_draws[attempt]
            signs, thresholds = _draw_candidates(X, column, node_rows, uniforms, offset)
            gains = _compute_gains(
                X, column, node_rows, targets, signs, thresholds, totals, total_weight, sums
            )
            for lane in range(LANE_COUNT):
                is_drawn = uniforms[offset + 2 * LANE_COUNT + lane] < draw_probability
                gain = extract_lane(gains, lane) * (np.float32(1) if is_drawn else _FALLBACK_FACTOR)
                if gain > best_gain:
                    best_gain, split.column = gain, column + lane
                    split.sign = extract_lane(signs, lane)
                    split.threshold = extract_lane(thresholds, lane)
        for position in range(start, stop if best_gain > 0 else start):
            row = rows[position]
            rows[position], rows[middle] = rows[middle], row
            middle += not split.sign * X[row, split.column] > split.threshold

        is_split = start < middle < stop
        if parent >= 0:
            splits[parent].children[side] = split_count if is_split else ~leaf_count
        if is_split:
            stack.append((start, middle, split_count, 0))
            stack.append((middle, stop, split_count, 1))
            split_count += 1
        else:
            for row in node_rows:
                leaves[row] = leaf_count
            leaf_count += 1
    return split_count


@compile_inline
def _draw_candidates(
    X: NDArray, column: int, rows: NDArray, uniforms: NDArray, offset: int
) -> tuple[Vector, Vector]:
    """Return a sign and a threshold within the range of `rows`, for 16 columns from `column`."""
    unit, half = broadcast_scalar(np.float32(1)), broadcast_scalar(np.float32(0.5))
    signs = select_greater(
        load_vector(uniforms, offset), half, unit, broadcast_scalar(np.float32(-1))
    )
    minimum, lowest = broadcast_scalar(_MAX_FLOAT), broadcast_scalar(-_MAX_FLOAT)
    maximum = lowest
    for row in rows:
        signed = signs * load_vector(X, row * X.shape[1] + column)
        minimum = select_greater(minimum, signed, signed, minimum)
        maximum = select_greater(signed, maximum, signed, maximum)
    fractions = load_vector(uniforms, offset + LANE_COUNT)
    thresholds = minimum * (unit - fractions) + maximum * fractions
    # A constant column can still separate its missing values.
    return signs, select_greater(maximum, minimum, thresholds, lowest)


@compile_inline
def _compute_gains(
    X: NDArray,
    column: int,
    rows: NDArray,
    targets: tuple[NDArray, NDArray, NDArray],
    signs: Vector,
    thresholds: Vector,
    totals: NDArray,
    total_weight: float,
    sums: NDArray,
) -> Vector:
    """Return each candidate's reduction of the squared error, divided by `total_weight`."""
    outputs, values, weights = targets
    selected_weight = squares = zero = broadcast_scalar(np.float32(0))
    for row in rows:
        signed = signs * load_vector(X, row * X.shape[1] + column)
        weight = select_greater(signed, thresholds, broadcast_scalar(weights[row]), zero)
        offset = outputs[row] * LANE_COUNT
        store_vector(
            sums, offset, load_vector(sums, offset) + weight * broadcast_scalar(values[row])
        )
        selected_weight = selected_weight + weight
    for output in range(len(totals)):
        expected = selected_weight * broadcast_scalar(totals[output] / total_weight)
        excess = load_vector(sums, output * LANE_COUNT) - expected
        squares = squares + excess * excess
        store_vector(sums, output * LANE_COUNT, zero)
    other_weight = broadcast_scalar(total_weight) - selected_weight
    smaller_weight = select_greater(other_weight, selected_weight, selected_weight, other_weight)
    min_weight = broadcast_scalar(_MIN_SIDE_FRACTION * total_weight)
    return select_greater(
        smaller_weight, min_weight, squares / (selected_weight * other_weight), zero
    )
