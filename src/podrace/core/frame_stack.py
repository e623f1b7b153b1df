"""A policy's earlier observations, which it carries as a recurrent policy carries its state."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from podrace.core import spaces
from podrace.core.spaces import MEMORY, Arrays, Leaf


class FrameStack(NamedTuple):
    """The state holds all frames but the newest, flat and oldest first.

    It is zero at the start of an episode. A choice is stored counting from 1, so 0 is no choice.
    """

    leaves: Sequence[Leaf]
    frames: int

    def unstack(self, obs: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        """Return each frame, oldest first. A leaf that is not kept has its newest value in all."""
        frames, column = [], 0
        for _ in range(self.frames - 1):
            frame = dict(obs)
            for leaf in self.leaves:
                newest = obs[leaf.name]
                values = obs[MEMORY][:, column : column + leaf.size]
                if _is_choice(leaf):
                    values = values + _choice_base(leaf)
                frame[leaf.name] = values.astype(newest.dtype).reshape(newest.shape)
                column += leaf.size
            frames.append(frame)
        return [*frames, obs]

    def next_state(self, obs: Mapping[str, Any], xp: Any) -> Any:
        """`xp` is NumPy or `jax.numpy`."""
        newest = self._flatten(obs, xp)
        if self.frames == 2:
            return newest
        return xp.concatenate([obs[MEMORY][:, newest.shape[1] :], newest], axis=1)

    def states_of_episodes(self, obs: Arrays, last: spaces.Array) -> spaces.Array:
        """Return the state before each recorded step. `last` marks the end of each episode."""
        flat, rows = self._flatten(obs, np), np.arange(len(last))
        episode_start = np.maximum.accumulate(np.where(np.roll(last, 1), rows, 0))
        ages = range(self.frames - 1, 0, -1)
        earlier = [
            flat[(rows - age).clip(0)] * (rows - age >= episode_start)[:, None] for age in ages
        ]
        return np.hstack(earlier)

    def _flatten(self, obs: Mapping[str, Any], xp: Any) -> Any:
        parts = []
        for leaf in self.leaves:
            values = obs[leaf.name].reshape(-1, leaf.size).astype(np.float32)
            parts.append(values - _choice_base(leaf) if _is_choice(leaf) else values)
        return xp.concatenate(parts, axis=1)


def _is_choice(leaf: Leaf) -> bool:
    return leaf.kind in ("discrete", "multi_discrete")


def _choice_base(leaf: Leaf) -> spaces.Array:
    return leaf.low.reshape(1, -1).astype(np.float32) - 1
