"""Writes an ONNX graph one operator at a time, in either of two opsets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from podrace.core.errors import import_extra

onnx = import_extra("onnx", "onnx")

UNITY_OPSET, USUAL_OPSET = 9, 17
_IR_VERSIONS = {UNITY_OPSET: 4, USUAL_OPSET: 8}
_MODEL_VERSION = 1
_FLOAT_MAX = float(np.finfo(np.float32).max)

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Rows:
    """A tensor whose first axis is the batch. Its `shape`, and every `axis` here, leave that out.

    Arithmetic takes other Rows of the same rank, or constants, which broadcast over the batch.
    """

    graph: Graph
    name: str
    shape: Shape

    __array_ufunc__ = None  # So that `array * rows` comes here.

    def op(self, kind: str, *others: Any, shape: Shape | None = None, **attributes: Any) -> Rows:
        return self.graph.op(kind, self, *others, shape=shape, **attributes)

    def __add__(self, other: Any) -> Rows:
        return self.op("Add", other)

    def __sub__(self, other: Any) -> Rows:
        return self.op("Sub", other)

    def __rsub__(self, other: Any) -> Rows:
        return self.graph.op("Sub", other, self)

    def __mul__(self, other: Any) -> Rows:
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> Rows:
        return self.op("Div", other)

    def cast(self, dtype: Any) -> Rows:
        return self.op("Cast", to=element_type(dtype))

    def reshape(self, *shape: int) -> Rows:
        """The batch takes up whatever `shape` leaves over, so axes may join it and leave again."""
        if shape == self.shape:
            return self
        return self.op("Reshape", np.array([-1, *shape], np.int64), shape=shape)

    def flatten(self) -> Rows:
        return self.reshape(math.prod(self.shape))

    def transpose(self, *axes: int) -> Rows:
        if list(axes) == sorted(axes):
            return self
        shape = tuple(self.shape[axis] for axis in axes)
        return self.op("Transpose", shape=shape, perm=[0, *(axis + 1 for axis in axes)])

    def slice(self, start: int, stop: int, axis: int = 0) -> Rows:
        if stop - start == self.shape[axis]:
            return self
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        if self.graph.for_unity:
            return self.op("Slice", shape=shape, starts=[start], ends=[stop], axes=[axis + 1])
        return self.op("Slice", *np.array([[start], [stop], [axis + 1]], np.int64), shape=shape)

    def split(self, sizes: Sequence[int], axis: int = 0) -> list[Rows]:
        stops = np.cumsum(sizes, dtype=int).tolist()
        return [self.slice(stop - n, stop, axis) for stop, n in zip(stops, sizes, strict=True)]

    def take(self, columns: Any) -> Rows:
        return self.op("Gather", np.asarray(columns, np.int64), shape=np.shape(columns), axis=1)

    def reduce(self, how: str, *axes: int) -> Rows:
        """`how` is Sum, Mean, Max or Min. The axes stay, with a length of 1."""
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(self.shape))
        shifted = [axis + 1 for axis in axes]
        if how == "Sum" and not self.graph.for_unity:
            return self.op("ReduceSum", np.array(shifted, np.int64), shape=shape)
        return self.op(f"Reduce{how}", shape=shape, axes=shifted)

    def clip(self, low: float = -_FLOAT_MAX, high: float = _FLOAT_MAX) -> Rows:
        if self.graph.for_unity:
            return self.op("Clip", min=float(low), max=float(high))
        return self.op("Clip", low, high)

    def softmax(self) -> Rows:
        """Over the last axis, the only one on which the two opsets agree."""
        return self.op("Softmax", axis=len(self.shape))

    def where(self, flags: Rows, otherwise: float) -> Rows:
        """Keep the finite values whose flag is 1.0, and replace those whose flag is 0.0."""
        return self * flags + (1 - flags) * otherwise


def join(parts: Sequence[Rows], axis: int = 0) -> Rows:
    first, *others = parts
    if not others:
        return first
    length = sum(part.shape[axis] for part in parts)
    shape = (*first.shape[:axis], length, *first.shape[axis + 1 :])
    return first.op("Concat", *others, shape=shape, axis=axis + 1)


def element_type(dtype: Any) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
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

    def input(self, name: str, dtype: Any, shape: Shape) -> Rows:
        self._graph.input.append(_declare(name, dtype, ("batch", *shape)))
        return Rows(self, name, shape)

    def output(self, name: str, dtype: Any, value: Any) -> None:
        """`value` is Rows, or a constant, which has no batch axis."""
        value = value if isinstance(value, Rows) else np.array(value, dtype)
        shape: Any = ("batch", *value.shape) if isinstance(value, Rows) else value.shape
        self._add_node("Identity", [value], name)
        self._graph.output.append(_declare(name, dtype, shape))

    def op(self, kind: str, *inputs: Any, shape: Shape | None = None, **attributes: Any) -> Rows:
        """Without a `shape`, the inputs' are broadcast. A Python number stands for a float32."""
        if shape is None:
            shape = np.broadcast_shapes(*(getattr(it, "shape", ()) for it in inputs))
        name = f"{kind}_{len(self._graph.node)}"
        self._add_node(kind, inputs, name, **attributes)
        return Rows(self, name, shape)

    def to_bytes(self) -> bytes:
        return self._model.SerializeToString()

    def _add_node(self, kind: str, inputs: Sequence[Any], output: str, **attributes: Any) -> None:
        names = [it.name if isinstance(it, Rows) else self._constant(it) for it in inputs]
        self._graph.node.append(onnx.helper.make_node(kind, names, [output], output, **attributes))

    def _constant(self, value: Any) -> str:
        array = np.asarray(value, None if hasattr(value, "dtype") else np.float32)
        name = f"Constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return name


def _declare(name: str, dtype: Any, shape: Sequence[int | str]) -> Any:
    return onnx.helper.make_tensor_value_info(name, element_type(dtype), shape)


def is_model(data: bytes) -> bool:
    from google.protobuf.message import DecodeError

    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        return False
    return bool(model.ir_version and model.opset_import and model.graph.node)
