"""Array operations that add nodes to an ONNX graph, in the form that its opset needs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from podrace.export.graph import Graph, Shape, element_type

_FLOAT_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A view of a tensor in a graph. Its `shape`, and every `axis`, leave out the batch axis.

    As in NumPy, reshaping and transposing only make a new view. A node is added when an operator
    needs the elements in another layout. Arithmetic, slices and reductions work in the stored
    layout. So JAX's channels-last images, for example, stay channels-first between convolutions.

    Arithmetic takes other tensors or constants. A constant is the same for the whole batch.
    """

    graph: Graph
    name: str
    shape: Shape
    stored_shape: Shape
    """The shape of the graph's tensor that `name` refers to."""
    stored_axes: tuple[int, ...]
    """The axes of `shape`, but for those of length 1, in the order in which they are stored."""

    __array_ufunc__ = None  # Makes NumPy leave `array * tensor` to this class.

    @classmethod
    def named(cls, graph: Graph, name: str, shape: Shape) -> Tensor:
        """Refer to a tensor that the graph already has."""
        return cls(graph, name, shape, stored_shape=shape, stored_axes=_long_axes(shape))

    @classmethod
    def input(cls, graph: Graph, name: str, dtype: Any, shape: Shape) -> Tensor:
        graph.add_input(name, dtype, shape)
        return cls.named(graph, name, shape)

    def output(self, name: str, dtype: Any) -> None:
        self.graph.add_output(name, dtype, ("batch", *self.shape), self.materialise())

    def op(self, operator: str, *others: Any, shape: Shape, **attributes: Any) -> Tensor:
        """Apply an operator to this tensor and `others`. `shape` is that of the result."""
        return _add_node(operator, (self, *others), shape, attributes)

    def map(self, operator: str, *others: Any, **attributes: Any) -> Tensor:
        """Apply an elementwise operator to this tensor and `others`."""
        return elementwise(operator, self, *others, **attributes)

    def __add__(self, other: Any) -> Tensor:
        return self.map("Add", other)

    def __sub__(self, other: Any) -> Tensor:
        return self.map("Sub", other)

    def __rsub__(self, other: Any) -> Tensor:
        return elementwise("Sub", other, self)

    def __mul__(self, other: Any) -> Tensor:
        return self.map("Mul", other)

    def cast(self, dtype: Any) -> Tensor:
        return self.map("Cast", to=element_type(dtype))

    def clip(self, low: float = -_FLOAT_MAX, high: float = _FLOAT_MAX) -> Tensor:
        if self.graph.for_unity:
            return self.map("Clip", min=float(low), max=float(high))
        return self.map("Clip", low, high)

    def where(self, flags: Tensor, otherwise: float) -> Tensor:
        """Keep the finite values whose flag is 1.0, and replace those whose flag is 0.0."""
        return self * flags + (1 - flags) * otherwise

    def softmax(self) -> Tensor:
        """Apply softmax over the last axis, the only one on which the two opsets agree."""
        last = len(self.shape) - 1
        axes = (*(axis for axis in self.stored_axes if axis != last), last)
        x = _select_axes(self, axes)
        return _restore_axes(x.op("Softmax", shape=x.shape, axis=len(axes)), axes, self.shape)

    def reduce(self, operator: str, axes: Sequence[int]) -> Tensor:
        """Apply ReduceSum, ReduceMax or ReduceMin. The axes stay, with a length of 1."""
        positions = [i + 1 for i, axis in enumerate(self.stored_axes) if axis in axes]
        if not positions:
            return self
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape))
        stored_shape = tuple(shape[axis] for axis in self.stored_axes)
        x = _select_axes(self, self.stored_axes)
        if operator == "ReduceSum" and not self.graph.for_unity:
            x = x.op(operator, np.array(positions, np.int64), shape=stored_shape)
        else:
            x = x.op(operator, shape=stored_shape, axes=positions)
        return _restore_axes(x, self.stored_axes, shape)

    def slice(self, start: int, stop: int, axis: int = 0) -> Tensor:
        if stop - start == self.shape[axis]:
            return self
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        stored_shape = tuple(shape[stored] for stored in self.stored_axes)
        position = self.stored_axes.index(axis) + 1
        x = _select_axes(self, self.stored_axes)
        if self.graph.for_unity:
            x = x.op("Slice", shape=stored_shape, starts=[start], ends=[stop], axes=[position])
        else:
            starts, ends, axes = np.array([[start], [stop], [position]], np.int64)
            x = x.op("Slice", starts, ends, axes, shape=stored_shape)
        return _restore_axes(x, self.stored_axes, shape)

    def split(self, sizes: Sequence[int], axis: int = 0) -> list[Tensor]:
        stops = np.cumsum(sizes, dtype=int).tolist()
        return [self.slice(stop - n, stop, axis) for stop, n in zip(stops, sizes, strict=True)]

    def take(self, indices: Any) -> Tensor:
        """Pick elements of the flattened tensor. The result has the shape of `indices`."""
        indices = np.asarray(indices, np.int64)
        return self.flatten().op("Gather", indices, shape=indices.shape, axis=1)

    def transpose(self, *axes: int) -> Tensor:
        return replace(
            self,
            shape=tuple(self.shape[axis] for axis in axes),
            stored_axes=tuple(axes.index(axis) for axis in self.stored_axes),
        )

    def reshape(self, *shape: int) -> Tensor:
        """Return a view of that shape. The batch axis takes up any difference in size.

        So leading axes can be merged into the batch for an operator, and split off afterwards.
        """
        old_axes = _long_axes(self.shape)
        new_axes = _long_axes(shape)
        if [self.shape[axis] for axis in old_axes] != [shape[axis] for axis in new_axes]:
            return replace(self._stored_in_order(), shape=shape, stored_axes=new_axes)
        stored_axes = tuple(new_axes[old_axes.index(axis)] for axis in self.stored_axes)
        return replace(self, shape=shape, stored_axes=stored_axes)

    def flatten(self) -> Tensor:
        return self.reshape(math.prod(self.shape))

    def materialise(self) -> str:
        """Return the name of a tensor in the graph that has exactly this shape and order."""
        ordered = self._stored_in_order()
        if ordered.stored_shape == self.shape:
            return ordered.name
        target = self.graph.add_constant(np.array([-1, *self.shape], np.int64))
        return self.graph.add_node("Reshape", [ordered.name, target])

    def _stored_in_order(self) -> Tensor:
        """Return the same view, after adding the Transpose node that it stands for, if any."""
        axes = _long_axes(self.shape)
        if self.stored_axes == axes:
            return self
        permutation = [0, *(self.stored_axes.index(axis) + 1 for axis in axes)]
        shape = tuple(self.shape[axis] for axis in axes)
        transposed = _select_axes(self, self.stored_axes).op(
            "Transpose", shape=shape, perm=permutation
        )
        return transposed.reshape(*self.shape)


