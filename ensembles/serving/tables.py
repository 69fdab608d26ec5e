"""Predictors for the models that read one table."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from manyfit.drift.monitor import DriftMonitor
from manyfit.errors import InputError
from manyfit.inputs.schema import TableSchema
from manyfit.serving.columns import ColumnReader, create_columns_schema, validate_columns
from manyfit.serving.drift_window import DriftWindow
from manyfit.serving.predictor import Predictor, PredictResult
from manyfit.serving.request import (
    JsonSchema,
    PredictRequest,
    Row,
)

_MAX_SCALAR_ROWS = 16  # up to here, checking each value is faster than checking each column
_WARM_UP_ROWS = (1, 64)  # small and large batches use different kernels


class TablePredictor(Predictor):
    """Serves a model that has a `TableSchema`, such as a bag."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._schema: TableSchema = model.columns_
        self._reader = ColumnReader([column.name for column in self._schema.used_columns])
        self._select_identifiers = lru_cache(maxsize=4)(self._schema.select_identifiers)
        self.is_low_latency = getattr(model, "estimator", None) is None
        if DriftMonitor.for_model(model):
            self.drift_window = DriftWindow(model)

    def get_row_schema(self) -> JsonSchema:
        return create_columns_schema(self._schema.used_columns)

    def predict_rows(self, request: PredictRequest) -> PredictResult:
        columns, window = self._reader.read_columns(request.rows), self.drift_window
        identifiers = self._read_identifiers(request.rows)
        is_plain = len(request.rows) <= _MAX_SCALAR_ROWS and self._are_plain_values(columns)
        observed = [] if is_plain else validate_columns(self._schema, columns)
        X = np.array(columns, object).T
        predictions = self.predict_records(X, request, identifiers)
        if window and not is_plain:
            return PredictResult(predictions, window.add_batch(observed, len(X)))
        if window:
            window.enqueue_rows(X)
        return PredictResult(predictions, [])

    def warm_up(self) -> None:
        for row_count in _WARM_UP_ROWS:
            X = np.full((row_count, len(self._reader.names)), None)
            self.predict_records(X, PredictRequest(rows=[]))

    def _are_plain_values(self, columns: list[list[Any]]) -> bool:
        """Return whether every value is valid as it is, so that it needs no parser."""
        return all(
            not isinstance(value, list | dict) and column.encode_scalar(value) is not None
            for column, values in zip(self._schema.used_columns, columns, strict=True)
            for value in values
        )

    def _read_identifiers(self, rows: list[Row]) -> pd.DataFrame | None:
        if not (names := self._select_identifiers(tuple(rows[0]))):
            return None
        return pd.DataFrame({name: [row.get(name) for row in rows] for name in names}, dtype=object)


class EstimatorPredictor(Predictor):
    """Serves an estimator that stores no column types, such as a pipeline or a `KernelSVC`.

    If it was fitted on an array, its columns are named x0, x1 and so on.
    """

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._has_names = hasattr(model, "feature_names_in_")
        default_names = (f"x{position}" for position in range(model.n_features_in_))
        self._reader = ColumnReader(list(getattr(model, "feature_names_in_", default_names)))

    def get_row_schema(self) -> JsonSchema:
        value = {"type": ["number", "string", "boolean", "null"]}
        names = self._reader.names
        return {"type": "object", "properties": dict.fromkeys(names, value), "required": names}

    def predict_rows(self, request: PredictRequest) -> PredictResult:
        frame = self._reader.create_frame(self._reader.read_columns(request.rows)).infer_objects()
        # A column of nulls shows no type. As objects, its NaNs suit encoders and scalers alike.
        frame = frame.astype(dict.fromkeys(frame.columns[frame.isna().all()], object))
        try:
            X = frame if self._has_names else frame.to_numpy()
            return PredictResult(self.predict_records(X, request), [])
        except InputError:
            raise
        except (ValueError, TypeError) as error:  # scikit-learn's input validation raises these
            raise InputError(f"rows: {error}") from None

    def warm_up(self) -> None:
        """Do nothing: without column types, no synthetic row is known to be valid."""
