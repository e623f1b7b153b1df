"""Refuses one env object in two places of a run, as `lambda: env` would have it."""

import contextlib
import weakref
from collections.abc import Hashable
from typing import Any

import gymnasium

from podrace.core.errors import BadData

_places: dict[int, tuple[str, Hashable]] = {}
"""By the id of each living env: the last run to use it, and its place there."""


def claim(made: Any, run: str, place: Hashable, label: str) -> None:
    """The same place may have the same object again, as after a restart."""
    core = _unwrapped(made)
    members = core.envs if isinstance(core, gymnasium.vector.SyncVectorEnv) else [core]
    for index, env in enumerate(map(_unwrapped, members)):
        own = run, (place, index)
        if (earlier := _places.get(id(env))) is None:
            with contextlib.suppress(TypeError):  # Then its id could pass to another object unseen.
                weakref.finalize(env, _places.pop, id(env), None)
                _places[id(env)] = own
        elif earlier[0] == run and earlier != own:
            raise BadData(
                f"{label} gave the same {type(env).__name__} object twice, so one env's steps "
                "would land in another's episodes. Make a new one in each call: pass the class "
                "itself, or `lambda: MyEnv()`."
            )
        else:
            _places[id(env)] = own


def _unwrapped(env: Any) -> Any:
    return getattr(env, "unwrapped", env)
