"""The adapter for a list of games, which reports their agents in one batch for each role."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from podrace.core.errors import ContractError
from podrace.core.heartbeat import ENV, Heartbeat
from podrace.core.offsets import Offsets
from podrace.core.spaces import MASK, RoleSpec, to_flags
from podrace.core.steps import (
    GROUP_REWARD,
    Actions,
    Deciding,
    Ended,
    Matches,
    Report,
    Step,
    Teams,
    take,
)
from podrace.envs.games.agent_groups import AgentGroups, AgentMapping, Role
from podrace.envs.games.game import AgentId, Game, GameStep, Info
from podrace.envs.games.match import Agent, MatchState
from podrace.envs.gym_conversion import (
    convert_reward,
    convert_statistic,
    get_mask,
    refuse_late_mask,
)
from podrace.envs.restarter import EnvRestarter, Failures

_MAX_EMPTY_MATCHES = 100
_INITIAL_ENDED_CAPACITY = 4


class _BatchBuilder:
    """Collects one role's deciding agents, or its ended agents, during one step.

    Each observation is copied immediately, because an env may reuse the object.
    """

    def __init__(self, role: Role, capacity: int) -> None:
        self.role = role
        self.obs = role.spec.empty(capacity)
        self.agent_ids: list[tuple[int, AgentId]] = []
        """The env and the agent of each row."""
        self.endings: list[list[float]] = []
        """For each row of ended agents: whether it terminated, and then its statistics."""
        self._scalars: list[tuple[int, int, int, float, float]] = []
        """For each row: the env, slot, team, reward and group reward."""
        self._capacity = capacity

    def add(self, env: int, agent: Agent, obs: Any) -> int:
        """Add an agent, move its rewards into the batch, and return its row."""
        row = len(self.agent_ids)
        if row == self._capacity:
            self._double_capacity()
        if obs is None:
            self._repeat_last_obs(agent, row)
        else:
            self.role.spec.observation.write(self.obs, row, obs)
            agent.last_obs = self.obs, row
        self.agent_ids.append((env, agent.id))
        self._scalars.append((env, agent.slot, agent.team, agent.reward, agent.group_reward))
        agent.reward = agent.group_reward = 0.0
        return row

    def without_env(self, env: int) -> "_BatchBuilder":
        """Return a copy without one env's rows. Agents' `last_obs` still refer to the original."""
        rows = [row for row, (row_env, _) in enumerate(self.agent_ids) if row_env != env]
        copy = _BatchBuilder(self.role, self._capacity)
        for name, values in copy.obs.items():
            values[: len(rows)] = self.obs[name][rows]
        copy.agent_ids = [self.agent_ids[row] for row in rows]
        copy._scalars = [self._scalars[row] for row in rows]
        copy.endings = [self.endings[row] for row in rows if row < len(self.endings)]
        return copy

    def to_deciding(self) -> Deciding:
        columns = np.array(self._scalars).T
        env, slot, team = columns[:3].astype(np.int32, order="C")
        reward = columns[3].copy()
        group_reward = columns[4].copy() if columns[4].any() else None
        obs = self.obs if len(env) == self._capacity else take(self.obs, slice(len(env)))
        return Deciding(env, slot, obs, reward, team, group_reward)

    def to_ended(self, info_keys: Sequence[str]) -> Ended:
        agents = self.to_deciding()
        terminated, *statistics = np.array(self.endings).T
        return Ended(
            env=agents.env,
            slot=agents.slot,
            obs=agents.obs,
            reward=agents.reward,
            terminated=terminated.astype(bool),
            info=dict(zip(info_keys, statistics, strict=True)),
            team=agents.team,
            group_reward=agents.group_reward,
        )

    def _double_capacity(self) -> None:
        extra = self.role.spec.empty(self._capacity)
        self.obs = {name: np.concatenate([rows, extra[name]]) for name, rows in self.obs.items()}
        self._capacity *= 2

    def _repeat_last_obs(self, agent: Agent, row: int) -> None:
        """Write the agent's last observation, or a valid blank one if it never had any."""
        if agent.last_obs is None:
            for leaf in self.role.spec.observation:
                self.obs[leaf.name][row] = 0 if leaf.kind == "box" else leaf.low
        else:
            last_batch, last_row = agent.last_obs
            for leaf in self.role.spec.observation:
                self.obs[leaf.name][row] = last_batch[leaf.name][last_row]


