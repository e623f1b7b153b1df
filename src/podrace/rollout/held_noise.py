"""Exploration noise that each agent keeps for several steps, so that its actions add up."""

import math
from typing import NamedTuple

import numpy as np

from podrace.config.traits import Traits
from podrace.core.spaces import Array, RoleSpec
from podrace.nets.distributions import draw_noise
from podrace.rollout.agent_tables import grow_to_fit


class NoiseSettings(NamedTuple):
    """See the traits of the same names."""

    steps: int = 1
    share: float | None = None

    @classmethod
    def of(cls, traits: Traits) -> "NoiseSettings":
        return cls(traits.held_noise_steps, traits.held_noise_share)

    def is_held(self, spec: RoleSpec) -> bool:
        return self.steps > 1 and (self.share is None or spec.continuous > 0)

    def is_recorded(self, spec: RoleSpec) -> bool:
        """Whether the learner needs the held noise, to know each action's probability."""
        return self.is_held(spec) and self.share is not None


class Noise(NamedTuple):
    """One step's noise for some agents."""

    total: Array
    """For `ActionDistribution.sample`. Taken alone, it is distributed as that of `draw_noise`."""
    held: Array
    """Its held part in the continuous dimensions, as standard normal numbers."""
    log_prob_change: Array
    """Turns each action dimension's log probability into the one given `held`."""


class HeldNoise:
    """Each agent's noise, which it keeps for k steps with a chance that falls as 1 / k².

    Holds of every length then take a like share of the time, as in pink noise (Dabney et al. 2021,
    arXiv:2006.01782). A policy gradient needs each action to have a density. So it holds only a
    share of the continuous noise, and the rest is new at every step.
    """

    def __init__(self, spec: RoleSpec, settings: NoiseSettings, num_envs: int) -> None:
        self._spec = spec
        self._share = settings.share
        chances = np.arange(1, settings.steps + 1) ** -2.0
        self._thresholds = np.cumsum(chances)[:-1] / chances.sum()
        width = (
            spec.continuous if settings.share is not None else draw_noise(spec, 0, None).shape[1]
        )
        self._noise = np.zeros((num_envs, 1, width), np.float32)
        self._steps_left = np.zeros((num_envs, 1), int)

    def draw(self, env: Array, slot: Array, rng: np.random.Generator) -> Noise:
        fresh = draw_noise(self._spec, len(env), rng)
        first_continuous = fresh.shape[1] - self._spec.continuous
        change = np.zeros((len(env), self._spec.action_dims), np.float32)
        if self._share is None:
            total = self._hold(env, slot, fresh, rng)
            return Noise(total, total[:, first_continuous:], change)

        new = fresh[:, first_continuous:].copy()
        held = self._hold(env, slot, rng.standard_normal(new.shape, np.float32), rng)
        mixed = math.sqrt(self._share) * held + math.sqrt(1 - self._share) * new
        fresh[:, first_continuous:] = mixed
        change[:, len(self._spec.choices) :] = (mixed**2 - new**2 - math.log1p(-self._share)) / 2
        return Noise(fresh, held, change)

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
