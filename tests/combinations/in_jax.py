"""The task as an env in gymnax's convention, and a user's network for any of its spaces."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from tests.combinations.envs import EPISODE, STATES, Task


class Alone:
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

    def step(self, key, world, action, params):
        reward, time = self.task.reward(world[0], action, jnp), world[1] + 1
        final, fresh = jax.random.randint(key, (2,), 0, STATES)
        over, odd = time == EPISODE, final % 2 == 1
        state, info = jnp.where(over, fresh, final), {"final_observation": self._observe(final)}
        return self._observe(state), (state, time % EPISODE), reward, over & ~odd, over & odd, info

    def _observe(self, state):
        return jax.tree.map(lambda rows: jnp.asarray(rows)[state], self.table)


class Flat(eqx.Module):
    layer: eqx.nn.Linear

    def __init__(self, shapes, *, key):
        self.layer = eqx.nn.Linear(sum(it.size for it in jax.tree.leaves(shapes)), 8, key=key)

    def __call__(self, obs):
        return jnp.tanh(self.layer(jnp.concatenate([it.ravel() for it in jax.tree.leaves(obs)])))
