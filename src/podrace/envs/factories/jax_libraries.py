"""The `brax:`, `playground:` and `pgx:` targets. Their libraries load JAX, so only `make` does."""

import subprocess
from abc import abstractmethod
from collections.abc import Collection
from typing import Any

from podrace.config import targets
from podrace.core.errors import InputError, import_extra, suggest
from podrace.envs.factories.base import EnvFactory, EnvRequest


class _LibraryFactory(EnvFactory):
    """Such an env has no state, so a process makes it once, and JAX traces it once."""

    compiled = True
    _env: Any = None

    def make(self, request: EnvRequest) -> Any:
        if request.render_mode:
            raise InputError(f"{self.config.label} does not render.")
        if self._env is None:
            self._env = self._load(targets.kind_of(self.config.id).without_prefix(self.config.id))
        return self._env

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_env": None}

    @abstractmethod
    def _load(self, name: str) -> Any: ...

    def _check_name(self, name: str, known: Collection[str]) -> None:
        if name not in known:
            library = targets.kind_of(self.config.id).name
            advice = suggest(name, known) or f" It has: {', '.join(known)}."
            raise InputError(f"{library} has no env {name!r}.{advice}")


class BraxFactory(_LibraryFactory):
    """`env.kwargs` are those of `brax.envs.create`, such as `backend` and `episode_length`."""

    def _load(self, name: str) -> Any:
        envs = import_extra("brax.envs", "brax")
        self._check_name(name, envs._envs)  # Its registry has no public name.
        return envs.create(name, **self.config.kwargs)


class PlaygroundFactory(_LibraryFactory):
    """`env.kwargs` override the env's config. A nested key is `outer.inner`."""

    def _load(self, name: str) -> Any:
        registry = import_extra("mujoco_playground", "playground").registry
        suites = registry.dm_control_suite, registry.locomotion, registry.manipulation
        self._check_name(name, [env for suite in suites for env in suite.ALL_ENVS])
        config = registry.get_default_config(name)
        overrides = dict(self.config.kwargs)
        # Warp keeps arrays that all envs share, so one of its envs cannot be reset alone.
        if "impl" in config and overrides.setdefault("impl", "jax") != "jax":
            raise InputError("podrace runs Playground's envs with impl: jax, and no other.")
        for key in overrides:
            if key.partition(".")[0] not in config:
                raise InputError(f"{name} has no setting {key!r}.{suggest(key, config.keys())}")
        try:
            return registry.load(name, config, overrides)
        except (subprocess.CalledProcessError, FileNotFoundError) as error:
            raise InputError(
                f"{name} needs MuJoCo Menagerie's models, which Playground fetches with git on "
                f"first use. That failed: {error}"
            ) from None


class PgxFactory(_LibraryFactory):
    def find_argument_problem(self) -> str | None:
        if not self.config.kwargs:
            return None
        return "Pgx's games take no arguments by name. Name a function that makes the game."

    def _load(self, name: str) -> Any:
        pgx = import_extra("pgx", "pgx")
        self._check_name(name, pgx.available_envs())
        return pgx.make(name)
