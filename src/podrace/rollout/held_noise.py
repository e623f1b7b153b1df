"""Exploration noise that each agent keeps for several steps, so that its actions add up."""

import math
from typing import Any, NamedTuple

import numpy as np

from podrace.config.traits import Traits
from podrace.core.actions import draw_noise
from podrace.core.spaces import Array, RoleSpec
from podrace.rollout.agent_tables import grow_to_fit


class Noise(NamedTuple):
    """One step's noise for some agents."""

    total: Any
    """For `ActionDistribution.sample`. Taken alone, it is distributed as that of `draw_noise`."""
    held: Array
    """Its held part in the continuous dimensions, as standard normal numbers."""
    log_prob_change: Array
    """Turns each action dimension's log probability into the one given `held`, for a policy
    gradient."""


class HeldNoise:
    """Each agent's noise, which it keeps for k steps with a chance that falls as 1 / k².

    Holds of every length then take a like share of the time, as in pink noise (Dabney et al. 2021,
    arXiv:2006.01782). Only a share of the continuous noise is held, and the rest is new at every
    step. A replay learner also holds the noise of its discrete choices.
    """

    def __init__(self, spec: RoleSpec, traits: Traits, num_envs: int) -> None:
        self._spec = spec
        self._traits = traits
        self._thresholds = hold_thresholds(traits)
        self._noise = draw_noise(spec, num_envs, None)[:, None]
        self._steps_left = np.zeros((num_envs, 1), int)

    def draw(self, env: Array, slot: Array, rng: np.random.Generator) -> Noise:
        new = draw_noise(self._spec, len(env), rng)
        held = self._hold(env, slot, draw_noise(self._spec, len(env), rng), rng)
        return mix_noise(self._spec, self._traits, new, held)

    def _hold(self, env: Array, slot: Array, fresh: Array, rng: np.random.Generator) -> Array:
        """Return each agent's noise. One whose hold is over takes its row of `fresh`."""
        self._noise = grow_to_fit(self._noise, slot)
        self._steps_left = grow_to_fit(self._steps_left, slot)
        steps_left = self._steps_left[env, slot]
        is_over = steps_left == 0
        noise = np.where(is_over[:, None], fresh, self._noise[env, slot])
        more_steps = self._thresholds.searchsorted(rng.random(len(env)))
        self._noise[env, slot] = noise
        self._steps_left[env, slot] = np.where(is_over, more_steps, steps_left - 1)
        return noise


def hold_thresholds(traits: Traits) -> Array:
    """A hold lasts one step, and one more for each of these that a uniform number exceeds."""
    chances = np.arange(1, traits.held_noise_steps + 1) ** -2.0
    return np.cumsum(chances)[:-1] / chances.sum()


def mix_noise(spec: RoleSpec, traits: Traits, new: Any, held: Any) -> Noise:
    """Combine new noise with held noise, in NumPy's arrays or in JAX's."""
    xp = new.__array_namespace__()
    share = traits.held_share(spec.continuous)
    gumbels = new.shape[-1] - spec.continuous
    discrete = (held if traits.replays else new)[..., :gumbels]
    new, held = new[..., gumbels:], held[..., gumbels:]
    total = math.sqrt(share) * held + math.sqrt(1 - share) * new
    change = xp.zeros((*new.shape[:-1], spec.action_dims), dtype=new.dtype)
    if not traits.replays:
        continuous = (total**2 - new**2 - math.log1p(-share)) / 2
        change = xp.concat([change[..., : len(spec.choices)], continuous], axis=-1)
    return Noise(xp.concat([discrete, total], axis=-1), held, change)
