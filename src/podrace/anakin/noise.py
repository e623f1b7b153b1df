"""A round's action noise, drawn on the device.

Each env has a random key of its own, so the noise does not depend on the number of devices.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from podrace.config.traits import Traits
from podrace.core.spaces import RoleSpec
from podrace.rollout.held_noise import Noise, hold_thresholds, mix_noise


class NoiseState(NamedTuple):
    """Each array has a row for each env."""

    key: Array
    held: Float[Array, "E _"]
    steps_left: Int[Array, " E"]


@dataclass(frozen=True)
class DeviceNoise:
    """Draws what `draw_noise` and `HeldNoise` draw on the host, with axes of time and of envs."""

    spec: RoleSpec
    traits: Traits
    length: int

    def begin(self, seeds: Array) -> NoiseState:
        held = jnp.zeros((len(seeds), self._gumbels + self.spec.continuous))
        return NoiseState(jax.vmap(jax.random.key)(seeds), held, jnp.zeros(len(seeds), jnp.int32))

    def draw(self, state: NoiseState) -> tuple[NoiseState, Array, Noise | None]:
        """Also return the parts of the noise, if the learner must know them."""
        keys = jax.vmap(lambda key: jax.random.split(key, 4), out_axes=1)(state.key)
        state = state._replace(key=keys[0])
        new = self._independent(keys[1])
        if not self.traits.holds_noise(self.spec.continuous):
            return state, new, None
        state, held = self._hold(state, self._independent(keys[2]), self._hold_lengths(keys[3]))
        noise = mix_noise(self.spec, self.traits, new, held)
        return (
            state,
            noise.total,
            noise if self.traits.records_noise(self.spec.continuous) else None,
        )

    @property
    def _gumbels(self) -> int:
        return len(self.spec.choices) * max(self.spec.choices, default=1)

    def _independent(self, keys: Array) -> Float[Array, "T E _"]:
        def for_one_env(key: Array) -> Array:
            gumbel = jax.random.gumbel(key, (self.length, self._gumbels))
            if self._gumbels:
                key = jax.random.fold_in(key, 1)
            return jnp.hstack([gumbel, jax.random.normal(key, (self.length, self.spec.continuous))])

        return jax.vmap(for_one_env, out_axes=1)(keys)

    def _hold_lengths(self, keys: Array) -> Int[Array, "T E"]:
        """Return for how many more steps a hold would last, if it began at each step."""
        points = jax.vmap(lambda key: jax.random.uniform(key, (self.length,)), out_axes=1)(keys)
        return jnp.searchsorted(hold_thresholds(self.traits), points, method="compare_all")

    def _hold(self, state: NoiseState, fresh: Array, lengths: Array) -> tuple[NoiseState, Array]:
        def step(state: NoiseState, drawn: tuple[Array, Array]) -> tuple[NoiseState, Array]:
            fresh, length = drawn
            is_over = state.steps_left == 0
            held = jnp.where(is_over[:, None], fresh, state.held)
            steps_left = jnp.where(is_over, length, state.steps_left - 1)
            return state._replace(held=held, steps_left=steps_left), held

        return jax.lax.scan(step, state, (fresh, lengths))
