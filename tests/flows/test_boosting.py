import json

import numpy as np
import pandas as pd
import pytest
from distributed import protocol

from manyfit import BoostedSVMClassifier, InputError, load
from manyfit.flows import BoostJob
from tests.cluster import LoopbackCluster

LABELS = np.array(["007", "NA", "<b>a|b</b>"])


def write_descriptor_tables(directory, rows=150, seed=0):
    """A histogram, measurements in mixed units, and noise."""
    rng, y = np.random.default_rng(seed), np.arange(rows) % 3
    tables = {
        "colour": [rng.dirichlet(2 + 3 * np.eye(4)[label]) for label in y],
        "size": (2 * np.eye(3)[y] + rng.normal(size=(rows, 3))) * [1, 100, 0.01],
        "static": rng.normal(size=(rows, 5)),
    }
    directory.mkdir()
    for name, table in tables.items():
        pd.DataFrame(table).add_prefix(name).to_csv(directory / f"{name}.csv", index=False)
    pd.DataFrame({"label": LABELS[y]}).to_csv(directory / "labels.csv", index=False)
    return directory


def edit_table(file, change):
    change(pd.read_csv(file, keep_default_na=False)).to_csv(file, index=False)


def read_text_table(file):
    return pd.read_csv(file, dtype={"prediction": str, "actual": str}, keep_default_na=False)


def insert_negative_value(table):
    table.iloc[4, 1] = -0.5
    return table


@pytest.fixture
def data(tmp_path):
    return write_descriptor_tables(tmp_path / "data")


def test_tables_produce_a_report_and_a_model_that_predicts_new_tables(
    run_cli, prefect_client, data, tmp_path
):
    test_directory, out = write_descriptor_tables(tmp_path / "new", 90, seed=1), tmp_path / "out"
    edit_table(
        test_directory / "size.csv",
        lambda table: table.iloc[:, ::-1].mask(np.eye(90, 3, dtype=bool)),
    )
    assert run_cli("boost", data, "--test", test_directory, "--out", out).returncode == 0

    report = json.loads((out / "report.json").read_text())
    members = {member["name"]: member for member in report["members"]}
    predictions = read_text_table(out / "predictions.csv")
    assert predictions.actual.tolist() == LABELS[np.arange(90) % 3].tolist()
    assert report["test"]["accuracy"] == pytest.approx(
        np.mean(predictions.prediction == predictions.actual)
    )
    assert report["test"]["accuracy"] > 0.85
    difference = report["confidence"]["differences"]["best_single"]["brier"]
    expected = report["test"]["brier"] - report["baselines"]["best_single"]["brier"]
    assert difference["difference"] == pytest.approx(expected)
    assert difference["interval"][0] < expected < difference["interval"][1]
    assert report["rounds"][-1]["test_accuracy"] == pytest.approx(report["test"]["accuracy"])
    assert sum(member["weight"] for member in members.values()) == pytest.approx(1)
    assert members["static"]["weight"] == 0
    assert members["colour"]["metric"] == "chi2" and "standardised" in members["size"]["metric"]
    best = max(["colour", "size", "static"], key=lambda name: members[name]["fold_accuracy"])
    assert report["baselines"]["best_single"]["accuracy"] == members[best]["accuracy"]
    assert report["baselines"]["mean_kernel"]["accuracy"] == members["mean kernel"]["accuracy"]
    decomposition = report["decomposition"]
    assert decomposition["member_error"] == pytest.approx(
        decomposition["squared_bias"] + decomposition["variance"]
    )
    assert decomposition["variance"] > 0 and report["run"]["fitted"] == len(members)
    page = (out / "report.html").read_text()
    assert "<b>a|b" not in page and "&lt;b&gt;a|b" in page
    stages = {task.name for task in prefect_client.read_task_runs()}
    assert {"descriptor colour", "descriptor size", "descriptor static"} <= stages

    (test_directory / "labels.csv").unlink()
    assert (
        run_cli("predict", out / "model.manyfit", test_directory, "--out", "again.csv").returncode
        == 0
    )
    repeated = read_text_table(tmp_path / "again.csv")
    pd.testing.assert_frame_equal(repeated, predictions[repeated.columns])

    concatenated = np.hstack([pd.read_csv(data / f"{name}.csv") for name in list(members)[:3]])
    predicted = load(out / "model.manyfit").predict(concatenated)
    assert np.mean(predicted == LABELS[np.arange(150) % 3]) > 0.85

    edit_table(test_directory / "colour.csv", insert_negative_value)
    result = run_cli("predict", out / "model.manyfit", test_directory, "--out", "never.csv")
    assert result.returncode == 2 and "colour.csv" in result.stderr and "row 5" in result.stderr


