"""`podrace check`: plays an env at random, to find what would spoil training on it."""

import dataclasses
import math
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from time import perf_counter
from typing import Any

import numpy as np

from podrace.core.episodes import EpisodeTracker
from podrace.core.errors import EnvError
from podrace.core.heartbeat import Heartbeat
from podrace.core.seeding import RandomStreams, global_generator_state, seed_global_generators
from podrace.core.solver_failures import count_solver_failures
from podrace.core.spaces import RoleSpec
from podrace.core.steps import Env, Report, Step, teams_of
from podrace.core.validation import (
    BROKEN_RESET_ADVICE,
    describe_broken_reset,
    find_reported_fault,
    reset_looks_broken,
)
from podrace.envs.games.game import GYMNASIUM_SEEDING_ADVICE, Game, seeding_advice_for
from podrace.envs.inspector import Inspector
from podrace.envs.probe import SAME_EPISODES_MESSAGE
from podrace.envs.random_play import fingerprint, play_fingerprints, play_randomly
from podrace.envs.source import EnvSource

_MAX_PLAY_S = 4.0
"""Each play of a slow env stops after this long."""
_MIN_STEPS = 5
_NUM_ENVS = 4
"""How many envs are requested from a factory that takes `num_envs`."""
_SEED_CHECK_STEPS = 50
_RESET_CHECK_INSTANCES = 4
_RESET_CHECK_LATER_EPISODES = 8
_RESET_CHECK_MAX_STEPS = 10_000


@dataclass
class CheckReport:
    """What `podrace.check` found out about an env."""

    problems: list[str] = field(default_factory=list)
    """The ways in which the env breaks its contract."""
    notes: list[str] = field(default_factory=list)
    """What is allowed, but worth knowing."""
    spaces: list[str] = field(default_factory=list)
    roles: list[str] = field(default_factory=list)
    teams: dict[str, dict[str, int]] = field(default_factory=dict)
    """Each team's roles, and how many agents it has of each."""
    steps: int = 0
    episodes: int = 0
    solver_failures: int = 0
    """How many of the episodes ended because a simulator's solver failed."""
    step_s: float | None = None
    """The mean wall time of one env's step, with its share of the resets."""
    step_cpu_s: float | None = None
    construction_s: float | None = None
    variables: list[dict[str, Any]] = field(default_factory=list)
    starting_config: str | None = None
    """A model that has no settings yet is not played, and reports only this and `variables`."""
    plan: list[str] = field(default_factory=list)
    """What `train` would say of the learner, if podrace is to choose it."""

    @property
    def ok(self) -> bool:
        return not self.problems


def check_env(heartbeat: Heartbeat, source: EnvSource, steps: int, seed: int) -> CheckReport:
    """Check the env's data for up to `steps` steps, and then its seeding and its reset."""
    return _EnvChecker(heartbeat, source, seed).run(steps)


