from datetime import date

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from manyfit import load, save
from manyfit.errors import InputError
from manyfit.inputs.frames import as_labels
from manyfit.inputs.parse_context import InputWarning
from manyfit.inputs.schema import ColumnOverrides, TableSchema
from manyfit.serialization.codec import instantiate_records
from manyfit.serialization.migrations import migrate_record
from manyfit.serialization.registry import Record

FRAME = pd.DataFrame(
    {
        "id": [1, 2, 3],
        "area": [1200.0, nan, 800.0],
        "roof": ["tin", "Tile", "tin"],
        "new": [True, False, True],
        "zone": ["007", "010", "007"],
    }
)
ENCODED = [[1200, 1, 1, 0], [nan, 0, 0, 1], [800, 1, 1, 0]]


@pytest.mark.parametrize("copies", [1, 20], ids=["scalar", "vectorized"])
def test_columns_are_matched_by_name_and_values_by_any_spelling(copies):
    schema = TableSchema.infer(FRAME)
    assert (schema.feature_names, schema.category_counts.tolist()) == (
        list(FRAME)[1:],
        [0, 2, 0, 2],
    )
    other = {"ZONE ": [7, 10, 7], "extra": 0, "Roof": [" TIN", "tile", "tin"], "new": [1, 0, 1]}
    for frame in (FRAME, pd.DataFrame(other | {"area": ["1,200", "?", "800"]})):
        encoded = schema.encode(pd.concat([frame] * copies))
        assert encoded.dtype == np.float32 and encoded.flags.c_contiguous
        assert_array_equal(encoded, ENCODED * copies)


def test_unseen_and_missing_categories_are_nan():
    encoded = TableSchema.infer(FRAME).encode(FRAME.assign(roof=["thatch", None, "NA"]))
    assert np.isnan(encoded[:, 1]).all()


def test_missing_columns_are_all_named():
    with pytest.raises(InputError, match=r'no column "area", "zone"; .*did you mean "aera"'):
        TableSchema.infer(FRAME).encode(FRAME.rename(columns={"area": "aera"}).drop(columns="zone"))


def test_an_invalid_value_is_missing_but_a_column_of_words_is_rejected():
    schema = TableSchema.infer(FRAME)
    with pytest.warns(InputWarning, match='row 1, column "area": "big"'):
        assert_array_equal(schema.encode(FRAME.assign(area=[1200, "big", 800])), ENCODED)
    with pytest.raises(InputError, match='"big" is not a number'):
        schema.encode(FRAME.assign(area="big"))


def test_a_date_becomes_the_parts_that_vary_and_keeps_its_training_order():
    schema = TableSchema.infer(pd.DataFrame({"sold": ["31/01/2020", "01/02/2020"]}))
    assert schema.feature_names == [f"sold ({part})" for part in ("time", "day", "weekday")]
    for spelling in ("03/02/2020", "3 Feb 2020", pd.Timestamp("2020-02-03"), 43864, 20200203):
        assert schema.encode(pd.DataFrame({"sold": [spelling]})).tolist() == [[33, 3, 0]]


def test_a_categorical_of_mixed_types_is_read_by_its_strings():
    frame = pd.DataFrame({"size": pd.Categorical([1, "1", 2.0])})
    assert TableSchema.infer(frame).encode(frame).tolist() == [[0], [0], [1]]


def test_an_array_is_matched_by_position_and_must_be_finite():
    schema = TableSchema.infer(np.eye(2))
    assert schema.encode([[1, 2]]).tolist() == [[1, 2]]
    with pytest.raises(InputError, match="3 features"):
        schema.encode(np.eye(3))
    with pytest.raises(InputError, match=r"X\[0, 1\] is infinity"):
        schema.encode([[1, 1e300]])


