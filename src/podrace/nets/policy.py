"""A trained policy as users call it: with raw observations, one at a time or in a batch."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from podrace.core.errors import ContractError, InputError
from podrace.core.spaces import MASK, MEMORY, Array, Arrays
from podrace.core.validation import find_fault
from podrace.nets.compiled import Compiled
from podrace.nets.devices import start_jax
from podrace.nets.inference import Inference
from podrace.nets.model import RETURN_SCALE, CriticParams, ModelSpec, saved_critic_kind
from podrace.nets.q_critic import QCritic


class Policy:
    """A role's trained behaviour, as `podrace.load` returns it. It can be pickled and copied.

    `act`, `value` and `probabilities` take one observation as the env gives it, or a batch with a
    leading axis on every leaf. A `recurrent` policy also takes a `state`: `initial_state()` at the
    start of each episode, and after that the one that `act` returned. If a policy that stacks
    frames, or whose memory podrace added, is given no `state`, it keeps its own until `reset()`.
    Only `value` needs the parts of an observation that are `network.critic_only`.
    """

    def __init__(self, model: ModelSpec, weights: Arrays | None = None) -> None:
        self.spec = model.spec
        self._model = model.in_float32()
        self._inference = Inference(self._model, weights, exact=True)
        self._rng = np.random.default_rng()
        self._own_state: Array | None = None
        self._needs_state = model.network.memory is not None
        self._critic_kind = saved_critic_kind(self._inference.weights)
        self._probabilities = Compiled(self._trace_probabilities, exact=True)
        self._value = Compiled(self._trace_value, exact=True)

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code and built networks are left out."""
        weights = {name: np.asarray(values) for name, values in self._inference.weights.items()}
        kept = {
            "_rng": copy.deepcopy(self._rng),
            "_own_state": self._own_state,
            "_needs_state": self._needs_state,
        }
        return {"model": replace(self._model), "weights": weights, "kept": kept}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        start_jax()
        Policy.__init__(self, stored["model"], stored["weights"])
        vars(self).update(stored["kept"])

    @property
    def recurrent(self) -> bool:
        """Whether it has a state: that of its `network.memory`, or its earlier frames."""
        return self._inference.state_size > 0

    def reset(self, rows: Any = None) -> None:
        """Forget the state that the policy keeps itself. Call it when an episode begins.

        For a batch, `rows` picks the episodes, as a list of indices or of flags.
        """
        if rows is None or self._own_state is None:
            self._own_state = None
        else:
            self._own_state = self._own_state.copy()
            self._own_state[rows] = 0

    def initial_state(self, rows: int | None = None) -> Array:
        """Return the state for the start of an episode, or for a batch of that many."""
        size = self._inference.state_size
        return np.zeros(size if rows is None else (rows, size), np.float32)

    def act(self, obs: Any, deterministic: bool = True, mask: Any = None, state: Any = None) -> Any:
        """Return an action for `env.step`: the most likely one, or else a sample.

        Given a `state`, a recurrent policy returns the action and its next state.
        """
        batch, selection = self._to_batch(obs, mask, state)
        sampled, next_state = self._inference.choose(batch, None if deterministic else self._rng)
        decoded = self._inference.decode(sampled)
        action = self.spec.action.nest({name: part[selection] for name, part in decoded.items()})
        if self.recurrent and state is not None:
            return action, next_state[selection].copy()
        self._own_state = next_state
        return action

    def value(self, obs: Any, state: Any = None, mask: Any = None) -> Any:
        """Return the critic's estimate of the discounted return, in the env's own reward units.

        SAC's estimate includes its future entropy bonuses. DQN's is that of its best action. Both
        need the `mask` if `act` does.
        """
        critic = self._critic
        batch, selection = self._to_batch(obs, mask, state, for_critic=critic is not None)
        _, size, batch = self._inference.pad(batch)
        values = np.array(self._value(size, critic, self._inference.leaves, batch))[selection]
        values = values * np.float32(self._inference.weights.get(RETURN_SCALE, 1))
        return values if values.ndim else float(values)

    def probabilities(self, obs: Any, mask: Any = None, state: Any = None) -> Any:
        """Return each choice's probability: an array, or with several dimensions a list of them."""
        if not self.spec.choices:
            raise InputError("This policy's actions are continuous, so they have no probabilities.")
        batch, selection = self._to_batch(obs, mask, state)
        _, size, batch = self._inference.pad(batch)
        padded = np.array(self._probabilities(size, self._inference.leaves, batch))
        dimensions = [padded[selection, i, :n] for i, n in enumerate(self.spec.choices)]
        return dimensions[0] if len(dimensions) == 1 else dimensions

    def seed(self, seed: int) -> None:
        """Make the samples of `act(deterministic=False)` repeatable."""
        self._rng = np.random.default_rng(seed)

    @cached_property
    def _critic(self) -> CriticParams | QCritic | None:
        """It is None if the actor itself gives the values."""
        if self._model.network.q_values:
            return None
        if self._critic_kind == "team_value":
            raise InputError("This policy's critic reads a whole team, not one observation.")
        if self._critic_kind == "none":
            raise InputError("This policy was saved without a critic, so it has no values.")
        return self._model.load_critic(self._inference.weights)

    def _own_state_for(self, batch: Arrays) -> Array | None:
        if not self.recurrent or self._own_state is None:
            return None
        if len(self._own_state) != len(batch[MEMORY]):
            raise ContractError("the batch has changed its size since the last reset()")
        return self._own_state

    def _trace_probabilities(self, leaves: list[jax.Array], obs: Arrays) -> jax.Array:
        return self._inference.forward(leaves, obs).distribution.probabilities()

    def _trace_value(
        self, critic: CriticParams | QCritic | None, leaves: list[jax.Array], obs: Arrays
    ) -> jax.Array:
        if critic is None:
            return self._inference.best_value(leaves, obs)
        result = self._inference.forward(leaves, obs)
        return critic.state_value(result.features, result.hidden, result.distribution)

    def _to_batch(
        self, obs: Any, mask: Any, state: Any, *, for_critic: bool = False
    ) -> tuple[Arrays, int | slice]:
        """Check a user's input, and return it as a batch in storage form.

        Also return the index that selects the user's row, or rows, from a padded result.
        """
        spec = self.spec if for_critic else self._model.reader.actor.spec
        needs_mask = not for_critic or self._critic_kind == "action_value"
        leaf = spec.observation.leaves[0]
        if mask is None and spec.masked and isinstance(obs, Mapping):
            mask = obs.get(MASK)
        if mask is not None and not spec.masked:
            raise InputError("This policy was trained without action masks, so it takes none.")
        if self._needs_state and state is None:
            raise InputError("This policy is recurrent, so pass state=. See its initial_state().")
        try:
            shape = np.shape(leaf.pick(obs))
            single = len(shape) <= len(leaf.shape)
            batch = self._model.empty(1 if single else shape[0])
            if single:
                spec.observation.write(batch, 0, obs)
            else:
                batch |= spec.observation.copy_batch(obs, shape[0])
            if needs_mask and spec.masked:
                if mask is None:
                    raise InputError("This policy was trained with action masks, so pass mask=.")
                batch[MASK][:] = spec.flatten_mask(mask, () if single else shape[:1])
            state = self._own_state_for(batch) if state is None else state
            if self.recurrent and state is not None:
                batch[MEMORY][:] = np.reshape(state, batch[MEMORY].shape)
        except (ContractError, ValueError) as error:
            raise InputError(f"The policy cannot read its input: {error}.") from None
        if fault := find_fault(spec, batch, deciding=True):
            raise InputError(f"The policy cannot read its input: {fault.what}.")
        return batch, 0 if single else slice(shape[0])


def keeping_own_state(policy: Policy) -> Policy:
    """Let a policy act without `state`. It is for one whose user never asked for memory."""
    policy._needs_state = False
    return policy


def with_weights(policy: Policy, weights: Arrays) -> Policy:
    """Return a new policy that shares the compiled code."""
    other = Policy.__new__(Policy)
    vars(other).update(vars(policy), _rng=np.random.default_rng(), _own_state=None)
    vars(other).pop("_critic", None)
    other._inference = policy._inference.with_weights(weights, device=None)
    return other
