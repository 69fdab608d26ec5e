"""The compiled forward pass, on batches in the memory layout of `layout`."""

from enum import IntEnum

import numpy as np
from numba import float32, uint32
from numpy.typing import NDArray

from manyfit.jit import compile_inline, compile_kernel, inline_source
from manyfit.neural_network.arithmetic import (
    UNIT_STRIDE,
    approximate_exp,
    approximate_rsqrt,
    multiply_matrices,
    transpose_matrix,
)
from manyfit.neural_network.embedding import InputKind
from manyfit.simd.memory import Pointer, get_pointer, pad_to_cache_line, prefetch_line
from manyfit.simd.vectors import (
    LANE_COUNT,
    load_partial_vector,
    prefer_512_bit_vectors,
    store_vector,
)


class Activation(IntEnum):
    """The activation function of the hidden layers."""

    IDENTITY = 0
    RELU = 1
    LOGISTIC = 2
    TANH = 3


ACTIVATIONS = {activation.name.lower(): activation for activation in Activation}

# One network of a stack: its slices of the concatenated arrays, and its output transform.
NETWORK_DTYPE = np.dtype(
    [(name, "i8") for name in ("parameter_offset", "layer_start", "layer_stop")]
    + [(name, "i8") for name in ("block_start", "block_stop", "input_start", "input_stop")]
    + [("activation", "i8"), ("softmax", "i8"), ("scale", "f8"), ("shift", "f8")]
)

type Batch = tuple[Pointer, int, int]  # (activations, stride, batch_size)

_pad_to_cache_line = compile_inline(pad_to_cache_line)


@compile_kernel
def gather_batch(
    features: tuple[Pointer, int],
    scratch: Pointer,
    X: NDArray,
    indices: NDArray,
    start: int,
    batch_size: int,
) -> None:
    """Assign `features[j, i] = X[indices[start + i], j]` for `i < batch_size`."""
    feature_count = X.shape[1]
    stride = _pad_to_cache_line(feature_count)
    for i in range(batch_size):  # the cache misses of all rows overlap
        row_offset = indices[start + i] * feature_count
        for j in range(0, feature_count + LANE_COUNT - 1, LANE_COUNT):
            prefetch_line(X, row_offset + j)
    for i in range(batch_size):
        row_offset = indices[start + i] * feature_count
        for j in range(0, stride, LANE_COUNT):
            values = load_partial_vector(X, row_offset + j, feature_count - j)
            store_vector(scratch, i * stride + j, values)
    transpose_matrix(features, (scratch, stride), batch_size, feature_count)


@compile_kernel
def embed_batch(
    activations: Pointer, features: Pointer, stride: int, inputs: NDArray, batch_size: int
) -> None:
    """Write the `inputs` of a batch of `features` to the first rows of `activations`."""
    prefer_512_bit_vectors()
    zero, half, unity = float32(0), float32(0.5), float32(1)
    padded_size = _pad_to_cache_line(batch_size)
    for index in range(len(inputs)):
        kind, gain = inputs[index].kind, inputs[index].gain
        center, scale = inputs[index].center, inputs[index].scale
        source = get_pointer(features, inputs[index].feature * stride)
        target = get_pointer(activations, index * stride)
        limit = half if kind == InputKind.BIN else float32(1e9)
        if kind == InputKind.ONE_HOT:
            for i in range(padded_size):
                target[i] = gain if source[i] == center else zero
        elif kind == InputKind.MISSING:
            for i in range(padded_size):
                target[i] = zero if source[i] == source[i] else gain
        else:
            for i in range(padded_size):
                z = (source[i] - center) * scale
                z = limit if z > limit else z
                z = -limit if z < -limit else z
                if kind == InputKind.SMOOTH_CLIP:
                    z *= approximate_rsqrt(unity + z * z * float32(1 / 9))
                elif kind == InputKind.PERIODIC:
                    z = float32(4) * abs(z - np.floor(z) - half) - unity
                target[i] = gain * z if source[i] == source[i] else zero


@inline_source
def project_batch(batch: Batch, parameters: Pointer, blocks: NDArray) -> None:
    """Apply the projection's `blocks`."""
    activations, stride, batch_size = batch
    for index in range(len(blocks)):
        block = blocks[index]
        multiply_matrices(
            (get_pointer(activations, block.output_row * stride), stride),
            (get_pointer(parameters, block.weight_offset), block.weight_stride, UNIT_STRIDE),
            (get_pointer(activations, block.input_row * stride), stride),
            (block.output_count, block.input_count, batch_size),
        )


