"""Plays the short episodes of the start-up trial, each in a new process."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any, TypeVar

import numpy as np

from podrace.config.schema import Config
from podrace.core.errors import EnvError
from podrace.envs.curriculum import samplers_at
from podrace.fmu.archive import Archive
from podrace.fmu.check_episodes import EpisodeScript, play_first, play_with_log
from podrace.fmu.description import Variable
from podrace.fmu.folders import InstanceFolder
from podrace.fmu.printing import FmuLog
from podrace.fmu.remote import FmuProcess
from podrace.fmu.signals import EpisodeSignals
from podrace.fmu.simulation import FmuError, SimulationSpec
from podrace.fmu.task import Task

_Result = TypeVar("_Result")
_MAX_STEPS = 50


class Trial:
    """Two random scripts, and the outputs that the first gives in a new process."""

    def __init__(self, config: Config, archive: Archive, task: Task, resources: ExitStack) -> None:
        """`resources` closes the process, and removes the copies of the FMU."""
        self._archive = archive
        self._resources = resources
        self._timeout_s = config.layout.start_timeout_s
        self.name = archive.path.name
        spec = task.simulation
        compared = dict.fromkeys([*spec.outputs, *spec.description.numeric_variables("output")])
        self.spec = spec._replace(outputs=tuple(compared))
        self.folder = self.new_folder()
        self._log = resources.enter_context(closing(FmuLog(self.folder.log)))
        self._process = resources.enter_context(closing(FmuProcess(self.folder.work, self._log)))
        rng = np.random.default_rng(0)
        script, other_script = (_random_script(config, task, rng) for _ in range(2))
        try:
            self._reference = self.run(play_first, self.spec, script, True)
        except FmuError as error:
            raise EnvError(f"{archive.path} failed in its first episode: {error}") from None
        self._prints = self._log.has_grown
        steps = len(self._reference) - 1
        self.script = script.first_steps(steps)
        self.other_script = other_script.first_steps(steps)

    def new_folder(self) -> InstanceFolder:
        return self._resources.enter_context(closing(InstanceFolder(self._archive)))

    def is_repeatable(self) -> bool:
        return self.compare(play_first, False) is None

    def prints_past_its_log(self) -> bool:
        """Return whether it prints in a way that only a process of its own can send to the log."""
        if not self._prints:
            return False
        with suppress(FmuError):
            self.run(play_with_log, self.spec, self.script, self.folder.log.with_name("caught.log"))
        return self._log.has_grown

    def compare(self, play: Callable[..., Any], *args: Any) -> str | None:
        """Return how a play of the script differs from the first, or None if it is the same."""
        try:
            trace = self.run(play, self.spec, self.script, *args)
        except FmuError as error:
            return str(error)
        return None if trace == self._reference else "its outputs differ."

    def run(self, play: Callable[..., _Result], spec: SimulationSpec, *args: Any) -> _Result:
        """Call `play(spec, folder, *args)` in a new process, which is killed if it hangs."""
        timed_out = threading.Event()

        def kill() -> None:
            timed_out.set()
            self._process.kill()

        timer = threading.Timer(self._timeout_s, kill)
        timer.start()
        try:
            self._process.renew()
            self._log.mark()
            return self._process.call(play, spec, self.folder.model, *args)
        except FmuError as error:
            hung = f"it hung for layout.start_timeout_s, {self._timeout_s:g} s."
            raise FmuError(f"{hung if timed_out.is_set() else error}{self._log.quote()}") from None
        finally:
            timer.cancel()


def _random_script(config: Config, task: Task, rng: np.random.Generator) -> EpisodeScript:
    """Each signal is held for a control period, so that it is the same for steps of any length."""
    spec = task.simulation
    parameters = {name: sampler.draw(rng) for name, sampler in samplers_at(config, None).items()}
    signals = EpisodeSignals(task.signals, rng)
    steps = min(_MAX_STEPS, spec.max_steps or _MAX_STEPS)
    driven = [signals.for_model(signals.at(spec.time(step))) for step in range(steps)]
    inputs = [
        value
        for variable in task.actions.variables
        for value in _first_values(variable, spec, parameters)
    ]
    rows = []
    for signal_values in driven:
        inputs = task.actions.random_input_values(rng, inputs)
        rows.append([*inputs, *signal_values.values()])
    return EpisodeScript(parameters | driven[0], rows)


def _first_values(
    variable: Variable, spec: SimulationSpec, parameters: dict[str, float]
) -> list[float]:
    """Return about where an input's increments start from, without running the model."""
    if variable.name in parameters:
        return [parameters[variable.name]] * variable.size
    declared = 0.0
    with suppress(ValueError, IndexError):
        declared = float((variable.start or "").split()[0])
    return spec.start_values.get(variable.name, [declared] * variable.size)
