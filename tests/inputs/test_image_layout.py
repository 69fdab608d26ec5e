import pytest

from manyfit import InputError
from manyfit.inputs.image_layout import select_images


def create_files(root, directories):
    for directory in directories.split():
        (root / directory).mkdir(parents=True, exist_ok=True)
        (root / directory / "0.png").touch()


@pytest.mark.parametrize(
    ("directories", "resplit", "train_prefixes", "test_prefixes"),
    [
        ("train/a val/a", False, ["train/"], ["val/"]),
        ("TRAIN/a Valid/a Test/a", False, ["TRAIN/", "Valid/"], ["Test/"]),
        ("train/a validation/a test", False, ["train/"], ["validation/"]),
        ("train/a test/unknown", False, ["train/"], None),
        ("train/a val/a test/a", True, ["train/", "val/"], None),
        ("x_train/x_train/a x_test/x_test/a", False, ["x_train/x_train/"], ["x_test/x_test/"]),
        ("train/a train/b", False, ["train/"], None),
        ("car train", False, [""], None),
        ("car/red train/steam", False, [""], None),
    ],
)
def test_layout_determines_the_split(tmp_path, directories, resplit, train_prefixes, test_prefixes):
    create_files(tmp_path, directories)
    train, test = select_images(tmp_path, resplit=resplit)
    assert (train.prefixes, test and test.prefixes) == (train_prefixes, test_prefixes)


@pytest.mark.parametrize(
    ("test_name", "expected"),
    [("val", ["train/"]), ("test", ["train/", "val/"]), (".", ["train/", "val/"])],
)
def test_explicit_test_directory_is_never_trained_on(tmp_path, test_name, expected):
    create_files(tmp_path, "train/a val/a test/a")
    train, test = select_images(tmp_path, tmp_path / test_name)
    assert train.prefixes == expected
    assert list(test.get_labels().values()) == ["a"]


def test_ignored_directories_are_reported(tmp_path):
    create_files(tmp_path, "train/a val/a test extra")
    train, _ = select_images(tmp_path)
    assert "the test images are val/" in train.notes[0]
    assert "Ignored test/" in train.notes[1]
    assert "Ignored extra/" in train.warnings[0]


def test_split_without_class_directories_is_rejected(tmp_path):
    create_files(tmp_path, "train test")
    with pytest.raises(InputError, match="train/CLASS/IMAGE"):
        select_images(tmp_path)
