"""The last layer of a value critic: its scale, and one output (a head) for each reward."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from podrace.core.spaces import Arrays
from podrace.nets.layers import Dense
from podrace.nets.model import CriticParams
from podrace.nets.named_arrays import from_arrays, to_arrays

MIN_BATCH_SHARE = 0.01
"""The newest batch always counts for this much, so the scale follows the last hundred or so."""


class RewardHeads(NamedTuple):
    """The rewards that the critic has a head for: the env's first, and then each signal's.

    With signals, rewards, values and targets have a column for each head. Without, they are flat.
    """

    signals: tuple[str, ...]
    endless: tuple[bool, ...]
    """For each signal, whether its return continues past the end of an episode."""
    uses_env_reward: bool

    @property
    def reward_shape(self) -> tuple[int, ...]:
        """The shape of one transition's reward, and of its value."""
        return (1 + len(self.signals),) if self.signals else ()

    @property
    def first_used(self) -> int:
        """The first head that is learned from."""
        return 0 if self.uses_env_reward else 1

    def mean(self, values: Float[Array, "T *R"]) -> Float[Array, " T"]:
        """Average each row over the heads that are learned from."""
        return values[:, self.first_used :].mean(axis=1) if self.signals else values

    def add_signal_heads(
        self, critic: CriticParams, initial: CriticParams, training: Arrays
    ) -> CriticParams:
        """Add the heads saved in `training`. If that is empty, add copies of `initial`'s head."""
        if not self.signals:
            return critic
        heads = dict.fromkeys(self.signals, (initial.critic.head, initial.returns))
        if training:
            heads = from_arrays(heads, "heads", training)
        critics = [critic]
        for name in self.signals:
            head, returns = heads[name]
            critics.append(_with_head(initial, head, returns))
        return join_heads(critics)

    def env_critic(self, critic: CriticParams) -> CriticParams:
        """Return the critic with only the head for the env's reward."""
        return select_head(jax.device_get(critic), 0) if self.signals else critic

    def save_signal_heads(self, critic: CriticParams) -> Arrays:
        heads = {}
        for index, name in enumerate(self.signals, start=1):
            single = select_head(jax.device_get(critic), index)
            heads[name] = single.critic.head, single.returns
        return to_arrays(heads, "heads")


def select_head(params: CriticParams, index: int) -> CriticParams:
    head = params.critic.head
    column = slice(index, index + 1)
    single = Dense(head.weight[:, column], head.bias[column])
    return _with_head(params, single, params.returns[:, 0, index])


def join_heads(critics: Sequence[CriticParams], xp: Any = np) -> CriticParams:
    """Put all the critics' heads on the first one's layers. `xp` is NumPy or `jax.numpy`."""
    weight = xp.hstack([params.critic.head.weight for params in critics])
    bias = xp.hstack([params.critic.head.bias for params in critics])
    returns = xp.stack([params.returns for params in critics], 1)[:, None]
    return _with_head(critics[0], Dense(weight, bias), returns)


def rescale(
    params: CriticParams, target: Float[Array, " T"], share: Float[Array, ""]
) -> CriticParams:
    """Move the return statistics `share` of the way to a batch's, leaving every value as it was.

    This is Pop-Art (van Hasselt et al. 2016). Advantages are standardised anyway, so the size of
    the rewards matters only to the critic. Scaling its targets instead of the rewards needs no
    clipping, and keeps values in the env's own units.
    """
    xp: Any = target.__array_namespace__()
    old_mean, old_deviation = params.returns
    delta = target.mean() - old_mean
    mean = old_mean + share * delta
    variance = (1 - share) * (old_deviation**2 + share * delta**2) + share * target.var()
    deviation = xp.maximum(xp.sqrt(variance), 1e-2 * xp.abs(mean) + 1e-15)
    head = params.critic.head
    # A critic that was never trained has no values worth keeping, so it predicts the new mean.
    shift = xp.where(head.weight.any() | head.bias.any(), old_mean - mean, 0.0)
    head = Dense(
        head.weight * (old_deviation / deviation), (head.bias * old_deviation + shift) / deviation
    )
    return _with_head(params, head, xp.stack([mean, deviation]))


def _with_head(params: CriticParams, head: Dense, returns: Any) -> CriticParams:
    critic = copy.copy(params.critic)  # `eqx.tree_at` would take longer than a small update.
    object.__setattr__(critic, "head", head)
    return CriticParams(critic, returns)
