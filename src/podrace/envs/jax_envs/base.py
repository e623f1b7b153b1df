"""The base of podrace's own JAX envs, and of those that it adapts from other conventions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from podrace.envs.jax_envs import JaxTraits


class TimeLimit(NamedTuple):
    """The parameters of an env that has no others."""

    max_steps_in_episode: int


class JaxEnv(ABC):
    """An env with gymnax's `reset` and `step`. `step` resets an env whose episode has ended.

    A state must have a `time`, and the parameters must have a `max_steps_in_episode`.
    """

    default_params: Any
    traits = JaxTraits()
    costly_reset = False
    """Whether a compiled rollout should compute one new start for each env, and not one a step."""

    @abstractmethod
    def initial_state(self, key: jax.Array, params: Any) -> Any:
        """Return the first state of an episode."""

    @abstractmethod
    def transition(self, state: Any, action: jax.Array, params: Any) -> tuple[Any, Any, Any]:
        """Return the next state, the reward, and whether the episode terminated."""

    @abstractmethod
    def observe(self, state: Any) -> Any: ...

    def reset(self, key: jax.Array, params: Any) -> tuple[jax.Array, Any]:
        state = self.initial_state(key, params)
        return self.observe(state), state

    def is_truncated(self, state: Any, params: Any) -> Any:
        return state.time >= params.max_steps_in_episode

    def info(self, state: Any) -> Mapping[str, Any]:
        return {}

    def step(self, key: jax.Array, state: Any, action: jax.Array, params: Any) -> tuple[Any, ...]:
        return self.step_or_reset(self.initial_state(key, params), state, action, params)

    def step_or_reset(
        self, reset_state: Any, state: Any, action: jax.Array, params: Any
    ) -> tuple[Any, ...]:
        """Do what `step` does, given the state from which a new episode would start."""
        final_state, reward, terminated = self.transition(state, action, params)
        truncated = self.is_truncated(final_state, params)
        state = jax.tree.map(
            lambda reset, stepped: jnp.where(terminated | truncated, reset, stepped),
            reset_state,
            final_state,
        )
        info = {**self.info(final_state), "final_observation": self.observe(final_state)}
        return self.observe(state), state, reward, terminated, truncated, info