def test_a_schema_survives_saving_and_hashes_alike_after_use(tmp_path):
    schema = TableSchema.infer(FRAME)
    before = joblib.hash(schema)
    schema.encode(FRAME)
    save(schema, tmp_path / "columns")
    assert_array_equal(load(tmp_path / "columns").encode(FRAME), ENCODED)
    assert joblib.hash(schema) == before


FRAME_CONVERTERS = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow dtypes": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda frame: frame.astype(object),
    "polars": pl.from_pandas,
    "polars lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
}


@pytest.mark.parametrize("copies", [1, 20])
@pytest.mark.parametrize("library", FRAME_CONVERTERS)
def test_any_data_frame_is_matched_by_name(library, copies):
    convert = FRAME_CONVERTERS[library]
    schema = TableSchema.infer(convert(FRAME))
    reversed_frame = pd.concat([FRAME] * copies).iloc[:, ::-1]
    assert_array_equal(schema.encode(convert(reversed_frame)), ENCODED * copies)


@pytest.mark.parametrize("names", [[0, 1], [20, 10], [("a", 1), ("a", 2)], [1.5, "b"]])
def test_names_of_any_type_are_matched_by_name(names):
    frame = pd.DataFrame([[0.5, 1.5], [2.5, 3.5]], columns=names)
    schema = TableSchema.infer(frame)
    assert_array_equal(schema.encode(frame.iloc[:, ::-1]), frame)
    assert_array_equal(schema.encode(frame.to_numpy()), frame)
    with pytest.raises(InputError, match="no column"):
        schema.encode(frame.set_axis([names[0], 99], axis=1))


@pytest.mark.parametrize("arrow_type", [pa.date32(), pa.date64(), pa.timestamp("s"), None])
def test_every_date_dtype_is_a_date(arrow_type):
    days = pd.Series([date(2020, 1, 2), None, date(2020, 1, 3)])
    if arrow_type:
        days = pd.Series(pa.array(days).cast(arrow_type), dtype=pd.ArrowDtype(arrow_type))
    frame = days.to_frame("day")
    assert_array_equal(TableSchema.infer(frame).encode(frame)[:, 0], [1, nan, 2])


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (pd.Series([7, 12], dtype="Int64"), np.array([7, 12])),
        (pd.Series([7, 12], dtype="int32[pyarrow]"), np.array([7, 12], np.int32)),
        (pd.Series([7, 12], dtype="category"), np.array([7, 12])),
        (pd.Series([True, False], dtype="boolean"), np.array([True, False])),
        (pl.Series(["007", "b"], dtype=pl.Categorical), np.array(["007", "b"], object)),
        (pa.chunked_array([[True], [False]]), np.array([True, False])),
    ],
)
def test_labels_keep_their_type(y, expected):
    assert_array_equal(as_labels(y), expected, strict=True)


@pytest.mark.parametrize("y", [pl.Series([1, None]), pd.array([1, None]), ["a", nan]])
def test_a_missing_label_is_rejected(y):
    with pytest.raises(InputError, match="position 1"):
        as_labels(y)


@pytest.mark.parametrize("row_count", [3, 300])
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_a_large_offset_is_removed_before_float32(container, row_count):
    seconds = np.linspace(0, 60, 300)
    X = np.column_stack([1.7e9 + seconds, seconds])
    features = TableSchema.infer(container(X)).encode(container(X[:row_count]))
    np.testing.assert_allclose(features[:, 0] - features[0, 0], seconds[:row_count], atol=1e-4)
    assert_array_equal(features[:, 1], seconds[:row_count].astype(np.float32))


def test_timestamps_that_differ_by_seconds_stay_distinct():
    frame = pd.DataFrame({"time": pd.date_range("2024-06-01", periods=50, freq="s")})
    assert len(np.unique(TableSchema.infer(frame).encode(frame)[:, 0])) == 50


def test_a_column_that_was_empty_in_training_is_ignored():
    schema = TableSchema.infer(FRAME.assign(remark=nan))
    assert_array_equal(schema.encode(FRAME.assign(remark="cracked")), ENCODED)
    assert_array_equal(schema.encode(FRAME), ENCODED)


