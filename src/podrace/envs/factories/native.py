"""The `envpool:` and `jax:` targets, whose envs step in compiled code."""

from typing import Any

from podrace.config import targets
from podrace.config.resolve import ResolvedConfig
from podrace.core.errors import InputError
from podrace.envs import envpool
from podrace.envs.factories.arguments import describe_unknown_argument
from podrace.envs.factories.base import EnvFactory, EnvRequest


class EnvPoolFactory(EnvFactory):
    sized = True

    def __init__(self, resolved: ResolvedConfig) -> None:
        super().__init__(resolved)
        self._task = targets.ENVPOOL.without_prefix(self.config.id)
        envpool.check_task(self._task)

    def find_argument_problem(self) -> str | None:
        return describe_unknown_argument(self.config, envpool.options(self._task))

    def make(self, request: EnvRequest) -> Any:
        return envpool.EnvPoolVectorEnv(self._task, request.num_envs, **self._gym_kwargs(request))


class JaxFactory(EnvFactory):
    """Makes a JAX env by name. Its arguments are checked only in `make`, as that needs JAX."""

    compiled = True

    def make(self, request: EnvRequest) -> Any:
        from podrace.envs.jax_envs import registry

        if request.render_mode:
            raise InputError(f"{self.config.label} does not render.")
        return registry.make(targets.JAX.without_prefix(self.config.id), **self.config.kwargs)
