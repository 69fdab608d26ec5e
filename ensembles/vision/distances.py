"""Distances between image descriptors. They accept quantized and floating-point rows."""

from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.jit import compile_kernel
from manyfit.neural_network.arithmetic import transpose_matrix
from manyfit.parallel import raise_if_cancelled
from manyfit.simd.memory import as_read_only, get_pointer
from manyfit.simd.vectors import prefer_512_bit_vectors
from manyfit.vision.matrices import (
    allocate_scratch,
    get_matrix,
    multiply_padded,
    pad_columns,
    pad_to_vectors,
)

QUANTIZATION_SCALE = 127  # the int8 value that represents 1 in a point set
_TILE_SIZE = 64  # images
_BLOCK_DEPTH = 128  # features: a tile of that many fits in the L1 cache
_EXACT_DEPTH = 1024  # 1024 * 127^2 < 2^24, so float32 sums that many products of bytes exactly
_BLOCK_SIZE = 384  # images: their products, and a block of their features, fit in the L2 cache


@dataclass(frozen=True)
class CosineDistance:
    """1 - x.y / (|x| |y|): half the squared Euclidean distance between L2-normalized rows."""

    linear: bool
    name: ClassVar[str] = "cosine"
    is_expensive: ClassVar[bool] = True

    def compute_pairwise(self, X: NDArray, Y: NDArray) -> NDArray[np.float32]:
        _check_widths(X, Y, X.shape[1])
        dtype = np.int8 if X.dtype == Y.dtype == np.int8 else np.float32
        X, Y = (as_read_only(np.ascontiguousarray(rows, dtype)) for rows in (X, Y))
        distances = np.empty((len(X), len(Y)), np.float32)
        for rows, columns in product(*(_make_slices(len(Z), _BLOCK_SIZE) for Z in (X, Y))):
            raise_if_cancelled()
            distances[rows, columns] = _compute_cosine_distances(X[rows], Y[columns])
        return distances