class _EnvChecker:
    """Runs the checks, each on instances of its own, and adds their findings to one report."""

    def __init__(self, heartbeat: Heartbeat, source: EnvSource, seed: int) -> None:
        self._heartbeat = heartbeat
        self._source = source
        self._seed = seed
        self._streams = RandomStreams(seed)
        self._envs = range(_NUM_ENVS if source.sized and not source.factory.outside else 1)
        self._inspector = Inspector()
        self._report = CheckReport()
        self._endings: list[str | None] = []
        """For each step of the first play, the fingerprint of how episodes ended in it."""
        self._is_game = False
        self._seeding_advice = GYMNASIUM_SEEDING_ADVICE

    def run(self, steps: int) -> CheckReport:
        report = self._report
        factory = self._source.factory
        try:
            fingerprints = self._check_first_instance(steps)
            if factory.outside:
                report.notes.append(
                    "It is a program of its own, so its seed and its reset are not tested."
                )
            elif report.ok:
                self._check_new_object_each_call()
                self._check_seeding(fingerprints)
                if report.ok:
                    self._check_reset()
            if report.ok and not report.episodes:
                report.notes.append(
                    f"No episode ended in {report.steps:,} steps. If none ever does there is no "
                    f"return to report: set {factory.episode_limit_setting}."
                )
        except EnvError as error:
            report.problems.append(str(error))
        if report.solver_failures:
            report.notes.append(
                f"{report.solver_failures:,} of {report.episodes:,} episodes ended because the "
                "solver failed. To see why, set env.kwargs.on_error and on_discard to restart."
            )
        report.problems = [*self._inspector.problems.values(), *report.problems]
        report.notes += self._inspector.notes.values()
        return report

    def _open(self, global_seed: int) -> closing[Env]:
        return closing(self._source.open(self._heartbeat, self._envs, global_seed))

    def _inspect(self, instance: Any) -> Any:
        self._is_game = isinstance(instance, Game)
        self._seeding_advice = seeding_advice_for(instance)
        return self._inspector.wrap(instance)

    def _check_first_instance(self, steps: int) -> list[str]:
        """Play an instance under the inspector, and return the fingerprints of its steps."""
        seed_global_generators(self._seed)
        generators_before = global_generator_state()
        started = perf_counter()
        inspected = dataclasses.replace(self._source, outer_wrapper=self._inspect)
        with closing(inspected.open(self._heartbeat, self._envs, self._seed)) as env:
            self._report.construction_s = perf_counter() - started
            fingerprints = self._check_steps(env, steps)
        if global_generator_state() != generators_before:
            self._report.notes.append(
                "It draws from a global random generator, so results will depend on the number of "
                f"workers. {self._seeding_advice}"
            )
        return fingerprints

    def _check_steps(self, env: Env, steps: int) -> list[str]:
        """Update the report after every step, so that it is filled in even if the env raises."""
        report = self._report
        fingerprints = []
        deadline = math.inf
        total_wall_s = total_cpu_s = 0.0
        for number, timed in enumerate(islice(play_randomly(env, self._streams), steps + 1)):
            fingerprints.append(fingerprint(timed.step))
            self._endings.append(self._fingerprint_ending(timed.step))
            report.steps = number
            if number == 0:
                deadline = perf_counter() + _MAX_PLAY_S
            else:
                total_wall_s += timed.wall_s
                total_cpu_s += timed.cpu_s
                report.step_s = total_wall_s / number / env.num_envs
                report.step_cpu_s = total_cpu_s / number / env.num_envs
            for ended, _ in timed.step.reports.values():
                if ended:
                    report.episodes += len(ended.env)
                    report.solver_failures += count_solver_failures(ended.info)
            report.roles = list(env.roles)
            report.spaces = [_describe_role(role, spec) for role, spec in env.roles.items()]
            report.teams = {name: dict(roles) for name, roles in teams_of(env).items()}
            if fault := _first_fault(env, timed.step):
                when = f"step {number}" if number else "the first reset"
                report.problems.append(f"In {when}, {fault}.")
                break
            if number >= _MIN_STEPS and perf_counter() > deadline:
                break
        return fingerprints

    def _fingerprint_ending(self, step: Step) -> str | None:
        """Return a fingerprint of the ended agents alone, if an env was reset in this step."""
        endings = {role: Report(ended, None) for role, (ended, _) in step.reports.items() if ended}
        was_reset = step.matches is not None if self._is_game else bool(endings)
        return fingerprint(step._replace(reports=endings)) if was_reset else None

    def _check_new_object_each_call(self) -> None:
        """Open the envs that would come next in a run. That raises if they are the same objects."""
        next_envs = range(self._envs.stop, 2 * self._envs.stop)
        self._source.open(self._heartbeat, next_envs, self._seed).close()

    def _check_seeding(self, fingerprints: list[str]) -> None:
        """Check that the same seed gives the same episodes, and another seed different ones."""
        expected = fingerprints[:_SEED_CHECK_STEPS]
        with self._open(self._seed + 1) as env:
            self._check_replay(env, fingerprints)
            differs_after_reset = (
                play_fingerprints(env, self._streams, _SEED_CHECK_STEPS) != expected
            )
        with self._open(self._seed + 1) as env:
            with_other_seeds = play_fingerprints(
                env, self._streams, _SEED_CHECK_STEPS, "other seeds"
            )
        if with_other_seeds != expected:
            return
        if differs_after_reset:
            self._report.problems.append(f"{SAME_EPISODES_MESSAGE} {self._seeding_advice}")
        else:
            self._report.notes.append("Two different seeds gave the same episodes.")

    def _check_replay(self, env: Env, fingerprints: list[str]) -> None:
        """Repeat the first play on a new instance, and time it without the inspector's cost."""
        first_difference = None
        differs_at_reset = False
        wall_s = []
        cpu_s = []
        play = islice(play_randomly(env, self._streams), len(fingerprints))
        for number, timed in enumerate(play):
            if number:
                wall_s.append(timed.wall_s)
                cpu_s.append(timed.cpu_s)
            if first_difference is None and fingerprint(timed.step) != fingerprints[number]:
                first_difference = number
                ending = self._fingerprint_ending(timed.step)
                differs_at_reset = ending is not None and ending == self._endings[number]
        if wall_s:
            self._report.step_s = float(np.mean(wall_s)) / env.num_envs
            self._report.step_cpu_s = float(np.mean(cpu_s)) / env.num_envs
        if differs_at_reset:
            self._report.problems.append(
                f"It follows its seed until an episode ends, in step {first_difference}, and then "
                "two envs with the same seed differ. It seems to make a new generator in "
                "reset(seed=None). Reseed only if seed is not None."
            )
        elif first_difference is not None:
            when = (
                f"from step {first_difference}"
                if first_difference
                else "in their first observations"
            )
            self._report.problems.append(
                f"It ignores its seed: two envs with the same seed and actions differed {when}. "
                f"{self._seeding_advice}"
            )

    def _check_reset(self) -> None:
        """Compare one instance's later episodes with the first episodes of several instances."""
        first_returns: list[float] = []
        later_returns: list[float] = []
        for index in range(_RESET_CHECK_INSTANCES):
            seed = self._seed + index
            min_later_episodes = _RESET_CHECK_LATER_EPISODES if index == 0 else 0
            with self._open(seed) as env:
                first, later = _play_episodes(env, RandomStreams(seed), min_later_episodes)
            first_returns += first
            later_returns += later
            if len(later_returns) < _RESET_CHECK_LATER_EPISODES // 2:
                self._report.notes.append(
                    "Too few episodes ended in time to tell whether a reset resets."
                )
                return
            if not reset_looks_broken(first_returns, later_returns):
                return
        description = describe_broken_reset(first_returns, later_returns)
        self._report.problems.append(f"{description} {BROKEN_RESET_ADVICE}")


