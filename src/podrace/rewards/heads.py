"""A critic with a head for each reward, and the policy-gradient update that trains it.

The env's own reward comes first. Rewards, values and targets have a column for each head.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.algorithms.loss import Metrics
from podrace.algorithms.objective import Estimate, Knobs
from podrace.algorithms.update import Outcomes, Update
from podrace.nets.layers import Dense
from podrace.nets.model import CriticParams


def one_head(valuing: CriticParams, index: int) -> CriticParams:
    head, own = valuing.critic.head, slice(index, index + 1)
    head = Dense(head.weight[:, own], head.bias[own])
    return CriticParams(with_head(valuing, head), valuing.returns[:, 0, index])


def joined(each: Sequence[CriticParams], xp: Any = np) -> CriticParams:
    """Put all their heads on the first one's layers."""
    heads = [it.critic.head for it in each]
    head = Dense(xp.hstack([it.weight for it in heads]), xp.hstack([it.bias for it in heads]))
    return CriticParams(with_head(each[0], head), xp.stack([it.returns for it in each], 1)[:, None])


def with_head(valuing: CriticParams, head: Dense) -> Any:
    return eqx.tree_at(lambda critic: critic.head, valuing.critic, head)


@dataclass(frozen=True, kw_only=True)
class HeadsUpdate(Update):
    """Each reward has its own discount and target. The advantage is the mean of theirs."""

    names: tuple[str, ...]
    endless: tuple[bool, ...]
    """These two are of the signals, without the env's reward."""
    uses_env: bool

    def _estimate(
        self,
        valuing: CriticParams | None,
        outcomes: Outcomes,
        log_importance: Array,
        estimates: list[Array],
        knobs: Knobs,
    ) -> tuple[CriticParams, Estimate, Metrics]:
        assert valuing is not None
        prefixes, found = ("", *(f"{name}_" for name in self.names)), []
        for i, (prefix, endless) in enumerate(zip(prefixes, (False, *self.endless), strict=True)):
            own = outcomes._replace(
                reward=outcomes.reward[:, i],
                terminated=outcomes.terminated & (not endless),
                cut_value=outcomes.cut_value[:, i],
            )
            columns, gamma = [it[:, i] for it in estimates], {"gamma": knobs[f"{prefix}gamma"]}
            arguments = one_head(valuing, i), own, log_importance, columns, {**knobs, **gamma}
            found.append(super()._estimate(*arguments))
        valuings: Any = [it[0] for it in found]
        advantages, weights, targets = zip(*(it[1] for it in found), strict=True)
        advantage = self._per_row(jnp.stack(advantages, axis=1))
        metrics = {
            prefix + name: value
            for prefix, (_, _, own_metrics) in zip(prefixes, found, strict=True)
            for name, value in own_metrics.items()
        }
        metrics["explained_variance"] = found[not self.uses_env][2]["explained_variance"]
        estimate = Estimate(advantage, weights[0], jnp.stack(targets, axis=1))
        return joined(valuings, jnp), estimate, metrics

    def _per_row(self, values: Float[Array, "T R"]) -> Float[Array, " T"]:
        return values[:, int(not self.uses_env) :].mean(axis=1)
