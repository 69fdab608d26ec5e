"""The network configurations of the built-in recipes, scaled to the size of the table.

docs/neural-networks.md explains each choice.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from manyfit.neural_network.dataset import EncodedDataset
from manyfit.neural_network.estimators import BaseMLP, MLPClassifier, MLPRegressor


@dataclass(frozen=True)
class _NetworkConfiguration:
    """The hyperparameters that differ between configurations. Sizes are upper limits."""

    hidden_layer_sizes: tuple[int, ...]
    embedding_size: int
    bins: int
    max_features: int
    n_periodic_features: int = 0
    learning_rate: float = 0.016
    sparsity: float = 0.2
    dropout: float = 0.045
    epoch_factor: float = 1.0


# With its bias, each layer fills whole vectors of 16 lanes.
_CONFIGURATIONS = (
    # Shallow, with fine bins: thresholds and additive structure.
    _NetworkConfiguration((127, 127), embedding_size=6, bins=48, max_features=128),
    # Deep and narrow, with coarse bins and weak feature selection: smooth interactions.
    _NetworkConfiguration((95, 79, 63), embedding_size=6, bins=20, max_features=384, sparsity=0.1),
    # Wide and trained longer: targets with little noise.
    _NetworkConfiguration(
        (255, 127, 127),
        embedding_size=8,
        bins=48,
        max_features=256,
        learning_rate=0.012,
        epoch_factor=1.8,
    ),
    # Periodic inputs without a projection: fine joint structure, as in geographic coordinates.
    _NetworkConfiguration(
        (127, 127), embedding_size=0, bins=12, max_features=64, n_periodic_features=16
    ),
)
CONFIGURATION_COUNT = len(_CONFIGURATIONS)

_INPUT_BUDGET = 1024  # bins and periodic inputs, shared by all features
_PROJECTION_BUDGET = 192  # outputs of the projection, shared by all features
_ROW_BUDGET = 2_000_000  # rows x epochs, unless one epoch has more
# Smaller tables get no periodic inputs, which would fit noise, and no wide layers.
_LARGE_ROW_COUNT = 4000
_SMALL_TABLE_MAX_WIDTH = 127


def configure_network(index: int, dataset: EncodedDataset, row_count: int) -> BaseMLP:
    """Return the unfitted network of configuration `index`.

    Parameters
    ----------
    index : int
        Configurations are ordered by accuracy per unit of CPU time. An index of
        `CONFIGURATION_COUNT` or more gives a deterministic variation of one of them.
    dataset : EncodedDataset
        Rows with the features and classes of the training data.
    row_count : int
        The number of rows that the network will be trained on.

    Returns
    -------
    MLPRegressor or MLPClassifier
        If `fit_encoded` receives no validation rows, it holds out a tenth of the training rows.

    Examples
    --------
    >>> dataset = EncodedDataset(np.zeros((1, 8)), np.zeros(1), np.zeros(8, int), class_count=0)
    >>> network = configure_network(0, dataset, row_count=10_000)
    >>> network.hidden_layer_sizes, network.max_iter
    ((127, 127), 25)
    """
    configuration = _CONFIGURATIONS[index % CONFIGURATION_COUNT]
    if index >= CONFIGURATION_COUNT:
        configuration = _perturb_configuration(configuration, np.random.default_rng(index))
    if row_count < _LARGE_ROW_COUNT:
        sizes = [min(size, _SMALL_TABLE_MAX_WIDTH) for size in configuration.hidden_layer_sizes]
        configuration = replace(
            configuration, hidden_layer_sizes=tuple(sizes), n_periodic_features=0
        )
    feature_count = _round_and_clip(dataset.X.shape[1], 1, configuration.max_features)
    inputs_per_feature = _INPUT_BUDGET // feature_count
    bins = _round_and_clip(inputs_per_feature, 2, configuration.bins)
    periodic_count = _round_and_clip(
        inputs_per_feature - bins, 0, configuration.n_periodic_features
    )
    outputs_per_feature = max(1, _PROJECTION_BUDGET // feature_count)
    base_epoch_count = _round_and_clip(
        min(25 * (10_000 / row_count) ** 0.35, _ROW_BUDGET / row_count), 1, 50
    )
    epoch_count = round(configuration.epoch_factor * base_epoch_count)
    return (MLPClassifier if dataset.class_count else MLPRegressor)(
        configuration.hidden_layer_sizes,
        solver="soap",
        alpha=0.0,
        weight_decay=0.6 * math.sqrt(1000 / max(row_count, 100)),
        dropout=configuration.dropout,
        sparsity=configuration.sparsity,
        adaptive_regularization=True,
        bins=bins,
        n_periodic_features=periodic_count,
        embedding_size=min(configuration.embedding_size, outputs_per_feature),
        max_features=configuration.max_features,
        batch_size=32 * _round_and_clip(math.sqrt(row_count) / 8, 1, 16),
        learning_rate="linear",
        learning_rate_init=configuration.learning_rate,
        max_iter=epoch_count,
        beta_1=0.8,
        beta_2=0.95,
        early_stopping=True,
        n_iter_no_change=max(10, epoch_count * 2 // 3),
        tol=0.0,
    )


def _perturb_configuration(
    configuration: _NetworkConfiguration, rng: np.random.Generator
) -> _NetworkConfiguration:
    """Scale hyperparameters by random factors between 1/2 and 2. Training is never shorter."""
    bins, learning_rate, sparsity, dropout, epochs = (2 ** rng.uniform(-1, 1, 5)).tolist()
    return replace(
        configuration,
        bins=round(configuration.bins * bins),
        learning_rate=configuration.learning_rate * math.sqrt(learning_rate),
        sparsity=configuration.sparsity * sparsity,
        dropout=configuration.dropout * dropout,
        epoch_factor=configuration.epoch_factor * max(epochs, 1),
    )


def _round_and_clip(value: float, minimum: int, maximum: int) -> int:
    return int(np.clip(round(value), minimum, maximum))
