"""Building an ONNX graph from expressions on symbolic tensors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from manyfit.version import __version__

ML_DOMAIN = "ai.onnx.ml"
# The oldest operator sets that have the string operators and multi-output tree leaves.
_OPSETS = (helper.make_opsetid("", 20), helper.make_opsetid(ML_DOMAIN, 3))
_BATCH_DIMENSION = "N"


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. An operand that is not a `Tensor` becomes a constant of its dtype."""

    graph: GraphBuilder
    name: str
    dtype: np.dtype  # `object` for strings

    __array_ufunc__ = None  # NumPy defers to the reflected operators

    def apply_operator(self, operator: str, *operands: Any, **attributes: Any) -> Tensor:
        """Return `operator(self, *operands)`, which has this dtype unless `dtype` is given."""
        dtype = attributes.pop("dtype", self.dtype)
        inputs = [self, *map(self.convert_operand, operands)]
        return self.graph.add_node(operator, inputs, dtype, **attributes)

    def convert_operand(self, value: Any) -> Tensor:
        """Return `value` as a tensor, which has this dtype if `value` is a constant."""
        return value if isinstance(value, Tensor) else self.graph.add_constant(value, self.dtype)

    def cast_to(self, dtype: DTypeLike) -> Tensor:
        """Return the values as `dtype`."""
        if self.dtype == dtype:
            return self
        return self.apply_operator(
            "Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), dtype=dtype
        )

    def take(self, indices: Tensor | ArrayLike, axis: int) -> Tensor:
        """Return `np.take(self, indices, axis)`."""
        if not isinstance(indices, Tensor):
            indices = self.graph.add_constant(indices, np.int64)
        return self.apply_operator("Gather", indices, axis=axis)

    def replace_where(self, condition: Tensor, replacement: Any) -> Tensor:
        """Return `np.where(condition, replacement, self)`."""
        inputs = [condition, self.convert_operand(replacement), self]
        return self.graph.add_node("Where", inputs, self.dtype)

    def clip(self, lower: Any, upper: Any) -> Tensor:
        """Return the values limited to the scalar bounds."""
        return self.apply_operator("Clip", lower, upper)

    def is_nan(self) -> Tensor:
        """Return which values are NaN."""
        return self.apply_operator("IsNaN", dtype=bool)

    def is_equal(self, other: Any) -> Tensor:
        """Return which values equal `other`."""
        return self.apply_operator("Equal", other, dtype=bool)

    def matches_pattern(self, pattern: str) -> Tensor:
        """Return which strings fully match `pattern`, in the syntax common to RE2 and Python."""
        return self.apply_operator("RegexFullMatch", pattern=pattern, dtype=bool)

    def assert_condition(self, condition: Tensor, message: str) -> Tensor:
        """Return these values, but fail the run if any `condition` is false.

        ONNX has no assertion, so this is an index error in a node whose name is `message`.
        """
        identity = self.convert_operand(["" if self.dtype == object else 0])
        return self + identity.apply_operator(
            "Gather", (~condition).cast_to(np.int64), axis=0, name=message
        )

    def __add__(self, other: Any) -> Tensor:
        return self.apply_operator("StringConcat" if self.dtype == object else "Add", other)

    def __sub__(self, other: Any) -> Tensor:
        return self.apply_operator("Sub", other)

    def __mul__(self, other: Any) -> Tensor:
        return self.apply_operator("Mul", other)

    def __truediv__(self, other: Any) -> Tensor:
        return self.apply_operator("Div", other)

    def __floordiv__(self, other: Any) -> Tensor:
        return (self / other).apply_operator("Floor")

    def __mod__(self, other: Any) -> Tensor:
        return self - self // other * other

    def __matmul__(self, other: Any) -> Tensor:
        return self.apply_operator("MatMul", other)

    def __gt__(self, other: Any) -> Tensor:
        return self.apply_operator("Greater", other, dtype=bool)

    def __lt__(self, other: Any) -> Tensor:
        return self.apply_operator("Less", other, dtype=bool)

    def __or__(self, other: Tensor) -> Tensor:
        return self.apply_operator("Or", other)

    def __invert__(self) -> Tensor:
        return self.apply_operator("Not")

    def __abs__(self) -> Tensor:
        return self.apply_operator("Abs")

    def __radd__(self, other: Any) -> Tensor:
        return self.convert_operand(other) + self

    def __rmul__(self, other: Any) -> Tensor:
        return self * other


class GraphBuilder:
    """Collects the inputs, constants, nodes and outputs of a graph.

    Examples
    --------
    >>> from onnx.reference import ReferenceEvaluator
    >>> graph = GraphBuilder()
    >>> graph.add_output("y", 2 * graph.add_input("x", np.float64) + 1, (1,))
    >>> ReferenceEvaluator(graph.build_model()).run(None, {"x": np.array([[3.0]])})
    [array([[7.]])]
    """

    def __init__(self) -> None:
        self._model = helper.make_model_gen_version(
            helper.make_graph([], "manyfit", [], []),
            opset_imports=_OPSETS,
            producer_name="manyfit",
            producer_version=__version__,
        )
        self._graph = self._model.graph

    def add_input(self, name: str, dtype: DTypeLike) -> Tensor:
        """Declare an input of shape (N, 1)."""
        self._graph.input.append(_describe_value(name, np.dtype(dtype), (1,)))
        return Tensor(self, name, np.dtype(dtype))

    def add_output(self, name: str, tensor: Tensor, row_shape: tuple[int, ...]) -> None:
        """Declare `tensor`, of shape (N, *row_shape), as the output `name`."""
        self._graph.node.append(helper.make_node("Identity", [tensor.name], [name]))
        self._graph.output.append(_describe_value(name, tensor.dtype, row_shape))

    def add_constant(self, value: ArrayLike, dtype: DTypeLike) -> Tensor:
        """Store `value` in the graph."""
        array, name = np.asarray(value, dtype), f"constant:{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return Tensor(self, name, array.dtype)

    def add_node(
        self,
        operator: str,
        inputs: list[Tensor],
        dtype: DTypeLike,
        output_count: int = 1,
        **attributes: Any,
    ) -> Tensor:
        """Append a node, and return its first output, whose type is `dtype`."""
        outputs = [f"{operator}:{len(self._graph.node)}:{index}" for index in range(output_count)]
        names = [tensor.name for tensor in inputs]
        self._graph.node.append(helper.make_node(operator, names, outputs, **attributes))
        return Tensor(self, outputs[0], np.dtype(dtype))

    def build_model(self) -> onnx.ModelProto:
        """Return the model."""
        return self._model


def concatenate_columns(tensors: list[Tensor]) -> Tensor:
    """Return `np.hstack(tensors)`."""
    return tensors[0].apply_operator("Concat", *tensors[1:], axis=1)


def _describe_value(name: str, dtype: np.dtype, row_shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(dtype)
    return helper.make_tensor_value_info(name, element_type, (_BATCH_DIMENSION, *row_shape))
