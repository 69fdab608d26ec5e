"""The promotion gate. Each "model" here is the array of its losses on the test rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from manyfit.errors import InputError
from manyfit.inputs.row_hashing import hash_rows
from manyfit.reports.history import CandidateRun, ProductionRun, SplitRows
from manyfit.reports.promotion import decide_promotion
from manyfit.reports.row_matching import CellHashes, match_rows

TEST_ROW_COUNT = 100
ONES = np.ones(TEST_ROW_COUNT)


def make_table(row_count=500, seed=0):
    """Return a table whose target `y` has a variance of 100. More rows extend the same table."""
    values = np.random.default_rng(seed).normal(size=(row_count, 4))
    shops = np.where(values[:, 2] > 0, "north", "south")
    return pd.DataFrame(
        {"a": values[:, 0], "b": values[:, 1], "shop": shops, "y": 10 * values[:, 3]}
    )


def evaluate_run(
    table, losses=ONES, production=None, metric="mse", compute_losses=np.asarray, **options
):
    """Test on the last rows. Return the decision, and the run as a later run would see it."""
    train, test = (
        SplitRows(hash_rows(rows), rows.y, rows.drop(columns="y"))
        for rows in (table[:-TEST_ROW_COUNT], table[-TEST_ROW_COUNT:])
    )
    summary = {
        "test": {metric: np.mean(losses)},
        "rows": {"train": len(train.keys), "test": TEST_ROW_COUNT},
    }
    candidate = CandidateRun(np.asarray(losses), train, test, compute_losses, **options)
    decision = decide_promotion(candidate, summary, production, "y")
    summary["profile"] = decision.profiles
    cells = CellHashes.from_table(train.to_table("y"))
    return decision, ProductionRun("previous", losses, summary, train.keys, cells)


@pytest.fixture
def production():
    return evaluate_run(make_table())[1]


@pytest.mark.parametrize(
    "table",
    [
        make_table(),
        make_table(900),
        make_table(seed=1),
        make_table(450),
        make_table().assign(extra=1.0),
        make_table().assign(a=lambda table: table.a + 1),
    ],
    ids=["same", "more", "new", "slightly-fewer", "added-column", "recomputed-column"],
)
def test_a_healthy_run_is_promoted(production, table):
    decision, _ = evaluate_run(table, production=production)
    assert decision.is_promoted
    assert "rows that neither model trained on" in decision.explanation


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        (make_table(300), "the row count fell from 500 to 300"),
        (make_table().assign(a=np.nan), 'the missing rate of "a" rose from 0% to 100%'),
        (make_table().drop(columns="b"), 'the column "b" is missing'),
        (make_table().astype({"a": str}), 'the type of the column "a" changed'),
        (make_table().assign(y=lambda table: table.y * 100), "the target's distribution shifted"),
    ],
)
def test_faulty_data_is_rejected_although_the_error_is_equal(production, table, reason):
    decision, _ = evaluate_run(table, production=production)
    assert not decision.is_promoted
    assert reason in decision.explanation


def test_a_first_run_must_beat_the_baseline():
    table = make_table()
    constant_losses = np.square(table.y[-TEST_ROW_COUNT:] - table.y[:-TEST_ROW_COUNT].mean())
    noise = np.random.default_rng(0).normal(size=TEST_ROW_COUNT)
    assert not evaluate_run(table, constant_losses + noise - noise.mean() - 0.01)[0].is_promoted
    assert evaluate_run(table, 0.5 * constant_losses)[0].is_promoted


def test_the_baseline_of_two_balanced_classes_has_a_brier_score_of_one_half():
    table = make_table().assign(y=["no", "yes"] * 250)
    assert evaluate_run(table, 0.49 * ONES, metric="brier")[0].is_promoted
    assert not evaluate_run(table, 0.51 * ONES, metric="brier")[0].is_promoted


def test_a_changed_task_or_a_vanished_class_is_rejected(production):
    table = make_table().assign(y=[0, 1, 0, 1, 2] * 100)
    decision, classifier_run = evaluate_run(table, 0.1 * ONES, production, "brier")
    assert "the task changed" in decision.explanation
    table = table.assign(y=table.y % 2)
    decision, _ = evaluate_run(table, 0.1 * ONES, classifier_run, "brier")
    assert 'the class "2" no longer occurs' in decision.explanation


@pytest.mark.parametrize(
    ("row_count", "losses", "is_promoted", "text"),
    [
        (500, [2.0] * 100, False, "on 100 rows"),
        (440, [0.0] * 60 + [2.0] * 40, False, "on 40 rows"),
        (420, [2.0] * 100, False, "stored test error"),
        (420, [1.0] * 100, True, "stored test error"),
        (500, [1.01] * 100, True, "1.01 against 1"),
        (500, [50.0] + [1.0] * 99, True, "1.49 against 1"),
    ],
)
def test_a_clearly_worse_model_is_rejected(production, row_count, losses, is_promoted, text):
    table = make_table(row_count).assign(b=lambda table: -table.b)  # changes every row's key
    decision, _ = evaluate_run(table, losses, production)
    assert decision.is_promoted == is_promoted
    assert text in decision.explanation


def test_a_run_that_cannot_be_compared_is_rejected(production):
    def compute_losses(model):
        if model is production.model:
            raise InputError("unknown descriptor")
        return model

    table = make_table()
    decision, _ = evaluate_run(table, ONES.copy(), production, compute_losses=compute_losses)
    assert (decision.is_promoted, "unknown descriptor" in decision.explanation) == (False, True)
    unreadable = replace(production, model=None, summary={})
    assert not evaluate_run(table, production=unreadable)[0].is_promoted


def test_changed_keys_without_cell_hashes_fall_back_to_the_stored_error(production):
    decision, _ = evaluate_run(
        make_table().assign(extra=1), production=replace(production, train_cells=None)
    )
    assert "stored test error" in decision.explanation


@pytest.mark.parametrize("cardinality", [4, 10**6])
def test_rows_are_matched_after_three_columns_are_recomputed(cardinality):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(cardinality, size=(3000, 14)))
    current = table[1000:].astype(float)
    current[[0, 5, 6]] = rng.integers(cardinality, size=(2000, 3))
    matches = match_rows(CellHashes.from_table(table[:2000]), CellHashes.from_table(current))
    assert matches[:1000].all()
    assert matches[1000:].mean() < 0.05


@pytest.mark.parametrize(("loss", "is_promoted"), [(1.8, True), (3.0, False)])
def test_a_split_by_time_allows_for_another_test_period_and_a_trend(production, loss, is_promoted):
    table = make_table(1000).assign(y=lambda table: table.y + 15)
    decision, _ = evaluate_run(table, loss * ONES, production, is_refitted=True)
    assert decision.is_promoted == is_promoted
