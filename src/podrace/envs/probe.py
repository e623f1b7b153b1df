"""A brief look at one instance of an env: its roles, its cost, and whether it can be replayed."""

import dataclasses
import itertools
import statistics
from collections.abc import Iterator, Mapping
from contextlib import closing
from time import perf_counter, process_time
from typing import Any, NamedTuple

import numpy as np
import psutil

from podrace.core import machine
from podrace.core.actions import ActionDecoder, random_actions
from podrace.core.errors import BadData
from podrace.core.heartbeat import Heartbeat
from podrace.core.learner import digest
from podrace.core.matchups import Seat
from podrace.core.seeding import RandomStreams, global_generator_state, seed_global_generators
from podrace.core.spaces import RoleSpec
from podrace.core.spans import current_timer
from podrace.core.steps import Env, Step, Teams, teams_of
from podrace.core.validation import find_fault
from podrace.envs.source import EnvSource

_TIMING_S = 0.1
_FEWEST_STEPS = 6
_SLOW_CONSTRUCTION_S = 1.0
_ADAPTER_CALL_S = 25e-6
"""On the reference core."""

SAME_EPISODES = (
    "The env is random, but its seed changes nothing, so every copy plays the same episodes. Call "
    "super().reset(seed=seed), and draw only from self.np_random."
)
_BLIND_SEATS = (
    "The players share weights, and their observations do not show their seats. Unless the game is "
    "symmetric, give each its own role, with roles.NAME.agents."
)
_STATEFUL_WRAPPERS = {
    "NormalizeObservation": "Its statistics are not saved, so the policy will fail once it is "
    "loaded. Remove it: network.normalize_observations does that job.",
    "NormalizeReward": "Returns and stop rules will be in its units, not the env's. Remove it: "
    "algorithm.normalize_rewards does that job.",
}


class Probe(NamedTuple):
    roles: dict[str, RoleSpec]
    compiled: bool
    """Whether the env is written in JAX."""
    width: int = 1
    """The envs in the instance. Costs are for one step of them all."""
    step_cpu_s: float = 0.0
    step_wait_s: float = 0.0
    """Wall time in which the env used no CPU of its own process."""
    instance_bytes: int = 0
    process_bytes: int = 0
    """The resident memory of a process that holds one instance."""
    uses_global_generator: bool = False
    ignores_seed: bool = False
    warnings: tuple[tuple[str, str], ...] = ()
    """The kind and the message of each."""
    teams: Teams = {}  # noqa: RUF012
    crowds: Mapping[str, int] = {}
    """The most agents of each role that were seen to decide at once in an env."""
    seats: tuple[Seat, ...] = ()
    group_sizes: Mapping[str, int] | None = None
    """This and `seats` are for Unity, whose players each hold many matches and name no teams."""
    slowness: float = 1.0
    """That of the core which stepped the env."""


class Played(NamedTuple):
    step: Step
    wall_s: float
    cpu_s: float


def play_randomly(env: Env, streams: RandomStreams, purpose: str = "probe") -> Iterator[Played]:
    """Yield a reset, then steps of legal random actions, until the env gives faulty data.

    Another `purpose` gives the env other seeds, and the same actions.
    """
    rng = streams.generator("random play")
    decoders: dict[str, ActionDecoder] = {}
    step = env.reset(streams.seeds(purpose, range(env.num_envs)))
    yield Played(step, 0.0, 0.0)
    for tick in itertools.count(1):
        actions = {}
        for role, (_, deciding) in step.reports.items():
            if deciding is not None and len(deciding.env):
                spec = env.roles[role]
                if find_fault(spec, deciding.obs, deciding=True):
                    return
                if role not in decoders:
                    decoders[role] = ActionDecoder(spec)
                actions[role] = decoders[role](random_actions(spec, deciding.obs, rng))
        earlier, as_given = step, tick < _FEWEST_STEPS and fingerprint(step)
        wall, cpu = perf_counter(), process_time() + current_timer().lent_s
        step = env.step(actions)
        played = Played(step, perf_counter() - wall, process_time() + current_timer().lent_s - cpu)
        if as_given and fingerprint(earlier) != as_given:
            raise BadData(
                f"In step {tick} the env wrote to arrays that it had already reported. podrace "
                "keeps them to learn from, so report copies."
            )
        yield played


def fingerprint(step: Step) -> str:
    return digest(
        {
            f"{role} {index}": {"reward": rows.reward, "env": rows.env, **rows.obs}
            for role, report in step.reports.items()
            for index, rows in enumerate(report)
            if rows is not None
        }
    )


