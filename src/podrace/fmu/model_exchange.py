"""An FMU that has no solver of its own. CVODE integrates it from one event to the next."""

import math
from collections.abc import Sequence
from pathlib import Path

from podrace.fmu.cvode import Cvode
from podrace.fmu.description import ModelDescription
from podrace.fmu.instance import FmuInstance, SolverFailure, VariableAccessor

_DEFAULT_TOLERANCE = 1e-6
_MAX_EVENTS = 10_000
"""More events in one step, or more iterations in one event, count as a failure."""
_SAME_TIME = 1e-13
"""Times are the same if they differ by less than this share."""


class ModelExchangeInstance(FmuInstance):
    """Takes steps as a co-simulation FMU does. Between calls it is in continuous-time mode."""

    def __init__(self, description: ModelDescription, folder: Path) -> None:
        super().__init__(description, folder)
        self._solver: Cvode | None = None
        """It serves every episode, because FMPy never frees most of a solver's memory."""
        self._time = description.start_time
        self._next_event_time = math.inf
        self._wants_to_stop = False
        self._inputs: Sequence[float] | None = None

    def exit_initialization(self) -> None:
        description, fmu = self._description, self.fmu
        sizes = description.states, description.event_indicators
        if self.fmi_version == 3:  # Structural parameters may have changed them.
            sizes = fmu.getNumberOfContinuousStates(), fmu.getNumberOfEventIndicators()
        self._time = description.start_time
        self._wants_to_stop = False
        self._inputs = None
        if self._solver and self._solver.sizes != sizes:
            self._solver = None
        fmu.exitInitializationMode()
        self._finish_event()
        if self._solver is None:
            tolerance = description.tolerance or _DEFAULT_TOLERANCE
            self._solver = Cvode(fmu, sizes, self._time, tolerance)

    def set_inputs(self, accessor: VariableAccessor, values: Sequence[float]) -> None:
        """A change is an event, because a discrete input or a parameter may change only in one."""
        if values != self._inputs and not self._wants_to_stop:
            self._inputs = values
            self.fmu.enterEventMode()
            accessor.write(values)
            self._finish_event()

    def do_step(self, time: float, step_size: float) -> bool:
        end = time + step_size
        for _ in range(_MAX_EVENTS):
            if self._wants_to_stop or _has_reached(self._time, end):
                return self._wants_to_stop
            self._advance(min(end, self._next_event_time))
        raise SolverFailure(
            f"the model chatters: it had {_MAX_EVENTS:,} events in one step, up to time "
            f"{self._time:g}."
        )

    def _advance(self, end: float) -> None:
        """Go up to `end` or an earlier state event, and handle any event that is there."""
        assert self._solver is not None
        is_event = False
        if not _has_reached(self._time, end):
            self._time, is_event = self._solver.advance(self._time, end)
        if _has_reached(self._time, self._next_event_time):
            self._time, is_event = max(self._time, self._next_event_time), True
        self.fmu.setTime(self._time)
        is_step_event, self._wants_to_stop = self.fmu.completedIntegratorStep()
        if (is_event or is_step_event) and not self._wants_to_stop:
            self.fmu.enterEventMode()
            self._finish_event()

    def _finish_event(self) -> None:
        """Update the discrete states until they settle, and leave event mode."""
        fmu = self.fmu
        update = fmu.newDiscreteStates if self.fmi_version == 2 else fmu.updateDiscreteStates
        for _ in range(_MAX_EVENTS):
            again, self._wants_to_stop, *_, has_next_event, next_event_time = update()
            if self._wants_to_stop:
                return
            if not again:
                break
        else:
            raise SolverFailure(f"the event at time {self._time:g} never settles.")
        self._next_event_time = next_event_time if has_next_event else math.inf
        fmu.enterContinuousTimeMode()
        if self._solver:
            self._solver.restart(self._time)


def _has_reached(time: float, other: float) -> bool:
    return time >= other or math.isclose(time, other, rel_tol=_SAME_TIME)
