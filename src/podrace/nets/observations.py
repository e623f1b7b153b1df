"""Turns raw observations into the features that a network reads."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from podrace.config.critic_only import actor_spec
from podrace.config.images import ImageSpec, find_images, pixel_range
from podrace.config.policy_state import stacked_leaves
from podrace.config.schema import OBSERVATION_CLIP, NetworkConfig
from podrace.core import spaces
from podrace.core.frame_stack import FrameStack
from podrace.core.spaces import Leaf, RoleSpec
from podrace.core.teammates import SELF, TeammateSpec, TeamView
from podrace.nets.operators import standard_operator


class TeammateFeatures(NamedTuple):
    """An agent's teammates of one role. Each array has an axis of S slots after the batch axis."""

    features: "Features"
    present: Bool[Array, "B S"]
    action: Float[Array, "B S A"] | None


class Features(NamedTuple):
    """A batch of observations, as a network reads them."""

    vector: Float[Array, "B F"]
    images: tuple[Array, ...]
    """As they were stored, usually in bytes. They become floats only when a network reads them."""
    sets: tuple[Float[Array, "B N _"], ...] = ()
    """Each holds up to N entities."""
    teammates: tuple[TeammateFeatures, ...] = ()
    present: Bool[Array, " B"] | None = None
    """Whether the agent itself counts as a member of its team."""
    visible: "Features | None" = None
    """The features of the observations that the actor reads, if those are not all."""

    def for_actor(self) -> "Features":
        return self if self.visible is None else self.visible


