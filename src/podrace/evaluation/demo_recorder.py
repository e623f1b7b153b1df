"""Gathers the transitions of an evaluation into demonstrations."""

from collections.abc import Mapping

import numpy as np

from podrace.core.actions import action_limits
from podrace.core.demonstrations import Demonstrations
from podrace.core.spaces import Array, Arrays, RoleSpec
from podrace.core.steps import concatenate_arrays, take
from podrace.core.transitions import Transitions

_COLUMNS = "env", "slot", "tick", "next_tick", "action", "reward", "terminated", "truncated"


class DemoRecorder:
    def __init__(self) -> None:
        self._resets = 0
        self._parts: dict[str, list[tuple[Arrays, Arrays]]] = {}

    def begin(self) -> None:
        """The envs have been reset, and count their ticks anew."""
        self._resets += 1

    def add(self, role: str, transitions: Transitions, wanted: Array) -> None:
        if len(rows := np.flatnonzero(wanted)):
            columns = {name: getattr(transitions, name)[rows] for name in _COLUMNS}
            columns["reset"] = np.full(len(rows), self._resets)
            self._parts.setdefault(role, []).append((columns, take(transitions.obs, rows)))

    def demonstrations(self, specs: Mapping[str, RoleSpec]) -> dict[str, Demonstrations]:
        return {role: _sorted(specs[role], parts) for role, parts in self._parts.items()}


def _sorted(spec: RoleSpec, parts: list[tuple[Arrays, Arrays]]) -> Demonstrations:
    columns = concatenate_arrays([columns for columns, _ in parts])
    order = np.lexsort([columns[name] for name in ("tick", "slot", "env", "reset")])
    obs = {name: np.concatenate([it[name] for _, it in parts])[order] for name in spec.empty(0)}
    rows = take(columns, order)
    followed = rows["next_tick"][:-1] == rows["tick"][1:]
    for name in ("slot", "env", "reset"):
        followed &= np.diff(rows[name]) == 0
    last = np.append(~followed, True) | rows["terminated"] | rows["truncated"]
    action = rows["action"].clip(*action_limits(spec))
    return Demonstrations(spec, obs, action, rows["reward"], rows["terminated"], last)
