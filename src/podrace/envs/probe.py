"""Briefly plays one instance of an env, to learn its roles, its cost and whether it is seeded."""

import itertools
import math
import numbers
import statistics
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from time import perf_counter, process_time
from typing import Any, NamedTuple, TypeVar

import numpy as np
import psutil

from podrace.config.images import has_only_code_grids
from podrace.core import machine
from podrace.core.goals import has_goals
from podrace.core.heartbeat import Heartbeat
from podrace.core.matchups import RoleTeam
from podrace.core.offsets import find_offsets, with_offsets
from podrace.core.seeding import RandomStreams, global_generator_state, seed_global_generators
from podrace.core.spaces import Arrays, RoleSpec
from podrace.core.steps import Env, Step, Teams, teams_of
from podrace.envs.env_types import is_single_env
from podrace.envs.games.game import Game, seeding_advice_for
from podrace.envs.goals import NO_REWARD_FUNCTION, find_goal_problem
from podrace.envs.inspector import Inspector
from podrace.envs.jax_envs import JaxBatch, JaxTraits
from podrace.envs.random_play import fingerprint, play_fingerprints, play_randomly
from podrace.envs.source import EnvSource

_Number = TypeVar("_Number", int, float)

_MIN_STEPS = 6
_MIN_TIMING_S = 0.1
_WARM_UP_STEPS = 2
"""The reset and the first step are not timed, because they pay for imports and caches."""
_SLOW_CONSTRUCTION_S = 1.0
_CHEAP_STEP_S = 1e-3
_CHEAP_CONSTRUCTION_S = 0.01
_MOST_ENVS_TIMED = 8
_GROUP_TIMING_S = 0.04

SAME_EPISODES_MESSAGE = (
    "The env is random, but its seed changes nothing, so every copy plays the same episodes."
)
_BLIND_SEATS_MESSAGE = (
    "The players share weights, and their observations do not show their seats. Unless the game is "
    "symmetric, give each its own role, with roles.NAME.agents."
)


class Probe(NamedTuple):
    """What was learned about an env before training. A run's folder stores most of these fields."""

    roles: dict[str, RoleSpec]
    compiled: bool
    """Whether the env is written in JAX, and can step inside a compiled rollout."""
    width: int = 1
    """The number of envs in one instance. The costs are for one step of all of them."""
    step_cpu_s: float = 0.0
    step_wait_s: float = 0.0
    """The wall time of a step in which the env's own process used no CPU."""
    instance_bytes: int = 0
    process_bytes: int = 0
    """The resident memory of a process that holds one instance."""
    uses_global_generator: bool = False
    ignores_seed: bool = False
    warnings: tuple[tuple[str, str], ...] = ()
    """The kind and the message of each warning."""
    teams: Teams = {}  # noqa: RUF012
    agents_per_env: Mapping[str, int] = {}
    """For each role, the most agents that were seen to decide at once in one env."""
    seats: tuple[RoleTeam, ...] = ()
    group_sizes: Mapping[str, int] | None = None
    """This and `seats` take the place of `teams` for an env that holds many matches."""
    slowness: float = 1.0
    """The `machine.slowness` of the core that stepped the env."""
    goal_problem: str | None = NO_REWARD_FUNCTION
    """Why hindsight replay cannot work, even if the observations have goals."""
    jax_traits: JaxTraits | None = None
    """If the env is written in JAX."""
    code_grids: frozenset[str] = frozenset()
    """The roles whose images all turned out to be small grids of codes."""
    episode_limit: int | None = None
    reward_threshold: float | None = None
    """This and `episode_limit` are what the env itself declares."""


@dataclass
class _Measurements:
    """What a short random play showed.

    The first four fields cover a fixed number of steps, so they do not depend on the clock.
    """

    fingerprints: list[str] = field(default_factory=list)
    roles: dict[str, RoleSpec] = field(default_factory=dict)
    agents_per_env: dict[str, int] = field(default_factory=dict)
    obs: dict[str, list[Arrays]] = field(default_factory=dict)
    """Each role's batches of observations."""
    cpu_s: list[float] = field(default_factory=list)
    wait_s: list[float] = field(default_factory=list)
    slowness: list[float] = field(default_factory=list)

    @property
    def latest_obs(self) -> dict[str, Arrays]:
        return {role: batches[-1] for role, batches in self.obs.items()}


