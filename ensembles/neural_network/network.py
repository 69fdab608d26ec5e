"""A fitted network as plain arrays, and batched prediction with several networks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.neural_network.embedding import Embedding
from manyfit.neural_network.forward import ACTIVATIONS, NETWORK_DTYPE, predict_stack
from manyfit.neural_network.layout import NetworkLayout, get_batch_stride
from manyfit.neural_network.projection import Projection
from manyfit.simd.memory import allocate_aligned, as_kernel_input, pad_to_cache_line

_PREDICTION_BATCH_SIZE = 192


@dataclass(frozen=True, eq=False)
class Network:
    """An embedding, an optional projection, hidden layers and a linear output layer.

    Attributes
    ----------
    embedding : Embedding
    layers : list of float32 ndarray of shape (n_outputs, n_inputs + 1)
        Each layer's weights. The last column is the bias.
    activation : str
        The activation function of the hidden layers; a key of `ACTIVATIONS`.
    softmax : bool
        Whether the outputs are converted to class probabilities.
    scale, shift : float
        The prediction is `output * scale + shift`.
    projection : Projection or None
        A linear map between the embedding and the first layer.
    """

    embedding: Embedding
    layers: list[NDArray[np.float32]]
    activation: str
    softmax: bool
    scale: float = 1.0
    shift: float = 0.0
    projection: Projection | None = None

    @property
    def widths(self) -> list[int]:
        """The number of inputs of the first layer, followed by each layer's number of units."""
        input_count = len(get_input_features(self.embedding, self.projection))
        return [input_count, *(len(layer) for layer in self.layers)]

    def fold_projection(self) -> Self:
        """Return the equivalent network whose first layer includes the projection."""
        if self.projection is None:
            return self
        weights, bias = self.layers[0][:, :-1], self.layers[0][:, -1]
        first_layer = np.column_stack([weights @ self.projection.to_matrix(), bias])
        return replace(self, layers=[first_layer, *self.layers[1:]], projection=None)


def get_input_features(embedding: Embedding, projection: Projection | None) -> NDArray[np.int32]:
    """Return the feature that each input of the first layer depends on."""
    if projection is None:
        return embedding.features
    last_inputs = projection.input_counts.cumsum() - 1
    return embedding.features[last_inputs].repeat(projection.output_counts)


class NetworkStack:
    """Networks with the same features and outputs, packed in the kernels' memory layout.

    Parameters
    ----------
    networks : sequence of Network

    Examples
    --------
    >>> from manyfit import MLPRegressor
    >>> X = np.random.default_rng(0).normal(size=(50, 3))
    >>> networks = [MLPRegressor(max_iter=2).fit(X, X[:, 0]).net_ for _ in range(2)]
    >>> NetworkStack(networks)(X).shape
    (2, 50, 1)
    """

    def __init__(self, networks: Sequence[Network]) -> None:
        self.output_count = len(networks[0].layers[-1]) if networks[0].layers else 0
        if not all(_is_consistent(network, self.output_count) for network in networks):
            raise InputError(
                "a network has inconsistent shapes or indices; restore the model file or retrain"
            )
        layouts = [NetworkLayout.from_widths(item.widths, item.projection) for item in networks]
        parameters = allocate_aligned(sum(layout.parameter_count for layout in layouts))
        records, offset, starts = [], 0, np.zeros(3, np.int64)
        for network, layout in zip(networks, layouts, strict=True):
            layout.write_parameters(parameters[offset:], network.layers, network.projection)
            counts = np.array(
                [len(layout.layers), len(layout.blocks), len(network.embedding.kinds)]
            )
            slices = np.column_stack([starts, starts + counts]).ravel()
            output_transform = (network.softmax, network.scale, network.shift)
            records.append((offset, *slices, ACTIVATIONS[network.activation], *output_transform))
            offset, starts = offset + layout.parameter_count, starts + counts
        layers = np.concatenate([layout.layers for layout in layouts])
        blocks = np.concatenate([layout.blocks for layout in layouts])
        inputs = np.concatenate([network.embedding.to_records() for network in networks])
        self._arrays = (np.array(records, NETWORK_DTYPE), parameters, layers, blocks, inputs)
        self._activation_row_count = max(layout.activation_row_count for layout in layouts)
        self._feature_count = int(inputs["feature"].max(initial=-1)) + 1

    def __call__(self, X: NDArray, indices: NDArray | None = None) -> NDArray[np.float64]:
        """Predict `X`, or `X[indices]`. The result has shape (n_networks, n_samples, n_outputs)."""
        if X.shape[1] < self._feature_count:
            raise InputError(
                f"X has {X.shape[1]} features, but the networks expect {self._feature_count}"
            )
        indices = np.arange(len(X)) if indices is None else np.array(indices, np.int64)
        batch_size = max(1, min(len(indices), _PREDICTION_BATCH_SIZE))
        stride = get_batch_stride(batch_size)
        row_counts = (self._activation_row_count, X.shape[1], X.shape[1] + 1)
        buffers = tuple(allocate_aligned(pad_to_cache_line(count) * stride) for count in row_counts)
        predictions = np.empty((len(self._arrays[0]), len(indices), self.output_count))
        X = as_kernel_input(X)
        predict_stack(predictions, X, indices, self._arrays, buffers, stride, batch_size)
        return predictions


# Keyed by the last network, which the value must not reference, or the entry would never expire.
_STACK_CACHE: WeakKeyDictionary[Network, tuple[list[Network], NetworkStack]] = WeakKeyDictionary()


def get_network_stack(networks: list[Network]) -> NetworkStack:
    """Return `NetworkStack(networks)`, cached outside the model for the networks' lifetime."""
    entry = _STACK_CACHE.get(networks[-1])
    if entry is None or entry[0] != networks[:-1]:
        entry = _STACK_CACHE[networks[-1]] = (networks[:-1], NetworkStack(networks))
    return entry[1]


def _is_consistent(network: Network, output_count: int) -> bool:
    """Check the shapes and indices, which may come from a file. Kernels have no bounds checks."""
    inputs, projection = network.embedding.to_records(), network.projection
    if projection is not None:
        input_counts, output_counts = projection.input_counts, projection.output_counts
        if not (
            input_counts.dtype == output_counts.dtype == np.int64
            and input_counts.shape == output_counts.shape == (max(input_counts.size, 1),)
            and ((output_counts > 0) & (output_counts <= input_counts)).all()
            and input_counts.max() <= input_counts.sum() == len(inputs)
            and projection.weights.shape == (input_counts @ output_counts,)
        ):
            return False
    widths = network.widths
    expected_shapes = [(outputs, inputs + 1) for inputs, outputs in pairwise(widths)]
    return bool(
        expected_shapes
        and [layer.shape for layer in network.layers] == expected_shapes
        and min(widths[1:]) > 0
        and widths[-1] == output_count
        and network.activation in ACTIVATIONS
        and (inputs["feature"] >= 0).all()
    )
