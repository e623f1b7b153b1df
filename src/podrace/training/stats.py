"""A run's running statistics: episodes, speed and time, as metrics and as a summary."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from podrace.config.values import Rule
from podrace.core.episodes import without_parameters
from podrace.core.learner import Clock
from podrace.core.matchups import MatchReport
from podrace.core.spaces import Arrays
from podrace.core.spans import SpansByThread
from podrace.core.steps import summarise
from podrace.core.transitions import Episodes
from podrace.diagnosis.profile import Profile
from podrace.training.round_runner import RoundResult

_RETURN = "mean_return"
_LENGTH = "mean_length"
_LAST_ROUND_ONLY = ("max_return", "decision_us", "frozen_decision_us")
"""These describe one round, so the summary leaves them out."""


class Statistics(NamedTuple):
    """Named values that rules can be tested against."""

    values: dict[str, float]
    unsettled: set[str]
    """The names of the means whose window is not yet full. Rules ignore these."""

    def first_met(self, rules: Iterable[Rule]) -> Rule | None:
        usable = (rule for rule in rules if rule.statistic not in self.unsettled)
        return next((rule for rule in usable if rule.holds(self.values)), None)


class RoundStatistics(NamedTuple):
    """The statistics after one round: those of the whole run, and those of each role."""

    run: Statistics
    by_role: dict[str, Statistics]

    @property
    def metrics(self) -> dict[str, float]:
        """The round's row of metrics.jsonl. Rules see whatever is added to it."""
        return self.run.values


class RoleStats:
    """One role's counters, and its means over the last `window` episodes.

    The means are of raw returns, of lengths, and of the user's info keys.
    """

    def __init__(self, role: str, window: int, saved: Mapping[str, Any] | None = None) -> None:
        saved = saved or {"episodes": 0, "transitions": 0, "recent": {}}
        self._role = role
        self._window = window
        self.episodes: int = saved["episodes"]
        self.transitions: int = saved["transitions"]
        self._recent: Arrays = {
            name: np.array(values[-window:], float) for name, values in saved["recent"].items()
        }
        self._decisions, self._env_steps = saved.get("pace", (0, 0))
        self._max_return: float | None = None
        self._inference_us: dict[str, float] = {}

    def add_round(self, result: RoundResult) -> None:
        self.transitions += result.transition_counts.get(self._role, 0)
        self._env_steps += result.env_steps
        self._add_inference_costs(result.match_reports)
        self._max_return = None
        if (episodes := result.episodes.get(self._role)) is not None:
            self._add_episodes(episodes)

    def statistics(self, *, with_decisions: bool) -> Statistics:
        """`with_decisions` adds how often the role decides, and what its inference last cost."""
        values: dict[str, float] = {"episodes": self.episodes, "transitions": self.transitions}
        if self._max_return is not None:
            values["max_return"] = self._max_return
        known = {name: recent[~np.isnan(recent)] for name, recent in self._recent.items()}
        means = {name: float(recent.mean()) for name, recent in known.items() if len(recent)}
        values |= means
        if with_decisions:
            values["decisions_per_step"] = self._decisions / max(self._env_steps, 1)
            values |= self._inference_us
        window_is_full = len(self._recent.get(_RETURN, ())) == self._window
        return Statistics(values, unsettled=set() if window_is_full else set(means))

    def to_json(self) -> dict[str, Any]:
        return {
            "episodes": self.episodes,
            "transitions": self.transitions,
            "pace": (self._decisions, self._env_steps),
            "recent": {
                name: [None if math.isnan(value) else value for value in recent.tolist()]
                for name, recent in self._recent.items()
            },
        }

    def _add_inference_costs(self, reports: Sequence[MatchReport]) -> None:
        self._inference_us = {}
        for learning, name in ((True, "decision_us"), (False, "frozen_decision_us")):
            key = self._role, learning
            costs = [report.effort[key] for report in reports if key in report.effort]
            if decisions := sum(cost.decisions for cost in costs):
                self._inference_us[name] = 1e6 * sum(cost.seconds for cost in costs) / decisions
                self._decisions += decisions

    def _add_episodes(self, episodes: Episodes) -> None:
        """An info key is NaN in the episodes that did not report it."""
        self.episodes += len(episodes)
        self._max_return = float(episodes.total_reward.max())
        columns = {_RETURN: episodes.total_reward, _LENGTH: episodes.length}
        info = without_parameters(episodes.info)
        columns |= {f"info/{key}": values for key, values in info.items()}
        missing_before = np.full(len(self._recent.get(_RETURN, ())), np.nan)
        missing_now = np.full(len(episodes), np.nan)
        for name in self._recent | columns:
            values = np.append(
                self._recent.get(name, missing_before), columns.get(name, missing_now)
            )
            self._recent[name] = values[-self._window :]


class _Counters(NamedTuple):
    """The counters at one moment, from which speeds are measured."""

    time_s: float
    env_steps: float
    transitions: int


