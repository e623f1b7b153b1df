"""Finds, checks and applies the wrappers that `env.wrappers` names."""

from collections.abc import Callable
from typing import Any

import gymnasium

from podrace.config.schema import Call
from podrace.core.errors import InputError, suggest
from podrace.core.references import in_running_script, load_reference
from podrace.envs.env_types import has_named_agents, is_jax_env, is_single_env
from podrace.envs.factories.arguments import (
    describe_unknown_argument,
    parameters_of,
    restore_tuples,
)


def find_wrapper_problem(wrapper: Call) -> str | None:
    """Describe a keyword argument that the wrapper would refuse, if there is one."""
    return describe_unknown_argument(wrapper, list(parameters_of(_load_wrapper(wrapper))))


def apply_wrapper(env: Any, wrapper: Call) -> Any:
    if isinstance(env, tuple) and is_jax_env(env):
        jax_env, env_params = env
        return apply_wrapper(jax_env, wrapper), env_params
    function = _load_wrapper(wrapper, vector=isinstance(env, gymnasium.vector.VectorEnv))
    return function(env, **restore_tuples(function, wrapper.kwargs))


def limit_episodes(env: Any, limit: int | None) -> Any:
    """Apply `env.max_episode_steps`. The adapters of JAX envs and games apply it themselves."""
    if limit is None or is_jax_env(env) or has_named_agents(env):
        return env
    if not is_single_env(env):
        raise InputError("env.max_episode_steps cannot reach inside a vector env; set it there.")
    return gymnasium.wrappers.TimeLimit(env, limit)


def _load_wrapper(wrapper: Call, *, vector: bool = False) -> Callable[..., Any]:
    name = wrapper.id
    if not isinstance(name, str):
        return name
    if ":" in name:
        code = in_running_script(name)
        return load_reference(code) if isinstance(code, str) else code
    module = gymnasium.wrappers.vector if vector else gymnasium.wrappers
    if name not in module.__all__:
        kind = "vector wrapper" if vector else "wrapper"
        raise InputError(
            f"Gymnasium has no {kind} {name!r}.{suggest(name, module.__all__)} "
            "Name your own as file.py:Wrapper."
        )
    return getattr(module, name)
