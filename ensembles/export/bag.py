"""Exporting a whole bag: preprocessing, members and their weighted mean."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import EncodeError
from numpy.typing import NDArray

from manyfit.atomic import write_atomically
from manyfit.bagging.estimators import BaseBagging
from manyfit.errors import InputError
from manyfit.export.dates import has_fixed_utc_offset
from manyfit.export.graph import GraphBuilder, Tensor
from manyfit.export.members.registry import find_member_exporter
from manyfit.export.preprocessing import (
    COLUMN_EXPORTERS,
    export_schema,
    export_target_encoding,
    export_trend,
)

PREDICTION_OUTPUT, PROBABILITIES_OUTPUT = "prediction", "probabilities"
_LABEL_DTYPES = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float64}  # else strings


def export_onnx(model: Any, path: str | PathLike[str]) -> None:
    """Write a fitted bag as an ONNX graph that includes its preprocessing.

    The graph has an input of shape (N, 1) for each column that the bag reads: double for numbers,
    string for booleans, categories and dates. NaN and "" are missing values. Its outputs are
    `prediction`, of shape (N,), and for a classifier `probabilities`, of shape (N, n_classes).

    Parameters
    ----------
    model : BaggedRegressor or BaggedClassifier
    path : str or path-like
        The file to write. An existing file is replaced only once the new one is complete.

    Raises
    ------
    InputError
        If standard operators cannot reproduce a part of `model`. The message names every such part.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn.datasets import load_iris
    >>> from manyfit import BaggedClassifier
    >>> bag = BaggedClassifier(n_estimators=2).fit(*load_iris(return_X_y=True))
    >>> with TemporaryDirectory() as directory:
    ...     export_onnx(bag, f"{directory}/model.onnx")
    ...     [value.name for value in onnx.load(f"{directory}/model.onnx").graph.input]
    ['x0', 'x1', 'x2', 'x3']
    """
    graph = convert_bag(model)
    try:
        content = graph.SerializeToString()
    except EncodeError:
        raise InputError("the graph exceeds the 2 GiB limit of ONNX; train fewer members") from None
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_bytes(content)


def convert_bag(bag: Any) -> onnx.ModelProto:
    """Return the graph that `export_onnx` writes."""
    if problems := _list_unsupported_parts(bag):
        raise InputError(
            f"cannot export {'; '.join(problems)}. Use `manyfit serve`, which supports every model"
        )
    graph = GraphBuilder()
    outputs = _export_weighted_mean(export_schema(graph, bag.columns_), bag)
    model = graph.build_model()
    if not hasattr(bag, "classes_"):
        graph.add_output(PREDICTION_OUTPUT, outputs.take(0, axis=1), ())
        return model
    probabilities = outputs / outputs.apply_operator("ReduceSum", graph.add_constant([1], np.int64))
    indices = probabilities.apply_operator("ArgMax", axis=1, keepdims=0, dtype=np.int64)
    graph.add_output(PREDICTION_OUTPUT, _export_labels(graph, bag.classes_).take(indices, 0), ())
    graph.add_output(PROBABILITIES_OUTPUT, probabilities, (len(bag.classes_),))
    model.metadata_props.add(key="classes", value=json.dumps(bag.classes_.tolist(), default=str))
    return model


def _list_unsupported_parts(bag: Any) -> list[str]:
    if not isinstance(bag, BaseBagging):
        name = type(getattr(bag, "classifier", bag)).__name__
        return [f"a {name}: only BaggedRegressor and BaggedClassifier have an exporter"]
    if not hasattr(bag, "estimators_"):
        return [f"a {type(bag).__name__} that is not fitted"]
    families = dict.fromkeys(
        family
        for family, member in zip(bag.families_, bag.estimators_, strict=True)
        if not find_member_exporter(member)
    )
    problems = [f"the {family} members: they are not built in" for family in families]
    outputs = {PREDICTION_OUTPUT, PROBABILITIES_OUTPUT if hasattr(bag, "classes_") else None}
    for column in bag.columns_.used_columns if bag.columns_ else ():
        subject = f'the {column.kind} column "{column.name}"'
        if column.kind not in COLUMN_EXPORTERS:
            problems.append(f"{subject}: ONNX has no equivalent of its n-grams; train with --drop")
        elif not has_fixed_utc_offset(column):
            problems.append(f"{subject}: ONNX has no time zone {column.time_zone}; train in UTC")
        elif column.name in outputs:
            problems.append(f"{subject}: an output of the graph has that name; rename the column")
    return problems


def _export_weighted_mean(features: Tensor, bag: Any) -> Tensor:
    """Return `MemberPool.predict_outputs` of `features`, combined as in `combine_outputs`."""
    offsets: Tensor | float = 0.0
    if bag.trend_:
        features, offsets = export_trend(features, bag.trend_, len(bag.columns_.feature_names))
    encodings = {id(encoding): encoding for encoding in bag.target_encodings_}
    inputs = {
        key: export_target_encoding(features, encoding) if encoding else features
        for key, encoding in encodings.items()
    }
    terms = []
    members = zip(bag.estimators_, bag.target_encodings_, bag.weights_, strict=True)
    for member, encoding, weight in members:
        export_member = find_member_exporter(member)
        assert export_member
        outputs = export_member(inputs[id(encoding)], member) + offsets
        terms.append(outputs.clip(*bag.bounds_) * weight)
    return sum(terms[1:], terms[0]).clip(*bag.bounds_)


def _export_labels(graph: GraphBuilder, classes: NDArray) -> Tensor:
    if dtype := _LABEL_DTYPES.get(classes.dtype.kind):
        return graph.add_constant(classes, dtype)
    return graph.add_constant(list(map(str, classes)), object)
