"""Turns one role's stream of reports into complete transitions.

During a round the recorder only keeps references, so a step costs the same for one agent as for a
thousand. At the round's end it sorts all the events by agent, and each decision that is followed
by another event of its agent becomes a transition. There is no table of agents: only each living
agent's last event is kept for the next round.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from podrace.core import large_arrays
from podrace.core.errors import EnvError
from podrace.core.spaces import Array, Arrays
from podrace.core.steps import Deciding, Ended
from podrace.core.transitions import Transitions

_ACTED, _WAITING, _TERMINATED, _TRUNCATED, _DROPPED = range(5)
"""The kinds of event. Those below `_TERMINATED` are decisions."""
_LARGE_ROW_BYTES = 4096


@dataclass(slots=True)
class _Events:
    """Some agents' events. A column that is the same for them all is a single number."""

    env: Array
    slot: Array
    obs: Arrays
    reward: Array
    kind: Array | int
    tick: Array | int
    version: Array | int = -1
    action: Array | None = None
    log_prob: Array | None = None


class _Abandonment(NamedTuple):
    """Some envs' episodes were broken off, when the log had this many rows."""

    log_rows: int
    envs: Array


class Recorder:
    """Logs the events of one role's learning agents, and makes `Transitions` of them."""

    def __init__(self, first_env: int, action_dims: int) -> None:
        self._first_env = first_env
        self._action_dims = action_dims
        self._log: list[_Events] = []
        self._abandonments: list[_Abandonment] = []

    def add_ended(self, rows: Ended, tick: int) -> None:
        kind = np.where(rows.terminated, _TERMINATED, _TRUNCATED)
        obs = _with_frames_copied(rows.obs)
        self._log.append(_Events(rows.env, rows.slot, obs, rows.reward, kind, tick))

    def add_deciding(self, rows: Deciding, tick: int) -> None:
        obs = _with_frames_copied(rows.obs)
        self._log.append(_Events(rows.env, rows.slot, obs, rows.reward, _WAITING, tick))

    def add_actions(self, action: Array, log_prob: Array, version: int) -> None:
        """Add the actions for the last `add_deciding`, which may have been in the round before."""
        events = self._log[-1]
        events.kind = _ACTED
        events.version = version
        events.action = action
        events.log_prob = log_prob

    def update_obs(self, obs: Arrays) -> None:
        """Replace some entries in the observations of the last `add_deciding`."""
        self._log[-1].obs |= obs

    def abandon(self, envs: Array) -> None:
        """Drop the open transitions of these envs. Those before them are cut, with no ending."""
        log_rows = sum(len(events.env) for events in self._log)
        self._abandonments.append(_Abandonment(log_rows, envs))

    def flush(self) -> Transitions | None:
        """Return the transitions that are complete, and keep the open ones."""
        abandonments, self._abandonments = self._abandonments, []
        if not self._log:
            return None
        events = _SortedEvents(self._log, self._action_dims, abandonments)
        transitions, self._log = events.split(self._first_env)
        return transitions or None


def _is_frames(values: Array) -> bool:
    """Return whether the rows are large enough to be moved, where small ones are copied."""
    return values.nbytes >= _LARGE_ROW_BYTES * len(values)


def _with_frames_copied(obs: Arrays) -> Arrays:
    """Put frames on pages of their own, which the system takes back as soon as they are dropped."""
    result = dict(obs)
    for name, values in obs.items():
        if _is_frames(values):
            result[name] = large_arrays.zeros(values.shape, values.dtype)
            result[name][:] = values
    return result


