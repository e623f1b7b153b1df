"""Turns sampled actions into the ones that an env takes: offsets, bounds, shapes and types."""

from collections.abc import Callable
from typing import Any

import numpy as np

from podrace.core.spaces import MASK, Array, Arrays, Leaf, RoleSpec


class ActionDecoder:
    """A sampled action has a column for each dimension: choices from 0, then continuous values.

    A continuous value is scaled so that -1 and 1 are its bounds, and clipped to them. With one
    bound it is centred 1 inside that; with none it is used as it is.
    """

    def __init__(self, spec: RoleSpec) -> None:
        self._leaves: list[tuple[Leaf, slice, tuple[Array, Array] | None]] = []
        discrete, continuous = 0, len(spec.choices)
        for leaf in spec.action:
            if leaf.kind == "box":
                columns, continuous = (
                    slice(continuous, continuous + leaf.size),
                    continuous + leaf.size,
                )
                self._leaves.append((leaf, columns, centre_and_scale(leaf)))
            else:
                columns, discrete = slice(discrete, discrete + leaf.size), discrete + leaf.size
                self._leaves.append((leaf, columns, None))

    def __call__(self, sampled: Any, usable: Callable[[Any], Any] = np.dtype) -> Arrays:
        """`sampled` may be JAX's, inside a program. Then `usable` gives the types that it has."""
        xp, actions = sampled.__array_namespace__(), {}
        for leaf, columns, scaling in self._leaves:
            values = sampled[:, columns].reshape(-1, *leaf.shape)
            if scaling is None:
                values = values + leaf.low[None]
            else:
                values = scaling[0][None] + scaling[1][None] * values
                values = values if leaf.dtype.kind == "f" else xp.round(values)
                values = xp.minimum(xp.maximum(values, leaf.low[None]), leaf.high[None])
            actions[leaf.name] = values.astype(usable(leaf.dtype))
        return actions

    def encode(self, actions: Arrays) -> Array:
        """Return the sampled actions that would give these."""
        rows = len(next(iter(actions.values())))
        sampled = np.zeros((rows, sum(leaf.size for leaf, _, _ in self._leaves)))
        for leaf, columns, scaling in self._leaves:
            centre, scale = scaling or (leaf.low, np.ones(()))
            values = (actions[leaf.name] - centre[None]) / np.where(scale > 0, scale, 1.0)
            sampled[:, columns] = values.reshape(rows, -1)
        return sampled


def centre_and_scale(leaf: Leaf) -> tuple[Array, Array]:
    unbounded = 1e30 if leaf.dtype.kind == "f" else 2**31 - 1  # A type's own limit is no bound.
    has_low, has_high = (np.abs(bound.astype(float)) < unbounded for bound in (leaf.low, leaf.high))
    low, high = np.where(has_low, leaf.low, 0).astype(float), np.where(has_high, leaf.high, 0)
    centre = np.select(
        [has_low & has_high, has_low, has_high], [(low + high) / 2, low + 1, high - 1.0]
    )
    return centre, np.where(has_low & has_high, (high - low) / 2, 1.0)


def random_actions(spec: RoleSpec, obs: Arrays, rng: np.random.Generator) -> Array:
    """Sample uniformly among the legal choices, and between the bounds."""
    rows = len(next(iter(obs.values())))
    score = rng.random((rows, sum(spec.choices))) + obs.get(MASK, 0)
    dimensions = np.split(score, np.cumsum(spec.choices), axis=1)[:-1]
    choices = [dimension.argmax(axis=1, keepdims=True) for dimension in dimensions]
    return np.concatenate([*choices, rng.uniform(-1, 1, (rows, spec.continuous))], axis=1)
