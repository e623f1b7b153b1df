"""Computes a task's observation, reward and ending from the values after a step."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from podrace.core.references import load_reference
from podrace.fmu.description import Variable, with_offsets
from podrace.fmu.expressions import Expression
from podrace.fmu.task import TIME, Formula, Task

Values = list[float]
"""What was read from the FMU, then the inputs that the agent set, the signals, and the time."""


class Formulas:
    """A task's formulas, as functions of `Values`."""

    def __init__(self, task: Task) -> None:
        outputs, self._inputs = task.simulation.outputs, task.actions.variables
        first_signal = sum(variable.size for variable in (*outputs, *self._inputs))
        signals = {signal.name: first_signal + index for index, signal in enumerate(task.signals)}
        self._read = {TIME: -1} | _indices_of(outputs) | signals
        """An observation has an input as the FMU holds it, which is known at a reset too."""
        self._indices = {TIME: -1} | _indices_of([*outputs, *self._inputs]) | signals
        self._observation_size = task.observation_size
        self._observed: list[Any] = []
        if any(isinstance(part, Expression) for part in task.observed):
            self._observed = [
                part.bind(self._read) if isinstance(part, Expression) else self._read[part.name]
                for part in task.observed
            ]
        self.reward = self._as_function(task.reward)
        self.terminated = self._as_function(task.terminated) if task.terminated else None

    def observation(self, values: Values) -> list[float]:
        if not self._observed:
            return values[: self._observation_size]
        observation = []
        for part in self._observed:
            if isinstance(part, slice):
                observation += values[part]
            else:
                observation.append(part(values) if callable(part) else values[part])
        return observation

    def first_inputs(self, outputs: Sequence[float]) -> list[float]:
        """Return the agent's inputs at a reset, with NaN for those that were not read."""
        inputs = []
        for variable in self._inputs:
            index = self._read.get(variable.name)
            if index is None:
                inputs += [math.nan] * variable.size
            else:
                inputs += outputs[index] if isinstance(index, slice) else [outputs[index]]
        return inputs

    def by_name(self, values: Values) -> dict[str, Any]:
        return {name: values[index] for name, index in self._indices.items()}

    def _as_function(self, formula: Formula) -> Callable[[Values], Any]:
        if isinstance(formula, Expression):
            return formula.bind(self._indices)
        if isinstance(formula, dict):
            terms = [(self._indices[name], weight) for name, weight in formula.items()]
            return lambda values: sum([values[index] * weight for index, weight in terms])
        function = load_reference(formula) if isinstance(formula, str) else formula
        return lambda values: function(self.by_name(values))


def _indices_of(variables: Sequence[Variable]) -> dict[str, Any]:
    """Return each variable's index in one flat list of them all, or for an array its slice."""
    return {
        variable.name: offset if variable.size == 1 else slice(offset, offset + variable.size)
        for offset, variable in with_offsets(variables)
    }
