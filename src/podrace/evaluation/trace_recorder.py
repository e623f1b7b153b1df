"""Turns the transitions of an evaluation into traces of observations, actions and rewards."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from podrace.core.actions import ActionDecoder
from podrace.core.spaces import Array, Arrays, Leaf, RoleSpec, Space
from podrace.core.steps import SOLE_ROLE
from podrace.core.traces import MAX_COLUMNS, Column, EpisodeTrace, Kind
from podrace.core.transitions import Transitions


class _Agent(NamedTuple):
    reset: int
    env: int
    role: str
    slot: int


class _Step(NamedTuple):
    obs: Arrays
    action: Array
    reward: float
    next_obs: Arrays
    is_last: bool


class TraceRecorder:
    """Collects the steps of each agent. They must come in the order of their times."""

    def __init__(self) -> None:
        self._resets = 0
        self._lives: dict[_Agent, list[list[_Step]]] = {}
        """Within one match, a slot may hold several agents, one after another."""

    def note_reset(self) -> None:
        self._resets += 1

    def add(self, role: str, transitions: Transitions, wanted: Array) -> None:
        small = [name for name, obs in transitions.obs.items() if obs[0].size <= MAX_COLUMNS]
        next_obs = transitions.next_obs()
        for row in np.flatnonzero(wanted):
            agent = _Agent(
                self._resets, int(transitions.env[row]), role, int(transitions.slot[row])
            )
            lives = self._lives.setdefault(agent, [])
            if not lives or lives[-1][-1].is_last:
                lives.append([])
            step = _Step(
                obs={name: transitions.obs[name][row].copy() for name in small},
                action=transitions.action[row].copy(),
                reward=float(transitions.reward[row]),
                next_obs={name: next_obs[name][row].copy() for name in small},
                is_last=bool(transitions.terminated[row] or transitions.truncated[row]),
            )
            lives[-1].append(step)

    def traces(self, specs: Mapping[str, RoleSpec]) -> list[EpisodeTrace]:
        """Return a trace for each agent. Those of one env's episode have the same number."""
        agents = sorted(self._lives)
        tables = {role: _Table(specs[role]) for role in {agent.role for agent in agents}}
        is_single = all((agent.role, agent.slot) == (SOLE_ROLE, 0) for agent in agents)
        numbers: dict[tuple[int, int], int] = {}
        traces = []
        for agent in agents:
            number = numbers.setdefault((agent.reset, agent.env), len(numbers))
            table = tables[agent.role]
            for steps in self._lives[agent]:
                trace = EpisodeTrace(number, table.columns, table.rows(steps))
                named = trace._replace(role=agent.role, agent=agent.slot)
                traces.append(trace if is_single else named)
        return traces


class _Table:
    """The columns of one role."""

    def __init__(self, spec: RoleSpec) -> None:
        self._decode = ActionDecoder(spec)
        self._observed = _small_leaves("obs", spec.observation)
        self._acted = _small_leaves("action", spec.action)
        self.columns = [Column("step", "time")]
        for leaf in self._observed:
            self.columns += _columns("obs", leaf, "observation")
        for leaf in self._acted:
            self.columns += _columns("action", leaf, "action")
        self.columns.append(Column("reward", "reward"))

    def rows(self, steps: list[_Step]) -> Array:
        parts = [np.arange(len(steps) + 1)[:, None]]
        for leaf in self._observed:
            obs = np.array(
                [*(step.obs[leaf.name] for step in steps), steps[-1].next_obs[leaf.name]]
            )
            parts.append(_flat(obs) + np.ravel(0.0 if leaf.offset is None else leaf.offset))
        actions = self._decode(np.array([step.action for step in steps]))
        for leaf in self._acted:
            parts.append(np.vstack([_flat(actions[leaf.name]), np.full(leaf.size, np.nan)]))
        parts.append(np.array([np.nan, *(step.reward for step in steps)])[:, None])
        return np.hstack(parts)


def _flat(values: Array) -> Array:
    """Return rows of doubles. Going through text keeps a single 0.1 from growing more digits."""
    values = values.reshape(len(values), -1)
    return (values.astype(str) if values.dtype == np.float32 else values).astype(float)


def _name(prefix: str, leaf: Leaf) -> str:
    return ".".join(map(str, (prefix, *leaf.path)))


def _columns(prefix: str, leaf: Leaf, kind: Kind) -> list[Column]:
    name = _name(prefix, leaf)
    if not leaf.shape:
        return [Column(name, kind)]
    return [
        Column(f"{name}[{','.join(map(str, index))}]", kind) for index in np.ndindex(leaf.shape)
    ]


def _small_leaves(prefix: str, space: Space) -> list[Leaf]:
    for leaf in space:
        if leaf.size > MAX_COLUMNS:
            warnings.warn(
                f"The trace leaves out {_name(prefix, leaf)}, which has {leaf.size:,} elements. "
                "To keep it, use --record.",
                stacklevel=2,
            )
    return [leaf for leaf in space if 0 < leaf.size <= MAX_COLUMNS]