def probe_env(
    heartbeat: Heartbeat, source: EnvSource, count: int, streams: RandomStreams, may_compile: bool
) -> Probe:
    """Make an instance, and measure it. `count` is the `num_envs` for a source that takes one.

    A JAX env that `may_compile` is not played, because it is pure and needs no workers.
    """
    envs = range(count if source.sized else 1)
    seed = streams.seeds("global", range(1))[0]
    process = psutil.Process()
    seed_global_generators(seed)
    generators_before = global_generator_state()

    started = perf_counter()
    inspector = Inspector()
    env, instance = replace(source, outer_wrapper=inspector.wrap).open_instance(
        heartbeat, envs, seed
    )
    with closing(env):
        slow_to_make = perf_counter() - started > _SLOW_CONSTRUCTION_S
        traits = instance.traits if isinstance(instance, JaxBatch) else None
        compiled = traits is not None and not traits.is_board_game
        warnings: list[tuple[str, str]] = []
        if traits is not None:
            warnings += instance.warnings
            if may_compile:
                roles = dict(env.roles)
                blank = {role: spec.empty(1) for role, spec in roles.items()}
                problem = _find_goal_problem(instance, roles, blank)
                return Probe(
                    roles=roles,
                    compiled=compiled,
                    warnings=tuple(warnings),
                    teams=teams_of(env),
                    goal_problem=problem,
                    jax_traits=traits,
                )
        measured = _measure(env, streams, inspector)
        warnings += inspector.warnings()
        roles = measured.roles
        if not isinstance(instance, Env):  # An adapter stores its own observations.
            roles = _with_new_offsets(measured, source)
        width = env.num_envs
        teams = teams_of(env)
        process_bytes = process.memory_info().rss
        if isinstance(instance, Game) and instance.seats_look_alike and len(measured.roles) == 1:
            warnings.append(("blind_seats", _BLIND_SEATS_MESSAGE))
        uses_global_generator = global_generator_state() != generators_before
        goal_problem = _find_goal_problem(instance, roles, measured.latest_obs)
        seeding_advice = seeding_advice_for(instance)
        declared = getattr(instance, "spec", None)
        episode_limit = _declared_episode_limit(instance)
        is_single = is_single_env(instance)
        del instance
        expected = measured.fingerprints
        repeats_after_reset = play_fingerprints(env, streams, len(expected)) == expected

    # A new instance is the fairer test: an env may count its episodes, or draw its map only once.
    repeats = repeats_after_reset
    instance_bytes = 0
    quick_to_make = False
    if not (slow_to_make and repeats_after_reset):
        bytes_before, started = process.memory_info().rss, process_time()
        with closing(source.open(heartbeat, envs, seed)) as env:
            quick_to_make = not slow_to_make and process_time() - started < _CHEAP_CONSTRUCTION_S
            repeats = play_fingerprints(env, streams, len(expected)) == expected
            instance_bytes = max(0, process.memory_info().rss - bytes_before)
    keeps_statistics = any(kind == "stateful_wrapper" for kind, _ in warnings)
    if repeats and not (repeats_after_reset or uses_global_generator or keeps_statistics):
        with closing(source.open(heartbeat, envs, seed)) as env:
            if play_fingerprints(env, streams, len(expected), "other seeds") == expected:
                warnings.append(("identical_envs", f"{SAME_EPISODES_MESSAGE} {seeding_advice}"))

    slowness = statistics.median(measured.slowness or [1.0])
    step_cpu_s = statistics.fmean(measured.cpu_s or [0.0])
    step_wait_s = _typical_wait_s(measured.wait_s or [0.0])
    is_cheap = quick_to_make and step_cpu_s + step_wait_s < _CHEAP_STEP_S
    if is_cheap and is_single and count > 1 and not source.sized:
        group = range(min(count, _MOST_ENVS_TIMED))
        with closing(source.open(heartbeat, group, seed)) as env:
            step_cpu_s = _time_group(env, streams) or step_cpu_s
    return Probe(
        roles=roles,
        compiled=compiled,
        width=width,
        step_cpu_s=step_cpu_s,
        step_wait_s=step_wait_s,
        instance_bytes=instance_bytes,
        process_bytes=process_bytes,
        uses_global_generator=uses_global_generator,
        ignores_seed=not repeats,
        warnings=tuple(warnings),
        teams=teams,
        agents_per_env=measured.agents_per_env,
        slowness=slowness,
        goal_problem=goal_problem,
        jax_traits=traits,
        episode_limit=episode_limit,
        reward_threshold=_declared_number(declared, "reward_threshold", float),
        code_grids=frozenset(
            role
            for role, batches in measured.obs.items()
            if has_only_code_grids(roles[role], batches)
        ),
    )


