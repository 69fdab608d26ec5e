"""The compiled training loop: batching, the loss and backpropagation.

As in scikit-learn, a batch's objective is the weighted mean of (output - target)^2 / 2 or of
-log p(label), plus alpha * |weights|^2 / (2 * batch_size).
"""

import math
from typing import Any

import numpy as np
from numba import float32, int64, uint64
from numpy.typing import NDArray

from manyfit.jit import compile_inline, compile_kernel, inline_source
from manyfit.neural_network.arithmetic import (
    UNIT_STRIDE,
    multiply_by_transpose,
    multiply_matrices,
    transpose_matrix,
)
from manyfit.neural_network.forward import (
    Activation,
    Batch,
    apply_dropout,
    apply_softmax,
    embed_batch,
    gather_batch,
    project_batch,
    propagate_forward,
)
from manyfit.neural_network.optimizers import (
    OptimizerKind,
    apply_group_lasso,
    update_weights,
    update_weights_with_soap,
)
from manyfit.simd.memory import Pointer, get_pointer, prefetch_line
from manyfit.simd.vectors import prefer_512_bit_vectors

SETTINGS_DTYPE = np.dtype(
    [(name, "i8") for name in ("activation", "softmax", "solver", "nesterov", "shuffle", "seed")]
    + [(name, "i8") for name in ("batch_size", "stride")]
    + [(name, "f8") for name in ("momentum", "beta_2", "epsilon", "alpha", "weight_decay")]
    + [(name, "f8") for name in ("dropout", "sparsity")]
)
GROUP_LASSO_INTERVAL = 12  # steps between two proximal updates
_PROJECTION_LEARNING_RATE_FACTOR = 0.6
_MIN_ROWS_PER_OUTPUT = 3  # of a batch, for weight gradients by dot products


@compile_inline
def _generate_random_bits(seed: int, counter: int) -> int:
    """Return 31 bits of the output of SplitMix64 at position `counter`."""
    z = uint64(seed) + uint64(counter) * uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int64(z >> uint64(33))


@compile_kernel
def _apply_activation_derivative(
    deltas: Pointer, outputs: Pointer, size: int, settings: Any
) -> None:
    """Multiply `deltas` by the activation's derivative, computed from its `outputs`."""
    prefer_512_bit_vectors()
    zero, unity, keep_rate = float32(0), float32(1), float32(1 - settings.dropout)
    if settings.activation == Activation.RELU:
        for i in range(size):
            deltas[i] = deltas[i] * (unity / keep_rate) if outputs[i] > zero else zero
    elif settings.activation == Activation.LOGISTIC:
        for i in range(size):
            deltas[i] *= keep_rate * outputs[i] * (unity - keep_rate * outputs[i])
    elif settings.activation == Activation.TANH:
        for i in range(size):
            deltas[i] *= unity - keep_rate * outputs[i] * keep_rate * outputs[i]


@inline_source
def _compute_weight_gradients(
    gradients: Pointer,
    layer: Any,
    column_count: int,
    batch: Batch,
    deltas: Pointer,
    scratch: Pointer,
) -> None:
    """Write the gradients of the first `column_count` columns of the weights of `layer`."""
    activations, stride, batch_size = batch
    target, shape = (gradients, layer.weight_stride), (layer.output_count, batch_size, column_count)
    output_deltas = get_pointer(deltas, layer.output_row * stride)
    inputs = (get_pointer(activations, layer.input_row * stride), stride)
    # Each dot product ends with a sum over lanes. For many outputs, a transposition costs less.
    if batch_size >= _MIN_ROWS_PER_OUTPUT * layer.output_count:
        multiply_by_transpose(target, (output_deltas, stride), inputs, shape)
    else:
        transposed = (scratch, layer.weight_stride)
        transpose_matrix(transposed, inputs, column_count, batch_size)
        multiply_matrices(target, (output_deltas, stride, UNIT_STRIDE), transposed, shape)


@compile_inline
def _get_optimizer_state(state: NDArray, offset: int, gradients: Pointer) -> tuple:
    parameter_count = len(state) // 3
    first_moments = get_pointer(state, offset + parameter_count)
    second_moments = get_pointer(state, offset + 2 * parameter_count)
    return get_pointer(state, offset), gradients, first_moments, second_moments


