"""Turns one role's stream of reports into closed transitions.

During a round the recorder only keeps references, so a step costs the same for one agent as for a
thousand. At the round's end it sorts all the events by agent, and each decision that is followed
by another event of its agent becomes a transition. There is no table of agents: all that outlives
a round is each living agent's last event.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from podrace.core import bulk
from podrace.core.errors import EnvError
from podrace.core.spaces import Array, Arrays
from podrace.core.steps import Deciding, Ended
from podrace.core.transitions import Transitions

_ACTED, _WAITING, _TERMINATED, _TRUNCATED, _DROPPED = range(5)
_BULKY_ROW_BYTES = 4096


@dataclass(slots=True)
class _Events:
    """Some agents' events. A column that is the same for them all is a single number."""

    env: Array
    slot: Array
    obs: Arrays
    reward: Array
    kind: Any
    tick: Any
    version: Any = -1
    action: Array | None = None
    log_prob: Array | None = None


class Recorder:
    def __init__(self, first_env: int, action_dims: int) -> None:
        self._first_env, self._action_dims = first_env, action_dims
        self._log: list[_Events] = []
        self._abandoned: list[tuple[int, Array]] = []

    def ended(self, rows: Ended, tick: int) -> None:
        kind = np.where(rows.terminated, _TERMINATED, _TRUNCATED)
        self._log.append(_Events(rows.env, rows.slot, _own(rows.obs), rows.reward, kind, tick))

    def asked(self, rows: Deciding, tick: int) -> None:
        self._log.append(_Events(rows.env, rows.slot, _own(rows.obs), rows.reward, _WAITING, tick))

    def acted(self, action: Array, log_prob: Array, version: int) -> None:
        """Answer the last `asked`, which may have come in the round before."""
        events = self._log[-1]
        events.kind, events.version = _ACTED, version
        events.action, events.log_prob = action, log_prob

    def amend(self, obs: Arrays) -> None:
        """Fill in entries of the last `asked`'s observations that were blank then."""
        self._log[-1].obs |= obs

    def abandon(self, envs: Array) -> None:
        """Drop the open transitions of these envs. Those before them are cut, with no ending."""
        self._abandoned.append((sum(len(events.env) for events in self._log), envs))

    def flush(self) -> Transitions | None:
        """Hand over all that is complete, and keep the rest."""
        abandoned, self._abandoned = self._abandoned, []
        if not self._log:
            return None
        table = _Table(self._log, self._action_dims, abandoned)
        self._log = table.unfinished()
        return table.transitions(self._first_env) or None


def _is_bulky(values: Array) -> bool:
    return values.nbytes >= _BULKY_ROW_BYTES * len(values)


def _own(obs: Arrays) -> Arrays:
    """Put frames on pages of their own, which the system takes back as soon as they are dropped."""
    owned = dict(obs)
    for name, values in obs.items():
        if _is_bulky(values):
            owned[name] = bulk.zeros(values.shape, values.dtype)
            owned[name][:] = values
    return owned


