"""The graph's features are bit for bit those of `TableSchema.encode`."""

import numpy as np
import pandas as pd
import pytest

from manyfit.export.dates import DATE_PART_EXPORTERS
from manyfit.export.graph import GraphBuilder
from manyfit.export.preprocessing import COLUMN_EXPORTERS, export_schema
from manyfit.inputs.column import Column, ColumnKind
from manyfit.inputs.dates import DATE_PARTS
from manyfit.inputs.parse_context import ParseContext
from manyfit.inputs.schema import TableSchema
from tests.export.runtimes import each_runtime, run_reference

TIMES = pd.Series(
    np.random.default_rng(0).integers(-3 * 10**15, 5 * 10**15, 150).astype("datetime64[us]")
)


def convert_schema(schema):
    graph = GraphBuilder()
    graph.add_output("features", export_schema(graph, schema), (len(schema.feature_names),))
    return graph.build_model()


def assert_equal_features(run_graph, column, values, na_values=()):
    schema, table = TableSchema((column,), na_values=na_values), pd.DataFrame({"x": values})
    expected = schema.encode(table, ParseContext(warn=lambda message: None))
    np.testing.assert_array_equal(run_graph(convert_schema(schema), table)[0], expected)
    assert np.isfinite(expected).any()


def create_date_column(**options):
    return Column("x", ColumnKind.DATE, parts=tuple(DATE_PARTS), offset=1234.5, **options)


def test_every_date_part_has_an_exporter():
    assert DATE_PART_EXPORTERS.keys() == DATE_PARTS.keys()


def test_every_used_column_kind_but_text_has_an_exporter():
    used_kinds = {kind for kind in ColumnKind if Column("x", kind).is_used}
    assert used_kinds - COLUMN_EXPORTERS.keys() == {ColumnKind.TEXT}


@each_runtime
def test_offset_is_subtracted_in_float64_and_na_values_are_missing(run_graph):
    values = [1.7e9 + 0.25, 1.7e9 + 1, np.nan, -999.0]
    assert_equal_features(run_graph, Column("x", offset=1.7e9), values, ("-999", "unknown"))


@each_runtime
@pytest.mark.parametrize("is_case_sensitive", [False, True])
def test_category_spellings(run_graph, is_case_sensitive):
    categories = (
        *(
            "New York",
            "Zürich",
            "Straße",
            "Οδός",
            "東京",
            "a+b (c)",
            "U.S.",
            "NA",
            "s\u0131ra",
            "sira",
        ),
        *("7", "007", "2.5", "0", "-0.5", "100", "unknown"),
        *(f"shop {number}" for number in range(300)),
    )
    variants = (str, str.upper, str.lower, str.swapcase, " {}\t".format, "{}.".format, "{}x".format)
    values = [convert(category) for category in categories[:20] for convert in variants]
    values += ["new \xa0york", "NewYork", "Zu\u0308rich", "u.s", "7.0", "+07", "2,50", "-.5", "0.0"]
    values += [
        "",
        None,
        "n/a",
        "NULL",
        "25",
        "1000",
        "shop 126",
        "SHOP 127",
        "shop 299",
        "shop 300",
    ]
    column = Column(
        "x", ColumnKind.CATEGORY, categories=categories, is_case_sensitive=is_case_sensitive
    )
    assert_equal_features(run_graph, column, values, ("unknown",))


@each_runtime
def test_boolean_spellings(run_graph):
    values = ["True", "FALSE", " yes", "No", "Y", "n", "t", "F", "1", "0.0", "", "N/A"]
    column = Column("x", ColumnKind.BOOLEAN)
    assert_equal_features(run_graph, column, values)
    with pytest.raises((IndexError, RuntimeError), match=r"out of bounds|not true or false"):
        run_graph(convert_schema(TableSchema((column,))), pd.DataFrame({"x": ["yes", "maybe"]}))


@pytest.mark.parametrize("is_masked", [False, True])
def test_distant_years(is_masked):
    values = ["1599-12-31", "1600-01-01", "2299-12-31", "2300-01-01", "9999-12-31"]
    assert_equal_features(run_reference, create_date_column(masks_distant_years=is_masked), values)


@each_runtime
def test_iso_dates(run_graph):
    notations = ["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M:%S.%f", "%Y/%m/%d", "%Y-%m", "%H:%M"]
    values = [text for notation in notations for text in TIMES.dt.strftime(notation)]
    values += ["2024-02-29", "2023-02-29", "2000-12-31T23:59:59-05:00", "", None, "NaT"]
    assert_equal_features(run_graph, create_date_column(), values)


@each_runtime
@pytest.mark.parametrize(("day_first", "order"), [(True, "%d.%m."), (False, "%m/%d/")])
def test_dates_in_the_training_notation(run_graph, day_first, order):
    notations = [f"{order}%Y", f"{order}%y %H:%M", "%Y-%m-%d"]
    values = [text for notation in notations for text in TIMES.dt.strftime(notation)]
    column = create_date_column(day_first=day_first, century_start=1955, has_dotted_times=False)
    assert_equal_features(run_graph, column, values)


@each_runtime
@pytest.mark.parametrize("time_zone", ["UTC", "UTC-03:30"])
def test_dates_are_converted_to_a_fixed_time_zone(run_graph, time_zone):
    texts = [*TIMES.dt.strftime("%Y-%m-%dT%H:%M:%S"), "2024-03-01T00:10:00", "1999-12-31T23:00:00"]
    values = [text + offset for offset in ("Z", "+09:00", "-11:30", "") for text in texts]
    assert_equal_features(run_graph, create_date_column(time_zone=time_zone), values)


@each_runtime
def test_unsupported_date_notation_fails_the_run(run_graph):
    model = convert_schema(TableSchema((create_date_column(),)))
    with pytest.raises((IndexError, RuntimeError), match=r"out of bounds|not an ISO 8601 date"):
        run_graph(model, pd.DataFrame({"x": ["2024-01-31", "31 January 2024"]}))
