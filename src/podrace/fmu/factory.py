"""The target `model.fmu`, or `fmu:PATH`."""

import contextlib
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
from podrace.fmu.interface import describe_interface
from podrace.fmu.options import FmuOptions
from podrace.fmu.run_mode import choose_run_mode
from podrace.fmu.signals import describe_short_file
from podrace.fmu.task import Task, make_task
from podrace.fmu.tracing import FmuRecorder
from podrace.runs.interface import write_interface

_remove_abandoned_folders_once = functools.cache(remove_abandoned_folders)
_LOGS = "fmu_logs"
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
    return options, archive, read_description(archive, options.interface)


class FmuFactory(EnvFactory):
    """Checks once how the FMU must be run, and then makes each env in that way."""

    def __init__(self, resolved: ResolvedConfig) -> None:
        super().__init__(resolved)
        self._options, self._archive, description = read_fmu(resolved)
        self._task = make_task(resolved, self._options, description)
        self._recorder: FmuRecorder | None = None
        self._log_folder = _make_log_folder(resolved, self._options)
        # A run stores this key, which tells it from the runs that are older than the key.
        kwargs = self.config.kwargs | {"step_by": self._options.step_by}
        self.config = self.config.model_copy(update={"kwargs": kwargs})
        if "end" in (self._options.on_error, self._options.on_discard):
            self.info_keys = (SOLVER_FAILED,)
        step_warning = None
        spec = self._task.simulation
        self.episode_limit = spec.max_steps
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
        # A signal changes between the solver's steps, so those cannot be left to the FMU.
        has_signals = any(signal.variable for signal in self._task.signals)
        if self.run_mode.steps.divides_steps and not has_signals:
            self._task = self._task.in_one_step()
        self.warnings = [("fmu_fallback", warning) for warning in self.run_mode.warnings]
        if step_warning := step_warning or self.run_mode.steps.warning:
            self.warnings.append(("fmu_step", step_warning))
        for signal in self._task.signals:
            if warning := describe_short_file(signal, description.start_time, spec.stop_time):
                self.warnings.append(("fmu_signal", warning))
        for variable in description.variables.values():
            if variable.type == "Clock" and variable.causality == "input":
                self.warnings.append(("fmu_clock", f"{variable.name!r} {_UNUSED_CLOCK}"))

    def check_room_for(self, num_envs: int, setting: str) -> None:
        check_disk_space(self._archive, num_envs, setting)

    def begin_run(self, run: Path) -> None:
        interface = describe_interface(self._archive.path.name, self._task)
        write_interface(run, interface, wrappers=len(self.config.wrappers))
        if self._log_folder is None:
            self._log_folder = run / _LOGS
            with contextlib.suppress(OSError):
                self._log_folder.mkdir(exist_ok=True)

    def record_variables(self) -> FmuRecorder:
        model = read_description(self._archive, self._options.interface)
        sizes = {
            name: int(values[0])
            for name, values in self._task.simulation.start_values.items()
            if name in model.dimension_names
        }
        self._recorder = FmuRecorder(self._task, model.resized(sizes))
        return self._recorder

    def make(self, request: EnvRequest) -> FmuEnv:
        if request.render_mode:
            raise InputError("An FMU does not render.")
        _remove_abandoned_folders_once()  # This worker may be replacing one that was killed.
        log_name = f"{'eval' if request.for_evaluation else 'env'}-{request.first_env}.log"
        return FmuEnv(
            self._archive,
            self._task,
            self._options,
            self.run_mode,
            request.first_env,
            log_file=self._log_folder and self._log_folder / log_name,
            recorder=self._recorder,
        )

    def close(self) -> None:
        remove_abandoned_folders()


def _make_log_folder(resolved: ResolvedConfig, options: FmuOptions) -> Path | None:
    if options.log_folder is None:
        return None
    folder = Path(options.log_folder).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise resolved.error(
            "env.kwargs.log_folder", f"{folder} cannot be created: {error.strerror}."
        ) from None
    return folder


def _describe_long_steps(archive: Archive, task: Task) -> str:
    spec = task.simulation
    return (
        f"{archive.path.name} takes one step of {spec.control_period:g} for each action, and not "
        f"{spec.substeps:,} of {spec.step_size:g}, because env.kwargs.step_by is control_period. A "
        "run that began that way keeps its physics, but many FMUs are wrong after so long a step. "
        "For the short steps, set env.kwargs.step_by=solver_step."
    )
