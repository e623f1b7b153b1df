"""The `pettingzoo:` and `openspiel:` targets."""

import contextlib
import importlib
import re
from typing import Any

from podrace.config.schema import EnvConfig
from podrace.core.errors import InputError, import_extra, suggest
from podrace.envs.factories import EnvFactory, EnvRequest
from podrace.envs.games import openspiel

PETTINGZOO = "pettingzoo:"


class PettingZoo(EnvFactory):
    """An id from its registry, in the parallel form where there is one."""

    sized = False

    def __init__(self, config: EnvConfig) -> None:
        self.config, zoo = config, _registry()
        asked = re.sub(r"_v(\d+)$", r"-v\1", str(config.id).removeprefix(PETTINGZOO))
        names: dict[str, str] = {}
        for spec in sorted(
            [*zoo.aec_registry.values(), *zoo.parallel_registry.values()],
            key=lambda spec: spec.version or 0,
        ):
            for name in (spec.id, spec.id.rpartition("/")[2]):
                names[name] = names[re.sub(r"-v\d+$", "", name)] = spec.id
        if asked not in names:
            raise InputError(
                f"PettingZoo has no env {asked!r}.{suggest(asked, names)} Name one from another "
                "package as package.module:parallel_env."
            )
        self._id = names[asked]

    def unknown_argument(self) -> str | None:
        """Its functions pass on whatever they are given."""

    def make(self, request: EnvRequest) -> Any:
        zoo = _registry()
        kind = "parallel" if self._id in zoo.parallel_registry else "aec"
        try:
            return zoo.make(kind, self._id, **(self.config.kwargs | request.render()))
        except (zoo.env_registry.exceptions.FailedToImport, ImportError) as error:
            reason = str(error.__cause__ or error).rstrip(".")
            raise InputError(f"{self._id} needs another package: {reason}.") from None


class OpenSpiel(EnvFactory):
    sized = False

    def __init__(self, config: EnvConfig) -> None:
        self.config, self._name = config, str(config.id).removeprefix(openspiel.PREFIX)

    def unknown_argument(self) -> str | None:
        """Loading the game checks them."""

    def make(self, request: EnvRequest) -> Any:
        if request.render_mode:
            raise InputError(f"{self.config.label} does not render.")
        return openspiel.load(self._name, self.config.kwargs)


def find_game_factory(config: EnvConfig) -> EnvFactory | None:
    kinds = {PETTINGZOO: PettingZoo, openspiel.PREFIX: OpenSpiel}
    named = config.id if isinstance(config.id, str) else ""
    return next((kind(config) for prefix, kind in kinds.items() if named.startswith(prefix)), None)


def _registry() -> Any:
    zoo = import_extra("pettingzoo", "pettingzoo")
    with contextlib.suppress(ImportError):
        importlib.import_module("mpe2")  # It registers its envs.
    return zoo
