"""What a policy-gradient update descends: an objective's surrogate, entropy and the critic."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from podrace.algorithms.objective import Knobs, Objective, kl_estimate
from podrace.nets.distributions import total
from podrace.nets.networks import Actor, Critic
from podrace.nets.observations import Features
from podrace.nets.team_critic import TeamCritic

LOG_LIMIT = 20.0
"""On the log of a ratio of probabilities: far past any clip, and its exponential is finite."""

Networks = tuple[Actor, Critic | TeamCritic | None]
Metrics = dict[str, Array]


class Inputs(NamedTuple):
    """What the networks read."""

    features: Features
    mask: Bool[Array, "T _"] | None
    memory: Float[Array, "T M"] | None
    restart: Bool[Array, " T"]
    action: Float[Array, "T A"]


class Samples(NamedTuple):
    inputs: Inputs
    real: Float[Array, " T"]
    """1, or 0 for padding."""
    log_prob: Float[Array, "T _"]
    """Before the update: of each dimension, or in one column of the whole action."""
    advantage: Float[Array, " T"]
    target: Float[Array, " T"]
    magnet: tuple[Array, Array, Array] | None
    estimates: list[Float[Array, " T"]]
    """The critic's, before the update, if they are to be clipped."""


@dataclass(frozen=True)
class Loss:
    objective: Objective
    window: int
    """The rows that a memory is unrolled over."""
    per_dimension: bool
    clip_baseline: bool
    per_row: Callable[[Array], Array]
    """Joins the errors of a critic's heads."""

    def __call__(
        self, networks: Networks, samples: Samples, share: Any, knobs: Knobs
    ) -> tuple[Array, Metrics]:
        """`share` is each row's weight in the means, which are the metrics."""
        actor, critic = networks
        hidden, distribution = self.forward(actor, samples.inputs)
        log_prob = self.log_prob(distribution, samples.inputs.action)
        log_ratio = jnp.minimum(log_prob - samples.log_prob, LOG_LIMIT)
        terms = self.objective.surrogate(log_prob, log_ratio, samples.advantage[:, None], knobs)
        rows = {name: total(term) / term.shape[1] for name, term in terms.items()}
        entropy, continuous = distribution.entropy(), distribution.mean.shape[1]
        if self.per_dimension and continuous:
            entropy = entropy.at[:, -continuous:].divide(continuous)
        rows |= {"entropy": total(entropy), "kl": total(kl_estimate(log_ratio))}
        estimates = () if critic is None else critic.estimates(samples.inputs.features, hidden)
        for i, estimate in enumerate(estimates):
            error = (estimate - samples.target) ** 2
            if self.clip_baseline and i:
                before, reach = samples.estimates[i], knobs["clip_range"]
                near = before + jnp.clip(estimate - before, -reach, reach)
                error = jnp.maximum(error, (near - samples.target) ** 2)
            rows["baseline_loss" if i else "value_loss"] = self.per_row(error)
        if samples.magnet is not None:
            rows["magnet_kl"] = total(distribution.kl_to(*samples.magnet))
        means = {name: jnp.sum(column * share) for name, column in rows.items()}
        loss = means["policy_loss"] - knobs["entropy_coef"] * means["entropy"]
        if critic is not None:
            loss += knobs["value_coef"] * (means["value_loss"] + means.get("baseline_loss", 0) / 2)
        if samples.magnet is not None:
            loss += knobs["magnet_coef"] * means["magnet_kl"]
        return loss, means

    def log_prob(self, distribution: Any, action: Array) -> Float[Array, "T _"]:
        each = distribution.log_prob(action)
        return each if self.per_dimension else total(each)[:, None]

    def forward(self, actor: Actor, inputs: Inputs) -> Any:
        hidden = actor.unroll(inputs.features, inputs.memory, inputs.restart, self.window)
        return hidden, actor.distribution(hidden, inputs.mask)
