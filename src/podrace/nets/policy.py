"""The one path from a raw observation to an env action, for training and for use alike."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from podrace.core.actions import ActionDecoder
from podrace.core.errors import ContractError, InputError
from podrace.core.spaces import MASK, MEMORY, Array, Arrays
from podrace.core.steps import concatenate_arrays
from podrace.core.validation import find_fault
from podrace.nets.compiled import Compiled
from podrace.nets.distributions import ActionDistribution, draw_noise
from podrace.nets.model import Blueprint, Valuing
from podrace.nets.observations import Features
from podrace.nets.q_critic import QCritic

_FEWEST_PADDED_ROWS = 4
"""A smaller batch would run no faster, and would cost one more compile."""


class Decision(NamedTuple):
    action: Any
    """As sampled. `Policy.decode` makes the env's action from it."""
    log_prob: Any
    state: Any
    """The memory's next state. It has no columns if there is no memory."""


class Policy:
    """A role's trained behaviour, as `podrace.load` returns it. Using it never changes it.

    `act`, `value` and `probabilities` take one observation as the env gives it, or a batch with a
    leading axis on every leaf. A `recurrent` policy also takes a `state`: `initial_state()` at the
    start of each episode, and after that the one that `act` returned.
    """

    def __init__(self, blueprint: Blueprint, weights: Arrays | None = None) -> None:
        self.spec = blueprint.spec
        self.decode = ActionDecoder(self.spec)
        self._blueprint = blueprint
        self._rng = np.random.default_rng()
        self._valuing: Valuing | QCritic | None = None
        self._decide = Compiled(lambda *args: jnp.concatenate(self.trace_decision(*args), axis=1))
        self._choose = Compiled(lambda *args: jnp.concatenate(self.trace_decision(*args)[::2], 1))
        self._probabilities = Compiled(lambda *args: self._trace(*args)[0].probabilities())
        self._value = Compiled(self._trace_value)
        self._structure = jax.tree.structure((blueprint.acting.actor, blueprint.acting.scaling()))
        self._set_weights(blueprint.acting.to_arrays() if weights is None else weights, None)

    @property
    def recurrent(self) -> bool:
        return self._blueprint.network.memory is not None

    @property
    def state_size(self) -> int:
        return self._blueprint.network.state_size

    def initial_state(self, rows: int | None = None) -> Array:
        """Return the state for the start of an episode, or for a batch of that many."""
        size = self.state_size
        return np.zeros(size if rows is None else (rows, size), np.float32)

    def act(self, obs: Any, deterministic: bool = True, mask: Any = None, state: Any = None) -> Any:
        """Return an action for `env.step`: the most likely one, or else a sample.

        A recurrent policy returns the action and its next state.
        """
        batch, select = self._read(obs, mask, state, needs_mask=True)
        sampled, state = self.choose(batch, None if deterministic else self._rng)
        parts = {name: values[select] for name, values in self.decode(sampled).items()}
        action = self.spec.action.nest(parts)
        return (action, state[select].copy()) if self.recurrent else action

    def value(self, obs: Any, state: Any = None, mask: Any = None) -> Any:
        """Return the critic's estimate of the discounted return, in the env's own reward units.

        SAC's includes its later entropy bonuses, and needs the `mask` if `act` does.
        """
        if self._valuing is None:
            if any(name.startswith("valuing.critic.attention.") for name in self._weights):
                raise InputError("This policy's critic reads a whole team, not one observation.")
            self._valuing = self._blueprint.saved_critic(self._weights)
            if self._valuing is None:
                raise InputError("This policy was saved without a critic, so it has no values.")
        batch, select = self._read(obs, mask, state, needs_mask=isinstance(self._valuing, QCritic))
        _, size, batch = self._pad(batch)
        values = np.array(self._value(size, self._valuing, self.leaves, batch))[select]
        return values if values.ndim else float(values)

    def probabilities(self, obs: Any, mask: Any = None, state: Any = None) -> Any:
        """Return each choice's probability: an array, or with several dimensions a list of them."""
        if not self.spec.choices:
            raise InputError("This policy's actions are continuous, so they have no probabilities.")
        batch, select = self._read(obs, mask, state, needs_mask=True)
        _, size, batch = self._pad(batch)
        padded = np.array(self._probabilities(size, self.leaves, batch))
        dimensions = [padded[select, i, :n] for i, n in enumerate(self.spec.choices)]
        return dimensions[0] if len(dimensions) == 1 else dimensions

    def seed(self, seed: int) -> None:
        """Make the samples of `act(deterministic=False)` repeatable."""
        self._rng = np.random.default_rng(seed)

    # What follows is for the runtime, and is not public.

    def decide(self, obs: Arrays, rng: np.random.Generator | None, usual_rows: int = 0) -> Decision:
        """Sample for a batch in storage form, or with no `rng` take the most likely actions.

        A batch of other than `usual_rows` is padded to a power of two, to bound recompiling.
        """
        rows, size, obs = self._pad(obs, usual_rows)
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
        rows, size, obs = self._pad(obs, usual_rows)
        noise = draw_noise(self.spec, size, rng)
        output = np.asarray(self._choose((size, self._device), self.leaves, obs, noise))
        return output[:rows, : self.spec.action_dims], output[:rows, self.spec.action_dims :]

    def trace_decision(self, leaves: Any, obs: Any, noise: jax.Array) -> Decision:
        """`decide` as a pure function of `self.leaves`, for use inside a larger program."""
        distribution, state, _, _ = self._trace(leaves, obs)
        action = distribution.sample(noise)
        return Decision(
            action, distribution.log_prob(action), action[:, :0] if state is None else state
        )

    def with_weights(self, weights: Arrays | None, device: Any) -> "Policy":
        """Return a policy on `device` that shares this one's compiled code."""
        other = copy.copy(self)
        other._set_weights(self._weights if weights is None else weights, device)
        return other

    def _set_weights(self, weights: Arrays, device: Any) -> None:
        acting = self._blueprint.acting.with_arrays(weights)
        # A flat list of device arrays is the cheapest argument that a compiled call can take.
        self.leaves = jax.device_put(jax.tree.leaves((acting.actor, acting.scaling())), device)
        self._weights, self._device, self._valuing = weights, device, None

    def _trace(self, leaves: Any, obs: Any) -> tuple[ActionDistribution, Any, Features, jax.Array]:
        actor, scaling = jax.tree.unflatten(self._structure, leaves)
        features = self._blueprint.reader.encode(obs, scaling)
        hidden, state = actor.step(features, obs.get(MEMORY))
        return actor.distribution(hidden, obs.get(MASK)), state, features, hidden

    def _trace_value(self, critic: Valuing | QCritic, leaves: Any, obs: Any) -> jax.Array:
        policy, _, features, hidden = self._trace(leaves, obs)
        if isinstance(critic, Valuing):
            return critic.value(features, hidden)
        likeliest, _ = policy.reparameterised(jnp.zeros_like(policy.mean))
        return critic.of_policy(critic.read(features, hidden), policy, likeliest)[:, 0]

    def _pad(self, obs: Arrays, usual_rows: int = 0) -> tuple[int, int, Arrays]:
        rows = len(next(iter(obs.values())))
        fewest = min(usual_rows, _FEWEST_PADDED_ROWS)
        size = rows if rows == usual_rows else max(fewest, 1 << (rows - 1).bit_length())
        if size > rows:
            obs = concatenate_arrays([obs, self._blueprint.empty(size - rows)])
        return rows, size, obs

    def _read(
        self, obs: Any, mask: Any, state: Any, *, needs_mask: bool
    ) -> tuple[Arrays, int | slice]:
        """Bring a user's input into storage form. Also return what picks its rows from a result."""
        spec, leaf = self.spec, self.spec.observation.leaves[0]
        if mask is None and spec.masked and isinstance(obs, Mapping):
            mask = obs.get(MASK)
        if mask is not None and not spec.masked:
            raise InputError("This policy was trained without action masks, so it takes none.")
        if self.recurrent and state is None:
            raise InputError("This policy is recurrent, so pass state=. See its initial_state().")
        try:
            shape = np.shape(leaf.pick(obs))
            single = len(shape) <= len(leaf.shape)
            batch = self._blueprint.empty(1 if single else shape[0])
            if single:
                spec.observation.write(batch, 0, obs)
            else:
                batch |= spec.observation.copy_batch(obs, shape[0])
            if needs_mask and spec.masked:
                if mask is None:
                    raise InputError("This policy was trained with action masks, so pass mask=.")
                batch[MASK][:] = spec.flatten_mask(mask, () if single else shape[:1])
            if self.recurrent:
                batch[MEMORY][:] = np.reshape(state, batch[MEMORY].shape)
        except (ContractError, ValueError) as error:
            raise InputError(f"The policy cannot read its input: {error}.") from None
        if fault := find_fault(spec, batch, deciding=True):
            raise InputError(f"The policy cannot read its input: {fault.what}.")
        return batch, 0 if single else slice(shape[0])
