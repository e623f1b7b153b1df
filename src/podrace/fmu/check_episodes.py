"""The short episodes that check how an FMU resets. Each function is run in a new process."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from podrace.fmu.simulation import Simulation, SimulationSpec

_MIN_STEPS = 5
_ENOUGH_S = 0.1


class EpisodeScript(NamedTuple):
    """An episode's parameters, and the values of the inputs for each of its steps."""

    parameters: dict[str, float]
    inputs: Sequence[Sequence[float]]

    def first_steps(self, count: int) -> "EpisodeScript":
        return self._replace(inputs=self.inputs[:count])


Trace = list[Any]
"""What the model gave at the reset, and after each step. Equal episodes have equal traces."""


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
