"""Running a graph in the reference evaluator, or in onnxruntime.

onnxruntime may have no wheel for this Python, so MANYFIT_ONNXRUNTIME_PYTHON can name another
interpreter that has it.
"""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

ONNXRUNTIME_SCRIPT = """
import numpy as np, onnxruntime
with np.load("inputs.npz") as arrays:
    inputs = {name: a.astype(object) if a.dtype.kind == "U" else a for name, a in arrays.items()}
outputs = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
np.savez("outputs.npz", *(a.astype(str) if a.dtype == object else a for a in outputs))
"""


def create_inputs(model, table):
    inputs = {}
    for value in model.graph.input:
        column = table[[value.name]]
        if value.type.tensor_type.elem_type == onnx.TensorProto.STRING:
            inputs[value.name] = column.astype("str").fillna("").to_numpy(object)
        else:
            inputs[value.name] = column.to_numpy(np.float64, na_value=np.nan)
    return inputs


def run_reference(model, table):
    onnx.checker.check_model(model, full_check=True)
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, create_inputs(model, table))


def run_onnxruntime(model, table):
    python = sys.executable if find_spec("onnxruntime") else os.getenv("MANYFIT_ONNXRUNTIME_PYTHON")
    if not python:
        pytest.skip("onnxruntime is not installed; set MANYFIT_ONNXRUNTIME_PYTHON")
    inputs = create_inputs(model, table).items()
    with TemporaryDirectory() as directory:
        onnx.save(model, Path(directory, "model.onnx"))
        arrays = {
            name: array.astype(str) if array.dtype == object else array for name, array in inputs
        }
        np.savez(Path(directory, "inputs.npz"), **arrays)
        command = [python, "-c", ONNXRUNTIME_SCRIPT]
        process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(process.stderr)
        with np.load(Path(directory, "outputs.npz")) as outputs:
            return list(outputs.values())


each_runtime = pytest.mark.parametrize("run_graph", [run_reference, run_onnxruntime])