def _declared_episode_limit(instance: Any) -> int | None:
    """Gymnasium has it in the env's spec, and PettingZoo calls it `max_cycles`."""
    if isinstance(instance, Game):
        return _declared_number(getattr(instance.env, "unwrapped", None), "max_cycles", int)
    return _declared_number(getattr(instance, "spec", None), "max_episode_steps", int)


def _declared_number(spec: Any, name: str, kind: type[_Number]) -> _Number | None:
    value = getattr(spec, name, None)
    return kind(float(value)) if isinstance(value, numbers.Real) and math.isfinite(value) else None


def _with_new_offsets(measured: _Measurements, source: EnvSource) -> dict[str, RoleSpec]:
    """A role whose saved weights have decided its offsets keeps those."""
    return {
        role: spec
        if role in source.offsets
        else with_offsets(spec, find_offsets(spec, measured.obs.get(role, [])))
        for role, spec in measured.roles.items()
    }


def _find_goal_problem(
    instance: Any, roles: Mapping[str, RoleSpec], obs: Mapping[str, Arrays]
) -> str | None:
    problems = (
        find_goal_problem(instance, roles[role], obs[role])
        for role in obs
        if has_goals(roles[role])
    )
    return next(filter(None, problems), None)


def _measure(env: Env, streams: RandomStreams, inspector: Inspector) -> _Measurements:
    measured = _Measurements()
    for index, timed in enumerate(play_randomly(env, streams)):
        if index < _MIN_STEPS:
            measured.fingerprints.append(fingerprint(timed.step))
            measured.roles = dict(env.roles)
            _update_agents_per_env(measured.agents_per_env, timed.step)
            for role, (_, deciding) in timed.step.reports.items():
                if deciding is not None and len(deciding.env):
                    measured.obs.setdefault(role, []).append(deciding.obs)
        inspector.is_active = index < _MIN_STEPS
        if index < _WARM_UP_STEPS:
            timing_started = perf_counter()
            continue
        measured.cpu_s.append(timed.cpu_s)
        measured.wait_s.append(timed.wall_s - timed.cpu_s - timed.queueing_s)
        measured.slowness.append(machine.slowness())
        if index >= _MIN_STEPS and perf_counter() - timing_started > _MIN_TIMING_S:
            break
    return measured


def _update_agents_per_env(agents_per_env: dict[str, int], step: Step) -> None:
    for role, (_, deciding) in step.reports.items():
        most = int(np.bincount(deciding.env, minlength=1).max()) if deciding else 0
        agents_per_env[role] = max(agents_per_env.get(role, 1), most)


def _time_group(env: Env, streams: RandomStreams) -> float | None:
    """Return one env's share of a step's CPU time, when several step together as in a run.

    Alone, a cheap env bears the adapter's whole cost, and finds the caches cold at every step.
    """
    steps_s = []
    started = perf_counter()
    for timed in itertools.islice(play_randomly(env, streams), _WARM_UP_STEPS, None):
        steps_s.append(min(timed.cpu_s, timed.wall_s) or timed.wall_s)
        if len(steps_s) >= _MIN_STEPS and perf_counter() - started > _GROUP_TIMING_S:
            break
    return statistics.fmean(steps_s) / env.num_envs if steps_s else None


def _typical_wait_s(waits_s: list[float]) -> float:
    """Return the smaller of the median and the mean.

    The median ignores the steps in which the thread lost its core. The mean is right even with a
    coarse CPU clock: that of Windows ticks 64 times a second, so it gives most steps no CPU time.
    """
    return max(0.0, min(statistics.median(waits_s), statistics.fmean(waits_s)))
