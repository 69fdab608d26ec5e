import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from manyfit.errors import InputError
from manyfit.flows.jobs.bag import BagJob
from manyfit.inputs import partitions
from manyfit.inputs.labeled_table import read_labeled_table, split_labeled_table
from manyfit.inputs.row_counts import DropReason
from manyfit.inputs.row_hashing import hash_rows
from manyfit.inputs.schema import ColumnOverrides, TableSchema
from manyfit.inputs.targets import infer_task
from manyfit.parallel import JoblibExecutor

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "size": RNG.normal(size=400).round(3),
        "town": RNG.choice(["Oslo", "Bergen", "Molde"], 400),
        "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(900, size=400), "D"),
        "new": RNG.random(400) < 0.5,
        "y": RNG.normal(size=400).round(6),
    }
)


@pytest.fixture
def read(tmp_path):
    def read_frame(frame, target="y", **options):
        frame.to_csv(tmp_path / "t.csv", index=False)
        return read_labeled_table(tmp_path / "t.csv", target, **options)

    return read_frame


def get_test_targets(table):
    return sorted(split_labeled_table(table, 0.2, seed=0)[1].y)


def test_the_split_ignores_format_order_case_and_a_saved_index(read, tmp_path):
    other = TABLE.iloc[::-1, ::-1].rename(columns=str.upper)
    other.astype({"SIZE": "float32"}).to_parquet(tmp_path / "t.parquet")
    other.to_excel(tmp_path / "t.xlsx")
    other.to_csv(tmp_path / "t.tsv", sep=";", decimal=",", date_format="%d/%m/%Y")
    for name in ("t.parquet", "t.xlsx", "t.tsv"):
        assert get_test_targets(read_labeled_table(tmp_path / name, "y")) == get_test_targets(
            read(TABLE)
        )


def test_a_table_that_grows_keeps_its_test_rows(read):
    first_rows = TABLE.iloc[:250]
    assert get_test_targets(read(first_rows)) == [
        y for y in get_test_targets(read(TABLE)) if y in set(first_rows.y)
    ]


def test_copies_and_groups_stay_on_one_side(read):
    train, test = split_labeled_table(read(pd.concat([TABLE] * 2).assign(id=range(800))), 0.3, 1)
    assert set(train.y).isdisjoint(test.y)
    train, test = split_labeled_table(
        read(TABLE.assign(shop=TABLE.index % 23), group="Shop"), 0.3, 1
    )
    assert "shop" not in train.X and set(train.identifiers.shop).isdisjoint(test.identifiers.shop)


def test_holdout_rows_can_be_traced_to_the_table(read):
    test = split_labeled_table(read(TABLE), 50, seed=0)[1]
    assert TABLE.y[test.identifiers.row - 1].tolist() == test.y.tolist() and len(test) == 50


@pytest.mark.parametrize(
    "labels", [["007", "NA", "7"], ["007", "010", "NA"], ["None", "=1+1", "a|b"], [1, 2, 5]]
)
def test_labels_keep_their_spelling(read, labels):
    table = read(TABLE.assign(y=np.resize(labels, 400)))
    assert (table.task, table.y[:3].tolist()) == ("classification", labels)


def test_a_test_table_takes_the_training_spelling_of_labels(read):
    train = read(TABLE.assign(y=np.resize(["Cat", "Dog"], 400)))
    test = read(TABLE.head(3).assign(y=["DOG ", "cat", "Emu"]).iloc[:, ::-1], like=train)
    assert test.y.tolist() == ["Dog", "Cat", "Emu"]
    columns = TableSchema.infer(train.X)
    np.testing.assert_array_equal(columns.encode(test.X), columns.encode(train.X)[:3])


def test_rows_without_a_target_are_counted_and_left_out(read):
    table = read(TABLE.assign(y=["NA", "?", "", *TABLE.y[3:]]))
    assert len(table) == 397 and '3 rows have no target "y"' in table.warnings[0]


def test_left_out_columns_are_listed_and_reach_the_model(read):
    extra = {"sample": range(1, 401), "day": range(400), "same": 1, "blank": None}
    table = read(TABLE.assign(**extra), drop=["town"])
    assert list(table.X) == ["size", "sold", "new", "day"]
    schema = TableSchema.infer(table.X, table.schema)
    excluded = [column["name"] for column in schema.describe() if column["reason"]]
    assert excluded == ["town", "sample", "same", "blank"]
    assert all(f'"{name}"' in table.notes[0] for name in excluded)


