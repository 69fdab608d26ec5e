"""Benchmark one peer library, single-threaded on the CPU, with its default hyperparameters.

The peers need their own environment:

    uv venv --no-project --python 3.12 .venv-peers
    uv pip install --python .venv-peers/bin/python \\
        'autogluon.tabular[lightgbm,catboost,xgboost,fastai]' pytabkit mapie 'plum-dispatch<2.10'

fastai's dependency fasttransform 0.0.2 calls a private method that plum-dispatch 2.11 lacks.

Usage, from the root of the repository:

    OMP_NUM_THREADS=1 .venv-peers/bin/python -m benchmarks.accuracy.peers PEER [TABLE...]

Results are written to results/PEER.json after each table. Tables with a recorded error are skipped;
tables with a recorded failure are retried. `mapie` runs on the regression tables only.
CPU seconds include preprocessing and child processes, and exclude top-level library imports.
"""

import argparse
import importlib
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from benchmarks.accuracy.protocol import INTERVAL_LEVEL, SEED, Split, get_classes, get_metric_name
from benchmarks.accuracy.recording import (
    Predictor,
    add_table_arguments,
    evaluate_model,
    record_results,
    select_tables,
)

THREAD_COUNT = 1
TEXT_MIN_UNIQUE_VALUES = 500
TEXT_MIN_MEAN_WORDS = 3
TEXT_COMPONENT_COUNT = 64
CALIBRATION_FRACTION = 0.2
CALENDAR_PARTS = ("year", "month", "day", "day_of_week", "hour")
AUTOGLUON_METRICS = {"rmse": "root_mean_squared_error", "1-auc": "roc_auc", "log_loss": "log_loss"}


