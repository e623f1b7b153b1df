"""Many of SAC's gradient steps as one pure function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float

from podrace.algorithms.objective import Knobs
from podrace.algorithms.replay import Windows
from podrace.core.spaces import MASK, MEMORY
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.distributions import ActionDistribution, total
from podrace.nets.networks import Actor
from podrace.nets.observations import Features, ObsPreprocessor
from podrace.nets.q_critic import QCritic

ADAM = optax.flatten(optax.scale_by_adam())
_LOG_TEMPERATURES = -20.0, 15.0
"""A target entropy that cannot be met would drive its temperature out of range."""

Metrics = dict[str, Array]


class State(NamedTuple):
    actor: Actor
    critic: QCritic
    target: QCritic
    log_temperature: Any
    """One for each discrete dimension, and then one for all continuous ones."""
    critic_adam: Any
    actor_adam: Any

    @property
    def judging(self) -> tuple[QCritic, Actor | None]:
        """What the critic's loss trains. That includes the actor's layers, if it reads them."""
        return self.critic, self.actor if self.critic.encoder is None else None

    @property
    def choosing(self) -> tuple[Actor, Any]:
        return self.actor, self.log_temperature


class Batch(NamedTuple):
    """For one gradient step. Each array starts with an axis of W windows."""

    windows: Windows
    """Its `reward` has a last axis for the R rewards."""
    share: Float[Array, "W L"]
    """Each step's part in a mean."""
    noise: Float[Array, "W L 2 C"]


class _View(NamedTuple):
    features: Features
    hidden: Float[Array, "B H"]
    mask: Bool[Array, "B _"] | None


