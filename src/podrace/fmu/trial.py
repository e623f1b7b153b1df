"""Finds, at start-up, the cheapest reset that resets and whether instances may share a process."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any, NamedTuple, get_args

import numpy as np

from podrace.config.resolve import ResolvedConfig
from podrace.core.errors import EnvError
from podrace.envs.curriculum import samplers_at
from podrace.fmu import trial_episodes
from podrace.fmu.archive import Archive
from podrace.fmu.folders import Folder
from podrace.fmu.options import FmuOptions, Reset
from podrace.fmu.remote import Host
from podrace.fmu.simulation import FmuError
from podrace.fmu.task import Task
from podrace.fmu.trial_episodes import Script, Trace

_STEPS = 50
_MEANS = {"reset": "the reset call", "instance": "a new instance", "process": "a new process"}
_APART = "Each env gets a process of its own."


class Verdict(NamedTuple):
    reset: Reset
    own_process: bool
    findings: list[str]


def try_out(resolved: ResolvedConfig, options: FmuOptions, archive: Archive, task: Task) -> Verdict:
    with ExitStack() as stack:
        return _Trial(resolved, options, archive, task, stack).verdict()


class _Trial:
    """Everything is held against the first episode of a new process."""

    def __init__(
        self,
        resolved: ResolvedConfig,
        options: FmuOptions,
        archive: Archive,
        task: Task,
        stack: ExitStack,
    ) -> None:
        self._resolved, self._options, self._archive, self._stack = (
            resolved,
            options,
            archive,
            stack,
        )
        wiring, rng = task.wiring, np.random.default_rng(0)
        watched = dict.fromkeys([*wiring.reads, *wiring.description.having("output")])
        self._wiring = wiring._replace(reads=tuple(watched))
        self._folder = stack.enter_context(closing(Folder(archive)))
        self._host = stack.enter_context(closing(Host(self._folder.work)))
        samplers, steps = samplers_at(resolved.config, None), min(_STEPS, wiring.steps or _STEPS)
        self._script, self._other = (
            Script(
                {name: sampler.draw(rng) for name, sampler in samplers.items()},
                [task.controls.sample(rng) for _ in range(steps)],
            )
            for _ in range(2)
        )

    def verdict(self) -> Verdict:
        options, name = self._options, self._archive.path.name
        try:
            self._truth = self._run(trial_episodes.fresh, self._folder.model, self._script, True)
        except FmuError as error:
            raise EnvError(f"{self._archive.path} failed in its first episode: {error}") from None
        if len(self._truth) <= len(self._script.inputs):
            self._script, self._other = (
                it._replace(inputs=it.inputs[: len(self._truth) - 1])
                for it in (self._script, self._other)
            )
        reset, fault = self._cheapest_reset()
        findings = []
        if fault and self._fault(trial_episodes.fresh, self._folder.model, self._script, False):
            reset = "instance" if options.reset == "auto" else options.reset
            apart = reset == "process" or options.isolation != "library"
            finding = (
                f"{name} gives other outputs each time for the same inputs, so its reset cannot be "
                f"checked. Each episode begins with {_MEANS[reset]}."
            )
            return Verdict(reset, apart, [finding])
        if fault and options.reset != "auto":
            raise self._resolved.error(
                "env.kwargs.reset", f"{name} does not reset: {fault} Use {reset}, or auto."
            )
        if fault:
            findings.append(f"{name} does not reset: {fault} Each episode gets {_MEANS[reset]}.")
        if options.isolation == "library" and reset == "process":
            raise self._resolved.error(
                "env.kwargs.isolation", "a new process for each episode needs isolation: process."
            )
        declared = self._wiring.description.once_per_process and options.isolation == "auto"
        if declared or reset == "process" or options.isolation == "process":
            return Verdict(reset, True, findings)
        if options.isolation == "auto" and any(self._folder.work.iterdir()):
            return Verdict(reset, True, [*findings, f"{name} writes files where it runs. {_APART}"])
        folders = (
            self._folder.model,
            self._stack.enter_context(closing(Folder(self._archive))).model,
        )
        if fault := self._fault(trial_episodes.beside, folders, self._script, self._other):
            problem = f"{name} cannot share a process: beside another instance, {fault}"
            if options.isolation == "library":
                raise self._resolved.error(
                    "env.kwargs.isolation", f"{problem} Use process, or auto."
                )
            findings.append(f"{problem} {_APART}")
        return Verdict(reset, fault is not None, findings)

    def _cheapest_reset(self) -> tuple[Reset, str | None]:
        """Return it, and what is wrong with the level below it, if that was tried."""
        levels, asked, below = get_args(Reset), self._options.reset, None
        for level in levels[0 if asked == "auto" else levels.index(asked) : -1]:
            scripts = self._script, self._other
            fault = self._fault(
                trial_episodes.second, self._folder.model, *scripts, level == "reset"
            )
            if fault is None:
                return level, below
            below = f"after {_MEANS[level]}, {fault}"
        return "process", below

    def _fault(self, play: Callable[..., Trace], *args: Any) -> str | None:
        try:
            return None if self._run(play, *args) == self._truth else "its outputs differ."
        except FmuError as error:
            return str(error)

    def _run(self, play: Callable[..., Trace], *args: Any) -> Trace:
        limit_s, late = self._resolved.config.layout.start_timeout_s, threading.Event()

        def give_up() -> None:
            late.set()
            self._host.kill()

        timer = threading.Timer(limit_s, give_up)
        timer.start()
        try:
            self._host.renew()
            return self._host.call(play, self._wiring, *args)
        except FmuError:
            if late.is_set():
                raise FmuError(f"it hung for layout.start_timeout_s, {limit_s:g} s.") from None
            raise
        finally:
            timer.cancel()
