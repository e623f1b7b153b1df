"""The one path from a raw observation to an env action, for training and for use alike."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from podrace.core.actions import ActionDecoder
from podrace.core.errors import ContractError, InputError
from podrace.core.spaces import MASK, Array, Arrays
from podrace.core.steps import concatenate_arrays
from podrace.core.validation import find_fault
from podrace.nets.compiled import Compiled
from podrace.nets.distributions import ActionDistribution, draw_noise
from podrace.nets.model import Blueprint, Valuing
from podrace.nets.observations import encode


class Decision(NamedTuple):
    action: Array
    """As sampled. `Policy.decode` makes the env's action from it."""
    log_prob: Array


class Policy:
    """A role's trained behaviour, as `podrace.load` returns it. Using it never changes it.

    `act`, `value` and `probabilities` take one observation as the env gives it, or a batch with a
    leading axis on every leaf.
    """

    def __init__(self, blueprint: Blueprint, weights: Arrays | None = None) -> None:
        self.spec = blueprint.spec
        self.decode = ActionDecoder(self.spec)
        self._blueprint = blueprint
        self._rng = np.random.default_rng()
        self._valuing: Valuing | None = None
        self._initial = blueprint.acting()
        self._structure = jax.tree.structure((self._initial.actor, self._initial.scaling()))
        self._decide = Compiled(self._trace_decision)
        self._probabilities = Compiled(lambda *args: self._trace(*args).probabilities())
        self._value = Compiled(self._trace_value)
        self._set_weights(self._initial.to_arrays() if weights is None else weights)

    def act(self, obs: Any, deterministic: bool = True, mask: Any = None) -> Any:
        """Return an action for `env.step`: the most likely one, or else a sample."""
        batch, single = self._read(obs, mask, needs_mask=True)
        actions = self.decode(self.decide(batch, None if deterministic else self._rng).action)
        return self.spec.action.nest(
            {name: v[0] for name, v in actions.items()} if single else actions
        )

    def value(self, obs: Any) -> Any:
        """Return the critic's estimate of the discounted return, in the env's own reward units."""
        if self._valuing is None:
            if not any(name.startswith("valuing.") for name in self._weights):
                raise InputError("This policy was saved without a critic, so it has no values.")
            self._valuing = self._blueprint.valuing().with_arrays(self._weights)
        batch, single = self._read(obs, None, needs_mask=False)
        rows, size, batch = self._pad(batch)
        values = np.array(self._value(size, self._leaves, self._valuing, batch))[:rows]
        return float(values[0]) if single else values

    def probabilities(self, obs: Any, mask: Any = None) -> Any:
        """Return each choice's probability: an array, or with several dimensions a list of them."""
        if not self.spec.choices:
            raise InputError("This policy's actions are continuous, so they have no probabilities.")
        batch, single = self._read(obs, mask, needs_mask=True)
        rows, size, batch = self._pad(batch)
        padded = np.array(self._probabilities(size, self._leaves, batch))
        select = 0 if single else slice(rows)
        dimensions = [padded[select, i, :n] for i, n in enumerate(self.spec.choices)]
        return dimensions[0] if len(dimensions) == 1 else dimensions

    def seed(self, seed: int) -> None:
        """Make the samples of `act(deterministic=False)` repeatable."""
        self._rng = np.random.default_rng(seed)

    def decide(self, obs: Arrays, rng: np.random.Generator | None, usual_rows: int = 0) -> Decision:
        """Sample for a batch in storage form, or with no `rng` take the most likely actions.

        A batch of other than `usual_rows` is padded to a power of two, to bound recompiling.
        """
        rows, size, obs = self._pad(obs, usual_rows)
        noise = draw_noise(self.spec, size, rng)
        output = np.asarray(self._decide(size, self._leaves, obs, noise))
        dims = output.shape[1] // 2
        return Decision(output[:rows, :dims], output[:rows, dims:])

    def with_weights(self, weights: Arrays) -> "Policy":
        """Return a policy that has other weights and shares this one's compiled code."""
        other = copy.copy(self)
        other._set_weights(weights)
        return other

    def _set_weights(self, weights: Arrays) -> None:
        acting = self._initial.with_arrays(weights)
        # A flat list of device arrays is the cheapest argument that a compiled call can take.
        self._leaves = jax.device_put(jax.tree.leaves((acting.actor, acting.scaling())))
        self._weights = weights
        self._valuing = None

    def _trace(self, leaves: list[jax.Array], obs: dict[str, jax.Array]) -> ActionDistribution:
        actor, scaling = jax.tree.unflatten(self._structure, leaves)
        return actor.distribution(actor.torso(encode(self.spec, obs, scaling)), obs.get(MASK))

    def _trace_decision(self, leaves: Any, obs: Any, noise: jax.Array) -> jax.Array:
        distribution = self._trace(leaves, obs)
        action = distribution.sample(noise)
        return jnp.concatenate([action, distribution.log_prob(action)], axis=1)

    def _trace_value(self, leaves: Any, valuing: Any, obs: Any) -> jax.Array:
        actor, scaling = jax.tree.unflatten(self._structure, leaves)
        features = encode(self.spec, obs, scaling)
        return valuing.value(features, actor.torso(features))

    def _pad(self, obs: Arrays, usual_rows: int = 0) -> tuple[int, int, Arrays]:
        rows = len(next(iter(obs.values())))
        size = rows if rows == usual_rows else 1 << (rows - 1).bit_length()
        if size > rows:
            obs = concatenate_arrays([obs, self.spec.empty(size - rows)])
        return rows, size, obs

    def _read(self, obs: Any, mask: Any, *, needs_mask: bool) -> tuple[Arrays, bool]:
        """Bring a user's observations and masks into storage form, or say what is wrong."""
        spec, leaf = self.spec, self.spec.observation.leaves[0]
        if mask is None and spec.masked and isinstance(obs, Mapping):
            mask = obs.get(MASK)
        if needs_mask and spec.masked and mask is None:
            raise InputError("This policy was trained with action masks, so pass mask=.")
        if mask is not None and not spec.masked:
            raise InputError("This policy was trained without action masks, so it takes none.")
        try:
            shape = np.shape(leaf.pick(obs))
            single = len(shape) <= len(leaf.shape)
            batch = spec.empty(1 if single else shape[0])
            if single:
                spec.observation.write(batch, 0, obs)
            else:
                batch |= spec.observation.copy_batch(obs, shape[0])
            if needs_mask and mask is not None:
                batch[MASK][:] = spec.flatten_mask(mask, () if single else shape[:1])
        except (ContractError, ValueError) as error:
            raise InputError(f"The policy cannot read its input: {error}.") from None
        if fault := find_fault(spec, batch, deciding=True):
            raise InputError(f"The policy cannot read its input: {fault.what}.")
        return batch, single
