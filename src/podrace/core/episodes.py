"""Sums one role's rewards into episodes, whichever policies control its agents."""

from typing import NamedTuple

import numpy as np

from podrace.core.spaces import Array, Arrays
from podrace.core.steps import Deciding, Ended, concatenate_info, take
from podrace.core.transitions import Episodes

PARAMETERS = "parameters/"
"""The prefix of the keys under which an episode's `info` holds the parameters drawn for it."""


def without_parameters(info: Arrays) -> Arrays:
    """Return the statistics in some episodes' `info`."""
    return {key: values for key, values in info.items() if not key.startswith(PARAMETERS)}


class _Entry(NamedTuple):
    """Some agents' rewards at one tick. Only an entry of endings has `info` and `counted`."""

    env: Array
    slot: Array
    reward: Array
    tick: int
    info: Arrays | None = None
    counted: Array | None = None


class EpisodeTracker:
    """Turns one role's reports into `Episodes`.

    A step only appends references to a log, and `flush` does all the sums at once. The log then
    has at most one entry, which holds the returns so far of the episodes in progress.
    """

    def __init__(self, first_env: int) -> None:
        self._first_env = first_env
        self._log: list[_Entry] = []
        self._finished: list[Episodes] = []
        self._running_lengths = np.zeros(0, int)
        """The lengths so far of the episodes that the log's first entry carries over."""

    def add_deciding(self, rows: Deciding, tick: int) -> None:
        self._log.append(_Entry(rows.env, rows.slot, rows.reward, tick))

    def add_ended(self, rows: Ended, tick: int, counted: Array) -> None:
        """Add endings. `flush` returns only the episodes for which `counted` is True."""
        self._log.append(_Entry(rows.env, rows.slot, rows.reward, tick, rows.info, counted))

    def abandon(self, envs: Array) -> None:
        """Forget the episodes that are in progress in these envs."""
        if finished := self._sum_log():
            self._finished.append(finished)
        if self._log:
            (running,) = self._log
            kept = ~np.isin(running.env, envs)
            self._carry_over(
                _Entry(running.env[kept], running.slot[kept], running.reward[kept], running.tick),
                self._running_lengths[kept],
            )

    def flush(self) -> Episodes | None:
        """Return the episodes that have finished since the last call."""
        latest = self._sum_log()
        if not self._finished:
            return latest
        parts, self._finished = self._finished, []
        return Episodes.merge([*parts, latest] if latest else parts)

    def running(self) -> Episodes | None:
        """Return the episodes in progress. Call it straight after `flush`."""
        if not self._log:
            return None
        running = self._log[0]
        return Episodes(
            env=running.env + self._first_env,
            slot=running.slot,
            tick=np.full(len(running.env), running.tick),
            total_reward=running.reward,
            length=self._running_lengths,
            info={},
        )

    def _sum_log(self) -> Episodes | None:
        """Return the log's finished episodes, and leave in it only the sums of the others."""
        log = self._log
        if not log:
            return None
        sizes = [len(entry.env) for entry in log]
        env = np.concatenate([entry.env for entry in log])
        slot = np.concatenate([entry.slot for entry in log])
        reward = np.concatenate([entry.reward for entry in log])
        is_ending = np.repeat([entry.info is not None for entry in log], sizes)

        # Sorted by agent, each episode is a run of rows, from `first` to `last`.
        order = np.lexsort((slot, env))
        agent_changes = np.append((np.diff(env[order]) != 0) | (np.diff(slot[order]) != 0), True)
        last = np.flatnonzero(is_ending[order] | agent_changes)
        first = np.append(0, last[:-1] + 1)
        total_reward = np.add.reduceat(reward[order], first, dtype=float)
        length = last - first
        carried_over = order[first] < len(self._running_lengths)
        length[carried_over] += self._running_lengths[order[first][carried_over]]

        last_row = order[last]
        running = ~is_ending[last_row]
        rows = last_row[running]
        self._carry_over(
            _Entry(env[rows], slot[rows], total_reward[running], log[-1].tick), length[running]
        )

        endings = [entry for entry in log if entry.info is not None]
        if not endings:
            return None
        counted = np.concatenate([entry.counted for entry in endings])
        info = concatenate_info([(entry.info or {}, len(entry.env)) for entry in endings])
        finished = np.flatnonzero(~running)
        finished = finished[np.argsort(last_row[finished])][counted]  # In the order of `info`.
        if not len(finished):
            return None
        rows = last_row[finished]
        episodes = Episodes(
            env=env[rows] + self._first_env,
            slot=slot[rows],
            tick=np.repeat([entry.tick for entry in log], sizes)[rows],
            total_reward=total_reward[finished],
            length=length[finished],
            info=take(info, counted),
        )
        return Episodes.merge([episodes])

    def _carry_over(self, running: _Entry, lengths: Array) -> None:
        self._log = [running] if len(lengths) else []
        self._running_lengths = lengths
