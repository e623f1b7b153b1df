"""Adds an actor to a graph: from observations to its most likely actions and to sampled ones."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from podrace.core.actions import centre_and_scale
from podrace.core.spaces import MEMORY, Leaf
from podrace.export.graph import element_type
from podrace.export.tensor import Tensor, concatenate
from podrace.export.translation import translate
from podrace.nets.model import ActorParams
from podrace.nets.networks import Actor
from podrace.nets.observations import ObsPreprocessor

_ILLEGAL_LOGIT = -1e30


class Actions(NamedTuple):
    """Actions of one kind, discrete or continuous, with a column for each dimension."""

    most_likely: Tensor
    sampled: Tensor

    def by_leaf(
        self, leaves: Sequence[Leaf], decode: Callable[[Leaf, Tensor], Tensor]
    ) -> dict[Leaf, "Actions"]:
        """Split the columns among the action space's `leaves`, and decode each leaf's part."""
        sizes = [leaf.size for leaf in leaves]
        parts = zip(leaves, self.most_likely.split(sizes), self.sampled.split(sizes), strict=True)
        return {
            leaf: Actions(decode(leaf, most_likely), decode(leaf, sampled))
            for leaf, most_likely, sampled in parts
        }


class ActorOutputs(NamedTuple):
    """The tensors that an actor computes. Those that do not apply to the role are None."""

    discrete: Actions | None
    """Indices from 0, as int64."""
    continuous: Actions | None
    """Floats whose bounds are at -1 and 1. They are not yet clipped."""
    next_state: Tensor | None
    head_output: Tensor
    """That of the last layer, which the actor's `policy_head` interprets."""


def add_actor(
    params: ActorParams,
    preprocessor: ObsPreprocessor,
    obs: Mapping[str, Tensor],
    mask: Tensor | None,
    state: Tensor | None,
) -> ActorOutputs:
    """Translate the actor's own code into the graph of its inputs.

    `obs` has each of the actor's leaves that is not empty, by name and in the leaf's own shape.
    Discrete and MultiDiscrete leaves hold integers, and all others float32. `mask` is 1.0 for legal
    choices.
    """
    actor = params.actor
    spec = preprocessor.actor.spec
    empty = {leaf.name: np.zeros((1, *leaf.shape)) for leaf in spec.observation if not leaf.size}

    def forward(obs: dict[str, Any], state: Array | None) -> tuple[Array, Array | None]:
        obs = obs | empty | {MEMORY: state}
        features = preprocessor.encode_for_actor(obs, params.scaling())
        hidden, next_state = actor.step(features, state)
        if preprocessor.frame_stack:
            next_state = preprocessor.frame_stack.next_state(obs, jnp)
        return actor.head(hidden), next_state

    output, next_state = translate(forward, dict(obs), state)
    return ActorOutputs(
        discrete=_discrete_actions(actor, output, mask) if spec.choices else None,
        continuous=_continuous_actions(actor, output) if spec.continuous else None,
        next_state=next_state,
        head_output=output,
    )


def _continuous_actions(actor: Actor, output: Tensor) -> Actions:
    def actions(output: Array, noise: Array) -> tuple[Array, Array]:
        distribution = actor.policy_head.distribution(output, actor.log_std, None)
        sampled, _ = distribution.reparameterised(noise)
        return distribution.continuous_mode(), sampled

    noise = output.slice(0, actor.policy_head.continuous).map("RandomNormalLike")
    most_likely, sampled = translate(actions, output, noise)
    return Actions(most_likely, sampled)


def _discrete_actions(actor: Actor, output: Tensor, mask: Tensor | None) -> Actions:
    def head_logits(output: Array, mask: Array | None) -> Array:
        return actor.policy_head.logits(output, None if mask is None else mask > 0)

    choices = actor.policy_head.choices
    logits = translate(head_logits, output, mask)
    if mask is not None:
        logits = logits.where(mask, _ILLEGAL_LOGIT)
    branches = logits.split(choices)
    if logits.graph.for_unity:
        samples = [_multinomial(branch) for branch in branches]
    else:  # Many other runtimes have no Multinomial, so this uses Gumbel noise.
        uniform = logits.map("RandomUniformLike").clip(1e-20, 1 - 2**-24)
        noisy = logits - uniform.map("Log").map("Neg").map("Log")
        samples = [_argmax(branch) for branch in noisy.split(choices)]
    return Actions(concatenate([_argmax(branch) for branch in branches]), concatenate(samples))


def _multinomial(logits: Tensor) -> Tensor:
    """Sample with the same three operators as ML-Agents' models."""
    log_p = logits.softmax().map("Log")
    return log_p.op("Multinomial", shape=(1,), dtype=element_type(np.int64), sample_size=1)


def _argmax(logits: Tensor) -> Tensor:
    return logits.op("ArgMax", shape=(1,), axis=1, keepdims=1)


def scale_to_bounds(leaf: Leaf, values: Tensor, dtype: Any) -> Tensor:
    """Scale, round and clip a Box's flat float32 actions. The result is computed in `dtype`."""
    centre, scale = (np.ravel(array).astype(dtype) for array in centre_and_scale(leaf))
    low = leaf.low.ravel().astype(dtype)
    high = leaf.high.ravel().astype(dtype)
    if dtype != np.float32:
        values = values.cast(dtype)
    if centre.any() or (scale != 1).any():
        values = values * scale + centre
    if leaf.dtype.kind != "f":
        values = values.map("Round")
    if dtype == np.float32 and (low == low[0]).all() and (high == high[0]).all():
        return values.clip(float(np.nan_to_num(low[0])), float(np.nan_to_num(high[0])))
    return values.map("Max", low).map("Min", high)
