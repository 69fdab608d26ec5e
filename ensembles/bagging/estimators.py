"""Bagging estimators, after Draper and Baek, "Bagging in Computer Vision" (1998)."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from manyfit.bagging.extrapolation import TrainingDomain
from manyfit.bagging.features.one_hot import OneHotEncoding
from manyfit.bagging.features.preprocessing import FeatureTable, Preprocessor, is_pairwise
from manyfit.bagging.features.target_encoding import TargetEncoding
from manyfit.bagging.features.text import TextVectorizer
from manyfit.bagging.fitting import fit_bag
from manyfit.bagging.intervals import IntervalModel, PredictionSummary
from manyfit.bagging.member_pool import KernelColumns, MemberPool, combine_outputs, compute_spread
from manyfit.bagging.members import OutputBounds
from manyfit.bagging.recipes import Recipe
from manyfit.bagging.sampling import RowSampler
from manyfit.bagging.sources.base import TrainingRows
from manyfit.bagging.sources.in_memory import InMemorySource
from manyfit.bagging.trend import TimeTrend
from manyfit.bagging.weighting import Weighting
from manyfit.errors import InputError
from manyfit.inputs.schema import TableSchema
from manyfit.neural_network.estimators import BaseMLP
from manyfit.parallel import JoblibExecutor, MapSpec
from manyfit.validation import (
    ARRAY_LIKE,
    BOOLEAN,
    CALLABLE,
    INTEGER,
    MAPPING,
    NONE,
    POSITIVE_INTEGER,
    POSITIVE_REAL,
    RANDOM_STATE,
    STRING,
    HasMethods,
    Interval,
    ParameterConstraints,
    StrOptions,
)
lazy from manyfit.explanation.contributions import explain_predictions

_BLOCK_OUTPUTS = 2**18  # members x rows x outputs that are computed at once: 2 MB
_THIRD_PARTY_BLOCK_FACTOR = 32  # their `predict` has a high cost per call


class BaseBagging(BaseEstimator):
    """The base class of `BaggedRegressor` and `BaggedClassifier`."""

    parameter_constraints: ClassVar[ParameterConstraints] = {
        "estimator": [HasMethods(["fit", "predict"]), NONE],
        "n_estimators": [POSITIVE_INTEGER, NONE],
        "recipe": [StrOptions([recipe.value for recipe in Recipe])],
        "time_limit": [POSITIVE_REAL, NONE],
        "max_samples": [
            POSITIVE_INTEGER,
            Interval((float, np.floating), 0, 1, closed="right"),
            NONE,
        ],
        "bootstrap": [BOOLEAN],
        "weights": [StrOptions([weighting.value for weighting in Weighting])],
        "hidden_layer_sizes": [ARRAY_LIKE, POSITIVE_INTEGER, NONE],
        "max_iter": [POSITIVE_INTEGER, NONE],
        "scoring": [STRING, CALLABLE, NONE],
        "class_weight": [MAPPING, StrOptions(["balanced"]), NONE],
        "time": [STRING, INTEGER, NONE],
        "split": [StrOptions(["auto", "random", "time"])],
        "n_jobs": [INTEGER, NONE],
        "random_state": RANDOM_STATE,
    }
    estimators_: list[Any]
    weights_: NDArray
    families_: list[str]
    sample_indices_: NDArray
    target_encodings_: list[TargetEncoding | None]
    columns_: TableSchema | None
    text_vectorizer_: TextVectorizer | None
    one_hot_encoding_: OneHotEncoding | None
    bounds_: OutputBounds
    row_sampler_: RowSampler
    trend_: TimeTrend | None
    n_features_in_: int

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int | None = None,
        *,
        recipe: str = "default",
        time_limit: float | None = None,
        max_samples: float | None = None,
        bootstrap: bool = False,
        weights: str = "oob",
        hidden_layer_sizes: Sequence[int] | None = None,
        max_iter: int | None = None,
        scoring: Any = None,
        class_weight: dict[Any, float] | str | None = None,
        time: str | int | None = None,
        split: str = "auto",
        id: Sequence[Any] = (),
        numeric: Sequence[Any] = (),
        categorical: Sequence[Any] = (),
        text: Sequence[Any] = (),
        na_values: Sequence[Any] = (),
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.recipe = recipe
        self.time_limit = time_limit
        self.max_samples = max_samples
        self.bootstrap = bootstrap
        self.weights = weights
        self.hidden_layer_sizes = hidden_layer_sizes
        self.max_iter = max_iter
        self.scoring = scoring
        self.class_weight = class_weight
        self.time = time
        self.split = split
        self.id = id
        self.numeric = numeric
        self.categorical = categorical
        self.text = text
        self.na_values = na_values
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the members and their weights.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_columns)
            Unscaled numbers, categories, text, dates and missing values.
        y : array-like of shape (n_samples,)
            The target.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights. No member trains on a row of weight 0.
        groups : array-like of shape (n_samples,), optional
            The rows of a group are in or out of each member's sample together.
        """
        source = InMemorySource(TrainingRows(X, y, sample_weight, groups))
        fit_bag(self, source, JoblibExecutor(self.n_jobs))
        return self

    @property
    def estimators_samples_(self) -> list[NDArray]:
        """For each member, the indices of the rows that it trained on."""
        return [self.row_sampler_.get_rows(index) for index in self.sample_indices_.tolist()]

    @property
    def n_iter_(self) -> NDArray:
        """Each member's number of epochs, trees or iterations."""
        return np.array([member.n_iter_ for member in self.estimators_])

    def member_outputs(self, X: Any) -> NDArray:
        """Return each member's values or probabilities, of shape (members, n_samples, outputs)."""
        features = self.preprocess_table(X)
        return self.get_member_pool().predict_outputs(features)

    def predict_spread(self, X: Any) -> NDArray:
        """Return the members' standard deviation of the value or of the top class's probability."""
        return self.predict_with_spread(X)[1]

    def predict_with_spread(self, X: Any) -> tuple[NDArray, NDArray]:
        """Return the outputs, of shape (n_samples, outputs), and `predict_spread`, in one pass."""
        summary = self._predict_blocks(self.preprocess_table(X), with_spread=True)
        return summary[:, :-1], summary[:, -1]

    def explain(self, X: Any) -> DataFrame:
        """Return a `baseline` and each input column's additive contribution, for each row."""
        return explain_predictions(self, X)

    def preprocess_table(self, X: Any, *, find_unseen: bool = False) -> FeatureTable:
        """Return the features that the members receive for `X`."""
        check_is_fitted(self, "estimators_")
        encodings = self.columns_, self.text_vectorizer_, self.one_hot_encoding_
        return Preprocessor(*encodings, is_pairwise(self.estimator)).transform(
            X, find_unseen=find_unseen
        )

    def get_member_pool(self) -> MemberPool:
        """Return the members, ready to predict from the output of `preprocess_table`."""
        transforms: Sequence[Any] = self.target_encodings_
        if is_pairwise(self.estimator):
            transforms = [KernelColumns(rows) for rows in self.estimators_samples_]
        class_count = len(getattr(self, "classes_", ()))
        return MemberPool(self.estimators_, transforms, class_count, self.bounds_, self.trend_)

    def _predict_blocks(self, features: FeatureTable, *, with_spread: bool) -> NDArray:
        pool = self.get_member_pool()
        output_count = pool.class_count or 1
        if not len(features):
            return np.empty((0, output_count + with_spread))
        is_third_party = self.estimator is not None and not isinstance(self.estimator, BaseMLP)
        block_outputs = _BLOCK_OUTPUTS * (_THIRD_PARTY_BLOCK_FACTOR if is_third_party else 1)
        step = block_outputs // (len(self.estimators_) * output_count) + 64
        shared = (pool, self.weights_, with_spread)
        if len(features) <= step:
            return _predict_block(shared, features)
        blocks = [slice(start, start + step) for start in range(0, len(features), step)]
        batch_size = 1 + min(3, len(blocks) // 16)
        spec = MapSpec(
            "block", _predict_block, shared, blocks, batch_size=batch_size, load_item=features.take
        )
        return np.concatenate(list(JoblibExecutor(self.n_jobs).map(spec)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_pairwise(self.estimator)
        tags.input_tags.allow_nan = tags.input_tags.string = not tags.input_tags.pairwise
        return tags


def _predict_block(shared: tuple[MemberPool, NDArray, bool], features: FeatureTable) -> NDArray:
    """Return the bag's outputs, followed by a column of spreads if that is requested."""
    pool, weights, with_spread = shared
    outputs = pool.predict_outputs(features)
    mean = combine_outputs(outputs, weights, pool.bounds, pool.class_count > 0)
    return np.column_stack([mean, compute_spread(outputs, weights, mean)]) if with_spread else mean


@dataclass(frozen=True)
class PredictionInterval:
    """Predictions and their intervals. Each field has one value for each row."""

    prediction: NDArray
    spread: NDArray
    lower: NDArray
    upper: NDArray
    is_extrapolated: NDArray  # outside the training range, or with an unseen category


class BaggedRegressor(RegressorMixin, BaseBagging):
    """A weighted mean of regressors, each trained on a sample of the rows.

    Parameters
    ----------
    estimator : estimator, optional
        What to bag: an `MLPRegressor` or any scikit-learn regressor. By default, `recipe` decides.
    n_estimators : int, optional
        The total number of members to train: by default 25 for the default recipe, 15 for "nets",
        40 for "paper" and 10 for an `estimator`.
    recipe : {"default", "nets", "paper"}, default="default"
        A mix of networks, boosted trees, randomized trees and a linear model; networks only; or
        Draper and Baek's networks.
    time_limit : float, optional
        Seconds for `fit`, in which it tries as many configurations as it can. The result then
        depends on the machine's speed.
    max_samples : float or int, optional
        The fraction or number of rows for each member: by default 0.8, or 1.0 with `bootstrap`.
    bootstrap : bool, default=False
        Sample rows with replacement.
    weights : {"oob", "train", "uniform"}, default="oob"
        Within a family, weight members by 1 / MSE on their out-of-bag or their training rows.
        Families are weighted by their out-of-bag loss. "uniform" weights all members equally.
    hidden_layer_sizes : sequence of int, optional
        Replaces that of the recipe or of `estimator`. The default recipe then has only networks.
    max_iter : int, optional
        Epochs; otherwise like `hidden_layer_sizes`.
    scoring : str or callable, optional
        What the weights of the families optimize: a metric of the report, such as "mae" or
        "roc_auc", or a scikit-learn scorer or its name. By default, the MSE or the log loss.
    class_weight : dict or "balanced", optional
        For `BaggedClassifier`: multiplies the weight of each class's rows.
    time : str or int, optional
        A column of dates or numbers. Members then leave out blocks of time, and a trend continues
        past the last training row.
    split : {"auto", "random", "time"}, default="auto"
        "auto" acts as `time` does if a date column orders the rows and the target depends on it.
    id, numeric, categorical, text : sequence, default=()
        Columns, by name or position, whose type is not to be inferred.
    na_values : sequence, default=()
        Further values that mean "missing".
    n_jobs : int, optional
        Threads; by default every core. Results do not depend on it.
    random_state : int or RandomState, optional
        Seeds the samples and the members.

    Attributes
    ----------
    estimators_ : list
        The members that have a weight.
    families_ : list of str
        Each member's family.
    weights_, oob_errors_, train_errors_ : ndarray of shape (members,)
        Each member's weight and its MSEs. The weights sum to 1.
    oob_prediction_ : ndarray of shape (n_samples,)
        From the members that did not train on each row; NaN if there is none. It is not saved.
    oob_score_ : float
        The R2 of `oob_prediction_`.
    columns_ : TableSchema
        `columns_.describe()` tells how each column was read.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(500, noise=1.0, random_state=0)
    >>> bag = BaggedRegressor(random_state=0).fit(X, y)
    >>> bag.oob_score_ > 0.8
    True
    >>> lower, upper = bag.predict_interval(X[:3], 0.9)
    """

    intervals_: IntervalModel | None
    domain_: TrainingDomain | None

    def predict(self, X: Any) -> NDArray:
        """Return the prediction for each row of `X`."""
        return self._predict_blocks(self.preprocess_table(X), with_spread=False)[:, 0]

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[NDArray, NDArray]:
        """Return lower and upper bounds that cover about the fraction `level` of new targets."""
        interval = self.predict_with_interval(X, level)
        return interval.lower, interval.upper

    def predict_with_interval(self, X: Any, level: float) -> PredictionInterval:
        """Return the predictions, their intervals, and which rows are unlike the training rows."""
        features = self.preprocess_table(X, find_unseen=True)
        prediction, spread = self._predict_blocks(features, with_spread=True).T
        return self.compute_interval(features, prediction, spread, level)

    def compute_interval(
        self, features: FeatureTable, prediction: NDArray, spread: NDArray, level: float
    ) -> PredictionInterval:
        """Return `predict_with_interval` for rows that are already preprocessed and predicted."""
        if self.intervals_ is None:
            raise InputError(
                "intervals need out-of-bag rows, and every member trained on all rows; "
                "train with fewer rows per member"
            )
        rows = PredictionSummary(
            features.dense, prediction, spread**2, 1 / np.sum(self.weights_**2)
        )
        below, above = self.intervals_.compute_offsets(rows, level)
        is_extrapolated = np.zeros(len(prediction), bool)
        if self.domain_:
            is_extrapolated, deviations = self.domain_.compute_uncertainty(features)
            extra_width = NormalDist().inv_cdf((1 + level) / 2) * deviations
            below, above = -np.hypot(below, extra_width), np.hypot(above, extra_width)
        lower, upper = ((prediction + offset).clip(*self.bounds_) for offset in (below, above))
        return PredictionInterval(prediction, spread, lower, upper, is_extrapolated)


class BaggedClassifier(ClassifierMixin, BaseBagging):
    """A weighted mean of classifiers' probabilities, or of their votes if they have none.

    The parameters and attributes are those of `BaggedRegressor`, with the Brier score in place of
    the MSE and accuracy in place of R2.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        Out-of-bag probabilities, in place of `oob_prediction_`. They are not saved.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> BaggedClassifier(random_state=0).fit(X, y).oob_score_ > 0.9
    True
    """

    classes_: NDArray

    def predict_proba(self, X: Any) -> NDArray:
        """Return the class probabilities, of shape (n_samples, n_classes)."""
        return self._predict_blocks(self.preprocess_table(X), with_spread=False)

    def predict(self, X: Any) -> NDArray:
        """Return the most probable class for each row of `X`."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]
