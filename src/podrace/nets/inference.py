"""Maps a batch of observations to actions. Training, evaluation and `Policy` all use this."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from podrace.config.policy_state import state_size
from podrace.core.actions import ActionDecoder, Decision, draw_noise
from podrace.core.spaces import MASK, MEMORY, Array, Arrays
from podrace.core.steps import concatenate_arrays
from podrace.nets.compiled import Compiled
from podrace.nets.distributions import ActionDistribution
from podrace.nets.model import ModelSpec, describe_program
from podrace.nets.observation_cache import ObservationCache
from podrace.nets.observations import Features

_MIN_PADDED_ROWS = 4
"""A smaller batch would run no faster, and would cost one more compile."""


class ForwardPass(NamedTuple):
    """What the actor computes for a batch, before any action is sampled."""

    features: Features
    hidden: jax.Array
    distribution: ActionDistribution
    next_state: jax.Array | None


class Inference:
    """An actor's weights on a device, with compiled code for each size of batch."""

    def __init__(
        self, model: ModelSpec, weights: Arrays | None = None, *, exact: bool = False
    ) -> None:
        """See `Compiled` for `exact`."""
        self.spec = model.spec
        self.state_size = state_size(model.network, model.spec)
        self.decode = ActionDecoder(self.spec)
        self._model = model
        self._leaves: list[jax.Array] | None = None
        self._structure = jax.tree.structure((model.acting.actor, model.acting.scaling()))

        # Each of these joins its results, because one output costs less to fetch than several.
        def decide(leaves: list[jax.Array], obs: Arrays, noise: jax.Array) -> jax.Array:
            decision = self.trace_decision(leaves, obs, noise)
            return jnp.concatenate([decision.action, decision.log_prob, decision.state], axis=1)

        def choose(leaves: list[jax.Array], obs: Arrays, noise: jax.Array) -> jax.Array:
            decision = self.trace_decision(leaves, obs, noise)
            return jnp.concatenate([decision.action, decision.state], axis=1)

        self._decide = Compiled(decide, exact=exact, description=describe_program("decide", model))
        self._choose = Compiled(choose, exact=exact, description=describe_program("choose", model))
        self._set_weights(model.acting.to_arrays() if weights is None else weights, device=None)

    @property
    def leaves(self) -> list[jax.Array]:
        """The weights on the device, as a flat list: the cheapest argument of a compiled call."""
        if self._leaves is None:
            self._leaves = self._upload()
        return self._leaves

    def decide(
        self,
        obs: Arrays,
        rng: np.random.Generator | None,
        usual_rows: int = 0,
        noise: Array | None = None,
        cache: ObservationCache | None = None,
    ) -> Decision:
        """Sample actions for a batch in storage form. With no `rng`, take the most likely ones.

        Unless the batch has `usual_rows`, it is padded to a power of two, to limit recompiling.
        `noise` takes the place of a draw from `rng`. A `cache` keeps the uploaded observations.
        """
        rows, size, obs = self.pad(obs, usual_rows)
        if noise is None:
            noise = draw_noise(self.spec, size, rng)
        elif size > rows:
            noise = np.pad(noise, [(0, size - rows), (0, 0)])
        if cache is not None:
            obs = jax.device_put(obs, self._device)
        on_device = self._decide((size, self._device), self.leaves, obs, noise)
        cached = None if cache is None else cache.add(obs, rows, self._device)
        output = np.asarray(on_device)
        dims = self.spec.action_dims
        return Decision(
            output[:rows, :dims], output[:rows, dims : 2 * dims], output[:rows, 2 * dims :], cached
        )

    def choose(
        self, obs: Arrays, rng: np.random.Generator | None, usual_rows: int = 0
    ) -> tuple[Array, Array]:
        """Like `decide`, for agents that do not learn. Return only the action and next state."""
        rows, size, obs = self.pad(obs, usual_rows)
        noise = draw_noise(self.spec, size, rng)
        output = np.asarray(self._choose((size, self._device), self.leaves, obs, noise))
        return output[:rows, : self.spec.action_dims], output[:rows, self.spec.action_dims :]

    def trace_decision(
        self, leaves: list[jax.Array], obs: Mapping[str, Any], noise: jax.Array
    ) -> Decision:
        """Do what `decide` does as a pure function of `self.leaves`, inside a compiled program."""
        result = self.forward(leaves, obs)
        action = result.distribution.sample(noise)
        return Decision(
            action=action,
            log_prob=result.distribution.log_prob(action),
            state=action[:, :0] if result.next_state is None else result.next_state,
        )

    def forward(self, leaves: list[jax.Array], obs: Mapping[str, Any]) -> ForwardPass:
        """Run the actor, as a pure function of `self.leaves`."""
        actor, scaling = jax.tree.unflatten(self._structure, leaves)
        features = self._model.reader.encode(obs, scaling)
        hidden, next_state = actor.step(features, obs.get(MEMORY))
        if stack := self._model.reader.frame_stack:
            next_state = stack.next_state(obs, jnp)
        return ForwardPass(features, hidden, actor.distribution(hidden, obs.get(MASK)), next_state)

    def best_value(self, leaves: list[jax.Array], obs: Mapping[str, Any]) -> jax.Array:
        """Return the value of the best legal action, for an actor whose outputs are values."""
        actor, _ = jax.tree.unflatten(self._structure, leaves)
        output = actor.head(self.forward(leaves, obs).hidden)
        best = actor.policy_head.best_choices(output, obs.get(MASK))
        return actor.policy_head.values(output).mean(best / len(self.spec.choices))

    def with_weights(self, weights: Arrays | None, device: Any) -> "Inference":
        """Return a copy on `device` that shares the compiled code. None keeps the same weights."""
        other = copy.copy(self)
        other._set_weights(self.weights if weights is None else weights, device)
        other._leaves = other._upload()
        return other

    def pad(self, obs: Arrays, usual_rows: int = 0) -> tuple[int, int, Arrays]:
        """Return the number of rows before padding, the number after, and the padded batch."""
        rows = len(next(iter(obs.values())))
        min_size = min(usual_rows, _MIN_PADDED_ROWS)
        size = rows if rows == usual_rows else max(min_size, 1 << (rows - 1).bit_length())
        if size > rows:
            obs = concatenate_arrays([obs, self._model.empty(size - rows)])
        return rows, size, obs

    def _set_weights(self, weights: Arrays, device: Any) -> None:
        self._params = self._model.acting.with_arrays(weights)
        self._leaves = None
        self.weights = weights
        self._device = device

    def _upload(self) -> list[jax.Array]:
        leaves = jax.tree.leaves((self._params.actor, self._params.scaling()))
        return jax.device_put(leaves, self._device)
