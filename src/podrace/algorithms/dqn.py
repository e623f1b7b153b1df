"""Double DQN (van Hasselt et al. 2016, arXiv:1509.06461), with n-step and categorical targets."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from podrace.algorithms.base import Knobs, LearnerSetup, Metrics, TrainState
from podrace.algorithms.off_policy import OffPolicy
from podrace.algorithms.replay import hindsight
from podrace.algorithms.replay.native import NativeDQN, NativeSteps
from podrace.algorithms.replay.update import Encoded, ReplayBatch, discounts
from podrace.config.algorithms import DQNConfig
from podrace.nets.choice_values import ChoiceValues, action_weights, back_up
from podrace.nets.distributions import sum_last_axis
from podrace.nets.heads import EpsilonGreedyHead
from podrace.nets.layers import with_unit_weights
from podrace.nets.networks import Actor
from podrace.nets.optimisers import ADAM, initial_adam_state
from podrace.nets.q_critic import QCritic
from podrace.rewards import signals

_Networks = tuple[Actor, QCritic | None]


class DQN(OffPolicy):
    """The actor is the Q network. It chooses the next action, and a slow copy values it.

    With `network.critic_only`, that slow copy is of a second Q network, which reads the whole
    observation. Both networks learn the same targets (Baisero et al. 2022, "Asymmetric DQN").
    """

    Settings = DQNConfig
    STEP_METRICS = ("value_loss", "value", "entropy")

    @classmethod
    def metric_names(cls) -> tuple[str, ...]:
        names = *super().metric_names(), "epsilon", "return_scale"
        return (*names, *hindsight.METRICS, *signals.METRICS)

    def make_critic(self, setup: LearnerSetup) -> QCritic | None:
        return setup.blueprint.q_critic(1) if setup.blueprint.network.critic_only else None

    def initial_state(self, actor: Actor, critic: QCritic | None) -> TrainState:
        networks = actor, critic
        return TrainState(actor, critic, target=networks, optimisers=initial_adam_state(networks))

    def gradient_step(
        self, state: TrainState, batch: ReplayBatch, knobs: Knobs
    ) -> tuple[TrainState, Metrics]:
        def loss(networks: _Networks, batch: ReplayBatch) -> tuple[Array, Metrics]:
            actor, critic = networks
            now, _ = batch.encode(actor)
            target = _target(state, batch, knobs)
            taken = action_weights(batch.action, actor.policy_head.choices)
            values = _actor_values(actor, now)
            value_loss = total = batch.mean(values.loss(taken, target))
            if critic is not None:
                total += batch.mean(_critic_values(critic, now).loss(taken, target))
            return total, {
                "value_loss": value_loss,
                "value": batch.mean(values.mean(taken)),
                "entropy": batch.mean(_entropy(actor, now)),
            }

        networks: _Networks = state.actor, state.critic
        gradient, metrics = batch.gradient(loss, networks)
        direction, adam = ADAM.update(gradient, state.optimisers)
        networks = optax.tree.add_scale(networks, -knobs["learning_rate"], direction)
        actor, critic = with_unit_weights(networks)
        actor = eqx.tree_at(lambda actor: actor.policy_head.epsilon, actor, knobs["epsilon"])
        target = optax.incremental_update((actor, critic), state.target, knobs["target_rate"])
        return TrainState(actor, critic, target=target, optimisers=adam), metrics

    def _make_native_steps(self) -> NativeSteps | None:
        model_spec = self._model_spec
        is_plain = len(model_spec.spec.choices) == 1 and not model_spec.network.critic_only
        if self.settings.name != "dqn" or not is_plain or not (kernels := self._kernels("replay")):
            return None
        return NativeDQN(kernels, model_spec, self._state, self.settings, self._kernel_threads)

    def _read_state(self, state: TrainState) -> Metrics:
        return {"epsilon": _head(state.actor).epsilon}


def _target(state: TrainState, batch: ReplayBatch, knobs: Knobs) -> Float[Array, "B A"]:
    actor = state.actor
    _, following = batch.encode(actor)
    best = _head(actor).best_choices(actor.head.after_mlp(following.hidden), following.mask)
    slow_actor, slow_critic = state.target
    _, following = batch.encode(slow_actor)
    if slow_critic is None:
        values = _actor_values(slow_actor, following)
    else:
        values = _critic_values(slow_critic, following)
    next_value = values.mixture(best / len(actor.policy_head.choices))
    discount = jnp.where(batch.terminated, 0.0, discounts(batch, knobs["gamma"][None])[:, 0])
    return back_up(next_value, batch.reward, discount)


def _actor_values(actor: Actor, encoded: Encoded) -> ChoiceValues:
    return _head(actor).values(actor.head.after_mlp(encoded.hidden))


def _critic_values(critic: QCritic, encoded: Encoded) -> ChoiceValues:
    inputs = critic.read(encoded.features, encoded.hidden)
    (values,) = critic.choice_values(inputs, continuous=inputs[:, :0])
    return values


def _entropy(actor: Actor, encoded: Encoded) -> Float[Array, " B"]:
    """The entropy depends only on epsilon and the legal choices, so any values will do."""
    output: Any = jnp.zeros((len(encoded.hidden), sum(actor.policy_head.choices) + 1))
    policy = _head(actor).distribution(output, actor.log_std, encoded.mask)
    return sum_last_axis(policy.discrete_entropy())


def _head(actor: Actor) -> EpsilonGreedyHead:
    assert isinstance(actor.policy_head, EpsilonGreedyHead)
    return actor.policy_head
