"""Predictions for a directory with one table for each descriptor."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd
from numpy.typing import NDArray

from manyfit.inference.frames import build_prediction_frame
from manyfit.inputs.descriptor_tables import read_descriptor_tables
from manyfit.multiview.collection import CollectionModel

_BATCH_SIZE = 20_000


def described_frame(
    model: CollectionModel, features: dict[str, NDArray], identifiers: pd.DataFrame
) -> pd.DataFrame:
    """Return the prediction frame of items whose `features` are given by descriptor name."""
    probabilities = model.predict_proba(features)
    return build_prediction_frame(model.classes_, probabilities, identifiers=identifiers)


def iter_descriptor_predictions(
    model: CollectionModel, directory: Path, *, encoding: str | None, warn: Callable[[str], None]
) -> Iterator[pd.DataFrame]:
    """Yield the predictions in batches, in row order. Columns are matched by name."""
    schemas = {name: extractor.columns for name, extractor in model.extractors.items()}
    tables = read_descriptor_tables(directory, with_labels=False, encoding=encoding, like=schemas)
    for message in tables.warnings:
        warn(message)
    features = {
        name: extractor.transform(tables, name) for name, extractor in model.extractors.items()
    }
    for start in range(0, len(tables), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        batch_features = {name: values[batch] for name, values in features.items()}
        yield described_frame(model, batch_features, tables.identifiers.iloc[batch])
