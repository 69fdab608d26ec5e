"""Members that are ridge or logistic regressions."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
lazy from scipy.optimize import minimize

from manyfit.bagging.families.base import FitRequest, MemberFamily
from manyfit.bagging.features.one_hot import OneHotEncoding
from manyfit.neural_network.dataset import EncodedDataset
from manyfit.parallel import raise_if_cancelled

_PENALTIES = (1000.0, 100.0, 10.0, 1.0, 0.1)  # tried in order, until the out-of-bag loss rises
_MAX_CATEGORIES = 64
_MAX_ROWS_PER_FEATURE, _ROW_LIMITS = 100, (4000, 50_000)  # more rows hardly change the solution
_MAX_ITERATIONS = 40
_CLIP_DEVIATIONS = 5.0


@dataclass(frozen=True)
class LinearModel:
    """outputs = clip((encoded X - center) * scale) @ coefficients + intercept, or their softmax."""

    encoding: OneHotEncoding
    center: NDArray
    scale: NDArray
    clip: float
    coefficients: NDArray  # (inputs, outputs)
    intercept: NDArray
    apply_softmax: bool
    n_iter_: ClassVar[int] = 1

    def standardize_inputs(self, X: NDArray) -> NDArray:
        """Return the inputs of the linear map."""
        return ((self.encoding.transform(X) - self.center) * self.scale).clip(-self.clip, self.clip)

    def predict_outputs(self, X: NDArray) -> NDArray:
        """Return values or class probabilities, of shape (rows, outputs)."""
        outputs = self.standardize_inputs(X) @ self.coefficients + self.intercept
        return softmax(outputs, axis=1) if self.apply_softmax else outputs


@dataclass(frozen=True)
class LinearFamily(MemberFamily):
    """Linear models whose L2 penalty is selected on the out-of-bag rows."""

    member_type: ClassVar[type] = LinearModel

    @property
    def name(self) -> str:
        return "linear"

    def fit_member(self, request: FitRequest) -> LinearModel:
        train, validation = request.train, request.validation or request.train
        max_rows = np.clip(_MAX_ROWS_PER_FEATURE * train.X.shape[1], *_ROW_LIMITS)
        if len(train.y) > max_rows:
            random = np.random.default_rng(request.seed)
            train = train.take(random.choice(len(train.y), max_rows, replace=False))
        best_loss, best_model = math.inf, None
        for model in _iter_regularization_path(train):
            raise_if_cancelled()
            outputs = model.predict_outputs(validation.X)
            if train.class_count:
                losses = -np.log(outputs[np.arange(len(outputs)), validation.y] + 1e-15)
            else:
                losses = np.square(outputs[:, 0] - validation.y)
            loss = np.average(losses, weights=validation.sample_weight)
            if best_model and (loss >= best_loss or time.time() > request.deadline):
                break
            best_loss, best_model = loss, model
        assert best_model
        return best_model

    @classmethod
    def predict_members(cls, members: Sequence[Any], X: Any, class_count: int) -> NDArray:
        return np.stack([member.predict_outputs(X) for member in members])


def _iter_regularization_path(train: EncodedDataset) -> Iterator[LinearModel]:
    """Yield the model for each penalty, warm-started from the previous one."""
    encoding = OneHotEncoding.fit(train, _MAX_CATEGORIES, impute=True)
    encoded = encoding.transform(train.X)
    deviations = encoded.std(axis=0)
    is_indicator = ((encoded == 0) | (encoded == 1)).all(axis=0)
    scale = 1 / np.where(is_indicator, 0.5, np.where(deviations > 0, deviations, np.inf))
    is_classifier, unfitted = train.class_count > 0, np.empty(0)
    model = LinearModel(
        encoding, encoded.mean(axis=0), scale, _CLIP_DEVIATIONS, unfitted, unfitted, is_classifier
    )
    X = np.column_stack([model.standardize_inputs(train.X), np.ones(len(encoded))])
    X, y = X.astype(np.float32), train.y
    weights = (train.row_weights / train.row_weights.sum())[:, None]
    offset, target_scale = 0.0, 1.0
    if is_classifier:
        targets = y[:, None] == np.arange(train.class_count)
    else:
        offset, target_scale = y.mean(), y.std() or 1.0
        targets = (y[:, None] - offset) / target_scale
    shape = (X.shape[1], targets.shape[1])

    def compute_loss_and_gradient(flat: NDArray, penalty: float) -> tuple[float, NDArray]:
        parameters = flat.reshape(shape)
        outputs = (X @ parameters.astype(np.float32)).astype(np.float64)
        if is_classifier:
            outputs = softmax(outputs, axis=1)
            loss = -weights[:, 0] @ np.log(outputs[np.arange(len(y)), y] + 1e-300)
        else:
            loss = np.sum(weights * np.square(outputs - targets)) / 2
        gradient = (X.T @ (weights * (outputs - targets)).astype(np.float32)).astype(np.float64)
        gradient[:-1] += penalty * parameters[:-1]
        return loss + penalty * np.sum(np.square(parameters[:-1])) / 2, gradient.ravel()

    solution = np.zeros(math.prod(shape))
    for penalty in _PENALTIES:
        options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-6}
        solution = minimize(
            compute_loss_and_gradient, solution, penalty / len(y), "L-BFGS-B", True, options=options
        ).x
        parameters = solution.reshape(shape) * target_scale
        yield replace(model, coefficients=parameters[:-1], intercept=parameters[-1] + offset)