def elementwise(operator: str, *operands: Any, **attributes: Any) -> Tensor:
    """Apply an operator that broadcasts its operands. At least one of them must be a Tensor."""
    shapes = [x.shape if isinstance(x, Tensor) else np.shape(x) for x in operands]
    shape = np.broadcast_shapes(*shapes)
    full_size = [x for x in operands if isinstance(x, Tensor) and x.shape == shape]
    axes = full_size[0].stored_axes if full_size else _long_axes(shape)

    def in_layout(x: Any, own_shape: Shape) -> Any:
        if not own_shape and not isinstance(x, Tensor):
            return x
        padding = (1,) * (len(shape) - len(own_shape))
        return _select_axes(x.reshape(*padding, *own_shape), axes)

    inputs = list(map(in_layout, operands, shapes))
    stored_shape = tuple(shape[axis] for axis in axes) or (1,)
    return _restore_axes(_add_node(operator, inputs, stored_shape, attributes), axes, shape)


def concatenate(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    first = parts[0]
    if len(parts) == 1:
        return first
    length = sum(part.shape[axis] for part in parts)
    shape = (*first.shape[:axis], length, *first.shape[axis + 1 :])
    axes = first.stored_axes if axis in first.stored_axes else _long_axes(shape)
    inputs = [_select_axes(part, axes) for part in parts]
    stored_shape = tuple(shape[stored] for stored in axes)
    joined = _add_node("Concat", inputs, stored_shape, {"axis": axes.index(axis) + 1})
    return _restore_axes(joined, axes, shape)


def _add_node(
    operator: str, inputs: Sequence[Any], shape: Shape, attributes: dict[str, Any]
) -> Tensor:
    graph = next(x.graph for x in inputs if isinstance(x, Tensor))
    names = [x.materialise() if isinstance(x, Tensor) else graph.add_constant(x) for x in inputs]
    return Tensor.named(graph, graph.add_node(operator, names, **attributes), shape)


def _long_axes(shape: Shape) -> tuple[int, ...]:
    """Return the axes whose length is not 1. Only their order matters to the layout."""
    return tuple(axis for axis, size in enumerate(shape) if size != 1)


def _select_axes(x: Any, axes: Sequence[int]) -> Any:
    """View a Tensor or an array with only these axes, in this order. The others have length 1.

    One axis always remains, so that no tensor is only a batch axis.
    """
    dropped = [axis for axis in range(len(x.shape)) if axis not in axes]
    sizes = [x.shape[axis] for axis in axes] or [1]
    return x.transpose(*axes, *dropped).reshape(*sizes)


def _restore_axes(x: Tensor, axes: Sequence[int], shape: Shape) -> Tensor:
    """Undo `_select_axes` on the result of an operator, whose full shape is `shape`."""
    order = [*axes, *(axis for axis in range(len(shape)) if axis not in axes)]
    return x.reshape(*(shape[axis] for axis in order)).transpose(*np.argsort(order).tolist())