@pytest.mark.parametrize(
    ("y", "leak"),
    [
        (TABLE.y, np.exp(TABLE.y)),
        (np.digitize(TABLE.y, [-1, 1]), TABLE.y),
        (TABLE.y > 0, np.where(TABLE.y > 0, "paid", "owing")),
    ],
    ids=["transformed", "binned", "renamed"],
)
def test_only_the_column_that_leaks_the_target_is_reported(read, y, leak):
    (warning,) = read(TABLE.assign(y=y, leak=leak).sort_values("y")).warnings
    assert '"leak" leaks the target' in warning


@pytest.mark.parametrize(
    ("name", "values", "task"),
    [
        ("y", RNG.poisson(3, 500), "regression"),
        ("y", RNG.poisson(0.8, 500), "regression"),
        ("y", RNG.integers(1000, size=500), "regression"),
        ("rating", RNG.integers(1, 6, 500), "regression"),
        ("y", RNG.integers(10, size=500), "classification"),
        ("y", RNG.choice([101, 205, 330, 470, 999], 500), "classification"),
        ("y", np.repeat(range(100), 16), "classification"),
        ("score", RNG.integers(2, size=500), "classification"),
        ("Cover_Type", RNG.poisson(3, 500), "classification"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_counts_are_distinguished_from_codes(name, values, task):
    assert infer_task(name, values.astype(float))[0] == task


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (TABLE, {"target": "sise"}, 'no column "sise"; did you mean "size"'),
        (TABLE, {"drop": ["towm"]}, 'no column "towm"'),
        (TABLE, {"group": "y"}, "is the target"),
        (TABLE.assign(y=3), {}, "constant"),
        (TABLE.assign(y=None), {}, "empty in every row"),
        (TABLE.assign(y=[*TABLE.y[:-1], "high"]), {}, 'row 401, column "y": "high"'),
        (TABLE, {"target": "town", "task": "regression"}, "is not a number"),
        (TABLE[["y"]].assign(id=range(400)), {}, "no column to learn from"),
        (
            pd.DataFrame({"a": 1, "y": [f"c{index}" for index in range(2001)] * 2}),
            {},
            "limit of 2,000",
        ),
    ],
)
def test_a_table_that_cannot_be_learned_from_is_rejected(read, frame, options, message):
    with pytest.raises(InputError, match=message):
        read(frame, **options)


def test_reading_imports_nothing_heavy():
    modules = "manyfit.inputs.descriptor_tables, manyfit.inputs.partitions"
    code = f"import sys, {modules}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"sklearn", "numba", "prefect", "dask"}.isdisjoint(imported)


@pytest.mark.parametrize(
    ("file", "target", "shape", "task"),
    [
        ("tables/california-housing/housing.csv", "median_house_value", (20640, 9), "regression"),
        ("tables/wine-quality/winequality-red.csv", "quality", (1599, 11), "regression"),
        (
            "tables/concrete/Concrete_Data.xls",
            "Concrete compressive strength(MPa, megapascals)",
            (1030, 8),
            "regression",
        ),
        ("tables/power-plant/Folds5x2_pp.xlsx", "PE", (9568, 4), "regression"),
        ("tables/abalone/abalone.noheader.csv", "9", (4177, 8), "regression"),
        ("tables/glass/glass.noheader.csv", "10", (214, 9), "classification"),
        ("tables/letter/letter.csv", "letter", (20000, 16), "classification"),
        ("houses/features.csv", "iou", (3374, 20), "regression"),
    ],
)
def test_real_tables_are_read_as_they_are(shared_data, file, target, shape, task):
    table = read_labeled_table(shared_data / file, target)
    assert (table.X.shape, table.task, table.warnings) == (shape, task, ())


def test_every_row_is_accounted_for(tmp_path):
    text = TABLE.assign(y=[None, *TABLE.y[1:]]).to_csv(index=False)
    (tmp_path / "t.csv").write_text(f"{text}\n{text}")
    counts = read_labeled_table(tmp_path / "t.csv", "y").row_counts
    expected = {DropReason.BLANK: 1, DropReason.REPEATED_HEADER: 1, DropReason.MISSING_TARGET: 2}
    assert (counts.read, counts.used, counts.dropped) == (802, 798, expected)


def test_a_marker_that_is_read_as_a_class_is_reported_and_can_be_declared_missing(read):
    frame = TABLE.assign(y=np.resize(["elm", "oak", "elm", "NA"], 400))
    (warning,) = read(frame).warnings
    assert '"NA" was read as a class (100 rows)' in warning and "--na-values" in warning
    table = read(frame, overrides=ColumnOverrides(na_values=["NA"]))
    assert set(table.y) == {"elm", "oak"}
    assert table.row_counts.dropped == {DropReason.MISSING_TARGET: 100}


@pytest.mark.parametrize("sentinel", [-200, -999.9, 9999])
def test_a_sentinel_is_reported_and_can_be_declared_missing(read, sentinel):
    frame = TABLE.copy()
    frame.loc[:9, "y"] = frame.loc[5:19, "size"] = sentinel
    (warning,) = read(frame).warnings
    assert (
        f'"size", "y", and was read as a number; if it means missing, give --na-values={sentinel}'
        in warning
    )
    table = read(frame, overrides=ColumnOverrides(na_values=[sentinel]))
    assert (len(table), table.X["size"].isna().sum()) == (390, 10)
    assert np.isnan(TableSchema.infer(table.X, table.schema).encode(frame[5:6])[0, 0])


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_long_identifiers_are_copied_exactly(tmp_path, suffix):
    accounts = pd.array([None, *range(1234567890123456789, 1234567890123457188)])
    frame, path = TABLE.assign(account_number=accounts), tmp_path / f"t{suffix}"
    (frame.to_csv if suffix == ".csv" else frame.to_parquet)(path, index=False)
    identifiers = read_labeled_table(path, "y").identifiers
    assert identifiers.account_number[1:].tolist() == list(map(str, accounts[1:]))


def test_binary_and_nested_columns_are_excluded_and_named(tmp_path):
    frame = TABLE.assign(
        geometry=b"\xa1\xff", tags=[[1]] * 400, town=TABLE.town.str.encode("utf-8")
    )
    frame.to_parquet(tmp_path / "t.parquet")
    table = read_labeled_table(tmp_path / "t.parquet", "y")
    assert list(table.X) == list(TABLE)[:-1] and set(table.X.town) == set(TABLE.town)
    assert '"geometry" (it contains binary' in table.notes[0] and '"tags"' in table.notes[0]


def test_text_counts_in_the_row_hashes(read):
    titles = [f"steel kettle model {row}" for row in range(400)]
    assert len(set(read(pd.DataFrame({"title": titles, "y": [0, 1] * 200})).keys)) == 400


def test_row_hashes_are_those_of_the_first_release(read):
    frame = pd.DataFrame(
        {
            "a": [0.5, None] * 3,
            "b": ["x", "Y"] * 3,
            "c": ["2020-01-31 10:00+01:00", "2020-02-01 10:00+01:00"] * 3,
            "y": [1, 0] * 3,
        }
    )
    assert read(frame).keys[:2].tolist() == [416000455304501019, 9052385194668895115]


@pytest.mark.parametrize("width", [3, 300])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32, np.float64, object])
def test_only_duplicate_rows_hash_alike(dtype, width):
    rows = np.eye(width)[[0, 1, 0, 2]].astype(dtype)
    assert pd.factorize(hash_rows(rows, np.asfortranarray(rows)))[0].tolist() == [0, 1, 0, 2]