def test_second_run_fits_only_the_members_whose_data_changed(run_cli, data, tmp_path):
    test = write_descriptor_tables(tmp_path / "test", 30, seed=1)

    def count_members():
        options = ["--descriptors", "colour,size", "--rule", "discrete", "--rounds", 2]
        assert run_cli("boost", data, "--test", test, *options, "--out", "out").returncode == 0
        statistics = json.loads((tmp_path / "out" / "report.json").read_text())["run"]
        return statistics["fitted"], statistics["reused"]

    assert count_members() == (3, 0)
    edit_table(data / "size.csv", lambda table: table.assign(size0=table.size0**2))
    assert count_members() == (2, 1)


def test_split_samples_classes_and_items_per_class(data):
    train, test = BoostJob(data=data, classes=2, train_per_class=7, test_per_class=4).read_input()
    assert np.unique(train.labels, return_counts=True)[1].tolist() == [7, 7]
    assert np.unique(test.labels, return_counts=True)[1].tolist() == [4, 4]
    assert set(train.labels) == set(test.labels) and not set(train.row_indices) & set(
        test.row_indices
    )


@pytest.mark.parametrize(
    ("corrupt", "settings", "message"),
    [
        (lambda data: (data / "labels.csv").unlink(), {}, r"labels\.csv"),
        (lambda data: edit_table(data / "size.csv", lambda t: t[:-1]), {}, r"size\.csv: 149 rows"),
        (None, {"metric": "chi2"}, r"size\.csv: Negative"),
        (None, {"metric": "sise=l1"}, 'did you mean "size"'),
        (None, {"descriptors": "color"}, 'did you mean "colour"'),
        (None, {"classes": 4}, "has only 3"),
        (None, {"test_per_class": 4}, "needs --train-per-class"),
        (None, {"test_size": 0.5, "train_per_class": 4}, "only one of"),
    ],
)
def test_invalid_input_is_rejected_before_the_job_starts(data, corrupt, settings, message):
    if corrupt:
        corrupt(data)
    with pytest.raises(InputError, match=message):
        BoostJob.from_options({"data": data, **settings}).read_input()


def test_output_directory_must_differ_from_the_data_directory(data):
    with pytest.raises(InputError, match="read as data"):
        BoostJob(data=data, out=data).check_output_paths()


def test_kernels_stay_on_the_workers(run_cli, tmp_path, monkeypatch):
    data, test = tmp_path / "data", tmp_path / "test"
    write_descriptor_tables(data, 600)
    write_descriptor_tables(test, 300, seed=1)
    transferred_sizes = []

    serialize, deserialize = protocol.dumps, protocol.loads

    def record_sent(*args, **kwargs):
        frames = serialize(*args, **kwargs)
        transferred_sizes.extend(memoryview(frame).nbytes for frame in frames)
        return frames

    def record_received(frames, **kwargs):
        transferred_sizes.extend(memoryview(frame).nbytes for frame in frames)
        return deserialize(frames, **kwargs)

    with LoopbackCluster(tmp_path / "cluster", workers=2) as cluster:
        cluster.wait_for_workers()
        monkeypatch.setattr(protocol, "dumps", record_sent)
        monkeypatch.setattr(protocol, "loads", record_received)
        options = [data, "--test", test, "--descriptors", "colour,size"]
        for command in (["boost"], ["compare", "--methods", "boost"]):
            result = run_cli(*command, *options, "--cluster", cluster.address, "--out", command[0])
            assert result.returncode == 0, result.stderr
    assert 600 * 3 * 4 <= max(transferred_sizes) < 300 * 600 * 4  # above scores, below a kernel

    X, X_test = (
        np.hstack(
            [pd.read_csv(path / f"{name}.csv") for name in ("colour", "size")],
            dtype="f4",
            casting="unsafe",
        )
        for path in (data, test)
    )
    estimator = BoostedSVMClassifier({"colour": slice(0, 4), "size": slice(4, 7)})
    expected = estimator.fit(X, LABELS[np.arange(600) % 3]).predict_proba(X_test)
    for command in ("boost", "compare"):
        actual = load(tmp_path / command / "model.manyfit").predict_proba(X_test)
        np.testing.assert_allclose(actual, expected, atol=1e-3)
