"""Sums one role's rewards into episodes, whoever controls its agents."""

from typing import NamedTuple

import numpy as np

from podrace.core.spaces import Array, Arrays
from podrace.core.steps import Deciding, Ended, concatenate_info, take
from podrace.core.transitions import Episodes


class _Entry(NamedTuple):
    env: Array
    slot: Array
    reward: Array
    tick: int
    info: Arrays | None = None
    """Only an ending has one."""
    counted: Array | None = None


class EpisodeTracker:
    """Like the recorder, it only keeps references until the round's end."""

    def __init__(self, first_env: int) -> None:
        self._first_env = first_env
        self._log: list[_Entry] = []
        self._finished: list[Episodes] = []
        self._earlier = np.zeros(0, int)
        """The lengths so far of the episodes that the log's first entry carries on."""

    def asked(self, rows: Deciding, tick: int) -> None:
        self._log.append(_Entry(rows.env, rows.slot, rows.reward, tick))

    def ended(self, rows: Ended, tick: int, counted: Array) -> None:
        self._log.append(_Entry(rows.env, rows.slot, rows.reward, tick, rows.info, counted))

    def abandon(self, envs: Array) -> None:
        """Forget the episodes that are in progress in these envs."""
        self._finished += filter(None, [self._settle()])
        if self._log:
            env, slot, total, tick, *_ = self._log[0]
            kept = ~np.isin(env, envs)
            self._log = [_Entry(env[kept], slot[kept], total[kept], tick)] * bool(kept.any())
            self._earlier = self._earlier[kept]

    def flush(self) -> Episodes | None:
        """Return the finished episodes that were to be `counted`."""
        earlier, self._finished, latest = self._finished, [], self._settle()
        return Episodes.merge([*earlier, *filter(None, [latest])]) if earlier else latest

    def _settle(self) -> Episodes | None:
        log = self._log
        if not log:
            return None
        sizes = [len(entry.env) for entry in log]
        env, slot, reward = (np.concatenate([entry[i] for entry in log]) for i in range(3))
        order = np.lexsort((slot, env))
        is_ending = np.repeat([entry.info is not None for entry in log], sizes)
        next_agent = np.append((np.diff(env[order]) != 0) | (np.diff(slot[order]) != 0), True)
        last = np.flatnonzero(is_ending[order] | next_agent)
        first = np.append(0, last[:-1] + 1)
        total = np.add.reduceat(reward[order], first, dtype=float)
        length, carried = last - first, order[first] < len(self._earlier)
        length[carried] += self._earlier[order[first][carried]]

        place = order[last]
        going = ~is_ending[place]
        kept = _Entry(env[place[going]], slot[place[going]], total[going], log[-1].tick)
        self._log, self._earlier = [kept] * bool(going.any()), length[going]
        endings = [entry for entry in log if entry.info is not None]
        if not endings:
            return None
        counted = np.concatenate([entry.counted for entry in endings])
        info = concatenate_info([(entry.info or {}, len(entry.env)) for entry in endings])
        which = np.flatnonzero(~going)
        which = which[np.argsort(place[which])][counted]
        if not len(which):
            return None
        at, ticks = place[which], np.repeat([entry.tick for entry in log], sizes)
        columns = env[at] + self._first_env, slot[at], ticks[at], total[which], length[which]
        return Episodes.merge([Episodes(*columns, take(info, counted))])

    def running(self) -> Episodes | None:
        """Return the episodes in progress. Call it straight after `flush`."""
        if not self._log:
            return None
        env, slot, total, tick, *_ = self._log[0]
        ticks = np.full(len(env), tick)
        return Episodes(env + self._first_env, slot, ticks, total, self._earlier, {})
