"""PPO's update as one pure function: values, advantages, and every epoch and minibatch."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from podrace.algorithms.returns import explained_variance, gae, standardise
from podrace.algorithms.value_scale import rescale
from podrace.core.spaces import MASK, RoleSpec
from podrace.nets.model import Valuing
from podrace.nets.networks import Actor, Critic
from podrace.nets.observations import encode

MAX_IMPORTANCE = 100.0
"""The cap on a stale transition's weight."""


class State(NamedTuple):
    actor: Actor
    valuing: Valuing
    optimisers: tuple[Any, Any]


class Batch(NamedTuple):
    """Columns of `Transitions`: NumPy arrays on the way in, and JAX's inside the update."""

    obs: dict[str, Any]
    action: Any
    log_prob: Any
    reward: Any
    terminated: Any
    cut: Any
    cut_value: Any
    """Where `cut`, the value of the observation that the transition led to."""


class Knobs(NamedTuple):
    """Arguments, not constants, so that changing one needs no compiling."""

    learning_rate: Any
    critic_learning_rate: Any
    gamma: Any
    gae_lambda: Any
    clip_range: Any
    entropy_coef: Any
    value_coef: Any
    max_grad_norm: Any
    kl_limit: Any
    return_share: Any
    """How far the return statistics move toward this batch's. At 0 they stay."""


class Samples(NamedTuple):
    features: Float[Array, "T F"]
    mask: Bool[Array, "T _"] | None
    action: Float[Array, "T A"]
    proximal_log_prob: Float[Array, " T"]
    weighted_advantage: Float[Array, " T"]
    target: Float[Array, " T"]


STEP_METRICS = ("policy_loss", "value_loss", "entropy", "kl", "clip_fraction", "grad_norm")
METRICS = (*STEP_METRICS, "gradient_steps", "explained_variance", "behaviour_kl")


def optimiser(max_grad_norm: Any) -> Any:
    """Adam on one flat vector, which compiles in half the time of Adam on each layer."""
    return optax.flatten(
        optax.chain(optax.clip_by_global_norm(max_grad_norm), optax.scale_by_adam(eps=1e-5))
    )


def clipped_surrogate(
    log_ratio: Float[Array, " T"], advantage: Float[Array, " T"], clip_range: Any
) -> Float[Array, " T"]:
    """The objective to maximise (Schulman et al. 2017, arXiv:1707.06347)."""
    ratio = jnp.exp(log_ratio)
    clipped = jnp.clip(ratio, 1 - clip_range, 1 + clip_range)
    return jnp.minimum(ratio * advantage, clipped * advantage)


def _kl(log_ratio: Float[Array, " T"]) -> Float[Array, ""]:
    """An unbiased estimate of KL(old, new) that is never negative."""
    return jnp.mean(jnp.expm1(log_ratio) - log_ratio)


def loss(networks: tuple[Actor, Critic], samples: Samples, knobs: Knobs) -> tuple[Array, Array]:
    actor, critic = networks
    hidden = actor.torso(samples.features)
    distribution = actor.distribution(hidden, samples.mask)
    log_ratio = distribution.log_prob(samples.action).sum(1) - samples.proximal_log_prob
    log_ratio = jnp.minimum(log_ratio, 20.0)  # Far past any clip; keeps exp finite.
    policy_loss = -clipped_surrogate(log_ratio, samples.weighted_advantage, knobs.clip_range).mean()
    value_loss = jnp.mean((critic(samples.features, hidden) - samples.target) ** 2)
    entropy = distribution.entropy().sum(1).mean()
    clip_fraction = jnp.mean(jnp.abs(jnp.expm1(log_ratio)) > knobs.clip_range, dtype=jnp.float32)
    total = policy_loss + knobs.value_coef * value_loss - knobs.entropy_coef * entropy
    return total, jnp.stack([policy_loss, value_loss, entropy, _kl(log_ratio), clip_fraction])


