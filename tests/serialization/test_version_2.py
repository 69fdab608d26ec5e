"""Bags saved in format version 2, with their predictions at that time. Never regenerate them.

They contain every built-in family, text, a target encoding, a trend and conditional intervals.
"""

from pathlib import Path

import pandas as pd
import pytest

from manyfit.inference.files import predict_file

FIXTURES = Path(__file__).with_name("version-2")


@pytest.mark.parametrize(("name", "interval"), [("regressor", 0.9), ("classifier", None)])
def test_stored_bag_reproduces_its_predictions(name, interval, tmp_path):
    paths = FIXTURES / f"{name}.manyfit", FIXTURES / "sales.csv", tmp_path / "actual.csv"
    predict_file(*paths, interval=interval, warn=lambda message: None)
    expected = pd.read_csv(FIXTURES / f"{name}.csv")
    actual = pd.read_csv(paths[-1])[expected.columns]
    # The tolerance allows for rounding differences between processors.
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-4, atol=5e-3)
