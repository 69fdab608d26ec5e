"""The interface between the HTTP application and a model of any input type."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import pandas as pd

from manyfit.drift.monitor import DriftFinding
from manyfit.inference.frames import make_prediction_frame
from manyfit.serving.drift_window import DriftWindow
from manyfit.serving.request import JsonSchema, PredictRequest, Row


@dataclass(frozen=True)
class PredictResult:
    """One record for each row of a request, and the drift among those rows."""

    predictions: list[Row]
    drift: list[DriftFinding]


class Predictor(ABC):
    """Applies a model to the rows of requests. Several threads may call it at once."""

    is_low_latency = False  # whether a few rows take well under a millisecond each
    drift_window: DriftWindow | None = None

    def __init__(self, model: Any) -> None:
        self.model = model

    @abstractmethod
    def get_row_schema(self) -> JsonSchema:
        """Return the JSON Schema of one row."""

    @abstractmethod
    def predict_rows(self, request: PredictRequest) -> PredictResult:
        """Predict `request.rows`, which is not empty, or raise `InputError` naming the field."""

    @abstractmethod
    def warm_up(self) -> None:
        """Predict synthetic rows, which loads the kernels and shows that the model works."""

    def predict_records(
        self, X: Any, request: PredictRequest, identifiers: pd.DataFrame | None = None
    ) -> list[Row]:
        """Return the rows that `manyfit predict` would write for the model's input `X`."""
        frame = make_prediction_frame(
            self.model,
            X,
            interval=request.interval,
            explain=request.explain,
            threshold=request.threshold,
            identifiers=identifiers,
        )
        names = frame.columns.tolist()
        return [dict(zip(names, row, strict=True)) for row in frame.to_numpy(object).tolist()]
