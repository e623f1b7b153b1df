"""A saved role as the bytes of an ONNX file."""

from typing import Any

from podrace.config.stored import stored_network
from podrace.export.plain import plain_graph
from podrace.nets.model import ModelSpec
from podrace.runs.checkpoints import SavedRole
from podrace.unity.export import unity_graph


def to_onnx(saved: SavedRole, *, unity: bool, network: Any = None) -> bytes:
    """Return a model that acts as the role's Policy does. A built-in network runs no JAX program.

    `network` is as in `podrace.load`.
    """
    blueprint = ModelSpec("", saved.spec, stored_network(saved.network, network), 0)
    acting = blueprint.acting.with_arrays(saved.state.weights)
    return (unity_graph if unity else plain_graph)(blueprint, acting).to_bytes()
