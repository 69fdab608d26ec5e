"""Adapting the regularization strength to the validation loss, and selecting a checkpoint."""

import math

from numpy.typing import NDArray

from manyfit.neural_network.network import Network

MIN_STRENGTH, MAX_STRENGTH = 1 / 15, 5.0
_INCREASE_FACTOR, _DECREASE_FACTOR = 1.6, 0.6
# Regularization is relaxed only while the validation loss falls by at least this fraction of the
# decrease of the training loss.
_MIN_GENERALIZATION_RATIO = 0.25


class RegularizationController:
    """A feedback controller for the factor on weight decay, dropout and the group lasso.

    Each checkpoint is compared with the best earlier one. If the training loss fell and the
    validation loss rose, the network overfits and `strength` increases. If the validation loss
    fell only slightly, `strength` is unchanged. Otherwise it decreases.

    Attributes
    ----------
    strength : float
        Starts at 1, and stays in [`MIN_STRENGTH`, `MAX_STRENGTH`].

    Examples
    --------
    >>> controller = RegularizationController()
    >>> controller.record_losses(train_loss=0.5, validation_loss=0.5)
    >>> controller.record_losses(train_loss=0.3, validation_loss=0.6)
    >>> controller.strength
    1.6
    """

    def __init__(self) -> None:
        self.strength = 1.0
        self._best_losses: tuple[float, float] | None = None  # (train, validation)

    def record_losses(self, train_loss: float, validation_loss: float) -> None:
        """Update `strength` from the losses of a new checkpoint."""
        if self._best_losses is None:
            self._best_losses = train_loss, validation_loss
            return
        train_gain = self._best_losses[0] - train_loss
        validation_gain = self._best_losses[1] - validation_loss
        if train_gain > 0 > validation_gain:
            self.strength = min(self.strength * _INCREASE_FACTOR, MAX_STRENGTH)
        elif train_gain <= 0 or validation_gain >= _MIN_GENERALIZATION_RATIO * train_gain:
            self.strength = max(self.strength * _DECREASE_FACTOR, MIN_STRENGTH)
        if validation_gain > 0:
            self._best_losses = train_loss, validation_loss


class CheckpointSelector:
    """Selects the latest checkpoint whose validation loss is within one standard error of the best.

    On a small validation set the minimum is mostly noise, and selecting it would bias an
    out-of-bag estimate from the same rows. Later checkpoints have a lower learning rate.

    Parameters
    ----------
    sample_weight : ndarray of shape (n_samples,)
        The weights of the validation rows.

    Attributes
    ----------
    network : Network
        The selected checkpoint. It is set by the first call of `add_checkpoint`.
    best_loss : float
        The lowest mean validation loss.
    """

    network: Network

    def __init__(self, sample_weight: NDArray) -> None:
        self._weights = sample_weight / sample_weight.sum()
        self._best_row_losses: NDArray | None = None
        self.best_loss = math.inf

    def add_checkpoint(self, network: Network, row_losses: NDArray) -> None:
        """Consider `network`, whose loss on each validation row is `row_losses`."""
        loss = float((self._weights * row_losses).sum())
        if self._best_row_losses is None or loss < self.best_loss:
            self.network, self.best_loss, self._best_row_losses = network, loss, row_losses
            return
        excess = loss - self.best_loss
        residuals = self._weights * (row_losses - self._best_row_losses - excess)
        if excess <= math.sqrt((residuals**2).sum()):
            self.network = network
