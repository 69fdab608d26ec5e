"""The train/test split and error metrics shared by manyfit and its peers."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import train_test_split

SEED = 0
TEST_FRACTION = 0.2
MAX_TRAIN_ROWS = 16_000
INTERVAL_LEVEL = 0.9
ISO_DATE_PATTERN = r"\d{4}-\d{2}-\d{2}(?:[ T]\d{2}:\d{2}(?::\d{2}(?:\.\d+)?)?)?"

# Indices 2, 5, 8, ... of the sorted table names. These tables are never used for tuning.
HOLDOUT_TABLES = (
    "airline_tweets",
    "beijing_pm25",
    "coupon_recommendation",
    "fiat_500",
    "give_me_some_credit",
    "magic_telescope",
    "nyc_taxi_fare",
    "seoul_bike",
    "student_dropout",
    "used_cars",
)


@dataclass(frozen=True)
class Split:
    """The training and test rows of one table."""

    X_train: pd.DataFrame
    X_test: pd.DataFrame
    y_train: pd.Series
    y_test: pd.Series
    is_classification: bool


def load_index(data_directory: str | Path) -> dict[str, dict]:
    """Return the entries of `index.json` in `data_directory`, keyed by table name."""
    return json.loads((Path(data_directory) / "index.json").read_text(encoding="utf-8"))


def is_iso_date_column(column: pd.Series) -> bool:
    """Return whether all non-missing values of `column` are ISO 8601 date strings."""
    values = column.dropna()
    if values.empty or pd.api.types.is_numeric_dtype(values):
        return False
    return bool(values.astype(str).str.fullmatch(ISO_DATE_PATTERN).all())


def split_indices(
    indices: np.ndarray, target: pd.Series, train_size: float, is_classification: bool
) -> list[np.ndarray]:
    """Split `indices` in two, stratified by `target` if every class has at least two rows."""
    labels = target.iloc[indices]
    can_stratify = is_classification and labels.value_counts().min() >= 2
    return train_test_split(
        indices,
        train_size=train_size,
        random_state=SEED,
        stratify=labels.to_numpy() if can_stratify else None,
    )


def load_split(data_directory: str | Path, name: str) -> Split:
    """Return the seeded 80/20 split of table `name`, with at most `MAX_TRAIN_ROWS` to train on."""
    entry = load_index(data_directory)[name]
    table = pd.read_csv(Path(data_directory) / f"{name}.csv.gz", low_memory=False)
    features = table.dropna(subset=[entry["target"]]).reset_index(drop=True)
    target = features.pop(entry["target"])
    for column in features.columns:
        if column == entry.get("time") or is_iso_date_column(features[column]):
            features[column] = pd.to_datetime(features[column], format="ISO8601")

    is_classification = entry["task"] == "classification"
    train_indices, test_indices = split_indices(
        np.arange(len(target)), target, 1 - TEST_FRACTION, is_classification
    )
    if len(train_indices) > MAX_TRAIN_ROWS:
        train_indices, _ = split_indices(train_indices, target, MAX_TRAIN_ROWS, is_classification)
    return Split(
        X_train=features.iloc[train_indices].reset_index(drop=True),
        X_test=features.iloc[test_indices].reset_index(drop=True),
        y_train=target.iloc[train_indices].reset_index(drop=True),
        y_test=target.iloc[test_indices].reset_index(drop=True),
        is_classification=is_classification,
    )


def get_classes(split: Split) -> np.ndarray:
    """Return the sorted class labels of `split.y_train`."""
    return np.unique(split.y_train.to_numpy())


def get_metric_name(split: Split) -> str:
    """Return the metric that `compute_error` uses: "rmse", "1-auc" or "log_loss"."""
    if not split.is_classification:
        return "rmse"
    return "1-auc" if len(get_classes(split)) == 2 else "log_loss"


def compute_error(split: Split, predictions: ArrayLike) -> float:
    """Return the test error: RMSE, 1 - AUC for two classes, or log loss for more.

    For classification, `predictions` has one probability column per class, in sorted class order.
    """
    values = np.asarray(predictions, dtype=np.float64)
    expected = split.y_test.to_numpy()
    if not split.is_classification:
        return float(root_mean_squared_error(expected, values))
    classes = get_classes(split)
    expected_shape = (len(expected), len(classes))
    if values.shape != expected_shape:
        raise ValueError(f"predictions has shape {values.shape}, expected {expected_shape}")
    if len(classes) == 2:
        return 1 - float(roc_auc_score(expected == classes[1], values[:, 1]))
    # Renormalization removes the rounding error of float32 probabilities.
    return float(log_loss(expected, values / values.sum(axis=1, keepdims=True), labels=classes))


def compute_interval_metrics(
    split: Split, predictions: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> dict[str, Any]:
    """Return the coverage, overall and in each fifth of `predictions`, and the interval score.

    The score (Gneiting and Raftery, 2007; lower is better) is the mean of the width plus
    2 / (1 - INTERVAL_LEVEL) times the distance from the target to the interval.
    """
    expected = split.y_test.to_numpy(dtype=np.float64)
    distances = np.maximum(lower - expected, 0) + np.maximum(expected - upper, 0)
    is_covered = distances == 0
    fifths = np.array_split(np.argsort(predictions, kind="stable"), 5)
    return {
        "coverage": float(is_covered.mean()),
        "coverage_by_fifth": [float(is_covered[indices].mean()) for indices in fifths],
        "interval_score": float(np.mean(upper - lower + 2 / (1 - INTERVAL_LEVEL) * distances)),
    }
