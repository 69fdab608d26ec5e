"""The baselines that a bag is compared with: a constant and a linear model."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from manyfit.bagging.features.preprocessing import FeatureTable
from manyfit.inputs.labeled_table import LabeledTable
from manyfit.metrics import encode_labels
from manyfit.parallel import limit_blas_threads

_MAX_LINEAR_ROWS = 50_000  # a linear model gains little from more
_MAX_LINEAR_CATEGORIES = 100


@dataclass(frozen=True)
class Baseline:
    """A scikit-learn model over a bag's features and class indices."""

    model: Any
    dense_transformer: Any = None

    def transform_features(self, features: FeatureTable) -> Any:
        """Return the inputs of `model`."""
        X = features.dense
        X = self.dense_transformer.transform(X) if self.dense_transformer else X
        if features.text is None:
            return X
        return sparse.hstack([sparse.csr_array(X), features.text], format="csr")

    def predict_outputs(self, features: FeatureTable) -> NDArray:
        """Return values or class probabilities, of shape (rows, outputs)."""
        X = self.transform_features(features)
        if hasattr(self.model, "predict_proba"):
            return self.model.predict_proba(X)
        return self.model.predict(X)[:, None]


def get_row_weights(table: LabeledTable) -> NDArray:
    """Return the sample weight of each row of `table`: 1 if it has none."""
    weights = table.sample_weight
    return np.ones(len(table)) if weights is None else np.asarray(weights, np.float64)


def fit_baselines(bag: Any, train: LabeledTable) -> dict[str, Baseline]:
    """Fit a constant, and ridge or logistic regression, on the training rows of a fitted `bag`."""
    y, weights = train.y, get_row_weights(train)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(weights))[:_MAX_LINEAR_ROWS]
    linear_weights = weights / weights[rows].mean()  # their scale would change the regularization
    if hasattr(bag, "classes_"):
        linear_weights *= compute_sample_weight(bag.class_weight, y)
        y = encode_labels(y, bag.classes_)
        rows = np.union1d(rows, np.unique(y, return_index=True)[1])  # one row of every class
        constant, model = DummyClassifier(), LogisticRegression(tol=1e-3)
    else:
        constant, model = DummyRegressor(), Ridge()
    features, transformer = bag.preprocess_table(train.X.iloc[rows]), None
    if len(is_category := bag.columns_.category_counts > 0):
        transformer = make_column_transformer(
            (
                make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler()),
                ~is_category,
            ),
            (
                OneHotEncoder(handle_unknown="ignore", max_categories=_MAX_LINEAR_CATEGORIES),
                is_category,
            ),
        ).fit(features.dense)
    linear = Baseline(model, transformer)
    with (
        limit_blas_threads(),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        model.fit(linear.transform_features(features), y[rows], linear_weights[rows])
    return {"constant": Baseline(constant.fit(y[:, None], y, weights)), "linear": linear}
