"""A brief look at Unity players: their behaviors, teams and groups, and what a step costs."""

import dataclasses
import statistics
from collections import Counter
from collections.abc import Callable, Collection
from time import perf_counter
from typing import Any

import numpy as np
import psutil

from podrace.core import machine
from podrace.core.heartbeat import Heartbeat
from podrace.core.matchups import Seat
from podrace.core.seeding import RandomStreams
from podrace.envs.probe import Probe, play_randomly
from podrace.envs.source import EnvSource

_FEWEST_STEPS, _MOST_STEPS = 12, 200
_LONGEST_S = 2.0


def probe_players(
    heartbeat: Heartbeat,
    source: EnvSource,
    count: int,
    streams: RandomStreams,
    expected: Collection[str],
    meanwhile: Callable[[], None],
) -> Probe:
    """Wait a little for the `expected` behaviors, and leave the players with the factory.

    `meanwhile` is called while they start.
    """
    factory: Any = source.factory

    def keep(players: Any) -> Any:
        factory.kept = players
        return players

    env = dataclasses.replace(source, outermost=keep).open(heartbeat, range(count), 0)
    meanwhile()
    crowds: dict[str, int] = {}
    groups: dict[str, int] = {}
    living: dict[str, dict[Any, Any]] = {}
    seats: set[Seat] = set()
    cpu_s, wait_s, paces, deadline = [], [], [], np.inf
    for index, played in enumerate(play_randomly(env, streams, "env")):
        for role, (ended, asked) in played.step.reports.items():
            members = living.setdefault(role, {})
            for agent in zip(ended.env, ended.slot, strict=True) if ended else ():
                del members[agent]
            if asked is not None and asked.group is not None and asked.team is not None:
                rows = zip(asked.env, asked.slot, asked.group, strict=True)
                members |= {(player, slot): (player, group) for player, slot, group in rows}
                groups[role] = max(groups.get(role, 1), *Counter(members.values()).values())
                crowds[role] = max(crowds.get(role, 1), int(np.bincount(asked.env).max()))
                seats.update((role, team) for team in asked.team.tolist())
        deadline = min(deadline, perf_counter() + _LONGEST_S)
        cpu_s.append(played.cpu_s)
        wait_s.append(max(0.0, played.wall_s - played.cpu_s))
        paces.append(machine.slowness())
        complete = index >= _FEWEST_STEPS and env.roles and env.roles.keys() >= set(expected)
        if complete or index >= _MOST_STEPS or perf_counter() > deadline:
            break
    return Probe(
        dict(env.roles),
        False,
        count,
        statistics.median(cpu_s),
        statistics.median(wait_s),
        process_bytes=psutil.Process().memory_info().rss,
        crowds=crowds,
        seats=tuple(sorted(seats)),
        group_sizes=groups,
        slowness=statistics.median(paces),
    )
