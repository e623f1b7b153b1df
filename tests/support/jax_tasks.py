"""A task in gymnax's convention whose values are known."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

OFFSET = 3.0


class Signs:
    """The observation is 3 ± 1, and a number that counts down to a termination, if there is one.

    An action with the first number's sign pays `pays`, and every step pays `base`. The time limit
    is not observed, so a value must look past it.
    """

    default_params = None

    def __init__(self, continuous=False, pays=1.0, base=0.0, limit=5, fuse=0, poison=None):
        self.continuous = continuous
        self.pays, self.base, self.limit, self.fuse = pays, base, limit, fuse
        self.poison = poison
        """The step of the run in which the reward is this number instead, and the number."""

    def observation_space(self, params):
        return gym.spaces.Box(-np.inf, np.inf, (2,))

    def action_space(self, params):
        return gym.spaces.Box(-1, 1, (1,)) if self.continuous else gym.spaces.Discrete(2)

    def reset(self, key, params):
        state = self._start(key, age=0)
        return self._observe(state), state

    def step(self, key, state, action, params):
        next_key, reset_key = jax.random.split(key)
        chosen = jnp.sign(action[0]) if self.continuous else 2 * action - 1
        reward = self.base + self.pays * (chosen == state["sign"])
        age, time = state["age"] + 1, state["time"] + 1
        if self.poison:
            reward = jnp.where(age == self.poison[0], float(self.poison[1]), reward)
        final = self._start(next_key, age) | {
            "time": time,
            "fuse": jnp.maximum(state["fuse"] - 1, 0),
        }
        terminated, truncated = state["fuse"] == 1, time >= self.limit
        state = jax.tree.map(
            lambda new, old: jnp.where(terminated | truncated, new, old),
            self._start(reset_key, age),
            final,
        )
        info = {"final_observation": self._observe(final), "is_success": terminated}
        return self._observe(state), state, reward, terminated, truncated, info

    def _start(self, key, age):
        bits = jax.random.randint(key, (), 0, 2 * (self.fuse + 1))
        return {"sign": 2 * (bits % 2) - 1, "fuse": bits // 2, "time": 0, "age": age}

    def _observe(self, state):
        return jnp.array([OFFSET + state["sign"], state["fuse"]], jnp.float32)


def signs(**kwargs):
    return {"id": "tests.support.jax_tasks:Signs", "kwargs": kwargs}
