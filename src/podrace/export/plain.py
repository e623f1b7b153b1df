"""The ordinary ONNX model, whose inputs and outputs are the env's own observations and actions."""

import numpy as np

from podrace.config.policy_state import state_size
from podrace.core.spaces import Leaf, Space
from podrace.export.actor import Actions, add_actor, scale_to_bounds
from podrace.export.graph import DEFAULT_OPSET, Graph
from podrace.export.tensor import Tensor
from podrace.nets.model import ActorParams, ModelSpec


def plain_graph(model: ModelSpec, params: ActorParams) -> Graph:
    """Build the model that docs/export.md describes under "Running a model"."""
    graph = Graph(DEFAULT_OPSET)
    spec = model.reader.actor.spec
    obs = _observation_inputs(graph, spec.observation, model.network.frame_stack > 1)
    mask = state = None
    if spec.masked:
        mask = Tensor.input(graph, "action_mask", bool, (sum(spec.choices),)).cast(np.float32)
    if size := state_size(model.network, model.spec):
        state = Tensor.input(graph, "state", np.float32, (size,))

    outputs = add_actor(params, model.reader, obs, mask, state)

    actions = _decode_discrete(spec.action, outputs.discrete)
    actions |= _decode_continuous(spec.action, outputs.continuous)
    for leaf, name in _tensor_names("action", spec.action).items():
        _add_action_output(name, leaf, actions[leaf].most_likely)
    for leaf, name in _tensor_names("sampled_action", spec.action).items():
        _add_action_output(name, leaf, actions[leaf].sampled)
    if outputs.next_state is not None:
        outputs.next_state.output("next_state", np.float32)
    return graph


def _observation_inputs(graph: Graph, space: Space, is_stacked: bool) -> dict[str, Tensor]:
    obs = {}
    for leaf, name in _tensor_names("obs", space).items():
        values = Tensor.input(graph, name, leaf.dtype, leaf.shape)
        if leaf.offset is not None:
            obs[leaf.name] = (values.cast(np.float64) - leaf.offset).cast(np.float32)
        elif leaf.size:
            is_numeric = leaf.kind in ("box", "multi_binary") or is_stacked
            needs_cast = is_numeric and leaf.dtype != np.float32
            obs[leaf.name] = values.cast(np.float32) if needs_cast else values
    return obs


def _add_action_output(name: str, leaf: Leaf, values: Tensor) -> None:
    values.cast(leaf.dtype).reshape(*leaf.shape).output(name, leaf.dtype)


def _tensor_names(prefix: str, space: Space) -> dict[Leaf, str]:
    """Name each leaf by its path. Keys with dots may collide, so a repeated name gets a suffix."""
    names: dict[Leaf, str] = {}
    for leaf in space:
        name = ".".join(map(str, (prefix, *leaf.path))).encode(errors="backslashreplace").decode()
        while name in names.values():
            name += "_"
        names[leaf] = name
    return names


def _decode_discrete(space: Space, actions: Actions | None) -> dict[Leaf, Actions]:
    if actions is None:
        return {}

    def shift(leaf: Leaf, indices: Tensor) -> Tensor:
        return indices + leaf.low.ravel().astype(np.int64) if leaf.low.any() else indices

    return actions.by_leaf([leaf for leaf in space if leaf.kind != "box"], shift)


def _decode_continuous(space: Space, actions: Actions | None) -> dict[Leaf, Actions]:
    if actions is None:
        return {}

    def scale(leaf: Leaf, values: Tensor) -> Tensor:
        return scale_to_bounds(leaf, values, np.promote_types(leaf.dtype, np.float32))

    return actions.by_leaf([leaf for leaf in space if leaf.kind == "box"], scale)
