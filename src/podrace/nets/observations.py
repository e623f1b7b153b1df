"""From raw observations to the features that a network reads."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from podrace.config.images import Image, find_images
from podrace.config.schema import NetworkConfig
from podrace.core import spaces
from podrace.core.spaces import Arrays, Leaf, RoleSpec
from podrace.core.teammates import SELF, TeammateSpec, TeamView

CLIPS = {"podrace": 10.0, "mlagents": 5.0}
"""By style, the standard deviations at which a normalised observation is clipped."""


class Teammates(NamedTuple):
    """Of one role. Each array has an axis of S seats after the rows."""

    features: "Features"
    present: Bool[Array, "B S"]
    action: Float[Array, "B S A"] | None


class Features(NamedTuple):
    vector: Float[Array, "B F"]
    images: tuple[Array, ...]
    """As they were stored, usually bytes. They become floats only as a network reads them."""
    sets: tuple[Float[Array, "B N _"], ...] = ()
    """Of entities, one to a row."""
    mates: tuple[Teammates, ...] = ()
    present: Bool[Array, " B"] | None = None
    """Whether the agent itself counts among its team."""


class ObsPreprocessor:
    """Sorts a role's observation into images, sets of entities, and a vector of everything else."""

    def __init__(
        self, spec: RoleSpec, network: NetworkConfig, team: TeamView | None = None
    ) -> None:
        self.spec, self.team = spec, team
        plain = NetworkConfig(encoder="flat" if network.encoder == "flat" else "auto")
        self.mates = [
            (mates, self if mates.spec is spec else ObsPreprocessor(mates.spec, plain))
            for mates in (team.mates if team else ())
        ]
        self.images = find_images(spec, network)
        self.sets = [leaf for leaf in spec.observation if leaf.form == "entities" and leaf.size]
        apart = [*(image.leaf for image in self.images), *self.sets]
        rest = [leaf for leaf in spec.observation if leaf.size and leaf not in apart]
        self.boxes = [leaf for leaf in rest if leaf.kind == "box"]
        self.others = [leaf for leaf in rest if leaf.kind != "box"]
        self.width, self.clip = sum(leaf.width for leaf in rest), CLIPS[network.style]
        goals = [leaf.goal for leaf in self.boxes + self.others for _ in range(leaf.width)]
        self.goal_columns = np.flatnonzero(goals)

    def encode(self, obs: dict[str, Any], scaling: Float[Array, "2 _"] | None) -> Features:
        features = self._encode_own(obs, scaling)
        if SELF not in obs:
            return features
        mates = tuple(self._encode_mates(*pair, obs, scaling) for pair in self.mates)
        return features._replace(mates=mates, present=obs[SELF])

    def _encode_mates(
        self,
        mates: TeammateSpec,
        reader: "ObsPreprocessor",
        obs: dict[str, Any],
        scaling: Array | None,
    ) -> Teammates:
        """Another role has a normaliser of its own, so here its values are only squashed."""
        leaves = mates.spec.observation
        flat = {leaf.name: jax.lax.collapse(obs[mates.entry(leaf.name)], 0, 2) for leaf in leaves}
        features = reader._encode_own(flat, scaling if reader is self else None)
        if reader is not self:
            features = features._replace(vector=jnp.arcsinh(features.vector))
        seats = obs[mates.present].shape
        features = jax.tree.map(lambda x: x.reshape(*seats, *x.shape[1:]), features)
        return Teammates(features, obs[mates.present], obs.get(mates.action))

    def _encode_own(self, obs: dict[str, Any], scaling: Array | None) -> Features:
        """Join the Box leaves, standardised if there is a `scaling`, then the others, one-hot."""
        rows = len(obs[self.spec.observation.leaves[0].name])
        parts = [obs[leaf.name].reshape(rows, -1).astype(jnp.float32) for leaf in self.boxes]
        if parts and scaling is not None:
            standard = (jnp.concatenate(parts, 1) - scaling[:1]) * scaling[1:]
            parts = [jnp.clip(standard, -self.clip, self.clip)]
        parts += [_one_hot(leaf, obs[leaf.name].reshape(rows, -1)) for leaf in self.others]
        vector = jnp.concatenate(parts, axis=1) if parts else jnp.zeros((rows, 0))
        images = tuple(obs[image.leaf.name] for image in self.images)
        return Features(vector, images, tuple(obs[leaf.name] for leaf in self.sets))

    def nested(self, features: Features) -> Any:
        """Return float features in the observation's own nesting, images with channels first."""
        rows, start = len(features.vector), 0
        parts = {
            it.name: jnp.zeros((rows, *it.shape)) for it in self.spec.observation if not it.size
        }
        parts |= {leaf.name: it for leaf, it in zip(self.sets, features.sets, strict=True)}
        for leaf in self.boxes + self.others:
            shape = leaf.shape if leaf.kind in ("box", "multi_binary") else (leaf.width,)
            parts[leaf.name] = features.vector[:, start : start + leaf.width].reshape(-1, *shape)
            start += leaf.width
        for image, stored in zip(self.images, features.images, strict=True):
            parts[image.leaf.name] = pixels(image, stored).transpose(0, 3, 1, 2)
        return self.spec.observation.nest(parts)


