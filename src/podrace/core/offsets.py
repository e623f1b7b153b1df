"""Offsets for observations that are far from zero, such as a timestamp.

Observations are stored as float32, in which the numbers near 1.7e9 are 128 apart. So such a feature
is counted from one of its first values. The offset is a part of the role's spaces, and is saved
with its weights.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from podrace.core.goals import ACHIEVED, DESIRED, has_goals
from podrace.core.spaces import Array, Arrays, Leaf, RoleSpec, Space

Offsets = Mapping[str, Arrays]
"""By role, and then by the name of the leaf."""

_FAR_FROM_ZERO = 1e5
_MOST_RELATIVE_SPREAD = 1e-3


def find_offsets(spec: RoleSpec, batches: Sequence[Arrays]) -> Arrays:
    """Return offsets for the features that are far from zero in all these observations.

    Goals get none, because the env's own `compute_reward` reads them as they are stored.
    """
    offsets = {}
    for leaf in spec.observation:
        is_goal = has_goals(spec) and leaf.path[0] in (ACHIEVED, DESIRED)
        if leaf.storage.kind != "f" or leaf.form != "plain" or is_goal or not batches:
            continue
        values = np.concatenate([batch[leaf.name] for batch in batches], dtype=float)
        size = np.abs(values[0])
        with np.errstate(invalid="ignore"):
            is_steady = np.ptp(values, axis=0) <= _MOST_RELATIVE_SPREAD * size
        if (needs_offset := is_steady & (size >= _FAR_FROM_ZERO)).any():
            offsets[leaf.name] = np.where(needs_offset, values[0], 0.0)
    return offsets


def offsets_of(spec: RoleSpec) -> Arrays:
    return {leaf.name: leaf.offset for leaf in spec.observation if leaf.offset is not None}


def with_offsets(spec: RoleSpec, offsets: Arrays | None) -> RoleSpec:
    """Give the spaces these offsets and no others. One that does not fit its leaf is left out."""
    if not (offsets or offsets_of(spec)):
        return spec
    leaves = []
    for leaf in spec.observation:
        offset = (offsets or {}).get(leaf.name)
        fits = offset is not None and offset.shape == leaf.shape
        leaves.append(replace(leaf, offset=offset if fits else None))
    return replace(spec, observation=Space(tuple(leaves)))


def as_observed(leaf: Leaf, stored: Array) -> Array:
    """Return a copy of a batch of stored values, as the env gave them."""
    if leaf.offset is None:
        return stored.copy()
    return stored + leaf.offset[None]
