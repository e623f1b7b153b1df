"""Attention over sets whose members come and go: a team, or the entities that an agent sees."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from podrace.nets.layers import MLP, Dense, Initializer, layer_norm

HEADS = 4
ENTITY_WIDTH = 128
PADDING_BELOW = 0.01
"""An entity whose squared norm is smaller is not there."""


class Attention(eqx.Module):
    """One residual block of self-attention, and then the mean over the members present."""

    mix: Dense
    out: Dense
    heads: int = eqx.field(static=True)
    scale: float = eqx.field(static=True)

    def __init__(self, width: int, start: Initializer) -> None:
        self.mix, self.out = (start.dense(width, n * width, 0.5, 0.125**0.5) for n in (3, 1))
        self.heads = math.gcd(width, HEADS)
        self.scale = (width if start.style == "mlagents" else width // self.heads) ** -0.5

    def __call__(
        self, members: Float[Array, "B N H"], present: Bool[Array, "B N"]
    ) -> Float[Array, "B H"]:
        rows, count, width = members.shape
        flat = layer_norm(members.reshape(-1, width))
        mixed = self.mix(flat).reshape(rows, count, 3, self.heads, -1)
        query, key, value = jnp.unstack(mixed, axis=2)
        logits = jnp.einsum("bqhd,bkhd->bhqk", query, key) * self.scale
        weights = jax.nn.softmax(jnp.where(present[:, None, None], logits, -1e9))
        heard = jnp.einsum("bhqk,bkhd->bqhd", weights, value).reshape(-1, width)
        mixed = layer_norm(flat + self.out(heard)).reshape(members.shape)
        share = present / jnp.maximum(present.sum(1, keepdims=True), 1)
        return (mixed * share[..., None]).sum(1)


class EntityEncoder(eqx.Module):
    """Each entity is embedded beside what else the agent observes, and all are attended to."""

    observer: MLP | None
    embeddings: tuple[MLP, ...]
    attention: Attention

    def __init__(self, others: int, features: Sequence[int], start: Initializer) -> None:
        """`others` is the width of the rest of the observation, and `features` each set's."""
        self.observer = MLP((others, ENTITY_WIDTH), "silu", start) if others else None
        prefix = ENTITY_WIDTH * bool(others)
        self.embeddings = tuple(MLP((prefix + n, ENTITY_WIDTH), "silu", start) for n in features)
        self.attention = Attention(ENTITY_WIDTH, start)

    def __call__(
        self, others: Float[Array, "B F"], sets: Sequence[Float[Array, "B N _"]]
    ) -> Float[Array, "B H"]:
        own = others if self.observer is None else self.observer(others)
        members = []
        for embedding, entities in zip(self.embeddings, sets, strict=True):
            beside = jnp.repeat(own, entities.shape[1], axis=0)
            flat = jnp.concatenate([beside, jax.lax.collapse(entities, 0, 2)], axis=1)
            members.append(embedding(flat).reshape(*entities.shape[:2], -1))
        present = [(entities**2).sum(2) >= PADDING_BELOW for entities in sets]
        return self.attention(jnp.concatenate(members, 1), jnp.concatenate(present, 1))