class ObsPreprocessor:
    """Splits a role's observation into images, sets of entities, and a vector of all the rest."""

    def __init__(
        self, spec: RoleSpec, network: NetworkConfig, team: TeamView | None = None
    ) -> None:
        self.spec = spec
        self.team = team
        self.clip = OBSERVATION_CLIP[network.style]
        self.frames = network.frame_stack
        kept = stacked_leaves(network, spec)
        self.frame_stack = FrameStack(kept, self.frames) if kept else None
        self.teammates: list[tuple[TeammateSpec, ObsPreprocessor]] = []
        if team is not None:
            default = NetworkConfig(encoder="flat" if network.encoder == "flat" else "auto")
            self.teammates = [
                (
                    role,
                    self
                    if role.spec is spec and self.frames == 1
                    else ObsPreprocessor(role.spec, default),
                )
                for role in team.roles
            ]

        self.images = tuple(
            image._replace(frames=self.frames) for image in find_images(spec, network)
        )
        self.sets = [leaf for leaf in spec.observation if leaf.form == "entities" and leaf.size]
        have_encoders = [*(image.leaf for image in self.images), *self.sets]
        in_vector = [leaf for leaf in spec.observation if leaf.size and leaf not in have_encoders]
        self.boxes = [leaf for leaf in in_vector if leaf.kind == "box"]
        self._discrete = [leaf for leaf in in_vector if leaf.kind != "box"]

        self.width = (self.frames - 1) * sum(leaf.width for leaf in in_vector)
        """The length of the vector."""
        self.columns: dict[Leaf, slice] = {}
        """Where each leaf lies in the vector. Any earlier frames come before the newest."""
        for leaf in self.boxes + self._discrete:
            self.columns[leaf] = slice(self.width, self.width + leaf.width)
            self.width += leaf.width

        self.actor = self
        """The preprocessor of the observations that the actor reads."""
        if network.critic_only:
            self.actor = self._without_critic_only(network)

    def _without_critic_only(self, network: NetworkConfig) -> "ObsPreprocessor":
        spec = actor_spec(self.spec, network)
        has_images = any(image.leaf in spec.observation.leaves for image in self.images)
        changes = {"critic_only": (), "encoder": network.encoder if has_images else "flat"}
        return ObsPreprocessor(spec, network.model_copy(update=changes))

    def encode(
        self, obs: Mapping[str, Any], scaling: Float[Array, "2 _"] | spaces.Array | None
    ) -> Features:
        """Return a batch's features. `scaling` comes from `RunningMoments.scaling`."""
        features = self.encode_own(obs, scaling)
        if self.actor is not self:
            features = features._replace(visible=self.encode_for_actor(obs, scaling))
        if SELF not in obs:
            return features
        teammates = tuple(
            self._encode_teammates(role, preprocessor, obs, scaling)
            for role, preprocessor in self.teammates
        )
        return features._replace(teammates=teammates, present=obs[SELF])

    def encode_for_actor(
        self, obs: Mapping[str, Any], scaling: Array | spaces.Array | None
    ) -> Features:
        """Return the actor's features. `obs` may lack what only the critic reads."""
        if scaling is not None and self.actor is not self:
            is_visible = [leaf in self.actor.boxes for leaf in self.boxes]
            columns = np.repeat(is_visible, [leaf.size for leaf in self.boxes])
            scaling = scaling[:, np.flatnonzero(columns)]
        return self.actor.encode_own(obs, scaling)

    def encode_own(self, obs: Mapping[str, Any], scaling: Array | spaces.Array | None) -> Features:
        """Return the features without the teammates'."""
        if self.frames == 1:
            return self._encode_frame(obs, scaling)
        raw = self.frame_stack.unstack(obs) if self.frame_stack else [obs] * self.frames
        frames = [self._encode_frame(frame, scaling) for frame in raw]
        images = zip(*(frame.images for frame in frames), strict=True)
        return frames[-1]._replace(
            vector=jnp.concatenate([frame.vector for frame in frames], axis=1),
            images=tuple(jnp.stack(stack, axis=1) for stack in images),
        )

    def _encode_frame(
        self, obs: Mapping[str, Any], scaling: Array | spaces.Array | None
    ) -> Features:
        """The vector has the Boxes, standardised by any `scaling`, and then the rest one-hot."""
        rows = len(obs[self.spec.observation.leaves[0].name])
        parts = [obs[leaf.name].reshape(rows, -1).astype(jnp.float32) for leaf in self.boxes]
        if parts and scaling is not None:
            standardised = (jnp.concatenate(parts, 1) - scaling[:1]) * scaling[1:]
            parts = [jnp.clip(standardised, -self.clip, self.clip)]
        for leaf in self._discrete:
            values = obs[leaf.name].reshape(rows, -1)
            is_binary = leaf.kind == "multi_binary"
            parts.append(values.astype(jnp.float32) if is_binary else one_hot(values, leaf=leaf))
        return Features(
            vector=jnp.concatenate(parts, axis=1) if parts else jnp.zeros((rows, 0)),
            images=tuple(obs[image.leaf.name] for image in self.images),
            sets=tuple(obs[leaf.name] for leaf in self.sets),
        )

    def _encode_teammates(
        self,
        role: TeammateSpec,
        preprocessor: "ObsPreprocessor",
        obs: Mapping[str, Any],
        scaling: Array | spaces.Array | None,
    ) -> TeammateFeatures:
        flat = {
            leaf.name: jax.lax.collapse(obs[role.entry(leaf.name)], 0, 2)
            for leaf in role.spec.observation
        }
        if preprocessor is self:
            features = self.encode_own(flat, scaling)
        else:
            # Another role's normaliser is not available here, so large values are only compressed.
            features = preprocessor.encode_own(flat, None)
            features = features._replace(vector=jnp.arcsinh(features.vector))
        rows, slots = obs[role.present].shape
        features = jax.tree.map(lambda x: x.reshape(rows, slots, *x.shape[1:]), features)
        return TeammateFeatures(features, obs[role.present], obs.get(role.action))

    def nested(self, features: Features) -> Any:
        """Return the features as floats, nested as the observation is. Images are channel-first.

        A frame stack adds channels to an image, and a first axis to any other leaf but a set.
        """
        rows = len(features.vector)
        space = self.spec.observation
        parts = {leaf.name: jnp.zeros((rows, *leaf.shape)) for leaf in space if not leaf.size}
        for leaf, entities in zip(self.sets, features.sets, strict=True):
            parts[leaf.name] = entities
        for leaf, columns in self.columns.items():
            shape = leaf.shape if leaf.kind in ("box", "multi_binary") else (leaf.width,)
            starts = columns.start - self.width // self.frames * np.arange(self.frames)[::-1]
            frames = [
                features.vector[:, start : start + leaf.width].reshape(-1, *shape)
                for start in starts.tolist()
            ]
            parts[leaf.name] = frames[0] if self.frames == 1 else jnp.stack(frames, axis=1)
        for image, stored in zip(self.images, features.images, strict=True):
            parts[image.leaf.name] = pixels(image, stored).transpose(0, 3, 1, 2)
        return space.nest(parts)


def pixels(image: ImageSpec, stored: Array) -> Float[Array, "B H W C"]:
    """Put the channels last, and scale by the space's upper bound."""
    axes = [axis + 1 for axis in image.axes]
    if image.frames > 1:
        height, width, *channels = (axis + 1 for axis in axes)
        axes = [height, width, 1, *channels]
    ordered = stored.transpose(0, *axes).reshape(-1, *image.shape)
    return ordered.astype(jnp.float32) * (1 / pixel_range(image.leaf))


@standard_operator
def one_hot(values: Array, *, leaf: Leaf) -> Float[Array, "B _"]:
    """Encode each of a discrete leaf's elements, and join the results."""
    elements, meanings = leaf.one_hot_columns
    return (values[:, elements] == meanings[None].astype(np.int32)).astype(jnp.float32)
