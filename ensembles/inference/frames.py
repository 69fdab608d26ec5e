"""A model's predictions as a data frame."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.errors import InputError
lazy from manyfit.bagging.estimators import PredictionInterval
lazy from manyfit.explanation.contributions import explain_predictions, get_background


def make_prediction_frame(
    model: Any,
    X: Any,
    *,
    interval: float | None = None,
    explain: bool = False,
    threshold: float | None = None,
    identifiers: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Predict `X` with `model`, and return the columns of `build_prediction_frame`.

    `interval` is the level of the prediction intervals, and `explain` adds the columns of
    `explain_predictions`. An option that `model` does not support raises `InputError`.
    """
    check_prediction_options(model, interval=interval, explain=explain, threshold=threshold)
    classes, spread, bounds = getattr(model, "classes_", None), None, None
    if interval is not None:
        bounds = model.predict_with_interval(X, interval)
        outputs, spread = bounds.prediction[:, None], bounds.spread
    elif hasattr(model, "predict_with_spread"):
        outputs, spread = model.predict_with_spread(X)
    elif hasattr(model, "predict_proba"):
        outputs = model.predict_proba(X)
    else:
        classes, outputs = None, model.predict(X)
    return build_prediction_frame(
        classes,
        outputs,
        spread=spread,
        bounds=bounds,
        threshold=threshold,
        explanation=explain_predictions(model, X, outputs=outputs) if explain else None,
        identifiers=identifiers,
    )


def build_prediction_frame(
    classes: NDArray | None,
    outputs: NDArray,
    *,
    spread: NDArray | None = None,
    bounds: PredictionInterval | None = None,
    threshold: float | None = None,
    explanation: pd.DataFrame | None = None,
    identifiers: pd.DataFrame | None = None,
    actual: NDArray | None = None,
) -> pd.DataFrame:
    """Arrange a model's outputs as the columns of `predictions.csv`.

    Parameters
    ----------
    classes : ndarray of shape (n_classes,) or None
        The class labels if `outputs` are probabilities, and otherwise None.
    outputs : ndarray of shape (n_rows, n_classes), (n_rows, 1) or (n_rows,)
        Probabilities, or the predictions themselves.
    spread : ndarray of shape (n_rows,), optional
        The standard deviation among the members.
    bounds : PredictionInterval, optional
        Gives the columns `lower`, `upper` and `extrapolated`.
    threshold : float, optional
        For two classes: the second is predicted where its probability is at least this.
    explanation : DataFrame, optional
        The baseline and the contributions.
    identifiers : DataFrame, optional
        The leading columns. One that is named like an output column gets the prefix `input_`.
    actual : ndarray of shape (n_rows,), optional
        The true targets.

    Examples
    --------
    >>> identifiers = pd.DataFrame({"actual": ["k0"]})
    >>> build_prediction_frame(None, np.array([1.5]), identifiers=identifiers, actual=np.array([2]))
      input_actual  prediction  actual
    0           k0         1.5       2
    """
    if classes is None:
        columns = {"prediction": outputs.reshape(len(outputs))}
    else:
        columns = {"prediction": select_classes(classes, outputs, threshold)}
        names = (f"probability_{label}" for label in classes.tolist())
        columns.update(zip(names, outputs.T, strict=True))
    if bounds is not None:
        columns["lower"], columns["upper"] = bounds.lower, bounds.upper
        columns["extrapolated"] = bounds.is_extrapolated
    if spread is not None:
        columns["spread"] = spread
    if explanation is not None:
        columns.update(zip(explanation.columns, explanation.to_numpy().T, strict=True))
    if actual is not None:
        columns["actual"] = actual
    frame = pd.DataFrame(columns)
    if identifiers is None or identifiers.columns.empty:
        return frame
    reserved_names, new_names = {*columns, *identifiers}, {}
    for name in columns.keys() & set(identifiers):
        new_names[name] = f"input_{name}"
        while new_names[name] in reserved_names:
            new_names[name] = f"input_{new_names[name]}"
    return pd.concat([identifiers.rename(columns=new_names).reset_index(drop=True), frame], axis=1)


def select_classes(classes: NDArray, probabilities: NDArray, threshold: float | None) -> NDArray:
    """Return the most probable class, or the second of two where it reaches `threshold`."""
    if threshold is None:
        return classes[probabilities.argmax(axis=1)]
    return classes[(probabilities[:, 1] >= threshold).astype(np.intp)]


def check_prediction_options(
    model: Any,
    *,
    interval: float | None = None,
    explain: bool = False,
    threshold: float | None = None,
) -> None:
    """Raise `InputError` for an option that is out of range, or that `model` does not support."""
    if interval is not None and not hasattr(model, "compute_interval"):
        raise InputError("--interval requires a bagged regressor; classifiers give probabilities")
    if explain:
        if not hasattr(model, "get_member_pool"):
            raise InputError(f"--explain requires a bag, but the model is a {type(model).__name__}")
        get_background(model)
    if threshold is None:
        return
    if not 0 <= threshold <= 1:
        raise InputError(f"--threshold {threshold:g}: give a probability between 0 and 1")
    if (class_count := len(getattr(model, "classes_", ()))) != 2:
        actual = f"has {class_count} classes" if class_count else "is a regressor"
        raise InputError(f"--threshold requires two classes, but the model {actual}")
    if not hasattr(model, "predict_proba"):
        raise InputError(f"--threshold requires probabilities; a {type(model).__name__} has none")