@dataclass(frozen=True)
class MatchingDistance:
    """The mean cost of each point's best match in the other image, taken in both directions.

    A row holds one point from each cell of a square grid. Matching point a in cell p with point b
    in cell q costs sqrt(|a - b|^2 + distortion |p - q|^2), if |p - q| is at most `radius` cells.
    """

    grid: int
    radius: float
    distortion: float
    linear: ClassVar[bool] = False
    is_expensive: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return "point matching with distortion" if self.distortion else "point matching"

    def compute_pairwise(self, X: NDArray, Y: NDArray) -> NDArray[np.float32]:
        points = self.grid**2
        _check_widths(X, Y, X.shape[1] // points * points)
        cells = np.indices((self.grid, self.grid)).reshape(2, -1, 1)
        squared_shifts = np.square(cells - cells.transpose(0, 2, 1)).sum(axis=0)
        penalties = np.where(
            squared_shifts <= self.radius**2, self.distortion * squared_shifts, -1
        ).astype(np.float32)
        distances = np.empty((len(X), len(Y)), np.float32)
        right_tiles = [
            (tile, _augment_points(Y[tile], points, left=False))
            for tile in _make_slices(len(Y), _TILE_SIZE)
        ]
        for row_slice in _make_slices(len(X), _TILE_SIZE):
            left = _augment_points(X[row_slice], points, left=True)
            for column_slice, right in right_tiles:
                tile = distances[row_slice, column_slice]
                if X is Y and column_slice.start < row_slice.start:
                    tile[:] = distances[column_slice, row_slice].T
                else:
                    raise_if_cancelled()
                    tile[:] = _match_tiles(left, right, penalties)[:, : tile.shape[1]]
        return distances


def _check_widths(X: NDArray, Y: NDArray, width: int) -> None:
    if not X.shape[1:] == Y.shape[1:] == (width,):
        raise InputError(
            f"rows shaped {X.shape} and {Y.shape} were not produced by this descriptor"
        )


def _make_slices(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


@compile_kernel
def _compute_cosine_distances(X: NDArray, Y: NDArray) -> NDArray[np.float32]:
    row_count, column_count, width = len(X), len(Y), pad_to_vectors(len(Y))
    products, totals = allocate_scratch(row_count * width), np.zeros(row_count * width)
    left, right = allocate_scratch(row_count * _BLOCK_DEPTH), allocate_scratch(width * _BLOCK_DEPTH)
    panel = allocate_scratch(_BLOCK_DEPTH * _TILE_SIZE)
    x_squares, y_squares = np.full(row_count, 1e-30), np.full(column_count, 1e-30)
    for start in range(0, X.shape[1], _BLOCK_DEPTH):
        depth = min(X.shape[1] - start, _BLOCK_DEPTH)
        _convert_block(X, start, depth, left, x_squares)
        _convert_block(Y, start, depth, right, y_squares)
        for column in range(0, width, _TILE_SIZE):
            count = min(width - column, _TILE_SIZE)
            tile = get_matrix(right, column * _BLOCK_DEPTH, _BLOCK_DEPTH)
            transpose_matrix(get_matrix(panel, 0, _TILE_SIZE), tile, count, depth)
            multiply_padded(
                get_matrix(products, column, width),
                get_matrix(left, 0, _BLOCK_DEPTH),
                get_matrix(panel, 0, _TILE_SIZE),
                (row_count, depth, count),
                start % _EXACT_DEPTH > 0,
            )
        if (start + depth) % _EXACT_DEPTH == 0 or start + depth == X.shape[1]:
            for index in range(len(totals)):
                totals[index] += products[index]
    distances = np.empty((row_count, column_count), np.float32)
    for row, column in np.ndindex(distances.shape):
        cosine = totals[row * width + column] / np.sqrt(x_squares[row] * y_squares[column])
        distances[row, column] = max(1 - cosine, 0)
    return distances


@compile_kernel
def _convert_block(rows: NDArray, start: int, depth: int, block: NDArray, squares: NDArray) -> None:
    """Copy `depth` columns from `start` into `block`, and add their squared norms to `squares`."""
    prefer_512_bit_vectors()
    for row in range(len(rows)):
        source, target = rows[row, start : start + depth], get_pointer(block, row * _BLOCK_DEPTH)
        total = np.float32(0)
        for index in range(depth):
            target[index] = value = np.float32(source[index])
            total += value * value
        squares[row] += total


def _augment_points(rows: NDArray, points: int, left: bool) -> NDArray[np.float32]:
    """(-2a, |a|^2, 1) on the left and (b, 1, |b|^2) on the right, whose product is |a - b|^2.

    Shaped (points, images, length + 2) on the left. On the right, (points, length + 2, images),
    with the images padded to whole vectors.
    """
    values = rows.reshape(len(rows), points, -1).transpose(1, 0, 2).astype(np.float32)
    if rows.dtype == np.int8:
        values /= QUANTIZATION_SCALE
    squares = np.vecdot(values, values)[..., None]
    if left:
        return np.ascontiguousarray(np.dstack([-2 * values, squares, np.ones_like(squares)]))
    joined = np.dstack([values, np.ones_like(squares), squares])
    padded = pad_columns(joined.transpose(0, 2, 1).reshape(-1, len(rows)))
    return padded.reshape(points, -1, padded.shape[1])


@compile_kernel
def _match_tiles(left: NDArray, right: NDArray, penalties: NDArray) -> NDArray[np.float32]:
    """Return the mean cost of the best matches, for every pair of images."""
    prefer_512_bit_vectors()
    (point_count, row_count, depth), width = left.shape, right.shape[2]
    pair_count = row_count * width
    squares = allocate_scratch(pair_count)
    min_costs = np.full((2, point_count, pair_count), np.inf, np.float32)  # squared, on each side
    for p, q in np.ndindex(penalties.shape):
        penalty = penalties[p, q]
        if penalty >= 0:
            multiply_padded(
                get_matrix(squares, 0, width),
                get_matrix(left[p], 0, depth),
                get_matrix(right[q], 0, width),
                (row_count, depth, width),
                np.bool_(False),
            )
            forward, backward = min_costs[0, p], min_costs[1, q]
            for pair in range(pair_count):
                cost = squares[pair] + penalty
                forward[pair] = min(forward[pair], cost)
                backward[pair] = min(backward[pair], cost)
    means, weight = np.zeros(pair_count, np.float32), np.float32(0.5 / point_count)
    for side, point in np.ndindex(2, point_count):
        for pair in range(pair_count):
            means[pair] += weight * np.sqrt(max(min_costs[side, point, pair], np.float32(0)))
    return means.reshape(row_count, width)
