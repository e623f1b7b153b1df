"""Factories, which make the envs that `env.id` names. `config.targets` says which one to use."""

import importlib  # SHIM
from typing import Any  # SHIM

from podrace.envs.factories.base import EnvFactory  # noqa: F401


def __getattr__(name: str) -> Any:  # SHIM: Outside is envs.external.factory.ExternalFactory
    if name != "Outside":
        raise AttributeError(name)
    return importlib.import_module("podrace.envs.external.factory").ExternalFactory
