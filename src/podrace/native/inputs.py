"""Hands a batch of observations to a network's kernels. `ObsPreprocessor` is the reference."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from podrace.config.critic_only import actor_spec
from podrace.config.images import ImageSpec, find_images, pixel_range
from podrace.config.policy_state import stacked_leaves
from podrace.config.schema import OBSERVATION_CLIP, NetworkConfig
from podrace.core.frame_stack import FrameStack
from podrace.core.spaces import Array, Leaf, RoleSpec
from podrace.native import structs
from podrace.native.structs import address


class Inputs:
    """One network's vector of features, and then each of its images."""

    def __init__(self, spec: RoleSpec, network: NetworkConfig, *, for_actor: bool) -> None:
        images = find_images(spec, network)
        visible = (
            actor_spec(spec, network) if for_actor and network.critic_only else spec
        ).observation
        flat = [
            leaf
            for leaf in spec.observation
            if leaf.size and all(leaf is not image.leaf for image in images)
        ]
        self.images = [image for image in images if image.leaf in visible.leaves]
        self._boxes = [leaf for leaf in flat if leaf.kind == "box" and leaf in visible.leaves]
        self._choices = [leaf for leaf in flat if leaf.kind != "box" and leaf in visible.leaves]
        all_boxes = [leaf for leaf in flat if leaf.kind == "box"]
        is_visible = [leaf in self._boxes for leaf in all_boxes]
        self._scaled = np.flatnonzero(np.repeat(is_visible, [leaf.size for leaf in all_boxes]))
        self._frames = network.frame_stack
        kept = stacked_leaves(network, spec)
        self.frame_stack = FrameStack(kept, self._frames) if kept else None
        self._frame_width = sum(leaf.width for leaf in self._boxes + self._choices)
        self.width = self._frames * self._frame_width
        self._is_one_box = len(self._boxes) == 1 and self.width == self._boxes[0].size

        self._scaling = np.zeros((2, self._frames, self._frame_width), np.float32)
        self._scaling[1] = 1
        self._image_tables = [_image_tables(image) for image in self.images]
        self._bound: list[Array] = []
        vector = structs.new(
            "Input",
            shift=address(self._scaling[0]),
            scale=address(self._scaling[1]),
            limit=OBSERVATION_CLIP[network.style] if network.normalize_observations else np.inf,
            features=self.width,
            stride=self.width,
        )
        pictures = [
            structs.new(
                "Input",
                order=address(order),
                scale=address(scale),
                features=image.leaf.size,
                stride=image.leaf.size,
                is_bytes=image.leaf.storage.itemsize == 1,
            )
            for image, (order, scale) in zip(self.images, self._image_tables, strict=True)
        ]
        self.structs = structs.array_of("Input", [vector, *pictures])

    def set_scaling(self, scaling: Array | None) -> None:
        """`scaling` comes from `RunningMoments.scaling`."""
        if scaling is not None:
            self._scaling[:, :, : len(self._scaled)] = scaling[:, None, self._scaled]

    def bind(self, obs: Mapping[str, Array]) -> None:
        """Point the kernels at these observations, and keep them until the next call."""
        images = [
            np.ascontiguousarray(obs[image.leaf.name], image.leaf.storage) for image in self.images
        ]
        self._bound = [self._vector(obs), *images]
        for struct, values in zip(self.structs, self._bound, strict=True):
            struct.data = address(values)

    def release(self) -> None:
        self._bound = []

    def _vector(self, obs: Mapping[str, Array]) -> Array:
        if self._is_one_box:
            return np.ascontiguousarray(obs[self._boxes[0].name], np.float32)
        frames = self.frame_stack.unstack(obs) if self.frame_stack else [obs] * self._frames
        columns = [
            _features(leaf, frame[leaf.name])
            for frame in frames
            for leaf in self._boxes + self._choices
        ]
        if not columns:
            return np.zeros(0, np.float32)
        rows = np.empty((len(columns[0]), sum(part.shape[1] for part in columns)), np.float32)
        return np.concatenate(columns, axis=1, out=rows)  # By itself, it may order by columns.


def _features(leaf: Leaf, values: Any) -> Array:
    flat = values.reshape(len(values), leaf.size)
    if leaf.kind in ("box", "multi_binary"):
        return flat
    elements, meanings = leaf.one_hot_columns
    return flat[:, elements] == meanings


def _image_tables(image: ImageSpec) -> tuple[Array, Array]:
    """Return the stored element of each feature, with channels last, and the pixels' factor."""
    elements = np.arange(image.leaf.size, dtype=np.int32).reshape(image.leaf.shape)
    scale = np.array([1 / pixel_range(image.leaf)], np.float32)
    return elements.transpose(image.axes).flatten(), scale
