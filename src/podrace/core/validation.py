"""Finds, in whole arrays, the values that would make a network learn or act wrongly."""

from typing import NamedTuple

import numpy as np

from podrace.core.spaces import MASK, Array, Arrays, RoleSpec
from podrace.core.steps import Deciding, Ended


class Fault(NamedTuple):
    row: int
    what: str
    non_finite: bool = False


def find_non_finite(values: Array, name: str) -> Fault | None:
    finite = np.isfinite(values)
    if np.count_nonzero(finite) == finite.size:  # A third of the cost of `all`, at every step.
        return None
    row, *place = np.argwhere(~finite)[0].tolist()
    return Fault(row, f"{name}{place or ''} is {values[(row, *place)]}", non_finite=True)


def find_reported_fault(spec: RoleSpec, rows: Ended | Deciding) -> Fault | None:
    deciding = isinstance(rows, Deciding)
    return find_non_finite(rows.reward, "the reward") or find_fault(
        spec, rows.obs, deciding=deciding
    )


def find_fault(spec: RoleSpec, obs: Arrays, *, deciding: bool) -> Fault | None:
    """Return the first fault in a batch. Only agents that are `deciding` need a legal action."""
    for leaf in spec.observation.leaves:
        values = obs[leaf.name]
        if leaf.kind != "box":
            outside = (values < leaf.low) | (values > leaf.high)
            if outside.any():
                row = int(np.argwhere(outside)[0, 0])
                return Fault(
                    row,
                    f"observation{leaf.name} is {values[row]}, outside its space's "
                    f"{leaf.low} to {leaf.high}",
                )
        elif values.dtype.kind == "f" and (
            fault := find_non_finite(values, "observation" + leaf.name)
        ):
            return fault
    if deciding and spec.masked:
        legal = np.logical_or.reduceat(obs[MASK], np.cumsum((0, *spec.choices[:-1])), axis=1)
        if not legal.all():
            row, dimension = np.argwhere(~legal)[0].tolist()
            which = f" in dimension {dimension}" if len(spec.choices) > 1 else ""
            return Fault(row, f"the action mask allows no action{which}")
    return None
