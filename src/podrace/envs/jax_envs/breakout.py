"""Breakout on a 10 by 10 grid, in the style of MinAtar (Young and Tian 2019)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from podrace.envs.jax_envs.base import JaxEnv

GRID_SIZE = 10
_ROW, _COLUMN = np.indices((GRID_SIZE, GRID_SIZE), np.int32)
_WALL = (_ROW >= 1) & (_ROW <= 3)


class BreakoutParams(NamedTuple):
    max_steps_in_episode: int = 1000


class BreakoutState(NamedTuple):
    ball: jax.Array
    """Its row and column."""
    direction: jax.Array
    trail: jax.Array
    """The ball's previous row and column."""
    paddle: Any
    bricks: jax.Array
    in_wall: Any
    """Whether the ball hit a brick in the last step. If so, it passes through the next one."""
    time: Any


class Breakout(JaxEnv):
    """The ball moves diagonally, and each brick pays 1. The actions are stay, left and right.

    The paddle is one cell wide. A ball that drops onto it from straight above bounces up, and one
    that lands on it from the side goes back the way it came. A cleared wall is rebuilt when the
    ball next reaches the paddle's row. The channels are paddle, ball, trail and bricks.
    """

    default_params = BreakoutParams()

    def observation_space(self, params: BreakoutParams) -> spaces.Box:
        return spaces.Box(0, 1, (GRID_SIZE, GRID_SIZE, 4), np.uint8)

    def action_space(self, params: BreakoutParams) -> Any:
        return spaces.Discrete(3)

    def initial_state(self, key: jax.Array, params: BreakoutParams) -> BreakoutState:
        from_left = jax.random.bernoulli(key)
        ball = jnp.array([3, jnp.where(from_left, 0, GRID_SIZE - 1)])
        direction = jnp.array([1, jnp.where(from_left, 1, -1)])
        return BreakoutState(
            ball=ball,
            direction=direction,
            trail=ball,
            paddle=GRID_SIZE // 2 - 1,
            bricks=jnp.asarray(_WALL),
            in_wall=False,
            time=0,
        )

    def transition(self, state: BreakoutState, action: jax.Array, params: BreakoutParams) -> Any:
        paddle = jnp.clip(state.paddle + jnp.array([0, -1, 1])[action], 0, GRID_SIZE - 1)
        unclipped = state.ball + state.direction
        row, column = jnp.clip(unclipped, 0, GRID_SIZE - 1)
        at_top = unclipped[0] < 0
        at_side = unclipped[1] != column

        hits_brick = state.bricks[row, column]
        breaks = hits_brick & jnp.logical_not(state.in_wall)
        bricks = state.bricks & ~(breaks & _cell(row, column))

        at_floor = row == GRID_SIZE - 1
        from_above = at_floor & (state.ball[1] == paddle)
        from_side = at_floor & ~from_above & (column == paddle)
        bounces = breaks | from_above | from_side
        flips = jnp.stack([at_top | bounces, at_side ^ from_side])
        next_state = BreakoutState(
            ball=jnp.stack([jnp.where(bounces, state.ball[0], row), column]),
            direction=jnp.where(flips, -state.direction, state.direction),
            trail=state.ball,
            paddle=paddle,
            bricks=jnp.where(at_floor & ~bricks.any(), _WALL, bricks),
            in_wall=hits_brick,
            time=state.time + 1,
        )
        return next_state, breaks.astype(jnp.float32), at_floor & ~bounces

    def observe(self, state: BreakoutState) -> jax.Array:
        channels = (
            _cell(GRID_SIZE - 1, state.paddle),
            _cell(*state.ball),
            _cell(*state.trail),
            state.bricks,
        )
        return jnp.stack(channels, axis=-1).astype(jnp.uint8)


def _cell(row: Any, column: Any) -> jax.Array:
    """Return a grid that is true in one cell."""
    return jnp.equal(_ROW, row) & jnp.equal(_COLUMN, column)
