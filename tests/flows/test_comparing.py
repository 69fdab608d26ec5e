import numpy as np
import pandas as pd
import pytest

from manyfit import load
from manyfit.comparison.methods import METHODS
from manyfit.multiview import memory
from tests.flows.tables import read_report, write_views


@pytest.fixture
def data(tmp_path):
    return write_views(tmp_path / "data")


def test_all_methods_are_evaluated_and_the_cross_validation_winner_is_saved(
    run_cli, data, tmp_path
):
    test_directory = write_views(tmp_path / "new", rows=60)
    result = run_cli("compare", data, "--test", test_directory, "--out", "out")
    assert result.returncode == 0, result.stderr
    report = read_report(tmp_path / "out")
    methods, winner = report["methods"], report["winner"]
    assert list(methods) == list(METHODS)
    lower, upper = report["confidence"]["test"]["brier"]
    assert lower < report["test"]["brier"] < upper
    assert all(
        method["accuracy"] > 0.5 and method["fit_seconds"] > 0 for method in methods.values()
    )
    assert methods[winner]["fold_accuracy"] == max(
        method["fold_accuracy"] for method in methods.values()
    )
    decomposition = report["decomposition"]
    assert decomposition["variance"] > 0
    assert decomposition["member_error"] == pytest.approx(
        decomposition["squared_bias"] + decomposition["variance"]
    )
    assert f"Saved {winner}, which has the highest cross-validated accuracy" in result.stdout

    assert (
        run_cli("predict", "out/model.manyfit", test_directory, "--out", "again.csv").returncode
        == 0
    )
    first, repeated = pd.read_csv("out/predictions.csv"), pd.read_csv("again.csv")
    assert repeated.prediction.tolist() == first.prediction.tolist()
    assert np.mean(first.prediction == first.actual) == pytest.approx(methods[winner]["accuracy"])


def test_each_repeat_equals_the_boost_run_with_its_seed(run_cli, data, tmp_path):
    split = data, "--train-per-class", 8
    assert run_cli("compare", *split, "--methods", "nn,boost", "--repeats", 3).returncode == 0
    report = read_report(tmp_path / "manyfit-out")
    boost = report["methods"]["boost"]
    assert report["run"]["fitted"] == 2 * 3
    assert boost["std"] == pytest.approx(np.std(boost["accuracies"], ddof=1))
    assert set(report["descriptors"]) == {"shape", "colour"}
    assert run_cli("boost", *split, "--seed", 2, "--out", "boost").returncode == 0
    assert boost["accuracies"][2] == read_report(tmp_path / "boost")["test"]["accuracy"]


def test_methods_whose_distances_exceed_memory_are_skipped_by_name(
    run_cli, data, tmp_path, monkeypatch
):
    # The 96 training items fit once, as the single-descriptor SVM needs, but not three times.
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 2**29 + 2 * 4 * 96**2)
    result = run_cli("compare", data, "--methods", "knn,mkl")
    assert (result.returncode, "add boost to --methods" in result.stderr) == (2, True)

    options = data, "--descriptors", "shape"
    result = run_cli("compare", *options, "--methods", "knn,mkl,boost", "--repeats", 1)
    assert result.returncode == 0, result.stderr
    assert "Skipped: knn, mkl" in result.stdout + result.stderr
    report = read_report(tmp_path / "manyfit-out")
    assert (report["skipped"], list(report["methods"])) == (["knn", "mkl"], ["boost"])

    assert run_cli("boost", *options, "--solver", "nystroem", "--out", "boost").returncode == 0
    expected = read_report(tmp_path / "boost")
    assert load(tmp_path / "boost/model.manyfit").classifier.solver_ == "nystroem"
    assert report["test"] == pytest.approx(expected["test"], abs=1e-3)
    for directory in ("manyfit-out", "boost"):
        arguments = f"{directory}/model.manyfit", data, "--out", f"{directory}.csv"
        assert run_cli("predict", *arguments).returncode == 0
    assert pd.read_csv("manyfit-out.csv").prediction.equals(pd.read_csv("boost.csv").prediction)


def test_unknown_method_is_rejected_with_a_suggestion(run_cli, data):
    result = run_cli("compare", data, "--methods", "knn,mlk")
    assert (result.returncode, 'did you mean "mkl"' in result.stderr) == (2, True)