@compile_kernel
def apply_activation(values: Pointer, size: int, activation: int) -> None:
    """Apply the `Activation` to `size` values in place."""
    prefer_512_bit_vectors()
    zero, unity = float32(0), float32(1)
    if activation == Activation.RELU:
        for i in range(size):
            values[i] = zero if values[i] < zero else values[i]
    elif activation != Activation.IDENTITY:
        # tanh(x) = 2 * logistic(2x) - 1
        gain = unity if activation == Activation.LOGISTIC else float32(2)
        for i in range(size):
            values[i] = gain / (unity + approximate_exp(-gain * values[i])) - (gain - unity)


@compile_kernel
def apply_dropout(values: Pointer, size: int, rate: float, seed: int) -> None:
    """Apply inverted dropout in place. The mask is a hash of `seed` and the index."""
    prefer_512_bit_vectors()
    threshold, gain = uint32(rate * 2.0**32), float32(1 / (1 - rate))
    for i in range(size):
        bits = uint32(uint32(seed + i) * uint32(0x9E3779B1))
        bits = uint32(uint32(bits ^ (bits >> uint32(15))) * uint32(0x85EBCA6B))
        values[i] = values[i] * gain if bits >= threshold else float32(0)


@inline_source
def propagate_forward(
    batch: Batch,
    parameters: Pointer,
    layers: NDArray,
    activation: int,
    dropout: tuple[float, int],
) -> None:
    """Compute every layer's outputs from the embedded inputs. The last layer is linear.

    `dropout` is (rate, seed).
    """
    activations, stride, batch_size = batch
    dropout_rate, seed = dropout
    for index in range(len(layers)):
        layer = layers[index]
        inputs = get_pointer(activations, layer.input_row * stride)
        outputs = get_pointer(activations, layer.output_row * stride)
        for i in range(stride):
            inputs[layer.input_count * stride + i] = 1
        weights = (get_pointer(parameters, layer.weight_offset), layer.weight_stride, UNIT_STRIDE)
        shape = (layer.output_count, layer.input_count + 1, batch_size)
        multiply_matrices((outputs, stride), weights, (inputs, stride), shape)
        if index < len(layers) - 1:
            size = layer.output_count * stride
            apply_activation(outputs, size, activation)
            if dropout_rate > 0:
                apply_dropout(outputs, size, dropout_rate, seed + layer.output_row * stride)


@compile_kernel
def apply_softmax(logits: Pointer, stride: int, class_count: int, scratch: Pointer) -> None:
    """Convert each sample's `logits` to probabilities in place."""
    prefer_512_bit_vectors()
    maxima, sums = scratch, get_pointer(scratch, stride)
    for i in range(stride):
        maxima[i], sums[i] = logits[i], 0
    for label in range(class_count):
        row = get_pointer(logits, label * stride)
        for i in range(stride):
            maxima[i] = row[i] if row[i] > maxima[i] else maxima[i]
    for label in range(class_count):
        row = get_pointer(logits, label * stride)
        for i in range(stride):
            row[i] = approximate_exp(row[i] - maxima[i])
            sums[i] += row[i]
    for label in range(class_count):
        row = get_pointer(logits, label * stride)
        for i in range(stride):
            row[i] /= sums[i]


@compile_kernel
def predict_stack(
    predictions: NDArray,
    X: NDArray,
    indices: NDArray,
    stack: tuple[NDArray, NDArray, NDArray, NDArray, NDArray],
    buffers: tuple[NDArray, NDArray, NDArray],
    stride: int,
    max_batch_size: int,
) -> None:
    """Write network k's outputs for `X[indices[i]]` to `predictions[k, i]`.

    Each batch is gathered once and passed through every network.
    """
    networks, parameters, all_layers, all_blocks, all_inputs = stack
    activations, features = get_pointer(buffers[0], 0), get_pointer(buffers[1], 0)
    scratch, output_count = get_pointer(buffers[2], 0), predictions.shape[2]
    for start in range(0, len(indices), max_batch_size):
        batch_size = min(max_batch_size, len(indices) - start)
        gather_batch((features, stride), scratch, X, indices, start, batch_size)
        for k in range(len(networks)):
            network = networks[k]
            layers = all_layers[network.layer_start : network.layer_stop]
            inputs = all_inputs[network.input_start : network.input_stop]
            embed_batch(activations, features, stride, inputs, batch_size)
            weights = get_pointer(parameters, network.parameter_offset)
            # A literal seed would make numba compile a second specialization.
            dropout = (0.0, start)
            batch = (activations, stride, batch_size)
            project_batch(batch, weights, all_blocks[network.block_start : network.block_stop])
            propagate_forward(batch, weights, layers, network.activation, dropout)
            outputs = get_pointer(activations, layers[len(layers) - 1].output_row * stride)
            if network.softmax:
                apply_softmax(outputs, stride, output_count, scratch)
            for j in range(output_count):
                for i in range(batch_size):
                    value = outputs[j * stride + i]
                    predictions[k, start + i, j] = value * network.scale + network.shift
