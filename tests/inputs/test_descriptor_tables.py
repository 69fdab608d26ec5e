import numpy as np
import pytest

from manyfit.errors import InputError
from manyfit.inputs.descriptor_tables import read_descriptor_tables

FILES = {
    "shape.csv": "a,b\n1,0\n2,0\n3,0\n",
    "tone.tsv": "c\td\n0,5\t7\n1,5\t\n2,5\t9\n",
    "labels.csv": "label\n007\nNA\n007\n",
    "README.md": "not a table",
}


@pytest.fixture
def write_directory(tmp_path_factory):
    def write(changes=None):
        path = tmp_path_factory.mktemp("result")
        for name, text in (FILES | (changes or {})).items():
            if text:
                (path / name).write_text(text)
        return path

    return write


def test_each_table_is_a_descriptor(write_directory):
    result = read_descriptor_tables(write_directory())
    expected = {"shape": [[1, 0], [2, 0], [3, 0]], "tone": [[0.5, 7], [1.5, np.nan], [2.5, 9]]}
    np.testing.assert_equal(result.tables, expected)
    assert result.labels.tolist() == ["007", "NA", "007"]


def test_new_items_are_read_like_the_training_ones(write_directory):
    trained = read_descriptor_tables(write_directory())
    changes = {"shape.csv": "B;x;A\n0;5;1\n0;5;2\n0;5;3\n", "labels.csv": None, "more.csv": "z\n1"}
    result = read_descriptor_tables(
        write_directory(changes), with_labels=False, like=trained.columns
    )
    np.testing.assert_equal(result.tables, trained.tables)


def test_tables_that_share_an_identifier_are_aligned_by_it(write_directory):
    changes = {"shape.csv": "id,a\nz,3\nx,1\ny,2\n", "labels.csv": "id,kind\nx,p\ny,q\nz,p\n"}
    result = read_descriptor_tables(write_directory(changes), names=["shape"])
    assert result.tables["shape"].tolist() == [[1], [2], [3]]
    assert result.identifiers["id"].tolist() == ["x", "y", "z"]


@pytest.mark.parametrize("missing_label", ["?", "", '""'])
def test_an_item_without_a_label_is_left_out_of_every_table(write_directory, missing_label):
    result = read_descriptor_tables(
        write_directory({"labels.csv": f"label\np\n{missing_label}\nq\n"})
    )
    assert result.tables["shape"][:, 0].tolist() == [1, 3] and "no label" in result.warnings[0]


@pytest.mark.parametrize(
    ("changes", "names", "message"),
    [
        ({"labels.csv": None}, None, r"labels\.csv: no such file"),
        ({"shape.csv": "a\n1\n2\n"}, None, r"shape\.csv: 2 rows, but labels\.csv has 3"),
        ({"labels.csv": "label\np\np\np\n"}, None, "constant"),
        ({"labels.csv": "u,v\np,q\nq,p\np,p\n"}, None, "which column"),
        ({}, ["shap"], 'did you mean "shape"'),
    ],
)
def test_a_bad_directory_is_rejected_by_the_name_of_the_file(
    write_directory, changes, names, message
):
    with pytest.raises(InputError, match=message):
        read_descriptor_tables(write_directory(changes), names=names)
