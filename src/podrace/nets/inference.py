"""The one path from a batch of observations to actions, for training and for use alike."""

import copy
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from podrace.core.actions import ActionDecoder
from podrace.core.spaces import MASK, MEMORY, Array, Arrays
from podrace.core.steps import concatenate_arrays
from podrace.nets.compiled import Compiled
from podrace.nets.distributions import ActionDistribution, draw_noise
from podrace.nets.model import ModelSpec
from podrace.nets.observations import Features

_FEWEST_PADDED_ROWS = 4
"""A smaller batch would run no faster, and would cost one more compile."""


class Decision(NamedTuple):
    action: Any
    """As sampled. `Inference.decode` makes the env's action from it."""
    log_prob: Any
    state: Any
    """The memory's next state. It has no columns if there is no memory."""


class Inference:
    """An actor's weights on a device, with compiled code for each size of batch."""

    def __init__(self, blueprint: ModelSpec, weights: Arrays | None = None) -> None:
        self.spec, self.state_size = blueprint.spec, blueprint.network.state_size
        self.decode = ActionDecoder(self.spec)
        self._blueprint = blueprint
        self._decide = Compiled(lambda *args: jnp.concatenate(self.trace_decision(*args), axis=1))
        self._choose = Compiled(lambda *args: jnp.concatenate(self.trace_decision(*args)[::2], 1))
        self._structure = jax.tree.structure((blueprint.acting.actor, blueprint.acting.scaling()))
        self._set_weights(blueprint.acting.to_arrays() if weights is None else weights, None)

    def decide(self, obs: Arrays, rng: np.random.Generator | None, usual_rows: int = 0) -> Decision:
        """Sample for a batch in storage form, or with no `rng` take the most likely actions.

        A batch of other than `usual_rows` is padded to a power of two, to bound recompiling.
        """
        rows, size, obs = self.pad(obs, usual_rows)
        noise = draw_noise(self.spec, size, rng)
        # One output costs less to fetch than three.
        output = np.asarray(self._decide((size, self._device), self.leaves, obs, noise))
        dims = self.spec.action_dims
        return Decision(
            output[:rows, :dims], output[:rows, dims : 2 * dims], output[:rows, 2 * dims :]
        )

    def choose(
        self, obs: Arrays, rng: np.random.Generator | None, usual_rows: int = 0
    ) -> tuple[Array, Array]:
        """`decide` for agents that do not learn: the action and the next state, and no more."""
        rows, size, obs = self.pad(obs, usual_rows)
        noise = draw_noise(self.spec, size, rng)
        output = np.asarray(self._choose((size, self._device), self.leaves, obs, noise))
        return output[:rows, : self.spec.action_dims], output[:rows, self.spec.action_dims :]

    def trace_decision(self, leaves: Any, obs: Any, noise: jax.Array) -> Decision:
        """`decide` as a pure function of `self.leaves`, for use inside a larger program."""
        distribution, state, _, _ = self.trace(leaves, obs)
        action = distribution.sample(noise)
        return Decision(
            action, distribution.log_prob(action), action[:, :0] if state is None else state
        )

    def with_weights(self, weights: Arrays | None, device: Any) -> "Inference":
        """Return one on `device` that shares this one's compiled code."""
        other = copy.copy(self)
        other._set_weights(self.weights if weights is None else weights, device)
        return other

    def _set_weights(self, weights: Arrays, device: Any) -> None:
        acting = self._blueprint.acting.with_arrays(weights)
        # A flat list of device arrays is the cheapest argument that a compiled call can take.
        self.leaves = jax.device_put(jax.tree.leaves((acting.actor, acting.scaling())), device)
        self.weights, self._device = weights, device

    def trace(self, leaves: Any, obs: Any) -> tuple[ActionDistribution, Any, Features, jax.Array]:
        """Return the distribution, the next state, the features and the hidden units."""
        actor, scaling = jax.tree.unflatten(self._structure, leaves)
        features = self._blueprint.reader.encode(obs, scaling)
        hidden, state = actor.step(features, obs.get(MEMORY))
        return actor.distribution(hidden, obs.get(MASK)), state, features, hidden

    def pad(self, obs: Arrays, usual_rows: int = 0) -> tuple[int, int, Arrays]:
        """Return the rows before padding, those after, and the padded batch."""
        rows = len(next(iter(obs.values())))
        fewest = min(usual_rows, _FEWEST_PADDED_ROWS)
        size = rows if rows == usual_rows else max(fewest, 1 << (rows - 1).bit_length())
        if size > rows:
            obs = concatenate_arrays([obs, self._blueprint.empty(size - rows)])
        return rows, size, obs
