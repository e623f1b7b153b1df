"""What the actors of a run are to do, wherever they are placed."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from podrace.config.schema import LayoutConfig, RolloutConfig
from podrace.core.restarts import RestartLimit
from podrace.core.seeding import RandomStreams
from podrace.core.steps import Env
from podrace.core.transitions import Round
from podrace.rollout.env_runner import EnvRunner
from podrace.rollout.policy_cache import PolicyCache
from podrace.rollout.role_settings import RoleSettings


class RolloutJob(NamedTuple):
    groups: list[range]
    """The envs that share each inference batch."""
    instance_envs: list[range]
    """The envs of each instance. A worker takes whole instances."""
    rollout: RolloutConfig
    role_settings: RoleSettings
    layout: LayoutConfig
    streams: RandomStreams
    allowance: RestartLimit = RestartLimit()
    first_tick: int = 0

    @property
    def length(self) -> int:
        return self.rollout.length

    def policies(self) -> PolicyCache:
        return PolicyCache(self.role_settings, self.streams.seed)

    def actor(self, env: Env, group: range, policies: PolicyCache, device: Any) -> EnvRunner:
        seeds = self.streams.seeds("env", group)
        noise = self.action_noise(group)
        return EnvRunner(
            env, group.start, seeds, policies, noise, device, first_tick=self.first_tick
        )

    def after(self, delivered: Round) -> "RolloutJob":
        """Keep a successor's ticks above these, or a learner could join its episodes to them."""
        ticks = (int(closed.next_tick.max()) + 1 for closed in delivered.transitions.values())
        return self._replace(first_tick=max(self.first_tick, *ticks, 0))

    def restarted(self) -> "RolloutJob":
        """Return the job of a lost actor's successor, which has random streams of its own."""
        return self._replace(streams=self.streams._replace(restart=self.streams.restart + 1))

    def only(self, groups: list[range]) -> "RolloutJob":
        """Return the part of the job that is some consecutive groups."""
        envs = range(groups[0].start, groups[-1].stop)
        instance_envs = [it for it in self.instance_envs if it.start in envs]
        return self._replace(groups=groups, instance_envs=instance_envs)

    def action_noise(self, group: range) -> np.random.Generator:
        return self.streams.generator("actions", group.start)

    def global_seed(self, envs: range, purpose: str = "global") -> int:
        return self.streams.seeds(purpose, envs[:1])[0]


def split_evenly(units: list[range], parts: int) -> list[range]:
    """Join consecutive ranges into `parts` longer ones, each of about as many of them."""
    edges = [-(-len(units) * part // parts) for part in range(parts + 1)]
    return [range(units[a].start, units[b - 1].stop) for a, b in pairwise(edges)]


def instances(envs: int, width: int) -> list[range]:
    return [range(first, first + width) for first in range(0, envs, width)]
