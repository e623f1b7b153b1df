"""Finds, at start-up, the cheapest reset that works and whether instances may share a process.

FMUs often keep state where their reset does not reach, such as in globals or files. So the same
short episode is played in several situations, and compared with its play in a new process.
"""

import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any, NamedTuple, get_args

import numpy as np

from podrace.config.resolve import ResolvedConfig
from podrace.core.errors import EnvError
from podrace.envs.curriculum import samplers_at
from podrace.fmu.archive import Archive
from podrace.fmu.check_episodes import (
    EpisodeScript,
    Trace,
    play_after_another,
    play_beside_another,
    play_first,
)
from podrace.fmu.folders import InstanceFolder
from podrace.fmu.options import FmuOptions, Reset
from podrace.fmu.remote import FmuProcess
from podrace.fmu.simulation import FmuError
from podrace.fmu.task import Task

_MAX_STEPS = 50
_RESET_NAMES = {"reset": "the reset call", "instance": "a new instance", "process": "a new process"}
_OWN_PROCESS = "Each env gets a process of its own."


class RunMode(NamedTuple):
    """How the envs of an FMU are run."""

    reset: Reset
    own_process: bool
    warnings: list[str]
    """Why a cheaper mode was not chosen."""


def choose_run_mode(
    resolved: ResolvedConfig, options: FmuOptions, archive: Archive, task: Task
) -> RunMode:
    """Return the cheapest mode that works. Raise InputError if the options demand a faulty one."""
    with ExitStack() as resources:
        return _ModeChooser(resolved, options, archive, task, resources).choose()


class _ModeChooser:
    def __init__(
        self,
        resolved: ResolvedConfig,
        options: FmuOptions,
        archive: Archive,
        task: Task,
        resources: ExitStack,
    ) -> None:
        self._resolved = resolved
        self._options = options
        self._archive = archive
        self._name = archive.path.name
        self._resources = resources
        spec = task.simulation
        compared = dict.fromkeys([*spec.outputs, *spec.description.numeric_variables("output")])
        self._spec = spec._replace(outputs=tuple(compared))
        self._folder = resources.enter_context(closing(InstanceFolder(archive)))
        self._process = resources.enter_context(closing(FmuProcess(self._folder.work)))
        rng = np.random.default_rng(0)
        self._script = self._random_script(task, rng)
        self._other_script = self._random_script(task, rng)
        self._reference: Trace = []
        self._warnings: list[str] = []

    def choose(self) -> RunMode:
        self._play_reference()
        reset, problem = self._cheapest_reset()
        if problem and not self._is_repeatable():
            return self._mode_without_checks()
        if problem and self._options.reset != "auto":
            raise self._resolved.error(
                "env.kwargs.reset", f"{self._name} does not reset: {problem} Use {reset}, or auto."
            )
        if problem:
            self._warnings.append(
                f"{self._name} does not reset: {problem} Each episode gets {_RESET_NAMES[reset]}."
            )
        return RunMode(reset, self._needs_own_process(reset), self._warnings)

    def _random_script(self, task: Task, rng: np.random.Generator) -> EpisodeScript:
        samplers = samplers_at(self._resolved.config, None)
        steps = min(_MAX_STEPS, self._spec.max_steps or _MAX_STEPS)
        return EpisodeScript(
            parameters={name: sampler.draw(rng) for name, sampler in samplers.items()},
            inputs=[task.actions.random_input_values(rng) for _ in range(steps)],
        )

    def _play_reference(self) -> None:
        """Play the script in a new process, and cut both scripts to the steps that it took."""
        try:
            self._reference = self._run(play_first, self._script, True)
        except FmuError as error:
            raise EnvError(f"{self._archive.path} failed in its first episode: {error}") from None
        steps = len(self._reference) - 1
        self._script = self._script.first_steps(steps)
        self._other_script = self._other_script.first_steps(steps)

    def _cheapest_reset(self) -> tuple[Reset, str | None]:
        """Return the first level that works, and the problem of the level before, if any."""
        levels = get_args(Reset)
        first = 0 if self._options.reset == "auto" else levels.index(self._options.reset)
        problem = None
        for level in levels[first:-1]:
            reuse_instance = level == "reset"
            difference = self._compare(
                play_after_another, self._script, self._other_script, reuse_instance
            )
            if difference is None:
                return level, problem
            problem = f"after {_RESET_NAMES[level]}, {difference}"
        return "process", problem

    def _is_repeatable(self) -> bool:
        return self._compare(play_first, self._script, False) is None

    def _mode_without_checks(self) -> RunMode:
        """Return a cautious mode, for a model whose episodes cannot be compared."""
        options = self._options
        reset = "instance" if options.reset == "auto" else options.reset
        warning = (
            f"{self._name} gives other outputs each time for the same inputs, so its reset cannot "
            f"be checked. Each episode begins with {_RESET_NAMES[reset]}."
        )
        own_process = reset == "process" or options.isolation != "library"
        return RunMode(reset, own_process, [warning])

    def _needs_own_process(self, reset: Reset) -> bool:
        isolation = self._options.isolation
        if isolation == "library" and reset == "process":
            raise self._resolved.error(
                "env.kwargs.isolation", "a new process for each episode needs isolation: process."
            )
        if reset == "process" or isolation == "process":
            return True
        if isolation == "auto" and self._spec.description.once_per_process:
            return True
        if isolation == "auto" and any(self._folder.work.iterdir()):
            self._warnings.append(f"{self._name} writes files where it runs. {_OWN_PROCESS}")
            return True
        other = self._resources.enter_context(closing(InstanceFolder(self._archive)))
        difference = self._compare(
            play_beside_another, self._script, other.model, self._other_script
        )
        if difference is None:
            return False
        problem = f"{self._name} cannot share a process: beside another instance, {difference}"
        if isolation == "library":
            raise self._resolved.error("env.kwargs.isolation", f"{problem} Use process, or auto.")
        self._warnings.append(f"{problem} {_OWN_PROCESS}")
        return True

    def _compare(self, play: Callable[..., Trace], *args: Any) -> str | None:
        """Return how an episode differs from the reference, or None if it is the same."""
        try:
            return None if self._run(play, *args) == self._reference else "its outputs differ."
        except FmuError as error:
            return str(error)

    def _run(self, play: Callable[..., Trace], *args: Any) -> Trace:
        """Call `play(spec, folder, *args)` in a new process, which is killed if it hangs."""
        timeout_s = self._resolved.config.layout.start_timeout_s
        timed_out = threading.Event()

        def kill() -> None:
            timed_out.set()
            self._process.kill()

        timer = threading.Timer(timeout_s, kill)
        timer.start()
        try:
            self._process.renew()
            return self._process.call(play, self._spec, self._folder.model, *args)
        except FmuError:
            if timed_out.is_set():
                raise FmuError(f"it hung for layout.start_timeout_s, {timeout_s:g} s.") from None
            raise
        finally:
            timer.cancel()
