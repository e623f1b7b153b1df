"""Turns sampled actions into the ones that an env takes: offsets, bounds, shapes and types."""

import numpy as np

from podrace.core.spaces import MASK, Array, Arrays, Leaf, RoleSpec

_UNBOUNDED = 1e30
"""Envs often write the largest float for "no bound"."""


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
                self._leaves.append((leaf, columns, _centre_and_scale(leaf)))
            else:
                columns, discrete = slice(discrete, discrete + leaf.size), discrete + leaf.size
                self._leaves.append((leaf, columns, None))

    def __call__(self, sampled: Array) -> Arrays:
        actions = {}
        for leaf, columns, scaling in self._leaves:
            values = sampled[:, columns].reshape(-1, *leaf.shape)
            if scaling is None:
                values = values + leaf.low
            else:
                values = scaling[0] + scaling[1] * values
                values = values if leaf.dtype.kind == "f" else np.rint(values)
                values = np.minimum(np.maximum(values, leaf.low), leaf.high)
            actions[leaf.name] = values.astype(leaf.dtype)
        return actions


def _centre_and_scale(leaf: Leaf) -> tuple[Array, Array]:
    has_low, has_high = (
        np.abs(bound.astype(float)) < _UNBOUNDED for bound in (leaf.low, leaf.high)
    )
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
