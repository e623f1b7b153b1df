"""What an expert saw and did, and whether a role can learn from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from podrace.core.actions import action_limits
from podrace.core.errors import ContractError
from podrace.core.spaces import MASK, Array, Arrays, Leaf, RoleSpec
from podrace.core.steps import concatenate_arrays
from podrace.core.validation import find_fault, find_non_finite

COLUMNS = "action", "reward", "terminated", "last"


@dataclass(frozen=True)
class Demonstrations:
    """One role's steps, episode after episode."""

    spec: RoleSpec
    obs: Arrays
    action: Array
    """As a policy would have sampled it: choices from 0, then continuous values."""
    reward: Array
    terminated: Array
    last: Array
    """Whether the next row belongs to another episode."""

    def __len__(self) -> int:
        return len(self.action)

    @classmethod
    def concatenate(cls, parts: Sequence[Demonstrations]) -> Demonstrations:
        if len(parts) == 1:
            return parts[0]
        columns = (np.concatenate([getattr(it, name) for it in parts]) for name in COLUMNS)
        return cls(parts[0].spec, concatenate_arrays([it.obs for it in parts]), *columns)

    def check(self) -> None:
        """Raise ContractError if a value does not fit the spaces that it came with."""
        fault = find_fault(self.spec, self.obs, deciding=False)
        if fault := fault or find_non_finite(self.action, "the action"):
            raise ContractError(f"in step {fault.row + 1}, {fault.what}")
        counts = np.array(self.spec.choices)
        chosen = self.action[:, : len(counts)]
        odd = ((chosen < 0) | (chosen >= counts) | (chosen % 1 != 0)).any(axis=1)
        if odd.any():
            row = int(odd.argmax())
            raise ContractError(
                f"in step {row + 1}, the action {chosen[row]} is outside {self.spec.action}"
            )

    def fitted(self, spec: RoleSpec, *, by_shape: bool) -> Demonstrations:
        """Return these as a role with `spec` stores them, or raise ContractError.

        `by_shape` is for files that tell only sizes, and no names, bounds or kinds.
        """
        unmasked = replace(self.spec, masked=spec.masked)
        difference = shape_difference(spec, self.spec) if by_shape else spec.difference(unmasked)
        if difference:
            raise ContractError(f"in the env, {difference}")
        obs = spec.empty(len(self))
        for ours, theirs in zip(_filled(spec), _filled(self.spec), strict=True):
            values = self.obs[theirs.name]
            if by_shape and theirs.form == "image" and ours.storage != theirs.storage:
                values = np.rint(values * 255) if ours.storage == np.uint8 else values / 255
            obs[ours.name] = values.astype(ours.storage, copy=False)
        if spec.masked and self.spec.masked:
            obs[MASK] = self.obs[MASK].copy()
            taken = self.action[:, : len(spec.choices)] + np.cumsum((0, *spec.choices[:-1]))
            np.put_along_axis(obs[MASK], taken.astype(int), True, axis=1)
        action = self.action.clip(*action_limits(spec)).astype(np.float32)
        return replace(self, spec=spec, obs=obs, action=action)


def shape_difference(spec: RoleSpec, recorded: RoleSpec) -> str | None:
    shapes = [[(it.kind, it.shape) for it in _filled(each)] for each in (spec, recorded)]
    if shapes[0] != shapes[1]:
        return f"the observation space is {spec.observation}, not {recorded.observation}"
    if (spec.choices, spec.continuous) != (recorded.choices, recorded.continuous):
        return f"the action space is {spec.action}, not {recorded.action}"
    return None


def _filled(spec: RoleSpec) -> list[Leaf]:
    return [leaf for leaf in spec.observation if leaf.size]
