"""Models saved in format version 1, with their predictions at that time. Never regenerate them.

The models in each directory read the input of the same name.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from manyfit import MLPRegressor, load
from manyfit.inference.files import predict_file

FIXTURES = Path(__file__).with_name("version-1")
MODEL_PATHS = sorted(FIXTURES.glob("*/*.manyfit"))
RUN_DIRECTORIES = sorted((FIXTURES / "schedule" / "out").glob("[!.]*"))


def get_fixture_id(path):
    return f"{path.parent.name}/{path.stem}"


@pytest.mark.parametrize("path", MODEL_PATHS, ids=get_fixture_id)
def test_stored_model_reproduces_its_predictions(path, tmp_path):
    (input_path,) = FIXTURES.glob(f"inputs/{path.parent.name}*")
    expected = pd.read_csv(path.with_suffix(".csv"))
    output_path = tmp_path / "actual.csv"
    predict_file(path, input_path, output_path, interval=0.9 if "lower" in expected else None)
    actual = pd.read_csv(output_path)[expected.columns]
    # The tolerance allows for rounding differences between processors.
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-4, atol=5e-3)


@pytest.mark.parametrize("path", MODEL_PATHS, ids=get_fixture_id)
def test_stored_model_loads_without_warnings(path):
    with warnings.catch_warnings(record=True, action="always") as caught:
        load(path)
    assert [str(warning.message) for warning in caught] == []


@pytest.mark.parametrize("directory", RUN_DIRECTORIES, ids=lambda path: path.name)
def test_scheduled_model_reproduces_its_test_predictions(directory, tmp_path):
    output_path = tmp_path / "actual.csv"
    predict_file(directory / "model.manyfit", FIXTURES / "schedule" / "data.csv", output_path)
    expected = pd.read_csv(directory / "predictions.csv", index_col="id")["prediction"]
    actual = pd.read_csv(output_path, index_col="id")["prediction"]
    np.testing.assert_allclose(actual[expected.index], expected, rtol=1e-4)


def test_estimator_inside_a_stored_pipeline_has_the_current_class_and_parameters():
    bag = load(FIXTURES / "numbers" / "bag-nested-net.manyfit")
    network = clone(bag.estimator)[-1]
    assert type(network) is MLPRegressor
    assert (network.hidden_layer_sizes, network.max_iter) == ((4,), 20)
