"""The target `model.fmu`, or `fmu:PATH`."""

import functools
from pathlib import Path

from podrace.config.resolve import ResolvedConfig
from podrace.config.targets import FMU
from podrace.config.validation import validate
from podrace.core.errors import InputError
from podrace.envs.factories.base import EnvFactory, EnvRequest
from podrace.fmu.adapter import FmuEnv
from podrace.fmu.archive import Archive
from podrace.fmu.description import ModelDescription, read_description
from podrace.fmu.folders import remove_abandoned_folders
from podrace.fmu.options import FmuOptions
from podrace.fmu.run_mode import choose_run_mode
from podrace.fmu.task import make_task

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
        try:
            self.run_mode = choose_run_mode(resolved, self._options, self._archive, self._task)
        except OSError as error:
            raise InputError(f"{self._archive.path} could not be unpacked: {error}.") from None
        self.warnings = [("fmu_fallback", warning) for warning in self.run_mode.warnings]
        for variable in description.variables.values():
            if variable.type == "Clock" and variable.causality == "input":
                self.warnings.append(("fmu_clock", f"{variable.name!r} {_UNUSED_CLOCK}"))

    def make(self, request: EnvRequest) -> FmuEnv:
        if request.render_mode:
            raise InputError("An FMU does not render.")
        _remove_abandoned_folders_once()  # This worker may be replacing one that was killed.
        return FmuEnv(self._archive, self._task, self._options, self.run_mode)

    def close(self) -> None:
        remove_abandoned_folders()