@dataclass(frozen=True)
class Update:
    reader: ObsPreprocessor
    learners: DeviceMesh
    passes: int
    """A device's windows go through the networks in this many parts."""
    actor_every: int
    endless: tuple[bool, ...]
    """For each reward, whether its return goes on past the end of an episode."""

    def __call__(
        self, state: State, scaling: Array | None, batches: Batch, steps: Array, knobs: Knobs
    ) -> tuple[State, Metrics]:
        """Take the gradient steps numbered from `steps[0]` up to `steps[1]`, one on each batch.

        Returns the sums of their metrics. `fault` is 0 if every weight is finite.
        """

        def one_step(number: Array, carry: Any) -> Any:
            state, critics, actors = carry
            batch = jax.tree.map(lambda it: it[number - steps[0]], batches)
            state, metrics = self._critic_step(state, scaling, batch, knobs)

            def actor_step(state: State) -> Any:
                state, metrics = self._actor_step(state, scaling, batch, knobs)
                return state.choosing, state.actor_adam, optax.tree.add(actors, metrics)

            def rest(state: State) -> Any:
                return state.choosing, state.actor_adam, actors

            (actor, log_temperature), adam, sums = (
                actor_step(state)
                if self.actor_every == 1
                else jax.lax.cond(number % self.actor_every == 0, actor_step, rest, state)
            )
            state = state._replace(actor=actor, log_temperature=log_temperature, actor_adam=adam)
            return state, optax.tree.add(critics, metrics), sums

        nothing = ({name: jnp.zeros(()) for name in names} for names in self.metric_names)
        state, critics, actors = jax.lax.fori_loop(steps[0], steps[1], one_step, (state, *nothing))
        weights = jnp.concatenate([it.ravel() for it in jax.tree.leaves(state[:2])])
        return state, critics | actors | {"fault": jnp.float32(~jnp.isfinite(weights).all())}

    @property
    def metric_names(self) -> tuple[list[str], list[str]]:
        """Those of the critic's steps, and those of the actor's."""
        values = [f"value_{i}" for i in range(len(self.endless))]
        return ["q1_loss", "q2_loss", *values], ["policy_loss", "entropy"]

    def _critic_step(
        self, state: State, scaling: Array | None, batch: Batch, knobs: Knobs
    ) -> tuple[State, Metrics]:
        def loss(judging: Any, batch: Batch) -> tuple[Array, Metrics]:
            critic, shared = judging
            now, later = self._views(shared or state.actor, scaling, batch.windows)
            target = self._target(state, stop_gradient(later), batch, knobs)
            twins = critic.of_action(critic.read(*now[:2]), _flat(batch.windows.action))
            share = batch.share.ravel()
            first, second = (share @ total((it - target) ** 2) / it.shape[1] for it in twins)
            values = {f"value_{i}": share @ it for i, it in enumerate(twins[0].T)}
            return first + second, {"q1_loss": first, "q2_loss": second} | values

        gradient, metrics = self._gradient(loss, state.judging, batch)
        direction, adam = ADAM.update(gradient, state.critic_adam)
        rate = knobs["critic_learning_rate"]
        critic, shared = optax.tree.add_scale(state.judging, -rate, direction)
        target = optax.incremental_update(critic, state.target, knobs["target_rate"])
        moved = state._replace(critic=critic, target=target, critic_adam=adam)
        return moved._replace(actor=shared or state.actor), metrics

    def _target(
        self, state: State, later: _View, batch: Batch, knobs: Knobs
    ) -> Float[Array, "B R"]:
        """The reward, and the discounted soft value of what it led to."""
        policy = state.actor.distribution(later.hidden, later.mask)
        continuous, entropies = _explore(policy, _flat(batch.noise)[:, 0])
        bonus = total(entropies * jnp.exp(state.log_temperature)[None])
        soft = state.target.of_policy(state.target.read(*later[:2]), policy, continuous)
        over = batch.windows.terminated.reshape(-1, 1) & ~jnp.array([self.endless])
        gamma = jnp.stack([knobs[f"gamma_{i}"] for i in range(len(self.endless))])
        ahead = jnp.where(over, 0.0, gamma[None] * (soft + bonus[:, None]))
        return _flat(batch.windows.reward) + ahead

    def _actor_step(
        self, state: State, scaling: Array | None, batch: Batch, knobs: Knobs
    ) -> tuple[State, Metrics]:
        def loss(choosing: Any, batch: Batch) -> tuple[Array, Metrics]:
            actor, log_temperature = choosing
            now, _ = self._views(actor, scaling, batch.windows)
            policy = actor.distribution(now.hidden, now.mask)
            continuous, entropies = _explore(policy, _flat(batch.noise)[:, 1])
            seen = state.critic.read(now.features, stop_gradient(now.hidden))
            values, share = state.critic.of_policy(seen, policy, continuous), batch.share.ravel()
            bonus = total(entropies * jnp.exp(state.log_temperature)[None])
            policy_loss = -share @ (total(values) / values.shape[1] + bonus)
            excess = stop_gradient(entropies - _wanted_entropies(policy, knobs))
            metrics = {"policy_loss": policy_loss, "entropy": share @ total(entropies)}
            return policy_loss + share @ total(excess * log_temperature[None]), metrics

        gradient, metrics = self._gradient(loss, state.choosing, batch)
        (toward, warmer), adam = ADAM.update(gradient, state.actor_adam)
        actor = optax.tree.add_scale(state.actor, -knobs["learning_rate"], toward)
        moved = state.log_temperature - knobs["temperature_learning_rate"] * warmer
        moved = jnp.clip(moved, *_LOG_TEMPERATURES)
        return state._replace(actor=actor, log_temperature=moved, actor_adam=adam), metrics

    def _gradient(self, loss: Callable[..., Any], weights: Any, batch: Batch) -> Any:
        """Return the gradient and the metrics, summed over the passes and the devices."""

        def add_pass(sums: Any, part: Batch) -> tuple[Any, None]:
            return optax.tree.add(sums, one_pass(weights, part)), None

        one_pass = jax.grad(loss, has_aux=True)
        if self.passes == 1:
            return self.learners.sum(one_pass(weights, batch))
        each = len(batch.share) // self.passes
        parts = jax.tree.map(lambda it: it.reshape(self.passes, each, *it.shape[1:]), batch)
        nothing = optax.tree.zeros_like(jax.eval_shape(one_pass, weights, batch))
        return self.learners.sum(jax.lax.scan(add_pass, nothing, parts)[0])

    def _views(self, actor: Actor, scaling: Array | None, windows: Windows) -> list[_View]:
        """Return what each step starts from, and what it leads to."""
        obs, (count, length) = windows.obs, windows.real.shape
        remembered = None
        if actor.memory is not None:
            whole = jax.tree.map(_flat, obs)
            restart = jnp.pad(~windows.real, [(0, 0), (1, 0)]).ravel()
            features = self.reader.encode(whole, scaling)
            remembered = actor.unroll(features, whole[MEMORY], restart, length + 1)
            remembered = remembered.reshape(count, length + 1, -1)
        views = []
        for part in (slice(-1), slice(1, None)):
            rows = {name: _flat(values[:, part]) for name, values in obs.items()}
            features = self.reader.encode(rows, scaling)
            hidden = actor.torso(features) if remembered is None else _flat(remembered[:, part])
            views.append(_View(features, hidden, rows.get(MASK)))
        return views


def _flat(by_window: Array) -> Array:
    count, length, *rest = by_window.shape
    return by_window.reshape(count * length, *rest)


def _explore(policy: ActionDistribution, noise: Array) -> tuple[Array, Float[Array, "B _"]]:
    """Return a continuous action, and each temperature's entropy: exact, or from that sample."""
    continuous, log_prob = policy.reparameterised(noise)
    sampled = [-total(log_prob)[:, None]] if noise.shape[1] else []
    return continuous, jnp.concatenate([policy.discrete_entropy(), *sampled], axis=1)


def _wanted_entropies(policy: ActionDistribution, knobs: Knobs) -> Float[Array, "#B _"]:
    """A discrete dimension's is a share of the most that its legal choices allow."""
    wanted = knobs["discrete_entropy"] * jnp.log(total(policy.legal.astype(jnp.float32)))
    if size := policy.mean.shape[1]:
        continuous = jnp.full((len(wanted), 1), size * knobs["continuous_entropy"])
        wanted = jnp.concatenate([wanted, continuous], axis=1)
    return wanted
