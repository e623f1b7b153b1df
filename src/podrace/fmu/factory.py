"""The target `model.fmu`, or `fmu:PATH`."""

import functools
from pathlib import Path

from podrace.config.resolve import ResolvedConfig
from podrace.config.targets import FMU
from podrace.config.validation import validate
from podrace.core.errors import InputError
from podrace.core.solver_failures import SOLVER_FAILED
from podrace.envs.factories.base import EnvFactory, EnvRequest
from podrace.fmu.adapter import FmuEnv
from podrace.fmu.archive import Archive
from podrace.fmu.description import ModelDescription, read_description
from podrace.fmu.folders import check_disk_space, remove_abandoned_folders
from podrace.fmu.options import FmuOptions
from podrace.fmu.run_mode import choose_run_mode
from podrace.fmu.task import Task, make_task

_remove_abandoned_folders_once = functools.cache(remove_abandoned_folders)
_UNUSED_CLOCK = (
    "is an input clock, which podrace never ticks, so what it drives may never run. Export the "
    "model with no clock among its inputs."
)


def read_fmu(resolved: ResolvedConfig) -> tuple[FmuOptions, Archive, ModelDescription]:
    """Read the options and the file, without running any of the FMU's code."""
    config = resolved.config.env
    # Validate the kwargs as they are stored, not as they were written, so that a resumed run
    # reads the same values as a new one.
    options = validate(FmuOptions, config.kwargs, resolved.layers, "env", "kwargs")
    archive = Archive(Path(FMU.without_prefix(config.id)), options.max_unpacked_mb)
    return options, archive, read_description(archive)


class FmuFactory(EnvFactory):
    """Checks once how the FMU must be run, and then makes each env in that way."""

    def __init__(self, resolved: ResolvedConfig) -> None:
        super().__init__(resolved)
        self._options, self._archive, description = read_fmu(resolved)
        self._task = make_task(resolved, self._options, description)
        # A run stores this key, which tells it from the runs that are older than the key.
        kwargs = self.config.kwargs | {"step_by": self._options.step_by}
        self.config = self.config.model_copy(update={"kwargs": kwargs})
        if "end" in (self._options.on_error, self._options.on_discard):
            self.info_keys = (SOLVER_FAILED,)
        step_warning = None
        spec = self._task.simulation
        if (
            self._options.step_by == "control_period"
            and spec.description.variable_step
            and spec.substeps > 1
        ):
            step_warning = _describe_long_steps(self._archive, self._task)
            self._task = self._task.in_one_step()
        remove_abandoned_folders()  # They may be what fills the disk.
        try:
            self.run_mode = choose_run_mode(resolved, self._options, self._archive, self._task)
        except OSError as error:
            raise InputError(f"{self._archive.path} could not be unpacked: {error}.") from None
        if self.run_mode.steps.divides_steps:
            self._task = self._task.in_one_step()
        self.warnings = [("fmu_fallback", warning) for warning in self.run_mode.warnings]
        if step_warning := step_warning or self.run_mode.steps.warning:
            self.warnings.append(("fmu_step", step_warning))
        for variable in description.variables.values():
            if variable.type == "Clock" and variable.causality == "input":
                self.warnings.append(("fmu_clock", f"{variable.name!r} {_UNUSED_CLOCK}"))

    def check_room_for(self, num_envs: int, setting: str) -> None:
        check_disk_space(self._archive, num_envs, setting)

    def make(self, request: EnvRequest) -> FmuEnv:
        if request.render_mode:
            raise InputError("An FMU does not render.")
        _remove_abandoned_folders_once()  # This worker may be replacing one that was killed.
        return FmuEnv(self._archive, self._task, self._options, self.run_mode, request.first_env)

    def close(self) -> None:
        remove_abandoned_folders()


def _describe_long_steps(archive: Archive, task: Task) -> str:
    spec = task.simulation
    return (
        f"{archive.path.name} takes one step of {spec.control_period:g} for each action, and not "
        f"{spec.substeps:,} of {spec.step_size:g}, because env.kwargs.step_by is control_period. A "
        "run that began that way keeps its physics, but many FMUs are wrong after so long a step. "
        "For the short steps, set env.kwargs.step_by=solver_step."
    )
