"""One gradient step of SAC, as pure functions.

The `TrainState` holds a `SoftCritic`, a target copy of its Q critic, and two Adam states: first the
critic's, and then the actor's.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from podrace.algorithms.base import Knobs, Metrics, TrainState
from podrace.algorithms.replay.update import Encoded, ReplayBatch, discounts, once_in
from podrace.nets.choice_values import action_weights, back_up, mean_value, policy_weights
from podrace.nets.distributions import ActionDistribution, sum_last_axis
from podrace.nets.layers import with_unit_weights
from podrace.nets.networks import Actor
from podrace.nets.optimisers import ADAM, initial_adam_state
from podrace.nets.q_critic import QCritic

ACTOR_METRICS = "policy_loss", "entropy"
_LOG_TEMPERATURE_RANGE = -20.0, 15.0
"""Without it, a target entropy that cannot be met would drive its temperature out of range."""


class SoftCritic(NamedTuple):
    """What SAC learns beside the actor."""

    q: QCritic
    log_temperature: Any
    """One for each discrete dimension, and then one for all the continuous ones."""


class _ActorStep(NamedTuple):
    actor: Actor
    log_temperature: Array
    adam: Any
    metrics: Metrics


def initial_state(actor: Actor, critic: SoftCritic) -> TrainState:
    critic_adam = initial_adam_state(_critic_weights(actor, critic.q))
    actor_adam = initial_adam_state((actor, critic.log_temperature))
    return TrainState(actor, critic, target=critic.q, optimisers=(critic_adam, actor_adam))


def gradient_step(
    state: TrainState,
    batch: ReplayBatch,
    knobs: Knobs,
    *,
    actor_every: int,
    endless: Mapping[str, bool],
) -> tuple[TrainState, Metrics]:
    """Train the critic. In one step out of `actor_every`, also train the actor and temperatures.

    `endless` says for each reward signal whether its return continues past the end of an episode.
    """
    state, metrics = _critic_step(state, batch, knobs, endless)
    critic_adam, actor_adam = state.optimisers

    def train_actor() -> _ActorStep:
        return _actor_step(state, batch, knobs)

    def skip_actor() -> _ActorStep:
        zeros = {name: jnp.zeros(()) for name in (*ACTOR_METRICS, "actor_steps")}
        return _ActorStep(state.actor, state.critic.log_temperature, actor_adam, zeros)

    result = once_in(actor_every, batch, train_actor, skip_actor)
    new_state = state._replace(
        actor=result.actor,
        critic=state.critic._replace(log_temperature=result.log_temperature),
        optimisers=(critic_adam, result.adam),
    )
    return new_state, metrics | result.metrics


def _critic_weights(actor: Actor, q: QCritic) -> tuple[QCritic, Actor | None]:
    """Return what the critic's loss trains. That includes the actor, if it shares its layers."""
    return q, actor if q.encoder is None else None


def _critic_step(
    state: TrainState, batch: ReplayBatch, knobs: Knobs, endless: Mapping[str, bool]
) -> tuple[TrainState, Metrics]:
    value_names = "value", *(f"{name}_value" for name in endless)

    def loss(weights: tuple[QCritic, Actor | None], batch: ReplayBatch) -> tuple[Array, Metrics]:
        q, shared_actor = weights
        now, following = batch.encode(shared_actor or state.actor)
        target = _soft_target(state, stop_gradient(following), batch, knobs, endless)
        measure = _cross_entropies if q.is_categorical else _squared_errors
        (q1_loss, q2_loss), value = measure(q, q.read(now.features, now.hidden), batch, target)
        values = dict(zip(value_names, map(batch.mean, value.T), strict=True))
        return q1_loss + q2_loss, {"q1_loss": q1_loss, "q2_loss": q2_loss} | values

    weights = _critic_weights(state.actor, state.critic.q)
    critic_adam, actor_adam = state.optimisers
    gradient, metrics = batch.gradient(loss, weights)
    direction, critic_adam = ADAM.update(gradient, critic_adam)
    q, shared_actor = _descend(weights, direction, knobs["critic_learning_rate"])
    new_state = TrainState(
        actor=shared_actor or state.actor,
        critic=state.critic._replace(q=q),
        target=optax.incremental_update(q, state.target, knobs["target_rate"]),
        optimisers=(critic_adam, actor_adam),
    )
    return new_state, metrics


def _descend(weights: Any, direction: Any, learning_rate: Array) -> Any:
    return with_unit_weights(optax.tree.add_scale(weights, -learning_rate, direction))


def _squared_errors(
    q: QCritic, inputs: Array, batch: ReplayBatch, target: Float[Array, "B R"]
) -> tuple[list[Array], Float[Array, "B R"]]:
    """Return each twin's loss, and the first twin's values."""
    twins = q.of_action(inputs, batch.action)
    losses = [batch.mean(sum_last_axis((twin - target) ** 2)) / twin.shape[1] for twin in twins]
    return losses, twins[0]


