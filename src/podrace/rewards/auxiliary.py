"""Trains a role's reward signals and its behavioural cloning, beside any learner's own update."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from podrace.config.traits import Traits
from podrace.core.demonstrations import Demonstrations
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import Array, Arrays
from podrace.core.transitions import Transitions
from podrace.nets.compiled import Compiled
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.model import ModelSpec
from podrace.nets.named_arrays import from_arrays, to_arrays
from podrace.nets.networks import Actor
from podrace.rewards import cloning, signals
from podrace.rewards.base import Constants, Steps, nan_unless_finite
from podrace.rewards.cloning import Cloning, CloningResult
from podrace.rewards.signals import EpisodeReturns, Signals, SignalStates

METRICS = (*signals.METRICS, *cloning.METRICS)


class SignalsResult(NamedTuple):
    """The outcome of training the signals."""

    states: SignalStates
    metrics: dict[str, float]
    rewards: Array | None = None
    """From `learn_batch`, a column for each signal. It is None if there are no signals."""


class AuxiliaryLearners:
    """The reward signals and the cloning of one role. With neither, every method is almost free.

    Training returns its result and changes nothing here. The learner calls `commit` once it knows
    that its whole update is finite. Every host and device computes all of this, on all the rows.

    An on-policy learner uses `prepare_batches` and `learn_batch`. An off-policy learner uses
    `learn_minibatches` and `rewards`.
    """

    def __init__(
        self,
        model_spec: ModelSpec,
        traits: Traits,
        *,
        demos: Mapping[str, Demonstrations],
        streams: RandomStreams,
        mesh: DeviceMesh,
    ) -> None:
        self._model_spec = model_spec
        self._traits = traits
        self._demos = demos
        self._streams = streams
        self._mesh = mesh
        self._rng = streams.generator("signals", model_spec.role)
        self._signals = Signals(model_spec, traits.signals, demos)
        self._states = mesh.replicate(self._signals.initial_states())
        self._constants = mesh.replicate(self._signals.constants)
        self._returns = EpisodeReturns(self._signals.names)
        self._compiled_rewards = Compiled(self._signals.rewards)
        self._compiled_step = Compiled(self._checked_step)
        self._cloning: Cloning | None = None
        self._cloning_adam = None

        self.signal_names = self._signals.names
        self.endless = self._signals.endless
        """For each signal, whether its return continues past the end of an episode."""
        self.only_clones = bool(traits.cloning) and not (traits.signals or traits.reward_scale)
        """Whether there is no reward at all. The learner's update would then only undo cloning."""

    def prepare_cloning(self, settings: Any) -> None:
        """Start compiling, given the algorithm's settings."""
        if not self._traits.cloning:
            return
        self._cloning = Cloning(
            self._model_spec,
            self._traits.cloning,
            self._demos["cloning"],
            learning_rate=settings.learning_rate.start,
            default_minibatch_size=self._traits.minibatch_size,
            rng=self._streams.generator("cloning", self._model_spec.role),
            mesh=self._mesh,
        )
        self._cloning_adam = self._cloning.initial_adam

    def prepare_batches(self, size: int, per_epoch: int) -> None:
        """Start compiling `learn_batch` for batches of `size` rows in `per_epoch` minibatches."""
        if not self.signal_names:
            return
        self._batch_size = size
        self._per_epoch = per_epoch
        model_spec = self._model_spec
        self._compiled_batch = Compiled(self._reward_then_learn)
        obs = self.observation_only(model_spec.empty(1))
        one_row = Steps(
            obs=obs,
            action=np.zeros((1, model_spec.spec.action_dims), np.float32),
            next_obs=obs if self._signals.reads_next_obs else {},
            terminated=np.zeros(1, bool),
        )
        batch = jax.tree.map(lambda x: jax.ShapeDtypeStruct((size, *x.shape[1:]), x.dtype), one_row)
        indices = np.zeros((self._traits.epochs * per_epoch, size // per_epoch), np.int32)
        self._compiled_batch.prepare(None, self._states, self._constants, batch, indices)

    def learn_batch(self, transitions: Transitions) -> SignalsResult:
        """Reward this host's share of a batch, and then take as many steps as the policy does."""
        if not self.signal_names:
            return SignalsResult(self._states, {})
        next_obs = transitions.next_obs() if self._signals.reads_next_obs else None
        local_steps = Steps(
            obs=self.observation_only(transitions.obs),
            action=transitions.action,
            next_obs=self.observation_only(next_obs) if next_obs else {},
            terminated=transitions.terminated,
        )
        batch, local_rows = self._mesh.gather_from_hosts(local_steps)
        epochs = self._traits.epochs
        left_over = self._batch_size % self._per_epoch
        order = [self._rng.permutation(self._batch_size)[left_over:] for _ in range(epochs)]
        indices = np.array(order, np.int32).reshape(epochs * self._per_epoch, -1)
        states, rewards, losses = self._compiled_batch(
            None, self._states, self._constants, batch, indices
        )
        rewards = np.asarray(rewards)
        metrics = self._named_losses(np.asarray(losses)) | self.mean_rewards(rewards)
        return SignalsResult(states, metrics, rewards[local_rows])

    def learn_minibatches(
        self, draw: Callable[[np.random.Generator], Steps], count: int
    ) -> SignalsResult:
        """Take `count` gradient steps, each on a minibatch from `draw`."""
        if not (self.signal_names and count):
            return SignalsResult(self._states, {})
        states = self._states
        losses = []
        for _ in range(count):
            states, step_losses = self._compiled_step(
                None, states, self._constants, draw(self._rng)
            )
            losses.append(step_losses)
        return SignalsResult(states, self._named_losses(np.mean(jax.device_get(losses), axis=0)))

    def rewards(self, steps: Steps, chunk_rows: int) -> Array:
        """Return a column of rewards for each signal, computed in chunks of a fixed size."""
        count = len(steps.action)
        chunks = []
        for start in range(0, count, chunk_rows):
            chunk = steps.take(np.arange(start, start + chunk_rows))
            rewards = self._compiled_rewards(None, self._states, self._constants, chunk)
            chunks.append(np.asarray(rewards))
        return np.concatenate(chunks)[:count]

    def mean_rewards(self, rewards: Array) -> dict[str, float]:
        means = zip(self.signal_names, rewards.mean(axis=0).tolist(), strict=True)
        return {f"{name}_reward": mean for name, mean in means}

    def clone(
        self, actor: Actor, scaling: Array | None, progress: tuple[int, int]
    ) -> CloningResult:
        """Train `actor` on the demonstrations. `progress` is that of the schedules."""
        if self._cloning is None:
            return CloningResult(actor, None, {})
        return self._cloning.train(actor, self._cloning_adam, scaling, progress)

    def commit(self, signals: SignalsResult, cloned: CloningResult) -> None:
        self._states = signals.states
        self._cloning_adam = cloned.adam

    def track_returns(self, transitions: Transitions, rewards: Array | None) -> None:
        """Add the signals' rewards for these transitions to their episodes' sums."""
        if rewards is not None:
            self._returns.add(transitions, rewards)

    def report_returns(self) -> dict[str, float]:
        return self._returns.report()

    def save(self) -> Arrays:
        return to_arrays(self._states, "signals") | to_arrays(self._cloning_adam, "cloning")

    def restore(self, training: Arrays) -> None:
        self._states = self._mesh.replicate(from_arrays(self._states, "signals", training))
        # A run that did not clone before it was resumed keeps its new Adam.
        if self._cloning and any(name.startswith("cloning.") for name in training):
            adam = from_arrays(self._cloning_adam, "cloning", training)
            self._cloning_adam = self._mesh.replicate(adam)

    def observation_only(self, obs: Arrays) -> Arrays:
        """Drop masks, memory and teammates, which no signal reads."""
        return {leaf.name: obs[leaf.name] for leaf in self._model_spec.spec.observation}

    def _named_losses(self, losses: Array) -> dict[str, float]:
        return dict(zip(self._signals.metric_names, losses.tolist(), strict=True))

    def _step(
        self, states: SignalStates, constants: dict[str, Constants], steps: Steps
    ) -> tuple[SignalStates, jax.Array]:
        states, metrics = self._signals.learn(states, constants, steps)
        return states, jnp.stack([metrics[name] for name in self._signals.metric_names])

    def _checked_step(
        self, states: SignalStates, constants: dict[str, Constants], steps: Steps
    ) -> tuple[SignalStates, jax.Array]:
        states, losses = self._step(states, constants, steps)
        return states, nan_unless_finite(states, losses)

    def _reward_then_learn(
        self,
        states: SignalStates,
        constants: dict[str, Constants],
        batch: Steps,
        indices: jax.Array,
    ) -> tuple[SignalStates, jax.Array, jax.Array]:
        size = len(batch.action)
        minibatch_size = indices.shape[1]

        def minibatch(rows: jax.Array) -> Steps:
            return batch.take(rows)._replace(share=jnp.full(minibatch_size, 1 / minibatch_size))

        def reward(rows: jax.Array) -> jax.Array:
            return self._signals.rewards(states, constants, minibatch(rows))

        def learn(states: SignalStates, rows: jax.Array) -> tuple[SignalStates, jax.Array]:
            return self._step(states, constants, minibatch(rows))

        in_order = jnp.arange(size + -size % minibatch_size).reshape(-1, minibatch_size)
        rewards = jax.lax.map(reward, in_order)
        learned, losses = jax.lax.scan(learn, states, indices)
        rewards = jax.lax.collapse(rewards, 0, 2)[:size]
        return learned, rewards, nan_unless_finite(learned, losses.mean(axis=0))
