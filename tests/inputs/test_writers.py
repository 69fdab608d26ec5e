import pandas as pd
import pytest
from openpyxl import load_workbook

from manyfit.errors import InputError
from manyfit.inputs.writers import write_table

FRAME = pd.DataFrame({"label": ["007", 'a,"b"\nc', "-1", "+ve"], "p": [0.1, 1 / 3, -2.0, 1e-9]})


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.parquet", "t.xlsx"])
def test_batches_are_written_as_one_table(tmp_path, name):
    path = tmp_path / name
    assert write_table([FRAME[:1], FRAME[1:]], path) == 4
    if name == "t.parquet":
        actual = pd.read_parquet(path)
    elif name == "t.xlsx":
        actual = pd.read_excel(path, dtype={"label": str}, engine="openpyxl")
    else:
        actual = pd.read_csv(path, sep="\t" if "tsv" in name else ",", dtype={"label": str})
    pd.testing.assert_frame_equal(actual, FRAME)


def test_formulas_stay_text(tmp_path):
    frame = pd.DataFrame({"=A1": ["=1+1", "@SUM(A1)"]})
    write_table([frame], tmp_path / "t.csv")
    write_table([frame], tmp_path / "t.xlsx")
    assert (tmp_path / "t.csv").read_text() == "'=A1\n'=1+1\n'@SUM(A1)\n"
    cells = [
        (cell.value, cell.data_type) for cell in load_workbook(tmp_path / "t.xlsx").active["A"]
    ]
    assert cells == [("=A1", "s"), ("=1+1", "s"), ("@SUM(A1)", "s")]


def test_a_failure_halfway_leaves_the_old_file(tmp_path):
    def iter_failing_frames():
        yield FRAME
        raise InputError("row 5")

    (tmp_path / "t.csv").write_text("old")
    with pytest.raises(InputError):
        write_table(iter_failing_frames(), tmp_path / "t.csv")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
