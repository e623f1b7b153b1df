"""The short episodes that test an FMU. Each function is run in a new process."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from podrace.fmu.simulation import Simulation, Wiring

_FEWEST_STEPS, _ENOUGH_S = 5, 0.1


class Script(NamedTuple):
    parameters: dict[str, float]
    inputs: Sequence[Sequence[float]]


Trace = list[Any]


def fresh(wiring: Wiring, folder: Path, script: Script, may_cut: bool) -> Trace:
    trace = []
    with closing(Simulation(wiring, folder, reuses=False)) as simulation:
        began = time.monotonic()
        for seen in _play(simulation, script):
            trace.append(seen)
            if may_cut and len(trace) > _FEWEST_STEPS and time.monotonic() > began + _ENOUGH_S:
                break
    return trace


def second(wiring: Wiring, folder: Path, script: Script, other: Script, reuses: bool) -> Trace:
    """Play `script` after another episode."""
    with closing(Simulation(wiring, folder, reuses)) as simulation:
        list(_play(simulation, other))
        return list(_play(simulation, script))


def beside(wiring: Wiring, folders: Sequence[Path], script: Script, other: Script) -> Trace:
    """Play `script` in turns with another instance, which has its own copy of the library."""
    with ExitStack() as stack:
        ours, theirs = (
            stack.enter_context(closing(Simulation(wiring, it, False))) for it in folders
        )
        turns = zip_longest(_play(ours, script), _play(theirs, other))
        return [seen for seen, _ in turns if seen is not None]


def _play(simulation: Simulation, script: Script) -> Iterator[Any]:
    """Values are given as text, in which a NaN equals itself."""
    yield repr(simulation.begin(script.parameters))
    for inputs in script.inputs:
        status, values = simulation.step(inputs)
        yield status, repr(values) if isinstance(values, list) else None
        if status != "running":
            return