def prepare(
    spec: RoleSpec, state: State, scaling: Array | None, batch: Batch, knobs: Knobs
) -> tuple[Valuing, Samples, Array]:
    """Judge a batch by the weights as they are before the update.

    This is the decoupled objective (Hilton et al. 2021, arXiv:2110.00641). The clip holds the new
    policy near this *proximal* one, and each transition is weighted by the proximal policy's
    probability over that of the policy that acted. For fresh transitions the weight is 1.
    """
    features = encode(spec, batch.obs, scaling)
    hidden = state.actor.torso(features)
    mask = batch.obs.get(MASK)
    proximal = state.actor.distribution(hidden, mask).log_prob(batch.action).sum(1)
    log_importance = jnp.minimum(proximal - batch.log_prob.sum(1), jnp.log(MAX_IMPORTANCE))

    value = state.valuing.value(features, hidden)
    next_value = jnp.where(batch.cut, batch.cut_value, jnp.roll(value, -1))
    ends = batch.terminated, batch.cut
    advantage = gae(batch.reward, value, next_value, *ends, gamma=knobs.gamma, lam=knobs.gae_lambda)
    target = value + advantage
    valuing = rescale(state.valuing, target, knobs.return_share)

    samples = Samples(
        features,
        mask,
        batch.action,
        proximal,
        standardise(advantage) * jnp.exp(log_importance),
        (target - valuing.returns[0]) / valuing.returns[1],
    )
    return valuing, samples, jnp.stack([explained_variance(target, value), _kl(log_importance)])


def update(
    spec: RoleSpec,
    state: State,
    scaling: Array | None,
    batch: Batch,
    minibatches: Int[Array, "steps rows"],
    packed_knobs: Float[Array, " _"],
) -> tuple[State, Float[Array, " _"]]:
    """Return the new state, and METRICS. If any weight is not finite, neither are the metrics.

    The first minibatch that finds the policy past the KL limit is not applied, and is the last.
    The actor's and the critic's gradients are clipped separately.
    """
    knobs = Knobs(*packed_knobs)
    valuing, samples, batch_metrics = prepare(spec, state, scaling, batch, knobs)
    adam = optimiser(knobs.max_grad_norm)

    def descend(carry: Any) -> Any:
        steps, _, networks, optimisers, sums = carry
        rows = minibatches[steps]
        minibatch = jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds"), samples)
        gradients, metrics = jax.grad(loss, has_aux=True)(networks, minibatch, knobs)
        within_limit = ~(metrics[STEP_METRICS.index("kl")] > knobs.kl_limit)
        moved, moments = [], []
        rates = knobs.learning_rate, knobs.critic_learning_rate
        for network, gradient, moment, rate in zip(
            networks, gradients, optimisers, rates, strict=True
        ):
            direction, moment = adam.update(gradient, moment)
            moved.append(
                optax.tree.add_scale(network, jnp.where(within_limit, -rate, 0), direction)
            )
            moments.append(moment)
        sums += jnp.append(metrics, optax.tree.norm(gradients[0]))
        return steps + 1, within_limit, tuple(moved), tuple(moments), sums

    steps, within_limit, (actor, critic), optimisers, sums = jax.lax.while_loop(
        lambda carry: (carry[0] < len(minibatches)) & carry[1],
        descend,
        (0, True, (state.actor, valuing.critic), state.optimisers, jnp.zeros(len(STEP_METRICS))),
    )
    state = State(actor, Valuing(critic, valuing.returns), optimisers)
    applied = jnp.where(within_limit, steps, steps - 1).astype(jnp.float32)
    metrics = jnp.concatenate([sums / jnp.float32(steps), applied[None], batch_metrics])
    weights = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves((actor, state.valuing))])
    return state, jnp.where(jnp.isfinite(weights).all(), metrics, jnp.nan)


def values(
    spec: RoleSpec, actor: Actor, valuing: Valuing, scaling: Array | None, obs: dict[str, Array]
) -> Float[Array, " B"]:
    features = encode(spec, obs, scaling)
    return valuing.value(features, actor.torso(features))
