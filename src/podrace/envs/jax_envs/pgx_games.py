"""Pgx's games. One for a single player is a `JaxEnv`, and the others are played in turns."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from podrace.core.errors import InputError
from podrace.core.spaces import MASK, Array, Arrays
from podrace.core.steps import Actions, Deciding, Ended, Matches, Report, Step, take
from podrace.envs.games.agent_groups import AgentMapping
from podrace.envs.gym_conversion import convert_spaces
from podrace.envs.jax_envs import JaxBatch, JaxTraits
from podrace.envs.jax_envs.base import JaxEnv, TimeLimit


class _State(NamedTuple):
    game: Any
    key: Any
    time: Any


class PgxEnv(JaxEnv):
    """A Pgx env. Its reward has an entry for each player, unless there is only one."""

    default_params = TimeLimit(2**31 - 1)

    def __init__(self, env: Any) -> None:
        self.players: int = env.num_players
        self._init = jax.jit(env.init)
        self._step = jax.jit(env.step)
        self._shapes = jax.eval_shape(self._init, jax.random.key(0))

    def observation_space(self, params: TimeLimit) -> spaces.Dict:
        obs, mask = self._shapes.observation, self._shapes.legal_action_mask
        board: Any = spaces.Box(-np.inf, np.inf, obs.shape)
        if obs.dtype == bool:
            board = spaces.Box(0, 1, obs.shape, np.int8)
        return spaces.Dict({"observation": board, MASK: spaces.MultiBinary(len(mask))})

    def action_space(self, params: TimeLimit) -> spaces.Discrete:
        return spaces.Discrete(len(self._shapes.legal_action_mask))

    def initial_state(self, key: jax.Array, params: TimeLimit) -> _State:
        init_key, key = jax.random.split(key)
        return _State(self._init(init_key), jax.random.key_data(key), jnp.int32(0))

    def transition(
        self, state: _State, action: jax.Array, params: TimeLimit
    ) -> tuple[_State, Any, Any]:
        step_key, key = jax.random.split(jax.random.wrap_key_data(state.key))
        game = self._step(state.game, action, step_key)
        return _State(game, jax.random.key_data(key), state.time + 1), game.rewards, game.terminated

    def is_truncated(self, state: _State, params: TimeLimit) -> Any:
        return super().is_truncated(state, params) | state.game.truncated

    def observe(self, state: _State) -> dict[str, Any]:
        return {"observation": state.game.observation, MASK: state.game.legal_action_mask}


class _Turn(NamedTuple):
    """Who moves next in each env, and what that player sees."""

    player: Any
    obs: dict[str, Any]


class _Moved(NamedTuple):
    """The result of a move in each env."""

    turn: _Turn
    """After any reset."""
    rewards: Any
    terminated: Any
    truncated: Any


class PgxGames(JaxBatch):
    """An `Env` of games for several players. One call on the device moves in all of them.

    The agents are `player_0`, `player_1` and so on. Pgx draws which of them moves first.
    """

    traits = JaxTraits(is_board_game=True)

    def __init__(
        self,
        env: PgxEnv,
        num_envs: int,
        mapping: AgentMapping,
        max_episode_steps: int | None,
        device: jax.Device | None,
    ) -> None:
        self.num_envs = num_envs
        self.warnings = []
        self._env = env
        self._device = device
        self._params = TimeLimit(max_episode_steps) if max_episode_steps else env.default_params
        self._spec, _ = convert_spaces(
            env.observation_space(self._params), env.action_space(self._params)
        )
        names = [f"player_{index}" for index in range(env.players)]
        self._role_of = np.array([mapping.role_of(name) for name in names])
        self.roles = dict.fromkeys(self._role_of.tolist(), self._spec)
        team_names = [mapping.team_of(name, list(self.roles), cooperative=False) for name in names]
        self.teams: dict[str, Counter[str]] = {name: Counter() for name in mapping.teams}
        for team, role in zip(team_names, self._role_of.tolist(), strict=True):
            self.teams.setdefault(team, Counter())[role] += 1
        if empty := [name for name, roles in self.teams.items() if not roles]:
            raise InputError(
                f"No agent is in teams.{empty[0]}. The env's agents are: {', '.join(names)}."
            )
        self._team_of = np.array([list(self.teams).index(team) for team in team_names], np.int32)
        self._begin = jax.jit(jax.vmap(self._begin_one))
        self._move = jax.jit(jax.vmap(self._move_one))

    def reset(self, seeds: Sequence[int]) -> Step:
        self._states, turn = self._begin(jax.device_put(np.array(seeds, np.uint32), self._device))
        shape = self.num_envs, self._env.players
        self._unreported = np.zeros(shape)
        """Each player's rewards since its last turn."""
        self._returns = np.zeros(shape)
        self._last_obs = {
            name: values.reshape(*shape, *values.shape[1:])
            for name, values in self._spec.empty(self.num_envs * self._env.players).items()
        }
        deciding = self._deciding(jax.device_get(turn))
        return Step({role: Report(None, agents) for role, agents in deciding.items()}, 0)

    def step(self, actions: Actions) -> Step:
        moves = np.zeros(self.num_envs, np.int32)
        for role, envs in self._deciding_envs.items():
            (moves[envs],) = actions[role].values()
        self._states, moved_on_device, last_turn = self._move(self._states, moves)
        moved = jax.device_get(moved_on_device)
        self._unreported += moved.rewards
        self._returns += moved.rewards
        if moved.truncated.any():
            self._remember(jax.device_get(last_turn))
        over = np.flatnonzero(moved.terminated | moved.truncated)
        ended = self._ended(over, moved.terminated) if len(over) else {}
        matches = self._matches(over) if len(over) else None
        self._unreported[over] = self._returns[over] = 0
        deciding = self._deciding(moved.turn)
        reports = {
            role: Report(ended.get(role), deciding.get(role)) for role in {**ended, **deciding}
        }
        return Step(reports, self.num_envs, matches)

    def close(self) -> None:
        """There is nothing to release."""

    def _begin_one(self, seed: jax.Array) -> tuple[_State, _Turn]:
        state = self._env.initial_state(jax.random.key(seed), self._params)
        return state, self._turn(state)

    def _move_one(self, state: _State, action: jax.Array) -> tuple[_State, _Moved, _Turn]:
        """Also return the turn that would have followed if the game had not been reset."""
        env, params = self._env, self._params
        final, rewards, terminated = env.transition(state, action, params)
        truncated = env.is_truncated(final, params) & ~terminated
        reset = env.initial_state(
            jax.random.fold_in(jax.random.wrap_key_data(final.key), 1), params
        )
        state = jax.tree.map(
            lambda new, old: jnp.where(terminated | truncated, new, old), reset, final
        )
        return state, _Moved(self._turn(state), rewards, terminated, truncated), self._turn(final)

    def _turn(self, state: _State) -> _Turn:
        (leaf,) = self._spec.observation
        obs = self._env.observe(state)
        return _Turn(
            state.game.current_player,
            {leaf.name: leaf.pick(obs).astype(leaf.storage), MASK: obs[MASK]},
        )

    def _remember(self, turn: _Turn) -> None:
        for name, values in turn.obs.items():
            self._last_obs[name][np.arange(self.num_envs), turn.player] = values

    def _deciding(self, turn: _Turn) -> dict[str, Deciding]:
        self._remember(turn)
        self._deciding_envs = self._rows_by_role(turn.player)
        by_role = {}
        for role, envs in self._deciding_envs.items():
            players = turn.player[envs].astype(np.int32)
            reward = self._unreported[envs, players]
            self._unreported[envs, players] = 0
            by_role[role] = Deciding(
                envs, players, take(turn.obs, envs), reward, self._team_of[players]
            )
        return by_role

    def _ended(self, over: Array, terminated: Array) -> dict[str, Ended]:
        """End every player of these envs. One that is not to move repeats its last observation."""
        every_env = np.repeat(over, self._env.players).astype(np.int32)
        every_player = np.tile(np.arange(self._env.players, dtype=np.int32), len(over))
        by_role = {}
        for role, rows in self._rows_by_role(every_player).items():
            agents = envs, players = every_env[rows], every_player[rows]
            obs: Arrays = {name: values[agents] for name, values in self._last_obs.items()}
            by_role[role] = Ended(
                env=envs,
                slot=players,
                obs=obs,
                reward=self._unreported[agents],
                terminated=terminated[envs],
                info={},
                team=self._team_of[players],
            )
        return by_role

    def _matches(self, over: Array) -> Matches:
        is_member = self._team_of[:, None] == np.arange(len(self.teams))
        returns = self._returns[over] @ (is_member / is_member.sum(axis=0))
        return Matches(over, returns, outcome=np.full_like(returns, np.nan))

    def _rows_by_role(self, players: Array) -> dict[str, Array]:
        by_role = {role: np.flatnonzero((self._role_of == role)[players]) for role in self.roles}
        return {role: rows.astype(np.int32) for role, rows in by_role.items() if len(rows)}
