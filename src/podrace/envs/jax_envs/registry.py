"""What `jax:ID` names."""

import importlib.util
from typing import Any

from podrace.core.errors import InputError, suggest
from podrace.envs.jax_envs.adapter import with_fields
from podrace.envs.jax_envs.breakout import Breakout
from podrace.envs.jax_envs.classic import CartPole, Pendulum

_OWN = {"CartPole-v1": CartPole, "Pendulum-v1": Pendulum, "Breakout-MinAtar": Breakout}


def make(name: str, **changes: Any) -> tuple[Any, Any]:
    """Return one of podrace's envs, or else gymnax's if that is installed, and its parameters."""
    gymnax = (
        importlib.import_module("gymnax")
        if name not in _OWN and importlib.util.find_spec("gymnax")
        else None
    )
    known = [*_OWN, *(gymnax.registered_envs if gymnax else ())]
    if name not in known:
        raise InputError(
            f"There is no JAX env {name!r}.{suggest(name, known)} podrace has {', '.join(_OWN)}, "
            "and also finds gymnax's if that is installed."
        )
    env = gymnax.make(name)[0] if gymnax else _OWN[name]()  # type: ignore[abstract]
    fields = getattr(env.default_params, "_fields", None) or vars(env.default_params)
    for key in changes.keys() - set(fields):
        raise InputError(f"{name} has no parameter {key!r}.{suggest(key, fields)}")
    return env, with_fields(env.default_params, **changes)