class RunStats:
    """The statistics of the whole run.

    Those of the first role have plain names. With many agents, each role's also appear under
    `roles/NAME/`.
    """

    def __init__(
        self,
        window: int,
        profile: Profile,
        started_at: float,
        saved: Mapping[str, Any],
        has_teams: bool,
    ) -> None:
        """`saved` is the progress of the checkpoint that is resumed, or empty."""
        self._window = window
        self._profile = profile
        self._has_teams = has_teams
        self._time_zero = started_at - saved.get("seconds", 0.0)
        self._roles = {
            role: RoleStats(role, window, saved_role)
            for role, saved_role in saved.get("scores", {}).items()
        }
        self._lag_counts: Counter[str] = Counter(saved.get("lags", {}))
        self._speed_start = _Counters(started_at, saved.get("env_steps", 0), self._transitions)
        self._steps_per_second: float = saved.get("steps_per_second", 0.0)
        self._transitions_per_second: float = saved.get("transitions_per_second", 0.0)
        self.restarts: int = saved.get("restarts", 0)

    @property
    def seconds(self) -> float:
        """The run's age, including the time before any resume."""
        return perf_counter() - self._time_zero

    @property
    def multi_agent(self) -> bool:
        return self._has_teams or len(self._roles) > 1

    @property
    def _transitions(self) -> int:
        return sum(stats.transitions for stats in self._roles.values())

    def episodes_of(self, role: str) -> int:
        return self._roles[role].episodes

    def add_roles(self, roles: Iterable[str]) -> None:
        for role in roles:
            if role not in self._roles:
                self._roles[role] = RoleStats(role, self._window)

    def add_round(self, result: RoundResult) -> None:
        for stats in self._roles.values():
            stats.add_round(result)
        self._lag_counts.update(_lag_counts(result))

    def add_timing(self, threads: SpansByThread, metrics: Mapping[str, float]) -> dict[str, float]:
        """Count a round's time, and return it as metrics.

        Once the warm-up is over, the speeds leave it out.
        """
        seconds_by_kind = self._profile.add(threads, metrics)
        start = self._speed_start
        now = _Counters(perf_counter(), metrics["env_steps"], self._transitions)
        elapsed_s = now.time_s - start.time_s
        self._steps_per_second = (now.env_steps - start.env_steps) / elapsed_s
        self._transitions_per_second = (now.transitions - start.transitions) / elapsed_s
        if self._profile.rounds == self._profile.warm_up_rounds:
            self._speed_start = now
        times = {f"time/{kind}": round(seconds, 6) for kind, seconds in seconds_by_kind.items()}
        return self._speeds() | times

    def role_statistics(self) -> dict[str, Statistics]:
        return {
            role: stats.statistics(with_decisions=self.multi_agent)
            for role, stats in self._roles.items()
        }

    def run_statistics(
        self, clock: Clock, by_role: Mapping[str, Statistics], result: RoundResult
    ) -> Statistics:
        """Join the roles' statistics and those of the round into one row."""
        by_prefix = {"": next(iter(by_role.values()))} if by_role else {}
        if self.multi_agent:
            by_prefix |= {f"roles/{role}/": statistics for role, statistics in by_role.items()}
        values = {"env_steps": clock.env_steps, "round": clock.version, "seconds": self.seconds}
        unsettled: set[str] = set()
        for prefix, statistics in by_prefix.items():
            values |= {prefix + name: value for name, value in statistics.values.items()}
            unsettled |= {prefix + name for name in statistics.unsettled}
        lag_counts = _lag_counts(result)
        values |= result.runner_metrics
        values |= {f"lag/{lag}": count / lag_counts.total() for lag, count in lag_counts.items()}
        values |= {f"env/{name}": value for name, value in summarise(result.env_statistics).items()}
        values["restarts"] = self.restarts
        return Statistics(values, unsettled)

    def summary(self, by_role: Mapping[str, Statistics]) -> dict[str, Any]:
        roles = {
            role: {
                name: value
                for name, value in statistics.values.items()
                if name not in _LAST_ROUND_ONLY
            }
            for role, statistics in by_role.items()
        }
        first_role = next(iter(roles.values()), {})
        return {
            **self._speeds(),
            "restarts": self.restarts,
            "episodes": 0,
            "mean_return": None,
            "mean_length": None,
            **first_role,
            "roles": roles,
            "bottleneck": self._profile.bottleneck,
            "time_shares": self._profile.time_shares,
            "lag_counts": {lag: self._lag_counts[lag] for lag in sorted(self._lag_counts, key=int)},
            "time_s": dict(self._profile.spent.most_common()),
        }

    def to_json(self, env_steps: int) -> dict[str, Any]:
        return {
            "env_steps": env_steps,
            **self._speeds(),
            "restarts": self.restarts,
            "lags": dict(self._lag_counts),
            "scores": {role: stats.to_json() for role, stats in self._roles.items()},
        }

    def _speeds(self) -> dict[str, float]:
        return {
            "seconds": self.seconds,
            "steps_per_second": self._steps_per_second,
            "transitions_per_second": self._transitions_per_second,
        }


def _lag_counts(result: RoundResult) -> Counter[str]:
    """Count the transitions of all roles by their lag, which is text because JSON stores it."""
    counts: Counter[str] = Counter()
    for experience in result.experience.values():
        counts.update({str(lag): count for lag, count in experience.lag_counts.items()})
    return counts
