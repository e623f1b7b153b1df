"""A role's reward signals together, as pure functions that any learner can compile."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.config.signals import SignalConfig
from podrace.core import spaces
from podrace.core.demonstrations import Demonstrations
from podrace.core.transitions import Transitions
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.model import ModelSpec
from podrace.rewards.base import Given, Metrics, Signal, SignalState, Steps
from podrace.rewards.curiosity import Curiosity
from podrace.rewards.gail import GAIL
from podrace.rewards.rnd import RND

_KINDS: dict[str, type[Signal]] = {kind.NAME: kind for kind in (Curiosity, RND, GAIL)}

METRICS = (
    *(name for kind in _KINDS.values() for name in kind.METRICS),
    *(f"{name}_{what}" for name in _KINDS for what in ("reward", "return", "value")),
)
"""All that a learner may report of its signals."""

States = dict[str, SignalState]


class Signals:
    """The learner keeps the `States`, and passes them and `given` into its program.

    Both are trees of arrays. With several `learners`, the functions run inside its `spread`.
    """

    def __init__(
        self,
        blueprint: ModelSpec,
        settings: Mapping[str, SignalConfig],
        demos: Mapping[str, Demonstrations],
        learners: DeviceMesh,
    ) -> None:
        self._parts = {name: _KINDS[name](blueprint, it, learners) for name, it in settings.items()}
        self.names = tuple(settings)
        self.gammas = tuple(it.gamma for it in settings.values())
        self.endless = tuple(it.ENDLESS for it in self._parts.values())
        self.reads_next = any(name != GAIL.NAME for name in settings)
        """If not, `next_obs` may be left empty."""
        self.metric_names = tuple(name for it in self._parts.values() for name in it.metric_names)
        experts = {name: (it.obs, it.action, it.terminated) for name, it in demos.items()}
        self.given = {
            name: Given(np.float32(it.strength), np.float32(it.learning_rate), experts.get(name))
            for name, it in settings.items()
        }

    def initial(self) -> States:
        return {name: part.initial() for name, part in self._parts.items()}

    def rewards(self, states: States, given: dict[str, Given], steps: Steps) -> Float[Array, "B S"]:
        """Return a column for each of `names`, already multiplied by its strength."""
        each = [part.reward(states[name], given[name], steps) for name, part in self._parts.items()]
        return jnp.stack(each, axis=1)

    def learn(
        self, states: States, given: dict[str, Given], steps: Steps
    ) -> tuple[States, Metrics]:
        """Take one gradient step for each signal."""
        learned: States = {}
        metrics: Metrics = {}
        for name, part in self._parts.items():
            learned[name], own = part.learn(states[name], given[name], steps)
            metrics |= own
        return learned, metrics


class Returns:
    """Sums each signal's rewards over episodes, which may span many batches."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names
        self._open: dict[tuple[int, int], tuple[int, spaces.Array]] = {}
        self._finished: list[spaces.Array] = []

    def add(self, transitions: Transitions, rewards: spaces.Array) -> None:
        last = np.flatnonzero(transitions.cut)
        first = np.append(0, last[:-1] + 1)
        for start, end, sums in zip(first, last, np.add.reduceat(rewards, first), strict=True):
            agent = transitions.env[end], transitions.slot[end]
            tick, earlier = self._open.pop(agent, (None, 0))
            whole = sums + earlier * (tick == transitions.tick[start])
            if transitions.terminated[end] or transitions.truncated[end]:
                self._finished.append(whole)
            else:
                self._open[agent] = transitions.next_tick[end], whole

    def report(self) -> dict[str, float]:
        """Return the means over the episodes that have ended since the last call."""
        finished, self._finished = self._finished, []
        means = np.mean(finished, axis=0).tolist() if finished else ()
        return {f"{name}_return": mean for name, mean in zip(self._names, means, strict=False)}
