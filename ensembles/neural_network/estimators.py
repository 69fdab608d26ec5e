"""Multilayer perceptrons with scikit-learn's interface."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from manyfit.errors import InputError
from manyfit.neural_network.dataset import EncodedDataset
from manyfit.neural_network.forward import ACTIVATIONS
from manyfit.neural_network.network import Network, get_network_stack
from manyfit.validation import (
    ARRAY_LIKE,
    BOOLEAN,
    NONE,
    POSITIVE_INTEGER,
    POSITIVE_REAL,
    RANDOM_STATE,
    Interval,
    ParameterConstraints,
    StrOptions,
    validate_parameters,
    validate_sample_weight,
)
lazy from manyfit.neural_network.training import train_network

_ARRAY_CHECKS: dict[str, Any] = {
    "dtype": np.float32,
    "order": "C",
    "ensure_all_finite": "allow-nan",
}
_FRACTION = Interval(Real, 0, 1, closed="left")
_NON_NEGATIVE_REAL = Interval(Real, 0, None, closed="left")
_INPUT_COUNT = Interval(Integral, 0, 1024, closed="both")


class BaseMLP(BaseEstimator):
    """Base class of `MLPRegressor` and `MLPClassifier`."""

    parameter_constraints: ClassVar[ParameterConstraints] = {
        "hidden_layer_sizes": [ARRAY_LIKE, POSITIVE_INTEGER],
        "activation": [StrOptions(ACTIVATIONS)],
        "solver": [StrOptions({"sgd", "adam", "soap"})],
        "batch_size": [StrOptions({"auto"}), POSITIVE_INTEGER],
        "learning_rate": [StrOptions({"constant", "cosine", "linear"})],
        "learning_rate_init": [POSITIVE_REAL],
        "epsilon": [Interval(Real, 1e-15, None, closed="left")],
        "adaptive_regularization": [BOOLEAN],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "max_features": [POSITIVE_INTEGER, NONE],
        "random_state": RANDOM_STATE,
        **{name: [_INPUT_COUNT] for name in ("bins", "n_periodic_features", "embedding_size")},
        **{name: [POSITIVE_INTEGER] for name in ("max_iter", "n_iter_no_change")},
        **{name: [_NON_NEGATIVE_REAL] for name in ("alpha", "weight_decay", "sparsity", "tol")},
        **{name: [_FRACTION] for name in ("momentum", "beta_1", "beta_2", "dropout")},
        **{name: [BOOLEAN] for name in ("shuffle", "nesterovs_momentum", "early_stopping")},
    }

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 1e-4,
        weight_decay: float = 0.0,
        dropout: float = 0.0,
        sparsity: float = 0.0,
        adaptive_regularization: bool = False,
        bins: int = 0,
        n_periodic_features: int = 0,
        embedding_size: int = 0,
        max_features: int | None = None,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 1e-3,
        max_iter: int = 200,
        shuffle: bool = True,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-4,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.alpha = alpha
        self.weight_decay = weight_decay
        self.dropout = dropout
        self.sparsity = sparsity
        self.adaptive_regularization = adaptive_regularization
        self.bins = bins
        self.n_periodic_features = n_periodic_features
        self.embedding_size = embedding_size
        self.max_features = max_features
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.learning_rate_init = learning_rate_init
        self.max_iter = max_iter
        self.shuffle = shuffle
        self.momentum = momentum
        self.nesterovs_momentum = nesterovs_momentum
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.random_state = random_state

    def check_parameters(self) -> None:
        """Raise `InputError` if a parameter is invalid."""
        validate_parameters(self)
        sizes = np.atleast_1d(self.hidden_layer_sizes)
        if sizes.size and (sizes.ndim > 1 or sizes.dtype.kind not in "iu" or sizes.min() < 1):
            raise InputError(f"hidden_layer_sizes must be positive integers, got {sizes}")

    def fit_encoded(
        self,
        dataset: EncodedDataset,
        seed: int,
        validation: EncodedDataset | None = None,
        deadline: float = np.inf,
    ) -> Self:
        """Fit on data that is already validated and encoded, as an ensemble's is.

        Parameters
        ----------
        dataset : EncodedDataset
            The training rows.
        seed : int
            Used instead of `random_state`.
        validation : EncodedDataset, optional
            Held-out rows for `early_stopping`, instead of a `validation_fraction` of `dataset`.
        deadline : float, default=inf
            In `time.time()` seconds. With `early_stopping` and `adaptive_regularization`, the
            learning rate schedule is shortened to end by then.

        Returns
        -------
        self
        """
        result = train_network(self, dataset, seed, validation, deadline)
        self.net_: Network = result.net
        self.loss_curve_ = result.loss_curve
        self.learning_rate_ = result.learning_rate
        self.n_iter_ = len(result.loss_curve)
        self.n_features_in_ = dataset.X.shape[1]
        return self

    @property
    def coefs_(self) -> list[NDArray]:
        """Each layer's weights, of shape (n_inputs, n_outputs), for standardized data."""
        return [layer[:, :-1].T for layer in self.net_.fold_projection().layers]

    @property
    def intercepts_(self) -> list[NDArray]:
        """Each layer's biases, of shape (n_outputs,)."""
        return [layer[:, -1] for layer in self.net_.layers]

    @property
    def loss_(self) -> float:
        """The mean training loss of the last epoch."""
        return float(self.loss_curve_[-1])

    def _fit_arrays(
        self, X: NDArray, y: NDArray, class_count: int, sample_weight: ArrayLike | None
    ) -> Self:
        self.check_parameters()
        weights = None if sample_weight is None else validate_sample_weight(sample_weight, len(X))
        dataset = EncodedDataset(X, y, np.zeros(X.shape[1], int), class_count, weights)
        return self.fit_encoded(dataset, check_random_state(self.random_state).randint(2**31 - 1))

    def _predict_outputs(self, X: ArrayLike) -> NDArray:
        check_is_fitted(self, "net_")
        features = validate_data(self, X, reset=False, **_ARRAY_CHECKS)
        return get_network_stack([self.net_])(features)[0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class MLPRegressor(RegressorMixin, BaseMLP):
    """Multilayer perceptron regressor. It standardizes the features and the target itself.

    NaN in `X` is a missing value. See docs/neural-networks.md for the method.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int or int, default=(100,)
        The number of units in each hidden layer.
    activation : {"relu", "tanh", "logistic", "identity"}, default="relu"
        The activation function of the hidden layers.
    solver : {"adam", "sgd", "soap"}, default="adam"
        The optimizer. "soap" is Adam in the eigenbasis of each layer's gradient covariance. Its
        steps cost more, and it needs far fewer of them when features are correlated.
    alpha : float, default=1e-4
        The strength of the L2 penalty, as in scikit-learn.
    weight_decay : float, default=0.0
        Decoupled weight decay, as in AdamW: each step multiplies the weights by
        `1 - weight_decay * learning rate`.
    dropout : float, default=0.0
        The fraction of hidden units that is set to zero for each training sample.
    sparsity : float, default=0.0
        The strength of a group lasso on each feature's first-layer weights, calibrated for Adam.
        Values near 0.5 remove irrelevant features.
    adaptive_regularization : bool, default=False
        With `early_stopping`: adapt a common factor on `weight_decay`, `dropout` and `sparsity`,
        between 1/15 and 5, to the validation loss, and return averaged weights. Without it:
        multiply `dropout` and `sparsity` by the square root of the fraction of the training loss
        that is unexplained early in training.
    bins : int, default=0
        If positive, each numeric feature is robustly scaled, smoothly clipped, and also encoded
        by this many piecewise-linear quantile bins.
    n_periodic_features : int, default=0
        The number of periodic inputs for each numeric feature with more than 100 distinct values.
        Used only if `bins` is positive.
    embedding_size : int, default=0
        If positive, a learned linear map reduces each feature's inputs to at most this many values
        before the first layer. A categorical feature has up to `max(embedding_size, 8)`.
    max_features : int or None, default=None
        If `X` has more features, use only those with a significant univariate association with
        the target, and at most this many.
    batch_size : int or "auto", default="auto"
        The number of samples in a step. "auto" is `min(200, n_samples)`.
    learning_rate : {"constant", "cosine", "linear"}, default="constant"
        The schedule. "cosine" and "linear" warm up over the first tenth of the steps, and decay
        to 0.
    learning_rate_init : float, default=1e-3
        The learning rate that the schedule scales.
    max_iter : int, default=200
        The exact number of epochs, unless `early_stopping` is set.
    shuffle : bool, default=True
        Whether to shuffle the samples in each epoch.
    momentum : float, default=0.9
        The momentum of SGD.
    nesterovs_momentum : bool, default=True
        Whether SGD uses Nesterov's momentum.
    beta_1, beta_2 : float, default=0.9 and 0.999
        The decay rates of Adam's first and second moment estimates.
    epsilon : float, default=1e-8
        Adam's constant for numerical stability.
    early_stopping : bool, default=False
        Whether to stop when the validation loss stops improving, and restore the best epoch.
    validation_fraction : float, default=0.1
        The fraction of the samples that is held out for `early_stopping`.
    n_iter_no_change : int, default=10
        The number of epochs without improvement that `early_stopping` allows.
    tol : float, default=1e-4
        The smallest decrease of the validation loss that counts as an improvement.
    random_state : int, RandomState or None, default=None
        Determines the embedding, the initial weights, the batches and the dropout masks.

    Attributes
    ----------
    coefs_ : list of ndarray of shape (n_inputs, n_outputs)
        Each layer's weights, for standardized data.
    intercepts_ : list of ndarray of shape (n_outputs,)
        Each layer's biases.
    loss_curve_ : ndarray of shape (n_iter_,)
        The mean training loss of each epoch, in standardized units.
    loss_ : float
        The last value of `loss_curve_`.
    n_iter_ : int
        The number of epochs run.
    learning_rate_ : float
        The learning rate used. It is below `learning_rate_init` if training diverged and restarted.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> model = MLPRegressor((64, 64), random_state=0).fit(X[:800], y[:800])
    >>> model.score(X[800:], y[800:]) > 0.9
    True
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit on `X` of shape (n_samples, n_features) and `y` of shape (n_samples,)."""
        features, targets = validate_data(self, X, y, y_numeric=True, **_ARRAY_CHECKS)
        return self._fit_arrays(features, targets.astype(np.float64), 0, sample_weight)

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the predicted values, of shape (n_samples,)."""
        return self._predict_outputs(X)[:, 0]


class MLPClassifier(ClassifierMixin, BaseMLP):
    """Multilayer perceptron classifier, with a softmax output and the log loss.

    It has the parameters and attributes of `MLPRegressor`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> model = MLPClassifier(max_iter=50, random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit on `X` of shape (n_samples, n_features) and labels `y` of shape (n_samples,)."""
        features, labels = validate_data(self, X, y, **_ARRAY_CHECKS)
        check_classification_targets(labels)
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        return self._fit_arrays(features, class_indices, len(self.classes_), sample_weight)

    def predict_proba(self, X: ArrayLike) -> NDArray:
        """Return the class probabilities, of shape (n_samples, n_classes)."""
        probabilities = self._predict_outputs(X)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the most probable class of each sample."""
        class_indices = self._predict_outputs(X).argmax(axis=1)
        return self.classes_[class_indices]
