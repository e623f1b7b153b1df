"""The `pettingzoo:` and `openspiel:` targets. Each library checks `env.kwargs` itself."""

import contextlib
import importlib
import re
from types import ModuleType
from typing import Any

from podrace.config import targets
from podrace.config.resolve import ResolvedConfig
from podrace.core.errors import InputError, import_extra, suggest
from podrace.envs.factories.base import EnvFactory, EnvRequest
from podrace.envs.games import openspiel


class PettingZooFactory(EnvFactory):
    """Makes an env from PettingZoo's registry, in the parallel form if it has one."""

    def __init__(self, resolved: ResolvedConfig) -> None:
        super().__init__(resolved)
        name = re.sub(r"_v(\d+)$", r"-v\1", targets.PETTINGZOO.without_prefix(self.config.id))
        ids = _ids_by_name()
        if name not in ids:
            raise InputError(
                f"PettingZoo has no env {name!r}.{suggest(name, ids)} Name one from another "
                "package as package.module:parallel_env."
            )
        self._id = ids[name]

    def make(self, request: EnvRequest) -> Any:
        pettingzoo = _import_pettingzoo()
        api = "parallel" if self._id in pettingzoo.parallel_registry else "aec"
        try:
            return pettingzoo.make(api, self._id, **(self.config.kwargs | request.render_kwargs()))
        except (pettingzoo.env_registry.exceptions.FailedToImport, ImportError) as error:
            reason = str(error.__cause__ or error).rstrip(".")
            raise InputError(f"{self._id} needs another package: {reason}.") from None


class OpenSpielFactory(EnvFactory):
    def make(self, request: EnvRequest) -> Any:
        if request.render_mode:
            raise InputError(f"{self.config.label} does not render.")
        return openspiel.load(targets.OPENSPIEL.without_prefix(self.config.id), self.config.kwargs)


def _ids_by_name() -> dict[str, str]:
    """Map each accepted name to an id. A name may omit the family, or the newest version."""
    pettingzoo = _import_pettingzoo()
    specs = [*pettingzoo.aec_registry.values(), *pettingzoo.parallel_registry.values()]
    ids: dict[str, str] = {}
    for spec in sorted(specs, key=lambda spec: spec.version or 0):
        for name in (spec.id, spec.id.rpartition("/")[2]):
            ids[name] = ids[re.sub(r"-v\d+$", "", name)] = spec.id
    return ids


def _import_pettingzoo() -> ModuleType:
    pettingzoo = import_extra("pettingzoo", "pettingzoo")
    with contextlib.suppress(ImportError):
        importlib.import_module("mpe2")  # It registers its envs.
    return pettingzoo
