"""What a learner may ask to be told of an agent's teammates. It comes with the observation."""

from typing import NamedTuple

import numpy as np

from podrace.core.spaces import Arrays, RoleSpec

SELF = "team/self"
"""False where an agent has died, and its teammates of the same role stand for it."""


class TeammateSpec(NamedTuple):
    """An agent's teammates of one role. Their entries have an axis of `seats` after the rows."""

    role: str
    spec: RoleSpec
    seats: int

    @property
    def present(self) -> str:
        return self.entry("/present")

    @property
    def action(self) -> str:
        """As sampled, in the same step if they decided in it."""
        return self.entry("/action")

    def entry(self, leaf_name: str) -> str:
        return f"team/{self.role!r}{leaf_name}"


class TeamView(NamedTuple):
    mates: tuple[TeammateSpec, ...]
    pooled: bool
    """Whether an agent earns its teammates' rewards too, and its value outlives it."""

    def empty(self, rows: int) -> Arrays:
        batch: Arrays = {SELF: np.ones(rows, bool)}
        for mates in self.mates:
            shape = rows, mates.seats
            batch[mates.present] = np.zeros(shape, bool)
            if self.pooled:
                batch[mates.action] = np.zeros((*shape, mates.spec.action_dims), np.float32)
            for leaf in mates.spec.observation:
                batch[mates.entry(leaf.name)] = np.zeros((*shape, *leaf.shape), leaf.storage)
        return batch
