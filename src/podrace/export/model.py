"""Turns a saved role into the bytes of an ONNX file."""

from collections.abc import Callable
from typing import Any

from podrace.config import targets
from podrace.config.stored import stored_network
from podrace.core.environ import gpu_memory_on_demand
from podrace.export.graph import Graph
from podrace.export.plain import plain_graph
from podrace.nets.model import ActorParams, ModelSpec
from podrace.runs.checkpoints import SavedRole

GraphBuilder = Callable[[ModelSpec, ActorParams], Graph]
"""Lays out a model's inputs and outputs for one kind of runtime, as `plain_graph` does."""


def to_onnx(
    saved: SavedRole, *, unity: bool = False, godot: bool = False, network: Any = None
) -> bytes:
    """Return a model that acts as the role's Policy does. `network` is as in `podrace.load`.

    A built-in network is only traced: nothing is compiled, and nothing runs on a device.
    """
    entry_point = (targets.UNITY if unity else targets.GODOT).onnx_graph if unity or godot else None
    build_graph: GraphBuilder = entry_point.load() if entry_point else plain_graph
    model = ModelSpec("", saved.spec, stored_network(saved.network, network), seed=0).in_float32()
    params = model.acting.with_arrays(saved.state.weights)
    with gpu_memory_on_demand():  # Tracing a large set of entities starts JAX's devices.
        return build_graph(model, params).to_bytes()
