"""The target `model.fmu`, or `fmu:PATH`."""

import functools
from pathlib import Path
from typing import Any

from podrace.config.resolve import ResolvedConfig
from podrace.config.validation import validate
from podrace.core.errors import InputError
from podrace.envs.factories.base import EnvFactory, EnvRequest
from podrace.fmu.adapter import FmuEnv
from podrace.fmu.archive import Archive
from podrace.fmu.description import Description, describe
from podrace.fmu.folders import sweep
from podrace.fmu.options import FMU, FmuOptions
from podrace.fmu.task import make_task
from podrace.fmu.trial import try_out

_sweep_once = functools.cache(sweep)
"""A new worker may be the successor of one that was killed."""
_IDLE_CLOCK = (
    "is an input clock, which podrace never ticks, so what it drives may never run. Export the "
    "model with no clock among its inputs."
)


def read_fmu(resolved: ResolvedConfig) -> tuple[FmuOptions, Archive, Description]:
    """This runs none of the FMU's code."""
    config = resolved.config.env
    # Typed by their look, as they are stored: so what starts a run also resumes it.
    options = validate(FmuOptions, config.kwargs, resolved.layers, "env", "kwargs")
    archive = Archive(Path(str(config.id).removeprefix(FMU)), options.max_unpacked_mb)
    return options, archive, describe(archive)


class FmuFactory(EnvFactory):
    def __init__(self, resolved: ResolvedConfig) -> None:
        self.config = resolved.config.env
        self._options, self._archive, description = read_fmu(resolved)
        self._task = make_task(resolved, self._options, description)
        try:
            self.verdict = try_out(resolved, self._options, self._archive, self._task)
        except OSError as error:
            raise InputError(f"{self._archive.path} could not be unpacked: {error}.") from None
        self.warnings = [("fmu_fallback", finding) for finding in self.verdict.findings]
        for it in description.variables.values():
            if (it.type, it.causality) == ("Clock", "input"):
                self.warnings.append(("fmu_clock", f"{it.name!r} {_IDLE_CLOCK}"))

    def make(self, request: EnvRequest) -> Any:
        if request.render_mode:
            raise InputError("An FMU does not render.")
        _sweep_once()
        return FmuEnv(self._archive, self._task, self._options, self.verdict)

    def close(self) -> None:
        sweep()
