"""Recognises which convention an object from a user's factory follows."""

import inspect
from typing import Any

import gymnasium

from podrace.core.steps import Env
from podrace.envs.games import detection, openspiel
from podrace.envs.games.game import Game


def is_single_env(env: Any) -> bool:
    return isinstance(env, gymnasium.Env) and not isinstance(env, gymnasium.vector.VectorEnv)


def is_jax_env(instance: Any) -> bool:
    return is_brax_env(instance) or is_pgx_env(instance) or _is_gymnax_env(instance)


def is_brax_env(instance: Any) -> bool:
    """The sizes are looked for on the class, because computing them can take seconds."""
    names = "observation_size", "action_size", "reset", "step"
    if not all(hasattr(type(instance), name) for name in names):
        return False
    has_own_spaces = hasattr(instance, "observation_space") or isinstance(instance, Env)
    return not has_own_spaces and not has_named_agents(instance)


def is_pgx_env(instance: Any) -> bool:
    return all(hasattr(type(instance), name) for name in ("num_players", "init", "step", "observe"))


def _is_gymnax_env(instance: Any) -> bool:
    """Whether it follows gymnax's convention, in which the spaces are methods.

    `instance` may also be a pair of an env and its parameters.
    """
    env = instance[0] if isinstance(instance, tuple) and len(instance) == 2 else instance
    spaces_are_methods = inspect.isroutine(getattr(env, "observation_space", None))
    return spaces_are_methods and hasattr(env, "step") and not has_named_agents(env)


def has_named_agents(instance: Any) -> bool:
    """Whether it is a game other than one of the tuple style, which takes Gymnasium's wrappers."""
    return openspiel.is_openspiel_game(instance) or detection.as_named_game(instance) is not None


def as_game(instance: Any) -> Game | None:
    """Return a multi-agent env as a `Game`, and None for anything else.

    If its class and attributes do not tell, the env is reset, and perhaps stepped once.
    """
    if openspiel.is_openspiel_game(instance):
        return openspiel.OpenSpielGame(instance)
    return detection.as_named_game(instance) or detection.as_tuple_game(instance)
