"""The loss of a policy-gradient update: the objective's surrogate, entropy and the critic."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from podrace.algorithms.base import Knobs, Metrics
from podrace.algorithms.policy_gradient.critic_heads import RewardHeads
from podrace.algorithms.policy_gradient.objective import Objective, kl_estimate
from podrace.nets.distributions import ActionDistribution, sum_last_axis
from podrace.nets.networks import Actor, Critic
from podrace.nets.observations import Features
from podrace.nets.team_critic import TeamCritic

MAX_LOG_RATIO = 20.0
"""Caps the log of a probability ratio. It is far past any clip, and its exponential is finite."""

Networks = tuple[Actor, Critic | TeamCritic | None]


class Inputs(NamedTuple):
    """What the networks read."""

    features: Features
    mask: Bool[Array, "T _"] | None
    memory: Float[Array, "T M"] | None
    restart: Bool[Array, " T"]
    action: Float[Array, "T A"]
    held_noise: Float[Array, "T C"] | None = None


class Samples(NamedTuple):
    """The rows that gradient steps learn from. They stay the same throughout an update."""

    inputs: Inputs
    real: Float[Array, " T"]
    """1 for a transition, and 0 for padding."""
    log_prob: Float[Array, "T _"]
    """From before the update. It has a column for each action dimension, or one for them all."""
    advantage: Float[Array, " T"]
    target: Float[Array, " T"]
    magnet: tuple[Array, Array, Array] | None
    """The magnet's action distribution. See `Update`."""
    predictions: list[Float[Array, " T"]]
    """The critic's predictions from before the update, if their change is to be clipped."""


@dataclass(frozen=True)
class Loss:
    objective: Objective
    heads: RewardHeads
    window: int
    """The number of rows that a memory is unrolled over."""
    per_dimension: bool
    """Whether each action dimension has a probability ratio of its own, as in ML-Agents."""
    clip_baseline: bool
    held_noise_share: float = 0.0

    def __call__(
        self, networks: Networks, samples: Samples, share: Any, knobs: Knobs
    ) -> tuple[Array, Metrics]:
        """Return the loss and the mean of each term. `share` is each row's weight in a mean."""
        actor, critic = networks
        hidden, distribution = self.forward(actor, samples.inputs)
        terms = self._policy_terms(distribution, samples, knobs)
        if critic is not None:
            predictions = critic.estimates(samples.inputs.features, hidden)
            terms |= self._critic_terms(predictions, samples, knobs)
        if samples.magnet is not None:
            terms["magnet_kl"] = sum_last_axis(distribution.kl_to(*samples.magnet))
        means = {name: jnp.sum(term * share) for name, term in terms.items()}
        loss = means["policy_loss"] - knobs["entropy_coef"] * means["entropy"]
        if critic is not None:
            loss += knobs["value_coef"] * (means["value_loss"] + means.get("baseline_loss", 0) / 2)
        if samples.magnet is not None:
            loss += knobs["magnet_coef"] * means["magnet_kl"]
        return loss, means

    def log_prob(self, distribution: ActionDistribution, inputs: Inputs) -> Float[Array, "T _"]:
        """Held noise was known when the agent acted, so the probability is conditional on it."""
        if inputs.held_noise is not None:
            distribution = distribution.given_held_noise(inputs.held_noise, self.held_noise_share)
        by_dimension = distribution.log_prob(inputs.action)
        return by_dimension if self.per_dimension else sum_last_axis(by_dimension)[:, None]

    def forward(self, actor: Actor, inputs: Inputs) -> tuple[Array, ActionDistribution]:
        """Return the actor's hidden units and its action distribution."""
        hidden = actor.unroll(inputs.features, inputs.memory, inputs.restart, self.window)
        return hidden, actor.distribution(hidden, inputs.mask)

    def _policy_terms(
        self, distribution: ActionDistribution, samples: Samples, knobs: Knobs
    ) -> Metrics:
        log_prob = self.log_prob(distribution, samples.inputs)
        log_ratio = jnp.minimum(log_prob - samples.log_prob, MAX_LOG_RATIO)
        columns = self.objective.surrogate(log_prob, log_ratio, samples.advantage[:, None], knobs)
        terms = {name: sum_last_axis(term) / term.shape[1] for name, term in columns.items()}
        entropy = distribution.entropy()
        continuous = distribution.mean.shape[1]
        if self.per_dimension and continuous:
            entropy = entropy.at[:, -continuous:].divide(continuous)
        terms["entropy"] = sum_last_axis(entropy)
        terms["kl"] = sum_last_axis(kl_estimate(log_ratio))
        return terms

    def _critic_terms(
        self, predictions: tuple[Array, ...], samples: Samples, knobs: Knobs
    ) -> Metrics:
        value, *baselines = predictions
        terms = {"value_loss": self.heads.mean((value - samples.target) ** 2)}
        if baselines:
            error = (baselines[0] - samples.target) ** 2
            if self.clip_baseline:
                before = samples.predictions[1]
                limit = knobs["clip_range"]
                clipped = before + jnp.clip(baselines[0] - before, -limit, limit)
                error = jnp.maximum(error, (clipped - samples.target) ** 2)
            terms["baseline_loss"] = self.heads.mean(error)
        return terms
