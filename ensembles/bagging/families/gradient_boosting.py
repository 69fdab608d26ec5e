"""Members that are gradient-boosted trees, grown by LightGBM (Ke et al., 2017)."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import lightgbm

from manyfit.bagging.families.base import FitRequest, format_family_name
from manyfit.bagging.families.tree_ensemble import DecisionTree, TreeEnsemble, TreeFamily
from manyfit.bagging.features.one_hot import OneHotEncoding
from manyfit.bagging.features.target_encoding import MAX_ONE_HOT_CATEGORIES
from manyfit.neural_network.dataset import EncodedDataset
from manyfit.parallel import raise_if_cancelled

_MAX_ROUNDS, _MAX_TREES = 1000, 6000
_STOPPING_ROUNDS = 25
# Streaming. More turns use the rows better, but each starts by predicting its batch.
_MIN_TURNS, _STOPPING_TURNS, _TURN_STOPPING_ROUNDS = 10, 3, 10
# Meeting a deadline. The speed is a first guess for 100 rounds; the learning rate then adapts.
_MIN_ROUNDS, _MIN_ROWS = 20, 20_000
_VALUES_PER_SECOND, _ROW_OVERHEAD = 2_000_000, 10  # rows x (features + overhead)
_TIMED_ROUNDS = 5
_TOTAL_LEARNING_RATE, _MAX_LEARNING_RATE = 12.0, 0.4
_MISSING_RIGHT_MASK, _MISSING_TYPE_SHIFT, _MISSING_TYPE_NAN = 2, 2, 2  # in a decision_type


@dataclass(frozen=True)
class GradientBoostingFamily(TreeFamily):
    """Boosted trees, stopped early on the out-of-bag rows. Odd configurations split at random."""

    configuration: int = 0

    @property
    def name(self) -> str:
        return format_family_name("gradient_boosting", self.configuration)

    def fit_member(self, request: FitRequest) -> TreeEnsemble:
        request = _shrink_to_deadline(request)
        train = request.train
        parameters = _get_objective(train) | self.choose_parameters(train) | {"seed": request.seed}
        boosting = _Boosting(request, parameters, *self.compute_offset_and_scale(train))
        if train.further_batches:
            boosting.fit_batches()
        else:
            boosting.fit_batch(train, boosting.remaining_rounds, _STOPPING_ROUNDS)
        return boosting.export_ensemble(boosting.scale, apply_softmax=train.class_count > 0)

    def choose_parameters(self, train: EncodedDataset) -> dict[str, Any]:
        """Return the LightGBM parameters of this configuration for `train`."""
        row_count, feature_count = train.X.shape
        is_randomized = self.configuration % 2 == 1
        learning_rate = float(np.clip(0.09 * (row_count / 10_000) ** 0.4, 0.03, 0.15))
        parameters = {
            # A round costs one tree for each class, so several classes take fewer, larger steps.
            "learning_rate": learning_rate * (1.5 if train.class_count > 2 else 1),
            "num_leaves": int(np.clip(1.3 * row_count**0.36, 8, 255)),
            "min_data_in_leaf": int(np.clip(row_count // 100, 2, 10)),
            "feature_fraction": min(1.0 if is_randomized else 0.5, 8 / feature_count**0.5),
            "bagging_fraction": 0.8 if 20 <= row_count < 5000 and not is_randomized else 1.0,
            "bagging_freq": 1,
            "lambda_l2": 1.0,
            "extra_trees": is_randomized,
        }
        if is_randomized:  # random thresholds regularize, so the rest need not
            parameters["learning_rate"] *= 1.6
            parameters |= {"min_data_in_leaf": 2, "lambda_l2": 3.0}
        if self.configuration > 1:
            random = np.random.default_rng(self.configuration)
            for name in ("num_leaves", "min_data_in_leaf"):
                parameters[name] = max(2, round(parameters[name] * 4 ** random.uniform(-1, 1)))
            parameters["learning_rate"] *= random.uniform(0.4, 1)
            parameters["feature_fraction"] **= 2 ** random.uniform(-1, 1)
            parameters["lambda_l2"] = 10 ** random.uniform(-2, 1.5)
        return parameters

    def compute_offset_and_scale(self, train: EncodedDataset) -> tuple[NDArray, float]:
        """Return the log class priors, or the target's mean and standard deviation."""
        if not train.class_count:
            mean = np.average(train.y, weights=train.sample_weight)
            return np.array([mean]), float(train.y.std()) or 1.0
        totals = np.bincount(train.y, train.sample_weight, train.class_count)
        return np.log(totals / totals.sum() + 0.1 / len(train.y)), 1.0


