"""Plays an env at random, to find what would spoil training on it."""

import dataclasses
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from time import perf_counter
from typing import Any

import numpy as np

from podrace.core import resets
from podrace.core.errors import EnvError
from podrace.core.heartbeat import Heartbeat
from podrace.core.seeding import RandomStreams, global_generator_state, seed_global_generators
from podrace.core.steps import Env, Step, teams_of
from podrace.core.validation import find_reported_fault
from podrace.envs.inspection import Inspector
from podrace.envs.probe import SAME_EPISODES, fingerprint, play_randomly, trace
from podrace.envs.source import EnvSource

_PASS_S = 4.0
"""Each of the passes over a slow env stops after this long."""
_SIZED_ENVS = 4
_SHORT = 50
_FRESH_INSTANCES, _LATER, _LONGEST = 4, 8, 10_000


@dataclass
class CheckReport:
    problems: list[str] = field(default_factory=list)
    """Breaches of the env's contract."""
    notes: list[str] = field(default_factory=list)
    """What is allowed, but worth knowing."""
    spaces: list[str] = field(default_factory=list)
    roles: list[str] = field(default_factory=list)
    teams: dict[str, dict[str, int]] = field(default_factory=dict)
    """Each team's roles, and how many agents it has of each."""
    steps: int = 0
    episodes: int = 0
    step_s: float | None = None
    """The mean wall time of one env's step, with its share of the resets."""
    step_cpu_s: float | None = None
    construction_s: float | None = None
    variables: list[dict[str, Any]] = field(default_factory=list)
    starting_config: str | None = None
    """These two are all that is reported of an FMU that has no settings yet."""

    @property
    def ok(self) -> bool:
        return not self.problems


def check_env(heartbeat: Heartbeat, source: EnvSource, steps: int, seed: int) -> CheckReport:
    report, inspector, streams = CheckReport(), Inspector(), RandomStreams(seed)
    outside = source.factory.outside
    envs = range(_SIZED_ENVS if source.sized and not outside else 1)
    try:
        seed_global_generators(seed)
        generators = global_generator_state()
        started = perf_counter()
        inspected = dataclasses.replace(source, outermost=inspector.wrap)
        with closing(inspected.open(heartbeat, envs, seed)) as env:
            report.construction_s = perf_counter() - started
            first = _validate(env, streams, steps, report)
        if global_generator_state() != generators:
            report.notes.append(
                "It draws from a global random generator, so results will depend on the number of "
                "workers. Use self.np_random."
            )
        if outside:
            report.notes.append(
                "It is a program of its own, so its seed and its reset are not tested."
            )
        elif not report.problems:
            # As a run's next env, which must not be the same object.
            source.open(heartbeat, range(envs.stop, 2 * envs.stop), seed).close()
            with closing(source.open(heartbeat, envs, seed + 1)) as env:
                _replay(env, streams, first, report)
                varies = trace(env, streams, _SHORT) != first[:_SHORT]
            with closing(source.open(heartbeat, envs, seed + 1)) as env:
                seedless = trace(env, streams, _SHORT, "other seeds") == first[:_SHORT]
            if seedless and varies:
                report.problems.append(SAME_EPISODES)
            elif seedless:
                report.notes.append("Two different seeds gave the same episodes.")
            if not report.problems:
                _check_reset(heartbeat, source, envs, seed, report)
        if not (report.episodes or report.problems):
            report.notes.append(
                f"No episode ended in {report.steps:,} steps. If none ever does there is no "
                f"return to report: set {'Max Step' if outside else 'env.max_episode_steps'}."
            )
    except EnvError as error:
        report.problems.append(str(error))
    report.problems[:0] = inspector.breaches.values()
    return report


def _validate(env: Env, streams: RandomStreams, steps: int, report: CheckReport) -> list[str]:
    """Check every step, and return their fingerprints."""
    fingerprints, deadline, spent = [], np.inf, np.zeros(2)
    for tick, played in enumerate(islice(play_randomly(env, streams), steps + 1)):
        fingerprints.append(fingerprint(played.step))
        report.steps, deadline = tick, min(deadline, perf_counter() + _PASS_S)
        report.roles, spent = list(env.roles), spent + played[1:]
        if tick:
            report.step_s, report.step_cpu_s = (spent / tick / env.num_envs).tolist()
        report.episodes += sum(len(r.ended.env) for r in played.step.reports.values() if r.ended)
        report.spaces = [
            f"{role} observes {spec.observation} and chooses {spec.action}"
            + ", with masks" * spec.masked
            for role, spec in env.roles.items()
        ]
        report.teams = {name: dict(roles) for name, roles in teams_of(env).items()}
        if fault := _first_fault(env, played.step):
            report.problems.append(f"In {f'step {tick}' if tick else 'the first reset'}, {fault}.")
            break
        if tick >= 5 and perf_counter() > deadline:
            break
    return fingerprints


def _check_reset(
    heartbeat: Heartbeat, source: EnvSource, envs: range, seed: int, report: CheckReport
) -> None:
    """Set one instance's later episodes against the first episodes of several."""
    first: list[float] = []
    later: list[float] = []
    for instance in range(_FRESH_INSTANCES):
        with closing(source.open(heartbeat, envs, seed + instance)) as env:
            own, others = _returns(env, RandomStreams(seed + instance), 0 if instance else _LATER)
        first, later = first + own, later + others
        if len(later) < _LATER // 2:
            report.notes.append("Too few episodes ended in time to tell whether a reset resets.")
            return
        if not resets.look_broken(first, later):
            return
    report.problems.append(f"{resets.describe(first, later)} {resets.CAUSE}")


def _returns(env: Env, streams: RandomStreams, wanted: int) -> tuple[list[float], list[float]]:
    """Return each agent's first return, and about `wanted` later ones."""
    earned: Counter[tuple[str, int, int]] = Counter()
    first: dict[tuple[str, int, int], float] = {}
    later: list[float] = []
    deadline = perf_counter() + _PASS_S
    for played in islice(play_randomly(env, streams), _LONGEST):
        for role, news in played.step.reports.items():
            for rows in [it for it in (news.ended, news.deciding) if it is not None]:
                for index, slot, reward in zip(rows.env, rows.slot, rows.reward, strict=True):
                    agent = role, index, slot
                    earned[agent] += reward
                    if rows is news.ended and agent in first:
                        later.append(float(earned.pop(agent)))
                    elif rows is news.ended:
                        first[agent] = float(earned.pop(agent))
        if (len(first) >= env.num_envs and len(later) >= wanted) or perf_counter() > deadline:
            break
    return list(first.values()), later


def _first_fault(env: Env, step: Step) -> str | None:
    for role, news in step.reports.items():
        for rows in (news.ended, news.deciding):
            if rows is not None and (fault := find_reported_fault(env.roles[role], rows)):
                return fault.what
    return None


def _replay(env: Env, streams: RandomStreams, first: list[str], report: CheckReport) -> None:
    """Repeat the first pass on a new instance, timing it this time."""
    differs_at, times = None, []
    for tick, played in enumerate(islice(play_randomly(env, streams), len(first))):
        times.append((played.wall_s, played.cpu_s))
        if differs_at is None and fingerprint(played.step) != first[tick]:
            differs_at = tick
    if times[1:]:
        report.step_s, report.step_cpu_s = (np.mean(times[1:], axis=0) / env.num_envs).tolist()
    if differs_at is not None:
        when = f"from step {differs_at}" if differs_at else "in their first observations"
        report.problems.append(
            f"It ignores its seed: two envs with the same seed and actions differed {when}. Call "
            "super().reset(seed=seed), and draw only from self.np_random."
        )
