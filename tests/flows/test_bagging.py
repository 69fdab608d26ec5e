import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from prefect import flow
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter
from sklearn import metrics

from manyfit import load
from manyfit.flows import BagJob, bag
from tests.flows.tables import QUICK, read_report, write_sales

OUT = Path("manyfit-out")
FILES = {"model.manyfit", "report.html", "report.json", "predictions.csv"}


@pytest.fixture
def sales(tmp_path):
    return write_sales(tmp_path / "sales.csv")


@pytest.fixture
def run_bag(run_cli, sales):
    def run_bag(*options, target="amount"):
        result = run_cli("bag", sales, "--target", target, *(options or QUICK))
        assert result.returncode == 0, result.stderr
        return read_report(OUT)

    return run_bag


def read_test_rows(sales):
    return pd.read_csv(sales).iloc[pd.read_csv(OUT / "predictions.csv").row - 1]


def test_a_run_leaves_four_files_its_stages_and_its_artifacts(run_bag, prefect_client):
    report = run_bag()
    assert {file.name for file in OUT.iterdir()} == FILES
    run_filter = {"any_": [report["run"]["flow_run_id"]]}
    assert prefect_client.read_flow_run(*run_filter["any_"]).state.is_completed()
    stages = prefect_client.read_task_runs(flow_run_filter=FlowRunFilter(id=run_filter))
    assert {"fit members", "save", "publish"} <= {s.name for s in stages if s.state.is_completed()}
    artifacts = prefect_client.read_artifacts(
        artifact_filter=ArtifactFilter(flow_run_id=run_filter)
    )
    data = {artifact.key.removeprefix("bag-sales-amount-"): artifact.data for artifact in artifacts}
    assert data["progress"] == 100
    assert "data:image/svg" in data["report"]
    assert f"| {report['test']['rmse']:.4g} |" in data["report"]
    assert str(report["importance"][0]["importance"]) in str(data["importance"])
    assert all(str(member["weight"]) in str(data["members"]) for member in report["members"])


def test_the_figures_follow_from_the_members_predictions(run_bag, sales):
    report, model, rows = (
        run_bag("--recipe", "paper", "--members", 4, "--epochs", 1000),
        load(OUT / "model.manyfit"),
        read_test_rows(sales),
    )
    members, y = model.member_outputs(rows)[:, :, 0], rows.amount.to_numpy()
    errors = ((members - y) ** 2).mean(axis=1)
    assert [member["test_error"] for member in report["members"]] == pytest.approx(errors)
    assert report["test"]["mse"] == pytest.approx(((model.predict(rows) - y) ** 2).mean())
    assert report["decomposition"] == pytest.approx(
        {
            "member_error": errors.mean(),
            "squared_bias": ((members.mean(axis=0) - y) ** 2).mean(),
            "variance": members.var(axis=0).mean(),
        }
    )
    pair = np.average(members[:2], axis=0, weights=model.weights_[:2])
    assert report["growth"]["bag_error"][1] == pytest.approx(((pair - y) ** 2).mean())
    highest_variance = [row["test_row"] - 1 for row in report["highest_variance"]]
    assert highest_variance == np.argsort(-members.var(axis=0))[:3].tolist()
    assert report["test"]["mse"] < report["baselines"]["linear"]["mse"]
    assert report["baselines"]["constant"]["mse"] == pytest.approx(y.var(), rel=0.1)


def test_class_metrics_agree_with_scikit_learn(run_bag, sales):
    report, model, rows = run_bag(target="shop"), load(OUT / "model.manyfit"), read_test_rows(sales)
    y, scores = rows.shop == "south", model.predict_proba(rows)[:, 1]
    assert report["test"] == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(rows.shop, model.predict(rows)),
            "mean_class_accuracy": metrics.balanced_accuracy_score(rows.shop, model.predict(rows)),
            "brier": metrics.brier_score_loss(y, scores, scale_by_half=False),
            "brier_binary": metrics.brier_score_loss(y, scores),
            "log_loss": metrics.log_loss(y, scores),
            "roc_auc": metrics.roc_auc_score(y, scores),
            "average_precision": metrics.average_precision_score(y, scores),
        }
    )


