"""A replay buffer that holds each observation once."""

from typing import Any, NamedTuple

import numpy as np

from podrace.core import bulk
from podrace.core.learner import Column
from podrace.core.spaces import Array, Arrays
from podrace.core.transitions import Transitions

_NOWHERE = -1


class Windows(NamedTuple):
    """W stretches of L steps. Where a stretch's episode runs out, another takes over."""

    obs: dict[str, Any]
    """W by L + 1. Step t leads from observation t to t + 1."""
    action: Any
    reward: Any
    terminated: Any
    real: Any
    """False where the observation led nowhere, and so the next belongs to another episode."""


class _Open(NamedTuple):
    """The agents whose newest observation still waits for its transition, in order."""

    agent: Array
    tick: Array
    row: Array
    """Counted since the start, and not around the ring."""
    age: Array
    """The transitions that led up to it."""


class ReplayBuffer:
    """A ring of observations. A row also holds the step taken from it, and the row that it led to.

    That row is always newer, so dropping the oldest breaks no link. An observation at which a
    round ended gets its step when the next round brings it. An episode's last never gets one.
    """

    def __init__(self, capacity: int, like: Arrays, action_dims: int, window: int = 1) -> None:
        def column(dtype: Any, *shape: int) -> Array:
            return bulk.zeros((capacity, *shape), dtype)

        self.capacity, self._window = capacity, window
        self._obs = {name: column(it.dtype, *it.shape[1:]) for name, it in like.items()}
        self._action, self._reward = column(np.float32, action_dims), column(np.float32)
        self._terminated, self._leads_to = column(bool), column(np.int32)
        self._opens = column(bool)
        """Where a window may start: at every `window`th step of an episode."""
        self.received = 0
        """Transitions, including those since dropped."""
        self._written = self._openings = 0
        self._open = _Open(*np.zeros((4, 0), np.int64))

    def __len__(self) -> int:
        return min(self._written, self.capacity)

    @property
    def can_sample(self) -> bool:
        return self._openings > 0

    def add(self, transitions: Transitions) -> None:
        while len(transitions) > self.capacity // 2:
            first, transitions = transitions.split(self.capacity // 2)
            self._add(first)
        self._add(transitions)

    def sample(self, count: int, rng: np.random.Generator) -> Windows:
        """Draw with replacement. Without memory, every transition is equally likely."""
        rows = np.empty((count, self._window + 1), np.intp)
        rows[:, 0], real = self._draw(count, rng), np.empty((count, self._window), bool)
        for step in range(self._window):
            following = self._leads_to[rows[:, step]]
            real[:, step] = following != _NOWHERE
            following[~real[:, step]] = self._draw(count - int(real[:, step].sum()), rng)
            rows[:, step + 1] = following
        obs = {name: values.take(rows, axis=0) for name, values in self._obs.items()}
        columns = self._action, self._reward, self._terminated
        action, reward, terminated = (it.take(rows[:, :-1], axis=0) for it in columns)
        return Windows(obs, action, reward, terminated, real)

    def contents(self) -> Arrays:
        """Return views, which the next `add` changes."""
        used = {name: values[: len(self)] for name, values in self._columns().items()}
        return used | {"counts": np.array([self._written, self.received], np.int64)}

    def fill(self, stored: dict[str, Column]) -> None:
        """Undo `contents` in a new replay. A smaller one keeps the newest rows."""
        written, self.received = stored["counts"][0:2].tolist()
        size = len(stored["reward"])
        self._written = kept = min(size, self.capacity)
        oldest = (written - kept) % max(size, 1)
        for name, values in self._columns().items():
            done, piece = 0, max(1, bulk.PIECE_BYTES // max(1, values[:1].nbytes))
            while done < kept:
                start = (oldest + done) % size
                rows = min(piece, kept - done, size - start)
                values[done : done + rows] = stored[name][start : start + rows]
                done += rows
        links = self._leads_to[:kept]
        links[:] = np.where(links == _NOWHERE, _NOWHERE, (links - oldest) % max(size, 1))
        self._openings = int(self._opens[:kept].sum())

    def _columns(self) -> Arrays:
        names = "action", "reward", "terminated", "leads_to", "opens"
        steps = {name: getattr(self, f"_{name}") for name in names}
        return steps | {f"obs{name}": values for name, values in self._obs.items()}

    def _add(self, new: Transitions) -> None:
        """They need at most twice their number of rows, which must fit."""
        tails = np.flatnonzero(new.cut)
        heads = np.append(0, tails[:-1] + 1)
        agents = new.env.astype(np.int64) << 32 | new.slot
        linked, waiting = self._continued(new, heads, agents[heads])

        fresh = np.ones(len(new), bool)
        fresh[heads[linked]] = False
        ends = self._written + np.cumsum(fresh.astype(np.int64) + new.cut)
        rows, finals = ends - new.cut - 1, ends[tails] - 1
        rows[heads[linked]] = self._open.row[waiting]
        following = np.roll(rows, -1)
        following[tails] = finals
        ages = -heads
        ages[linked] += self._open.age[waiting]
        ages = np.repeat(ages, tails - heads + 1) + np.arange(len(new))

        at, last = rows % self.capacity, finals % self.capacity
        self._openings -= int(self._opens[at].sum() + self._opens[last].sum())
        for name, values in self._obs.items():
            values[at], values[last] = new.obs[name], new.cut_obs[name]
        self._action[at], self._reward[at] = new.action, new.reward
        self._terminated[at], self._leads_to[at] = new.terminated, following % self.capacity
        self._opens[at], self._opens[last] = ages % self._window == 0, False
        self._leads_to[last] = _NOWHERE
        self._openings += int(self._opens[at].sum())
        self._written, self.received = int(ends[-1]), self.received + len(new)

        going = ~(new.terminated | new.truncated)[tails]
        latest = agents[tails], new.next_tick[tails], finals, ages[tails] + 1
        known = np.hstack([np.array(latest)[:, going][:, ::-1], self._open])
        known = known[:, known[2] >= self._written - self.capacity]
        self._open = _Open(*known[:, np.unique(known[0], return_index=True)[1]])

    def _continued(self, new: Transitions, heads: Array, agents: Array) -> tuple[Array, Array]:
        """Return which `heads` start from an open row, and from which.

        A row in the older half of the ring would take its new step away with it too soon.
        """
        known = self._open
        if not len(known.agent):
            return heads[:0], heads[:0]
        found = np.searchsorted(known.agent, agents).clip(max=len(known.agent) - 1)
        same = (known.agent[found] == agents) & (known.tick[found] == new.tick[heads])
        same &= known.row[found] >= self._written + len(new) + len(heads) - self.capacity // 2
        # An env that was reset between rounds shows another observation at the same tick.
        for name, values in self._obs.items():
            equal = values[known.row[found] % self.capacity] == new.obs[name][heads]
            same &= equal.all(axis=tuple(range(1, equal.ndim)))
        return np.flatnonzero(same), found[same]

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        drawn = np.zeros(0, np.int64)
        while len(drawn) < count:
            tries = min(1 << 20, (count - len(drawn) + 16) * len(self) // self._openings)
            rows = rng.integers(len(self), size=tries)
            drawn = np.append(drawn, rows[self._opens[rows]])
        return drawn[:count]
