"""Breakout on a 10 by 10 grid, in the style of MinAtar (Young and Tian 2019)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from podrace.envs.jax_envs.base import JaxEnv

SIDE = 10
_ROW, _COLUMN = np.indices((SIDE, SIDE), np.int32)
_WALL = (_ROW >= 1) & (_ROW <= 3)


class BreakoutParams(NamedTuple):
    max_steps_in_episode: int = 1000


class Court(NamedTuple):
    ball: jax.Array
    """Its row and column."""
    heading: jax.Array
    trail: jax.Array
    paddle: Any
    bricks: jax.Array
    in_wall: Any
    """Whether the ball met a brick in the last step too, in which case it passes through."""
    time: Any


class Breakout(JaxEnv):
    """The ball moves diagonally, and each brick pays 1. The actions are stay, left and right.

    The paddle is one cell wide. It returns a ball that drops onto it from straight above, and
    sends back the way it came one that lands on it from the side. A cleared wall is rebuilt when
    the ball next reaches the paddle's row. The channels are paddle, ball, trail and bricks.
    """

    default_params = BreakoutParams()

    def observation_space(self, params: BreakoutParams) -> spaces.Box:
        return spaces.Box(0, 1, (SIDE, SIDE, 4), np.uint8)

    def action_space(self, params: BreakoutParams) -> Any:
        return spaces.Discrete(3)

    def begin(self, key: jax.Array, params: BreakoutParams) -> Court:
        from_left = jax.random.bernoulli(key)
        ball = jnp.array([3, jnp.where(from_left, 0, SIDE - 1)])
        heading = jnp.array([1, jnp.where(from_left, 1, -1)])
        return Court(ball, heading, ball, SIDE // 2 - 1, jnp.asarray(_WALL), False, 0)

    def advance(self, state: Court, action: jax.Array, params: BreakoutParams) -> Any:
        paddle = jnp.clip(state.paddle + jnp.array([0, -1, 1])[action], 0, SIDE - 1)
        wanted = state.ball + state.heading
        row, column = jnp.clip(wanted, 0, SIDE - 1)
        at_top, at_side = wanted[0] < 0, wanted[1] != column

        meets_brick = state.bricks[row, column]
        breaks = meets_brick & jnp.logical_not(state.in_wall)
        bricks = state.bricks & ~(breaks & _cell(row, column))

        at_floor = row == SIDE - 1
        from_above = at_floor & (state.ball[1] == paddle)
        from_side = at_floor & ~from_above & (column == paddle)
        rebounds = breaks | from_above | from_side
        flips = jnp.stack([at_top | rebounds, at_side ^ from_side])
        moved = Court(
            ball=jnp.stack([jnp.where(rebounds, state.ball[0], row), column]),
            heading=jnp.where(flips, -state.heading, state.heading),
            trail=state.ball,
            paddle=paddle,
            bricks=jnp.where(at_floor & ~bricks.any(), _WALL, bricks),
            in_wall=meets_brick,
            time=state.time + 1,
        )
        return moved, breaks.astype(jnp.float32), at_floor & ~rebounds

    def observe(self, state: Court) -> jax.Array:
        channels = (
            _cell(SIDE - 1, state.paddle),
            _cell(*state.ball),
            _cell(*state.trail),
            state.bricks,
        )
        return jnp.stack(channels, axis=-1).astype(jnp.uint8)


def _cell(row: Any, column: Any) -> jax.Array:
    return jnp.equal(_ROW, row) & jnp.equal(_COLUMN, column)
