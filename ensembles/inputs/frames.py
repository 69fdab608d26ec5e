"""Converting the data frames and arrays of any library to pandas and NumPy."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
lazy import narwhals as nw
lazy from sklearn.utils import column_or_1d

from manyfit.errors import InputError
from manyfit.inputs.strings import STRING_DTYPE

_NUMERIC_OBJECTS = ("integer", "boolean", "floating", "mixed-integer-float")


def as_table(X: Any) -> pd.DataFrame | NDArray:
    """Convert `X` to a pandas DataFrame if it is a data frame, and otherwise to a 2-D array.

    The error messages contain the phrases that scikit-learn's estimator checks expect.

    >>> as_table(pa.table({"width": [1.5]})).columns.tolist()
    ['width']
    """
    if (frame := convert_data_frame(X)) is not None:
        return frame
    if hasattr(X, "toarray"):
        raise TypeError("sparse input is not supported; pass X.toarray()")
    array = np.asarray(X)
    if array.dtype.kind in "US" and not isinstance(X, np.ndarray):
        array = np.asarray(X, object)
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported")
    if array.ndim != 2:
        raise InputError(
            f"Expected 2D array, got {array.ndim}D array instead. Reshape your data with "
            "X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row"
        )
    return array


def convert_data_frame(data: Any) -> pd.DataFrame | None:
    """Convert a data frame of any library that narwhals supports, or return None if it is none."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, np.ndarray | list | tuple):
        return None
    frame = nw.from_native(data, pass_through=True)
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    return convert_arrow_table(frame.to_arrow()) if isinstance(frame, nw.DataFrame) else None


def as_labels(y: Any) -> NDArray:
    """Convert the target `y` to a 1-D array that keeps the type of its values.

    >>> as_labels(pd.Series([7, 12], dtype="Int64"))
    array([ 7, 12])
    """
    values = nw.from_native(y, allow_series=True, pass_through=True)
    if isinstance(values, nw.Series) and not isinstance(y, pd.Series):
        y = convert_arrow_table(values.to_frame().to_arrow()).iloc[:, 0]
    elif isinstance(values, nw.DataFrame | nw.LazyFrame):
        y = as_table(y)
    elif isinstance(y, pd.Index | pd.api.extensions.ExtensionArray):
        y = pd.Series(y)
    labels = np.asarray(y)
    if labels.dtype.kind in "US" and isinstance(y, list | tuple):
        _reject_missing(np.asarray(y, object))  # NumPy converts a NaN among strings to "nan"
    if labels.ndim != 1:
        labels = column_or_1d(labels, warn=True)
    _reject_missing(labels)
    if labels.dtype == object and pd.api.types.infer_dtype(labels) in _NUMERIC_OBJECTS:
        return np.array(labels.tolist())
    return labels


def convert_arrow_table(table: pa.Table) -> pd.DataFrame:
    """Convert `table` to pandas without loss.

    Integers with nulls stay integers, and decimals become strings.
    """
    nullable_types = {}
    for position, column in enumerate(table.columns):
        if pa.types.is_decimal(column.type):
            table = table.set_column(position, table.field(position).name, column.cast(pa.string()))
        elif column.null_count and pa.types.is_integer(column.type):
            dtype_name = str(column.type).title().replace("Uint", "UInt")
            nullable_types[column.type] = pd.api.types.pandas_dtype(dtype_name)
    return table.to_pandas(
        types_mapper=nullable_types.get,
        date_as_object=False,
        ignore_metadata=True,
        use_threads=False,
        split_blocks=True,
    )


def normalize_dtype(values: pd.Series) -> pd.Series:
    """Convert `values` to a boolean, numeric, datetime, categorical or `str` dtype.

    Durations become seconds. Only binary data and containers keep the dtype `object`.
    """
    if values.dtype == STRING_DTYPE:
        return values
    if isinstance(values.dtype, pd.ArrowDtype):
        column = convert_arrow_table(pa.table([pa.array(values.array)], ["values"]))["values"]
        values = column.set_axis(values.index).rename(values.name)
    elif isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    elif isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    if values.dtype == object:
        values = values.infer_objects()
    if values.dtype.kind == "m":
        return values.dt.total_seconds()
    if values.dtype.kind == "c":
        raise InputError(f'column "{values.name}": Complex data not supported')
    if values.dtype.kind in "biufM" or isinstance(values.dtype, pd.CategoricalDtype):
        return values
    if values.dtype == object or values.dtype.kind == "S":
        inferred_type = pd.api.types.infer_dtype(values)
        if inferred_type == "bytes":  # Hive and Impala store strings as binary
            with suppress(UnicodeDecodeError):
                return values.map(bytes.decode, na_action="ignore").astype("str")
            return values.astype(object)
        if inferred_type != "string" and any(map(pd.api.types.is_list_like, values)):
            return values
        if inferred_type in ("floating", "mixed-integer-float"):
            return pd.to_numeric(values)
    return values.astype("str")


def _reject_missing(labels: NDArray) -> None:
    if (is_missing := pd.isna(labels)).any():
        raise InputError(
            f"y contains NaN at position {is_missing.argmax()}; remove the rows without a target"
        )
