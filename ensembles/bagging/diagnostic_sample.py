"""A bounded uniform sample of the test rows, for plots and explanations."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.explanation.segments import RowErrors
from manyfit.inputs.labeled_table import LabeledTable
from manyfit.metrics.accumulator import draw_priorities, select_by_priority

_MIN_ROWS, _MAX_ROWS, _MAX_VALUES = 500, 20_000, 2**21


@dataclass(frozen=True)
class DiagnosticSample:
    """Test rows of positive weight, and the bag's results on them. `+` samples the union."""

    X: pd.DataFrame
    y: NDArray
    predictions: NDArray  # of a regressor
    is_covered: NDArray  # (rows, levels): whether the prediction interval contains the target
    priorities: NDArray
    errors: RowErrors

    @classmethod
    def from_rows(
        cls, table: LabeledTable, predictions: NDArray, is_covered: NDArray, errors: RowErrors
    ) -> Self:
        """Sample the rows of `table`."""
        priorities = draw_priorities(table.keys)
        return cls(table.X, table.y, predictions, is_covered, priorities, errors)._limit_rows()

    def __add__(self, other: Self) -> Self:
        pairs = zip(self._list_arrays(), other._list_arrays(), strict=True)
        arrays = [np.concatenate(pair) for pair in pairs]
        return self._from_arrays(pd.concat([self.X, other.X]), arrays)._limit_rows()

    def _limit_rows(self) -> Self:
        max_count = min(max(_MAX_VALUES // max(self.X.shape[1], 1), _MIN_ROWS), _MAX_ROWS)
        rows = np.flatnonzero(self.errors.weights > 0)
        rows = rows[select_by_priority(self.priorities[rows], max_count)]
        return self._from_arrays(self.X.iloc[rows], [array[rows] for array in self._list_arrays()])

    def _list_arrays(self) -> list[NDArray]:
        errors = [getattr(self.errors, field.name) for field in fields(RowErrors)]
        return [self.y, self.predictions, self.is_covered, self.priorities, *errors]

    @classmethod
    def _from_arrays(cls, X: pd.DataFrame, arrays: list[NDArray]) -> Self:
        y, predictions, is_covered, priorities, *errors = arrays
        return cls(X, y, predictions, is_covered, priorities, RowErrors(*errors))
