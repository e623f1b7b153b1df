"""Observation and action spaces. They do not use Gymnasium, so a checkpoint can store them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from podrace.core.errors import ContractError

Array = NDArray[Any]
Arrays = dict[str, Array]
"""Named arrays. A batch of observations or env actions has one for each leaf, batch axis first."""

MASK = "action_mask"
"""The entry of an observation batch that holds a masked role's legal actions."""

MEMORY = "memory"
"""The entry that holds a recurrent policy's state, as it was before this observation."""

HELD_NOISE = "held_noise"
"""The entry that holds the part of a continuous action's noise that lasts for several steps."""

CACHED = "cached"
"""The entry that says where an accelerator still holds this observation, from its inference."""
NOT_CACHED = -1

KeyPath = tuple[str | int, ...]
LeafKind = Literal["box", "discrete", "multi_discrete", "multi_binary"]
BoxForm = Literal["plain", "image", "entities"]
_ARRAY_TYPES = np.ndarray, np.generic


@dataclass(frozen=True, eq=False)
class Leaf:
    """One array of a space. `low` and `high` have its shape and are inclusive for every kind."""

    path: KeyPath
    kind: LeafKind
    dtype: np.dtype[Any]
    low: Array
    high: Array
    form: BoxForm = "plain"
    """What a Box holds, if the env says so: an image with channels first, or a row per entity."""
    goal: bool = False
    """Whether it describes the task that the agent has to solve."""
    offset: Array | None = None
    """Is subtracted from a Box's observations before they are stored. See `core/offsets.py`."""

    @cached_property
    def name(self) -> str:
        """The leaf's key in a batch, such as "['arm'][0]". It is "" if the space is not nested."""
        return "".join(f"[{key!r}]" for key in self.path)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @property
    def size(self) -> int:
        return self.low.size

    @property
    def choices(self) -> list[int]:
        """How many values each element of a discrete leaf can take."""
        return (self.high.astype(np.int64) - self.low + 1).ravel().tolist()

    @property
    def width(self) -> int:
        """The number of its features, with each discrete value encoded as one-hot."""
        return self.size if self.kind in ("box", "multi_binary") else sum(self.choices)

    @cached_property
    def one_hot_columns(self) -> tuple[Array, Array]:
        """For each one-hot column, the element that it reads and the value that sets it."""
        ranges = zip(self.low.ravel().tolist(), self.choices, strict=True)
        meanings = [np.arange(low, low + count, dtype=np.int64) for low, count in ranges]
        return np.repeat(np.arange(self.size), self.choices), np.concatenate(meanings)

    @cached_property
    def storage(self) -> np.dtype[Any]:
        """The type in which observations of this leaf are recorded and sent to a device."""
        if self.kind != "box":
            return np.dtype(np.int32)
        return self.dtype if self.dtype.itemsize == 1 else np.dtype(np.float32)

    def stores_unchanged(self, dtype: np.dtype[Any]) -> bool:
        """Whether an array of this type needs neither a check nor a shift before it is stored."""
        if self.storage.kind == "f":
            return self.offset is None
        return dtype == self.storage or (self.kind != "box" and dtype.kind in "iub")

    def pick(self, value: Any) -> Any:
        """Return this leaf's part of a nested value."""
        try:
            for key in self.path:
                value = value[key]
        except (LookupError, TypeError):
            raise ContractError(f"the observation has no entry {self.name}") from None
        return value

    def __str__(self) -> str:
        """Return the name that Gymnasium would give it, without the bounds of a Box."""
        sizes: Any = ", ".join(map(str, self.shape))
        if self.kind in ("discrete", "multi_discrete"):
            sizes = np.reshape(self.choices, self.shape)
        kind = self.kind.title().replace("_", "")
        text = f"{self.name} {kind}({sizes})"
        if self.form != "plain":
            text += f" {self.form}"
        if self.goal:
            text += " goal"
        return text.strip()

    def to_json(self) -> dict[str, Any]:
        optional = {} if self.offset is None else {"offset": _bound_to_json(self.offset)}
        return {
            "path": list(self.path),
            "kind": self.kind,
            "dtype": self.dtype.name,
            "shape": list(self.shape),
            "low": _bound_to_json(self.low),
            "high": _bound_to_json(self.high),
            "form": self.form,
            "goal": self.goal,
            **optional,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Leaf:
        dtype = np.dtype(data["dtype"])
        offset = data.get("offset")
        return cls(
            path=tuple(data["path"]),
            kind=data["kind"],
            dtype=dtype,
            low=_bound_from_json(data["low"], data["shape"], dtype),
            high=_bound_from_json(data["high"], data["shape"], dtype),
            form=data.get("form", "plain"),
            goal=data.get("goal", False),
            offset=offset and _bound_from_json(offset, data["shape"], np.dtype(float)),
        )


def _bound_from_json(values: list[Any], shape: list[int], dtype: np.dtype[Any]) -> Array:
    return np.broadcast_to(np.array(values, dtype), math.prod(shape)).reshape(shape).copy()


def _bound_to_json(bound: Array) -> list[Any]:
    """Return a flat list, with one value if all are equal. JSON has no infinity, so it is text."""
    flat = bound.ravel()
    values = (flat[:1] if (flat == flat[:1]).all() else flat).tolist()
    return [value if math.isfinite(value) else str(value) for value in values]


@dataclass(frozen=True, eq=False)
class Space:
    """A possibly nested space. In a leaf's path, text is a Dict key and a number a Tuple index."""

    leaves: tuple[Leaf, ...]

    def __iter__(self) -> Iterator[Leaf]:
        return iter(self.leaves)

    def __str__(self) -> str:
        return ", ".join(map(str, self.leaves))

    def empty(self, rows: int) -> Arrays:
        """Return a batch of zeros."""
        return {leaf.name: np.zeros((rows, *leaf.shape), leaf.storage) for leaf in self.leaves}

    def write(self, batch: Arrays, row: int, value: Any) -> None:
        """Copy one nested observation into a row of a batch.

        It is checked first, because NumPy would silently broadcast a shape or round a value.
        """
        for leaf in self.leaves:
            part = leaf.pick(value) if leaf.path else value
            is_array = isinstance(part, _ARRAY_TYPES)
            if not (is_array and part.shape == leaf.shape and leaf.stores_unchanged(part.dtype)):
                part = _to_array(leaf, part, leaf.shape)
            try:
                batch[leaf.name][row] = part
            except (TypeError, ValueError, OverflowError) as error:
                raise ContractError(f"observation{leaf.name} cannot be stored: {error}") from None

    def copy_batch(self, value: Any, rows: int) -> Arrays:
        """Copy a batch of observations that is nested as in Gymnasium's vector envs."""
        return {
            leaf.name: _to_array(leaf, leaf.pick(value), (rows, *leaf.shape))
            for leaf in self.leaves
        }

    def nest(self, parts: Mapping[str, Any]) -> Any:
        """Build the Dicts and Tuples that an env expects from one value for each leaf."""
        return _nest([(leaf.path, parts[leaf.name]) for leaf in self.leaves])

    def rows(self, batch: Arrays) -> Any:
        """Split a batch into a sequence of nested values."""
        if not self.leaves[0].path:
            return batch[""]
        rows = zip(*batch.values(), strict=True)
        return [self.nest(dict(zip(batch, row, strict=True))) for row in rows]


def _to_array(leaf: Leaf, value: Any, shape: tuple[int, ...]) -> Array:
    """Return a copy of `value` in the leaf's storage type, if that has room for it."""
    try:
        given = np.asarray(value)
        if given.dtype.kind not in "fiub":
            given = np.array(value, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise ContractError(f"observation{leaf.name} is not an array of numbers: {error}") from None
    if given.shape != shape:
        raise ContractError(
            f"observation{leaf.name} has shape {given.shape}, but its space says {shape}"
        )
    if leaf.offset is not None:
        return (given - np.broadcast_to(leaf.offset, shape)).astype(leaf.storage)
    if leaf.stores_unchanged(given.dtype):
        return given.astype(leaf.storage)
    with np.errstate(invalid="ignore"):
        stored = given.astype(leaf.storage)
    if (is_changed := stored != given).any():
        raise ContractError(
            f"observation{leaf.name} is {given.dtype}, but its space says {leaf.dtype}, which "
            f"cannot hold its value {given[is_changed][0]:g}. Change the space or the values"
        )
    return stored


def _nest(parts: list[tuple[KeyPath, Any]]) -> Any:
    """Build nested dicts and tuples from the path and the value of each leaf."""
    first_path, first_value = parts[0]
    if not first_path:
        return first_value
    branches: dict[str | int, list[tuple[KeyPath, Any]]] = {}
    for path, value in parts:
        branches.setdefault(path[0], []).append((path[1:], value))
    children = {key: _nest(branch) for key, branch in branches.items()}
    return tuple(children.values()) if isinstance(next(iter(children)), int) else children


@dataclass(frozen=True, eq=False)
class RoleSpec:
    """The spaces that all agents of a role share.

    An action has one dimension for each element of its leaves: the discrete ones first, then the
    continuous ones. A mask has one flag for each choice of each discrete dimension, in order.
    """

    observation: Space
    action: Space
    masked: bool = False

    @cached_property
    def choices(self) -> tuple[int, ...]:
        """The number of choices in each discrete dimension of the action."""
        return tuple(n for leaf in self.action if leaf.kind != "box" for n in leaf.choices)

    @cached_property
    def continuous(self) -> int:
        """The number of continuous dimensions of the action."""
        return sum(leaf.size for leaf in self.action if leaf.kind == "box")

    @cached_property
    def action_dims(self) -> int:
        return len(self.choices) + self.continuous

    @property
    def observation_bytes(self) -> int:
        """The size of one stored observation, with its mask."""
        mask_bytes = sum(self.choices) if self.masked else 0
        return mask_bytes + sum(leaf.size * leaf.storage.itemsize for leaf in self.observation)

    def empty(self, rows: int) -> Arrays:
        """Return a batch of zero observations in which every action is legal."""
        batch = self.observation.empty(rows)
        if self.masked:
            batch[MASK] = np.ones((rows, sum(self.choices)), bool)
        return batch

    def flatten_mask(self, mask: Any, batch_shape: tuple[int, ...] = ()) -> Array:
        """Return a copy of a mask as flat flags. It may be flat, or nested like the action."""
        if isinstance(mask, Mapping):
            try:
                mask = tuple(leaf.pick(mask) for leaf in self.action if leaf.kind != "box")
            except ContractError:
                raise ContractError("the action mask lacks one of the action's keys") from None
        try:
            flags = _flatten_flags(mask, batch_shape)
        except ContractError:
            raise
        except (TypeError, ValueError) as error:
            raise ContractError(f"the action mask is not an array of flags: {error}") from None
        if flags.shape[-1] != sum(self.choices):
            raise ContractError(
                f"the action mask has {flags.shape[-1]} flags, but the action space needs "
                f"{sum(self.choices)}: one for each choice, and two for each MultiBinary bit"
            )
        return flags

    def difference(self, other: RoleSpec) -> str | None:
        """Say why weights for `other` would not fit. The bounds of observed Boxes may differ."""
        for name, space, other_space in (
            ("observation", self.observation, other.observation),
            ("action", self.action, other.action),
        ):
            if str(space) != str(other_space):
                return f"the {name} space is {space}, not {other_space}"
            for new, old in zip(space, other_space, strict=True):
                same = np.array_equal(new.low, old.low) and np.array_equal(new.high, old.high)
                if not same and (name, new.kind) != ("observation", "box"):
                    return (
                        f"{name}{new.name} runs from {new.low} to {new.high}, "
                        f"not from {old.low} to {old.high}"
                    )
                if not np.array_equal(new.offset, old.offset):  # type: ignore[arg-type]
                    return f"{name}{new.name} is counted from {new.offset}, not from {old.offset}"
        if self.masked != other.masked:
            return f"actions are {'now' if self.masked else 'no longer'} masked"
        return None

    def to_json(self) -> dict[str, Any]:
        return {
            "observation": [leaf.to_json() for leaf in self.observation],
            "action": [leaf.to_json() for leaf in self.action],
            "masked": self.masked,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> RoleSpec:
        return cls(
            observation=Space(tuple(map(Leaf.from_json, data["observation"]))),
            action=Space(tuple(map(Leaf.from_json, data["action"]))),
            masked=data["masked"],
        )


def _flatten_flags(mask: Any, batch_shape: tuple[int, ...]) -> Array:
    nested = isinstance(mask, tuple) or (isinstance(mask, list) and not batch_shape)
    if nested and not np.isscalar(mask[0]):
        parts = [_flatten_flags(part, batch_shape) for part in mask if part is not None]
        return np.concatenate(parts, axis=-1)
    return to_flags(np.asarray(mask)).reshape(*batch_shape, -1)


def to_flags(mask: Array) -> Array:
    """Return a mask as Booleans. Other values than 0 and 1 show that it means something else."""
    flags = mask.astype(bool)
    if mask.dtype.kind != "b" and np.count_nonzero(flags != mask):
        raise ContractError(
            f"the action mask holds {mask[flags != mask].flat[0]}, but each flag must be 1 for a "
            "legal action or 0 for an illegal one. If it is meant to be added to logits, return "
            "`mask == 0`"
        )
    return flags
