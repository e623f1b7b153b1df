"""The action space of an FMU's inputs, and the input values that an action stands for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from podrace.fmu.description import Variable
from podrace.fmu.options import InputConfig


class ActionMapping:
    """Maps an action to one value for each element of `variables`.

    The continuous inputs, which have bounds, come first. The discrete ones follow.
    """

    def __init__(self, inputs: Sequence[tuple[Variable, InputConfig]]) -> None:
        continuous = [variable for variable, config in inputs if config.bounds]
        discrete = [variable for variable, config in inputs if not config.bounds]
        self.variables = (*continuous, *discrete)
        elements = [config for variable, config in inputs for _ in range(variable.size)]
        self._bounds = [config.bounds for config in elements if config.bounds]
        self._choices = [config.values for config in elements if config.values]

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

    def input_values(self, action: Any) -> list[float]:
        if not self._choices:
            return self._continuous_values(action)
        if not self._bounds:
            return self._discrete_values(action)
        continuous = self._continuous_values(action["continuous"])
        return continuous + self._discrete_values(action["discrete"])

    def random_input_values(self, rng: np.random.Generator) -> list[float]:
        continuous = [rng.uniform(low, high) for low, high in self._bounds]
        return continuous + [values[rng.integers(len(values))] for values in self._choices]

    def _continuous_values(self, action: Any) -> list[float]:
        """Clip, because a bound in single precision may lie just outside the model's bound."""
        pairs = zip(np.asarray(action).tolist(), self._bounds, strict=True)
        return [min(max(value, low), high) for value, (low, high) in pairs]

    def _discrete_values(self, action: Any) -> list[float]:
        pairs = zip(np.ravel(action), self._choices, strict=True)
        return [values[choice] for choice, values in pairs]
