"""podrace trains reinforcement-learning agents to a score, fast, and says where the time went.

The names here, and those in podrace.extend, are the public API. The classes load on first use, so
importing podrace does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from podrace.api import (
    check,
    evaluate,
    explain,
    export_onnx,
    load,
    resume,
    scale,
    train,
    tune,
    write_report,
)

if TYPE_CHECKING:
    from podrace.core.errors import EnvError, InputError, NonFiniteError, PodraceError
    from podrace.envs.check import CheckReport
    from podrace.evaluation.results import Evaluation
    from podrace.nets.policy import Policy
    from podrace.runs.folder import Run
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

_MODULE_OF_CLASS = {
    "CheckReport": "podrace.envs.check",
    "EnvError": "podrace.core.errors",
    "Evaluation": "podrace.evaluation.results",
    "InputError": "podrace.core.errors",
    "NonFiniteError": "podrace.core.errors",
    "PodraceError": "podrace.core.errors",
    "Policy": "podrace.nets.policy",
    "Progress": "podrace.training.progress",
    "Run": "podrace.runs.folder",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("podrace")
    if name in _MODULE_OF_CLASS:
        return getattr(importlib.import_module(_MODULE_OF_CLASS[name]), name)
    raise AttributeError(f"module 'podrace' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
