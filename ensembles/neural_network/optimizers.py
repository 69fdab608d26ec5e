"""The compiled parameter updates: SGD, Adam, SOAP and the proximal step of the group lasso."""

import math
from enum import IntEnum
from typing import Any

from numba import float32
from numpy.typing import NDArray

from manyfit.jit import compile_kernel, inline_source
from manyfit.neural_network.arithmetic import add_scaled, approximate_rsqrt, flush_to_zero
from manyfit.neural_network.soap import BASIS, INVERSE_BASIS, rotate_matrix, update_preconditioner
from manyfit.simd.memory import Pointer, get_pointer
from manyfit.simd.vectors import prefer_512_bit_vectors

# (weights, gradients, first_moments, second_moments)
type OptimizerState = tuple[Pointer, Pointer, Pointer, Pointer]
# (step count from 1, learning rate, batch size)
type OptimizerStep = tuple[int, float, int]


class OptimizerKind(IntEnum):
    """The optimizer."""

    SGD = 0
    ADAM = 1
    SOAP = 2


SOLVERS = {solver.name.lower(): solver for solver in OptimizerKind}


@compile_kernel
def update_weights(state: OptimizerState, size: int, settings: Any, step: OptimizerStep) -> None:
    """Apply one step of SGD, or otherwise of Adam, to `size` weights."""
    prefer_512_bit_vectors()
    weights, gradients, first_moments, second_moments = state
    step_count, learning_rate, batch_size = step
    unity, beta_1, beta_2 = float32(1), float32(settings.momentum), float32(settings.beta_2)
    l2_penalty = float32(settings.alpha / batch_size)
    decay = float32(1 - learning_rate * settings.weight_decay)
    if settings.solver != OptimizerKind.SGD:
        correction = math.sqrt(1 - settings.beta_2**step_count) / (
            1 - settings.momentum**step_count
        )
        step_size, epsilon = float32(learning_rate * correction), float32(settings.epsilon**2)
        for i in range(size):
            gradient = flush_to_zero(gradients[i] + l2_penalty * weights[i])
            mean = flush_to_zero(beta_1 * first_moments[i] + (unity - beta_1) * gradient)
            square = beta_2 * second_moments[i] + (unity - beta_2) * (gradient * gradient + epsilon)
            first_moments[i], second_moments[i] = mean, square
            weights[i] = flush_to_zero(
                decay * weights[i] - step_size * mean * approximate_rsqrt(square)
            )
    else:
        step_size = float32(learning_rate)
        velocity_weight, gradient_weight = (
            (beta_1, unity) if settings.nesterov else (unity, float32(0))
        )
        for i in range(size):
            gradient = gradients[i] + l2_penalty * weights[i]
            first_moments[i] = velocity = flush_to_zero(beta_1 * first_moments[i] + gradient)
            weights[i] = decay * weights[i] - step_size * (
                velocity_weight * velocity + gradient_weight * gradient
            )


@inline_source
def update_weights_with_soap(
    state: OptimizerState,
    layer: Any,
    settings: Any,
    step: OptimizerStep,
    preconditioner: tuple[NDArray, Pointer],
    scratch: tuple[Pointer, Pointer],
) -> None:
    """Apply one step of SOAP to `layer`. `preconditioner` is (the layer's segments, matrices)."""
    prefer_512_bit_vectors()
    weights, gradients, first_moments, second_moments = state
    step_count, learning_rate, batch_size = step
    segments, matrices = preconditioner
    size, update = layer.output_count * layer.weight_stride, scratch[1]
    if settings.alpha > 0:
        add_scaled(gradients, 1.0, weights, settings.alpha / batch_size, size)
    for index in range(len(segments)):
        statistics = (gradients, first_moments, second_moments)
        update_preconditioner(statistics, layer, segments[index], matrices, step_count - 1, scratch)
    rotate_matrix(gradients, layer, segments, matrices, BASIS, scratch[0])
    # Adam's step from zero weights is the update in the eigenbasis.
    for i in range(size):
        update[i] = 0
    update_weights((update, gradients, first_moments, second_moments), size, settings, step)
    rotate_matrix(update, layer, segments, matrices, INVERSE_BASIS, scratch[0])
    decay = float32(1 - learning_rate * settings.weight_decay)
    for i in range(size):
        weights[i] = flush_to_zero(decay * weights[i] + update[i])


@compile_kernel
def apply_group_lasso(
    weights: Pointer, layer: Any, groups: NDArray, threshold: float, scratch: Pointer
) -> None:
    """Soft-threshold the root mean square of each feature's first-layer weights.

    The inputs of one feature are contiguous.
    """
    prefer_512_bit_vectors()
    for i in range(layer.input_count):
        scratch[i] = 0
    for unit in range(layer.output_count):
        row = get_pointer(weights, unit * layer.weight_stride)
        for i in range(layer.input_count):
            scratch[i] += row[i] * row[i]
    start, squared_sum = 0, 0.0
    for stop in range(1, layer.input_count + 1):
        squared_sum += scratch[stop - 1]
        if stop == layer.input_count or groups[stop] != groups[stop - 1]:
            norm = math.sqrt(squared_sum / ((stop - start) * layer.output_count))
            for i in range(start, stop):
                scratch[i] = 1 - threshold / norm if norm > threshold else 0
            start, squared_sum = stop, 0.0
    for unit in range(layer.output_count):
        row = get_pointer(weights, unit * layer.weight_stride)
        for i in range(layer.input_count):
            row[i] *= scratch[i]
