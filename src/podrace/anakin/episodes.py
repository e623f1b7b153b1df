"""Sums episodes on the device, and sends the host only those that ended."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from podrace.core.transitions import Episodes
from podrace.rollout.jax_rollout import Steps

_FIRST_PIECE_ROWS = 64


class RunningEpisodes(NamedTuple):
    """Each env's episode so far."""

    total_reward: Float[Array, " E"]
    rounding: Float[Array, " E"]
    """What float32 has lost from the sum, which Kahan's method adds back."""
    length: Int[Array, " E"]

    @classmethod
    def begin(cls, envs: int) -> "RunningEpisodes":
        return cls(jnp.zeros(envs), jnp.zeros(envs), jnp.zeros(envs, jnp.int32))


class Endings(NamedTuple):
    """For each step, the episode that it ended. The length is 0 if it ended none."""

    length: Any
    total_reward: Any
    info: dict[str, Any]


class Piece(NamedTuple):
    """Some of the episodes that ended, and the index of each one's last step."""

    step: Any
    endings: Endings


def track(running: RunningEpisodes, steps: Steps) -> tuple[RunningEpisodes, Endings]:
    def add_step(running: RunningEpisodes, step: tuple[Array, Array]) -> tuple[Any, Any]:
        reward, done = step
        added = reward - running.rounding
        total = running.total_reward + added
        after = RunningEpisodes(total, (total - running.total_reward) - added, running.length + 1)
        ending = jnp.where(done, after.length, 0), total
        return jax.tree.map(lambda values: jnp.where(done, 0, values), after), ending

    running, (length, total) = jax.lax.scan(add_step, running, (steps.reward, steps.done))
    return running, Endings(length, total, steps.info)


def pack(endings: Endings) -> list[Piece]:
    """Move the episodes to the front, and cut them into pieces that double in size.

    Any step may end an episode, and a program's results have fixed sizes. So there is room for all,
    and the host fetches only the pieces that are in use.
    """
    flat = jax.tree.map(jnp.ravel, endings)
    ended = flat.length > 0
    size = len(ended)
    places = jnp.where(ended, jnp.cumsum(ended) - 1, size)
    steps = jnp.zeros(size, jnp.int32).at[places].set(jnp.arange(size), mode="drop")
    cuts = [
        _FIRST_PIECE_ROWS << power
        for power in range(((size - 1) // _FIRST_PIECE_ROWS).bit_length())
    ]
    packed = Piece(steps, jax.tree.map(lambda values: values[steps], flat))
    bounds = zip([0, *cuts], [*cuts, size], strict=True)
    return [jax.tree.map(lambda x, rows=slice(*bound): x[rows], packed) for bound in bounds]


def fetch(pieces: Sequence[Piece], count: int, envs: int, first_tick: int) -> Episodes:
    """Return the `count` episodes in what `pack` made of steps by time and then env."""
    needed = 1 + ((count - 1) // _FIRST_PIECE_ROWS).bit_length() if count else 1
    fetched = jax.device_get(pieces[:needed])
    step, endings = jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *fetched)
    time, env = np.divmod(step, envs)
    return Episodes(
        env=env,
        slot=np.zeros_like(env),
        tick=first_tick + 1 + time.astype(np.int64),
        total_reward=endings.total_reward.astype(float),
        length=endings.length.astype(int),
        info={key: values.astype(float) for key, values in endings.info.items()},
    )
