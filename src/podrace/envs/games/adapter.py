"""Steps games one after another, and reports their agents by role, as whole arrays."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from podrace.core.errors import ContractError
from podrace.core.heartbeat import ENV, Heartbeat
from podrace.core.spaces import MASK, Arrays, RoleSpec
from podrace.core.steps import Actions, Deciding, Ended, Matches, Report, Step, Teams, take
from podrace.envs import gym_spaces
from podrace.envs.games.agent_groups import AgentGroups, Role
from podrace.envs.games.game import Game, Info, Name, News
from podrace.envs.games.live_agents import GROUP_REWARD, Agent, LiveAgents
from podrace.envs.games.naming import Naming
from podrace.envs.gym_single import reward_number
from podrace.envs.restarter import EnvRestarter, Failures

_MOST_EMPTY_GAMES = 100


class _Rows:
    """Some agents of one role. Each observation is copied at once, as an env may reuse it."""

    def __init__(self, role: Role, expected: int) -> None:
        self.role, self.obs, self._room = role, role.spec.empty(expected), expected
        self.names: list[tuple[int, Name]] = []
        self._numbers: list[tuple[int, int, int, float, float]] = []
        self.endings: list[list[float]] = []

    def add(self, env: int, agent: Agent, obs: Any) -> int:
        row, space = len(self.names), self.role.spec.observation
        if row == self._room:
            more, self._room = self.role.spec.empty(row), 2 * row
            self.obs = {name: np.concatenate([v, more[name]]) for name, v in self.obs.items()}
        if obs is not None:
            space.write(self.obs, row, obs)
            agent.last_obs = self.obs, row
        else:
            batch, last = agent.last_obs or (None, 0)
            for leaf in space:
                blank = 0 if leaf.kind == "box" else leaf.low
                self.obs[leaf.name][row] = batch[leaf.name][last] if batch else blank
        self.names.append((env, agent.name))
        self._numbers.append((env, agent.slot, agent.team, agent.reward, agent.group_reward))
        agent.reward = agent.group_reward = 0.0
        return row

    def without(self, env: int) -> "_Rows":
        """Return a copy, since agents refer to these rows for their last observations."""
        rows = [row for row, (theirs, _) in enumerate(self.names) if theirs != env]
        kept = _Rows(self.role, self._room)
        for name, values in kept.obs.items():
            values[: len(rows)] = self.obs[name][rows]
        kept.names = [self.names[row] for row in rows]
        kept._numbers = [self._numbers[row] for row in rows]
        kept.endings = [self.endings[row] for row in rows if row < len(self.endings)]
        return kept

    def deciding(self) -> Deciding:
        numbers = np.array(self._numbers).T
        env, slot, team = numbers[:3].astype(np.int32, order="C")
        obs: Arrays = self.obs if len(env) == self._room else take(self.obs, slice(len(env)))
        shared = numbers[4].copy() if numbers[4].any() else None
        return Deciding(env, slot, obs, numbers[3].copy(), team, shared)

    def ended(self, info_keys: Sequence[str]) -> Ended:
        rows, (terminated, *numbers) = self.deciding(), np.array(self.endings).T
        info = dict(zip(info_keys, numbers, strict=True))
        return Ended(*rows[:4], terminated.astype(bool), info, *rows[4:])


class Games:
    def __init__(
        self,
        games: list[Game],
        naming: Naming,
        info_keys: Sequence[str],
        max_steps: int | None,
        heartbeat: Heartbeat,
        first: int,
        restarter: EnvRestarter,
    ) -> None:
        self.num_envs = len(games)
        self._games, self._naming, self._info_keys = games, naming, info_keys
        self._max_steps = max_steps or math.inf
        self._cells, self._first, self._restarter = heartbeat.cells, first, restarter
        self._tables: dict[int, LiveAgents] = {}
        self._company: AgentGroups | None = None
        self._deciding: dict[str, _Rows] = {}
        self._ended: dict[str, _Rows] = {}
        self._matches: list[tuple[int, list[float], list[float]]] = []

    @property
    def roles(self) -> dict[str, RoleSpec]:
        return {k: role.spec for k, role in self._company.roles.items()} if self._company else {}

    @property
    def teams(self) -> Teams:
        return {k: dict(roles) for k, roles in self._company.teams.items()} if self._company else {}

    @property
    def metadata(self) -> Mapping[str, Any]:
        return self._games[0].metadata

    def reset(self, seeds: Sequence[int]) -> Step:
        self._clear()
        failed: Failures = {}
        for env, seed in zip(range(self.num_envs), seeds, strict=True):
            self._cells[ENV] = self._first + env
            try:
                self._open(env, [seed])
            except (Exception, SystemExit) as error:
                self._fail(env, error, failed)
        self._restarter.seeded(seeds)
        return self._mend(failed, {}, 0) if failed else self._report(0)

    def step(self, actions: Actions) -> Step:
        by_env: list[dict[Name, Any]] = [{} for _ in self._games]
        for role, rows in self._deciding.items():
            chosen = rows.role.spec.action.rows(actions[role])
            for (env, name), action in zip(rows.names, chosen, strict=True):
                by_env[env][name] = action
        self._clear()
        failed: Failures = {}
        unbegun: Failures = {}
        for env, own in enumerate(by_env):
            self._cells[ENV], table = self._first + env, self._tables[env]
            try:
                news = table.game.step(own)
                table.steps += 1
                if table.steps >= self._max_steps and not news.over:
                    news = _cut_short(news, table.game.unreported())
                self._hear(env, news)
                if news.over:
                    self._matches.append((env, *table.result()))
                    self._begin_again(env, unbegun)
            except (Exception, SystemExit) as error:
                self._fail(env, error, failed)
        step = self._report(self.num_envs)
        if self._restarter.screen(step, failed) or unbegun:
            return self._mend(failed, unbegun, self.num_envs - len(failed))
        return step

    def render(self) -> Any:
        return self._games[0].render()

    def close(self) -> None:
        for env, game in enumerate(self._games):
            self._cells[ENV] = self._first + env
            game.close()

    def _open(self, env: int, seeds: Sequence[int]) -> None:
        game = self._games[env]
        news = game.reset(seeds[0])
        self._company = self._company or AgentGroups(game, news, self._naming)
        self._tables[env] = LiveAgents(game, self._company)
        self._begin(env, news)

    def _begin_again(self, env: int, unbegun: Failures) -> None:
        table = self._tables[env]
        try:
            news = table.game.reset(None)
        except (Exception, SystemExit) as error:
            unbegun[env] = self._restarter.excuse(error)
        else:
            table.begin()
            self._begin(env, news)

    def _fail(self, env: int, error: BaseException, failed: Failures) -> None:
        failed[env] = self._restarter.excuse(error)
        self._forget(env)

    def _forget(self, env: int) -> None:
        """Take back all that a game has reported in this step."""
        self._deciding, self._ended = (
            {role: kept for role, rows in by_role.items() if (kept := rows.without(env)).names}
            for by_role in (self._deciding, self._ended)
        )
        self._matches = [match for match in self._matches if match[0] != env]

    def _mend(self, failed: Failures, unbegun: Failures, env_steps: int) -> Step:
        def begin(env: int, seeds: Sequence[int]) -> None:
            if env in failed:
                self._forget(env)
            self._open(env, seeds)

        restarts = self._restarter.revive(failed, unbegun, self._games, begin)
        return self._report(env_steps)._replace(restarts=restarts)

    def _begin(self, env: int, news: News) -> None:
        """A game that chance alone decides has nothing to teach, and is dealt again."""
        for _ in range(_MOST_EMPTY_GAMES):
            if not news.over:
                return self._hear(env, news)
            news = self._games[env].reset(None)
        raise ContractError("game after game is over before any agent has decided")

    def _hear(self, env: int, news: News) -> None:
        table = self._tables[env]
        alive = table.alive
        for name, _, info in (*(ending[:3] for ending in news.ended), *news.deciding, *news.idle):
            if name not in alive:
                table.enter(name, info)
            if GROUP_REWARD in info:
                table.pay(name, reward_number(info[GROUP_REWARD]), shared=True)
        for name, reward in news.rewards.items():
            if amount := reward if type(reward) is float else reward_number(reward):
                table.pay(name, amount)
        name = None
        try:
            for name, obs, info, terminated in news.ended:
                self._end(env, alive[name], obs, info, terminated)
            for name, obs, info in news.deciding:
                self._ask(env, alive[name], obs, info)
        except ContractError as error:
            raise ContractError(f"for agent {name!r}, {error}") from None
        for agent in list(alive.values()) if news.over else ():
            self._end(env, agent, None, {}, not news.cut_short)

    def _end(self, env: int, agent: Agent, obs: Any, info: Info, terminated: bool) -> None:
        rows = self._rows(self._ended, agent.role, 4)
        rows.add(env, agent, obs)
        numbers = (gym_spaces.info_number(key, info.get(key)) for key in self._info_keys)
        rows.endings.append([terminated, *numbers])
        self._tables[env].leave(agent, info)

    def _ask(self, env: int, agent: Agent, obs: Any, info: Info) -> None:
        role, source = agent.role, agent.role.mask_source
        rows = self._rows(self._deciding, role, self.num_envs)
        if obs is None:
            raise ContractError("the observation is None")
        row = rows.add(env, agent, obs)
        if source is None:
            if MASK in info:
                gym_spaces.refuse_late_mask(role.spec)
        elif source == "observation" or MASK in info or not role.mask_is_a_guess:
            given = gym_spaces.mask_in(obs if source == "observation" else info, source)
            masks = rows.obs[MASK]
            flat = type(given) is np.ndarray and given.shape == masks.shape[1:]
            masks[row] = given if flat else role.spec.flatten_mask(given)
            if not np.count_nonzero(masks[row]):
                raise ContractError("the action mask allows no action")

    def _rows(self, by_role: dict[str, _Rows], role: Role, expected: int) -> _Rows:
        return by_role.get(role.name) or by_role.setdefault(role.name, _Rows(role, expected))

    def _clear(self) -> None:
        self._deciding, self._ended, self._matches = {}, {}, []

    def _report(self, env_steps: int) -> Step:
        reports = {
            role: Report(
                self._ended[role].ended(self._info_keys) if role in self._ended else None,
                self._deciding[role].deciding() if role in self._deciding else None,
            )
            for role in {**self._ended, **self._deciding}
        }
        columns = map(np.array, zip(*self._matches, strict=True))
        return Step(reports, env_steps, Matches(*columns) if self._matches else None)


def _cut_short(news: News, unreported: Mapping[Name, float]) -> News:
    ended = [*news.ended, *((*asked, False) for asked in news.deciding)]
    rewards = {**unreported, **news.rewards}
    return News((), ended, rewards, over=True, cut_short=True, idle=news.idle)
