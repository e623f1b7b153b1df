"""From raw observations to the features that a network reads."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.core import spaces
from podrace.core.spaces import Arrays, RoleSpec

CLIP = 10.0
"""Normalised observations are clipped to this many standard deviations."""


class Moments(NamedTuple):
    """Running statistics of a role's Box observations, in 64 bits so that they never saturate."""

    seen: spaces.Array
    mean: spaces.Array
    variance: spaces.Array

    @classmethod
    def initial(cls, spec: RoleSpec) -> "Moments":
        size = sum(leaf.size for leaf in spec.observation if leaf.kind == "box")
        return cls(np.zeros((), np.int64), np.zeros(size), np.ones(size))

    def including(self, spec: RoleSpec, obs: Arrays) -> "Moments":
        """Merge in a batch (Chan et al. 1979). Every term of the variance is non-negative."""
        boxes = [obs[leaf.name] for leaf in spec.observation if leaf.kind == "box"]
        if not boxes:
            return self
        rows = len(boxes[0])
        columns = np.concatenate([box.reshape(rows, -1).T for box in boxes], dtype=np.float64)
        columns = np.ascontiguousarray(columns)
        seen = np.asarray(self.seen + rows)
        share, delta = rows / seen, columns.mean(axis=1) - self.mean
        variance = (1 - share) * (self.variance + share * delta**2) + share * columns.var(axis=1)
        return Moments(seen, self.mean + share * delta, variance)

    def scaling(self) -> spaces.Array:
        """Return the shift and the factor that standardise, as two rows."""
        return np.stack([self.mean, 1 / np.sqrt(self.variance + 1e-8)]).astype(np.float32)


def encode(
    spec: RoleSpec, obs: dict[str, Array], scaling: Float[Array, "2 _"] | None
) -> Float[Array, "B F"]:
    """Join the Box leaves, standardised if there is a `scaling`, then the others, one-hot."""
    boxes: list[Array] = []
    others: list[Array] = []
    for leaf in spec.observation:
        values = obs[leaf.name].reshape(len(obs[leaf.name]), leaf.size)
        if leaf.kind in ("box", "multi_binary"):
            (boxes if leaf.kind == "box" else others).append(values.astype(jnp.float32))
        else:
            element = np.repeat(np.arange(leaf.size), leaf.choices)
            lows = leaf.low.ravel()
            meaning = np.concatenate([lows[i] + np.arange(n) for i, n in enumerate(leaf.choices)])
            others.append(
                (values[:, element] == meaning[None].astype(np.int32)).astype(jnp.float32)
            )
    if boxes and scaling is not None:
        boxes = [jnp.clip((jnp.concatenate(boxes, 1) - scaling[:1]) * scaling[1:], -CLIP, CLIP)]
    return jnp.concatenate(boxes + others, axis=1)
