"""Godot games as an `Env`. Each of their policy names is a role."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from podrace.core.errors import ContractError
from podrace.core.heartbeat import Heartbeat
from podrace.core.spaces import Array, Space
from podrace.core.steps import Actions, Agents, Deciding, Ended, Report, concatenate_arrays
from podrace.envs.external.envs import ExternalEnvs, RestartRule, StepContent
from podrace.envs.gym_conversion import convert_statistic
from podrace.godot.game import GodotGame
from podrace.godot.messages import Reply
from podrace.godot.options import GodotOptions
from podrace.godot.spaces import read_observations, role_spec, write_actions

_TRUNCATED = "TimeLimit.truncated"
_FINAL_OBSERVATION = "terminal_observation"


class _RoleAgents(NamedTuple):
    """The agents of one role in one game. Every one of them decides at every step."""

    indices: list[int]
    """Their places in the game's messages."""
    env: Array
    slot: Array


@dataclass
class _Scene:
    """What is known about one game's agents."""

    game: GodotGame
    roles: dict[str, _RoleAgents]
    was_just_reset: bool = False


class GodotEnvs(ExternalEnvs[GodotGame]):
    """An env is a game. In an env step, each of its agents acts once."""

    def __init__(
        self,
        new_game: Callable[[int], GodotGame],
        envs: range,
        heartbeat: Heartbeat,
        restart_rule: RestartRule,
        options: GodotOptions,
        info_keys: Sequence[str],
    ) -> None:
        self._options = options
        self._info_keys = info_keys
        self._scenes: dict[int, _Scene] = {}
        super().__init__(new_game, envs, heartbeat, [restart_rule])

    def _send_reset(self, env: int, seed: int) -> None:
        self._processes[env].send_reset(seed)

    def _send_actions(self, actions: Actions) -> None:
        rows = {
            role: iter(write_actions(self.roles[role].action, arrays))
            for role, arrays in actions.items()
        }
        for game in self._processes:
            game.send_actions([next(rows[agent.policy]) for agent in game.agents])

    def _read_step(self, answers: Iterator[tuple[int, Any]]) -> StepContent:
        ended: dict[str, list[Ended]] = defaultdict(list)
        deciding: dict[str, list[Deciding]] = defaultdict(list)
        for env, reply in answers:
            game = self._processes[env]
            try:
                for role, report in self._read_reply(self._scene_of(env), reply):
                    if report.ended is not None:
                        ended[role].append(report.ended)
                    if report.deciding is not None:
                        deciding[role].append(report.deciding)
            except ContractError as error:
                raise ContractError(f"{game.name} cannot be read: {error}") from None
        reports = {role: Report(_join(ended[role]), _join(deciding[role])) for role in deciding}
        return reports, ()

    def _scene_of(self, env: int) -> _Scene:
        """Return the env's scene. If its game is new, first learn its roles and check them."""
        game = self._processes[env]
        if env in self._scenes and self._scenes[env].game is game:
            return self._scenes[env]
        indices: dict[str, list[int]] = defaultdict(list)
        for index, agent in enumerate(game.agents):
            try:
                spec = role_spec(agent, self._options)
                if difference := spec.difference(self.roles.setdefault(agent.policy, spec)):
                    raise ContractError(
                        f"{difference}. Agents with different spaces need different Policy Names"
                    )
            except ContractError as error:
                raise ContractError(f"for agent {index} of {agent.policy!r}, {error}") from None
            indices[agent.policy].append(index)
        roles = {
            role: _RoleAgents(members, np.full(len(members), env), np.arange(len(members)))
            for role, members in indices.items()
        }
        self._scenes[env] = _Scene(game, roles)
        return self._scenes[env]

    def _read_reply(self, scene: _Scene, reply: Reply) -> Iterator[tuple[str, Report]]:
        """Yield each role's report. The observation beside a `done` begins the next episode.

        Many games answer a reset by ending their episodes, and the plugin reports those endings
        with the next step. Those episodes were abandoned, so they and their rewards are dropped.
        """
        for role, agents in scene.roles.items():
            space = self.roles[role].observation
            reward = reply.reward[agents.indices]
            done = reply.done[agents.indices]
            ended = None
            if done.any() and not scene.was_just_reset:
                ended = self._read_endings(space, agents, reply, done.nonzero()[0])
            reward[done] = 0.0
            obs = read_observations(space, [reply.obs[index] for index in agents.indices])
            yield role, Report(ended, Deciding(agents.env, agents.slot, obs, reward))
        scene.was_just_reset = reply.is_reset

    def _read_endings(self, space: Space, agents: _RoleAgents, reply: Reply, rows: Array) -> Ended:
        indices = [agents.indices[row] for row in rows]
        infos = [reply.info[index] or {} for index in indices]
        if not all(isinstance(info, dict) for info in infos):
            raise ContractError("an agent's get_info() did not return a Dictionary")
        final_obs = [
            info.get(_FINAL_OBSERVATION) or reply.obs[index]
            for index, info in zip(indices, infos, strict=True)
        ]
        return Ended(
            env=agents.env[rows],
            slot=agents.slot[rows],
            obs=read_observations(space, final_obs),
            reward=reply.reward[indices],
            terminated=np.array([not info.get(_TRUNCATED) for info in infos]),
            info={
                key: np.array([convert_statistic(key, info.get(key)) for info in infos])
                for key in self._info_keys
            },
        )


def _join(parts: list[Agents]) -> Agents | None:
    """Concatenate the batches of several games."""
    if len(parts) <= 1:
        return parts[0] if parts else None
    columns: list[Any] = []
    for column in zip(*parts, strict=True):
        if isinstance(column[0], dict):
            columns.append(concatenate_arrays(column))
        else:
            columns.append(None if column[0] is None else np.concatenate(column))
    return type(parts[0])(*columns)
