"""Turns sampled actions into the ones that an env takes: offsets, bounds, shapes and types."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from podrace.core.spaces import MASK, Array, Arrays, Leaf, RoleSpec


class _Part(NamedTuple):
    """One leaf of an action. Its arrays have a leading axis of one row."""

    leaf: Leaf
    columns: slice
    shifted: bool
    centre: Array
    scale: Array
    low: Array
    high: Array


class ActionDecoder:
    """A sampled action has a column for each dimension: choices from 0, then continuous values.

    A continuous value is scaled so that -1 and 1 are its bounds, and clipped to them. With one
    bound it is centred 1 inside that; with none it is used as it is.
    """

    def __init__(self, spec: RoleSpec) -> None:
        self._parts: list[_Part] = []
        starts = {False: 0, True: len(spec.choices)}
        for leaf in spec.action:
            box = leaf.kind == "box"
            columns, starts[box] = (
                slice(starts[box], starts[box] + leaf.size),
                starts[box] + leaf.size,
            )
            centre, scale = centre_and_scale(leaf) if box else (leaf.low, np.ones(leaf.shape))
            rows = (it[None] for it in (centre, scale, leaf.low, leaf.high))
            self._parts.append(_Part(leaf, columns, bool(centre.any()), *rows))

    def __call__(self, sampled: Any, usable: Callable[[Any], Any] = np.dtype) -> Arrays:
        """`sampled` may be JAX's, inside a program. Then `usable` gives the types that it has."""
        actions = {}
        for leaf, columns, shifted, centre, scale, low, high in self._parts:
            values = sampled[:, columns].reshape(-1, *leaf.shape)
            if leaf.kind == "box":
                xp = np if type(values) is np.ndarray else values.__array_namespace__()
                values = centre + scale * values
                values = values if leaf.dtype.kind == "f" else xp.round(values)
                values = xp.minimum(xp.maximum(values, low), high)
            elif shifted:
                values = values + centre
            actions[leaf.name] = values.astype(usable(leaf.dtype))
        return actions

    def encode(self, actions: Arrays) -> Array:
        """Return the sampled actions that would give these."""
        rows = len(next(iter(actions.values())))
        sampled = np.zeros((rows, sum(part.leaf.size for part in self._parts)))
        for part in self._parts:
            values = (actions[part.leaf.name] - part.centre) / np.where(
                part.scale > 0, part.scale, 1
            )
            sampled[:, part.columns] = values.reshape(rows, -1)
        return sampled


def known_bounds(leaf: Leaf) -> tuple[Array, Array]:
    """Return where it has a lower bound, and where an upper one."""
    unbounded = 1e30 if leaf.dtype.kind == "f" else 2**31 - 1  # A type's own limit is no bound.
    has_low, has_high = (np.abs(bound.astype(float)) < unbounded for bound in (leaf.low, leaf.high))
    return has_low, has_high


def centre_and_scale(leaf: Leaf) -> tuple[Array, Array]:
    has_low, has_high = known_bounds(leaf)
    low, high = np.where(has_low, leaf.low, 0).astype(float), np.where(has_high, leaf.high, 0)
    centre = np.select(
        [has_low & has_high, has_low, has_high], [(low + high) / 2, low + 1, high - 1.0]
    )
    return centre, np.where(has_low & has_high, (high - low) / 2, 1.0)


def action_limits(spec: RoleSpec) -> tuple[Array, Array]:
    """Return the sampled values past which the env's action no longer changes."""
    lowest, highest = (
        ActionDecoder(spec).encode({it.name: getattr(it, side)[None] for it in spec.action})[0]
        for side in ("low", "high")
    )
    return lowest.clip(-1e38).astype(np.float32), highest.clip(max=1e38).astype(np.float32)


def random_actions(spec: RoleSpec, obs: Arrays, rng: np.random.Generator) -> Array:
    """Sample uniformly among the legal choices, and between the bounds."""
    rows = len(next(iter(obs.values())))
    score = rng.random((rows, sum(spec.choices))) + obs.get(MASK, 0)
    dimensions = np.split(score, np.cumsum(spec.choices), axis=1)[:-1]
    choices = [dimension.argmax(axis=1, keepdims=True) for dimension in dimensions]
    return np.concatenate([*choices, rng.uniform(-1, 1, (rows, spec.continuous))], axis=1)