def trace(env: Env, streams: RandomStreams, steps: int, purpose: str = "probe") -> list[str]:
    return [
        fingerprint(played.step)
        for played in itertools.islice(play_randomly(env, streams, purpose), steps)
    ]


def wrapper_warnings(env: Any) -> list[str]:
    """Warn of wrappers that keep running statistics, which no checkpoint would hold."""
    found = []
    while env is not None:
        if advice := _STATEFUL_WRAPPERS.get(name := type(env).__name__):
            found.append(f"The env is wrapped in {name}. {advice}")
        held = getattr(env, "__dict__", {})
        env = held.get("env") or next(iter(held.get("envs") or ()), None)
    return found


def _own_cpu_s(step_s: float, slowness: float, *, alone: bool) -> float:
    """An env that is probed `alone` also bears the adapter's call, which in a run many share."""
    return max(step_s - _ADAPTER_CALL_S * slowness, step_s / 2) if alone else step_s


def _typical_wait_s(waits_s: list[float]) -> float:
    """The median ignores being scheduled out, and the mean sees through a coarse CPU clock.

    Windows' ticks 64 times a second, so to most steps it gives no time at all.
    """
    return max(0.0, min(statistics.median(waits_s), statistics.fmean(waits_s)))


def probe_env(
    heartbeat: Heartbeat, source: EnvSource, count: int, streams: RandomStreams, may_compile: bool
) -> Probe:
    """`count` is how many envs to ask of a sized source.

    A JAX env that `may_compile` is pure and needs no layout, so it is not played.
    """
    envs, seed = range(count if source.sized else 1), streams.seeds("global", range(1))[0]
    process = psutil.Process()
    seed_global_generators(seed)
    generators = global_generator_state()
    made: list[Any] = []

    def keep(instance: Any) -> Any:
        made.append(instance)
        return instance

    started = perf_counter()
    with closing(dataclasses.replace(source, outermost=keep).open(heartbeat, envs, seed)) as env:
        slow = perf_counter() - started > _SLOW_CONSTRUCTION_S
        compiled = type(made[0]).__name__ == "JaxEnvs"  # Naming the class would load JAX.
        warnings = [("stateful_wrapper", text) for text in wrapper_warnings(made[0])]
        warnings += made[0].warnings if compiled else []
        instance = made.pop()
        made.clear()
        if compiled and may_compile:
            return Probe(dict(env.roles), compiled, warnings=tuple(warnings))
        first: list[str] = []
        cpu_s, wait_s, paces = [], [], []
        crowds: dict[str, int] = {}
        for index, played in enumerate(play_randomly(env, streams)):
            if index < _FEWEST_STEPS:
                first.append(fingerprint(played.step))
                roles = dict(env.roles)  # Not those seen later: that would depend on the clock.
                for role, (_, asked) in played.step.reports.items():
                    most = int(np.bincount(asked.env, minlength=1).max()) if asked else 0
                    crowds[role] = max(crowds.get(role, 1), most)
            if index < 2:  # The reset and the first step pay for imports and caches.
                started = perf_counter()
                continue
            cpu_s.append(played.cpu_s)
            wait_s.append(played.wall_s - played.cpu_s)
            paces.append(machine.slowness())
            if index >= _FEWEST_STEPS and perf_counter() - started > _TIMING_S:
                break
        width, teams, resident = env.num_envs, teams_of(env), process.memory_info().rss
        if getattr(instance, "seats_look_alike", False) and len(roles) == 1:
            warnings.append(("blind_seats", _BLIND_SEATS))
        del instance
        uses_global = global_generator_state() != generators
        repeats_in_place = trace(env, streams, len(first)) == first

    # A new instance is the fairer test, as an env may count its episodes or draw a map just once.
    repeats, instance_bytes = repeats_in_place, 0
    if not (slow and repeats_in_place):
        before = process.memory_info().rss
        with closing(source.open(heartbeat, envs, seed)) as env:
            repeats = trace(env, streams, len(first)) == first
            instance_bytes = max(0, process.memory_info().rss - before)
    if repeats and not (repeats_in_place or uses_global or warnings):
        with closing(source.open(heartbeat, envs, seed)) as env:
            if trace(env, streams, len(first), "other seeds") == first:
                warnings.append(("identical_envs", SAME_EPISODES))
    slowness = statistics.median(paces or [1.0])
    alone = width == 1 and not source.sized
    return Probe(
        roles,
        compiled,
        width,
        _own_cpu_s(statistics.fmean(cpu_s or [0.0]), slowness, alone=alone),
        _typical_wait_s(wait_s or [0.0]),
        instance_bytes,
        resident,
        uses_global,
        not repeats,
        tuple(warnings),
        teams,
        crowds,
        slowness=slowness,
    )
