"""Reading tables and predicting files, against pandas and scikit-learn."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import joblib
lazy from sklearn.compose import make_column_transformer
lazy from sklearn.ensemble import BaggingRegressor
lazy from sklearn.neural_network import MLPRegressor
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.preprocessing import OneHotEncoder, StandardScaler

import manyfit
from benchmarks.case import Case, Workload
lazy from manyfit.inference.files import predict_file
lazy from manyfit.inputs.tables import read_table
lazy from manyfit.inputs.writers import write_table

NUMERIC_COLUMNS = [f"x{index}" for index in range(12)]
TRAIN_ROW_COUNT, MEMBER_COUNT = 2000, 10
WRITE_BATCH_SIZE = 50_000  # keeps the setup out of the peak memory
MLP_PARAMETERS: dict[str, Any] = {"hidden_layer_sizes": (64,), "max_iter": 20}

type TableLoader = Callable[[Path], pd.DataFrame]


def write_random_table(row_count: int, path: str) -> Path:
    """Write twelve numeric columns, a categorical one and the target `y`."""
    rng = np.random.default_rng(0)

    def make_batch(size: int) -> pd.DataFrame:
        values = rng.normal(size=(size, len(NUMERIC_COLUMNS))).round(5)
        frame = pd.DataFrame(values, columns=NUMERIC_COLUMNS)
        frame["town"] = rng.choice(["Oslo", "Bergen", "Molde", "Bodo"], size)
        return frame.assign(y=(frame.x0 + frame.x1 * frame.x2 + (frame.town == "Oslo")).round(5))

    starts = range(0, row_count, WRITE_BATCH_SIZE)
    write_table((make_batch(min(WRITE_BATCH_SIZE, row_count - start)) for start in starts), path)
    return Path(path)


def prepare_read(load_table: TableLoader, suffix: str, row_count: int) -> Workload:
    path = write_random_table(row_count, f"table.{suffix}")

    def read_file() -> None:
        assert load_table(path).shape == (row_count, len(NUMERIC_COLUMNS) + 2)

    return read_file


def prepare_file_prediction(row_count: int) -> Workload:
    """Load a model, and write its predictions and their spread for a CSV file."""
    train = pd.read_csv(write_random_table(TRAIN_ROW_COUNT, "train.csv"))
    path = write_random_table(row_count, "new.csv")
    network = manyfit.MLPRegressor(**MLP_PARAMETERS)
    bag = manyfit.BaggedRegressor(network, MEMBER_COUNT, random_state=0)
    manyfit.save(bag.fit(train.drop(columns="y"), train.y), "model.manyfit")
    predict_file("model.manyfit", "train.csv", "out.csv")  # loads the kernels

    def write_predictions() -> None:
        predict_file("model.manyfit", path, "out.csv")

    return write_predictions


def prepare_scikit_learn_file_prediction(row_count: int) -> Workload:
    train = pd.read_csv(write_random_table(TRAIN_ROW_COUNT, "train.csv"))
    path = write_random_table(row_count, "new.csv")
    pipeline = make_pipeline(
        make_column_transformer((StandardScaler(), NUMERIC_COLUMNS), (OneHotEncoder(), ["town"])),
        BaggingRegressor(
            MLPRegressor(**MLP_PARAMETERS), MEMBER_COUNT, bootstrap=False, random_state=0
        ),
    )
    joblib.dump(pipeline.fit(train.drop(columns="y"), train.y), "model.joblib")

    def write_predictions() -> None:
        model = joblib.load("model.joblib")
        with Path("out.csv").open("w") as file:
            for index, batch in enumerate(pd.read_csv(path, chunksize=2**15)):
                X = model[0].transform(batch)
                outputs = np.array([member.predict(X) for member in model[1].estimators_])
                columns = {"prediction": outputs.mean(axis=0), "spread": outputs.std(axis=0)}
                pd.DataFrame(columns).to_csv(file, header=index == 0, index=False)

    return write_predictions


def create_read_case(suffix: str, row_count: int, peer: TableLoader) -> Case:
    # The lambda defers the import, which would otherwise count in the peer's memory.
    setup = partial(prepare_read, lambda path: read_table(path), suffix)
    peers = {"pandas": partial(prepare_read, peer, suffix)}
    return Case(f"read {suffix}", "estimator", row_count, setup, peers, smoke_size=100)


CASES = [
    create_read_case("csv", 20_000, pd.read_csv),
    create_read_case("csv", 1_000_000, pd.read_csv),
    create_read_case("xlsx", 10_000, partial(pd.read_excel, engine="openpyxl")),
    *(
        Case(
            "predict a file",
            "estimator",
            row_count,
            prepare_file_prediction,
            {"pandas and scikit-learn": prepare_scikit_learn_file_prediction},
            growth=growth,
            smoke_size=100,
        )
        for row_count, growth in ((10_000, None), (500_000, 10))
    ),
]