def test_predict_reproduces_the_test_predictions_without_prefect_or_dask(run_bag, sales):
    run_bag()
    read_test_rows(sales).to_csv("new.csv", index=False)
    program = (
        "import sys; from manyfit.flows.cli import execute; status = execute(sys.argv[1:]);"
        "sys.exit(status or bool({'prefect', 'dask', 'distributed'} & set(sys.modules)))"
    )
    arguments = ["predict", OUT / "model.manyfit", "new.csv", "--out", "again.csv"]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True)
    assert pd.read_csv("again.csv").prediction.equals(
        pd.read_csv(OUT / "predictions.csv").prediction
    )


def test_only_members_of_the_same_data_and_settings_are_reused(run_bag, sales):
    def count_members(*options):
        statistics = run_bag("--recipe", "paper", "--epochs", 2, *options)["run"]
        return statistics["fitted"], statistics["reused"]

    assert count_members() == (40, 0)
    assert count_members("--members", 60) == (20, 40)
    assert count_members("--fresh") == count_members("--hidden", 8) == (40, 0)
    write_sales(sales, 420)
    assert count_members() == (40, 0)


def test_one_member_on_all_rows_still_gets_a_report(run_bag):
    report = run_bag("--members", 1, "--rows-per-member", 1, "--epochs", 2)
    assert report["out_of_bag"] == dict.fromkeys(["mse", "rmse", "mae", "r2"]) | {"rows": 0}


def test_a_full_disk_leaves_the_earlier_results_whole(run_bag, run_cli, sales):
    run_bag()
    before = {file: file.read_bytes() for file in OUT.iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))  # the model fits, not the page
    try:
        result = run_cli("bag", sales, "--target", "amount", *QUICK, "--seed", 1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result.returncode, "too large" in result.stderr) == (1, True)
    assert {file: file.read_bytes() for file in OUT.iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv --target y", "absent.csv"),
        ("sales.csv --target amont", 'did you mean "amount"?'),
        ("sales.csv", "--target"),
        ("sales.csv --target amount --members x", "--members x"),
        ("sales.csv --target amount --members 99999", "10000"),
        ("sales.csv --target amount --rows-per-member 9999", "9,999 rows per member"),
        ("sales.csv --target amount --out sales.csv", "not a writable directory"),
        ("predictions.csv --target amount --out .", "would overwrite"),
    ],
)
def test_bad_input_gets_exit_2_and_one_line(run_cli, sales, arguments, message):
    result = run_cli("bag", *arguments.split())
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr


def test_it_is_a_subflow_of_a_users_flow_and_uses_their_client(prefect_client, sales, tmp_path):
    @flow
    def retrain_nightly():
        return bag(BagJob(data=sales, target="amount", members=3, epochs=2, out=tmp_path / "out"))

    local = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, **local) as client:
        result = retrain_nightly()
        assert "member" in client.cluster.scheduler.task_prefixes
        assert client.status == "running"
    assert prefect_client.read_flow_run(result.report["run"]["flow_run_id"]).parent_task_run_id
    assert {path.name for path in result.paths.values() if path.exists()} == FILES


@pytest.mark.parametrize(
    ("table", "target", "task"),
    [
        ("tables/california-housing/housing.csv", "median_house_value", "regression"),
        ("tables/wine-quality/winequality-white.csv", "quality", "regression"),
        ("tables/letter/letter.csv", "letter", "classification"),
        ("houses/features.csv", "iou", "regression"),
    ],
)
def test_it_beats_a_linear_model_on_real_tables(run_cli, shared_data, table, target, task):
    assert run_cli("bag", shared_data / table, "--target", target, "--members", 4).returncode == 0
    report, error = read_report(OUT), "mse" if task == "regression" else "brier"
    assert report["task"] == task
    assert report["test"][error] < report["baselines"]["linear"][error]