class GameAdapter:
    """An `Env` that steps games one after another, and resets those that are done."""

    def __init__(
        self,
        games: list[Game],
        agent_mapping: AgentMapping,
        info_keys: Sequence[str],
        max_episode_steps: int | None,
        heartbeat: Heartbeat,
        first_env: int,
        restarter: EnvRestarter,
        offsets: Offsets | None = None,
    ) -> None:
        """`first_env` is the index of `games[0]` in the whole run."""
        self.num_envs = len(games)
        self._games = games
        self._agent_mapping = agent_mapping
        self._info_keys = info_keys
        self._max_episode_steps = max_episode_steps or math.inf
        self._heartbeat_cells = heartbeat.cells
        self._first_env = first_env
        self._restarter = restarter
        self._offsets = offsets or {}
        self._groups: AgentGroups | None = None
        self._matches: dict[int, MatchState] = {}
        # What the current step will report:
        self._deciding: dict[str, _BatchBuilder] = {}
        self._ended: dict[str, _BatchBuilder] = {}
        self._results: dict[int, tuple[list[float], list[float]]] = {}

    @property
    def roles(self) -> dict[str, RoleSpec]:
        if self._groups is None:
            return {}
        return {name: role.spec for name, role in self._groups.roles.items()}

    @property
    def teams(self) -> Teams:
        if self._groups is None:
            return {}
        return {name: dict(roles) for name, roles in self._groups.teams.items()}

    @property
    def metadata(self) -> Mapping[str, Any]:
        return self._games[0].metadata

    def reset(self, seeds: Sequence[int]) -> Step:
        self._clear_reports()
        failures: Failures = {}
        for env, seed in zip(range(self.num_envs), seeds, strict=True):
            self._heartbeat_cells[ENV] = self._first_env + env
            try:
                self._reset_with_seed(env, seed)
            except (Exception, SystemExit) as error:
                failures[env] = self._restarter.record_or_raise(error)
                self._discard_reports(env)
        self._restarter.after_reset(seeds)
        if failures:
            return self._restart_failed(failures, {}, env_steps=0)
        return self._build_step(env_steps=0)

    def step(self, actions: Actions) -> Step:
        actions_by_env: list[dict[AgentId, Any]] = [{} for _ in self._games]
        for role, batch in self._deciding.items():
            role_actions = batch.role.spec.action.rows(actions[role])
            for (env, agent_id), action in zip(batch.agent_ids, role_actions, strict=True):
                actions_by_env[env][agent_id] = action
        self._clear_reports()
        failures: Failures = {}
        autoreset_failures: Failures = {}
        for env, env_actions in enumerate(actions_by_env):
            self._heartbeat_cells[ENV] = self._first_env + env
            match = self._matches[env]
            try:
                game_step = match.game.step(env_actions)
                match.num_steps += 1
                if match.num_steps >= self._max_episode_steps and not game_step.done:
                    game_step = _truncate(game_step, match.game.pending_rewards())
                self._record(env, game_step)
                if game_step.done:
                    self._results[env] = match.result()
                    self._autoreset(env, autoreset_failures)
            except (Exception, SystemExit) as error:
                failures[env] = self._restarter.record_or_raise(error)
                self._discard_reports(env)
        step = self._build_step(self.num_envs)
        if self._restarter.add_non_finite(step, failures) or autoreset_failures:
            return self._restart_failed(failures, autoreset_failures, self.num_envs - len(failures))
        return step

    def render(self) -> Any:
        return self._games[0].render()

    def close(self) -> None:
        for env, game in enumerate(self._games):
            self._heartbeat_cells[ENV] = self._first_env + env
            game.close()

    def _reset_with_seed(self, env: int, seed: int) -> None:
        """Reset one game. The first game to be reset defines the roles and teams."""
        game = self._games[env]
        game_step = game.reset(seed)
        if self._groups is None:
            self._groups = AgentGroups(game, game_step, self._agent_mapping, self._offsets)
        self._matches[env] = MatchState(game, self._groups)
        self._record_reset(env, game_step)

    def _autoreset(self, env: int, autoreset_failures: Failures) -> None:
        match = self._matches[env]
        try:
            game_step = match.game.reset(None)
        except (Exception, SystemExit) as error:
            autoreset_failures[env] = self._restarter.record_or_raise(error)
        else:
            match.reset_score()
            self._record_reset(env, game_step)

    def _restart_failed(
        self, failures: Failures, autoreset_failures: Failures, env_steps: int
    ) -> Step:
        """Replace the failed games, and return the step with the replacements' first reports."""

        def reset_instance(env: int, seeds: list[int]) -> None:
            if env in failures:
                self._discard_reports(env)
            self._reset_with_seed(env, seeds[0])

        restarts = self._restarter.restart(
            failures, autoreset_failures, self._games, reset_instance
        )
        return self._build_step(env_steps)._replace(restarts=restarts)

    def _record_reset(self, env: int, game_step: GameStep) -> None:
        """Record a reset. If chance alone has already ended the match, reset again."""
        for _ in range(_MAX_EMPTY_MATCHES):
            if not game_step.done:
                self._record(env, game_step)
                return
            game_step = self._games[env].reset(None)
        raise ContractError("game after game is over before any agent has decided")

    def _record(self, env: int, game_step: GameStep) -> None:
        """Update the game's match, and add its agents to the reports."""
        match = self._matches[env]
        agents = match.agents
        ended = [(agent_id, obs, info) for agent_id, obs, info, _ in game_step.ended]
        for agent_id, _, info in chain(ended, game_step.deciding, game_step.idle):
            if agent_id not in agents:
                match.add_agent(agent_id, info)
            if GROUP_REWARD in info:
                match.add_reward(agent_id, convert_reward(info[GROUP_REWARD]), is_group_reward=True)
        for agent_id, reward in game_step.rewards.items():
            if amount := reward if type(reward) is float else convert_reward(reward):
                match.add_reward(agent_id, amount)
        try:
            for agent_id, obs, info, terminated in game_step.ended:
                self._add_ended(env, agents[agent_id], obs, info, terminated)
            for agent_id, obs, info in game_step.deciding:
                self._add_deciding(env, agents[agent_id], obs, info)
        except ContractError as error:
            raise ContractError(f"for agent {agent_id!r}, {error}") from None
        if game_step.done:
            for agent in list(agents.values()):
                self._add_ended(env, agent, obs=None, info={}, terminated=not game_step.truncated)

    def _add_ended(self, env: int, agent: Agent, obs: Any, info: Info, terminated: bool) -> None:
        batch = _batch_for(self._ended, agent.role, _INITIAL_ENDED_CAPACITY)
        batch.add(env, agent, obs)
        drawn = self._games[env].drawn_parameters
        statistics = (
            convert_statistic(key, info.get(key, drawn.get(key))) for key in self._info_keys
        )
        batch.endings.append([terminated, *statistics])
        self._matches[env].remove_agent(agent, info)

    def _add_deciding(self, env: int, agent: Agent, obs: Any, info: Info) -> None:
        role = agent.role
        mask_source = role.mask_source
        batch = _batch_for(self._deciding, role, self.num_envs)
        if obs is None:
            raise ContractError("the observation is None")
        row = batch.add(env, agent, obs)
        if mask_source is None:
            if MASK in info:
                refuse_late_mask(role.spec)
        elif mask_source == "observation" or MASK in info or not role.mask_is_optional:
            mask = get_mask(obs if mask_source == "observation" else info, mask_source)
            masks = batch.obs[MASK]
            is_flat = type(mask) is np.ndarray and mask.shape == masks.shape[1:]
            masks[row] = to_flags(mask) if is_flat else role.spec.flatten_mask(mask)
            if not np.count_nonzero(masks[row]):
                raise ContractError("the action mask allows no action")

    def _clear_reports(self) -> None:
        self._deciding = {}
        self._ended = {}
        self._results = {}

    def _discard_reports(self, env: int) -> None:
        """Remove all that one game has reported in this step."""
        self._deciding = _without_env(self._deciding, env)
        self._ended = _without_env(self._ended, env)
        self._results.pop(env, None)

    def _build_step(self, env_steps: int) -> Step:
        reports = {
            role: Report(
                self._ended[role].to_ended(self._info_keys) if role in self._ended else None,
                self._deciding[role].to_deciding() if role in self._deciding else None,
            )
            for role in {**self._ended, **self._deciding}
        }
        if not self._results:
            return Step(reports, env_steps)
        returns, outcomes = zip(*self._results.values(), strict=True)
        matches = Matches(np.array(list(self._results)), np.array(returns), np.array(outcomes))
        return Step(reports, env_steps, matches)


def _batch_for(batches: dict[str, _BatchBuilder], role: Role, capacity: int) -> _BatchBuilder:
    """Return the role's batch, and create it if this is the role's first agent in the step."""
    return batches.get(role.name) or batches.setdefault(role.name, _BatchBuilder(role, capacity))


def _without_env(batches: Mapping[str, _BatchBuilder], env: int) -> dict[str, _BatchBuilder]:
    remaining = {role: batch.without_env(env) for role, batch in batches.items()}
    return {role: batch for role, batch in remaining.items() if batch.agent_ids}


def _truncate(game_step: GameStep, pending_rewards: Mapping[AgentId, float]) -> GameStep:
    """Return the step as the last of its match, with every living agent truncated."""
    truncated = [(agent_id, obs, info, False) for agent_id, obs, info in game_step.deciding]
    return GameStep(
        deciding=(),
        ended=[*game_step.ended, *truncated],
        rewards={**pending_rewards, **game_step.rewards},
        done=True,
        truncated=True,
        idle=game_step.idle,
    )