class _Table:
    """A round's events in env, slot, time order. `order` gives each one's place in the log."""

    def __init__(
        self, log: list[_Events], action_dims: int, abandoned: list[tuple[int, Array]]
    ) -> None:
        self._log, self._action_dims = log, action_dims
        self._sizes = [len(events.env) for events in log]
        env = np.concatenate([events.env for events in log])
        slot = np.concatenate([events.slot for events in log])
        self.order = np.lexsort((slot, env))
        self.env, self.slot = env[self.order], slot[self.order]
        self.kind, self.tick = self._column("kind"), self._column("tick")
        self.version = self._column("version")
        self.reward = np.concatenate([events.reward for events in log], dtype=float)[self.order]
        self.action, self.log_prob = self._decisions("action"), self._decisions("log_prob")

        followed = np.append((np.diff(self.env) == 0) & (np.diff(self.slot) == 0), False)
        for place, envs in abandoned:
            before = self.order < place
            final = before & np.isin(self.env, envs) & ~(followed & np.roll(before, -1))
            self.kind[final & (self.kind < _TERMINATED)] = _DROPPED
        self.closed = followed & (self.kind == _ACTED)
        self._refuse_repeats(followed)

        self._rows = np.flatnonzero(self.closed)
        self._cut = ~self.closed[self._rows + 1]
        last = np.flatnonzero(~followed)
        last = last[np.argsort(self.order[last])]
        self._open = {kind: last[self.kind[last] == kind] for kind in (_ACTED, _WAITING)}
        wanted = [self._rows, self._rows[self._cut] + 1, *self._open.values()]
        self._obs, self._cut_obs, *self._open_obs = self._observations(
            [self.order[rows] for rows in wanted]
        )

    def transitions(self, first_env: int) -> Transitions:
        rows = self._rows
        source, following = self.order[rows], rows + 1
        return Transitions(
            env=self.env[rows] + first_env,
            slot=self.slot[rows],
            tick=self.tick[rows],
            next_tick=self.tick[following],
            version=self.version[rows],
            obs=self._obs,
            action=self.action.take(source, axis=0),
            log_prob=self.log_prob.take(source, axis=0),
            reward=self.reward[following],
            terminated=self.kind[following] == _TERMINATED,
            truncated=self.kind[following] == _TRUNCATED,
            cut=self._cut,
            cut_obs=self._cut_obs,
        )

    def unfinished(self) -> list[_Events]:
        """Return the open transitions, then the agents that wait for an action, as they came."""
        kept = []
        for (kind, rows), obs in zip(self._open.items(), self._open_obs, strict=True):
            if len(rows):
                source = self.order[rows]
                kept.append(
                    _Events(
                        self.env[rows],
                        self.slot[rows],
                        obs,
                        self.reward[rows],
                        kind,
                        self.tick[rows],
                        self.version[rows],
                        self.action[source],
                        self.log_prob[source],
                    )
                )
        return kept

    def _observations(self, selections: list[Array]) -> list[Arrays]:
        """Return the observations at each selection of places in the log, and empty the log."""
        found: list[Arrays] = [{} for _ in selections]
        for name, like in list(self._log[0].obs.items()):
            if not _is_bulky(like):
                joined = np.concatenate([events.obs[name] for events in self._log])
                for arrays, places in zip(found, selections, strict=True):
                    arrays[name] = joined.take(places, axis=0)
                continue
            # Frames go straight to their rows, and each step's pages are freed as they do.
            targets = np.full((len(selections), len(self.order)), -1)
            for arrays, places, target in zip(found, selections, targets, strict=True):
                arrays[name] = bulk.zeros((len(places), *like.shape[1:]), like.dtype)
                target[places] = np.arange(len(places))
            for events, rows in zip(
                self._log, np.split(targets, np.cumsum(self._sizes), axis=1), strict=False
            ):
                frames = events.obs.pop(name)
                for arrays, target in zip(found, rows, strict=True):
                    arrays[name][target[target >= 0]] = frames[target >= 0]
        return found

    def _column(self, name: str) -> Array:
        values = [getattr(events, name) for events in self._log]
        column = np.repeat([value if type(value) is int else 0 for value in values], self._sizes)
        start = 0
        for value, size in zip(values, self._sizes, strict=True):
            if type(value) is not int:
                column[start : start + size] = value
            start += size
        return column[self.order]

    def _decisions(self, name: str) -> Array:
        nothing = np.zeros((max(self._sizes), self._action_dims), np.float32)
        parts = [getattr(events, name) for events in self._log]
        filled = zip(parts, self._sizes, strict=True)
        return np.concatenate([nothing[:size] if part is None else part for part, size in filled])

    def _refuse_repeats(self, followed: Array) -> None:
        twice = followed[:-1] & (self.kind[:-1] < _TERMINATED) & (np.diff(self.tick) == 0)
        if twice.any():
            row = int(twice.argmax())
            raise EnvError(
                f"Slot {self.slot[row]} of an env was asked to decide twice "
                f"in step {self.tick[row]}."
            )
