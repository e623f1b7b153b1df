"""A trained policy as users call it: with raw observations, one at a time or in a batch."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from podrace.core.errors import ContractError, InputError
from podrace.core.spaces import MASK, MEMORY, Array, Arrays
from podrace.core.validation import find_fault
from podrace.nets.compiled import Compiled
from podrace.nets.inference import Inference
from podrace.nets.model import CriticParams, ModelSpec
from podrace.nets.q_critic import QCritic


class Policy:
    """A role's trained behaviour, as `podrace.load` returns it. Using it never changes it.

    `act`, `value` and `probabilities` take one observation as the env gives it, or a batch with a
    leading axis on every leaf. A `recurrent` policy also takes a `state`: `initial_state()` at the
    start of each episode, and after that the one that `act` returned.
    """

    def __init__(self, blueprint: ModelSpec, weights: Arrays | None = None) -> None:
        self._blueprint, self.spec = blueprint, blueprint.spec
        inference = self._inference = Inference(blueprint, weights)
        self._rng = np.random.default_rng()
        self._valuing: CriticParams | QCritic | None = None
        self._probabilities = Compiled(lambda *args: inference.trace(*args)[0].probabilities())
        self._value = Compiled(self._trace_value)

    @property
    def recurrent(self) -> bool:
        return self._blueprint.network.memory is not None

    def initial_state(self, rows: int | None = None) -> Array:
        """Return the state for the start of an episode, or for a batch of that many."""
        size = self._inference.state_size
        return np.zeros(size if rows is None else (rows, size), np.float32)

    def act(self, obs: Any, deterministic: bool = True, mask: Any = None, state: Any = None) -> Any:
        """Return an action for `env.step`: the most likely one, or else a sample.

        A recurrent policy returns the action and its next state.
        """
        batch, select = self._read(obs, mask, state, needs_mask=True)
        sampled, state = self._inference.choose(batch, None if deterministic else self._rng)
        parts = {name: values[select] for name, values in self._inference.decode(sampled).items()}
        action = self.spec.action.nest(parts)
        return (action, state[select].copy()) if self.recurrent else action

    def value(self, obs: Any, state: Any = None, mask: Any = None) -> Any:
        """Return the critic's estimate of the discounted return, in the env's own reward units.

        SAC's includes its later entropy bonuses, and needs the `mask` if `act` does.
        """
        if self._valuing is None:
            if any(
                name.startswith("valuing.critic.attention.") for name in self._inference.weights
            ):
                raise InputError("This policy's critic reads a whole team, not one observation.")
            self._valuing = self._blueprint.saved_critic(self._inference.weights)
            if self._valuing is None:
                raise InputError("This policy was saved without a critic, so it has no values.")
        batch, select = self._read(obs, mask, state, needs_mask=isinstance(self._valuing, QCritic))
        _, size, batch = self._inference.pad(batch)
        values = np.array(self._value(size, self._valuing, self._inference.leaves, batch))[select]
        return values if values.ndim else float(values)

    def probabilities(self, obs: Any, mask: Any = None, state: Any = None) -> Any:
        """Return each choice's probability: an array, or with several dimensions a list of them."""
        if not self.spec.choices:
            raise InputError("This policy's actions are continuous, so they have no probabilities.")
        batch, select = self._read(obs, mask, state, needs_mask=True)
        _, size, batch = self._inference.pad(batch)
        padded = np.array(self._probabilities(size, self._inference.leaves, batch))
        dimensions = [padded[select, i, :n] for i, n in enumerate(self.spec.choices)]
        return dimensions[0] if len(dimensions) == 1 else dimensions

    def seed(self, seed: int) -> None:
        """Make the samples of `act(deterministic=False)` repeatable."""
        self._rng = np.random.default_rng(seed)

    def _trace_value(self, critic: CriticParams | QCritic, leaves: Any, obs: Any) -> jax.Array:
        policy, _, features, hidden = self._inference.trace(leaves, obs)
        if isinstance(critic, CriticParams):
            return critic.value(features, hidden)
        likeliest, _ = policy.reparameterised(jnp.zeros_like(policy.mean))
        return critic.of_policy(critic.read(features, hidden), policy, likeliest)[:, 0]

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