def pixels(image: Image, stored: Array) -> Float[Array, "B H W C"]:
    """Put the channels last, and scale by the space's upper bound."""
    ordered = stored.transpose(0, *(axis + 1 for axis in image.axes)).reshape(-1, *image.shape)
    return ordered.astype(jnp.float32) * (1 / pixel_range(image.leaf))


def pixel_range(leaf: Leaf) -> float:
    """Return the value that stands for a full pixel."""
    high = float(leaf.high.max())
    return high if 0 < high < 1e30 else 1.0


def _one_hot(leaf: Leaf, values: Array) -> Float[Array, "B _"]:
    if leaf.kind == "multi_binary":
        return values.astype(jnp.float32)
    element = np.repeat(np.arange(leaf.size), leaf.choices)
    lows = leaf.low.ravel()
    meaning = np.concatenate([lows[i] + np.arange(n) for i, n in enumerate(leaf.choices)])
    return (values[:, element] == meaning[None].astype(np.int32)).astype(jnp.float32)


class RunningMoments(NamedTuple):
    """Running statistics of Box observations, in 64 bits so that they never saturate."""

    seen: spaces.Array
    mean: spaces.Array
    variance: spaces.Array

    @classmethod
    def initial(cls, reader: ObsPreprocessor) -> "RunningMoments":
        size = sum(leaf.size for leaf in reader.boxes)
        return cls(np.zeros((), np.int64), np.zeros(size), np.ones(size))

    def including(self, reader: ObsPreprocessor, obs: Arrays) -> "RunningMoments":
        """Merge in a batch (Chan et al. 1979). Every term of the variance is non-negative."""
        boxes = [obs[leaf.name] for leaf in reader.boxes]
        if not boxes:
            return self
        rows = len(boxes[0])
        columns = np.concatenate([box.reshape(rows, -1).T for box in boxes], dtype=np.float64)
        columns = np.ascontiguousarray(columns)
        return self.merged(
            RunningMoments(np.asarray(rows), columns.mean(axis=1), columns.var(axis=1))
        )

    def merged(self, other: "RunningMoments") -> "RunningMoments":
        if not other.seen:
            return self
        seen = np.asarray(self.seen + other.seen)
        share, delta = other.seen / seen, other.mean - self.mean
        variance = (1 - share) * (self.variance + share * delta**2) + share * other.variance
        return RunningMoments(seen, self.mean + share * delta, variance)

    def scaling(self) -> spaces.Array:
        """Return the shift and the factor that standardise, as two rows."""
        return np.stack([self.mean, 1 / np.sqrt(self.variance + 1e-8)]).astype(np.float32)