class _Boosting:
    """The trees of one member. Each batch continues from the best round of the previous one."""

    def __init__(
        self, request: FitRequest, parameters: dict[str, Any], offset: NDArray, scale: float
    ) -> None:
        self.request, self.parameters, self.offset, self.scale = request, parameters, offset, scale
        self.encoding = OneHotEncoding.fit(request.train, MAX_ONE_HOT_CATEGORIES, impute=False)
        class_count = request.train.class_count
        self.outputs = np.arange(class_count) if class_count > 2 else np.array([class_count // 2])
        self.remaining_rounds = min(_MAX_ROUNDS, max(_MAX_TREES // len(self.outputs), 10))
        self.trees: list[DecisionTree] = []
        self.best_loss = math.inf

    def fit_batches(self) -> None:
        """Add trees for each batch in turn, as in stochastic gradient boosting (Friedman, 2002)."""
        train, failure_count = self.request.train, 0
        turn_count = max(train.batch_count, _MIN_TURNS)
        max_rounds = math.ceil(self.remaining_rounds / turn_count)
        for index in cycle(range(train.batch_count)):
            rounds = min(max_rounds, self.remaining_rounds)
            has_improved = self.fit_batch(train.load_batch(index), rounds, _TURN_STOPPING_ROUNDS)
            failure_count = 0 if has_improved else failure_count + 1
            is_late = time.time() > self.request.deadline
            if is_late or not self.remaining_rounds or failure_count == _STOPPING_TURNS:
                return

    def fit_batch(self, rows: EncodedDataset, max_rounds: int, stopping_rounds: int) -> bool:
        """Add trees for `rows`, and return whether they lowered the validation loss."""
        validation, deadline = self.request.validation, self.request.deadline
        training_set = self._create_dataset(rows)
        booster = lightgbm.Booster(self.parameters, training_set)
        if validation is not None:
            booster.add_valid(self._create_dataset(validation, training_set), "out-of-bag")
        best_round, start_time = 0, time.time()
        for round_count in range(1, max_rounds + 1):
            raise_if_cancelled()
            booster.update()
            loss = -math.inf if validation is None else booster.eval_valid()[0][2]
            if loss < self.best_loss or validation is None:
                self.best_loss, best_round = loss, round_count
            if round_count - best_round >= stopping_rounds:
                break
            if (self.trees or round_count >= _MIN_ROUNDS) and time.time() > deadline:
                break
            if round_count == _TIMED_ROUNDS and not self.trees and deadline < math.inf:
                speed = round_count / (time.time() - start_time)
                self._raise_learning_rate(booster, speed * (deadline - start_time))
        if best_round:
            self.trees += _parse_trees(booster.model_to_string(best_round), self.outputs)
        self.remaining_rounds -= best_round
        return best_round > 0

    def export_ensemble(self, scale: float, *, apply_softmax: bool) -> TreeEnsemble:
        """Return the trees so far, with their sum multiplied by `scale`."""
        return TreeEnsemble.from_trees(
            self.trees, self.encoding, self.offset, scale, apply_softmax=apply_softmax
        )

    def _raise_learning_rate(self, booster: lightgbm.Booster, round_count: float) -> None:
        """Take steps that are large enough to converge in `round_count` rounds."""
        rate = min(_TOTAL_LEARNING_RATE / max(round_count, 1), _MAX_LEARNING_RATE)
        if rate > self.parameters["learning_rate"]:
            self.parameters["learning_rate"] = rate
            booster.reset_parameter({"learning_rate": rate})

    def _create_dataset(
        self, rows: EncodedDataset, reference: lightgbm.Dataset | None = None
    ) -> lightgbm.Dataset:
        if self.trees:
            scores = self.export_ensemble(1.0, apply_softmax=False).predict_outputs(rows.X)
        else:
            scores = np.tile(self.offset, (len(rows.y), 1))
        y, weight = rows.y, rows.sample_weight
        if not rows.class_count:
            y, scores = (y - self.offset) / self.scale, scores[:, 0] - self.offset
        elif rows.class_count <= 2:
            scores = scores[:, -1] - scores[:, 0]
        return lightgbm.Dataset(
            self.encoding.transform(rows.X, np.float32),
            y,
            reference,
            weight=None if weight is None else weight / weight.mean(),
            init_score=scores,
            params=self.parameters,
        )


def _shrink_to_deadline(request: FitRequest) -> FitRequest:
    """Drop the rows that would leave too few rounds before the deadline."""
    train, seconds = request.train, request.deadline - time.time()
    row_cost = (train.X.shape[1] + _ROW_OVERHEAD) * (
        train.class_count if train.class_count > 2 else 1
    )
    max_rows = max(seconds * _VALUES_PER_SECOND / row_cost, _MIN_ROWS)
    if max_rows >= len(train.y):
        return request
    rows = np.random.default_rng(request.seed).choice(len(train.y), int(max_rows), replace=False)
    return replace(request, train=replace(train.take(np.sort(rows)), further_batches=()))


def _get_objective(train: EncodedDataset) -> dict[str, Any]:
    parameters = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "verbosity": -1}
    parameters |= {"boost_from_average": False, "feature_pre_filter": False, "min_data_in_bin": 1}
    parameters["bin_construct_sample_cnt"] = 50_000
    if train.class_count > 2:
        return parameters | {"objective": "multiclass", "num_class": train.class_count}
    return parameters | {"objective": "binary" if train.class_count else "regression"}


def _parse_trees(model_text: str, outputs: NDArray) -> Iterator[DecisionTree]:
    """Parse LightGBM's text format, which is much faster than its JSON dump."""
    for index, block in enumerate(model_text.partition("end of trees")[0].split("\nTree=")[1:]):
        fields = dict(line.split("=") for line in block.splitlines() if "=" in line)
        features, decisions, left, right = (
            np.array(fields[name].split(), np.int32)
            for name in ("split_feature", "decision_type", "left_child", "right_child")
        )
        thresholds, values = (
            np.array(fields[name].split(), np.float64) for name in ("threshold", "leaf_value")
        )
        saw_missing = decisions >> _MISSING_TYPE_SHIFT == _MISSING_TYPE_NAN
        # LightGBM reads NaN as 0 in a feature that had no missing values in training.
        missing_right = np.where(saw_missing, decisions & _MISSING_RIGHT_MASK == 0, thresholds < 0)
        yield DecisionTree(
            features,
            thresholds,
            missing_right,
            np.column_stack([left, right]),
            np.ones(len(values)),
            np.full(len(values), outputs[index % len(outputs)]),
            values,
        )
