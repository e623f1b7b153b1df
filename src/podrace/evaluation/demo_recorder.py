"""Turns the transitions of an evaluation into demonstrations."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from podrace.core.actions import action_limits
from podrace.core.demonstrations import Demonstrations
from podrace.core.spaces import Array, Arrays, RoleSpec
from podrace.core.steps import concatenate_arrays, take
from podrace.core.transitions import Transitions


class _Chunk(NamedTuple):
    """Some recorded steps of one role."""

    columns: Arrays
    obs: Arrays


class DemoRecorder:
    """Collects steps in any order, and sorts them into whole episodes at the end."""

    def __init__(self) -> None:
        self._resets = 0
        self._chunks: dict[str, list[_Chunk]] = {}

    def note_reset(self) -> None:
        """Call this when the envs are reset, since their ticks then start again."""
        self._resets += 1

    def add(self, role: str, transitions: Transitions, wanted: Array) -> None:
        """Keep the transitions where `wanted` is true."""
        rows = np.flatnonzero(wanted)
        if not len(rows):
            return
        columns = {
            "reset": np.full(len(transitions), self._resets),
            "env": transitions.env,
            "slot": transitions.slot,
            "tick": transitions.tick,
            "next_tick": transitions.next_tick,
            "action": transitions.action,
            "reward": transitions.reward,
            "terminated": transitions.terminated,
            "truncated": transitions.truncated,
        }
        chunk = _Chunk(take(columns, rows), take(transitions.obs, rows))
        self._chunks.setdefault(role, []).append(chunk)

    def demonstrations(self, specs: Mapping[str, RoleSpec]) -> dict[str, Demonstrations]:
        return {role: _join(specs[role], chunks) for role, chunks in self._chunks.items()}


def _join(spec: RoleSpec, chunks: list[_Chunk]) -> Demonstrations:
    """Sort the steps by agent and time, and mark the last step of each episode."""
    columns = concatenate_arrays([chunk.columns for chunk in chunks])
    order = np.lexsort([columns[name] for name in ("tick", "slot", "env", "reset")])
    obs = {
        name: np.concatenate([chunk.obs[name] for chunk in chunks])[order] for name in spec.empty(0)
    }
    steps = take(columns, order)
    continued = steps["next_tick"][:-1] == steps["tick"][1:]
    for name in ("slot", "env", "reset"):
        continued &= np.diff(steps[name]) == 0
    last = np.append(~continued, True) | steps["terminated"] | steps["truncated"]
    low, high = action_limits(spec)
    action = steps["action"].clip(low, high)
    return Demonstrations(spec, obs, action, steps["reward"], steps["terminated"], last)
