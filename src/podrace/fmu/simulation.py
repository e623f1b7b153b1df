"""Episodes of one FMU: the reset, the start values, the clock, and what a status means."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fmpy.fmi1 import FMICallException

from podrace.fmu.description import Description, Variable
from podrace.fmu.instance import DISCARD, FATAL, Instance, Port, complaints

_LARGEST = 3e38
"""Observations are single precision."""


class FmuError(Exception):
    """The model failed, so its env must be made again."""


class Wiring(NamedTuple):
    """All that a process needs to run the model."""

    description: Description
    inputs: tuple[Variable, ...]
    reads: tuple[Variable, ...]
    start: dict[str, list[Any]]
    """Each variable's elements."""
    step_size: float
    substeps: int
    """Calls of `step_size` in a control period."""
    steps: int | None
    """Control periods in an episode."""

    def time(self, steps: int, substeps: int = 0) -> float:
        return self.description.start_time + (steps * self.substeps + substeps) * self.step_size


Status = Literal["running", "stopped", "discard", "error"]
Result = tuple[Status, Any]
"""With the values that were read, or after a failure its description."""


class Simulation:
    def __init__(self, wiring: Wiring, folder: Path, reuses: bool) -> None:
        """`reuses` is whether an episode begins with the reset call, or with a new instance."""
        self._wiring, self._reuses = wiring, reuses
        try:
            self._instance = Instance(wiring.description, folder)
        except Exception as error:
            raise FmuError(f"its library does not load: {error}") from None
        self._inputs = Port(self._instance, wiring.inputs, "Set")
        self._reads = Port(self._instance, wiring.reads, "Get")
        self._state: Literal["none", "live", "failed", "fatal"] = "none"
        self._steps = 0

    def begin(self, parameters: Mapping[str, float]) -> list[float]:
        """A reset also undoes the start values, so they are set for every episode."""
        wiring, instance = self._wiring, self._instance
        variables = wiring.description.variables
        start = wiring.start | {
            name: [it] * variables[name].size for name, it in parameters.items()
        }
        # The last step's end may round to just past the time that is worked out for it.
        steps, last = wiring.steps, wiring.substeps - 1
        stop = steps and max(wiring.time(steps), wiring.time(steps - 1, last) + wiring.step_size)
        self._steps = 0
        if self._state == "fatal":
            raise FmuError("it had a fatal error, and cannot be used again.")
        complaints.clear()
        try:
            self._renew()
            self._set(start, inputs=False)
            instance.enter_initialization(stop)
            self._set(start, inputs=True)
            instance.fmu.exitInitializationMode()
            self._state = "live"
            return self._reads.read()
        except FMICallException as failure:
            raise FmuError(self._failed(failure)) from None

    def step(self, inputs: Sequence[float]) -> Result:
        wiring, advance = self._wiring, self._instance.advance
        try:
            self._inputs.write(inputs)
            for substep in range(wiring.substeps):
                if stopped := advance(wiring.time(self._steps, substep), wiring.step_size):
                    break
            values = self._reads.read()
        except FMICallException as failure:
            problem = self._failed(failure)
            if self._state == "fatal":
                raise FmuError(problem) from None
            return "discard" if failure.status == DISCARD else "error", problem
        self._steps += 1
        if not sum(map(abs, values)) < _LARGEST:
            return "error", self._diverged(values)
        return "stopped" if stopped else "running", values

    def close(self) -> None:
        self._terminate()
        if self._state != "fatal":  # After which the standard allows no call at all.
            self._instance.free()
            self._instance.fmu.freeLibrary()
            self._state = "fatal"

    def _renew(self) -> None:
        reusable = self._terminate() and self._reuses
        if self._state == "fatal":
            raise FmuError("it had a fatal error as it ended an episode.")
        self._state = "failed"
        if reusable:
            self._instance.fmu.reset()
            return
        self._instance.free()
        try:
            self._instance.instantiate()
        except Exception:
            raise FmuError(f"it could not be instantiated.{_logged()}") from None

    def _terminate(self) -> bool:
        """Return whether the instance is sound. One that has failed may not be terminated."""
        if self._state == "live":
            try:
                self._instance.fmu.terminate()
            except FMICallException as failure:
                self._failed(failure)
        return self._state == "live"

    def _set(self, start: Mapping[str, list[Any]], *, inputs: bool) -> None:
        """FMI 2 takes inputs only once initialisation has begun."""
        variables = (self._wiring.description.variables[name] for name in start)
        chosen = [it for it in variables if (it.causality == "input") == inputs]
        Port(self._instance, chosen, "Set").write([v for it in chosen for v in start[it.name]])

    def _failed(self, failure: FMICallException) -> str:
        self._state = "fatal" if failure.status >= FATAL else "failed"
        return f"at time {self._wiring.time(self._steps):g}, {failure}{_logged()}"

    def _diverged(self, values: Sequence[float]) -> str:
        names = (it.name for it in self._wiring.reads for _ in range(it.size))
        pairs = zip(names, values, strict=True)
        name, value = max(pairs, key=lambda it: abs(it[1]) if it[1] == it[1] else float("inf"))
        return f"at time {self._wiring.time(self._steps):g}, {name} is {value:g}.{_logged()}"


def _logged() -> str:
    return f" It logged: {' '.join(complaints)}" if complaints else ""