def test_text_has_no_features_and_is_read_as_strings():
    titles = [f"steel kettle model {index}" for index in range(30)]
    schema = TableSchema.infer(pd.DataFrame({"title": titles}))
    frame = pd.DataFrame({"Title": ["a kettle", None, "N/A"]})
    assert schema.encode(frame).shape == (3, 0)
    assert schema.read_text(frame)["title"].tolist() == ["a kettle", "", ""]


def test_only_the_most_frequent_categories_are_kept_past_the_limit():
    words = [f"w{index}" for index in range(10_001)] * 3 + ["w9999"]
    schema = TableSchema.infer(pd.DataFrame({"word": words}))
    assert schema.category_counts.tolist() == [10_000]
    assert not np.isnan(schema.encode(pd.DataFrame({"word": ["w9999"]}))).any()


@pytest.mark.parametrize("copies", [1, 20])
def test_overrides_overrule_inference(copies):
    overrides = ColumnOverrides("new", ["zone", "id"], ["area"], ["roof"], na_values=[10, 800])
    schema = TableSchema.infer(FRAME, overrides=overrides)
    kinds = [column["kind"] for column in schema.describe()]
    assert kinds == ["number", "category", "text", "identifier", "number"]
    expected = [[1, 0, 7], [2, nan, nan], [3, nan, 7]]
    assert_array_equal(schema.encode(pd.concat([FRAME] * copies)), expected * copies)
    assert schema.feature_columns.tolist() == [0, 1, 3]


def test_overrides_of_an_array_are_positions():
    X = np.array([[5, 30, 1], [6, 10, -1]])
    schema = TableSchema.infer(X, overrides=ColumnOverrides(id=[0], categorical=[1], na_values=-1))
    assert_array_equal(schema.encode(X), [[1, 1], [0, nan]])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (ColumnOverrides(numeric=["roof"]), '"tin" is not a number'),
        (ColumnOverrides(text=["rof"]), 'did you mean "roof"'),
        (ColumnOverrides(id=["roof"], text=["roof"]), "both identifier and text"),
    ],
)
def test_impossible_overrides_are_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        TableSchema.infer(FRAME, overrides=overrides)


def test_a_file_schema_keeps_its_types_and_learns_categories_from_the_rows():
    file_schema = TableSchema.infer(
        pd.DataFrame({"gene": ["AA", "Aa", "aa"], "code": ["1", "2", "x"]}),
        overrides=ColumnOverrides(categorical="code"),
    )
    schema = TableSchema.infer(
        pd.DataFrame({"gene": ["AA", "Aa"], "code": ["1", "2"]}), file_schema
    )
    actual = schema.encode(pd.DataFrame({"gene": ["Aa", "aa"], "code": ["2", "x"]}))
    assert_array_equal(actual, [[1, 1], [nan, nan]])


@pytest.mark.parametrize("copies", [1, 20])
@pytest.mark.filterwarnings("ignore:.*is not a date")
def test_a_format_1_column_keeps_the_conventions_of_that_format(copies):
    def migrate_column(name, kind, parts=()):
        fields = {"name": name, "kind": kind, "categories": (), "parts": parts, "reason": ""}
        record = Record("inputs.Column", fields | {"day_first": True, "typical": None})
        return instantiate_records(migrate_record(record, 1), {})

    schema = TableSchema(
        (migrate_column("day", "date", ("time",)), migrate_column("size", "number"))
    )
    days = ["2020-01-01T21:00+09:00", "01/01/69", "2020-01-02", "9999-12-31"]
    frame = pd.DataFrame({"day": days * copies, "size": "$5M"})
    assert_array_equal(schema.encode(frame), [[0.5, 5], [17898, 5], [1, 5], [nan, 5]] * copies)
