"""A brief look at running simulators: their roles, teams and groups, and what a step costs."""

import math
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from time import perf_counter

import numpy as np
import psutil

from podrace.core import machine
from podrace.core.matchups import RoleTeam
from podrace.core.seeding import RandomStreams
from podrace.core.steps import Env, Report
from podrace.envs.probe import Probe
from podrace.envs.random_play import play_randomly

_MIN_STEPS = 12
_MAX_STEPS = 200
_MAX_SECONDS = 2.0
_CPU_CLOCK_TICK_S = 1 / 64 if sys.platform == "win32" else 0.0
_MIN_TICKS = 4
"""The CPU time of anything that takes fewer ticks is mostly rounding."""


def probe_simulators(env: Env, streams: RandomStreams, expected_roles: Collection[str]) -> Probe:
    """Play random steps until the expected roles have appeared, or for a short time at most."""
    agents = _AgentCounts()
    cpu_s, wall_s, slowness = [], [], []
    deadline = math.inf
    for index, played in enumerate(play_randomly(env, streams, "env")):
        for role, report in played.step.reports.items():
            agents.add(role, report)
        deadline = min(deadline, perf_counter() + _MAX_SECONDS)  # It runs from the first reset.
        cpu_s.append(played.cpu_s)
        wall_s.append(played.wall_s)
        slowness.append(machine.slowness())
        has_all_roles = env.roles and env.roles.keys() >= set(expected_roles)
        if index >= _MIN_STEPS and has_all_roles:
            break
        if index >= _MAX_STEPS or perf_counter() > deadline:
            break
    step_cpu_s, step_wait_s = _typical_step(cpu_s, wall_s)
    return Probe(
        roles=dict(env.roles),
        compiled=False,
        width=env.num_envs,
        step_cpu_s=step_cpu_s,
        step_wait_s=step_wait_s,
        process_bytes=psutil.Process().memory_info().rss,
        agents_per_env=agents.max_per_env,
        seats=tuple(sorted(agents.role_teams)),
        group_sizes=agents.max_group_size,
        slowness=statistics.median(slowness),
    )


def _typical_step(cpu_s: Sequence[float], wall_s: Sequence[float]) -> tuple[float, float]:
    """Return a step's CPU time and its waiting time.

    A coarse CPU clock gives a short step either no time or a whole tick, so only the sum over all
    steps says how busy they were. If even that is too short to measure, assume half of the time.
    """
    step_s = statistics.median(wall_s)
    if step_s >= _MIN_TICKS * _CPU_CLOCK_TICK_S:
        wait_s = (max(0.0, wall - cpu) for wall, cpu in zip(wall_s, cpu_s, strict=True))
        return statistics.median(cpu_s), statistics.median(wait_s)
    is_measurable = sum(wall_s) >= _MIN_TICKS * _CPU_CLOCK_TICK_S
    busy_share = min(1.0, sum(cpu_s) / sum(wall_s)) if is_measurable else 0.5
    return step_s * busy_share, step_s * (1 - busy_share)


class _AgentCounts:
    """The largest numbers of agents seen for each role, in one env and in one group."""

    def __init__(self) -> None:
        self.max_per_env: dict[str, int] = {}
        self.max_group_size: dict[str, int] = {}
        self.role_teams: set[RoleTeam] = set()
        self._groups: dict[str, dict[tuple[int, int], tuple[int, int]]] = defaultdict(dict)
        """For each role, the (env, group) of each living agent, by its (env, slot)."""

    def add(self, role: str, report: Report) -> None:
        ended, deciding = report
        groups = self._groups[role]
        if ended is not None:
            for agent in zip(ended.env, ended.slot, strict=True):
                groups.pop(agent, None)
        if deciding is None:
            return
        most_deciding = int(np.bincount(deciding.env).max())
        self.max_per_env[role] = max(self.max_per_env.get(role, 1), most_deciding)
        if deciding.group is None or deciding.team is None:
            return
        for env, slot, group in zip(deciding.env, deciding.slot, deciding.group, strict=True):
            groups[env, slot] = env, group
        largest_group = max(Counter(groups.values()).values())
        self.max_group_size[role] = max(self.max_group_size.get(role, 1), largest_group)
        self.role_teams.update((role, team) for team in deciding.team.tolist())