def test_the_previous_schema_and_task_are_kept(read):
    previous = read(TABLE.assign(zip=np.resize(["02134", "94110"], 400), blank=None))
    frame = TABLE.assign(zip=np.resize([60614, 94110], 400), blank="x", y=np.resize([1, 2], 400))
    table = read(frame, previous_schema=previous.schema, previous_task=previous.task)
    assert table.task == "regression" and "blank" not in table.X
    assert table.X.zip.cat.categories.tolist() == ["60614", "94110"]
    overrides = ColumnOverrides(numeric=["zip"], categorical=["y"])
    table = read(
        frame, previous_schema=previous.schema, previous_task=previous.task, overrides=overrides
    )
    assert (table.task, table.X.zip.dtype) == ("classification", float)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_a_job_reads_a_data_frame_as_it_reads_a_file(read, convert):
    train, test = BagJob(data=convert(TABLE), test=convert(TABLE[:9]), target="y").read_input()
    assert train.keys.tolist() == read(TABLE).keys.tolist()
    assert test.keys.tolist() == train.keys[:9].tolist()


def test_a_job_passes_its_overrides_to_a_large_table(tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "LARGE_CELLS", 100)
    frame = TABLE.assign(shop=TABLE.index % 5, y=["-200", "NA", None, *map(str, TABLE.y[3:])])
    frame.to_parquet(tmp_path / "t.parquet")
    job = BagJob(data=tmp_path / "t.parquet", target="y", categorical="shop", na_values=[-200])
    profile = partitions.profile_table(job.read_input(), 0.2, 0, JoblibExecutor(1))
    assert profile.sample.X.shop.dtype == "category"
    assert (profile.row_counts.read, profile.row_counts.used) == (400, 397)
