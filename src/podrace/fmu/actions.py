"""The action space of an FMU's inputs, and the values that an action stands for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from podrace.fmu.description import Variable
from podrace.fmu.options import InputConfig


class Controls:
    """Values come in the order of `variables`: those with bounds, and then those with choices."""

    def __init__(self, inputs: Sequence[tuple[Variable, InputConfig]]) -> None:
        self.variables = tuple(it for it, _ in sorted(inputs, key=lambda it: not it[1].bounds))
        cells = [config for variable, config in inputs for _ in range(variable.size)]
        self._bounds = [it.bounds for it in cells if it.bounds]
        self._choices = [it.values for it in cells if it.values]

    def space(self) -> spaces.Space[Any]:
        parts: dict[str, spaces.Space[Any]] = {}
        if self._bounds:
            parts["continuous"] = spaces.Box(*np.array(self._bounds, np.float32).T)
        if counts := [len(values) for values in self._choices]:
            parts["discrete"] = (
                spaces.MultiDiscrete(counts) if counts[1:] else spaces.Discrete(counts[0])
            )
        return spaces.Dict(parts) if len(parts) > 1 else next(iter(parts.values()))

    def values(self, action: Any) -> list[float]:
        if not self._choices:
            return self._clipped(action)
        if not self._bounds:
            return self._chosen(action)
        return self._clipped(action["continuous"]) + self._chosen(action["discrete"])

    def sample(self, rng: np.random.Generator) -> list[float]:
        drawn = [rng.uniform(*bounds) for bounds in self._bounds]
        return drawn + [values[rng.integers(len(values))] for values in self._choices]

    def _clipped(self, action: Any) -> list[float]:
        """A bound in single precision may lie just outside the model's."""
        pairs = zip(np.asarray(action).tolist(), self._bounds, strict=True)
        return [min(max(value, low), high) for value, (low, high) in pairs]

    def _chosen(self, action: Any) -> list[float]:
        return [values[i] for i, values in zip(np.ravel(action), self._choices, strict=True)]
