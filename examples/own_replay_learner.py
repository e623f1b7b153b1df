r"""Adds a replay learner: double DQN (van Hasselt et al. 2016, arXiv:1509.06461).

    podrace train CartPole-v1 --steps 30000 \
        --set algorithm.name=examples/own_replay_learner.py:DoubleDQN

It is for an env with one discrete action. The actor's logits, times `temperature`, are the
Q-values. So training explores by sampling from their softmax, and the deployed policy is greedy.
The replay buffer, memory, devices, resuming and export all come from the class that it extends.
"""

from typing import Any, ClassVar

import jax.numpy as jnp
import optax
from jax import Array

from podrace.extend.algorithms import (
    Fraction,
    Knobs,
    OffPolicy,
    OffPolicyConfig,
    Positive,
    ReplayBatch,
    TrainState,
)

ADAM = optax.scale_by_adam()


class DoubleDQN(OffPolicy):
    """The actor chooses the next action, and a slow copy of the actor says what it is worth."""

    class Settings(OffPolicyConfig):
        NETWORK: ClassVar = {"activation": "relu"}

        temperature: Positive = 0.2
        """An action that is worth this much less than another is tried e times less often."""
        target_rate: Fraction = 0.01
        """How far the slow copy moves in a gradient step."""

    STEP_METRICS = ("q_loss", "value")

    def initial_state(self, actor: Any, critic: None) -> TrainState:
        return TrainState(actor, target=actor, optimisers=ADAM.init(actor))

    def gradient_step(
        self, state: TrainState, batch: ReplayBatch, knobs: Knobs
    ) -> tuple[TrainState, dict[str, Array]]:
        """JAX traces this once. `knobs` holds every setting that is a real number."""

        def q_values(network: Any, hidden: Array, action: Array) -> Array:
            logits = jnp.take_along_axis(network.head(hidden), action.astype(int), axis=1)
            return knobs["temperature"] * logits[:, 0]

        def loss(actor: Any, batch: ReplayBatch) -> tuple[Array, dict[str, Array]]:
            now, _ = batch.encode(actor)
            _, following = batch.encode(state.actor)  # No gradient flows through `state`.
            _, following_for_target = batch.encode(state.target)
            next_logits = state.actor.head(following.hidden)
            if following.mask is not None:
                next_logits = jnp.where(following.mask, next_logits, -jnp.inf)
            best = next_logits.argmax(axis=1, keepdims=True)
            next_value = q_values(state.target, following_for_target.hidden, best)
            target = batch.reward + knobs["gamma"] * jnp.where(batch.terminated, 0.0, next_value)
            value = q_values(actor, now.hidden, batch.action)
            q_loss = batch.mean(optax.huber_loss(value, target))
            return q_loss, {"q_loss": q_loss, "value": batch.mean(value)}

        gradient, metrics = batch.gradient(loss, state.actor)
        direction, adam = ADAM.update(gradient, state.optimisers)
        actor = optax.tree.add_scale(state.actor, -knobs["learning_rate"], direction)
        target = optax.incremental_update(actor, state.target, knobs["target_rate"])
        return TrainState(actor, target=target, optimisers=adam), metrics