def _cross_entropies(
    q: QCritic, inputs: Array, batch: ReplayBatch, target: Float[Array, "B A"]
) -> tuple[list[Array], Float[Array, "B 1"]]:
    """Do the same for a categorical critic."""
    taken = action_weights(batch.action, q.choices)
    twins = q.choice_values(inputs, batch.action[:, len(q.choices) :])
    return [batch.mean(twin.loss(taken, target)) for twin in twins], twins[0].mean(taken)[:, None]


def _soft_target(
    state: TrainState,
    following: Encoded,
    batch: ReplayBatch,
    knobs: Knobs,
    endless: Mapping[str, bool],
) -> Float[Array, "B _"]:
    """Return each reward, plus the discounted soft value of the next observation.

    A categorical critic gets the whole distribution of the twin that has the lower mean.
    """
    policy = state.actor.distribution(following.hidden, following.mask)
    continuous, entropies = _sample(policy, batch.noise[:, 0])
    bonus = _entropy_bonus(entropies, state.critic)
    inputs = state.target.read(following.features, following.hidden)
    ended = batch.terminated[:, None] & ~jnp.array([[False, *endless.values()]])
    gammas = jnp.stack([knobs["gamma"], *(knobs[f"{name}_gamma"] for name in endless)])
    discount = discounts(batch, gammas)
    if state.target.is_categorical:
        weights = policy_weights(policy.probabilities(), state.target.choices)
        first, second = (
            twin.mixture(weights) for twin in state.target.choice_values(inputs, continuous)
        )
        lower = jnp.where((mean_value(first) < mean_value(second))[:, None], first, second)
        discount = jnp.where(ended, 0.0, discount)[:, 0]
        return back_up(lower, batch.reward + discount * bonus, discount)
    next_value = state.target.of_policy(inputs, policy, continuous)
    future = jnp.where(ended, 0.0, discount * (next_value + bonus[:, None]))
    return batch.reward.reshape(future.shape) + future


def _actor_step(state: TrainState, batch: ReplayBatch, knobs: Knobs) -> _ActorStep:
    q, log_temperature = state.critic

    def loss(weights: tuple[Actor, Array], batch: ReplayBatch) -> tuple[Array, Metrics]:
        actor, log_temperature = weights
        now, _ = batch.encode(actor)
        policy = actor.distribution(now.hidden, now.mask)
        continuous, entropies = _sample(policy, batch.noise[:, 1])
        values = q.of_policy(q.read(now.features, stop_gradient(now.hidden)), policy, continuous)
        bonus = _entropy_bonus(entropies, state.critic)
        policy_loss = -batch.mean(sum_last_axis(values) / values.shape[1] + bonus)
        excess = stop_gradient(entropies - _target_entropies(policy, knobs))
        metrics = {"policy_loss": policy_loss, "entropy": batch.mean(sum_last_axis(entropies))}
        temperature_loss = batch.mean(sum_last_axis(excess * log_temperature[None]))
        return policy_loss + temperature_loss, metrics

    _, adam = state.optimisers
    gradient, metrics = batch.gradient(loss, (state.actor, log_temperature))
    (actor_direction, temperature_direction), adam = ADAM.update(gradient, adam)
    log_temperature -= knobs["temperature_learning_rate"] * temperature_direction
    return _ActorStep(
        actor=_descend(state.actor, actor_direction, knobs["learning_rate"]),
        log_temperature=jnp.clip(log_temperature, *_LOG_TEMPERATURE_RANGE),
        adam=adam,
        metrics=metrics | {"actor_steps": jnp.ones(())},
    )


def _sample(policy: ActionDistribution, noise: Array) -> tuple[Array, Float[Array, "B _"]]:
    """Return a continuous action, and an entropy for each temperature.

    Discrete entropies are exact. The continuous one is estimated from the sample.
    """
    continuous, log_prob = policy.reparameterised(noise)
    sampled = [-sum_last_axis(log_prob)[:, None]] if noise.shape[1] else []
    return continuous, jnp.concatenate([policy.discrete_entropy(), *sampled], axis=1)


def _entropy_bonus(entropies: Float[Array, "B _"], critic: SoftCritic) -> Float[Array, " B"]:
    return sum_last_axis(entropies * jnp.exp(critic.log_temperature)[None])


def _target_entropies(policy: ActionDistribution, knobs: Knobs) -> Float[Array, "#B _"]:
    """Return each temperature's target. A discrete one is a share of the most that is possible."""
    targets = knobs["discrete_entropy"] * jnp.log(sum_last_axis(policy.legal.astype(jnp.float32)))
    if size := policy.mean.shape[1]:
        continuous = jnp.full((len(targets), 1), size * knobs["continuous_entropy"])
        targets = jnp.concatenate([targets, continuous], axis=1)
    return targets
