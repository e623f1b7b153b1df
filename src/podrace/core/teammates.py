"""The extra observation entries in which a learner is given an agent's teammates."""

from typing import NamedTuple

import numpy as np

from podrace.core.spaces import Arrays, RoleSpec

SELF = "team/self"
"""An entry that is False where an agent has died and teammates of its role give its value."""


class TeammateSpec(NamedTuple):
    """Names the entries that hold an agent's teammates of one role."""

    role: str
    spec: RoleSpec
    capacity: int
    """The most teammates that fit. Each entry has an axis of this length after its rows."""

    @property
    def present(self) -> str:
        """The entry that is True where there is a teammate, and False where there is padding."""
        return self.entry("/present")

    @property
    def action(self) -> str:
        """The entry of their latest actions, as sampled. It includes those of the same step."""
        return self.entry("/action")

    def entry(self, leaf_name: str) -> str:
        """Return the name of the entry that holds one leaf of their observations."""
        return f"team/{self.role!r}{leaf_name}"


class TeamView(NamedTuple):
    """What one role's learner is given of teammates."""

    roles: tuple[TeammateSpec, ...]
    pooled: bool
    """Whether an agent also earns its teammates' rewards, including those after its death."""

    def empty(self, rows: int) -> Arrays:
        """Return the entries of agents that have no teammates."""
        batch: Arrays = {SELF: np.ones(rows, bool)}
        for role in self.roles:
            shape = rows, role.capacity
            batch[role.present] = np.zeros(shape, bool)
            if self.pooled:
                batch[role.action] = np.zeros((*shape, role.spec.action_dims), np.float32)
            for leaf in role.spec.observation:
                batch[role.entry(leaf.name)] = np.zeros((*shape, *leaf.shape), leaf.storage)
        return batch
