"""Describes what a run's rollout workers are to do, wherever they are placed."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from podrace.config.schema import LayoutConfig, RolloutConfig
from podrace.core.restarts import RestartLimit
from podrace.core.seeding import RandomStreams
from podrace.core.steps import Env
from podrace.core.transitions import Round
from podrace.rollout.acting import Device
from podrace.rollout.env_runner import EnvRunner
from podrace.rollout.policy_cache import PolicyCache
from podrace.rollout.role_settings import RoleSettings


class RolloutJob(NamedTuple):
    """All that a rollout worker needs, besides the envs' source. It can be pickled."""

    groups: list[range]
    """The envs that share each inference batch."""
    instance_envs: list[range]
    """The envs of each instance of the user's env, which may hold several. None is ever split."""
    rollout: RolloutConfig
    role_settings: RoleSettings
    layout: LayoutConfig
    streams: RandomStreams
    restart_limit: RestartLimit = RestartLimit()
    first_tick: int = 0

    @property
    def length(self) -> int:
        """The steps that each env takes in a round."""
        return self.rollout.length

    def policies(self) -> PolicyCache:
        """Make a new cache, for all the env runners of a process to share."""
        return PolicyCache(self.role_settings, self.streams.seed)

    def make_env_runner(
        self, env: Env, group: range, policies: PolicyCache, device: Device
    ) -> EnvRunner:
        return EnvRunner(
            env,
            first_env=group.start,
            seeds=self.streams.seeds("env", group),
            policies=policies,
            rng=self.action_rng(group),
            device=device,
            first_tick=self.first_tick,
            explores=True,
        )

    def after(self, delivered: Round) -> "RolloutJob":
        """Return the job with its first tick above all those of a round.

        If a restarted worker used a tick again, a learner could join its episodes to the old ones.
        """
        ticks = [int(part.next_tick.max()) + 1 for part in delivered.transitions.values()]
        return self._replace(first_tick=max([self.first_tick, *ticks]))

    def restarted(self) -> "RolloutJob":
        """Return the job for a worker that replaces a lost one. It has new random streams."""
        return self._replace(streams=self.streams._replace(restart=self.streams.restart + 1))

    def only(self, groups: list[range]) -> "RolloutJob":
        """Return the part of the job that covers some consecutive groups."""
        envs = range(groups[0].start, groups[-1].stop)
        instance_envs = [instance for instance in self.instance_envs if instance.start in envs]
        return self._replace(groups=groups, instance_envs=instance_envs)

    def action_rng(self, group: range) -> np.random.Generator:
        return self.streams.generator("actions", group.start)

    def global_seed(self, envs: range, purpose: str = "global") -> int:
        """Return the seed for the global random generators of the code that runs these envs."""
        return self.streams.seeds(purpose, envs[:1])[0]


def split_evenly(units: list[range], parts: int) -> list[range]:
    """Join consecutive ranges into `parts` longer ones, each made of about as many of them."""
    edges = [-(-len(units) * part // parts) for part in range(parts + 1)]
    return [range(units[start].start, units[stop - 1].stop) for start, stop in pairwise(edges)]


def instance_ranges(num_envs: int, envs_per_instance: int) -> list[range]:
    """Return the envs of each instance."""
    starts = range(0, num_envs, envs_per_instance)
    return [range(start, start + envs_per_instance) for start in starts]
