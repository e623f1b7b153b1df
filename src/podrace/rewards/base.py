"""What every reward signal has: a network that learns, and a reward that it gives."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from podrace.config.schema import NetworkConfig
from podrace.core.actions import action_limits
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import RoleSpec
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.layers import Initializer
from podrace.nets.model import ModelSpec
from podrace.nets.observations import Features, ObsPreprocessor
from podrace.nets.torsos import Torso

ADAM = optax.flatten(optax.scale_by_adam())

Metrics = dict[str, Array]


class Steps(NamedTuple):
    """Some transitions, in any order. Observations are raw, and may have further entries."""

    obs: dict[str, Any]
    action: Float[Array, "B A"]
    next_obs: dict[str, Any]
    terminated: Bool[Array, " B"]
    share: Float[Array, " B"]
    """Each row's part in a mean. Over all devices they sum to 1."""


class SignalState(NamedTuple):
    weights: Any
    kept: Any
    """What no gradient moves."""
    moments: Any
    """The mean and the variance of the Box observations, if they are to be standardised."""
    updates: Any
    adam: Any


class Given(NamedTuple):
    """What stays the same all run. It is an argument, so that no program holds a copy."""

    strength: Any
    learning_rate: Any
    expert: Any


class Signal(ABC):
    """`reward` and `learn` are pure. With several `learners`, they run inside its `spread`."""

    NAME: ClassVar[str]
    ENDLESS: ClassVar[bool]
    """Whether its return goes on past an episode's end, so that dying costs no novelty."""
    METRICS: ClassVar[tuple[str, ...]]

    def __init__(self, blueprint: ModelSpec, settings: Any, learners: DeviceMesh) -> None:
        self.settings, self.spec, self.learners = settings, blueprint.spec, learners
        self.network = NetworkConfig(**dict(settings.network))
        self.reader = ObsPreprocessor(self._inputs(), self.network)
        self.action_width = sum(self.spec.choices) + self.spec.continuous
        self._owner = RandomStreams(blueprint.seed), blueprint.role

    @property
    def metric_names(self) -> tuple[str, ...]:
        return self.METRICS

    def initial(self) -> SignalState:
        streams, role = self._owner
        weights, kept = self._build(
            Initializer(streams.generator(self.NAME, role), self.network.style)
        )
        size = sum(leaf.size for leaf in self.reader.boxes) * self.network.normalize_observations
        moments = np.array([[0] * size, [1] * size], np.float32) if size else None
        return SignalState(weights, kept, moments, np.zeros((), np.int32), fresh_adam(weights))

    @abstractmethod
    def reward(self, state: SignalState, given: Given, steps: Steps) -> Float[Array, " B"]:
        """Already multiplied by the strength."""

    def learn(self, state: SignalState, given: Given, steps: Steps) -> tuple[SignalState, Metrics]:
        """Take one gradient step."""
        state = self._normalising(state, steps.obs, steps.share)
        return self._descend(state, given, steps)

    @abstractmethod
    def _build(self, start: Initializer) -> tuple[Any, Any]:
        """Return the `weights` and what is `kept`."""

    @abstractmethod
    def _loss(self, weights: Any, state: SignalState, data: Any) -> tuple[Array, Metrics]: ...

    def _inputs(self) -> RoleSpec:
        return self.spec

    def _torso(self, start: Initializer) -> Torso:
        return Torso(self.reader, self.network, self.network.hidden, start)

    def _features(self, state: SignalState, obs: dict[str, Any]) -> Features:
        scaling = None
        if state.moments is not None:
            scaling = jnp.stack([state.moments[0], jax.lax.rsqrt(state.moments[1] + 1e-8)])
        return self.reader.encode(self._own(obs), scaling)

    def _own(self, obs: dict[str, Any]) -> dict[str, Any]:
        return {leaf.name: obs[leaf.name] for leaf in self.reader.spec.observation}

    def _actions(self, action: Float[Array, "B A"]) -> Float[Array, "B _"]:
        """Return the choices one-hot, and then the continuous values as the env got them."""
        low, high = action_limits(self.spec)
        action = jnp.clip(action, low[None], high[None])
        choices = [
            jax.nn.one_hot(action[:, i].astype(int), n) for i, n in enumerate(self.spec.choices)
        ]
        return jnp.concatenate([*choices, action[:, len(choices) :]], axis=1)

    def _normalising(self, state: SignalState, obs: dict[str, Any], share: Array) -> SignalState:
        """Every minibatch so far counts the same."""
        if state.moments is None:
            return state
        (old_mean, old_variance), part = state.moments, 1 / jnp.float32(state.updates + 1)
        values = self.reader.encode(self._own(obs), None).vector[:, : len(old_mean)]
        mean = self.learners.sum(share @ values)
        variance, delta = self.learners.sum(share @ (values - mean[None]) ** 2), mean - old_mean
        variance = (1 - part) * (old_variance + part * delta**2) + part * variance
        return state._replace(moments=jnp.stack([old_mean + part * delta, variance]))

    def _descend(self, state: SignalState, given: Given, data: Any) -> tuple[SignalState, Metrics]:
        found = jax.grad(self._loss, has_aux=True)(state.weights, state, data)
        gradient, metrics = self.learners.sum(found)
        direction, adam = ADAM.update(gradient, state.adam)
        weights = optax.tree.add_scale(state.weights, -given.learning_rate, direction)
        return state._replace(weights=weights, adam=adam, updates=state.updates + 1), metrics


def fresh_adam(weights: Any) -> Any:
    return jax.tree.map(lambda it: np.zeros(it.shape, it.dtype), jax.eval_shape(ADAM.init, weights))


def if_finite(weights: Any, value: Array) -> Array:
    """Return `value`, or NaN if a weight is not finite."""
    finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(weights)]).all()
    return jnp.where(finite, value, jnp.nan)
