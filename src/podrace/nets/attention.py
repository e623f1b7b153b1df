"""Attention over a set of varying size: a team, or the entities that an agent sees."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from podrace.nets.layers import MLP, Dense, Initializer, layer_norm
from podrace.nets.operators import standard_operator

ENTITY_WIDTH = 128
MASKED_LOGIT = -1e9
_HEADS = 4
_PADDING_THRESHOLD = 0.01
"""An entity whose squared norm is below this is padding."""


@standard_operator
def masked_softmax(logits: Array, mask: Array) -> Array:
    """Softmax over the last axis. Entries where `mask` is false get no weight."""
    return jax.nn.softmax(jnp.where(mask, logits, MASKED_LOGIT))


class Attention(eqx.Module):
    """One residual block of self-attention, followed by the mean over the members present."""

    mix: Dense
    """Computes the queries, keys and values."""
    out: Dense
    heads: int = eqx.field(static=True)
    scale: float = eqx.field(static=True)

    def __init__(self, width: int, initializer: Initializer) -> None:
        self.mix = initializer.dense(width, 3 * width, 0.5, mlagents=0.125**0.5)
        self.out = initializer.dense(width, width, 0.5, mlagents=0.125**0.5)
        self.heads = math.gcd(width, _HEADS)
        self.scale = (width if initializer.style == "mlagents" else width // self.heads) ** -0.5

    def __call__(
        self, members: Float[Array, "B N H"], present: Bool[Array, "B N"]
    ) -> Float[Array, "B H"]:
        rows, count, width = members.shape
        flat = layer_norm(members.reshape(-1, width))
        projected = self.mix(flat).reshape(rows, count, 3, self.heads, -1)
        query, key, value = jnp.unstack(projected, axis=2)
        logits = jnp.einsum("bqhd,bkhd->bhqk", query, key) * self.scale
        weights = masked_softmax(logits, present[:, None, None])
        attended = jnp.einsum("bhqk,bkhd->bqhd", weights, value).reshape(-1, width)
        outputs = layer_norm(flat + self.out(attended)).reshape(members.shape)
        share = present / jnp.maximum(present.sum(1, keepdims=True), 1)
        return (outputs * share[..., None]).sum(1)


class EntityEncoder(eqx.Module):
    """Encodes sets of entities as one row of features, as ML-Agents does.

    Each entity is embedded together with the rest of the observation. Attention then runs over the
    entities of all the sets.
    """

    observer: MLP | None
    """Embeds the rest of the observation, if there is any."""
    embeddings: tuple[MLP, ...]
    """One for each set."""
    attention: Attention
    set_sizes: tuple[int, ...] = eqx.field(static=True)
    """The most entities that each set can hold."""

    def __init__(
        self, context_width: int, set_shapes: Sequence[tuple[int, ...]], initializer: Initializer
    ) -> None:
        """`context_width` is the width of the rest of the observation."""
        if context_width:
            self.observer = MLP((context_width, ENTITY_WIDTH), "silu", initializer)
            context_width = ENTITY_WIDTH
        else:
            self.observer = None
        self.embeddings = tuple(
            MLP((context_width + features, ENTITY_WIDTH), "silu", initializer)
            for _, features in set_shapes
        )
        self.attention = Attention(ENTITY_WIDTH, initializer)
        self.set_sizes = tuple(size for size, _ in set_shapes)

    def __call__(
        self, context: Float[Array, "B F"], sets: Sequence[Float[Array, "B N _"]]
    ) -> Float[Array, "B H"]:
        if self.observer is not None:
            context = self.observer(context)
        members = []
        for embedding, entities in zip(self.embeddings, sets, strict=True):
            rows, count, _ = entities.shape
            repeated = jnp.repeat(context, count, axis=0)
            flat = jnp.concatenate([repeated, jax.lax.collapse(entities, 0, 2)], axis=1)
            members.append(embedding(flat).reshape(rows, count, -1))
        present = [(entities**2).sum(2) >= _PADDING_THRESHOLD for entities in sets]
        return self.attention(jnp.concatenate(members, 1), jnp.concatenate(present, 1))
