"""A builder of ONNX graphs, in which Python's operators add nodes."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from evenhand import __version__

OPSET_VERSION = 20  # the first with RegexFullMatch
FLOAT64, INT64, STRING = onnx.TensorProto.DOUBLE, onnx.TensorProto.INT64, onnx.TensorProto.STRING


def _make_operator(operator: str) -> Callable[..., "Tensor"]:
    return lambda *operands: operands[0].apply(operator, *operands[1:])


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in `graph`. A constant operand keeps its NumPy dtype, so write 1.0 for a float."""

    graph: "Graph"
    name: str

    __add__, __sub__, __mul__, __truediv__, __matmul__ = map(
        _make_operator, ("Add", "Sub", "Mul", "Div", "MatMul")
    )
    __lt__, __le__, __gt__, __ge__ = map(
        _make_operator, ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
    )
    __and__, __or__, __invert__, __abs__ = map(_make_operator, ("And", "Or", "Not", "Abs"))

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> "Tensor":
        return self.graph.add_node(operator, self, *operands, **attributes)

    def cast(self, element_type: int = FLOAT64) -> "Tensor":
        return self.apply("Cast", to=element_type)

    def clip(self, low: Any, high: Any) -> "Tensor":
        return self.apply("Max", low).apply("Min", high)

    def select(self, if_true: Any, if_false: Any) -> "Tensor":
        return self.apply("Where", if_true, if_false)

    def count_true(self, axis: int) -> "Tensor":
        """Return the float64 count along `axis`, which keeps the length 1."""
        return self.cast().apply("ReduceSum", [axis])

    def look_up(self, table: np.ndarray) -> "Tensor":
        """Return `table[self]`."""
        return self.graph.add_node("Gather", table, self)


class Graph:
    """A graph under construction. No intermediate value gets one of `reserved_names`."""

    def __init__(self, reserved_names: Collection[str]) -> None:
        self._proto = onnx.GraphProto(name="evenhand")
        self._names = (name for index in count() if (name := f"t{index}") not in reserved_names)

    def add_input(self, name: str, element_type: int, description: str) -> Tensor:
        info = helper.make_tensor_value_info(name, element_type, ["rows", 1], description)
        self._proto.input.append(info)
        return Tensor(self, name)

    def add_output(self, name: str, tensor: Tensor, element_type: int) -> None:
        """Output the (rows, 1) `tensor` with the shape (rows,)."""
        self._proto.node.append(
            helper.make_node("Identity", [tensor.apply("Squeeze", [1]).name], [name])
        )
        self._proto.output.append(helper.make_tensor_value_info(name, element_type, ["rows"]))

    def add_node(self, operator: str, *operands: Any, **attributes: Any) -> Tensor:
        """Return the first output of the new node."""
        inputs = [x.name if isinstance(x, Tensor) else self._add_constant(x) for x in operands]
        output_count = onnx.defs.get_schema(operator, OPSET_VERSION).min_output
        outputs = [next(self._names) for _ in range(output_count)]
        self._proto.node.append(helper.make_node(operator, inputs, outputs, **attributes))
        return Tensor(self, outputs[0])

    def to_model(self, properties: Mapping[str, str]) -> onnx.ModelProto:
        """Return the model, in the oldest file version that has `OPSET_VERSION`."""
        model = helper.make_model_gen_version(
            self._proto,
            opset_imports=[helper.make_opsetid("", OPSET_VERSION)],
            producer_name="evenhand",
            producer_version=__version__,
        )
        helper.set_model_props(model, dict(properties))
        return model

    def _add_constant(self, value: Any) -> str:
        name = next(self._names)
        self._proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name
