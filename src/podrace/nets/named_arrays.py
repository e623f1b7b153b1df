"""Converts between a tree of weights and the named arrays that a checkpoint stores."""

from typing import Any, TypeVar

import jax
import numpy as np

from podrace.core.errors import InputError
from podrace.core.spaces import Arrays

_Tree = TypeVar("_Tree")


def name_leaves(tree: Any, prefix: str) -> dict[str, Any]:
    """Name a tree's leaves by their paths, such as `acting.actor.head.weight`."""
    return {
        f"{prefix}.{jax.tree_util.keystr(path, simple=True, separator='.')}": leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def to_arrays(tree: Any, prefix: str) -> Arrays:
    """Name a tree's leaves, and bring them to the host."""
    return {name: np.asarray(leaf) for name, leaf in name_leaves(tree, prefix).items()}


def from_arrays(like: _Tree, prefix: str, arrays: Arrays) -> _Tree:
    """Undo `to_arrays`. The arrays must have the same names and shapes as those of `like`."""
    needed = to_arrays(like, prefix)
    stored = {name: arrays[name].shape for name in arrays if name.startswith(f"{prefix}.")}
    for name in sorted({*needed, *stored}):
        shape = needed[name].shape if name in needed else "absent"
        if stored.get(name, "absent") != shape:
            raise InputError(
                f"The saved weights do not fit these network settings: {name} is "
                f"{stored.get(name, 'absent')} there and {shape} here."
            )
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in needed])
