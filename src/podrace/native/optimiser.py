"""Sets up the kernels' Adam: how a minibatch is sliced, and how the weights are divided.

Both depend only on the networks and the minibatch, and never on the number of threads.
"""

import ctypes
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from podrace.core.spaces import Array
from podrace.native import structs
from podrace.native.layout import FlatWeights, aligned_zeros, join
from podrace.native.structs import TILE, address

_MOST_SLICES = 8
_MULTIPLIES_PER_SLICE = 2e6
_MULTIPLIES_PER_WEIGHT = 400
"""A slice must do this much for each gradient that it adds to the sum."""
_WEIGHTS_PER_TASK = 1 << 15
_MOST_TASKS = 32


def count_slices(rows: int, multiplies: int, weights: int, at_least: int) -> int:
    """`multiplies` is the forward pass of one row through a network with that many `weights`."""
    worthwhile = rows * multiplies / max(_MULTIPLIES_PER_SLICE, _MULTIPLIES_PER_WEIGHT * weights)
    slices = 1 << int(math.log2(min(max(worthwhile, at_least), _MOST_SLICES)))
    return min(slices, math.ceil(rows / TILE))


class AdamState(NamedTuple):
    steps: int
    mean: Array
    variance: Array


class Optimiser:
    """Owns the gradients. Each update works on new copies of the weights and of Adam's state."""

    def __init__(
        self,
        weights: FlatWeights,
        slices: int,
        group_of: Callable[[str], int] = lambda name: 0,
        *,
        unit_weights: bool = False,
    ) -> None:
        """With `unit_weights`, the weights of each normalised unit are kept at a length of 1."""
        self.layout = weights
        self.gradients = aligned_zeros(slices * weights.size)
        self._slices = slices
        self._tasks = max(2, min(_MOST_TASKS, weights.size // _WEIGHTS_PER_TASK))
        self._blocks = structs.array_of("Block", list(self._split(group_of, unit_weights)))

    def begin(self, weights: Any, adam: AdamState, target: Any = None, **settings: float) -> Any:
        """Copy the arrays, and return the structure with which the kernels change those copies."""
        self.weights = join(weights)
        self.target = None if target is None else join(target)
        self._mean, self._variance = join([adam.mean]), join([adam.variance])
        assert len(self.weights) == len(self._mean) == len(self._variance) == self.layout.size
        return structs.new(
            "Optimiser",
            weights=address(self.weights),
            target=address(self.target),
            mean=address(self._mean),
            variance=address(self._variance),
            gradients=address(self.gradients),
            blocks=ctypes.addressof(self._blocks),
            block_count=len(self._blocks),
            size=self.layout.size,
            slices=self._slices,
            tasks=self._tasks,
            steps=adam.steps,
            **settings,
        )

    def adam_state(self, struct: Any) -> AdamState:
        return AdamState(struct.steps, self._mean, self._variance)

    def _split(self, group_of: Callable[[str], int], unit_weights: bool) -> Iterator[Any]:
        layout = self.layout
        for (name, shape), part in zip(layout.shapes.items(), layout.slices, strict=True):
            has_gain = (
                name.endswith(".weight") and name.removesuffix("weight") + "gain" in layout.shapes
            )
            units = shape[1] if unit_weights and has_gain else 0
            most = max(1, part.stop - part.start) if units else _WEIGHTS_PER_TASK // 2
            for start in range(part.start, part.stop, most):
                count = min(most, part.stop - start)
                task = (start + count // 2) * self._tasks // layout.size
                yield structs.new(
                    "Block", start=start, count=count, units=units, group=group_of(name), task=task
                )
