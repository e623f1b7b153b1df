"""Exports a policy as the ONNX model that Unity's ML-Agents package reads (model version 3)."""

import numpy as np

from podrace.config.images import ImageSpec, pixel_range
from podrace.config.policy_state import state_size
from podrace.core.errors import InputError
from podrace.core.spaces import Leaf, Space
from podrace.export.actor import Actions, add_actor, scale_to_bounds
from podrace.export.graph import UNITY_OPSET, Graph
from podrace.export.tensor import Tensor, concatenate
from podrace.nets.model import ActorParams, ModelSpec
from podrace.nets.observations import ObsPreprocessor

_MODEL_VERSION = 3


def unity_graph(model: ModelSpec, params: ActorParams) -> Graph:
    """Build the model that docs/export.md describes under "For Unity"."""
    graph = Graph(UNITY_OPSET)
    spec = model.spec
    memory_size = state_size(model.network, spec)
    _check_actions(spec.action)
    obs = _sensor_inputs(graph, model.reader.actor)
    mask = state = None
    if spec.choices:
        mask = Tensor.input(graph, "action_masks", np.float32, (sum(spec.choices),))
    if memory_size:
        state = Tensor.input(graph, "recurrent_in", np.float32, (1, memory_size)).flatten()

    outputs = add_actor(params, model.reader, obs, mask, state)

    graph.add_constant_output("version_number", [_MODEL_VERSION])
    graph.add_constant_output("memory_size", [memory_size])
    if outputs.continuous is not None:
        scaled = _scale_continuous(spec.action, outputs.continuous)
        scaled.sampled.output("continuous_actions", np.float32)
        graph.add_constant_output("continuous_action_output_shape", [spec.continuous])
        scaled.most_likely.output("deterministic_continuous_actions", np.float32)
    if outputs.discrete is not None:
        outputs.discrete.sampled.output("discrete_actions", np.int64)
        graph.add_constant_output("discrete_action_output_shape", [spec.choices])
        outputs.discrete.most_likely.output("deterministic_discrete_actions", np.int64)
    if outputs.next_state is not None:
        outputs.next_state.reshape(1, memory_size).output("recurrent_out", np.float32)
    return graph


def _sensor_inputs(graph: Graph, preprocessor: ObsPreprocessor) -> dict[str, Tensor]:
    """Declare an input for each sensor, and return the observations in the env's own form.

    Unity gives only floats. An image has its channels first, and pixels from 0 to 1.
    """
    images = {image.leaf: image._replace(frames=1) for image in preprocessor.images}
    obs = {}
    for index, leaf in enumerate(preprocessor.spec.observation):
        image = images.get(leaf)
        sensor = Tensor.input(graph, f"obs_{index}", np.float32, _sensor_shape(leaf, image))
        if not leaf.size:
            continue
        if leaf.offset is not None:
            sensor -= leaf.offset.astype(np.float32).reshape(sensor.shape)
        if (image or leaf.form == "image") and pixel_range(leaf) != 1:
            sensor *= pixel_range(leaf)
        obs[leaf.name] = _to_leaf_layout(image, sensor) if image else sensor.reshape(*leaf.shape)
    return obs


def _sensor_shape(leaf: Leaf, image: ImageSpec | None) -> tuple[int, ...]:
    if leaf.kind != "box":
        raise _does_not_fit("observation", leaf, "a sensor gives floats, not choices")
    if image:
        height, width, channels = image.shape
        return channels, height, width
    if len(leaf.shape) > 2 and leaf.form != "image":
        raise _does_not_fit(
            "observation", leaf, "only an image has three axes, and this is not one"
        )
    return leaf.shape or (1,)


def _to_leaf_layout(image: ImageSpec, sensor: Tensor) -> Tensor:
    """View a channels-first image with its axes as the observation's space has them."""
    height_axis, width_axis, *channel_axes = image.axes
    order = [*channel_axes, height_axis, width_axis]
    planes = sensor.reshape(*(image.leaf.shape[axis] for axis in order))
    return planes.transpose(*np.argsort(order).tolist())


def _check_actions(space: Space) -> None:
    for leaf in space:
        if leaf.kind == "box" and leaf.dtype.kind != "f":
            raise _does_not_fit("action", leaf, f"a continuous action is a float, not {leaf.dtype}")
        if leaf.kind != "box" and leaf.low.any():
            raise _does_not_fit("action", leaf, f"choices count from 0, not from {leaf.low}")


def _does_not_fit(what: str, leaf: Leaf, rule: str) -> InputError:
    return InputError(
        f"The {what} {leaf} does not fit Unity, where {rule}. Export it without --unity."
    )


def _scale_continuous(space: Space, actions: Actions) -> Actions:
    """Scale each Box's actions to its bounds, and join them again."""
    boxes = [leaf for leaf in space if leaf.kind == "box"]
    parts = actions.by_leaf(boxes, lambda leaf, values: scale_to_bounds(leaf, values, np.float32))
    return Actions(
        most_likely=concatenate([part.most_likely for part in parts.values()]),
        sampled=concatenate([part.sampled for part in parts.values()]),
    )
