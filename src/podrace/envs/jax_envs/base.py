"""What podrace's own JAX envs share: gymnax's `step`, which resets an env that has ended."""

from abc import ABC, abstractmethod
from typing import Any

import jax
import jax.numpy as jnp


class JaxEnv(ABC):
    """A state has a `time`, and the parameters have a `max_steps_in_episode`."""

    default_params: Any

    @abstractmethod
    def begin(self, key: jax.Array, params: Any) -> Any:
        """Return a first state."""

    @abstractmethod
    def advance(self, state: Any, action: jax.Array, params: Any) -> tuple[Any, Any, Any]:
        """Return the next state, the reward, and whether the episode terminated."""

    @abstractmethod
    def observe(self, state: Any) -> jax.Array: ...

    def reset(self, key: jax.Array, params: Any) -> tuple[jax.Array, Any]:
        state = self.begin(key, params)
        return self.observe(state), state

    def step(self, key: jax.Array, state: Any, action: jax.Array, params: Any) -> tuple[Any, ...]:
        final, reward, terminated = self.advance(state, action, params)
        truncated = final.time >= params.max_steps_in_episode
        fresh = self.begin(key, params)
        state = jax.tree.map(lambda a, b: jnp.where(terminated | truncated, a, b), fresh, final)
        info = {"final_observation": self.observe(final)}
        return self.observe(state), state, reward, terminated, truncated, info
