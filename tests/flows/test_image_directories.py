import shutil

import pandas as pd

from manyfit import load
from manyfit.tasks.result_cache import DiskResultCache
from manyfit.vision.samples import write_samples
from tests.flows.tables import read_report


def test_a_directory_of_images_becomes_a_model_that_labels_new_ones(run_cli, tmp_path):
    photos = write_samples(tmp_path / "photos", per_class=9)
    job = "boost", photos, "--descriptors", "appcolour,shape360,gbdist", "--test-size", 0.3
    result = run_cli(*job)
    assert result.returncode == 0, result.stderr
    assert read_report(tmp_path / "manyfit-out")["test"]["accuracy"] > 0.5

    assert run_cli("predict", "manyfit-out/model.manyfit", photos, "--out", "p.csv").returncode == 0
    tested = pd.read_csv("manyfit-out/predictions.csv", index_col="file").prediction
    everything = pd.read_csv("p.csv", index_col="file").prediction
    assert len(everything) == 45 and everything[tested.index].equals(tested)
    in_python = load("manyfit-out/model.manyfit").predict(photos / file for file in tested.index)
    assert in_python.tolist() == tested.tolist()

    stored = len(list(DiskResultCache().iter_entries()))
    shutil.copy(photos / "sky/01.jpg", photos / "sky/copy.jpg")
    assert run_cli(*job).returncode == 0
    assert (
        len(list(DiskResultCache().iter_entries())) - stored < 45
    )  # describing them again would add 135


def test_an_unreadable_image_stops_the_job_before_it_starts(run_cli, tmp_path):
    photos = write_samples(tmp_path / "photos", per_class=2)
    (photos / "sky/broken.png").write_text("no image")
    rejected = run_cli("boost", photos)
    assert (rejected.returncode, "sky/broken.png" in rejected.stderr) == (2, True)
    assert not list(DiskResultCache().iter_entries())


def test_val_directory_is_the_test_set_and_its_errors_are_shown(run_cli, tmp_path):
    train = write_samples(tmp_path / "photos/train", per_class=6)
    (validation := tmp_path / "photos/val/sky").mkdir(parents=True)
    (train / "sky/01.jpg").rename(validation / "correct.jpg")
    (train / "pagoda/01.jpg").rename(validation / "mislabeled.jpg")
    for command, *options in ("compare", "--methods", "knn"), ("boost",):
        result = run_cli(command, "photos", "--descriptors", "shape360", "--out", command, *options)
        assert result.returncode == 0, result.stderr
        assert "the test images are val/" in result.stdout
        files = pd.read_csv(f"{command}/predictions.csv").file
        assert files.tolist() == ["val/sky/correct.jpg", "val/sky/mislabeled.jpg"]
    assert "data:image/jpeg" in (tmp_path / "boost/report.html").read_text()
