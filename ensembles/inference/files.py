"""Applying a saved model to a file, one batch at a time."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from manyfit.drift.monitor import DriftMonitor
from manyfit.errors import InputError
from manyfit.inference.frames import check_prediction_options, make_prediction_frame, select_classes
from manyfit.inputs.column import ColumnKind
from manyfit.inputs.dates import detect_day_first, find_ambiguous_dates
from manyfit.inputs.identifiers import has_identifier_name
from manyfit.inputs.labeled_table import copy_identifiers
from manyfit.inputs.locations import TableLocation, is_url
from manyfit.inputs.parse_context import ParseContext, issue_warning
from manyfit.inputs.reader import TableReader
from manyfit.inputs.schema import TableSchema
from manyfit.inputs.tables import open_table, parse_columns
from manyfit.inputs.writers import get_writer, write_table
from manyfit.serialization.file import load
lazy from manyfit.inference.descriptor_tables import iter_descriptor_predictions
lazy from manyfit.inference.images import iter_image_predictions
lazy from manyfit.multiview.collection import CollectionKind

MAX_WARNINGS = 10


def predict_file(
    model_path: TableLocation,
    input_path: TableLocation,
    output_path: TableLocation,
    *,
    interval: float | None = None,
    explain: bool = False,
    threshold: float | None = None,
    trusted: Collection[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    warn: Callable[[str], None] = issue_warning,
) -> int:
    """Write a model's predictions for a table or a directory, and return their number.

    The output has one row for each input row, in the same order. `interval`, `explain` and
    `threshold` are those of `make_prediction_frame`, and `trusted` is that of `load`. `warn`
    receives messages about unparsable values, drifted columns and extrapolated rows.
    """
    output_path = Path(output_path)
    get_writer(output_path)
    _check_output_path(output_path, model_path, input_path)
    model = load(model_path, trusted=trusted)
    check_prediction_options(model, interval=interval, explain=explain, threshold=threshold)
    if not hasattr(model, "extractors"):
        reader = open_table(input_path, sheet=sheet, encoding=encoding, warn=_limit_warnings(warn))
        frames = _iter_table_predictions(model, reader, warn, interval=interval, explain=explain)
    elif is_url(input_path):
        raise InputError("this model reads a local directory, and the input is a URL")
    elif model.kind == CollectionKind.IMAGES:
        frames = iter_image_predictions(model, Path(input_path))
    else:
        frames = iter_descriptor_predictions(model, Path(input_path), encoding=encoding, warn=warn)
    if threshold is not None:
        frames = (_apply_threshold(frame, model.classes_, threshold) for frame in frames)
    if interval is not None:
        frames = _report_extrapolation(frames, warn)
    return write_table(frames, output_path)


def _apply_threshold(frame: pd.DataFrame, classes: NDArray, threshold: float) -> pd.DataFrame:
    probabilities = frame[[f"probability_{label}" for label in classes.tolist()]].to_numpy()
    return frame.assign(prediction=select_classes(classes, probabilities, threshold))


def _report_extrapolation(
    frames: Iterator[pd.DataFrame], warn: Callable[[str], None]
) -> Iterator[pd.DataFrame]:
    """Yield `frames`, and then say how many of their rows are marked as extrapolated."""
    marked_count = row_count = 0
    for frame in frames:
        marked_count += int(frame["extrapolated"].sum())
        row_count += len(frame)
        yield frame
    if marked_count:
        warn(
            f"rows with a value outside the training range or an unseen category: {marked_count:,} "
            f'of {row_count:,}; they have wider intervals, and are marked in "extrapolated"'
        )


def _iter_table_predictions(
    model: Any, reader: TableReader, warn: Callable[[str], None], **options: Any
) -> Iterator[pd.DataFrame]:
    """Yield the predictions for each batch of a table, with its identifiers; then report drift."""
    if not hasattr(model, "predict"):
        raise InputError(f"the model file holds a {type(model).__name__}, which cannot predict")
    schema: TableSchema | None = getattr(model, "columns_", None)
    names = _find_input_names(model, schema, reader)
    if schema and schema.matches_by_name(reader.names):
        identifier_names = schema.select_identifiers(reader.names)
    else:
        identifier_names = TableSchema(()).select_identifiers(
            n for n in reader.names if n not in names
        )
    context = _detect_date_order(reader, schema, names) if schema else reader.context
    is_empty, monitor = True, DriftMonitor.for_model(model)
    for frame in reader.iter_frames(reader.batch_size, keep_blank_rows=True):
        if schema:
            training_names = [column.name for column in schema.used_columns]
            X = schema.parse_table(frame[names].set_axis(training_names, axis=1), context)
        elif hasattr(model, "feature_names_in_"):
            X = parse_columns(frame[names], context).set_axis(model.feature_names_in_, axis=1)
        else:
            X = parse_columns(frame[names], context).to_numpy()
        if monitor:
            monitor.update(X)
        identifiers = copy_identifiers(frame.loc[:, ~frame.columns.duplicated()], identifier_names)
        yield make_prediction_frame(model, X, identifiers=identifiers, **options)
        is_empty = False
    if is_empty:
        raise reader.make_empty_error()
    for finding in monitor.detect_drift() if monitor else ():
        warn(finding.message)


def _find_input_names(model: Any, schema: TableSchema | None, reader: TableReader) -> list[str]:
    """Return the names of the table's columns that `model` reads, in the model's order."""
    if schema and schema.matches_by_name(reader.names):
        return reader.find_names(column.name for column in schema.used_columns)
    if hasattr(model, "feature_names_in_"):
        return reader.find_names(model.feature_names_in_)
    names, width = reader.names, model.n_features_in_
    if len(names) != width:
        names = [name for name in names if not has_identifier_name(name)]
    if len(names) != width:
        raise InputError(
            f"{reader.context.name}: {len(names):,} columns, but the model was fitted on {width:,} "
            "that had no names; give exactly those, in the same order"
        )
    return [names[position] for position in schema.match_by_position(width)] if schema else names


def _detect_date_order(reader: TableReader, schema: TableSchema, names: list[str]) -> ParseContext:
    """Look ahead for a date that shows whether the day comes first, so that all batches agree."""
    pairs = zip(names, schema.used_columns, strict=True)
    date_names = [name for name, column in pairs if column.kind == ColumnKind.DATE]
    for frame in reader.iter_frames(reader.batch_size, keep_blank_rows=False) if date_names else ():
        for name in date_names:
            if (day_first := detect_day_first(frame[name])) is not None:
                return replace(reader.context, day_first=day_first)
        if not any(find_ambiguous_dates(frame[name]).any() for name in date_names):
            break
    return reader.context


def _check_output_path(
    output_path: Path, model_path: TableLocation, input_path: TableLocation
) -> None:
    """Raise `InputError` if writing `output_path` would change the model or the input."""
    input_path = os.fspath(input_path).removeprefix("file://")
    for path, role in ((model_path, "model"), (input_path, "input")):
        if output_path.exists() and os.path.exists(path) and output_path.samefile(path):  # noqa: PTH110
            raise InputError(f"{output_path}: that is the {role}; choose another --out")
    if not is_url(input_path) and Path(input_path).resolve() in output_path.resolve().parents:
        raise InputError(f"{output_path}: that is inside the input directory; choose another --out")


def _limit_warnings(warn: Callable[[str], None]) -> Callable[[str], None]:
    """Pass on the first `MAX_WARNINGS` distinct messages: each batch may add one per column."""
    messages: set[str] = set()

    def warn_within_limit(message: str) -> None:
        if len(messages) <= MAX_WARNINGS and message not in messages:
            messages.add(message)
            warn(message if len(messages) <= MAX_WARNINGS else "further warnings are not shown")

    return warn_within_limit
