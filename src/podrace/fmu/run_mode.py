"""Finds, at start-up, the cheapest reset that works and whether instances may share a process.

FMUs often keep state where their reset does not reach, such as in globals or files. So the same
short episode is played in several situations, and compared with its play in a new process.
"""

from contextlib import ExitStack
from typing import NamedTuple, get_args

from podrace.config.resolve import ResolvedConfig
from podrace.fmu.archive import Archive
from podrace.fmu.check_episodes import play_after_another, play_beside_another
from podrace.fmu.options import FmuOptions, Reset
from podrace.fmu.step_check import StepFindings, check_steps
from podrace.fmu.task import Task
from podrace.fmu.trial import Trial

_RESET_NAMES = {"reset": "the reset call", "instance": "a new instance", "process": "a new process"}
_OWN_PROCESS = "Each env gets a process of its own."


class RunMode(NamedTuple):
    """How the envs of an FMU are run."""

    reset: Reset
    own_process: bool
    warnings: list[str]
    """Why a cheaper mode was not chosen."""
    steps: StepFindings = StepFindings()


def choose_run_mode(
    resolved: ResolvedConfig, options: FmuOptions, archive: Archive, task: Task
) -> RunMode:
    """Return the cheapest mode that works. Raise InputError if the options demand a faulty one."""
    with ExitStack() as resources:
        trial = Trial(resolved.config, archive, task, resources)
        mode = _ModeChooser(resolved, options, trial).choose()
        return mode._replace(steps=check_steps(trial, options))


class _ModeChooser:
    def __init__(self, resolved: ResolvedConfig, options: FmuOptions, trial: Trial) -> None:
        self._resolved = resolved
        self._options = options
        self._trial = trial
        self._name = trial.name
        self._warnings: list[str] = []

    def choose(self) -> RunMode:
        reset, problem = self._cheapest_reset()
        if problem and not self._trial.is_repeatable():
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

    def _cheapest_reset(self) -> tuple[Reset, str | None]:
        """Return the first level that works, and the problem of the level before, if any."""
        levels = get_args(Reset)
        first = 0 if self._options.reset == "auto" else levels.index(self._options.reset)
        problem = None
        for level in levels[first:-1]:
            reuse_instance = level == "reset"
            difference = self._trial.compare(
                play_after_another, self._trial.other_script, reuse_instance
            )
            if difference is None:
                return level, problem
            problem = f"after {_RESET_NAMES[level]}, {difference}"
        return "process", problem

    def _mode_without_checks(self) -> RunMode:
        """Return a cautious mode, for a model whose episodes cannot be compared."""
        options = self._options
        reset = "instance" if options.reset == "auto" else options.reset
        warning = (
            f"{self._name} gives other outputs each time for the same inputs, so its reset and "
            f"its steps cannot be checked. Each episode begins with {_RESET_NAMES[reset]}."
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
        if isolation == "auto" and self._trial.spec.description.once_per_process:
            return True
        if isolation == "auto" and any(self._trial.folder.work.iterdir()):
            self._warnings.append(f"{self._name} writes files where it runs. {_OWN_PROCESS}")
            return True
        if isolation == "auto" and self._trial.prints_past_its_log():
            self._warnings.append(f"{self._name} prints straight to the terminal. {_OWN_PROCESS}")
            return True
        other = self._trial.new_folder()
        difference = self._trial.compare(play_beside_another, other.model, self._trial.other_script)
        if difference is None:
            return False
        problem = f"{self._name} cannot share a process: beside another instance, {difference}"
        if isolation == "library":
            raise self._resolved.error("env.kwargs.isolation", f"{problem} Use process, or auto.")
        self._warnings.append(f"{problem} {_OWN_PROCESS}")
        return True
