"""A model as Unity's ML-Agents package reads one: its version 3."""

import numpy as np

from podrace.core.errors import InputError
from podrace.core.spaces import Leaf, Space
from podrace.export.graph import UNITY_OPSET, Graph, Rows, join
from podrace.export.head import action_head, within_bounds
from podrace.export.torso import hidden_units
from podrace.nets.model import ActorParams, ModelSpec
from podrace.nets.observations import ObsPreprocessor, pixel_range

_VERSION = 3


def unity_graph(blueprint: ModelSpec, acting: ActorParams) -> Graph:
    graph, spec, memory = Graph(UNITY_OPSET), blueprint.spec, blueprint.network.state_size
    _check_actions(spec.action)
    obs = _sensors(graph, blueprint.reader)
    mask = graph.input("action_masks", np.float32, (sum(spec.choices),)) if spec.choices else None
    state = graph.input("recurrent_in", np.float32, (1, memory)).flatten() if memory else None

    hidden, state = hidden_units(acting, blueprint.reader, obs, state)
    likeliest, sampled = action_head(acting.actor, hidden, mask)
    graph.output("version_number", np.float32, [_VERSION])
    graph.output("memory_size", np.float32, [memory])
    if likeliest.values is not None and sampled.values is not None:
        graph.output("continuous_actions", np.float32, _scaled(spec.action, sampled.values))
        graph.output("continuous_action_output_shape", np.float32, [spec.continuous])
        scaled = _scaled(spec.action, likeliest.values)
        graph.output("deterministic_continuous_actions", np.float32, scaled)
    if spec.choices:
        graph.output("discrete_actions", np.int64, sampled.choices)
        graph.output("discrete_action_output_shape", np.float32, [spec.choices])
        graph.output("deterministic_discrete_actions", np.int64, likeliest.choices)
    if state is not None:
        graph.output("recurrent_out", np.float32, state.reshape(1, memory))
    return graph


def _sensors(graph: Graph, reader: ObsPreprocessor) -> dict[str, Rows]:
    """Unity gives floats, and an image with its channels first and its pixels from 0 to 1."""
    images, obs = {image.leaf: image.shape for image in reader.images}, {}
    for index, leaf in enumerate(reader.spec.observation):
        if leaf.kind != "box":
            raise _unfit("observation", leaf, "a sensor gives floats, not choices")
        shape = leaf.shape or (1,)
        if leaf in images:
            shape = images[leaf][2], *images[leaf][:2]
        elif len(shape) > 2 and leaf.form != "image":
            raise _unfit("observation", leaf, "only an image has three axes, and this is not one")
        given = graph.input(f"obs_{index}", np.float32, shape)
        if leaf.size:
            flattened = leaf.form == "image" and leaf not in images
            obs[leaf.name] = given * pixel_range(leaf) if flattened else given
    return obs


def _check_actions(space: Space) -> None:
    for leaf in space:
        if leaf.kind == "box" and leaf.dtype.kind != "f":
            raise _unfit("action", leaf, f"a continuous action is a float, not {leaf.dtype}")
        if leaf.kind != "box" and leaf.low.any():
            raise _unfit("action", leaf, f"choices count from 0, not from {leaf.low}")


def _unfit(what: str, leaf: Leaf, rule: str) -> InputError:
    return InputError(
        f"The {what} {leaf} does not fit Unity, where {rule}. Export it without --unity."
    )


def _scaled(space: Space, values: Rows) -> Rows:
    boxes = [leaf for leaf in space if leaf.kind == "box"]
    parts = zip(boxes, values.split([leaf.size for leaf in boxes]), strict=True)
    return join([within_bounds(leaf, part, np.float32) for leaf, part in parts])
