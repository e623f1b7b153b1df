"""All of a role's reward signals together. To add a kind of signal, list it in `_CLASSES`."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.config.signals import SignalConfig
from podrace.core import spaces
from podrace.core.demonstrations import Demonstrations
from podrace.core.transitions import Transitions
from podrace.nets.model import ModelSpec
from podrace.rewards.base import Constants, Metrics, Signal, SignalState, Steps
from podrace.rewards.curiosity import Curiosity
from podrace.rewards.gail import GAIL
from podrace.rewards.rnd import RND

_CLASSES: dict[str, type[Signal]] = {cls.NAME: cls for cls in (Curiosity, RND, GAIL)}

METRICS = (
    *(name for cls in _CLASSES.values() for name in cls.METRICS),
    *(f"{name}_{statistic}" for name in _CLASSES for statistic in ("reward", "return", "value")),
)
"""All that a learner may report about its signals."""

SignalStates = dict[str, SignalState]


class Signals:
    """Pure functions over every signal. The caller keeps the states, and passes in `constants`."""

    def __init__(
        self,
        model_spec: ModelSpec,
        settings: Mapping[str, SignalConfig],
        demos: Mapping[str, Demonstrations],
    ) -> None:
        self._signals = {name: _CLASSES[name](model_spec, settings[name]) for name in settings}
        signals = self._signals.values()
        self.names = tuple(settings)
        self.endless = tuple(signal.ENDLESS for signal in signals)
        self.reads_next_obs = any(signal.READS_NEXT_OBS for signal in signals)
        """If this is false, `Steps.next_obs` may be left empty."""
        self.metric_names = tuple(name for signal in signals for name in signal.metric_names)
        experts = {name: (demo.obs, demo.action, demo.terminated) for name, demo in demos.items()}
        self.constants = {
            name: Constants(
                strength=np.float32(config.strength),
                learning_rate=np.float32(config.learning_rate),
                expert=experts.get(name),
            )
            for name, config in settings.items()
        }

    def initial_states(self) -> SignalStates:
        return {name: signal.initial_state() for name, signal in self._signals.items()}

    def rewards(
        self, states: SignalStates, constants: dict[str, Constants], steps: Steps
    ) -> Float[Array, "B S"]:
        """Return a column for each of `names`, already multiplied by its strength."""
        columns = [
            signal.reward(states[name], constants[name], steps)
            for name, signal in self._signals.items()
        ]
        return jnp.stack(columns, axis=1)

    def learn(
        self, states: SignalStates, constants: dict[str, Constants], steps: Steps
    ) -> tuple[SignalStates, Metrics]:
        """Take one gradient step for each signal."""
        new_states: SignalStates = {}
        metrics: Metrics = {}
        for name, signal in self._signals.items():
            new_states[name], signal_metrics = signal.learn(states[name], constants[name], steps)
            metrics |= signal_metrics
        return new_states, metrics


class EpisodeReturns:
    """Sums each signal's rewards over episodes, which may span many batches."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names
        self._unfinished: dict[tuple[int, int], tuple[int, spaces.Array]] = {}
        """For each env and slot, the tick at which the episode continues, and its sums so far."""
        self._finished: list[spaces.Array] = []

    def add(self, transitions: Transitions, rewards: spaces.Array) -> None:
        ends = np.flatnonzero(transitions.cut)
        starts = np.append(0, ends[:-1] + 1)
        for start, end, sums in zip(starts, ends, np.add.reduceat(rewards, starts), strict=True):
            agent = transitions.env[end], transitions.slot[end]
            tick, earlier = self._unfinished.pop(agent, (None, 0))
            # This is a product, not a branch, because the sum's precision follows its type.
            total = sums + earlier * (tick == transitions.tick[start])
            if transitions.terminated[end] or transitions.truncated[end]:
                self._finished.append(total)
            else:
                self._unfinished[agent] = transitions.next_tick[end], total

    def report(self) -> dict[str, float]:
        """Return the means over the episodes that have ended since the last call."""
        if not self._finished:
            return {}
        means = np.mean(self._finished, axis=0).tolist()
        self._finished = []
        return {f"{name}_return": mean for name, mean in zip(self._names, means, strict=True)}
