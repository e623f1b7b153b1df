"""podrace trains reinforcement-learning agents to a score, fast, and says where the time went.

The names here, and those in podrace.extend, are the public API. Each loads on first use, so
importing podrace does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from podrace.core.errors import EnvError, InputError, NonFiniteError, PodraceError
    from podrace.envs.check import CheckReport
    from podrace.evaluation.evaluate import evaluate, load
    from podrace.evaluation.results import Evaluation
    from podrace.export.files import export_onnx
    from podrace.nets.policy import Policy
    from podrace.planning.env_check import check
    from podrace.report.explain import explain, write_report
    from podrace.runs.folder import Run
    from podrace.studies.scaling import scale
    from podrace.studies.tuning import tune
    from podrace.training.launch import resume, train
    from podrace.training.progress import Progress

__all__ = [
    "CheckReport",
    "EnvError",
    "Evaluation",
    "InputError",
    "NonFiniteError",
    "PodraceError",
    "Policy",
    "Progress",
    "Run",
    "check",
    "evaluate",
    "explain",
    "export_onnx",
    "load",
    "resume",
    "scale",
    "train",
    "tune",
    "write_report",
]

_HOMES = {
    "api.assessment": ("Evaluation",),
    "api.checking": ("check",),
    "api.explaining": ("explain", "write_report"),
    "api.exporting": ("export_onnx",),
    "api.progress": ("Progress",),
    "api.training": ("resume", "train"),
    "api.using": ("evaluate", "load"),
    "core.errors": ("EnvError", "InputError", "NonFiniteError", "PodraceError"),
    "envs.check": ("CheckReport",),
    "nets.policy": ("Policy",),
    "runs.folder": ("Run",),
    "studies.scaling": ("scale",),
    "studies.tuning": ("tune",),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("podrace")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"podrace.{module}"), name)
    raise AttributeError(f"module 'podrace' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