class _SortedEvents:
    """A log's events in env, slot, time order.

    Observations, actions and log probabilities are wide, so they stay in the order of the log, and
    only the rows that are needed are taken from them.
    """

    def __init__(
        self, log: list[_Events], action_dims: int, abandonments: list[_Abandonment]
    ) -> None:
        self._log = log
        self._sizes = [len(events.env) for events in log]
        env = np.concatenate([events.env for events in log])
        slot = np.concatenate([events.slot for events in log])
        reward = np.concatenate([events.reward for events in log], dtype=float)
        self._log_row = np.lexsort((slot, env))
        """The row in the log of each sorted event."""
        self._env = env[self._log_row]
        self._slot = slot[self._log_row]
        self._reward = reward[self._log_row]
        self._kind = self._sorted_column([events.kind for events in log])
        self._tick = self._sorted_column([events.tick for events in log])
        self._version = self._sorted_column([events.version for events in log])
        self._action = self._zero_filled([events.action for events in log], action_dims)
        self._log_prob = self._zero_filled([events.log_prob for events in log], action_dims)
        self._has_next = np.append((np.diff(self._env) == 0) & (np.diff(self._slot) == 0), False)
        """Whether the next event is of the same env and slot."""
        for abandonment in abandonments:
            self._drop_open_decisions(abandonment)
        self._check_no_repeated_decision()

    def split(self, first_env: int) -> tuple[Transitions, list[_Events]]:
        """Return the complete transitions, and the log with which the next round begins.

        That log has the open transitions, and then the agents that wait for an action, each in the
        order in which they came. Frames are moved out of the old log, so call this only once.
        """
        is_complete = self._has_next & (self._kind == _ACTED)
        rows = np.flatnonzero(is_complete)
        next_rows = rows + 1
        cut = ~is_complete[next_rows]
        last_rows = np.flatnonzero(~self._has_next)
        last_rows = last_rows[np.argsort(self._log_row[last_rows])]
        open_rows = last_rows[self._kind[last_rows] == _ACTED]
        waiting_rows = last_rows[self._kind[last_rows] == _WAITING]
        obs, cut_obs, open_obs, waiting_obs = self._take_obs(
            [rows, next_rows[cut], open_rows, waiting_rows]
        )

        log_rows = self._log_row[rows]
        transitions = Transitions(
            env=self._env[rows] + first_env,
            slot=self._slot[rows],
            tick=self._tick[rows],
            next_tick=self._tick[next_rows],
            version=self._version[rows],
            obs=obs,
            action=self._action.take(log_rows, axis=0),
            log_prob=self._log_prob.take(log_rows, axis=0),
            reward=self._reward[next_rows],
            terminated=self._kind[next_rows] == _TERMINATED,
            truncated=self._kind[next_rows] == _TRUNCATED,
            cut=cut,
            cut_obs=cut_obs,
        )
        next_log = []
        if len(open_rows):
            next_log.append(self._events(open_rows, open_obs, _ACTED))
        if len(waiting_rows):
            next_log.append(self._events(waiting_rows, waiting_obs, _WAITING))
        return transitions, next_log

    def _events(self, rows: Array, obs: Arrays, kind: int) -> _Events:
        log_rows = self._log_row[rows]
        return _Events(
            env=self._env[rows],
            slot=self._slot[rows],
            obs=obs,
            reward=self._reward[rows],
            kind=kind,
            tick=self._tick[rows],
            version=self._version[rows],
            action=self._action[log_rows],
            log_prob=self._log_prob[log_rows],
        )

    def _take_obs(self, selections: list[Array]) -> list[Arrays]:
        """Return the observations at each selection of sorted rows."""
        log_selections = [self._log_row[rows] for rows in selections]
        results: list[Arrays] = [{} for _ in selections]
        for name, example in list(self._log[0].obs.items()):
            if _is_frames(example):
                taken = self._move_frames(name, example, log_selections)
            else:
                joined = np.concatenate([events.obs[name] for events in self._log])
                taken = [joined.take(log_rows, axis=0) for log_rows in log_selections]
            for obs, values in zip(results, taken, strict=True):
                obs[name] = values
        return results

    def _move_frames(self, name: str, example: Array, log_selections: list[Array]) -> list[Array]:
        """Move frames straight to their rows, and free each step's pages as soon as it is done."""
        outputs = [
            large_arrays.zeros((len(log_rows), *example.shape[1:]), example.dtype)
            for log_rows in log_selections
        ]
        # For each output and each row of the log: the row that it goes to, or -1.
        destinations = np.full((len(outputs), len(self._log_row)), -1)
        for destination, log_rows in zip(destinations, log_selections, strict=True):
            destination[log_rows] = np.arange(len(log_rows))
        by_step = np.split(destinations, np.cumsum(self._sizes)[:-1], axis=1)
        for events, step_destinations in zip(self._log, by_step, strict=True):
            frames = events.obs.pop(name)
            for output, destination in zip(outputs, step_destinations, strict=True):
                wanted = destination >= 0
                output[destination[wanted]] = frames[wanted]
        return outputs

    def _sorted_column(self, parts: list[Array | int]) -> Array:
        column = np.repeat([part if type(part) is int else 0 for part in parts], self._sizes)
        start = 0
        for part, size in zip(parts, self._sizes, strict=True):
            if type(part) is not int:
                column[start : start + size] = part
            start += size
        return column[self._log_row]

    def _zero_filled(self, parts: list[Array | None], width: int) -> Array:
        """Join a column that only decisions have, with zeros for the other events."""
        zeros = np.zeros((max(self._sizes), width), np.float32)
        sized_parts = zip(parts, self._sizes, strict=True)
        return np.concatenate(
            [zeros[:size] if part is None else part for part, size in sized_parts]
        )

    def _drop_open_decisions(self, abandonment: _Abandonment) -> None:
        is_before = self._log_row < abandonment.log_rows
        is_last_before = is_before & ~(self._has_next & np.roll(is_before, -1))
        is_open = is_last_before & (self._kind < _TERMINATED)
        self._kind[is_open & np.isin(self._env, abandonment.envs)] = _DROPPED

    def _check_no_repeated_decision(self) -> None:
        is_decision = self._kind[:-1] < _TERMINATED
        repeated = self._has_next[:-1] & is_decision & (np.diff(self._tick) == 0)
        if repeated.any():
            row = int(repeated.argmax())
            raise EnvError(
                f"Slot {self._slot[row]} of an env was asked to decide twice "
                f"in step {self._tick[row]}."
            )
