import gzip
import json

import numpy as np
import pandas as pd
import pytest

from manyfit import BaggedClassifier, BaggedRegressor, load
from manyfit.bagging.fitting import fit_bag
from manyfit.bagging.plan import plan_members
from manyfit.bagging.sources import partitioned
from manyfit.inputs import parquet, partitions
from manyfit.inputs.labeled_table import read_labeled_table, split_labeled_table
from manyfit.parallel import JoblibExecutor
from manyfit.splits import hash_to_uniform

ROWS = 12_000
SMALL = ("--members", 3, "--hidden", 16, "--epochs", 20)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(partitions, "LARGE_CELLS", 10_000)
    monkeypatch.setattr(partitions, "SAMPLE_ROWS", 3000)
    monkeypatch.setattr(parquet, "PARTITION_ROWS", 1000)
    monkeypatch.setattr(partitioned, "MAX_BUCKET_ROWS", 2000)


@pytest.fixture
def table(tmp_path):
    """Sorted by its target, in four files. The noise has a variance of 0.01."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=ROWS), "town": random.choice(["a", "b"], ROWS)})
    frame["y"] = frame.x + (frame.town == "a") + random.normal(0, 0.1, ROWS)
    frame = frame.sort_values("y").assign(id=range(ROWS), shop=random.integers(300, size=ROWS))
    (tmp_path / "parts").mkdir()
    for index in range(4):
        part = frame.iloc[index * 3000 : (index + 1) * 3000]
        part.to_parquet(tmp_path / f"parts/{index}.parquet", index=False, row_group_size=500)
    return frame.set_index("id")


@pytest.mark.parametrize("bootstrap", [False, True])
def test_a_member_samples_from_every_partition_but_no_holdout_group(table, tmp_path, bootstrap):
    large = partitions.open_large_table(tmp_path / "parts", "y", group="shop", drop=(), task=None)
    profile = partitions.profile_table(large, 0.2, 0, JoblibExecutor(1))
    plan = plan_members(
        BaggedRegressor(bootstrap=bootstrap), partitioned.PartitionedSource(profile)
    )
    rows = plan.context.get_sample(0).train
    batches = [rows.load_batch(index).y for index in range(rows.batch_count)]
    assert max(map(len, batches)) <= 2000
    table = table.reset_index().set_index("y")
    assert min(np.bincount(table.id[y] // 1000).min() for y in batches) > 70
    sampled = table.loc[np.concatenate(batches)]
    assert len(sampled) == pytest.approx(len(table) * 0.72 * (1 if bootstrap else 0.8), rel=0.15)
    assert sampled.id.is_unique != bootstrap
    holdout = pd.concat([profile.test.identifiers, profile.validation.identifiers]).shop.astype(int)
    assert set(sampled.shop).isdisjoint(holdout)


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_trees_and_networks_learn_from_further_batches(tmp_path, monkeypatch, class_count):
    monkeypatch.setattr(partitioned, "MAX_BUCKET_ROWS", 600)
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(ROWS, 6))).add_prefix("x")
    frame["town"] = random.integers(20, size=ROWS).astype(str).astype(object) + " town"
    y = np.sin(2 * frame.x0) * frame.x1 + frame.x2 + np.abs(frame.x3) + (frame.town < "2")
    frame["y"] = pd.qcut(y, class_count, labels=False) if class_count else y
    frame.to_parquet(tmp_path / "table.parquet")
    large = partitions.open_large_table(tmp_path / "table.parquet", "y")
    source = partitioned.PartitionedSource(partitions.profile_table(large, 0, 0, JoblibExecutor(1)))

    def compute_errors(max_samples):
        bag = (BaggedClassifier if class_count else BaggedRegressor)(n_estimators=2, random_state=0)
        fit = fit_bag(bag.set_params(max_samples=max_samples), source, JoblibExecutor(1))
        assert fit.family_names == ["gradient_boosting", "mlp"]
        return fit.oob_errors

    assert (compute_errors(0.8) < 0.85 * compute_errors(550)).all()


@pytest.mark.parametrize("seed", [0, 1])
def test_the_validation_rows_are_spread_over_the_folds_of_cross_fitting(table, tmp_path, seed):
    large = partitions.open_large_table(tmp_path / "parts", "y")
    profile = partitions.profile_table(large, 0.2, seed, JoblibExecutor(1))
    plan = plan_members(BaggedRegressor(), partitioned.PartitionedSource(profile))
    groups = plan.context.sampler.evaluation_rows.dataset.groups
    folds = (5 * hash_to_uniform(groups, seed)).astype(int)
    assert np.bincount(folds, minlength=5).min() > len(folds) / 10


@pytest.mark.parametrize("name", ["table.csv", "table.csv.gz"])
def test_a_streamed_csv_file_gives_the_result_of_parquet(table, tmp_path, run_cli, name):
    frame = table.reset_index().round(4)
    frame.to_parquet(tmp_path / "table.parquet")
    lines = frame.to_csv(sep=";", decimal=",", index=False).splitlines()
    lines = ["Sales", lines[0], *lines[1:5000], "", lines[0], *lines[5000:]]
    with (gzip.open if name.endswith("gz") else open)(tmp_path / name, "wt") as file:
        file.write("\n".join(lines))
    for path in (name, "table.parquet"):
        result = run_cli("bag", path, "--target", "y", "--out", f"{path}-out", *SMALL)
        assert result.returncode == 0
        assert "streamed in batches" in (tmp_path / f"{path}-out/report.json").read_text()
        assert ("repeats the header" in result.stdout) == (path == name)
    actual, expected = (
        pd.read_csv(tmp_path / f"{path}-out/predictions.csv") for path in (name, "table.parquet")
    )
    assert actual.id.tolist() == expected.id.tolist()
    np.testing.assert_allclose(actual.prediction, expected.prediction, atol=0.1)
    assert run_cli("bag", name, "--target", "y", "--out", "again", *SMALL).returncode == 0
    assert json.loads((tmp_path / "again/report.json").read_text())["run"]["reused"] == 3


def test_a_sorted_table_is_learned_and_split_as_it_would_be_whole(table, tmp_path, run_cli):
    arguments = ("bag", f"file://{tmp_path}/parts", "--target", "y", "--out", "out", *SMALL)
    assert run_cli(*arguments, "--test-size", 1000).returncode == 0
    report = json.loads((tmp_path / "out/report.json").read_text())
    written = pd.read_csv(tmp_path / "out/predictions.csv")
    assert report["rows"] == {"train": ROWS - 1000, "test": 1000}
    assert report["test"]["mse"] == pytest.approx(
        np.mean((written.prediction - written.actual) ** 2)
    )
    assert max(report["test"]["mse"], report["out_of_bag"]["mse"]) < table.y.var() / 20
    whole = split_labeled_table(read_labeled_table(tmp_path / "parts", "y"), 1000, seed=0)[1]
    assert written.id.tolist() == whole.identifiers.id.astype(int).tolist()
    predictions = load(tmp_path / "out/model.manyfit").predict(table.loc[written.id])
    np.testing.assert_allclose(predictions, written.prediction, rtol=1e-5, atol=1e-6)

    assert run_cli(*arguments, "--test-size", 1000, "--weights", "train").returncode == 0
    assert json.loads((tmp_path / "out/report.json").read_text())["run"]["reused"] == 3


@pytest.mark.parametrize("test", ["few.csv", "classes.parquet"])
def test_a_class_that_a_sample_would_miss_is_known(table, tmp_path, run_cli, test):
    labels = np.where(table.y > 0.5, "high", "low").astype(object)
    labels[5:8], labels[100:110] = "007", None
    frame = table.assign(y=labels).reset_index()
    frame.to_parquet(tmp_path / "classes.parquet")
    frame.tail(50).to_csv(tmp_path / "few.csv", index=False)
    result = run_cli(
        "bag", "classes.parquet", "--target", "y", "--test", test, "--out", ".", *SMALL
    )
    assert result.returncode == 0 and "10 rows have no target" in result.stdout
    assert load(tmp_path / "model.manyfit").classes_.tolist() == ["007", "high", "low"]
    assert json.loads((tmp_path / "report.json").read_text())["test"]["accuracy"] > 0.9
