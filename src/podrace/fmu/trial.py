"""Plays the short episodes of the start-up trial, each in a new process."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any, TypeVar

import numpy as np

from podrace.config.schema import Config
from podrace.core.errors import EnvError
from podrace.envs.curriculum import samplers_at
from podrace.fmu.archive import Archive
from podrace.fmu.check_episodes import EpisodeScript, play_first
from podrace.fmu.folders import InstanceFolder
from podrace.fmu.remote import FmuProcess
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
        self._process = resources.enter_context(closing(FmuProcess(self.folder.work)))
        rng = np.random.default_rng(0)
        script, other_script = (_random_script(config, task, rng) for _ in range(2))
        try:
            self._reference = self.run(play_first, self.spec, script, True)
        except FmuError as error:
            raise EnvError(f"{archive.path} failed in its first episode: {error}") from None
        steps = len(self._reference) - 1
        self.script = script.first_steps(steps)
        self.other_script = other_script.first_steps(steps)

    def new_folder(self) -> InstanceFolder:
        return self._resources.enter_context(closing(InstanceFolder(self._archive)))

    def is_repeatable(self) -> bool:
        return self.compare(play_first, False) is None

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
            return self._process.call(play, spec, self.folder.model, *args)
        except FmuError:
            if timed_out.is_set():
                raise FmuError(
                    f"it hung for layout.start_timeout_s, {self._timeout_s:g} s."
                ) from None
            raise
        finally:
            timer.cancel()


def _random_script(config: Config, task: Task, rng: np.random.Generator) -> EpisodeScript:
    samplers = samplers_at(config, None)
    steps = min(_MAX_STEPS, task.simulation.max_steps or _MAX_STEPS)
    return EpisodeScript(
        parameters={name: sampler.draw(rng) for name, sampler in samplers.items()},
        inputs=[task.actions.random_input_values(rng) for _ in range(steps)],
    )
