"""Looks at a user's env objects and their wrappers, before any is played."""

import contextlib
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

import gymnasium

from podrace.core.errors import BadData

_STATEFUL_WRAPPERS = {
    "NormalizeObservation": "Its statistics are not saved, so the policy will fail once it is "
    "loaded. Remove it: network.normalize_observations does that job.",
    "NormalizeReward": "Returns and stop rules will be in its units, not the env's. Remove it: "
    "algorithm.normalize_rewards does that job.",
    "VecNormalize": "Its statistics are not saved, and returns will be in its units. Remove it: "
    "podrace normalises observations and rewards itself.",
}

_claims: dict[int, tuple[str, Hashable]] = {}
"""For the `id` of each living env object: the last run that used it, and its position there."""


def claim_env(instance: Any, run_id: str, position: Hashable, label: str) -> None:
    """Raise BadData if a run already uses this env object in another position.

    That happens with a factory such as `lambda: env`. The same position may get the same object
    again, as it does after a restart.
    """
    unwrapped = _unwrapped(instance)
    envs = unwrapped.envs if isinstance(unwrapped, gymnasium.vector.SyncVectorEnv) else [unwrapped]
    for index, env in enumerate(map(_unwrapped, envs)):
        claim = run_id, (position, index)
        if (earlier_claim := _claims.get(id(env))) is None:
            # An env that allows no weak reference is not tracked: another object may reuse its id.
            with contextlib.suppress(TypeError):
                weakref.finalize(env, _claims.pop, id(env), None)
                _claims[id(env)] = claim
        elif earlier_claim[0] == run_id and earlier_claim != claim:
            raise BadData(
                f"{label} gave the same {type(env).__name__} object twice, so one env's steps "
                "would land in another's episodes. Make a new one in each call: pass the class "
                "itself, or `lambda: MyEnv()`."
            )
        else:
            _claims[id(env)] = claim


def _unwrapped(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def wrapper_warnings(env: Any) -> list[str]:
    """Return a warning for each wrapper that keeps running statistics, as those are not saved."""
    names = (type(layer).__name__ for layer in wrapped_envs(env))
    return [
        f"The env is wrapped in {name}. {_STATEFUL_WRAPPERS[name]}"
        for name in names
        if name in _STATEFUL_WRAPPERS
    ]


def wrapped_envs(env: Any) -> Iterator[Any]:
    """Yield an env, the one that it wraps, and so on. A vector env wraps its first env."""
    while env is not None:
        yield env
        attributes = getattr(env, "__dict__", {})
        env = attributes.get("env") or attributes.get("venv") or attributes.get("gym_env")
        env = env or next(iter(attributes.get("envs") or ()), None)
