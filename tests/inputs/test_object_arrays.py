import numpy as np
import pandas as pd

from manyfit.inputs.schema import ColumnOverrides, TableSchema


def test_object_array_is_encoded_like_a_data_frame():
    train = pd.DataFrame(
        {
            "serial": [1.7e9, 1.7e9 + 0.5, 1.7e9 + 1, 1.7e9 + 2],
            "sold": ["2020-01-05", "2021-03-09", "2022-07-30", "2020-02-01"],
            "roof": ["tin", "tile", "tin", "slate"],
            "price": [1.0, 2.0, 3.5, 9.0],
            "zone": [7, 12, 7, 30],
            "garden": [True, False, True, True],
        }
    )
    schema = TableSchema.infer(train, overrides=ColumnOverrides(categorical=["zone"]))
    rows = [
        [1.7e9 + 0.25, "2021-01-01", " Tin", "$3", 7.0, True],
        [None, None, None, None, None, None],
        [1_700_000_001, "4 May 2020", "thatch", 2, float("nan"), 0],
        [float("nan"), "2021-06-01", "n/a", "2.5", 12, False],
    ]
    X = np.array(rows * 10, object)
    expected = schema.encode(pd.DataFrame(X, columns=train.columns))
    np.testing.assert_array_equal(schema.encode(X), expected)
    assert np.isfinite(expected[0]).all()
