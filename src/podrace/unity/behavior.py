"""A Unity behavior as a role: its spaces, and its records and actions as whole arrays."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from podrace.core.errors import ContractError
from podrace.core.spaces import MASK, Array, Arrays, Leaf, RoleSpec, Space
from podrace.unity.sensors import Sensor

CONTINUOUS, DISCRETE = "['continuous']", "['discrete']"
"""The names of an action's leaves."""
_MOST_OUTPUTS = 2**20


def split_name(full_name: str) -> tuple[str, int]:
    """Return the role and the team of a name like `Striker?team=1`."""
    role, _, query = full_name.partition("?")
    team = re.search(r"team=(-?\d{1,9})", query)
    return role, int(team[1]) if team else 0


class Behavior:
    """An observation is a tuple, in the order of the sensors."""

    def __init__(self, brain: Any, first: Any, channels_last: bool, planar_floats: bool) -> None:
        """`first` is a record of one of its agents, which alone tells what they observe."""
        self._sensors = [
            Sensor(index, observation, channels_last, planar_floats)
            for index, observation in enumerate(first.observations)
        ]
        observation = Space(tuple(sensor.leaf for sensor in self._sensors))
        if not any(leaf.size for leaf in observation):
            raise ContractError("its agents observe nothing")
        action = _action_space(brain)
        self.spec = RoleSpec(observation, action, any(leaf.kind != "box" for leaf in action))

    def observations(self, records: Sequence[Any]) -> Arrays:
        seen = [record.observations for record in records]
        if set(map(len, seen)) != {len(self._sensors)}:
            raise ContractError(
                f"an agent does not have the {len(self._sensors)} sensors of the first"
            )
        batch = {
            sensor.leaf.name: sensor.read([own[index] for own in seen])
            for index, sensor in enumerate(self._sensors)
        }
        if self.spec.masked:
            free = bytes(sum(self.spec.choices))
            given = (record.forbidden for record in records)
            flags = b"".join(own if len(own) == len(free) else free for own in given)
            batch[MASK] = np.frombuffer(flags, np.uint8).reshape(len(records), -1) == 0
        return batch

    def write_actions(self, listed: Any, actions: Arrays, rows: slice, *, old: bool) -> None:
        """An `old` player, from before hybrid actions, reads them all as floats."""
        count = rows.stop - rows.start
        continuous = actions[CONTINUOUS][rows] if CONTINUOUS in actions else np.zeros((count, 0))
        discrete = actions[DISCRETE][rows].tolist() if DISCRETE in actions else [()] * count
        for values, choices in zip(continuous.astype("<f4"), discrete, strict=True):
            action = listed.add(continuous=values.tobytes(), discrete=choices)
            if old:
                action.all_as_floats = np.append(values, choices).astype("<f4").tobytes()

    def read_action(self, action: Any) -> Array:
        """Return a recorded action as a policy would have sampled it."""
        spec = self.spec
        packed = action.continuous if action.continuous or action.discrete else action.all_as_floats
        values = np.append(np.frombuffer(packed[: len(packed) // 4 * 4], "<f4"), action.discrete)
        if len(values) != spec.action_dims:
            raise ContractError(f"an action has {len(values)} numbers, not {spec.action_dims}")
        return np.roll(values, -spec.continuous)


def _action_space(brain: Any) -> Space:
    continuous, branches = brain.actions.continuous, list(brain.actions.branches)
    if not (continuous or branches):
        sizes = list(brain.old_sizes)
        continuous, branches = (sum(sizes[:1]), []) if brain.old_kind else (0, sizes)
    sound = continuous >= 0 and min(branches, default=1) > 0
    if not (sound and 0 < continuous + sum(branches) < _MOST_OUTPUTS):
        raise ContractError(f"it has {continuous} continuous actions and the branches {branches}")
    ones, highest = np.ones(continuous, np.float32), np.array(branches, np.int32) - 1
    leaves = (
        Leaf(("continuous",), "box", ones.dtype, -ones, ones),
        Leaf(("discrete",), "multi_discrete", highest.dtype, 0 * highest, highest),
    )
    return Space(tuple(leaf for leaf in leaves if leaf.size))
