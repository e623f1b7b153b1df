"""The base class of reward signals. Each has a network that learns, and gives a reward."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from podrace.config.schema import NetworkConfig
from podrace.core.actions import action_limits
from podrace.core.running_moments import LEAST_VARIANCE, floored
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import RoleSpec
from podrace.nets.layers import Initializer
from podrace.nets.model import ModelSpec
from podrace.nets.observations import Features, ObsPreprocessor
from podrace.nets.optimisers import ADAM, initial_adam_state
from podrace.nets.torsos import Torso

Metrics = dict[str, Array]


class Steps(NamedTuple):
    """Some transitions, in any order, as NumPy or JAX arrays. Observations are not normalised."""

    obs: dict[str, Any]
    action: Any
    next_obs: dict[str, Any]
    terminated: Any
    share: Any = None
    """Each row's weight in a mean. Learning needs it, and giving rewards does not."""

    def take(self, rows: Any) -> "Steps":
        """Return these rows. An index past the end stands for the last row."""
        return jax.tree.map(lambda column: column.take(rows, 0, mode="clip"), self)


class SignalState(NamedTuple):
    """All that a signal saves in a checkpoint."""

    weights: Any
    kept: Any
    """State that no gradient changes."""
    moments: Any
    """The mean and the variance of the Box observations, if they are to be standardised."""
    updates: Any
    adam: Any


class Constants(NamedTuple):
    """What stays the same for a whole run. It is an argument, so that no program holds a copy."""

    strength: Any
    learning_rate: Any
    expert: Any
    """The demonstrations' observations, actions and terminations, if the signal has any."""


class Signal(ABC):
    """A source of extra reward. Its `reward` and `learn` are pure functions."""

    NAME: ClassVar[str]
    ENDLESS: ClassVar[bool]
    """Whether its return continues past the end of an episode, so that dying costs no novelty."""
    METRICS: ClassVar[tuple[str, ...]]
    READS_NEXT_OBS: ClassVar[bool] = True

    def __init__(self, model_spec: ModelSpec, settings: Any) -> None:
        self.settings = settings
        self.spec = model_spec.spec
        self.action_width = sum(self.spec.choices) + self.spec.continuous
        self.network = NetworkConfig(**dict(settings.network))
        self.preprocessor = ObsPreprocessor(self._input_spec(), self.network)
        self._model_spec = model_spec

    @property
    def metric_names(self) -> tuple[str, ...]:
        return self.METRICS

    def initial_state(self) -> SignalState:
        rng = RandomStreams(self._model_spec.seed).generator(self.NAME, self._model_spec.role)
        weights, kept = self._build(Initializer(rng, self.network.style))
        size = sum(leaf.size for leaf in self.preprocessor.boxes)
        moments = None
        if size and self.network.normalize_observations:
            moments = np.stack([np.zeros(size, np.float32), np.ones(size, np.float32)])
        return SignalState(
            weights=weights,
            kept=kept,
            moments=moments,
            updates=np.zeros((), np.int32),
            adam=initial_adam_state(weights),
        )

    @abstractmethod
    def reward(self, state: SignalState, constants: Constants, steps: Steps) -> Float[Array, " B"]:
        """Return each step's reward, already multiplied by the strength."""

    def learn(
        self, state: SignalState, constants: Constants, steps: Steps
    ) -> tuple[SignalState, Metrics]:
        """Take one gradient step."""
        state = self._update_moments(state, steps.obs, steps.share)
        return self._gradient_step(state, constants, steps)

    @abstractmethod
    def _build(self, initializer: Initializer) -> tuple[Any, Any]:
        """Return the first values of `SignalState.weights` and `SignalState.kept`."""

    @abstractmethod
    def _loss(self, weights: Any, state: SignalState, data: Any) -> tuple[Array, Metrics]: ...

    def _input_spec(self) -> RoleSpec:
        """Return the spaces of what the signal's network reads."""
        return self.spec

    def _make_torso(self, initializer: Initializer) -> Torso:
        return Torso(self.preprocessor, self.network, self.network.hidden, initializer)

    def _features(self, state: SignalState, obs: dict[str, Any]) -> Features:
        scaling = None
        if state.moments is not None:
            mean, variance = state.moments
            scaling = jnp.stack([mean, jax.lax.rsqrt(floored(mean, variance, LEAST_VARIANCE, jnp))])
        return self.preprocessor.encode(self._select_inputs(obs), scaling)

    def _select_inputs(self, obs: dict[str, Any]) -> dict[str, Any]:
        return {leaf.name: obs[leaf.name] for leaf in self.preprocessor.spec.observation}

    def _encode_actions(self, action: Float[Array, "B A"]) -> Float[Array, "B _"]:
        """Return the choices one-hot, and then the continuous values as the env received them."""
        low, high = action_limits(self.spec)
        action = jnp.clip(action, low[None], high[None])
        choices = [
            jax.nn.one_hot(action[:, i].astype(int), n) for i, n in enumerate(self.spec.choices)
        ]
        return jnp.concatenate([*choices, action[:, len(choices) :]], axis=1)

    def _update_moments(self, state: SignalState, obs: dict[str, Any], share: Array) -> SignalState:
        """Merge a minibatch into the normaliser. Every minibatch so far counts the same."""
        if state.moments is None:
            return state
        old_mean, old_variance = state.moments
        weight = 1 / jnp.float32(state.updates + 1)
        values = self.preprocessor.encode(self._select_inputs(obs), None).vector[:, : len(old_mean)]
        mean = share @ values
        variance = share @ (values - mean[None]) ** 2
        delta = mean - old_mean
        variance = (1 - weight) * (old_variance + weight * delta**2) + weight * variance
        return state._replace(moments=jnp.stack([old_mean + weight * delta, variance]))

    def _gradient_step(
        self, state: SignalState, constants: Constants, data: Any
    ) -> tuple[SignalState, Metrics]:
        gradient, metrics = jax.grad(self._loss, has_aux=True)(state.weights, state, data)
        direction, adam = ADAM.update(gradient, state.adam)
        weights = optax.tree.add_scale(state.weights, -constants.learning_rate, direction)
        return state._replace(weights=weights, adam=adam, updates=state.updates + 1), metrics


def nan_unless_finite(weights: Any, value: Array) -> Array:
    """Return `value`, or NaN if a weight is not finite."""
    finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(weights)]).all()
    return jnp.where(finite, value, jnp.nan)
