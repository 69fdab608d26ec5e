"""Predicting with a bag, and fitting the recipe "nets", against scikit-learn's bagging.

`benchmarks.accuracy.tables` measures the cost of the default recipe, which mixes families.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from sklearn.compose import TransformedTargetRegressor
lazy from sklearn.ensemble import BaggingClassifier, BaggingRegressor
lazy from sklearn.impute import SimpleImputer
lazy from sklearn.neural_network import MLPClassifier, MLPRegressor
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.preprocessing import StandardScaler

import manyfit
from benchmarks.case import DATA, Case, Workload
from benchmarks.networks import (
    PAPER,
    PAPER_ROW_COUNT,
    ModelFactory,
    create_manyfit_model,
    create_scikit_learn_model,
    make_dataset,
)
lazy from manyfit.inputs.labeled_table import read_labeled_table

SINGLE_ROW_CALL_COUNT = 100


@dataclass(frozen=True)
class PublicTable:
    """A table in DATA/tables."""

    path: str
    target: str
    is_classification: bool = False
    sheet: str | None = None


TABLES = {
    "power plant": PublicTable("power-plant/Folds5x2_pp.xlsx", "PE", sheet="Sheet1"),
    "California housing": PublicTable("california-housing/housing.csv", "median_house_value"),
    "letter": PublicTable("letter/letter.csv", "letter", is_classification=True),
}


def prepare_prediction(create_model: ModelFactory, row_count: int) -> Workload:
    """Predict with a fitted bag of the paper's size."""
    X, y, _, _ = make_dataset(max(row_count, PAPER_ROW_COUNT), PAPER.feature_count)
    bag = create_model(replace(PAPER, epoch_count=2))
    bag.fit(X[:PAPER_ROW_COUNT], y[:PAPER_ROW_COUNT])
    bag.set_params(n_jobs=-1 if row_count > 1 else 1)  # a pool would slow scikit-learn on one row

    def predict_rows() -> None:
        for _ in range(SINGLE_ROW_CALL_COUNT if row_count == 1 else 1):
            bag.predict(X[:row_count])

    return predict_rows


def create_network_bag(is_classification: bool) -> Any:
    """Return the recipe "nets" with its defaults."""
    create_manyfit_model(PAPER)  # loads the kernels
    bag_type = manyfit.BaggedClassifier if is_classification else manyfit.BaggedRegressor
    return bag_type(recipe="nets", random_state=0)


def create_scikit_learn_bag(is_classification: bool) -> Any:
    """Return ten default MLPs. Without standardization they would run longer and learn little."""
    warnings.simplefilter("ignore")
    if is_classification:
        bag = BaggingClassifier(MLPClassifier(), n_jobs=-1, random_state=0)
    else:
        bag = BaggingRegressor(MLPRegressor(), n_jobs=-1, random_state=0)
        bag = TransformedTargetRegressor(bag, transformer=StandardScaler())
    return make_pipeline(SimpleImputer(), StandardScaler(), bag)


def prepare_table_fit(
    create_bag: Callable[[bool], Any], table: PublicTable, row_count: int, *, one_hot: bool
) -> Workload:
    """Fit on `row_count` random rows, and return the error rate or the RMSE on the others."""
    task = "classification" if table.is_classification else "regression"
    rows = read_labeled_table(
        DATA / "tables" / table.path, table.target, task=task, sheet=table.sheet
    )
    X, y = pd.get_dummies(rows.X) if one_hot else rows.X, rows.y
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [row_count])
    bag = create_bag(table.is_classification)

    def fit_and_score() -> float:
        predictions = bag.fit(X.iloc[train], y[train]).predict(X.iloc[test])
        if table.is_classification:
            return float(np.mean(predictions != y[test]))
        return float(np.sqrt(np.mean((predictions - y[test]) ** 2)))

    return fit_and_score


def create_prediction_case(name: str, row_count: int, **options: Any) -> Case:
    setup = partial(prepare_prediction, create_manyfit_model)
    peers = {"scikit-learn": partial(prepare_prediction, create_scikit_learn_model)}
    smoke_size = min(row_count, 100)
    return Case(name, "estimator", row_count, setup, peers, smoke_size=smoke_size, **options)


def create_table_case(table_name: str, row_count: int) -> Case:
    table = TABLES[table_name]
    return Case(
        f"nets recipe on {table_name}",
        "estimator",
        row_count,
        partial(prepare_table_fit, create_network_bag, table, one_hot=False),
        {
            "ten default MLPs": partial(
                prepare_table_fit, create_scikit_learn_bag, table, one_hot=True
            )
        },
        goal=1,
        needs_data=True,
        smoke_size=100,
    )


CASES = [
    create_prediction_case(f"predict with 40 MLPs, {SINGLE_ROW_CALL_COUNT} calls", 1, goal=20),
    create_prediction_case("predict with 40 MLPs", 10_000, growth=10),
    create_prediction_case("predict with 40 MLPs", 1_000_000, goal=5),
    create_table_case("power plant", 7654),
    create_table_case("California housing", 16_512),
    create_table_case("letter", 16_000),
]
