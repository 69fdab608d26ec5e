"""Exporting a multilayer perceptron, in float32 like its kernels."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from manyfit.export.graph import Tensor, concatenate_columns
from manyfit.neural_network.embedding import InputKind
from manyfit.neural_network.estimators import BaseMLP
from manyfit.neural_network.forward import ACTIVATIONS, Activation

_MAX_STANDARD_SCORE = 1e9  # as in `embed_batch`


def _standardize_inputs(x: Tensor, centers: NDArray, scales: NDArray) -> Tensor:
    return ((x - centers) * scales).clip(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)


def _clip_smoothly(x: Tensor, centers: NDArray, scales: NDArray) -> Tensor:
    z = _standardize_inputs(x, centers, scales)
    return z / (z * z / 9 + 1).apply_operator("Sqrt")


# (x, centers, scales) -> the inputs before their gains; see `InputKind`.
INPUT_EXPORTERS: dict[InputKind, Callable[[Tensor, NDArray, NDArray], Tensor]] = {
    InputKind.LINEAR: _standardize_inputs,
    InputKind.SMOOTH_CLIP: _clip_smoothly,
    InputKind.BIN: lambda x, centers, scales: ((x - centers) * scales).clip(-0.5, 0.5),
    InputKind.ONE_HOT: lambda x, centers, _: x.is_equal(centers).cast_to(np.float32),
    InputKind.MISSING: lambda x, *_: x.is_nan().cast_to(np.float32),
    InputKind.PERIODIC: lambda *arguments: 4 * abs(_standardize_inputs(*arguments) % 1 - 0.5) - 1,
}
ACTIVATION_EXPORTERS: dict[Activation, Callable[[Tensor], Tensor]] = {
    Activation.IDENTITY: lambda x: x,
    Activation.RELU: lambda x: x.apply_operator("Relu"),
    Activation.LOGISTIC: lambda x: x.apply_operator("Sigmoid"),
    Activation.TANH: lambda x: x.apply_operator("Tanh"),
}


def export_mlp(features: Tensor, model: BaseMLP) -> Tensor:
    """Return the values or the class probabilities that `model` predicts for `features`."""
    network, blocks = model.net_.fold_projection(), []
    embedding = network.embedding
    for kind in map(InputKind, np.unique(embedding.kinds).tolist()):
        inputs = np.flatnonzero(embedding.kinds == kind)
        x = features.take(embedding.features[inputs], axis=1)
        block = INPUT_EXPORTERS[kind](x, embedding.centers[inputs], embedding.scales[inputs])
        block = block if kind == InputKind.MISSING else block.replace_where(x.is_nan(), 0)
        blocks.append(block * embedding.gains[inputs])

    first, *others = network.layers
    order = np.argsort(embedding.kinds, kind="stable")
    values = concatenate_columns(blocks) @ first[:, order].T + first[:, -1]
    for layer in others:
        activations = ACTIVATION_EXPORTERS[ACTIVATIONS[network.activation]](values)
        values = activations @ layer[:, :-1].T + layer[:, -1]
    values = values.apply_operator("Softmax", axis=1) if network.softmax else values
    return values.cast_to(np.float64) * network.scale + network.shift
