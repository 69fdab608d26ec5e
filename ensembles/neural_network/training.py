"""Fitting one network: screening, validation, early stopping and recovery from divergence."""

import math
import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from manyfit.errors import InputError
from manyfit.neural_network.dataset import EncodedDataset
from manyfit.neural_network.embedding import fit_embedding
from manyfit.neural_network.network import Network
from manyfit.neural_network.regularization import CheckpointSelector, RegularizationController
from manyfit.neural_network.screening import select_features
from manyfit.neural_network.trainer import MLPTrainer, compute_loss, compute_row_losses

_MAX_ATTEMPTS = 4
_LEARNING_RATE_DIVISOR = 5  # applied after each attempt that diverges
# With adaptive regularization, checkpoints evaluate an exponential moving average of the weights.
_CHECKPOINT_COUNT = 20
_AVERAGE_UPDATES_PER_CHECKPOINT = 4
_AVERAGE_DECAY = 0.8
_TRAIN_SAMPLE_SIZE = 500  # rows that estimate a checkpoint's training loss


@dataclass(frozen=True)
class TrainingResult:
    """A fitted network and its training history.

    Attributes
    ----------
    net : Network
    loss_curve : ndarray of shape (n_epochs,)
        The mean training loss of each epoch, for a target of unit variance.
    learning_rate : float
        The peak learning rate of the attempt that converged.
    """

    net: Network
    loss_curve: NDArray
    learning_rate: float


def train_network(
    estimator: Any,
    dataset: EncodedDataset,
    seed: int,
    validation: EncodedDataset | None = None,
    deadline: float = math.inf,
) -> TrainingResult:
    """Train a network with the hyperparameters of `estimator`, a `BaseMLP`.

    If training diverges, it restarts at a lower learning rate, with a `ConvergenceWarning`. See
    `BaseMLP.fit_encoded` for the parameters.
    """
    for attempt in range(_MAX_ATTEMPTS):
        rng = np.random.default_rng(seed)
        learning_rate = estimator.learning_rate_init / _LEARNING_RATE_DIVISOR**attempt
        train, holdout = _split_validation(estimator, dataset, validation, rng)
        features = np.arange(train.X.shape[1], dtype=np.int32)
        if estimator.max_features is not None and len(features) > estimator.max_features:
            features = features[select_features(train, estimator.max_features, rng)]
            train = _take_features(train, features)
            holdout = holdout and _take_features(holdout, features)
        embedding = fit_embedding(
            train.X, train.category_counts, estimator.bins, estimator.n_periodic_features, rng
        )
        trainer = MLPTrainer(estimator, train, embedding, rng)
        if holdout is None:
            trainer.train_epochs(estimator.max_iter, learning_rate)
            network = trainer.export_network(trainer.parameters)
        elif estimator.adaptive_regularization:
            network = _train_with_adaptive_regularization(trainer, holdout, learning_rate, deadline)
        else:
            network = _train_with_early_stopping(trainer, holdout, learning_rate)
        if not trainer.has_diverged(network):
            if attempt:
                message = f"training diverged, and was restarted at learning rate {learning_rate:g}"
                warnings.warn(message, ConvergenceWarning, stacklevel=4)
            embedding = replace(embedding, features=features[embedding.features])
            network = replace(network, embedding=embedding)
            return TrainingResult(network, trainer.loss_curve, learning_rate)
    raise InputError(
        f"training diverged at every learning rate from {estimator.learning_rate_init:g} to "
        f"{learning_rate:g}; lower learning_rate_init"
    )


def _train_with_early_stopping(
    trainer: MLPTrainer, validation: EncodedDataset, learning_rate: float
) -> Network:
    """Train until the loss on `validation` stops improving, and return the best network."""
    estimator = trainer.estimator
    best_network, best_loss, no_improvement_count = None, math.inf, 0
    while trainer.epoch < estimator.max_iter and no_improvement_count <= estimator.n_iter_no_change:
        trainer.train_epochs(1, learning_rate)
        network = trainer.export_network(trainer.parameters)
        loss = compute_loss(network, validation)
        no_improvement_count = 0 if loss < best_loss - estimator.tol else no_improvement_count + 1
        if loss < best_loss:
            best_network, best_loss = network, loss
    return best_network or network


def _train_with_adaptive_regularization(
    trainer: MLPTrainer, validation: EncodedDataset, learning_rate: float, deadline: float
) -> Network:
    """Train while the loss on `validation` controls regularization, and select a checkpoint."""
    estimator = trainer.estimator
    controller, selector = RegularizationController(), CheckpointSelector(validation.row_weights)
    train_sample = trainer.sample_training_rows(_TRAIN_SAMPLE_SIZE)
    update_count = _CHECKPOINT_COUNT * _AVERAGE_UPDATES_PER_CHECKPOINT
    average, weight_sum, best_epoch = np.zeros_like(trainer.parameters), 0.0, 0
    for update in range(1, update_count + 1):
        trainer.train_until_fraction(update / update_count, learning_rate, deadline)
        weight_sum = _AVERAGE_DECAY * weight_sum + 1
        with np.errstate(all="ignore"):  # divergence is detected afterwards
            average += (trainer.parameters - average) / weight_sum
            if update % _AVERAGE_UPDATES_PER_CHECKPOINT:
                continue
            network = trainer.export_network(average)
            row_losses = compute_row_losses(network, validation)
            loss = float(np.average(row_losses, weights=validation.sample_weight))
            if loss < selector.best_loss - estimator.tol:
                best_epoch = trainer.epoch
            selector.add_checkpoint(network, row_losses)
            controller.record_losses(compute_loss(network, train_sample), loss)
        if trainer.epoch - best_epoch > estimator.n_iter_no_change:
            break
        trainer.scale_regularization(controller.strength)
    return selector.network


def _split_validation(
    estimator: Any,
    dataset: EncodedDataset,
    validation: EncodedDataset | None,
    rng: np.random.Generator,
) -> tuple[EncodedDataset, EncodedDataset | None]:
    """Return the training rows, and the validation rows if there is early stopping."""
    dataset = _drop_zero_weight_rows(dataset)
    if not estimator.early_stopping:
        return dataset, None
    if validation is not None and len((validation := _drop_zero_weight_rows(validation)).y):
        return dataset, validation
    groups = np.arange(len(dataset.y))
    if dataset.groups is not None:
        groups = np.unique(dataset.groups, return_inverse=True)[1]
    group_count = groups.max() + 1
    holdout_count = min(math.ceil(estimator.validation_fraction * group_count), group_count - 1)
    if not holdout_count:
        return dataset, None
    is_holdout = rng.permutation(group_count)[groups] < holdout_count
    return dataset.take(np.flatnonzero(~is_holdout)), dataset.take(np.flatnonzero(is_holdout))


def _drop_zero_weight_rows(dataset: EncodedDataset) -> EncodedDataset:
    if dataset.sample_weight is None or dataset.sample_weight.all():
        return dataset
    return dataset.take(np.flatnonzero(dataset.sample_weight))


def _take_features(dataset: EncodedDataset, features: NDArray) -> EncodedDataset:
    X, category_counts = dataset.X.take(features, axis=1), dataset.category_counts[features]
    dataset = replace(dataset, X=X, category_counts=category_counts)
    return dataset.map_further_batches(partial(_take_features, features=features))
