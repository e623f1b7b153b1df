"""CartPole and Pendulum, with the dynamics of Gymnasium's."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from podrace.envs.jax_envs.base import JaxEnv


class ClassicState(NamedTuple):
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
    """Barto, Sutton and Anderson's task. The coordinates are those of Gymnasium's observation."""

    default_params = CartPoleParams()
    MAX_X = 2.4
    MAX_ANGLE = math.radians(12)

    def observation_space(self, params: CartPoleParams) -> spaces.Box:
        high = np.array([2 * self.MAX_X, np.inf, 2 * self.MAX_ANGLE, np.inf], np.float32)
        return spaces.Box(-high, high)

    def action_space(self, params: CartPoleParams) -> Any:
        return spaces.Discrete(2)

    def initial_state(self, key: jax.Array, params: CartPoleParams) -> ClassicState:
        return ClassicState(jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05), 0)

    def transition(self, state: ClassicState, action: jax.Array, params: CartPoleParams) -> Any:
        _, velocity, angle, angular_velocity = state.coordinates
        sin = jnp.sin(angle)
        cos = jnp.cos(angle)
        mass = params.cart_mass + params.pole_mass
        lever = params.pole_mass * params.half_length / mass
        force = jnp.where(action == 1, params.force, -params.force)
        push = force / mass + lever * angular_velocity**2 * sin
        angular_acceleration = (params.gravity * sin - push * cos) / (
            4 / 3 * params.half_length - lever * cos**2
        )
        acceleration = push - lever * angular_acceleration * cos
        rates = jnp.stack([velocity, acceleration, angular_velocity, angular_acceleration])
        coordinates = state.coordinates + params.dt * rates
        terminated = (jnp.abs(coordinates[0]) > self.MAX_X) | (
            jnp.abs(coordinates[2]) > self.MAX_ANGLE
        )
        return ClassicState(coordinates, state.time + 1), 1.0, terminated

    def observe(self, state: ClassicState) -> jax.Array:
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
    """Swing a rod up and hold it. The coordinates are its angle from upright and its velocity."""

    default_params = PendulumParams()

    def observation_space(self, params: PendulumParams) -> spaces.Box:
        high = np.array([1, 1, params.max_speed], np.float32)
        return spaces.Box(-high, high)

    def action_space(self, params: PendulumParams) -> spaces.Box:
        return spaces.Box(-params.max_torque, params.max_torque, (1,))

    def initial_state(self, key: jax.Array, params: PendulumParams) -> ClassicState:
        return ClassicState(jax.random.uniform(key, (2,), minval=-1) * jnp.array([math.pi, 1.0]), 0)

    def transition(self, state: ClassicState, action: jax.Array, params: PendulumParams) -> Any:
        angle, angular_velocity = state.coordinates
        torque = jnp.clip(action[0], -params.max_torque, params.max_torque)
        from_upright = (angle + math.pi) % math.tau - math.pi
        cost = from_upright**2 + 0.1 * angular_velocity**2 + 0.001 * torque**2
        inertia = params.mass * params.length**2 / 3
        angular_velocity += params.dt * (
            1.5 * params.gravity / params.length * jnp.sin(angle) + torque / inertia
        )
        angular_velocity = jnp.clip(angular_velocity, -params.max_speed, params.max_speed)
        coordinates = jnp.stack([angle + params.dt * angular_velocity, angular_velocity])
        return ClassicState(coordinates, state.time + 1), -cost, False

    def observe(self, state: ClassicState) -> jax.Array:
        angle, angular_velocity = state.coordinates
        return jnp.stack([jnp.cos(angle), jnp.sin(angle), angular_velocity])
