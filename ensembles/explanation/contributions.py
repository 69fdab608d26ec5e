"""Additive contributions of the input columns to each prediction: interventional Shapley values.

The estimator samples permutations (Strumbelj and Kononenko, 2010). Each background row has its own
permutation and the reverse of it, so main effects and pairwise interactions are exact, and the
error from higher orders averages out over the background. shap's permutation explainer shares each
permutation among all background rows, and so needs many more predictions for the same error.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from manyfit.bagging.features.preprocessing import FeatureTable
from manyfit.errors import InputError
from manyfit.explanation.columns import ColumnLayout, ColumnModel
from manyfit.explanation.paths import ColumnPaths, compute_increments
from manyfit.explanation.permutations import select_permutations
from manyfit.parallel import JoblibExecutor, MapSpec, limit_blas_threads

_ROWS_PER_TASK = 4


@dataclass(frozen=True)
class ShapleyEstimator:
    """The paths from the background. All rows share them, so a row's batch does not matter."""

    model: ColumnModel
    starts: FeatureTable
    start_outputs: NDArray  # (paths, outputs)
    orders: NDArray  # (paths, columns)


def explain_predictions(
    bag: Any,
    X: Any,
    *,
    background: Any = None,
    permutation_count: int = 1,
    outputs: NDArray | None = None,
) -> pd.DataFrame:
    """Split each prediction into a baseline and one contribution for each input column.

    Parameters
    ----------
    bag : BaggedRegressor or BaggedClassifier
        A fitted bag.
    X : data frame or array-like of shape (n_samples, n_columns)
        The rows to explain.
    background : data frame or array-like, optional
        The rows that predictions are compared with. By default, 64 synthetic rows in `bag`.
    permutation_count : int, default=1
        Permutations per background row. The time grows in proportion, and the sampling error
        falls with the square root.
    outputs : ndarray of shape (n_samples, n_outputs), optional
        The predictions or probabilities of `X`, if they are already computed.

    Returns
    -------
    DataFrame
        The columns `baseline` and `contribution_COLUMN`. Each row sums to the prediction; for two
        classes, to the second class's probability; for more, to the predicted class's.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> from manyfit import BaggedRegressor
    >>> X = pd.DataFrame({"a": [0, 1, 2, 3, 4, 5], "b": [1, 0, 0, 1, 1, 3]})
    >>> bag = BaggedRegressor(LinearRegression(), random_state=0).fit(X, 2 * X.a + X.b)
    >>> explain_predictions(bag, X.tail(1), background=X).round(3)
       baseline  contribution_a  contribution_b
    0       6.0             5.0             2.0
    """
    features = bag.preprocess_table(X)
    if permutation_count < 1:
        raise InputError(f"permutation_count must be at least 1, not {permutation_count}")
    estimator = _create_estimator(bag, background, permutation_count)
    outputs = bag.predict_with_spread(X)[0] if outputs is None else outputs
    is_binary = outputs.shape[1] == 2
    output_indices = np.ones(len(outputs), np.intp) if is_binary else outputs.argmax(axis=1)

    def load_row(row: int) -> tuple[FeatureTable, int, float]:
        index = output_indices[row]
        return features.take(slice(row, row + 1)), index, outputs[row, index]

    rows = range(len(features))
    spec = MapSpec(
        "row", _explain_row, estimator, rows, batch_size=_ROWS_PER_TASK, load_item=load_row
    )
    names = [f"contribution_{name}" for name in estimator.model.layout.names]
    contributions = np.reshape([*JoblibExecutor(bag.n_jobs).map(spec)], (len(rows), len(names)))
    baselines = estimator.start_outputs.mean(axis=0)[output_indices]
    return pd.DataFrame(np.column_stack([baselines, contributions]), columns=["baseline", *names])


def get_background(bag: Any) -> FeatureTable:
    """Return the background that `bag` stores, or raise `InputError` if it has none."""
    term_count = len(ColumnLayout.from_bag(bag).term_columns)
    if (dense := getattr(bag, "background_", None)) is None:
        raise InputError(
            "the model was saved without the background that explanations need; train it again"
        )
    empty_text = sparse.csr_array((len(dense), term_count), dtype=np.float32)
    return FeatureTable(dense, empty_text if bag.text_vectorizer_ else None)


def _create_estimator(bag: Any, background: Any, permutation_count: int) -> ShapleyEstimator:
    model = ColumnModel.from_bag(bag)
    features = get_background(bag) if background is None else bag.preprocess_table(background)
    if not len(features):
        raise InputError("background has no rows")
    rows = np.tile(np.arange(len(features)), permutation_count)
    with limit_blas_threads():
        outputs = model.predict_outputs(features)
        orders = select_permutations(features.dense[rows], len(model.layout.names))
    rows, orders = np.tile(rows, 2), np.concatenate([orders, orders[:, ::-1]])
    return ShapleyEstimator(model, features.take(rows), outputs[rows], orders)


def _explain_row(estimator: ShapleyEstimator, item: tuple[FeatureTable, int, float]) -> NDArray:
    row, output_index, value = item
    path_count = len(estimator.orders)
    paths = ColumnPaths(
        estimator.starts,
        row.take(np.zeros(path_count, np.intp)),
        estimator.orders,
        np.full(path_count, output_index),
        estimator.start_outputs[:, output_index],
        np.full(path_count, value),
    )
    return compute_increments(estimator.model, paths).mean(axis=0)
