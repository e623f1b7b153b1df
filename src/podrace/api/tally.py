"""A run's running totals: scores, pace and time, as metrics and as a summary."""

from collections import Counter
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

from podrace.core.learner import Clock
from podrace.core.spans import Spans
from podrace.diagnosis import shares
from podrace.runtime.scores import Scoreboard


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
        self._rounds = 0
        self._since = started, saved.get("env_steps", 0)
        self._spent: Counter[str] = Counter()
        self._warm: Counter[str] = Counter()
        self.steps_per_second: float = saved.get("steps_per_second", 0.0)

    @property
    def seconds(self) -> float:
        return perf_counter() - self._origin

    def board(self, role: str) -> Scoreboard:
        if role not in self._boards:
            self._boards[role] = Scoreboard(role, self._window)
        return self._boards[role]

    def statistics(
        self, clock: Clock, learned: Mapping[str, Mapping[str, float]]
    ) -> tuple[dict[str, float], set[str]]:
        """Return the statistics, and the names of the means whose window is not yet full."""
        row: dict[str, float] = {
            "env_steps": clock.env_steps,
            "round": clock.version,
            "seconds": self.seconds,
            "steps_per_second": self.steps_per_second,
        }
        unsettled: set[str] = set()
        for index, (role, board) in enumerate(self._boards.items()):
            prefix = f"roles/{role}/" if index else ""
            means = board.means()
            learning = {f"learn/{name}": value for name, value in learned.get(role, {}).items()}
            row |= {prefix + name: v for name, v in (board.counts() | means | learning).items()}
            unsettled |= set() if board.full else {prefix + name for name in means}
        return row, unsettled

    def account(self, main: Spans, actors: Sequence[Spans], env_steps: int) -> dict[str, float]:
        """Add a round's time, and return it as metrics. Warm-up counts only until it is over."""
        seconds = shares.wall_clock(main, actors, first=self._rounds == 0)
        self._spent.update(seconds)
        self._rounds += 1
        now = perf_counter()
        self.steps_per_second = (env_steps - self._since[1]) / (now - self._since[0])
        if self._rounds == self._warm_up_rounds:
            self._since = now, env_steps
        elif self._rounds > self._warm_up_rounds:
            self._warm.update(seconds)
        return {f"time/{kind}": round(spent, 6) for kind, spent in seconds.items()}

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
            "time_s": dict(self._spent.most_common()),
        }

    def to_json(self, env_steps: int) -> dict[str, Any]:
        return {
            "env_steps": env_steps,
            "seconds": self.seconds,
            "steps_per_second": self.steps_per_second,
            "scores": {role: board.to_json() for role, board in self._boards.items()},
        }
