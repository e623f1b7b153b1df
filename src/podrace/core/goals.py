"""Goal-conditioned envs: where their goals are in an observation, and what a goal is worth."""

from dataclasses import replace
from typing import Protocol

from podrace.core.spaces import Array, Arrays, RoleSpec, Space

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"


class GoalFunctions(Protocol):
    """An env's own functions of an achieved and a desired goal.

    Each argument is a batch of goals, with the names of the leaves of `goal_space`.
    """

    def reward(self, achieved: Arrays, desired: Arrays) -> Array: ...

    def terminated(self, achieved: Arrays, desired: Arrays) -> Array:
        """Return False for every row, if the env has no `compute_terminated`."""
        ...


def goal_space(spec: RoleSpec, key: str = DESIRED) -> Space:
    """Return the space of one of the observation's two goals. It has no leaves if there is none."""
    leaves = (leaf for leaf in spec.observation if leaf.path[:1] == (key,))
    return Space(tuple(replace(leaf, path=leaf.path[1:]) for leaf in leaves))


def has_goals(spec: RoleSpec) -> bool:
    return bool(goal_space(spec, ACHIEVED).leaves and goal_space(spec, DESIRED).leaves)


def goal_entries(spec: RoleSpec, key: str) -> dict[str, str]:
    """Map the name of each leaf of a goal to its name in a batch of observations."""
    return {leaf.name: f"[{key!r}]{leaf.name}" for leaf in goal_space(spec, key)}
