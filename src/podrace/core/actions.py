"""Converts between the actions that a policy samples and the actions that an env takes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from podrace.core.spaces import MASK, Array, Arrays, Leaf, RoleSpec


class Decision(NamedTuple):
    """A batch of sampled actions. The arrays are NumPy's, or JAX's inside a compiled program."""

    action: Any
    """As sampled. An `ActionDecoder` makes the env's action from it."""
    log_prob: Any
    state: Any
    """The next recurrent state. It has no columns if there is no memory."""
    cached: Array | None = None
    """The numbers under which an `ObservationCache` has kept the observations."""


class _LeafTransform(NamedTuple):
    """How one leaf of an action is decoded. The arrays have a leading axis of size 1."""

    leaf: Leaf
    columns: slice
    """The leaf's columns in a sampled action."""
    has_offset: bool
    offset: Array
    scale: Array
    low: Array
    high: Array


class ActionDecoder:
    """Gives sampled actions the offsets, bounds, shapes and types of the env's action space.

    A sampled action has one column for each dimension: first the discrete choices, which count
    from 0, then the continuous values. A continuous value is scaled so that -1 and 1 are its
    bounds, and is clipped to them. If it has only one bound, 0 maps to a point 1 inside that
    bound. If it has none, it is not changed.
    """

    def __init__(self, spec: RoleSpec) -> None:
        self._transforms: list[_LeafTransform] = []
        next_discrete = 0
        next_continuous = len(spec.choices)
        for leaf in spec.action:
            if leaf.kind == "box":
                columns = slice(next_continuous, next_continuous + leaf.size)
                next_continuous = columns.stop
                offset, scale = centre_and_scale(leaf)
            else:
                columns = slice(next_discrete, next_discrete + leaf.size)
                next_discrete = columns.stop
                offset = leaf.low
                scale = np.ones(leaf.shape)
            transform = _LeafTransform(
                leaf=leaf,
                columns=columns,
                has_offset=bool(offset.any()),
                offset=offset[None],
                scale=scale[None],
                low=leaf.low[None],
                high=leaf.high[None],
            )
            self._transforms.append(transform)

    def __call__(self, sampled: Any, convert_dtype: Callable[[Any], Any] = np.dtype) -> Arrays:
        """Return the env actions for a batch of sampled actions.

        `sampled` may be a traced JAX array. Then `convert_dtype` must map each of the env's types
        to one that JAX supports.
        """
        actions = {}
        for leaf, columns, has_offset, offset, scale, low, high in self._transforms:
            values = sampled[:, columns].reshape(-1, *leaf.shape)
            if leaf.kind == "box":
                xp = np if type(values) is np.ndarray else values.__array_namespace__()
                values = offset + scale * values
                values = values if leaf.dtype.kind == "f" else xp.round(values)
                values = xp.minimum(xp.maximum(values, low), high)
            elif has_offset:
                values = values + offset
            actions[leaf.name] = values.astype(convert_dtype(leaf.dtype))
        return actions

    def encode(self, actions: Arrays) -> Array:
        """Return the sampled actions that decode to these env actions."""
        batch_size = len(next(iter(actions.values())))
        num_columns = sum(transform.leaf.size for transform in self._transforms)
        sampled = np.zeros((batch_size, num_columns))
        for transform in self._transforms:
            scale = np.where(transform.scale > 0, transform.scale, 1)
            values = (actions[transform.leaf.name] - transform.offset) / scale
            sampled[:, transform.columns] = values.reshape(batch_size, -1)
        return sampled


def known_bounds(leaf: Leaf) -> tuple[Array, Array]:
    """Return flags for the elements that have a lower bound, and for those with an upper bound."""
    # The largest value of a type does not count as a bound.
    unbounded = 1e30 if leaf.dtype.kind == "f" else 2**31 - 1
    has_low = np.abs(leaf.low.astype(float)) < unbounded
    has_high = np.abs(leaf.high.astype(float)) < unbounded
    return has_low, has_high


def centre_and_scale(leaf: Leaf) -> tuple[Array, Array]:
    """Return the terms of `env_action = centre + scale * sampled` for a Box."""
    has_low, has_high = known_bounds(leaf)
    low = np.where(has_low, leaf.low, 0).astype(float)
    high = np.where(has_high, leaf.high, 0)
    centre = np.select(
        [has_low & has_high, has_low, has_high], [(low + high) / 2, low + 1, high - 1.0]
    )
    return centre, np.where(has_low & has_high, (high - low) / 2, 1.0)


def action_limits(spec: RoleSpec) -> tuple[Array, Array]:
    """Return the lowest and highest sampled values. Beyond them the env's action is clipped."""
    decoder = ActionDecoder(spec)
    lowest = decoder.encode({leaf.name: leaf.low[None] for leaf in spec.action})[0]
    highest = decoder.encode({leaf.name: leaf.high[None] for leaf in spec.action})[0]
    return lowest.clip(-1e38).astype(np.float32), highest.clip(max=1e38).astype(np.float32)


def random_actions(spec: RoleSpec, obs: Arrays, rng: np.random.Generator) -> Array:
    """Return sampled actions that are uniform over the legal choices and between the bounds."""
    batch_size = len(next(iter(obs.values())))
    scores = rng.random((batch_size, sum(spec.choices))) + obs.get(MASK, 0)
    scores_by_dimension = np.split(scores, np.cumsum(spec.choices), axis=1)[:-1]
    choices = [dimension.argmax(axis=1, keepdims=True) for dimension in scores_by_dimension]
    return np.concatenate([*choices, rng.uniform(-1, 1, (batch_size, spec.continuous))], axis=1)


def draw_noise(spec: RoleSpec, rows: int, rng: np.random.Generator | None) -> Array:
    """Return the noise for `ActionDistribution.sample`, or zeros if there is no `rng`.

    It is drawn on the host, so that a seed gives the same noise on every device.
    """
    gumbels = len(spec.choices) * max(spec.choices, default=1)
    if rng is None:
        return np.zeros((rows, gumbels + spec.continuous), np.float32)
    parts = [rng.gumbel(size=(rows, gumbels)).astype(np.float32)] if gumbels else []
    if spec.continuous:
        parts.append(rng.standard_normal((rows, spec.continuous), np.float32))
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
