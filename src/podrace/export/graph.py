"""Builds an ONNX model one node at a time, in either of two opsets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from podrace.core.errors import import_extra

onnx = import_extra("onnx", "onnx")

UNITY_OPSET = 9
DEFAULT_OPSET = 17
_IR_VERSIONS = {UNITY_OPSET: 4, DEFAULT_OPSET: 8}
_MODEL_VERSION = 1

Shape = tuple[int, ...]


class Graph:
    """An ONNX model under construction. It refers to tensors by name; see `Tensor` for more."""

    def __init__(self, opset: int) -> None:
        self.for_unity = opset == UNITY_OPSET
        self._model = onnx.ModelProto(
            ir_version=_IR_VERSIONS[opset],
            opset_import=[onnx.helper.make_opsetid("", opset)],
            producer_name="podrace",
            model_version=_MODEL_VERSION,
        )
        self._graph = self._model.graph
        self._graph.name = "policy"

    def add_input(self, name: str, dtype: Any, shape: Shape) -> None:
        """Declare an input. A batch axis of any length comes before `shape`."""
        self._graph.input.append(_value_info(name, dtype, ("batch", *shape)))

    def add_output(self, name: str, dtype: Any, shape: Sequence[int | str], source: str) -> None:
        self._graph.node.append(onnx.helper.make_node("Identity", [source], [name], name))
        self._graph.output.append(_value_info(name, dtype, shape))

    def add_constant_output(self, name: str, value: Any) -> None:
        """Declare a float32 output that has no batch axis."""
        array = np.array(value, np.float32)
        self.add_output(name, np.float32, array.shape, self.add_constant(array))

    def add_constant(self, value: Any) -> str:
        """Store a constant and return its name. A Python number becomes a float32."""
        array = np.asarray(value, None if hasattr(value, "dtype") else np.float32)
        name = f"Constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return name

    def add_node(self, operator: str, inputs: Sequence[str], **attributes: Any) -> str:
        """Apply an operator to the named tensors, and return the name of its result."""
        name = f"{operator}_{len(self._graph.node)}"
        self._graph.node.append(onnx.helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def to_bytes(self) -> bytes:
        return self._model.SerializeToString()


def element_type(dtype: Any) -> int:
    """Return ONNX's code for a NumPy type."""
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _value_info(name: str, dtype: Any, shape: Sequence[int | str]) -> Any:
    return onnx.helper.make_tensor_value_info(name, element_type(dtype), shape)


def is_model(data: bytes) -> bool:
    """Return whether the bytes are those of an ONNX model."""
    from google.protobuf.message import DecodeError

    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        return False
    return bool(model.ir_version and model.opset_import and model.graph.node)
