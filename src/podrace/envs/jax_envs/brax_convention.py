"""Envs in Brax's convention, which MuJoCo Playground also follows."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from podrace.core.errors import InputError
from podrace.envs.jax_envs import JaxTraits
from podrace.envs.jax_envs.base import JaxEnv, TimeLimit

_DEFAULT_EPISODE_LENGTH = 1000
_PRIVILEGED = "privileged_state"
_REPLACED_WRAPPERS = "AutoResetWrapper", "BraxAutoResetWrapper", "VmapWrapper"
"""podrace batches and resets envs itself. These libraries' resets lose the last observation."""
_EPISODE_WRAPPER = "EpisodeWrapper"


class _State(NamedTuple):
    inner: Any
    time: Any


class BraxEnv(JaxEnv):
    """An env whose `reset(rng)` and `step(state, action)` return a state that holds all results."""

    costly_reset = True

    def __init__(self, env: Any) -> None:
        env, episode = _without_library_wrappers(env)
        self._has_inner_limit = _EPISODE_WRAPPER in map(_name, _wrapper_chain(env))
        if episode is None and not self._has_inner_limit:
            episode = getattr(env, "_config", None)  # Playground has no public name for it.
        self._action_repeat = getattr(episode, "action_repeat", 1)
        length = getattr(episode, "episode_length", _DEFAULT_EPISODE_LENGTH)
        steps = math.ceil(length / self._action_repeat)
        self.default_params = TimeLimit(2**31 - 1 if self._has_inner_limit else steps)
        self._action_size = env.action_size
        # Physics takes seconds to trace, and `jit` does that once for every later use.
        self._reset = jax.jit(env.reset)
        self._step = jax.jit(env.step)
        self._obs = jax.eval_shape(self._reset, np.zeros(2, np.uint32)).obs
        is_privileged = isinstance(self._obs, Mapping) and _PRIVILEGED in self._obs
        self.traits = JaxTraits(
            is_physics=True, critic_only=(_PRIVILEGED,) if is_privileged else ()
        )

    def observation_space(self, params: TimeLimit) -> spaces.Space[Any]:
        def convert(obs: Any) -> spaces.Space[Any]:
            if isinstance(obs, Mapping):
                return spaces.Dict({key: convert(part) for key, part in obs.items()})
            return spaces.Box(-np.inf, np.inf, obs.shape)

        return convert(self._obs)

    def action_space(self, params: TimeLimit) -> spaces.Box:
        return spaces.Box(-1, 1, (self._action_size,))

    def initial_state(self, key: jax.Array, params: TimeLimit) -> _State:
        return _State(self._reset(jax.random.key_data(key)), 0)

    def transition(
        self, state: _State, action: jax.Array, params: TimeLimit
    ) -> tuple[_State, Any, Any]:
        def repeat(inner: Any, _: None) -> tuple[Any, Any]:
            inner = self._step(inner, action)
            return inner, (inner.reward, inner.done)

        if self._action_repeat == 1:
            inner, (reward, done) = repeat(state.inner, None)
        else:
            inner, (reward, done) = jax.lax.scan(repeat, state.inner, length=self._action_repeat)
        terminated = jnp.any(done) & ~self._inner_truncation(inner)
        return _State(inner, state.time + 1), jnp.sum(reward), terminated

    def is_truncated(self, state: _State, params: TimeLimit) -> Any:
        return super().is_truncated(state, params) | self._inner_truncation(state.inner)

    def observe(self, state: _State) -> Any:
        return state.inner.obs

    def info(self, state: _State) -> Mapping[str, Any]:
        return {**state.inner.info, **state.inner.metrics}

    def _inner_truncation(self, inner: Any) -> Any:
        return inner.info["truncation"] > 0 if self._has_inner_limit else jnp.bool(False)


def _without_library_wrappers(env: Any) -> tuple[Any, Any]:
    """Return the env inside the usual training wrappers, and the one that limited its episodes."""
    episode = None
    while _name(env) in (*_REPLACED_WRAPPERS, _EPISODE_WRAPPER):
        if _name(env) == _EPISODE_WRAPPER:
            episode = env
        env = env.env
    for name in map(_name, _wrapper_chain(env)):
        if name in _REPLACED_WRAPPERS or name.endswith("VmapWrapper"):
            raise InputError(f"podrace batches and resets the envs itself, so leave out {name}.")
    return env, episode


def _wrapper_chain(env: Any) -> Iterator[Any]:
    while env is not None:
        yield env
        env = vars(env).get("env")


def _name(env: Any) -> str:
    return type(env).__name__
