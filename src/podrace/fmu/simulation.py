"""Runs episodes of one FMU: the reset, the start values, the clock, and each status's meaning."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fmpy.fmi1 import FMICallException

from podrace.core.errors import EnvError
from podrace.fmu.description import ModelDescription, Variable
from podrace.fmu.instance import DISCARD, FATAL, FmuInstance, VariableAccessor, recent_log

_FLOAT32_LIMIT = 3e38
"""Observations are single precision."""


class FmuError(EnvError):
    """The model failed, so its env must be made again."""


class SimulationSpec(NamedTuple):
    """Everything that a process needs to run the model."""

    description: ModelDescription
    inputs: tuple[Variable, ...]
    """The variables that are set before each step."""
    outputs: tuple[Variable, ...]
    """The variables that are read after each step, of any causality."""
    start_values: dict[str, list[Any]]
    """A value for each element of each of these variables."""
    control_period: float
    step_size: float
    substeps: int
    """The number of FMI steps of `step_size` in one env step."""
    max_steps: int | None
    """The number of env steps in a full episode."""

    def time(self, steps: int, substeps: int = 0) -> float:
        """Return the model's time. It is computed from counts, so that errors do not add up."""
        return self.description.start_time + (steps * self.substeps + substeps) * self.step_size

    def in_one_step(self) -> "SimulationSpec":
        """Return a copy that takes one FMI step in each env step."""
        return self._replace(step_size=self.control_period, substeps=1)

    @property
    def output_names(self) -> list[str]:
        """The name of the variable to which each element of the outputs belongs."""
        return [variable.name for variable in self.outputs for _ in range(variable.size)]

    @property
    def stop_time(self) -> float | None:
        if self.max_steps is None:
            return None
        # The model's own sum for the end of the last step may round to a slightly later time.
        last_step_end = self.time(self.max_steps - 1, self.substeps - 1) + self.step_size
        return max(self.time(self.max_steps), last_step_end)


Status = Literal["running", "stopped", "discard", "error"]
StepResult = tuple[Status, Any]
"""A status with the list of outputs, or after "discard" and "error" with a description."""


class Simulation:
    """An FMU in this process, which plays one episode after another."""

    def __init__(self, spec: SimulationSpec, folder: Path, reuse_instance: bool) -> None:
        """With `reuse_instance`, episodes begin with FMI's reset call, not with a new instance."""
        self._spec = spec
        self._reuse_instance = reuse_instance
        try:
            self._instance = FmuInstance(spec.description, folder)
        except Exception as error:
            raise FmuError(f"its library does not load: {error}") from None
        self._inputs = VariableAccessor(self._instance, spec.inputs, "Set")
        self._outputs = VariableAccessor(self._instance, spec.outputs, "Get")
        self._state: Literal["unused", "running", "failed", "fatal"] = "unused"
        self._steps = 0

    def begin(self, parameters: Mapping[str, float]) -> list[float]:
        """Start an episode, and return the outputs.

        A reset also undoes the start values, so they are set again for every episode.
        """
        spec = self._spec
        variables = spec.description.variables
        start_values = spec.start_values | {
            name: [value] * variables[name].size for name, value in parameters.items()
        }
        self._steps = 0
        if self._state == "fatal":
            raise FmuError("it had a fatal error, and cannot be used again.")
        recent_log.clear()
        try:
            self._reset_instance()
            self._set_start_values(start_values, inputs=False)
            self._instance.enter_initialization(spec.stop_time)
            self._set_start_values(start_values, inputs=True)  # FMI 2 takes inputs only now.
            self._instance.fmu.exitInitializationMode()
            self._state = "running"
            return self._outputs.read()
        except FMICallException as failure:
            raise FmuError(self._record_failure(failure)) from None

    def step(self, inputs: Sequence[float]) -> StepResult:
        spec = self._spec
        do_step = self._instance.do_step
        try:
            self._inputs.write(inputs)
            for substep in range(spec.substeps):
                if stopped := do_step(spec.time(self._steps, substep), spec.step_size):
                    break
            outputs = self._outputs.read()
        except FMICallException as failure:
            problem = self._record_failure(failure)
            if self._state == "fatal":
                raise FmuError(problem) from None
            return "discard" if failure.status == DISCARD else "error", problem
        self._steps += 1
        if not sum(map(abs, outputs)) < _FLOAT32_LIMIT:  # This is also true for a NaN.
            return "error", self._describe_divergence(outputs)
        return "stopped" if stopped else "running", outputs

    def close(self) -> None:
        self._terminate()
        if self._state != "fatal":  # After a fatal error, the standard allows no call at all.
            self._instance.free()
            self._instance.fmu.freeLibrary()
            self._state = "fatal"

    def _reset_instance(self) -> None:
        self._terminate()
        if self._state == "fatal":
            raise FmuError("it had a fatal error as it ended an episode.")
        reusable = self._state == "running" and self._reuse_instance
        self._state = "failed"  # Until the initialisation succeeds.
        if reusable:
            self._instance.fmu.reset()
            return
        self._instance.free()
        try:
            self._instance.instantiate()
        except Exception:
            raise FmuError(f"it could not be instantiated.{_quote_log()}") from None

    def _terminate(self) -> None:
        """End the episode. The standard forbids this call on an instance that has failed."""
        if self._state == "running":
            try:
                self._instance.fmu.terminate()
            except FMICallException as failure:
                self._record_failure(failure)

    def _set_start_values(self, start_values: Mapping[str, list[Any]], *, inputs: bool) -> None:
        """Set the start values of either the inputs or the other variables."""
        variables = (self._spec.description.variables[name] for name in start_values)
        chosen = [variable for variable in variables if (variable.causality == "input") == inputs]
        values = [value for variable in chosen for value in start_values[variable.name]]
        VariableAccessor(self._instance, chosen, "Set").write(values)

    def _record_failure(self, failure: FMICallException) -> str:
        """Update the state, and return a description of the failure."""
        self._state = "fatal" if failure.status >= FATAL else "failed"
        return f"at time {self._spec.time(self._steps):g}, {failure}{_quote_log()}"

    def _describe_divergence(self, outputs: Sequence[float]) -> str:
        names = self._spec.output_names
        sizes = [math.inf if math.isnan(value) else abs(value) for value in outputs]
        worst = sizes.index(max(sizes))
        time = self._spec.time(self._steps)
        return f"at time {time:g}, {names[worst]} is {outputs[worst]:g}.{_quote_log()}"


def _quote_log() -> str:
    return f" It logged: {' '.join(recent_log)}" if recent_log else ""
