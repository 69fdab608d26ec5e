"""The memory layout of a network's parameters and of a batch's activations.

Activations have one row for each unit and one column for each sample, so vectors run along the
batch and a layer can have any width. A layer's weights have shape (output_count, input_count + 1):
the last input is the constant 1, whose weight is the bias. The embedded inputs occupy the first
rows, followed by the outputs of the projection, if there is one, and of each layer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from manyfit.neural_network.projection import Projection
from manyfit.simd.memory import CACHE_LINE_FLOATS, pad_to_cache_line

LAYER_DTYPE = np.dtype(
    [
        ("input_count", np.int64),
        ("output_count", np.int64),
        ("weight_stride", np.int64),  # floats between rows of the weight matrix
        ("weight_offset", np.int64),  # of the weight matrix in the parameter vector
        ("input_row", np.int64),  # of the first input in the activations
        ("output_row", np.int64),  # of the first output in the activations
    ]
)


def get_batch_stride(batch_size: int) -> int:
    """Return the row stride of the activations. Multiples of 128 would cause cache conflicts."""
    stride = pad_to_cache_line(batch_size)
    return stride + CACHE_LINE_FLOATS * (stride % 128 == 0)


@dataclass(frozen=True)
class NetworkLayout:
    """The positions of one network's weights and activations.

    Attributes
    ----------
    layers, blocks : ndarray of `LAYER_DTYPE`
        The layers, and the blocks of the projection. The blocks have no bias, and their weights
        follow those of the layers.
    parameter_count : int
        The length of the parameter vector, with padding.
    """

    layers: NDArray
    blocks: NDArray
    parameter_count: int

    @classmethod
    def from_widths(cls, widths: Sequence[int], projection: Projection | None) -> Self:
        """Compute the layout. `widths` are the first layer's inputs, then each layer's outputs."""
        first_row = 0 if projection is None else pad_to_cache_line(projection.input_counts.sum())
        layers, offset, row = [], 0, first_row
        for input_count, output_count in pairwise(widths):
            stride = pad_to_cache_line(input_count + 1)
            layers.append((input_count, output_count, stride, offset, row, row + stride))
            offset, row = offset + output_count * stride, row + stride
        if projection is None:
            return cls(np.array(layers, LAYER_DTYPE), np.empty(0, LAYER_DTYPE), offset)
        blocks = np.empty(len(projection.input_counts), LAYER_DTYPE)
        blocks["input_count"] = projection.input_counts
        blocks["output_count"] = projection.output_counts
        blocks["weight_stride"] = pad_to_cache_line(projection.input_counts)
        sizes = blocks["output_count"] * blocks["weight_stride"]
        blocks["weight_offset"] = offset + _compute_offsets(sizes)
        blocks["input_row"] = _compute_offsets(projection.input_counts)
        blocks["output_row"] = first_row + _compute_offsets(projection.output_counts)
        return cls(np.array(layers, LAYER_DTYPE), blocks, offset + int(sizes.sum()))

    @property
    def activation_row_count(self) -> int:
        """The number of rows that the activations occupy."""
        return pad_to_cache_line(
            int(self.layers[-1]["output_row"] + self.layers[-1]["output_count"])
        )

    def get_weight_views(self, parameters: NDArray) -> list[NDArray]:
        """Return a view of `parameters` for each layer, of shape (n_outputs, n_inputs + 1)."""
        return [
            parameters[offset : offset + outputs * stride].reshape(-1, stride)[:, : inputs + 1]
            for inputs, outputs, stride, offset, _, _ in self.layers.tolist()
        ]

    def get_projection_indices(self) -> NDArray:
        """Return the index in the parameter vector of each entry of `Projection.weights`."""
        rows = np.repeat(self.blocks, self.blocks["output_count"])
        lengths = rows["input_count"]
        padding = _compute_offsets(rows["weight_stride"] - lengths)
        return self.blocks[0]["weight_offset"] + np.arange(lengths.sum()) + padding.repeat(lengths)

    def write_parameters(
        self, parameters: NDArray, layers: Sequence[NDArray], projection: Projection | None
    ) -> None:
        """Copy the weights of `layers` and `projection` into `parameters`."""
        for view, weights in zip(self.get_weight_views(parameters), layers, strict=True):
            view[:] = weights
        if projection is not None:
            parameters[self.get_projection_indices()] = projection.weights


def _compute_offsets(sizes: NDArray) -> NDArray:
    return np.cumsum(sizes) - sizes