def find_string_columns(features: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Return the names of the categorical columns and of the free-text columns."""
    categorical_columns: list[str] = []
    text_columns: list[str] = []
    for name in features.select_dtypes(exclude=["number", "bool", "datetime"]).columns:
        values = features[name].dropna().astype(str)
        is_text = (
            values.nunique() >= TEXT_MIN_UNIQUE_VALUES
            and values.str.split().str.len().mean() >= TEXT_MIN_MEAN_WORDS
        )
        (text_columns if is_text else categorical_columns).append(name)
    return categorical_columns, text_columns


def prepare_features(features: pd.DataFrame, string_columns: list[str]) -> pd.DataFrame:
    """Fill missing strings and replace each date by a timestamp and its calendar parts."""
    prepared = features.copy()
    for name in string_columns:
        prepared[name] = prepared[name].astype("string").fillna("__missing__").astype(object)
    for name in features.select_dtypes("datetime").columns:
        prepared[name] = (features[name] - pd.Timestamp(0)).dt.total_seconds()
        for part in CALENDAR_PARTS:
            prepared[f"{name}_{part}"] = getattr(features[name].dt, part)
    return prepared


def encode_target(split: Split) -> np.ndarray:
    """Return the training target as floats, or as indices into the sorted classes."""
    if split.is_classification:
        return np.searchsorted(get_classes(split), split.y_train.to_numpy())
    return split.y_train.to_numpy(dtype=np.float64)


def fit_encoder(
    split: Split, numeric_transformer: Any, max_categories: int | None
) -> tuple[Callable[[pd.DataFrame], pd.DataFrame], list[str]]:
    """Fit the preprocessing for peers without text support: TF-IDF and SVD for free text.

    Return the transform function and the categorical column names, which hold ordinal codes
    (-1 for a category absent from the training rows).
    """
    categorical_columns, text_columns = find_string_columns(split.X_train)
    string_columns = categorical_columns + text_columns
    ordinal_encoder = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=-1, max_categories=max_categories
    )
    transformers: list[tuple] = [("categorical", ordinal_encoder, categorical_columns)]
    for index, name in enumerate(text_columns):
        svd = TruncatedSVD(TEXT_COMPONENT_COUNT, random_state=SEED)
        transformers.append((f"text{index}", make_pipeline(TfidfVectorizer(), svd), name))
    encoder = ColumnTransformer(transformers, remainder=numeric_transformer)
    encoder.fit(prepare_features(split.X_train, string_columns))

    def transform_features(features: pd.DataFrame) -> pd.DataFrame:
        values = encoder.transform(prepare_features(features, string_columns))
        return pd.DataFrame(values.astype(np.float64), columns=encoder.get_feature_names_out())

    return transform_features, [f"categorical__{name}" for name in categorical_columns]


def fit_catboost(split: Split, working_directory: Path) -> Predictor:
    """Fit CatBoost with `cat_features` and `text_features` declared."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    categorical_columns, text_columns = find_string_columns(split.X_train)
    string_columns = categorical_columns + text_columns
    model = (CatBoostClassifier if split.is_classification else CatBoostRegressor)(
        thread_count=THREAD_COUNT, random_seed=SEED, verbose=False, train_dir=str(working_directory)
    )
    model.fit(
        prepare_features(split.X_train, string_columns),
        encode_target(split),
        cat_features=categorical_columns or None,
        text_features=text_columns or None,
    )
    predict = model.predict_proba if split.is_classification else model.predict
    return Predictor(
        lambda features: predict(
            prepare_features(features, string_columns), thread_count=THREAD_COUNT
        )
    )


def fit_autogluon(split: Split, working_directory: Path) -> Predictor:
    """Fit the `medium_quality` preset on the raw columns. A failing model fails the table."""
    from autogluon.tabular import TabularPredictor

    metric_name = get_metric_name(split)
    predictor = TabularPredictor(
        label="__target__",
        problem_type={"rmse": "regression", "1-auc": "binary"}.get(metric_name, "multiclass"),
        eval_metric=AUTOGLUON_METRICS[metric_name],
        path=str(working_directory / "autogluon"),
        verbosity=1,
    ).fit(
        split.X_train.assign(__target__=encode_target(split)),
        presets="medium_quality",
        num_cpus=THREAD_COUNT,
        num_gpus=0,
        raise_on_model_failure=True,
    )
    print("AutoGluon models:", ", ".join(predictor.model_names()), flush=True)
    if not split.is_classification:
        return Predictor(lambda features: predictor.predict(features).to_numpy())
    class_indices = list(range(len(get_classes(split))))
    return Predictor(lambda features: predictor.predict_proba(features)[class_indices].to_numpy())


def fit_realmlp(split: Split, working_directory: Path) -> Predictor:
    """Fit RealMLP-TD, with missing numbers imputed by the median plus an indicator column."""
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    imputer = SimpleImputer(strategy="median", add_indicator=True)
    transform_features, categorical_columns = fit_encoder(split, imputer, max_categories=None)
    options = {
        "device": "cpu",
        "n_threads": THREAD_COUNT,
        "random_state": SEED,
        "tmp_folder": working_directory,
    }
    if split.is_classification:
        model = RealMLP_TD_Classifier(val_metric_name="cross_entropy", **options)
    else:
        model = RealMLP_TD_Regressor(**options)
    model.fit(
        transform_features(split.X_train), encode_target(split), cat_col_names=categorical_columns
    )
    predict = model.predict_proba if split.is_classification else model.predict
    return Predictor(lambda features: predict(transform_features(features)))


def fit_hist_gradient_boosting(split: Split, working_directory: Path) -> Predictor:
    """Fit scikit-learn's histogram gradient boosting, which allows 255 categories per column."""
    transform_features, categorical_columns = fit_encoder(split, "passthrough", max_categories=255)
    model_class = (
        HistGradientBoostingClassifier if split.is_classification else HistGradientBoostingRegressor
    )
    model = model_class(categorical_features=categorical_columns or None, random_state=SEED)
    model.fit(transform_features(split.X_train), encode_target(split))
    predict = model.predict_proba if split.is_classification else model.predict
    return Predictor(lambda features: predict(transform_features(features)))


def fit_mapie(split: Split, working_directory: Path) -> Predictor:
    """Fit conformalized quantile regression (Romano et al., 2019) over default LightGBM.

    The point prediction is the conditional median, so only the intervals are a like comparison.
    """
    from lightgbm import LGBMRegressor
    from mapie.regression import ConformalizedQuantileRegressor

    transform_features, categorical_columns = fit_encoder(split, "passthrough", max_categories=None)

    def encode_features(features: pd.DataFrame) -> np.ndarray:
        return transform_features(features).to_numpy()

    X_fit, X_calibration, y_fit, y_calibration = train_test_split(
        encode_features(split.X_train),
        encode_target(split),
        test_size=CALIBRATION_FRACTION,
        random_state=SEED,
    )
    # MAPIE requires the parameter `alpha`, and sets it for each quantile.
    trees = LGBMRegressor(
        objective="quantile", alpha=0.5, n_jobs=THREAD_COUNT, random_state=SEED, verbose=-1
    )
    model = ConformalizedQuantileRegressor(trees, confidence_level=INTERVAL_LEVEL)
    # The encoder puts the categorical columns first.
    model.fit(X_fit, y_fit, {"categorical_feature": list(range(len(categorical_columns)))})
    model.conformalize(X_calibration, y_calibration)

    def predict_interval(features: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        _, bounds = model.predict_interval(encode_features(features))
        lower, upper = np.sort(bounds[:, :, 0], axis=1).T  # the quantile models can cross
        return lower, upper

    return Predictor(lambda features: model.predict(encode_features(features)), predict_interval)


FIT_FUNCTIONS = {
    "catboost": fit_catboost,
    "autogluon": fit_autogluon,
    "realmlp": fit_realmlp,
    "hist_gradient_boosting": fit_hist_gradient_boosting,
    "mapie": fit_mapie,
}
# Each name is both an importable module and a distribution.
PEER_LIBRARIES = {
    "catboost": ("catboost",),
    "autogluon": ("autogluon.tabular", "lightgbm", "catboost", "xgboost", "torch", "fastai"),
    "realmlp": ("pytabkit", "torch", "pytorch_lightning"),
    "hist_gradient_boosting": (),
    "mapie": ("mapie", "lightgbm"),
}


def evaluate_peer(peer: str, split: Split) -> dict[str, Any]:
    """Fit `peer` on `split`, and return its results."""
    with tempfile.TemporaryDirectory(prefix=f"{peer}-") as directory:
        fit_model = partial(FIT_FUNCTIONS[peer], working_directory=Path(directory))
        return evaluate_model(fit_model, split)


def main() -> int:
    """Run the benchmark and return 1 if any table failed, otherwise 0."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("peer", choices=FIT_FUNCTIONS)
    add_table_arguments(parser)
    arguments = parser.parse_intermixed_args()

    peer, libraries = arguments.peer, PEER_LIBRARIES[arguments.peer]
    table_names = select_tables(arguments, "regression" if peer == "mapie" else None)
    for name in libraries:
        importlib.import_module(name)
    path = arguments.results / f"{peer}.json"
    evaluate = partial(evaluate_peer, peer)
    return record_results(evaluate, arguments.data, table_names, path, libraries)


if __name__ == "__main__":
    sys.exit(main())
