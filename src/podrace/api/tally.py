"""A run's running totals: scores, pace and time, as metrics and as a summary."""

from collections import Counter
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from podrace.core.learner import Clock
from podrace.core.spans import Spans
from podrace.core.transitions import Round
from podrace.diagnosis import shares
from podrace.runtime.scores import Scoreboard

_MOST_LAG_COUNTED = 64


class Tally:
    """The first role's statistics have plain names; another's are under `roles/NAME/`."""

    def __init__(
        self, window: int, warm_up_rounds: int, started: float, saved: Mapping[str, Any]
    ) -> None:
        self._window, self._warm_up_rounds = window, warm_up_rounds
        self._origin = started - saved.get("seconds", 0.0)
        self._boards = {
            role: Scoreboard(role, window, board) for role, board in saved.get("scores", {}).items()
        }
        self._lags: Counter[str] = Counter(saved.get("lags", {}))
        self._rounds = 0
        self._since = started, saved.get("env_steps", 0)
        self._spent: Counter[str] = Counter()
        self._warm: Counter[str] = Counter()
        self.steps_per_second: float = saved.get("steps_per_second", 0.0)

    @property
    def seconds(self) -> float:
        return perf_counter() - self._origin

    @property
    def warm(self) -> bool:
        """Whether the pace and the shares are free of start-up and compiling."""
        return self._rounds > self._warm_up_rounds

    def board(self, role: str) -> Scoreboard:
        if role not in self._boards:
            self._boards[role] = Scoreboard(role, self._window)
        return self._boards[role]

    def add(
        self, collected: Round, version: int, learning: Mapping[str, Mapping[str, float]]
    ) -> dict[str, float]:
        """Count a round that reached the learners at `version`. Returns its own metrics."""
        for board in self._boards.values():
            board.add(collected)
        lags: Counter[str] = Counter()
        for transitions in collected.transitions.values():
            counts = np.bincount(np.minimum(version - transitions.version, _MOST_LAG_COUNTED))
            lags.update({str(lag): count for lag, count in enumerate(counts.tolist()) if count})
        self._lags.update(lags)
        return {f"lag/{lag}": count / lags.total() for lag, count in lags.items()} | {
            f"{prefix}learn/{name}": value
            for prefix, role in self._prefixes()
            for name, value in learning.get(role, {}).items()
        }

    def statistics(self, clock: Clock) -> tuple[dict[str, float], set[str]]:
        """Return the statistics, and the names of the means whose window is not yet full."""
        row = {"env_steps": clock.env_steps, "round": clock.version, "seconds": self.seconds}
        unsettled: set[str] = set()
        for prefix, role in self._prefixes():
            board = self._boards[role]
            means = {prefix + name: value for name, value in board.means().items()}
            row |= {prefix + name: value for name, value in board.counts().items()} | means
            unsettled.update(() if board.full else means)
        return row, unsettled

    def _prefixes(self) -> list[tuple[str, str]]:
        return [
            (f"roles/{role}/" if index else "", role) for index, role in enumerate(self._boards)
        ]

    def account(self, main: Spans, actors: Sequence[Spans], env_steps: int) -> dict[str, float]:
        """Add a round's time, and return it as metrics. Warm-up counts only until it is over."""
        seconds = shares.wall_clock(main, actors, first=self._rounds == 0)
        self._spent.update(seconds)
        self._rounds += 1
        now = perf_counter()
        self.steps_per_second = (env_steps - self._since[1]) / (now - self._since[0])
        if self._rounds == self._warm_up_rounds:
            self._since = now, env_steps
        elif self.warm:
            self._warm.update(seconds)
        pace = {"seconds": self.seconds, "steps_per_second": self.steps_per_second}
        return pace | {f"time/{kind}": round(spent, 6) for kind, spent in seconds.items()}

    def time_shares(self) -> dict[str, float]:
        return shares.as_shares(self._warm or self._spent)

    def summary(self, *, overlapped: bool) -> dict[str, Any]:
        roles = {role: board.counts() | board.means() for role, board in self._boards.items()}
        for statistics in roles.values():
            statistics.pop("max_return", None)
        lead = next(iter(roles.values()), {})
        return {
            "seconds": self.seconds,
            "steps_per_second": self.steps_per_second,
            "episodes": 0,
            "mean_return": None,
            "mean_length": None,
            **lead,
            "roles": roles,
            "bottleneck": shares.bottleneck(self._warm or self._spent, overlapped=overlapped),
            "time_shares": self.time_shares(),
            "lag_counts": dict(sorted(self._lags.items(), key=lambda item: int(item[0]))),
            "time_s": dict(self._spent.most_common()),
        }

    def to_json(self, env_steps: int) -> dict[str, Any]:
        return {
            "env_steps": env_steps,
            "seconds": self.seconds,
            "steps_per_second": self.steps_per_second,
            "lags": dict(self._lags),
            "scores": {role: board.to_json() for role, board in self._boards.items()},
        }