@compile_kernel
def run_training_steps(
    data: tuple[NDArray, NDArray, NDArray, NDArray],
    network: tuple[NDArray, NDArray, NDArray, NDArray, NDArray],
    preconditioner: tuple[NDArray, NDArray],
    buffers: tuple[NDArray, ...],
    settings_array: NDArray,
    first_step: int,
    learning_rates: NDArray,
    epoch_losses: NDArray,
) -> None:
    """Run one step for each of `learning_rates`, and add each sample's loss to `epoch_losses`.

    `data` is (X, targets, sample_weight, indices), where `indices` lists the training rows and is
    shuffled in place. `network` is (state, layers, blocks, inputs, groups), where `state`
    concatenates the parameters and the optimizer's two moment estimates, and `groups` is the
    feature of each input of the first layer.
    """
    X, targets, sample_weight, indices = data
    state, layers, blocks, inputs, groups = network
    segments, matrices = preconditioner[0], get_pointer(preconditioner[1], 0)
    soap_scratch = (get_pointer(buffers[5], 0), get_pointer(buffers[6], 0))
    activations, features = get_pointer(buffers[0], 0), get_pointer(buffers[1], 0)
    scratch, deltas = get_pointer(buffers[2], 0), get_pointer(buffers[3], 0)
    gradients, parameters = get_pointer(buffers[4], 0), get_pointer(state, 0)
    settings, output_layer = settings_array[0], layers[len(layers) - 1]
    stride, row_count, parameter_count = settings.stride, len(indices), len(state) // 3
    steps_per_epoch = (row_count + settings.batch_size - 1) // settings.batch_size
    outputs = get_pointer(activations, output_layer.output_row * stride)
    loss_deltas = get_pointer(deltas, output_layer.output_row * stride)

    for step in range(first_step, first_step + len(learning_rates)):
        epoch, start = step // steps_per_epoch, step % steps_per_epoch * settings.batch_size
        batch_size = min(settings.batch_size, row_count - start)
        learning_rate = learning_rates[step - first_step]
        seed = _generate_random_bits(settings.seed, -1 - step)
        if settings.shuffle:  # Fisher-Yates, one batch at a time
            for i in range(start, start + batch_size):
                bits = _generate_random_bits(settings.seed, epoch * row_count + i)
                j = i + (bits * (row_count - i) >> 31)
                indices[i], indices[j] = indices[j], indices[i]
        for i in range(start, start + batch_size):  # they arrive during the forward pass
            prefetch_line(targets, indices[i])
            prefetch_line(sample_weight, indices[i])
        gather_batch((features, stride), scratch, X, indices, start, batch_size)
        embed_batch(activations, features, stride, inputs, batch_size)
        batch, dropout = (activations, stride, batch_size), (settings.dropout, seed)
        project_batch(batch, parameters, blocks)
        propagate_forward(batch, parameters, layers, settings.activation, dropout)

        if settings.softmax:
            apply_softmax(outputs, stride, output_layer.output_count, scratch)
        # SOAP's covariances would be dominated by the noisy mean of a short last batch.
        divisor = settings.batch_size if settings.solver == OptimizerKind.SOAP else batch_size
        optimizer_step = (step + 1, learning_rate, divisor)
        loss = float32(0)
        for i in range(batch_size):
            row = indices[start + i]
            if settings.softmax:
                label_offset = int64(targets[row]) * stride + i
                loss -= sample_weight[row] * math.log(outputs[label_offset])
                outputs[label_offset] -= float32(1)
            else:
                outputs[i] -= targets[row]
                loss += sample_weight[row] * float32(0.5) * outputs[i] * outputs[i]
            scratch[i] = sample_weight[row] / float32(divisor)
        epoch_losses[epoch] += loss
        for j in range(output_layer.output_count):
            for i in range(batch_size):
                loss_deltas[j * stride + i] = outputs[j * stride + i] * scratch[i]
            for i in range(batch_size, stride):  # the gradients sum over whole vectors
                loss_deltas[j * stride + i] = 0

        for index in range(len(layers) - 1, -1, -1):
            layer = layers[index]
            weights, weight_stride = get_pointer(state, layer.weight_offset), layer.weight_stride
            layer_inputs = get_pointer(activations, layer.input_row * stride)
            output_deltas = get_pointer(deltas, layer.output_row * stride)
            _compute_weight_gradients(
                gradients, layer, layer.input_count + 1, batch, deltas, scratch
            )
            if index > 0 or len(blocks):
                input_deltas = get_pointer(deltas, layer.input_row * stride)
                shape = (layer.input_count, layer.output_count, batch_size)
                multiply_matrices(
                    (input_deltas, stride),
                    (weights, UNIT_STRIDE, weight_stride),
                    (output_deltas, stride),
                    shape,
                )
            if index > 0:
                size = layer.input_count * stride
                # ReLU's derivative is already 0 at dropped units.
                if settings.dropout > 0 and settings.activation != Activation.RELU:
                    layer_seed = seed + layer.input_row * stride
                    apply_dropout(input_deltas, size, settings.dropout, layer_seed)
                _apply_activation_derivative(input_deltas, layer_inputs, size, settings)
            size, l2_penalty = layer.output_count * weight_stride, float32(settings.alpha / divisor)
            for bias in range(layer.input_count, size, weight_stride):
                gradients[bias] -= l2_penalty * weights[bias]  # biases are not penalized
            layer_state = _get_optimizer_state(state, layer.weight_offset, gradients)
            if settings.solver == OptimizerKind.SOAP:
                update_weights_with_soap(
                    layer_state,
                    layer,
                    settings,
                    optimizer_step,
                    (segments[index], matrices),
                    soap_scratch,
                )
            else:
                update_weights(layer_state, size, settings, optimizer_step)
        if len(blocks):
            offset = blocks[0].weight_offset
            for index in range(len(blocks)):
                block = blocks[index]
                block_gradients = get_pointer(gradients, block.weight_offset - offset)
                _compute_weight_gradients(
                    block_gradients, block, block.input_count, batch, deltas, scratch
                )
            projection_state = _get_optimizer_state(state, offset, gradients)
            projection_step = (step + 1, _PROJECTION_LEARNING_RATE_FACTOR * learning_rate, divisor)
            update_weights(projection_state, parameter_count - offset, settings, projection_step)
        if settings.sparsity > 0 and (step + 1) % GROUP_LASSO_INTERVAL == 0:
            # Adam moves an irrelevant weight by learning_rate / sqrt(steps_per_epoch) per step.
            drift = GROUP_LASSO_INTERVAL * learning_rate / math.sqrt(steps_per_epoch)
            apply_group_lasso(parameters, layers[0], groups, settings.sparsity * drift, scratch)
