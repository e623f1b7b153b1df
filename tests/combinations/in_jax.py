"""The task as an env in gymnax's convention, and a user's network for any of its spaces."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from tests.combinations.envs import EPISODE, STATES, PaysNothingForGoals, Task


class SingleAgent(PaysNothingForGoals):
    default_params = None

    def __init__(self, spaces):
        self.task = Task(spaces)
        self.table = jax.tree.map(lambda *rows: np.stack(rows), *self.task.observations)

    def observation_space(self, params):
        return self.task.observation_space

    def action_space(self, params):
        return self.task.action_space

    def reset(self, key, params):
        state = jax.random.randint(key, (), 0, STATES)
        return self._observe(state), (state, 0)

    def step(self, key, env_state, action, params):
        state, time = env_state
        reward = self.task.reward(state, action, jnp)
        time = time + 1
        final, fresh = jax.random.randint(key, (2,), 0, STATES)
        over = time == EPISODE
        odd = final % 2 == 1
        state = jnp.where(over, fresh, final)
        info = {"final_observation": self._observe(final)}
        return self._observe(state), (state, time % EPISODE), reward, over & ~odd, over & odd, info

    def _observe(self, state):
        return jax.tree.map(lambda rows: jnp.asarray(rows)[state], self.table)


class Flat(eqx.Module):
    layer: eqx.nn.Linear

    def __init__(self, shapes, *, key):
        self.layer = eqx.nn.Linear(sum(leaf.size for leaf in jax.tree.leaves(shapes)), 8, key=key)

    def __call__(self, obs):
        return jnp.tanh(
            self.layer(jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(obs)]))
        )
