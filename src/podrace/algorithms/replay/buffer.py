"""A replay buffer that holds each observation once."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from podrace.algorithms.replay.device_copy import DeviceCopy
from podrace.core import large_arrays
from podrace.core.learner import Column
from podrace.core.spaces import Array, Arrays
from podrace.core.steps import take
from podrace.core.transitions import Transitions

_NOWHERE = -1


class Windows(NamedTuple):
    """W windows of L steps. Where a window's episode ends, the window continues with another."""

    obs: dict[str, Any]
    """Each array is W by L + 1. Step t leads from observation t to observation t + 1."""
    action: Any
    reward: Any
    terminated: Any
    real: Any
    """False where no step was taken, so that the next observation is from another episode."""


class Paths(NamedTuple):
    """The rows of the buffer that some `Windows` are read from."""

    rows: Array
    real: Array


class _Pending(NamedTuple):
    """The agents whose newest observation still waits for its transition, sorted by agent."""

    agent: Array
    tick: Array
    row: Array
    """The observation's row, counted since the start without wrapping around the ring."""
    age: Array
    """The number of transitions in the episode so far."""


class ReplayBuffer:
    """A ring of observations. A row also holds the step taken from it, and the row that it led to.

    The row that it led to is always newer, so dropping the oldest row breaks no link. A round's
    last observation gets its step in the next round. An episode's last observation never gets one.
    """

    def __init__(self, capacity: int, like: Arrays, action_dims: int, window: int = 1) -> None:
        """`like` is a batch of observations. `window` is the length of what `sample` draws."""

        def column(dtype: Any, *shape: int) -> Array:
            return large_arrays.zeros((capacity, *shape), dtype)

        self.capacity = capacity
        self.received = 0
        """The number of transitions added, including those since dropped."""
        self.window = window
        self.device_copy: DeviceCopy | None = None
        """If it is set, it is given every observation too."""
        self._obs = {name: column(rows.dtype, *rows.shape[1:]) for name, rows in like.items()}
        self._action = column(np.float32, action_dims)
        self._reward = column(np.float32)
        self._terminated = column(bool)
        self._leads_to = column(np.int32)
        self._is_start = column(bool)
        """Where a window may start: at every `window`th step of an episode."""
        self._start_count = 0
        self._written = 0
        self._pending = _Pending(*np.zeros((4, 0), np.int64))

    def __len__(self) -> int:
        return min(self._written, self.capacity)

    @property
    def can_sample(self) -> bool:
        return self._start_count > 0

    def add(self, transitions: Transitions) -> None:
        while len(transitions) > self.capacity // 2:
            first, transitions = transitions.split(self.capacity // 2)
            self._add(first)
        self._add(transitions)

    def sample(self, count: int, rng: np.random.Generator) -> Windows:
        paths = self.draw_paths(count, rng)
        action, reward, terminated = self.outcomes(paths)
        return Windows(self.observations(paths.rows), action, reward, terminated, paths.real)

    def draw_paths(self, count: int, rng: np.random.Generator) -> Paths:
        """Draw with replacement. Without memory, every transition is equally likely."""
        rows = np.empty((count, self.window + 1), np.intp)
        real = np.empty((count, self.window), bool)
        rows[:, 0] = self._draw_starts(count, rng)
        for step in range(self.window):
            following = self._leads_to[rows[:, step]]
            real[:, step] = following != _NOWHERE
            following[~real[:, step]] = self._draw_starts(count - int(real[:, step].sum()), rng)
            rows[:, step + 1] = following
        return Paths(rows, real)

    def follow(self, starts: Array, steps: int) -> Paths:
        """Go up to `steps` steps from each row. A path stops at its episode's newest row."""
        rows = np.empty((steps + 1, len(starts)), np.intp)
        real = np.zeros((steps, len(starts)), bool)
        rows[0] = starts
        for step in range(steps):
            following = self._leads_to.take(rows[step])
            real[step] = following != _NOWHERE
            if not real[step].any():
                rows[step + 1 :] = rows[step]
                break
            rows[step + 1] = np.where(real[step], following, rows[step])
        return Paths(rows.T, real.T)

    def observations(self, rows: Array, names: Iterable[str] | None = None) -> Arrays:
        """Return a copy of these rows' observations, or of only some of their entries."""
        names = self._obs if names is None else names
        return {name: self._obs[name].take(rows, axis=0) for name in names}

    def outcomes(self, paths: Paths) -> tuple[Array, Array, Array]:
        """Return each step's action, reward and termination."""
        steps = paths.rows[:, :-1]
        return self._action.take(steps, axis=0), self._reward[steps], self._terminated[steps]

    def contents(self) -> Arrays:
        """Return everything as named arrays. They are views, which the next `add` changes."""
        used = {name: values[: len(self)] for name, values in self._columns().items()}
        return used | {"counts": np.array([self._written, self.received], np.int64)}

    def fill(self, stored: dict[str, Column]) -> None:
        """Load saved `contents` into a new buffer. A smaller buffer keeps the newest rows."""
        written, self.received = stored["counts"][0:2].tolist()
        size = len(stored["reward"])
        self._written = kept = min(size, self.capacity)
        oldest = (written - kept) % max(size, 1)
        for name, values in self._columns().items():
            done = 0
            piece = max(1, large_arrays.PIECE_BYTES // max(1, values[:1].nbytes))
            while done < kept:
                start = (oldest + done) % size
                rows = min(piece, kept - done, size - start)
                values[done : done + rows] = stored[name][start : start + rows]
                done += rows
        links = self._leads_to[:kept]
        links[:] = np.where(links == _NOWHERE, _NOWHERE, (links - oldest) % max(size, 1))
        self._start_count = int(self._is_start[:kept].sum())
        if self.device_copy:
            self.device_copy.write(np.arange(kept), take(self._obs, slice(kept)))

    def _columns(self) -> Arrays:
        steps = {
            "action": self._action,
            "reward": self._reward,
            "terminated": self._terminated,
            "leads_to": self._leads_to,
            "opens": self._is_start,
        }
        return steps | {f"obs{name}": values for name, values in self._obs.items()}

    def _add(self, new: Transitions) -> None:
        """Add transitions. They need up to twice their number of rows, and those must fit.

        They come in stretches of one agent's steps. Each runs from a head to a tail, which is cut.
        """
        tails = np.flatnonzero(new.cut)
        heads = np.append(0, tails[:-1] + 1)
        agents = new.env.astype(np.int64) << 32 | new.slot
        linked, pending = self._find_pending(new, heads, agents[heads])

        needs_row = np.ones(len(new), bool)
        needs_row[heads[linked]] = False
        ends = self._written + np.cumsum(needs_row.astype(np.int64) + new.cut)
        rows = ends - new.cut - 1
        rows[heads[linked]] = self._pending.row[pending]
        final_rows = ends[tails] - 1
        next_rows = np.roll(rows, -1)
        next_rows[tails] = final_rows
        ages = -heads
        ages[linked] += self._pending.age[pending]
        ages = np.repeat(ages, tails - heads + 1) + np.arange(len(new))

        self._write(new, rows, next_rows, final_rows, is_start=ages % self.window == 0)
        self._written = int(ends[-1])
        self.received += len(new)
        latest = _Pending(agents[tails], new.next_tick[tails], final_rows, ages[tails] + 1)
        self._update_pending(latest, running=~(new.terminated | new.truncated)[tails])

    def _write(
        self, new: Transitions, rows: Array, next_rows: Array, final_rows: Array, is_start: Array
    ) -> None:
        """Store the transitions in `rows`, and the observations at their cuts in `final_rows`."""
        rows = rows % self.capacity
        final_rows = final_rows % self.capacity
        self._start_count -= int(self._is_start[rows].sum() + self._is_start[final_rows].sum())
        for name, values in self._obs.items():
            values[rows] = new.obs[name]
            values[final_rows] = new.cut_obs[name]
        if self.device_copy:
            self.device_copy.write(rows, new.obs)
            self.device_copy.write(final_rows, new.cut_obs)
        self._action[rows] = new.action
        self._reward[rows] = new.reward
        self._terminated[rows] = new.terminated
        self._leads_to[rows] = next_rows % self.capacity
        self._leads_to[final_rows] = _NOWHERE
        self._is_start[rows] = is_start
        self._is_start[final_rows] = False
        self._start_count += int(self._is_start[rows].sum())

    def _update_pending(self, latest: _Pending, running: Array) -> None:
        """Keep each agent's newest entry that has a running episode and is still in the ring."""
        newest_first = np.hstack([np.array(latest)[:, running][:, ::-1], self._pending])
        in_ring = newest_first[:, _Pending(*newest_first).row >= self._written - self.capacity]
        _, newest = np.unique(_Pending(*in_ring).agent, return_index=True)
        self._pending = _Pending(*in_ring[:, newest])

    def _find_pending(self, new: Transitions, heads: Array, agents: Array) -> tuple[Array, Array]:
        """Return which `heads` continue from a pending observation, and from which one.

        A row in the older half of the ring is not used, as its new step would be dropped too soon.
        """
        pending = self._pending
        if not len(pending.agent):
            return heads[:0], heads[:0]
        index = np.searchsorted(pending.agent, agents).clip(max=len(pending.agent) - 1)
        same = (pending.agent[index] == agents) & (pending.tick[index] == new.tick[heads])
        same &= pending.row[index] >= self._written + len(new) + len(heads) - self.capacity // 2
        # An env that was reset between rounds shows another observation at the same tick.
        for name, values in self._obs.items():
            equal = values[pending.row[index] % self.capacity] == new.obs[name][heads]
            same &= equal.all(axis=tuple(range(1, equal.ndim)))
        return np.flatnonzero(same), index[same]

    def _draw_starts(self, count: int, rng: np.random.Generator) -> Array:
        """Draw rows at which a window may start."""
        drawn = np.zeros(0, np.int64)
        while len(drawn) < count:
            tries = min(1 << 20, (count - len(drawn) + 16) * len(self) // self._start_count)
            rows = rng.integers(len(self), size=tries)
            drawn = np.append(drawn, rows[self._is_start[rows]])
        return drawn[:count]
