"""Reward signals and cloning, as SAC uses them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from podrace.algorithms.replay import ReplayBuffer, Windows
from podrace.algorithms.setup import LearnerSetup
from podrace.config.signals import signals_of
from podrace.core.spaces import Array, Arrays
from podrace.core.transitions import Transitions
from podrace.nets.compiled import Compiled
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.layers import from_arrays, to_arrays
from podrace.nets.networks import Actor
from podrace.rewards import cloning, signals
from podrace.rewards.base import Steps, if_finite

METRICS = (*signals.METRICS, *cloning.METRICS)


class Learned(NamedTuple):
    signals: signals.States
    cloning_adam: Any


class Guide:
    """With neither signals nor cloning, it costs nothing. Every device computes all of it.

    The replay holds no signal's reward, as those change: they are computed when a step is drawn.
    """

    def __init__(
        self, setup: LearnerSetup, learners: DeviceMesh, windows: int, length: int
    ) -> None:
        """A minibatch is that many `windows` of that `length`."""
        settings, alone = setup.settings, DeviceMesh(setup.devices[:1])
        self.signals = signals.Signals(setup.blueprint, signals_of(settings), setup.demos, alone)
        self._leaves = [leaf.name for leaf in setup.blueprint.spec.observation]
        self._windows, self._rows, self._everywhere = windows, windows * length, learners.everywhere
        self._rng = setup.streams.generator("signals", setup.blueprint.role)
        self._returns = signals.Returns(self.signals.names)
        self._judge, self._learn = Compiled(self.signals.rewards), Compiled(self._one_step)
        rounds = setup.env_steps // (setup.envs * setup.rollout_length)
        self._cloning = settings.cloning and cloning.Cloning(setup, learners, rounds)
        first = Learned(self.signals.initial(), self._cloning and self._cloning.initial)
        self.learned, self._given = jax.device_put((first, self.signals.given), self._everywhere)

    def rewards(self, windows: Windows) -> Array:
        """Return a last axis with each signal's reward."""
        shape = (*windows.real.shape, len(self.signals.names))
        return self._rewards(self._steps(windows)).reshape(shape) if shape[2] else np.zeros(shape)

    def improve(
        self,
        replay: ReplayBuffer,
        steps: int,
        actor: Actor,
        scaling: Array | None,
        done: tuple[int, int],
    ) -> tuple[Learned, Actor, dict[str, float]]:
        """Give each signal that many gradient steps, and then clone. Nothing here is changed."""
        (states, adam), names, losses = self.learned, self.signals.metric_names, []
        for _ in range(steps if names else 0):
            drawn = self._steps(replay.sample(self._windows, self._rng))
            states, found = self._learn(None, states, self._given, drawn)
            losses.append(np.asarray(found))
        metrics = dict(zip(names, np.mean(losses, axis=0).tolist(), strict=True)) if losses else {}
        if self._cloning:
            actor, adam, cloned = self._cloning.improve(actor, adam, scaling, done)
            metrics |= cloned
        return Learned(states, adam), actor, metrics

    def follow(self, transitions: Transitions) -> dict[str, float]:
        """Return the mean rewards that the signals now give to a round's own transitions."""
        if not self.signals.names:
            return {}
        obs, following = self._own(transitions.obs), self._own(transitions.next_obs())
        action, share = transitions.action.astype(np.float32), np.zeros(len(transitions), "f")
        found = self._rewards(Steps._make([obs, action, following, transitions.terminated, share]))
        self._returns.add(transitions, found)
        means = zip(self.signals.names, found.mean(axis=0).tolist(), strict=True)
        return {f"{name}_reward": mean for name, mean in means}

    def report(self) -> dict[str, float]:
        return self._returns.report()

    def save(self) -> Arrays:
        cloned = self._cloning.to_arrays(self.learned.cloning_adam) if self._cloning else {}
        return to_arrays(self.learned.signals, "signals") | cloned

    def restore(self, training: Arrays) -> None:
        states = from_arrays(self.learned.signals, "signals", training)
        adam = self._cloning and self._cloning.from_arrays(training)
        self.learned = Learned(jax.device_put(states, self._everywhere), adam)

    def _rewards(self, steps: Steps) -> Array:
        count, found = len(steps.share), []
        for start in range(0, count, self._rows):
            rows = np.arange(start, start + self._rows)
            some = jax.tree.map(lambda it, rows=rows: it.take(rows, 0, mode="clip"), steps)
            found.append(np.asarray(self._judge(None, self.learned.signals, self._given, some)))
        return np.concatenate(found)[:count]

    def _steps(self, windows: Windows) -> Steps:
        def flat(values: Array) -> Array:
            return values.reshape(windows.real.size, *values.shape[2:])

        obs, following = (
            {name: flat(values[:, part]) for name, values in self._own(windows.obs).items()}
            for part in (slice(-1), slice(1, None))
        )
        share = flat(windows.real) / windows.real.sum(dtype=np.float32)
        return Steps._make([obs, flat(windows.action), following, flat(windows.terminated), share])

    def _one_step(self, states: Any, given: Any, steps: Steps) -> tuple[Any, jax.Array]:
        states, metrics = self.signals.learn(states, given, steps)
        return states, if_finite(states, jnp.stack([metrics[n] for n in self.signals.metric_names]))

    def _own(self, obs: Arrays) -> Arrays:
        return {name: obs[name] for name in self._leaves}
