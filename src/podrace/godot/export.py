"""Exports a policy as the ONNX model that the Godot RL Agents plugin reads."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Array

from podrace.config.policy_state import state_size
from podrace.core.errors import InputError
from podrace.core.spaces import Leaf, RoleSpec
from podrace.export.actor import add_actor
from podrace.export.graph import DEFAULT_OPSET, Graph
from podrace.export.tensor import Tensor, concatenate
from podrace.export.translation import translate
from podrace.nets.model import ActorParams, ModelSpec
from podrace.nets.networks import Actor

_STATE_INPUT, _OUTPUT, _STATE_OUTPUT = "state_ins", "output", "state_outs"


def godot_graph(model: ModelSpec, params: ActorParams) -> Graph:
    """Build the model that docs/godot.md describes under "Export"."""
    _check_policy(model)
    graph = Graph(DEFAULT_OPSET)
    obs = _observation_inputs(graph, model)
    graph.add_input(_STATE_INPUT, np.float32, ())

    head_output = add_actor(params, model.reader, obs, mask=None, state=None).head_output

    blocks = list(_output_blocks(model.spec, params.actor, head_output))
    concatenate(blocks).output(_OUTPUT, np.float32)
    graph.add_output(_STATE_OUTPUT, np.float32, ("batch",), _STATE_INPUT)
    return graph


def _observation_inputs(graph: Graph, model: ModelSpec) -> dict[str, Tensor]:
    """The plugin feeds every key as flat floats, even one that only the critic reads."""
    actor_leaves = {leaf.name for leaf in model.reader.actor.spec.observation if leaf.size}
    obs = {}
    for leaf in model.spec.observation:
        values = Tensor.input(graph, _input_name(leaf), np.float32, (leaf.size,))
        if leaf.name not in actor_leaves:
            continue
        if leaf.offset is not None:
            values -= leaf.offset.astype(np.float32).ravel()
        if leaf.kind in ("discrete", "multi_discrete"):
            values = values.cast(np.int64)
        obs[leaf.name] = values.reshape(*leaf.shape)
    return obs


def _input_name(leaf: Leaf) -> str:
    name, *deeper = leaf.path or ("obs",)
    if deeper or not isinstance(name, str):
        raise _does_not_fit(f"The observation {leaf}", "an observation is one flat Dictionary")
    if name in ("", _STATE_INPUT, _OUTPUT, _STATE_OUTPUT):
        raise _does_not_fit(f"The observation {leaf}", f"no input can be named {name!r}")
    return name


def _output_blocks(spec: RoleSpec, actor: Actor, head_output: Tensor) -> Iterator[Tensor]:
    """Yield the parts of `output`, in the order of the action's keys.

    If any action is discrete, the plugin expects log deviations after each block of means.
    """

    def means_and_log_stds(output: Array) -> tuple[Array, Array]:
        distribution = actor.policy_head.distribution(output, actor.log_std, None)
        means = distribution.continuous_mode()
        return means, 0 * means + distribution.log_std  # This gives each row its own copy.

    if spec.choices:
        logits = translate(lambda output: actor.policy_head.logits(output, None), head_output)
    if spec.continuous:
        means, log_stds = translate(means_and_log_stds, head_output)
    next_logit = next_mean = 0
    for leaf in spec.action:
        if leaf.kind == "box":
            start, next_mean = next_mean, next_mean + leaf.size
            yield means.slice(start, next_mean)
            if spec.choices:
                yield log_stds.slice(start, next_mean)
        else:
            start, next_logit = next_logit, next_logit + sum(leaf.choices)
            yield logits.slice(start, next_logit)


def _check_policy(model: ModelSpec) -> None:
    if state_size(model.network, model.spec):
        raise _does_not_fit(
            "A policy with network.memory or frame_stack", "no state is kept between steps"
        )
    if model.spec.masked:
        raise _does_not_fit("A policy with action masks", "no mask is given to the model")
    for leaf in model.spec.action:
        if leaf.kind != "box":
            if leaf.low.any():
                raise _does_not_fit(f"The action {leaf}", "choices count from 0")
        elif leaf.dtype.kind != "f" or (leaf.low != -1).any() or (leaf.high != 1).any():
            raise _does_not_fit(f"The action {leaf}", "a continuous action is a float from -1 to 1")


def _does_not_fit(what: str, rule: str) -> InputError:
    return InputError(
        f"{what} does not fit Godot's plugin, where {rule}. Export it without --godot."
    )
