"""From hidden units to actions: the most likely ones and a sample, and then an env's own."""

from typing import Any, NamedTuple

import numpy as np

from podrace.core.actions import centre_and_scale
from podrace.core.spaces import Leaf
from podrace.export.graph import Rows, join
from podrace.export.layers import dense
from podrace.nets.networks import Actor

_ILLEGAL = -1e30
"""The logit of a masked choice."""


class Actions(NamedTuple):
    """As `ActionDistribution.sample` gives them. A kind that the role lacks is None."""

    choices: Rows | None
    """An int64 index from 0 for each discrete dimension."""
    values: Rows | None
    """A float for each continuous one, whose bounds are at -1 and 1. It is not yet clipped."""


def action_head(actor: Actor, hidden: Rows, mask: Rows | None) -> tuple[Actions, Actions]:
    """Return the most likely actions, and sampled ones. `mask` is 1.0 where a choice is legal."""
    output, logits = dense(actor.head, hidden), sum(actor.choices)
    choices: tuple[Rows | None, Rows | None] = None, None
    values: tuple[Rows | None, Rows | None] = None, None
    if logits:
        choices = _categorical(actor.choices, output.slice(0, logits), mask)
    if output.shape[0] > logits:
        values = _gaussian(actor, output.slice(logits, output.shape[0]))
    return Actions(choices[0], values[0]), Actions(choices[1], values[1])


def _gaussian(actor: Actor, output: Rows) -> tuple[Rows, Rows]:
    mean = output if actor.reach == 1 else output / actor.reach
    return mean, mean + mean.op("RandomNormalLike") * np.exp(actor.log_std)


def _categorical(sizes: tuple[int, ...], logits: Rows, mask: Rows | None) -> tuple[Rows, Rows]:
    logits = logits if mask is None else logits.where(mask, _ILLEGAL)
    branches = logits.split(sizes)
    if logits.graph.for_unity:
        draw: dict[str, Any] = {"dtype": 7, "sample_size": 1}  # 7 is int64.
        samples = [it.softmax().op("Log").op("Multinomial", shape=(1,), **draw) for it in branches]
    else:  # Gumbel noise needs no Multinomial, which many runtimes lack.
        uniform = logits.op("RandomUniformLike").clip(1e-20, 1 - 2**-24)
        noisy = logits - uniform.op("Log").op("Neg").op("Log")
        samples = [_argmax(branch) for branch in noisy.split(sizes)]
    return join([_argmax(branch) for branch in branches]), join(samples)


def _argmax(logits: Rows) -> Rows:
    return logits.op("ArgMax", shape=(1,), axis=1, keepdims=1)


def within_bounds(leaf: Leaf, values: Rows, dtype: Any) -> Rows:
    """Scale, round and clip a Box's flat float32 values, working in `dtype` and returning it."""
    centre, scale, low, high = (
        np.ravel(it).astype(dtype) for it in (*centre_and_scale(leaf), leaf.low, leaf.high)
    )
    values = values if dtype == np.float32 else values.cast(dtype)
    if centre.any() or (scale != 1).any():
        values = values * scale + centre
    if leaf.dtype.kind != "f":
        values = values.op("Round")
    if dtype == np.float32 and (low == low[0]).all() and (high == high[0]).all():
        return values.clip(*np.nan_to_num([low[0], high[0]]).tolist())
    return values.op("Max", low).op("Min", high)
