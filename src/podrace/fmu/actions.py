"""The action space of an FMU's inputs, and the input values that an action stands for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from podrace.fmu.description import Variable
from podrace.fmu.options import InputConfig


class ActionMapping:
    """Maps an action to one value for each element of `variables`.

    The continuous actions come first, and the discrete ones follow. An action is either the value
    itself, or an increment to the value before.
    """

    def __init__(self, inputs: Sequence[tuple[Variable, InputConfig]]) -> None:
        self.inputs = sorted(inputs, key=lambda pair: bool(pair[1].choices))
        self.variables = tuple(variable for variable, _ in self.inputs)
        self.incremented = tuple(variable for variable, config in self.inputs if config.increases)
        elements = [config for variable, config in self.inputs for _ in range(variable.size)]
        self._bounds = [config.action_bounds for config in elements if config.action_bounds]
        self._choices = [config.choices for config in elements if config.choices]
        self._limits = [
            (index, config.bounds)
            for index, config in enumerate(elements)
            if config.increases and config.bounds
        ]
        """For each element that is incremented, its index and the bounds of its value."""

    def space(self) -> spaces.Space[Any]:
        parts: dict[str, spaces.Space[Any]] = {}
        if self._bounds:
            low, high = np.array(self._bounds, np.float32).T
            parts["continuous"] = spaces.Box(low, high)
        counts = [len(values) for values in self._choices]
        if len(counts) == 1:
            parts["discrete"] = spaces.Discrete(counts[0])
        elif counts:
            parts["discrete"] = spaces.MultiDiscrete(counts)
        return spaces.Dict(parts) if len(parts) > 1 else next(iter(parts.values()))

    def input_values(self, action: Any, previous: Sequence[float]) -> list[float]:
        if not self._choices:
            values = self._continuous_values(action)
        elif not self._bounds:
            values = self._discrete_values(action)
        else:
            values = self._continuous_values(action["continuous"])
            values += self._discrete_values(action["discrete"])
        return self._add_increments(values, previous) if self._limits else values

    def random_input_values(
        self, rng: np.random.Generator, previous: Sequence[float]
    ) -> list[float]:
        continuous = [rng.uniform(low, high) for low, high in self._bounds]
        discrete = [values[rng.integers(len(values))] for values in self._choices]
        return self._add_increments(continuous + discrete, previous)

    def _add_increments(self, values: list[float], previous: Sequence[float]) -> list[float]:
        for index, (low, high) in self._limits:
            values[index] = min(max(previous[index] + values[index], low), high)
        return values

    def _continuous_values(self, action: Any) -> list[float]:
        """Clip, because a bound in single precision may lie just outside the model's bound."""
        pairs = zip(np.asarray(action).tolist(), self._bounds, strict=True)
        return [min(max(value, low), high) for value, (low, high) in pairs]

    def _discrete_values(self, action: Any) -> list[float]:
        pairs = zip(np.ravel(action), self._choices, strict=True)
        return [values[choice] for choice, values in pairs]
