"""An expert's recorded steps, and their conversion to the spaces of the role that imitates them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from podrace.core.actions import action_limits
from podrace.core.errors import ContractError
from podrace.core.offsets import as_observed, offsets_of, with_offsets
from podrace.core.spaces import MASK, Array, Arrays, Leaf, RoleSpec
from podrace.core.steps import concatenate_arrays
from podrace.core.validation import find_fault, find_non_finite

COLUMNS = "action", "reward", "terminated", "last"
"""The fields of `Demonstrations` that are single arrays."""


@dataclass(frozen=True)
class Demonstrations:
    """One role's recorded steps, one in each row, episode after episode."""

    spec: RoleSpec
    obs: Arrays
    action: Array
    """In the form that a policy samples: choices that count from 0, then continuous values."""
    reward: Array
    terminated: Array
    last: Array
    """Whether the row is the last of its episode."""

    def __len__(self) -> int:
        return len(self.action)

    @classmethod
    def concatenate(cls, parts: Sequence[Demonstrations]) -> Demonstrations:
        if len(parts) == 1:
            return parts[0]
        return cls(
            spec=parts[0].spec,
            obs=concatenate_arrays([part.obs for part in parts]),
            action=np.concatenate([part.action for part in parts]),
            reward=np.concatenate([part.reward for part in parts]),
            terminated=np.concatenate([part.terminated for part in parts]),
            last=np.concatenate([part.last for part in parts]),
        )

    def check(self) -> None:
        """Raise ContractError if a value does not fit `spec`."""
        fault = find_fault(self.spec, self.obs, deciding=False)
        if fault := fault or find_non_finite(self.action, "the action"):
            raise ContractError(f"in step {fault.row + 1}, {fault.what}")
        num_choices = np.array(self.spec.choices)
        choices = self.action[:, : len(num_choices)]
        invalid = ((choices < 0) | (choices >= num_choices) | (choices % 1 != 0)).any(axis=1)
        if invalid.any():
            row = int(invalid.argmax())
            raise ContractError(
                f"in step {row + 1}, the action {choices[row]} is outside {self.spec.action}"
            )

    def fitted(self, spec: RoleSpec, *, by_shape: bool) -> Demonstrations:
        """Return these steps converted for a role with `spec`, or raise ContractError.

        With `by_shape`, only the shapes must match. That is for file formats that store no names,
        bounds or kinds.
        """
        if by_shape:
            difference = shape_difference(spec, self.spec)
        else:
            recorded_spec = with_offsets(self.spec, offsets_of(spec))
            difference = spec.difference(replace(recorded_spec, masked=spec.masked))
        if difference:
            raise ContractError(f"in the env, {difference}")
        obs = spec.empty(len(self))
        for leaf, recorded in zip(_non_empty(spec), _non_empty(self.spec), strict=True):
            values = self.obs[recorded.name]
            if by_shape and recorded.form == "image" and leaf.storage != recorded.storage:
                values = np.rint(values * 255) if leaf.storage == np.uint8 else values / 255
            if leaf.offset is not None or recorded.offset is not None:
                shift = 0 if leaf.offset is None else leaf.offset[None]
                values = as_observed(recorded, values) - shift
            obs[leaf.name] = values.astype(leaf.storage, copy=False)
        if spec.masked and self.spec.masked:
            # The expert's own action counts as legal, whatever the recorded mask says.
            obs[MASK] = self.obs[MASK].copy()
            chosen = self.action[:, : len(spec.choices)] + np.cumsum((0, *spec.choices[:-1]))
            np.put_along_axis(obs[MASK], chosen.astype(int), True, axis=1)
        lowest, highest = action_limits(spec)
        action = self.action.clip(lowest, highest).astype(np.float32)
        return replace(self, spec=spec, obs=obs, action=action)


def shape_difference(spec: RoleSpec, recorded: RoleSpec) -> str | None:
    """Describe how the shapes of two roles' spaces differ, if they do."""
    shapes = [(leaf.kind, leaf.shape) for leaf in _non_empty(spec)]
    recorded_shapes = [(leaf.kind, leaf.shape) for leaf in _non_empty(recorded)]
    if shapes != recorded_shapes:
        return f"the observation space is {spec.observation}, not {recorded.observation}"
    if (spec.choices, spec.continuous) != (recorded.choices, recorded.continuous):
        return f"the action space is {spec.action}, not {recorded.action}"
    return None


def _non_empty(spec: RoleSpec) -> list[Leaf]:
    """Return the observation's leaves that have at least one element."""
    return [leaf for leaf in spec.observation if leaf.size]
