"""A model whose inputs and outputs are the env's own observations and actions."""

import numpy as np

from podrace.config.images import Image
from podrace.core.spaces import Leaf, Space
from podrace.export.graph import USUAL_OPSET, Graph, Rows
from podrace.export.head import Actions, action_head, within_bounds
from podrace.export.torso import hidden_units
from podrace.nets.model import ActorParams, ModelSpec
from podrace.nets.observations import pixel_range


def plain_graph(blueprint: ModelSpec, acting: ActorParams) -> Graph:
    graph, spec, reader = Graph(USUAL_OPSET), blueprint.spec, blueprint.reader
    obs = {}
    for leaf, name in _names("obs", spec.observation).items():
        given = graph.input(name, leaf.dtype, leaf.shape)
        if leaf.size:
            converts = leaf.kind == "box" and leaf.dtype != np.float32
            obs[leaf.name] = given.cast(np.float32) if converts else given
    obs |= {image.leaf.name: _pixels(image, obs[image.leaf.name]) for image in reader.images}
    mask = state = None
    if spec.masked:
        mask = graph.input("action_mask", bool, (sum(spec.choices),)).cast(np.float32)
    if blueprint.network.memory:
        state = graph.input("state", np.float32, (blueprint.network.state_size,))

    hidden, state = hidden_units(acting, reader, obs, state)
    likeliest, sampled = action_head(acting.actor, hidden, mask)
    for prefix, actions in (("action", likeliest), ("sampled_action", sampled)):
        decoded = _decode(spec.action, actions)
        for leaf, name in _names(prefix, spec.action).items():
            graph.output(name, leaf.dtype, decoded[leaf].reshape(*leaf.shape).cast(leaf.dtype))
    if state is not None:
        graph.output("next_state", np.float32, state)
    return graph


def _names(prefix: str, space: Space) -> dict[Leaf, str]:
    """Name each leaf by its path. Keys with dots in them could give two leaves one name."""
    names: dict[Leaf, str] = {}
    for leaf in space:
        name = ".".join(map(str, (prefix, *leaf.path))).encode(errors="backslashreplace").decode()
        while name in names.values():
            name += "_"
        names[leaf] = name
    return names


def _pixels(image: Image, stored: Rows) -> Rows:
    height, width, channels = image.shape
    planes = stored.transpose(*image.axes[2:], *image.axes[:2]).reshape(channels, height, width)
    return planes * (1 / pixel_range(image.leaf))


def _decode(space: Space, actions: Actions) -> dict[Leaf, Rows]:
    decoded = {}
    if actions.choices is not None:
        leaves = [leaf for leaf in space if leaf.kind != "box"]
        for leaf, part in zip(
            leaves, actions.choices.split([it.size for it in leaves]), strict=True
        ):
            decoded[leaf] = part + leaf.low.ravel().astype(np.int64) if leaf.low.any() else part
    if actions.values is not None:
        leaves = [leaf for leaf in space if leaf.kind == "box"]
        for leaf, part in zip(
            leaves, actions.values.split([it.size for it in leaves]), strict=True
        ):
            decoded[leaf] = within_bounds(leaf, part, np.promote_types(leaf.dtype, np.float32))
    return decoded
