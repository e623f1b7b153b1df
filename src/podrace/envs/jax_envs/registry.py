"""Makes the JAX env that `jax:ID` names."""

import importlib.util
from typing import Any

from podrace.core.errors import InputError, suggest
from podrace.envs.jax_envs.adapter import replace_params
from podrace.envs.jax_envs.breakout import Breakout
from podrace.envs.jax_envs.classic import CartPole, Pendulum

BUILT_IN_ENVS = {"CartPole-v1": CartPole, "Pendulum-v1": Pendulum, "Breakout-MinAtar": Breakout}


def make(name: str, **changes: Any) -> tuple[Any, Any]:
    """Return an env and its parameters, with `changes`. gymnax's envs count if it is installed."""
    gymnax = None
    known = list(BUILT_IN_ENVS)
    if name not in known and importlib.util.find_spec("gymnax"):
        gymnax = importlib.import_module("gymnax")
        known += gymnax.registered_envs
    if name not in known:
        raise InputError(
            f"There is no JAX env {name!r}.{suggest(name, known)} podrace has "
            f"{', '.join(BUILT_IN_ENVS)}, and also finds gymnax's if that is installed."
        )
    env = gymnax.make(name)[0] if gymnax else BUILT_IN_ENVS[name]()  # type: ignore[abstract]
    fields = getattr(env.default_params, "_fields", None) or vars(env.default_params)
    for key in changes:
        if key not in fields:
            raise InputError(f"{name} has no parameter {key!r}.{suggest(key, fields)}")
    return env, replace_params(env.default_params, **changes)
