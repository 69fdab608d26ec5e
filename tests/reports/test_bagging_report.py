import json
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from manyfit.bagging.baselines import fit_baselines
from manyfit.bagging.fitting import fit_bag
from manyfit.explanation.summary import explain_bag
from manyfit.flows.bagging_setup import create_estimator, split_table
from manyfit.flows.jobs.bag import BagJob
from manyfit.inference.evaluation import evaluate_test_set
from manyfit.parallel import JoblibExecutor
from manyfit.reports.bagging.summary import build_bagging_report
from manyfit.reports.html import render_html

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(2000, 3)), columns=["a", "b", "c"])
NOISE = RANDOM.normal(size=2000)


def create_report(table, **settings):
    """Run the steps of the flow with shallow trees, and return the report and the predictions."""
    job, executor = BagJob(data=table, target="y", **settings), JoblibExecutor(1)
    split = split_table(job, job.read_input(), executor)
    tree = DecisionTreeRegressor if split.train.task == "regression" else DecisionTreeClassifier
    bag = create_estimator(job, split).set_params(estimator=tree(max_depth=4))
    fit = fit_bag(bag, split.source, executor)
    test_set = evaluate_test_set(fit, fit_baselines(bag, split.train), split, executor, BytesIO())
    explanation = explain_bag(fit, test_set.evaluation.sample)
    report = build_bagging_report(fit, test_set, explanation, split, 0)
    json.dumps(report.summary)
    assert "nan" not in render_html(report.page, lambda chart: "").replace("ominant", "")
    return report, pd.concat(test_set.iter_predictions())


def get_answer(report, question):
    (answer,) = (answer for answer in report.page.answers if answer.question.startswith(question))
    return " ".join(answer.paragraphs)


@pytest.mark.parametrize(("rare", "key"), [("yes", "average_precision"), ("bad", "roc_auc")])
def test_imbalanced_classes_lead_with_a_ranking_metric(rare, key):
    report, rows = create_report(X.assign(y=np.where(X.a + NOISE > 2, rare, "no")))
    summary, scores = report.summary, rows.filter(like="probability_").iloc[:, 1]
    expected = getattr(metrics, f"{key}_score")(rows.actual == max(rare, "no"), scores)
    assert summary["primary_metric"] == key
    assert next(iter(report.page.headline.values())) == f"{expected:.4g}"
    assert f"majority class gives {(rows.actual == 'no').mean():.1%}" in get_answer(report, "How")
    expected_matrix = metrics.confusion_matrix(rows.actual, rows.prediction)
    assert summary["confusion_matrix"] == expected_matrix.tolist()
    threshold = summary["thresholds"]["suggested"]
    recall = ((scores >= threshold) == (rare == "yes"))[rows.actual == rare].mean()
    assert f"--threshold {threshold:g}:" in get_answer(report, "What should")
    assert f"to {recall:.1%}, and precision" in get_answer(report, "What should")


def test_regression_report_names_the_driver_and_the_noisy_segment():
    report, rows = create_report(X.assign(y=3 * X.a**2 + NOISE * np.where(X.b > 0.85, 8, 0.3)))
    assert report.summary["test"]["r2"] == pytest.approx(
        metrics.r2_score(rows.actual, rows.prediction)
    )
    assert report.summary["importance"][0]["column"] == "a"
    assert "significantly better than the linear model" in get_answer(report, "How")
    assert get_answer(report, "Where").startswith('Where "b" is from')


def test_unrelated_target_gets_no_claim_of_skill():
    report, _ = create_report(X.assign(y=NOISE))
    assert "significantly better" not in get_answer(report, "How")
    assert get_answer(report, "What should").startswith("Check the target")


def test_linear_target_gets_the_advice_of_a_linear_model():
    report, _ = create_report(X.assign(y=X.a + X.b + X.c + 0.1 * NOISE))
    assert "significantly worse than the linear model" in get_answer(report, "How")
    assert "Consider a linear model" in get_answer(report, "What should")


def test_confidence_intervals_resample_whole_groups():
    groups = np.arange(2000) % 50
    table = X.assign(y=NOISE[groups] + 0.01 * X.a)
    widths = [
        np.ptp(report.summary["confidence"]["test"]["mae"])
        for report, _ in (create_report(table), create_report(table.assign(g=groups), group="g"))
    ]
    assert widths[1] > 3 * widths[0]


def test_time_split_resamples_periods_and_states_its_reason():
    days = pd.date_range("2020-01-01", periods=2000)
    report, rows = create_report(X.assign(day=days, y=np.arange(2000) / 100 + NOISE / 10))
    errors = (rows.prediction - rows.actual).abs()
    assert np.ptp(report.summary["confidence"]["test"]["mae"]) > 2 * 3.92 * errors.sem()
    assert report.summary["split"]["method"] == "time"
    assert report.summary["split"]["reason"] in report.page.finding


def test_report_leads_with_scoring_and_uses_sample_weights():
    weights = np.where(X.b > 0, 5.0, 0.5)
    table = X.assign(w=weights, y=X.a + NOISE * weights + weights)
    report, rows = create_report(table, scoring="neg_mean_absolute_error", sample_weight="w")
    summary, test_weights = report.summary, weights[rows.row - 1]
    expected = np.average((rows.prediction - rows.actual).abs(), weights=test_weights)
    assert report.page.headline["Test MAE"] == f"{expected:.4g}"
    assert summary["growth"]["bag_error"][-1] == pytest.approx(summary["test"]["mse"])
    assert summary["baselines"]["constant"]["r2"] == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize("y", [NOISE[:6], ["p", "q"] * 3, ["p", "p", "p", "q", "q", "r"]])
def test_tiny_table_gets_a_report_without_intervals(y):
    report, _ = create_report(X[:6].assign(y=y), test_size=1)
    assert set(report.summary["confidence"]["test"].values()) == {None}
    assert "too few" in get_answer(report, "Can I trust")
