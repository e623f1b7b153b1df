"""Decides when to write a checkpoint, and which ones to keep."""

import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from podrace.config.schema import Config
from podrace.config.values import Rule
from podrace.runs.checkpoints import Checkpoint, CheckpointManager
from podrace.training.rules import DEPLOYED_RETURN, best_statistic
from podrace.training.stats import Statistics

_WRITE_BEST_EVERY_S = 5.0
"""While scores climb, nearly every round is the best so far, so it waits in memory this long."""
_GOOD_CHECKPOINTS_KEPT = 1000


class _Best(NamedTuple):
    env_steps: int
    checkpoint: Callable[[], Checkpoint]


class CheckpointSaver:
    """Keeps the last few regular checkpoints, the best one, and those that rules ask for."""

    def __init__(
        self,
        run: Path,
        config: Config,
        deferred_snapshot: Callable[[], Callable[[], Checkpoint]],
        env_steps: int,
        saved_best: Mapping[str, Any] | None,
    ) -> None:
        self._manager = CheckpointManager(run)
        self._deferred_snapshot = deferred_snapshot
        self._settings = config.checkpoint
        self._rules = [Rule.parse(text) for text in config.checkpoint.when]
        self._statistic = best_statistic(config)
        self.best: dict[str, Any] | None = None
        """The best score so far, as the summary shows it."""
        if saved_best is not None and saved_best["statistic"] == self._ranked_by(saved_best):
            self.best = dict(saved_best)
        self._unwritten_best: _Best | None = None
        self._recent_bests: deque[_Best] = deque(maxlen=4)
        self._previous_env_steps = env_steps
        self._saved_at = self._best_written_at = time.monotonic()

    def after_round(self, statistics: Statistics, *, keep: bool, force_regular: bool) -> bool:
        """Write whatever checkpoints are due, and return whether a regular one was among them.

        If `keep`, this round is kept as if a save rule held.
        """
        env_steps = int(statistics.values["env_steps"])
        self._track_best(statistics, env_steps)
        if keep or statistics.first_met(self._rules):
            self._manager.add("rule", self._snapshot(), self._settings.keep_when)
        regular = force_regular or self._regular_is_due(env_steps)
        self._previous_env_steps = env_steps
        if regular:
            self.save()
        elif time.monotonic() - self._best_written_at > _WRITE_BEST_EVERY_S:
            self._write_best()
        return regular

    def save(self) -> Path:
        """Write a regular checkpoint, and return its file."""
        self._write_best()
        self._saved_at = time.monotonic()
        return self._manager.add("step", self._snapshot(), self._settings.keep)

    def last_good(self, env_steps: int) -> Path | None:
        """Return a checkpoint from before trouble began at `env_steps`, and keep it on disk."""
        earlier = [best for best in self._recent_bests if best.env_steps <= env_steps]
        if not earlier:
            return self._manager.keep_last_before(env_steps)
        # Training episodes were played before the update that their checkpoint holds, so their
        # score says nothing about that update. An evaluation does.
        steps_back = (
            1 if self._statistic.startswith(("eval/", "deployed/")) else min(2, len(earlier))
        )
        return self._manager.add(
            "good", earlier[-steps_back].checkpoint(), keep=_GOOD_CHECKPOINTS_KEPT
        )

    def _snapshot(self) -> Checkpoint:
        return self._deferred_snapshot()()

    def _regular_is_due(self, env_steps: int) -> bool:
        steps, minutes = self._settings.every_steps, self._settings.every_minutes
        if steps and env_steps // steps > self._previous_env_steps // steps:
            return True
        return bool(minutes and time.monotonic() - self._saved_at >= minutes * 60)

    def _track_best(self, statistics: Statistics, env_steps: int) -> None:
        """A mean over a full window outranks any mean over the first few episodes."""
        name = (
            self._statistic if self._statistic in statistics.values else self._ranked_by(self.best)
        )
        value = statistics.values.get(name)
        if value is None or math.isnan(value):
            return
        settled = name not in statistics.unsettled
        best = self.best if self.best and self.best["statistic"] == name else None
        if best is None or (settled, value) >= (best["settled"], best["value"]):
            self.best = {
                "statistic": name,
                "value": value,
                "settled": settled,
                "env_steps": env_steps,
            }
            self._unwritten_best = _Best(env_steps, self._deferred_snapshot())
            self._recent_bests.append(self._unwritten_best)

    def _ranked_by(self, best: Mapping[str, Any] | None) -> str:
        """Training returns stand in until the deployed policy has first been scored."""
        is_unscored = best is None or best["statistic"] == "mean_return"
        return (
            "mean_return" if self._statistic == DEPLOYED_RETURN and is_unscored else self._statistic
        )

    def _write_best(self) -> None:
        if self._unwritten_best is not None:
            self._manager.add("best", self._unwritten_best.checkpoint(), keep=1)
            self._unwritten_best = None
            self._best_written_at = time.monotonic()
