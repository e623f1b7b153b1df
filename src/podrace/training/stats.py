"""A run's running totals: scores, pace and time, as metrics and as a summary."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from podrace.config.values import Rule
from podrace.core.learner import Clock
from podrace.core.spans import Threads
from podrace.core.steps import summarise
from podrace.core.transitions import Round
from podrace.diagnosis.profile import Profile
from podrace.training.episode_stats import EpisodeStats

_MOST_LAG_COUNTED = 64
_OF_A_ROUND = ("max_return", "decision_us", "frozen_decision_us")


class Statistics(NamedTuple):
    values: dict[str, float]
    unsettled: set[str]
    """The means whose window is not yet full."""

    def first_met(self, rules: Iterable[Rule]) -> Rule | None:
        settled = (rule for rule in rules if rule.statistic not in self.unsettled)
        return next((rule for rule in settled if rule.holds(self.values)), None)


class RunStats:
    """The first role's statistics have plain names. With many agents, all have `roles/NAME/`."""

    def __init__(
        self,
        window: int,
        profile: Profile,
        started: float,
        saved: Mapping[str, Any],
        has_teams: bool,
    ) -> None:
        self._has_teams = has_teams
        self._window, self._profile = window, profile
        self._origin = started - saved.get("seconds", 0.0)
        self._boards = {
            role: EpisodeStats(role, window, board)
            for role, board in saved.get("scores", {}).items()
        }
        self._lags: Counter[str] = Counter(saved.get("lags", {}))
        self._since = started, saved.get("env_steps", 0), self._transitions
        self.restarts: int = saved.get("restarts", 0)
        self.transitions_per_second: float = saved.get("transitions_per_second", 0.0)
        self.steps_per_second: float = saved.get("steps_per_second", 0.0)

    @property
    def seconds(self) -> float:
        return perf_counter() - self._origin

    @property
    def _transitions(self) -> float:
        return sum(board.counts()["transitions"] for board in self._boards.values())

    @property
    def many_agents(self) -> bool:
        return self._has_teams or len(self._boards) > 1

    def board(self, role: str) -> EpisodeStats:
        if role not in self._boards:
            self._boards[role] = EpisodeStats(role, self._window)
        return self._boards[role]

    def add(self, collected: Round, version: int) -> dict[str, float]:
        """Count a round that reached the learners at `version`. Returns its own metrics."""
        for board in self._boards.values():
            board.add(collected)
        lags: Counter[str] = Counter()
        for transitions in collected.transitions.values():
            counts = np.bincount(np.minimum(version - transitions.version, _MOST_LAG_COUNTED))
            lags.update({str(lag): count for lag, count in enumerate(counts.tolist()) if count})
        self._lags.update(lags)
        metrics = {f"lag/{lag}": count / lags.total() for lag, count in lags.items()}
        metrics |= {f"env/{name}": value for name, value in summarise(collected.statistics).items()}
        return metrics | {"restarts": self.restarts}

    def by_role(self) -> dict[str, Statistics]:
        found = {}
        for role, board in self._boards.items():
            means, pace = board.means(), board.pace() if self.many_agents else {}
            found[role] = Statistics(
                board.counts() | means | pace, set(() if board.full else means)
            )
        return found

    def statistics(self, clock: Clock, roles: Mapping[str, Statistics]) -> Statistics:
        row = {"env_steps": clock.env_steps, "round": clock.version, "seconds": self.seconds}
        named = [("", first) for first in islice(roles.values(), 1)]
        named += [(f"roles/{role}/", it) for role, it in roles.items() if self.many_agents]
        row |= {prefix + name: value for prefix, it in named for name, value in it.values.items()}
        return Statistics(row, {pre + name for pre, it in named for name in it.unsettled})

    def account(self, threads: Threads, metrics: Mapping[str, float]) -> dict[str, float]:
        """Add a round's time, and return it as metrics. Warm-up counts only until it is over."""
        seconds = self._profile.add(threads, metrics)
        now, env_steps = perf_counter(), metrics["env_steps"]
        self.steps_per_second = (env_steps - self._since[1]) / (now - self._since[0])
        self.transitions_per_second = (self._transitions - self._since[2]) / (now - self._since[0])
        if self._profile.rounds == self._profile.warm_up_rounds:
            self._since = now, env_steps, self._transitions
        return self._pace() | {f"time/{kind}": round(spent, 6) for kind, spent in seconds.items()}

    def summary(self, by_role: Mapping[str, Statistics]) -> dict[str, Any]:
        roles = {
            role: {name: value for name, value in it.values.items() if name not in _OF_A_ROUND}
            for role, it in by_role.items()
        }
        lead = next(iter(roles.values()), {})
        return {
            **self._pace(),
            "restarts": self.restarts,
            "episodes": 0,
            "mean_return": None,
            "mean_length": None,
            **lead,
            "roles": roles,
            "bottleneck": self._profile.bottleneck,
            "time_shares": self._profile.time_shares,
            "lag_counts": dict(sorted(self._lags.items(), key=lambda item: int(item[0]))),
            "time_s": dict(self._profile.spent.most_common()),
        }

    def to_json(self, env_steps: int) -> dict[str, Any]:
        return {
            "env_steps": env_steps,
            **self._pace(),
            "restarts": self.restarts,
            "lags": dict(self._lags),
            "scores": {role: board.to_json() for role, board in self._boards.items()},
        }

    def _pace(self) -> dict[str, float]:
        return {
            "seconds": self.seconds,
            "steps_per_second": self.steps_per_second,
            "transitions_per_second": self.transitions_per_second,
        }
