"""The short episodes of the start-up trial. Each function is run in a new process."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from podrace.fmu.printing import FmuLog
from podrace.fmu.simulation import Simulation, SimulationSpec

_MIN_STEPS = 5
_ENOUGH_S = 0.1
_ENOUGH_TO_RECORD_S = 2.0


class EpisodeScript(NamedTuple):
    """An episode's parameters, and the values of the inputs for each of its steps."""

    parameters: dict[str, float]
    inputs: Sequence[Sequence[float]]

    def first_steps(self, count: int) -> "EpisodeScript":
        return self._replace(inputs=self.inputs[:count])


Trace = list[Any]
"""What the model gave at the reset, and after each step. Equal episodes have equal traces."""


class Outputs(NamedTuple):
    """The outputs at the reset and after each step, and whether the step after those failed."""

    rows: list[list[float]]
    failed: bool = False

    def equals(self, other: "Outputs") -> bool:
        """Return whether the two are exactly the same, as far as both were played."""
        if self.failed or other.failed:
            return self == other
        count = min(len(self.rows), len(other.rows))
        return self.rows[:count] == other.rows[:count]


def record_outputs(spec: SimulationSpec, folder: Path, script: EpisodeScript) -> Outputs:
    """Play `script` on a new instance. A slow model plays only its start."""
    with closing(Simulation(spec, folder, reuse_instance=False)) as simulation:
        # An output may be NaN until the first step has computed it.
        first = simulation.begin(script.parameters)
        rows = [[value if math.isfinite(value) else 0.0 for value in first]]
        deadline = time.monotonic() + _ENOUGH_TO_RECORD_S
        for inputs in script.inputs:
            status, outputs = simulation.step(inputs)
            if status in ("discard", "error"):
                return Outputs(rows, failed=True)
            rows.append(outputs)
            if status == "stopped" or time.monotonic() > deadline:
                break
    return Outputs(rows)


def play_first(
    spec: SimulationSpec, folder: Path, script: EpisodeScript, may_stop_early: bool
) -> Trace:
    """Play `script` on a new instance. With `may_stop_early`, a slow model plays only its start."""
    trace = []
    with closing(Simulation(spec, folder, reuse_instance=False)) as simulation:
        deadline = time.monotonic() + _ENOUGH_S
        for entry in _play(simulation, script):
            trace.append(entry)
            if may_stop_early and len(trace) > _MIN_STEPS and time.monotonic() > deadline:
                break
    return trace


def play_with_log(spec: SimulationSpec, folder: Path, script: EpisodeScript, file: Path) -> None:
    """Play `script` with a log, as an env does that has no process of its own."""
    simulation = Simulation(spec, folder, reuse_instance=False)
    with closing(FmuLog(file)) as log, log, closing(simulation):
        list(_play(simulation, script))


def play_after_another(
    spec: SimulationSpec,
    folder: Path,
    script: EpisodeScript,
    other_script: EpisodeScript,
    reuse_instance: bool,
) -> Trace:
    with closing(Simulation(spec, folder, reuse_instance)) as simulation:
        list(_play(simulation, other_script))
        return list(_play(simulation, script))


def play_beside_another(
    spec: SimulationSpec,
    folder: Path,
    script: EpisodeScript,
    other_folder: Path,
    other_script: EpisodeScript,
) -> Trace:
    """Play `script` in turns with another instance, which has its own copy of the library."""
    with (
        closing(Simulation(spec, folder, reuse_instance=False)) as simulation,
        closing(Simulation(spec, other_folder, reuse_instance=False)) as other,
    ):
        turns = zip_longest(_play(simulation, script), _play(other, other_script))
        return [entry for entry, _ in turns if entry is not None]


def _play(simulation: Simulation, script: EpisodeScript) -> Iterator[Any]:
    """Yield the outputs as text, because there a NaN equals itself."""
    yield repr(simulation.begin(script.parameters))
    for inputs in script.inputs:
        status, outputs = simulation.step(inputs)
        yield status, repr(outputs) if isinstance(outputs, list) else None
        if status != "running":
            return
