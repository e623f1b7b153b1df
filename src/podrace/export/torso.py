"""From a graph's observations to the hidden units that its head reads."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from podrace.core.spaces import Leaf
from podrace.export.graph import Rows, join
from podrace.export.layers import encode_entities, encode_image, hypernetwork, mlp, remember
from podrace.export.translation import translate
from podrace.nets.model import ActorParams
from podrace.nets.observations import ObsPreprocessor
from podrace.nets.torsos import CustomTorso, Torso


def hidden_units(
    acting: ActorParams, reader: ObsPreprocessor, obs: Mapping[str, Rows], state: Rows | None
) -> tuple[Rows, Rows | None]:
    """Return them, and the memory's next state if there is a memory.

    `obs` has each leaf that is not empty. A Box is float32, and any other is of whole numbers. An
    image is already as its encoder reads it: scaled, with its channels first.
    """
    actor, vector = acting.actor, _vector(acting, reader, obs)
    if isinstance(actor.torso, CustomTorso):
        hidden = _custom(actor.torso, reader, vector, obs)
    else:
        hidden = _built_in(actor.torso, vector, obs)
    if actor.memory is None or state is None:
        return hidden, None
    return remember(actor.memory, hidden, state)


def _vector(acting: ActorParams, reader: ObsPreprocessor, obs: Mapping[str, Rows]) -> Rows | None:
    parts = [obs[leaf.name].flatten() for leaf in reader.boxes]
    if parts and (scaling := acting.scaling()) is not None:
        parts = [((join(parts) - scaling[0]) * scaling[1]).clip(-reader.clip, reader.clip)]
    parts += [_one_hot(leaf, obs[leaf.name].flatten()) for leaf in reader.others]
    return join(parts) if parts else None


def _one_hot(leaf: Leaf, values: Rows) -> Rows:
    if leaf.kind == "multi_binary":
        return values.cast(np.float32)
    spread = values.cast(np.int64).take(np.repeat(np.arange(leaf.size), leaf.choices))
    ranges = zip(leaf.low.ravel().tolist(), leaf.choices, strict=True)
    meanings = np.concatenate([np.arange(low, low + n, dtype=np.int64) for low, n in ranges])
    return spread.op("Equal", meanings).cast(np.float32)


def _built_in(torso: Torso, vector: Rows | None, obs: Mapping[str, Rows]) -> Rows:
    reader = torso.reader
    images = zip(torso.encoders, reader.images, strict=True)
    encoded = {image.leaf: encode_image(encoder, obs[image.leaf.name]) for encoder, image in images}
    parts = [*([vector] if vector else []), *encoded.values()]
    if torso.entities is not None:
        sets = [obs[leaf.name] for leaf in reader.sets]
        parts.append(encode_entities(torso.entities, join(parts) if parts else None, sets))
    hidden = mlp(torso.mlp, join(parts))
    if torso.hyper is None:
        return hidden
    goal = list(_columns(reader, vector, goals_only=True).values())
    goal += [part for leaf, part in encoded.items() if leaf.goal]
    return hypernetwork(torso.hyper, hidden, join(goal))


def _columns(
    reader: ObsPreprocessor, vector: Rows | None, *, goals_only: bool = False
) -> dict[Leaf, Rows]:
    """Return each leaf's part of the vector."""
    leaves = reader.boxes + reader.others
    edges = pairwise(np.cumsum([0, *(leaf.width for leaf in leaves)]).tolist())
    return {
        leaf: vector.slice(*edge)
        for leaf, edge in zip(leaves, edges, strict=True)
        if vector and (leaf.goal or not goals_only)
    }


def _custom(
    torso: CustomTorso, reader: ObsPreprocessor, vector: Rows | None, obs: Mapping[str, Rows]
) -> Rows:
    space, parts = reader.spec.observation, dict(obs)
    for leaf, part in _columns(reader, vector).items():
        one_hot = leaf.kind in ("discrete", "multi_discrete")
        parts[leaf.name] = part if one_hot else part.reshape(*leaf.shape)
    empty = {leaf.name: np.zeros(leaf.shape, np.float32) for leaf in space if not leaf.size}
    module = torso.module(torso.weights)
    return translate(lambda given: module(space.nest(given | empty)), parts)
