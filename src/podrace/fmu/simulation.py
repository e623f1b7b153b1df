"""Runs episodes of one FMU: the reset, the start values, the clock, and each status's meaning."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fmpy.fmi1 import FMICallException

from podrace.core.errors import EnvError
from podrace.fmu.description import ModelDescription, Variable
from podrace.fmu.instance import DISCARD, FATAL, FmuInstance, VariableAccessor

_FLOAT32_LIMIT = 3e38
"""Observations are single precision."""


class FmuError(EnvError):
    """The model failed, so its env must be made again."""


class SimulationSpec(NamedTuple):
    """Everything that a process needs to run the model."""

    description: ModelDescription
    inputs: tuple[Variable, ...]
    """The variables that are set before each step: first the agent's, and then the signals'."""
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
    traced: tuple[Variable, ...] = ()
    """The variables that `sample` reads."""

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
            self._instance = _instance_class(spec.description)(spec.description, folder)
        except Exception as error:
            raise FmuError(f"its library does not load: {error}") from None
        self._inputs = VariableAccessor(self._instance, spec.inputs, "Set")
        self._outputs = VariableAccessor(self._instance, spec.outputs, "Get")
        self._traced = VariableAccessor(self._instance, spec.traced, "Get")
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
        try:
            self._reset_instance()
            by_phase = _by_phase(variables, start_values)
            if "configuration" in by_phase:
                self._instance.fmu.enterConfigurationMode()
                self._set_start_values(by_phase["configuration"])
                self._instance.fmu.exitConfigurationMode()
            self._set_start_values(by_phase.get("instantiated", {}))
            self._instance.enter_initialization(spec.stop_time)
            self._set_start_values(by_phase.get("initialization", {}))
            self._instance.exit_initialization()
            self._state = "running"
            return self._outputs.read()
        except FMICallException as failure:
            raise FmuError(self._record_failure(failure)) from None

    def step(
        self, inputs: Sequence[float], later_signals: Sequence[Sequence[float]] = ()
    ) -> StepResult:
        """`later_signals` replace the last of the `inputs`, for each substep after the first."""
        spec = self._spec
        do_step = self._instance.do_step
        try:
            self._instance.set_inputs(self._inputs, inputs)
            for substep in range(spec.substeps):
                if substep and later_signals:
                    signals = later_signals[substep - 1]
                    if (changed := [*inputs[: -len(signals)], *signals]) != inputs:
                        inputs = changed
                        self._instance.set_inputs(self._inputs, inputs)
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

    def sample(self) -> list[float]:
        """Read the variables of a trace. Unlike the outputs, they may have any value."""
        try:
            return self._traced.read()
        except FMICallException as failure:
            raise FmuError(f"it could not be traced: {self._record_failure(failure)}") from None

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
            raise FmuError("it could not be instantiated.") from None

    def _terminate(self) -> None:
        """End the episode. The standard forbids this call on an instance that has failed."""
        if self._state == "running":
            try:
                self._instance.fmu.terminate()
            except FMICallException as failure:
                self._record_failure(failure)

    def _set_start_values(self, start_values: Mapping[Variable, list[Any]]) -> None:
        values = [value for elements in start_values.values() for value in elements]
        VariableAccessor(self._instance, list(start_values), "Set").write(values)

    def _record_failure(self, failure: FMICallException) -> str:
        """Update the state, and return a description of the failure."""
        self._state = "fatal" if failure.status >= FATAL else "failed"
        return f"at time {self._spec.time(self._steps):g}, {failure}"

    def _describe_divergence(self, outputs: Sequence[float]) -> str:
        names = self._spec.output_names
        sizes = [math.inf if math.isnan(value) else abs(value) for value in outputs]
        worst = sizes.index(max(sizes))
        time = self._spec.time(self._steps)
        return f"at time {time:g}, {names[worst]} is {outputs[worst]:g}."


def _instance_class(description: ModelDescription) -> type[FmuInstance]:
    """CVODE is loaded only if it is needed, because FMPy does not have it for every platform."""
    if not description.exchange:
        return FmuInstance
    try:
        from podrace.fmu.model_exchange import ModelExchangeInstance
    except OSError as error:
        raise OSError(
            f"model exchange needs FMPy's CVODE ({error}). Export it for co-simulation."
        ) from None
    return ModelExchangeInstance


def _by_phase(
    variables: Mapping[str, Variable], start_values: Mapping[str, list[Any]]
) -> dict[str, dict[Variable, list[Any]]]:
    """Sort start values by the phase in which FMI takes them. An element follows its array."""
    phases = {"structuralParameter": "configuration", "input": "initialization"}
    by_phase: dict[str, dict[Variable, list[Any]]] = {}
    for name in sorted(start_values, key=lambda name: variables[name].element is not None):
        phase = phases.get(variables[name].causality, "instantiated")
        by_phase.setdefault(phase, {})[variables[name]] = start_values[name]
    return by_phase