def _play_episodes(
    env: Env, streams: RandomStreams, min_later_episodes: int
) -> tuple[list[float], list[float]]:
    """Return the return of each agent's first episode, and the returns of later episodes."""
    trackers: dict[str, EpisodeTracker] = defaultdict(lambda: EpisodeTracker(first_env=0))
    first_returns: dict[tuple[str, int, int], float] = {}
    later_returns: list[float] = []
    deadline = perf_counter() + _MAX_PLAY_S
    for number, timed in enumerate(islice(play_randomly(env, streams), _RESET_CHECK_MAX_STEPS)):
        for role, report in timed.step.reports.items():
            for index, slot, total_reward in _finished_episodes(trackers[role], report, number):
                if (role, index, slot) in first_returns:
                    later_returns.append(total_reward)
                else:
                    first_returns[role, index, slot] = total_reward
        has_enough = len(first_returns) >= env.num_envs and len(later_returns) >= min_later_episodes
        if has_enough or perf_counter() > deadline:
            break
    return list(first_returns.values()), later_returns


def _finished_episodes(
    tracker: EpisodeTracker, report: Report, step_number: int
) -> list[tuple[int, int, float]]:
    """Add a report to the tracker. Return the env, slot and return of each episode that it ends."""
    ended, deciding = report
    episodes = None
    if ended is not None and len(ended.env):
        tracker.add_ended(ended, step_number, counted=np.ones(len(ended.env), bool))
        episodes = tracker.flush()
    if deciding is not None and len(deciding.env):
        tracker.add_deciding(deciding, step_number)
    if episodes is None:
        return []
    return list(zip(episodes.env, episodes.slot, episodes.total_reward.tolist(), strict=True))


def _describe_role(role: str, spec: RoleSpec) -> str:
    description = f"{role} observes {spec.observation} and chooses {spec.action}"
    return f"{description}, with masks" if spec.masked else description


def _first_fault(env: Env, step: Step) -> str | None:
    for role, report in step.reports.items():
        for agents in (report.ended, report.deciding):
            if agents is not None and (fault := find_reported_fault(env.roles[role], agents)):
                return fault.what
    return None
