"""A Unity behavior as a role: its spaces, and its observations and actions as whole arrays."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from podrace.core.errors import ContractError
from podrace.core.spaces import MASK, Array, Arrays, Leaf, RoleSpec, Space
from podrace.unity.sensors import Sensor

CONTINUOUS, DISCRETE = "['continuous']", "['discrete']"
"""The names of an action's leaves."""
_MAX_OUTPUTS = 2**20


class BehaviorId(NamedTuple):
    """A full name like `Striker?team=1`, and the role and the team that it stands for."""

    full_name: str
    role: str
    team: int

    @classmethod
    def parse(cls, full_name: str) -> "BehaviorId":
        role, _, query = full_name.partition("?")
        team = re.search(r"team=(-?\d{1,9})", query)
        return cls(full_name, role, int(team[1]) if team else 0)


class Behavior:
    """Converts between a behavior's messages and arrays. An observation is a tuple of sensors."""

    def __init__(
        self, brain: Any, first_record: Any, *, channels_last: bool, planar_floats: bool
    ) -> None:
        """`brain` describes only the actions, so the sensors come from one agent's record."""
        self._sensors = [
            Sensor(index, observation, channels_last=channels_last, planar_floats=planar_floats)
            for index, observation in enumerate(first_record.observations)
        ]
        observation = Space(tuple(sensor.leaf for sensor in self._sensors))
        if not any(leaf.size for leaf in observation):
            raise ContractError("its agents observe nothing")
        self.open_order_images = [
            sensor.leaf.name for sensor in self._sensors if sensor.has_open_order
        ]
        """The observations that `planar_floats` changes."""
        action = _action_space(brain)
        self.spec = RoleSpec(observation, action, masked=any(leaf.kind != "box" for leaf in action))

    def observations(self, records: Sequence[Any]) -> Arrays:
        by_agent = [record.observations for record in records]
        if set(map(len, by_agent)) != {len(self._sensors)}:
            raise ContractError(
                f"an agent does not have the {len(self._sensors)} sensors of the first"
            )
        batch = {
            sensor.leaf.name: sensor.read([observations[index] for observations in by_agent])
            for index, sensor in enumerate(self._sensors)
        }
        if self.spec.masked:
            batch[MASK] = self._legal_actions(records)
        return batch

    def write_actions(self, entries: Any, actions: Arrays, rows: slice, *, as_floats: bool) -> None:
        """Append the `rows` of `actions` to a message's `entries`.

        `as_floats` is for a player from before hybrid actions, which reads them all as floats.
        """
        count = rows.stop - rows.start
        continuous = actions[CONTINUOUS][rows] if CONTINUOUS in actions else np.zeros((count, 0))
        discrete = actions[DISCRETE][rows].tolist() if DISCRETE in actions else [()] * count
        for values, choices in zip(continuous.astype("<f4"), discrete, strict=True):
            action = entries.add(continuous=values.tobytes(), discrete=choices)
            if as_floats:
                action.all_as_floats = np.append(values, choices).astype("<f4").tobytes()

    def read_action(self, action: Any) -> Array:
        """Return a recorded action as a policy would have sampled it, with its choices first."""
        spec = self.spec
        packed = action.continuous if action.continuous or action.discrete else action.all_as_floats
        values = np.append(np.frombuffer(packed[: len(packed) // 4 * 4], "<f4"), action.discrete)
        if len(values) != spec.action_dims:
            raise ContractError(f"an action has {len(values)} numbers, not {spec.action_dims}")
        return np.roll(values, -spec.continuous)

    def _legal_actions(self, records: Sequence[Any]) -> Array:
        """An agent whose mask is missing, or has the wrong length, may take any action."""
        none_forbidden = bytes(sum(self.spec.choices))
        masks = (record.forbidden for record in records)
        forbidden = b"".join(
            mask if len(mask) == len(none_forbidden) else none_forbidden for mask in masks
        )
        return np.frombuffer(forbidden, np.uint8).reshape(len(records), -1) == 0


def _action_space(brain: Any) -> Space:
    continuous, branches = _action_sizes(brain)
    has_valid_sizes = continuous >= 0 and min(branches, default=1) > 0
    if not (has_valid_sizes and 0 < continuous + sum(branches) < _MAX_OUTPUTS):
        raise ContractError(
            f"it has {continuous} continuous actions and the branches {branches}, which must add "
            f"up to between 1 and {_MAX_OUTPUTS - 1:,}"
        )
    ones = np.ones(continuous, np.float32)
    highest = np.array(branches, np.int32) - 1
    leaves = (
        Leaf(("continuous",), "box", ones.dtype, low=-ones, high=ones),
        Leaf(("discrete",), "multi_discrete", highest.dtype, np.zeros_like(highest), highest),
    )
    return Space(tuple(leaf for leaf in leaves if leaf.size))


def _action_sizes(brain: Any) -> tuple[int, list[int]]:
    """Return the number of continuous actions, and the size of each discrete branch."""
    if brain.actions.continuous or brain.actions.branches:
        return brain.actions.continuous, list(brain.actions.branches)
    sizes = list(brain.legacy_sizes)  # Before hybrid actions, a behavior had only one kind.
    return (sum(sizes[:1]), []) if brain.legacy_is_continuous else (0, sizes)
