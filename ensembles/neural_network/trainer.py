"""The state of one network during training: parameters, optimizer moments and buffers."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from manyfit.errors import InputError
from manyfit.neural_network.backward import SETTINGS_DTYPE, run_training_steps
from manyfit.neural_network.dataset import EncodedDataset
from manyfit.neural_network.embedding import Embedding
from manyfit.neural_network.forward import ACTIVATIONS, Activation
from manyfit.neural_network.layout import NetworkLayout, get_batch_stride
from manyfit.neural_network.network import Network, NetworkStack, get_input_features
from manyfit.neural_network.optimizers import SOLVERS, OptimizerKind
from manyfit.neural_network.projection import initialize_projection
from manyfit.neural_network.soap import create_preconditioner
from manyfit.parallel import raise_if_cancelled
from manyfit.simd.memory import (
    allocate_aligned,
    as_kernel_input,
    pad_to_cache_line,
)

MAX_PARAMETER_COUNT = 10**8
_WORK_PER_CALL = 2 * 10**9  # parameters times rows between cancellation checks: about 0.2 s
# The fraction of the epochs in which the training loss estimates the noise, before overfitting.
_NOISE_ESTIMATION_FRACTION = 0.16
_MAX_ADAPTED_DROPOUT = 0.5
_MIN_STEPS = 100  # despite a deadline

# Training progress in [0, 1] -> factor on the learning rate.
_SCHEDULES: dict[str, Callable[[NDArray], NDArray]] = {
    "constant": np.ones_like,
    # A linear warm-up over the first tenth, multiplied by the decay.
    "linear": lambda progress: np.minimum(10 * progress, 1) * (1 - progress),
    "cosine": lambda progress: np.minimum(10 * progress, 1) * (1 + np.cos(np.pi * progress)) / 2,
}


class MLPTrainer:
    """Trains one network incrementally.

    Parameters
    ----------
    estimator : BaseMLP
        Provides the hyperparameters. It is not modified.
    dataset : EncodedDataset
        With further batches, an epoch is one pass over one batch, and the batches take turns.
    embedding : Embedding
    rng : numpy.random.Generator
        Determines the initial weights, the batches and the dropout masks.

    Attributes
    ----------
    step, steps_per_epoch, total_steps : int
        The number of completed steps, of steps in an epoch, and of steps in the schedule.
    parameters : ndarray
        The current parameter vector, in the layout of the kernels.
    """

    def __init__(
        self,
        estimator: Any,
        dataset: EncodedDataset,
        embedding: Embedding,
        rng: np.random.Generator,
    ) -> None:
        self.estimator, self._dataset, self._embedding = estimator, dataset, embedding
        self._shift, self._scale = 0.0, 1.0
        if not dataset.class_count:
            self._shift, self._scale = _compute_target_scaling(dataset.y, dataset.row_weights)
        self._load_batch(0)

        self._projection = None
        if estimator.embedding_size and len(embedding.kinds):
            self._projection = initialize_projection(embedding, estimator.embedding_size, rng)
        self._groups = get_input_features(embedding, self._projection)
        hidden_sizes = np.atleast_1d(estimator.hidden_layer_sizes).tolist()
        widths = [len(self._groups), *hidden_sizes, dataset.class_count or 1]
        self._layout = layout = NetworkLayout.from_widths(widths, self._projection)
        parameter_count = layout.parameter_count
        if parameter_count > MAX_PARAMETER_COUNT:
            raise InputError(
                f"the network has {parameter_count:,} parameters, above the limit of "
                f"{MAX_PARAMETER_COUNT:,}; reduce hidden_layer_sizes"
            )
        self._state = allocate_aligned(3 * parameter_count)
        self.parameters = self._state[:parameter_count]
        layers = _initialize_layers(widths, ACTIVATIONS[estimator.activation], rng)
        layout.write_parameters(self.parameters, layers, self._projection)
        uses_soap = SOLVERS[estimator.solver] == OptimizerKind.SOAP
        self._preconditioner = create_preconditioner(layout.layers[: None if uses_soap else 0])

        batch_size = 200 if estimator.batch_size == "auto" else estimator.batch_size
        batch_size = min(batch_size, len(dataset.y))
        seed = int(rng.integers(2**62))
        self._settings = _create_settings(estimator, batch_size, dataset.class_count, seed)
        segments = self._preconditioner[0]
        self._buffers = _allocate_buffers(layout, segments, dataset.X.shape[1], batch_size)
        self._inputs = embedding.to_records()
        work_per_step = parameter_count * pad_to_cache_line(batch_size) + 10**4
        self._steps_per_call = max(1, _WORK_PER_CALL // work_per_step)
        self.steps_per_epoch = math.ceil(len(dataset.y) / batch_size)
        self._loss_sums = np.zeros(estimator.max_iter)
        self.step, self.total_steps = 0, estimator.max_iter * self.steps_per_epoch
        self._start_time = time.time()

    @property
    def epoch(self) -> int:
        """The number of completed epochs."""
        return self.step // self.steps_per_epoch

    @property
    def loss_curve(self) -> NDArray:
        """The mean training loss of each completed epoch."""
        return self._loss_sums[: self.epoch] / len(self._indices)

    def train_epochs(self, epoch_count: int, learning_rate: float) -> None:
        """Train for `epoch_count` more epochs, adapting regularization to the training loss."""
        estimator, stop_epoch = self.estimator, self.epoch + epoch_count
        estimation_stop = min(stop_epoch, _NOISE_ESTIMATION_FRACTION * estimator.max_iter)
        while estimator.adaptive_regularization and self.epoch < estimation_stop:
            self.train_until(self.step + self.steps_per_epoch, learning_rate)
            noise_level = math.sqrt(min(self.loss_curve[-1] / self._compute_baseline_loss(), 1))
            self._settings["dropout"] = noise_level * estimator.dropout
            self._settings["sparsity"] = noise_level * estimator.sparsity
        self.train_until(stop_epoch * self.steps_per_epoch, learning_rate)

    def train_until(self, stop_step: int, learning_rate: float) -> None:
        """Train until `stop_step` steps are complete. The schedule scales `learning_rate`."""
        schedule = _SCHEDULES[self.estimator.learning_rate]
        layers, blocks = self._layout.layers, self._layout.blocks
        network = (self._state, layers, blocks, self._inputs, self._groups)
        arguments = (network, self._preconditioner, self._buffers, self._settings)
        while self.step < stop_step:
            raise_if_cancelled()
            call_stop = min(self.step + self._steps_per_call, stop_step)
            if self._dataset.further_batches:
                call_stop = min(call_stop, (self.epoch + 1) * self.steps_per_epoch)
                if self.step % self.steps_per_epoch == 0:
                    self._load_batch(self.epoch % self._dataset.batch_count)
            progress = (np.arange(self.step, call_stop) + 0.5) / self.total_steps
            rates = learning_rate * schedule(progress)
            data = (self._X, self._targets, self._sample_weight, self._indices)
            run_training_steps(data, *arguments, self.step, rates, self._loss_sums)
            self.step = call_stop

    def train_until_fraction(self, fraction: float, learning_rate: float, deadline: float) -> None:
        """Train for `fraction` of the schedule, which is shortened to end by `deadline`."""
        while self.step < (stop_step := math.ceil(fraction * self.total_steps)):
            self.train_until(min(stop_step, self.step + self._steps_per_call), learning_rate)
            speed = self.step / (time.time() - self._start_time)
            affordable_steps = max(speed * (deadline - self._start_time), self.step, _MIN_STEPS)
            self.total_steps = int(
                min(affordable_steps, self.estimator.max_iter * self.steps_per_epoch)
            )

    def scale_regularization(self, factor: float) -> None:
        """Set weight decay, dropout and sparsity to `factor` times the estimator's values."""
        estimator = self.estimator
        max_dropout = max(estimator.dropout, _MAX_ADAPTED_DROPOUT)
        self._settings["dropout"] = min(factor * estimator.dropout, max_dropout)
        self._settings["sparsity"] = factor * estimator.sparsity
        self._settings["weight_decay"] = factor * estimator.weight_decay

    def export_network(self, parameters: NDArray) -> Network:
        """Return the network that has a copy of `parameters`."""
        layers = [weights.copy() for weights in self._layout.get_weight_views(parameters)]
        projection = self._projection and replace(
            self._projection, weights=parameters[self._layout.get_projection_indices()]
        )
        activation, softmax = self.estimator.activation, self._dataset.class_count > 0
        return Network(
            self._embedding, layers, activation, softmax, self._scale, self._shift, projection
        )

    def sample_training_rows(self, row_count: int) -> EncodedDataset:
        """Return at least `row_count` evenly spaced training rows, or all of them."""
        return self._batch.take(self._indices[:: max(1, len(self._indices) // row_count)])

    def has_diverged(self, network: Network) -> bool:
        """Return whether an epoch's loss, or that of `network`, is far above a constant's loss."""
        # The epoch losses do not reflect the last step, so a sample is evaluated too.
        sample = self.sample_training_rows(256)
        if sample.class_count:
            max_loss = math.log(sample.class_count) + 5
        else:
            squares = ((sample.y - self._shift) / self._scale) ** 2
            max_loss = 10 * max(1, np.average(squares, weights=sample.sample_weight))
        final_loss = compute_loss(network, sample)
        return not (np.append(self.loss_curve, final_loss) < max_loss).all()

    def _load_batch(self, index: int) -> None:
        self._batch = batch = self._dataset.load_batch(index)
        self._X = as_kernel_input(batch.X)
        self._targets = ((batch.y - self._shift) / self._scale).astype(np.float32)
        self._sample_weight = (batch.row_weights / batch.row_weights.mean()).astype(np.float32)
        self._indices = np.arange(len(self._dataset.y)) % len(batch.y)  # epochs of equal length

    def _compute_baseline_loss(self) -> float:
        """Return the loss of the best constant prediction."""
        if not self._dataset.class_count:
            return 1 / 2
        priors = np.bincount(self._batch.y, self._sample_weight) / self._sample_weight.sum()
        return float(entr(priors).sum()) + 1e-9


def compute_row_losses(network: Network, dataset: EncodedDataset) -> NDArray:
    """Return each row's log loss, or half its squared error in standardized units."""
    outputs = NetworkStack([network])(dataset.X)[0]
    if dataset.class_count:
        return -np.log(outputs[np.arange(len(outputs)), dataset.y])
    return ((outputs[:, 0] - dataset.y) / network.scale) ** 2 / 2


def compute_loss(network: Network, dataset: EncodedDataset) -> float:
    """Return the weighted mean of `compute_row_losses`."""
    return float(np.average(compute_row_losses(network, dataset), weights=dataset.sample_weight))


def _compute_target_scaling(y: NDArray, weights: NDArray) -> tuple[float, float]:
    """Return the weighted mean and standard deviation of `y`. The latter is always positive."""
    mean = float(np.average(y, weights=weights))
    deviation = math.sqrt(np.average((y - mean) ** 2, weights=weights))
    return mean, deviation or max(abs(mean) * 1e-12, 1e-30)


def _initialize_layers(
    widths: Sequence[int], activation: Activation, rng: np.random.Generator
) -> list[NDArray]:
    """Return Glorot uniform weights and biases, with scikit-learn's factors."""
    factor, layers = 2 if activation == Activation.LOGISTIC else 6, []
    for input_count, output_count in pairwise(widths):
        bound = math.sqrt(factor / (input_count + output_count))
        layers.append((rng.random((output_count, input_count + 1), np.float32) - 0.5) * (2 * bound))
    return layers


def _create_settings(estimator: Any, batch_size: int, class_count: int, seed: int) -> NDArray:
    """Return the kernel's settings, as an array of one `SETTINGS_DTYPE` record."""
    solver = SOLVERS[estimator.solver]
    values = {
        "activation": ACTIVATIONS[estimator.activation],
        "softmax": class_count > 0,
        "solver": solver,
        "nesterov": estimator.nesterovs_momentum,
        "shuffle": estimator.shuffle,
        "seed": seed,
        "batch_size": batch_size,
        "stride": get_batch_stride(batch_size),
        "momentum": estimator.momentum if solver == OptimizerKind.SGD else estimator.beta_1,
        "beta_2": estimator.beta_2,
        "epsilon": estimator.epsilon,
        "alpha": estimator.alpha,
        "weight_decay": estimator.weight_decay,
        "dropout": estimator.dropout,
        "sparsity": estimator.sparsity,
    }
    settings = np.zeros(1, SETTINGS_DTYPE)
    for name, value in values.items():
        settings[name] = value
    return settings


def _allocate_buffers(
    layout: NetworkLayout, segments: NDArray, feature_count: int, batch_size: int
) -> tuple[NDArray, ...]:
    """Return the buffers for activations, features, scratch, deltas, gradients and SOAP."""
    layers, blocks, stride = layout.layers, layout.blocks, get_batch_stride(batch_size)
    activation_size = layout.activation_row_count * stride
    feature_size = pad_to_cache_line(feature_count) * stride
    widest_stride = np.concatenate([layers, blocks])["weight_stride"].max()
    scratch_size = max(widest_stride * stride, feature_size)
    layer_size = (layers["weight_stride"] * pad_to_cache_line(layers["output_count"])).max()
    gradient_size = max(layer_size, (blocks["weight_stride"] * blocks["output_count"]).sum())
    soap_size = max(layer_size, segments["stride"].max() ** 2) if len(segments) else 0
    sizes = (activation_size, feature_size, scratch_size, activation_size, gradient_size)
    return tuple(map(allocate_aligned, (*sizes, soap_size, soap_size)))
