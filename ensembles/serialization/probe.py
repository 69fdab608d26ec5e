"""Probes: synthetic rows and a third-party estimator's outputs for them, recorded when it is saved.

Comparing the outputs at load time shows whether the installed libraries still evaluate the
estimator in the same way. A probe is built from the estimator alone and never sees training rows.
"""

import warnings
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy from scipy.sparse import issparse
lazy from sklearn.pipeline import Pipeline

from manyfit.serialization.object_graph import iterate_objects

# One row for each scale, since the scale of the features is unknown. Values are non-negative,
# as counts and precomputed distances must be.
ROW_SCALES = (0.1, 1, 1, 3, 30, 1000)
METHODS = ("predict_proba", "decision_function", "predict", "transform")  # most sensitive first
RELATIVE_TOLERANCE = 1e-3  # allows for float32 arithmetic on another processor


@dataclass(frozen=True)
class Probe:
    """A call to an estimator, and its result. The field names are part of the file format."""

    final_step_only: bool  # the call is to the last step of a pipeline
    method: str
    rows: NDArray  # (rows, features)
    outputs: NDArray

    def is_reproduced_by(self, estimator: Any) -> bool:
        """Return whether `estimator` reproduces `outputs`. Its exceptions propagate."""
        if self.method not in METHODS:
            raise ValueError(f"unknown probe method {self.method!r}")
        target = estimator[-1] if self.final_step_only else estimator
        actual, expected = _compute_outputs(target, self.method, self.rows), self.outputs
        if actual.shape != expected.shape or expected.dtype.kind != "f":
            return np.array_equal(actual, expected)
        # Cancellation makes outputs near zero inexact, so atol follows the median output.
        magnitudes = np.abs(np.nan_to_num(expected, posinf=0, neginf=0))
        typical = np.median(magnitudes.reshape(len(expected), -1).max(axis=1))
        tolerances = {"rtol": RELATIVE_TOLERANCE, "atol": RELATIVE_TOLERANCE * typical}
        return np.allclose(actual, expected, equal_nan=True, **tolerances)


def create_probe(estimator: Any) -> Probe | None:
    """Return a probe of `estimator`, or None if it is unfitted, random or rejects synthetic rows.

    If a pipeline rejects the rows, as one that parses text does, its last step is probed instead.
    """
    for final_step_only in (False, True) if isinstance(estimator, Pipeline) else (False,):
        with suppress(Exception):  # an arbitrary estimator may raise anything
            duplicate = deepcopy(estimator)  # predicting may advance a random state
            target = duplicate[-1] if final_step_only else duplicate
            method = next(name for name in METHODS if hasattr(target, name))
            rows = _generate_rows(target)
            probe = Probe(final_step_only, method, rows, _compute_outputs(target, method, rows))
            if probe.is_reproduced_by(duplicate):
                return probe
    return None


def _generate_rows(estimator: Any) -> NDArray:
    """Return random numbers, with known categories in the columns that an encoder reads by name."""
    generator = np.random.default_rng(0)
    rows = generator.random((len(ROW_SCALES), estimator.n_features_in_))
    rows *= np.array(ROW_SCALES)[:, None]
    column_names = list(getattr(estimator, "feature_names_in_", []))
    for encoder in iterate_objects(estimator):
        state = getattr(encoder, "__dict__", {})
        encoded_names = state.get("feature_names_in_", [])
        for name, categories in zip(encoded_names, state.get("categories_", []), strict=False):
            if name in column_names:
                rows = rows.astype(object, copy=False)
                rows[:, column_names.index(name)] = generator.choice(categories, len(rows))
    return rows


def _compute_outputs(estimator: Any, method: str, rows: NDArray) -> NDArray:
    X = rows.copy()
    if hasattr(estimator, "feature_names_in_"):
        X = pd.DataFrame(X, columns=estimator.feature_names_in_).infer_objects()
    with warnings.catch_warnings(action="ignore"):
        outputs = getattr(estimator, method)(X)
    return np.asarray(outputs.toarray() if issparse(outputs) else outputs)
