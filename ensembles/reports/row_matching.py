"""Recognizing the rows of an earlier table after columns were added, removed or recomputed.

A hash of the whole row changes with any one column. So each cell is hashed, and rows are matched on
the columns that did not change. Those are found by record linkage: a sample of earlier rows is
linked to the most similar current rows, and each link proposes the columns on which it agrees.

References
----------
I. Fellegi and A. Sunter, "A theory for record linkage", JASA 64(328), 1969.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MIN_LINKS, MAX_LINKS = 20, 200
MAX_CELL_COMPARISONS = 10**9  # reduces the number of links on a large table
MAX_COLUMN_SUBSETS = 16
# A subset replaces the full set of columns only if it matches this much more of the rows.
MIN_MATCH_GAIN = 0.02


@dataclass(frozen=True)
class CellHashes:
    """A 16-bit hash of each cell of a table. Run directories store it, so it must not change."""

    columns: list[str]
    values: NDArray[np.uint16]  # (n_columns, n_rows)

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> Self:
        """Hash numbers as float64, so that their dtype does not matter."""
        values = np.empty(table.shape[::-1], np.uint16)
        for index, (_, column) in enumerate(table.items()):
            if column.dtype.kind in "biuf":
                column = pd.Series(column.to_numpy(float, na_value=np.nan))
            values[index] = pd.util.hash_pandas_object(column, index=False).to_numpy() >> 48
        return cls([str(name) for name in table.columns], values)

    def select_columns(self, names: list[str]) -> NDArray[np.uint16]:
        return self.values[[self.columns.index(name) for name in names]]


def match_rows(previous: CellHashes, current: CellHashes) -> NDArray[np.bool_]:
    """Return, for each row of `current`, whether it may be a row of `previous`.

    Rows that are equal on the unchanged columns count as the same row, so errors are false matches.

    Examples
    --------
    >>> previous = pd.DataFrame({"price": np.arange(50.0), "age": np.arange(50)})
    >>> current = pd.DataFrame({"price": np.arange(10.0, 70), "age": np.arange(60) + 100})
    >>> int(match_rows(CellHashes.from_table(previous), CellHashes.from_table(current)).sum())
    40
    """
    names = [name for name in current.columns if name in previous.columns]
    if not names:
        return np.ones(current.values.shape[1], bool)
    previous_cells, current_cells = previous.select_columns(names), current.select_columns(names)
    best_matches, best_excess = _match_on_columns(previous_cells, current_cells)
    best_excess += MIN_MATCH_GAIN
    for subset in _propose_column_subsets(previous_cells, current_cells):
        matches, excess = _match_on_columns(previous_cells[subset], current_cells[subset])
        if excess > best_excess:
            best_matches, best_excess = matches, excess
    return best_matches


def _match_on_columns(previous: NDArray, current: NDArray) -> tuple[NDArray[np.bool_], float]:
    """Return the matches, and their rate minus the rate at which unrelated rows would match."""
    previous_keys, current_keys = (pd.Series(_hash_columns(cells)) for cells in (previous, current))
    matches = current_keys.isin(previous_keys).to_numpy()
    chance_rate = previous_keys.duplicated(keep=False).mean()  # a leave-one-out estimate
    return matches, float(matches.mean() - chance_rate)


def _hash_columns(cells: NDArray[np.uint16]) -> NDArray[np.uint64]:
    keys = np.zeros(cells.shape[1], np.uint64)
    for column in cells:
        keys = keys * np.uint64(0x9E3779B97F4A7C15) + column  # a polynomial modulo 2**64
    return keys


def _propose_column_subsets(previous: NDArray, current: NDArray) -> list[list[int]]:
    """Link sampled rows of `previous` to rows of `current`. Return the commonest agreements."""
    # The weight of an agreement is -log P(two random rows agree in that column).
    frequencies = (np.bincount(column) / len(column) for column in current)
    weights = np.array([-np.log(np.square(shares).sum()) for shares in frequencies], np.float32)
    link_count = np.clip(MAX_CELL_COMPARISONS // current.size, MIN_LINKS, MAX_LINKS)
    subsets = Counter[tuple[int, ...]]()
    for index in np.random.default_rng(0).permutation(previous.shape[1])[:link_count]:
        agreements = current == previous[:, index, None]
        linked_index = np.einsum("c,cr->r", weights, agreements).argmax()
        subsets[tuple(np.flatnonzero(agreements[:, linked_index]))] += 1
    return [list(subset) for subset, _ in subsets.most_common(MAX_COLUMN_SUBSETS) if subset]
