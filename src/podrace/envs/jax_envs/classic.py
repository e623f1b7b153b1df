"""CartPole and Pendulum, with the dynamics of Gymnasium's."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from podrace.envs.jax_envs.base import JaxEnv


class Motion(NamedTuple):
    coordinates: jax.Array
    time: Any


class CartPoleParams(NamedTuple):
    gravity: float = 9.8
    cart_mass: float = 1.0
    pole_mass: float = 0.1
    half_length: float = 0.5
    force: float = 10.0
    dt: float = 0.02
    max_steps_in_episode: int = 500


class CartPole(JaxEnv):
    """Barto, Sutton and Anderson's task. The coordinates are x, its rate, the angle, its rate."""

    default_params = CartPoleParams()
    MAX_X, MAX_ANGLE = 2.4, math.radians(12)

    def observation_space(self, params: CartPoleParams) -> spaces.Box:
        high = np.array([2 * self.MAX_X, np.inf, 2 * self.MAX_ANGLE, np.inf], np.float32)
        return spaces.Box(-high, high)

    def action_space(self, params: CartPoleParams) -> Any:
        return spaces.Discrete(2)

    def begin(self, key: jax.Array, params: CartPoleParams) -> Motion:
        return Motion(jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05), 0)

    def advance(self, state: Motion, action: jax.Array, params: CartPoleParams) -> Any:
        _, speed, angle, spin = state.coordinates
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        mass = params.cart_mass + params.pole_mass
        lever = params.pole_mass * params.half_length / mass
        push = jnp.where(action == 1, params.force, -params.force) / mass + lever * spin**2 * sin
        spin_rate = (params.gravity * sin - push * cos) / (
            4 / 3 * params.half_length - lever * cos**2
        )
        rates = jnp.stack([speed, push - lever * spin_rate * cos, spin, spin_rate])
        moved = state.coordinates + params.dt * rates
        fallen = (jnp.abs(moved[0]) > self.MAX_X) | (jnp.abs(moved[2]) > self.MAX_ANGLE)
        return Motion(moved, state.time + 1), 1.0, fallen

    def observe(self, state: Motion) -> jax.Array:
        return state.coordinates


class PendulumParams(NamedTuple):
    gravity: float = 10.0
    mass: float = 1.0
    length: float = 1.0
    max_speed: float = 8.0
    max_torque: float = 2.0
    dt: float = 0.05
    max_steps_in_episode: int = 200


class Pendulum(JaxEnv):
    """Swing a rod up and hold it. The coordinates are its angle from upright, and its rate."""

    default_params = PendulumParams()

    def observation_space(self, params: PendulumParams) -> spaces.Box:
        high = np.array([1, 1, params.max_speed], np.float32)
        return spaces.Box(-high, high)

    def action_space(self, params: PendulumParams) -> spaces.Box:
        return spaces.Box(-params.max_torque, params.max_torque, (1,))

    def begin(self, key: jax.Array, params: PendulumParams) -> Motion:
        return Motion(jax.random.uniform(key, (2,), minval=-1) * jnp.array([math.pi, 1.0]), 0)

    def advance(self, state: Motion, action: jax.Array, params: PendulumParams) -> Any:
        angle, spin = state.coordinates
        torque = jnp.clip(action[0], -params.max_torque, params.max_torque)
        from_upright = (angle + math.pi) % math.tau - math.pi
        cost = from_upright**2 + 0.1 * spin**2 + 0.001 * torque**2
        inertia = params.mass * params.length**2 / 3
        spin += params.dt * (
            1.5 * params.gravity / params.length * jnp.sin(angle) + torque / inertia
        )
        spin = jnp.clip(spin, -params.max_speed, params.max_speed)
        return Motion(jnp.stack([angle + params.dt * spin, spin]), state.time + 1), -cost, False

    def observe(self, state: Motion) -> jax.Array:
        angle, spin = state.coordinates
        return jnp.stack([jnp.cos(angle), jnp.sin(angle), spin])
