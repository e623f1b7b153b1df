"""The base of podrace's own JAX envs."""

from abc import ABC, abstractmethod
from typing import Any

import jax
import jax.numpy as jnp


class JaxEnv(ABC):
    """An env with gymnax's `reset` and `step`. `step` resets an env whose episode has ended.

    A state must have a `time`, and the parameters must have a `max_steps_in_episode`.
    """

    default_params: Any

    @abstractmethod
    def initial_state(self, key: jax.Array, params: Any) -> Any:
        """Return the first state of an episode."""

    @abstractmethod
    def transition(self, state: Any, action: jax.Array, params: Any) -> tuple[Any, Any, Any]:
        """Return the next state, the reward, and whether the episode terminated."""

    @abstractmethod
    def observe(self, state: Any) -> jax.Array: ...

    def reset(self, key: jax.Array, params: Any) -> tuple[jax.Array, Any]:
        state = self.initial_state(key, params)
        return self.observe(state), state

    def step(self, key: jax.Array, state: Any, action: jax.Array, params: Any) -> tuple[Any, ...]:
        final_state, reward, terminated = self.transition(state, action, params)
        truncated = final_state.time >= params.max_steps_in_episode
        reset_state = self.initial_state(key, params)
        state = jax.tree.map(
            lambda reset, stepped: jnp.where(terminated | truncated, reset, stepped),
            reset_state,
            final_state,
        )
        info = {"final_observation": self.observe(final_state)}
        return self.observe(state), state, reward, terminated, truncated, info
