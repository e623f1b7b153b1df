"""Detects env data that would spoil training: invalid values, and the returns of a broken reset."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from podrace.core.spaces import MASK, Array, Arrays, RoleSpec
from podrace.core.steps import Deciding, Ended

BROKEN_RESET_ADVICE = (
    "Suspect the reset: it may leave the simulator's state, its clock or a done flag as the last "
    "episode left them."
)


class Fault(NamedTuple):
    """An invalid value in a batch."""

    row: int
    what: str
    """A phrase for an error message, such as "the reward is nan"."""
    non_finite: bool = False


def find_non_finite(values: Array, name: str) -> Fault | None:
    """Return the first NaN or infinity in a batch. `name` is what a message calls the values."""
    finite = np.isfinite(values)
    # This runs at every step, and `count_nonzero` takes a third of the time of `all`.
    if np.count_nonzero(finite) == finite.size:
        return None
    row, *index = np.argwhere(~finite)[0].tolist()
    return Fault(row, f"{name}{index or ''} is {values[(row, *index)]}", non_finite=True)


def find_reported_fault(spec: RoleSpec, agents: Ended | Deciding) -> Fault | None:
    """Return the first fault in the rewards and observations that an env reported."""
    deciding = isinstance(agents, Deciding)
    return find_non_finite(agents.reward, "the reward") or find_fault(
        spec, agents.obs, deciding=deciding
    )


def find_fault(spec: RoleSpec, obs: Arrays, *, deciding: bool) -> Fault | None:
    """Return the first fault in a batch of observations.

    If the agents are `deciding`, each one's mask must also allow an action.
    """
    for leaf in spec.observation.leaves:
        values = obs[leaf.name]
        if leaf.kind != "box":
            out_of_bounds = (values < leaf.low) | (values > leaf.high)
            if out_of_bounds.any():
                row = int(np.argwhere(out_of_bounds)[0, 0])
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
        any_legal = np.logical_or.reduceat(obs[MASK], np.cumsum((0, *spec.choices[:-1])), axis=1)
        if not any_legal.all():
            row, dimension = np.argwhere(~any_legal)[0].tolist()
            where = f" in dimension {dimension}" if len(spec.choices) > 1 else ""
            return Fault(row, f"the action mask allows no action{where}")
    return None


def reset_looks_broken(first_returns: Sequence[float], later_returns: Sequence[float]) -> bool:
    """Whether the envs' first episodes have normal returns, and their later ones almost none.

    A negative return may also approach zero quickly because the agent learns. So it must come
    closer to zero before it counts.
    """
    typical = float(np.median(first_returns))
    nearly_zero = abs(typical) * (0.1 if typical > 0 else 0.02)
    first_are_normal = np.mean(np.abs(first_returns) > nearly_zero) >= 0.9
    required_share = 0.9 if len(first_returns) >= 3 else 1.0
    later_are_zero = np.mean(np.abs(later_returns) <= nearly_zero) >= required_share
    return bool(typical and first_are_normal and later_are_zero)


def describe_broken_reset(first_returns: Sequence[float], later_returns: Sequence[float]) -> str:
    return (
        f"An env's first episode returns about {np.median(first_returns):,.3g}, and its later "
        f"ones about {np.median(later_returns):,.3g}."
    )
