"""A replay buffer on the device, for envs that all step together."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from podrace.algorithms.replay.buffer import Paths, Windows
from podrace.core.spaces import Arrays
from podrace.rollout.jax_rollout import Steps

_TRIES = 4
"""How many rows are drawn for each start, of which the first with a step is taken."""


class DeviceReplay(NamedTuple):
    """A ring of rows for each env. Each observation is stored once, as in `ReplayBuffer`.

    A row's step leads to the next row. An episode's last observation has a row with no step, and so
    does each env's newest observation. The rings lie one after another in the same arrays.
    """

    obs: dict[str, Array]
    action: Float[Array, "N A"]
    reward: Float[Array, " N"]
    terminated: Bool[Array, " N"]
    has_step: Bool[Array, " N"]
    position: Int[Array, " E"]
    """The place in each ring for the next step."""
    filled: Int[Array, " E"]

    @classmethod
    def empty(cls, like: Arrays, action_dims: int, envs: int, ring_rows: int) -> "DeviceReplay":
        """`like` is a batch of observations."""
        rows = envs * ring_rows
        return cls(
            obs={name: jnp.zeros((rows, *one.shape[1:]), one.dtype) for name, one in like.items()},
            action=jnp.zeros((rows, action_dims)),
            reward=jnp.zeros(rows),
            terminated=jnp.zeros(rows, bool),
            has_step=jnp.zeros(rows, bool),
            position=jnp.zeros(envs, jnp.int32),
            filled=jnp.zeros(envs, jnp.int32),
        )

    @property
    def ring_rows(self) -> int:
        return len(self.reward) // len(self.position)

    def add(self, steps: Steps) -> "DeviceReplay":
        """Store a round. A ring must have more rows than twice the round's length."""
        first_rows = jnp.arange(len(self.position))[None] * self.ring_rows
        rows_taken = 1 + steps.done.astype(jnp.int32)
        ends = self.position[None] + jnp.cumsum(rows_taken, axis=0)
        places = ends - rows_taken
        rows = first_rows + places % self.ring_rows
        is_cut = steps.done.at[-1].set(True)
        nowhere = len(self.reward)
        cut_rows = jnp.where(is_cut, first_rows + (places + 1) % self.ring_rows, nowhere)

        def write(column: Array, rows: Array, values: Any) -> Array:
            return column.at[rows].set(values, mode="drop")

        return DeviceReplay(
            obs={
                name: write(write(column, cut_rows, steps.next_obs[name]), rows, steps.obs[name])
                for name, column in self.obs.items()
            },
            action=write(self.action, rows, steps.action),
            reward=write(self.reward, rows, steps.reward),
            terminated=write(self.terminated, rows, steps.terminated),
            has_step=write(write(self.has_step, cut_rows, False), rows, True),
            position=ends[-1] % self.ring_rows,
            filled=jnp.clip(places[-1] + 2, self.filled, self.ring_rows),
        )

    def draw_paths(self, key: Array, count: int, length: int) -> Paths:
        """Draw paths of `length` steps, which start at any stored step with the same chance.

        Now and then a path starts at a row with no step, and that step is then not `real`.
        """
        env_key, place_key = jax.random.split(key)
        envs = jax.random.randint(env_key, (_TRIES, count), 0, len(self.position))
        places = jax.random.randint(place_key, (_TRIES, count), 0, self.filled.max())
        chosen = self.has_step[envs * self.ring_rows + places].argmax(axis=0), jnp.arange(count)
        env = envs[chosen][:, None]
        following = (places[chosen][:, None] + jnp.arange(length + 1)[None]) % self.filled[env]
        rows: Any = env * self.ring_rows + following
        real: Any = self.has_step[rows[:, :-1]]
        # A place past its env's last row has wrapped around, and must not count as drawn.
        return Paths(rows, real & (places[chosen][:, None] < self.filled[env]))

    def windows(self, paths: Paths) -> Windows:
        """Return all of the paths' windows but the observations."""
        steps = paths.rows[:, :-1]
        return Windows(
            {}, self.action[steps], self.reward[steps], self.terminated[steps], paths.real
        )
