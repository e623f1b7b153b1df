"""The game for Gymnasium's tuple style, in which the agents are positions in tuples and lists."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from podrace.core.errors import ContractError
from podrace.core.spaces import MASK
from podrace.envs.games.game import AgentId, Game, GameStep, Info, checked_flag, checked_info
from podrace.envs.gym_conversion import BAD_RESET_RESULT, BAD_STEP_RESULT


def spaces_by_position(space: Any) -> Sequence[gymnasium.Space[Any]]:
    """Return the parts of a `Tuple` space or of a list of spaces, and nothing for anything else."""
    if not isinstance(space, gymnasium.spaces.Tuple | list | tuple):
        return ()
    return tuple(space) if all(isinstance(part, gymnasium.Space) for part in space) else ()


class TupleGame(Game):
    """An env with an observation, an action and a reward for each position, as in lbforaging.

    The flags and the info may be shared, or given for each position. The env needs a full tuple of
    actions, so an agent that has ended repeats its last action until the others have ended too.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        observation_spaces = spaces_by_position(env.observation_space)
        spaces = list(zip(observation_spaces, spaces_by_position(env.action_space), strict=True))
        self._spaces = dict(zip(_name_agents(spaces), spaces, strict=True))
        # Several roles would otherwise be taken for opposing teams.
        self.cooperative = any(pair != spaces[0] for pair in spaces)
        self._actions: dict[AgentId, Any] = dict.fromkeys(self._spaces)
        self._alive: set[AgentId] = set()

    def possible_agents(self) -> Sequence[AgentId]:
        return list(self._spaces)

    def spaces(self, agent: AgentId) -> tuple[Any, Any]:
        return self._spaces[agent]

    def reset(self, seed: int | None) -> GameStep:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise ContractError(BAD_RESET_RESULT)
        observations = self._by_agent(result[0], "observation")
        infos = self._infos(result[1])
        self._alive = set(self._spaces)
        deciding = [(agent, obs, infos[agent]) for agent, obs in observations.items()]
        return GameStep(deciding, ended=(), rewards={})

    def step(self, actions: dict[AgentId, Any]) -> GameStep:
        self._actions.update(actions)
        result = self.env.step(tuple(self._actions.values()))
        if not (isinstance(result, tuple | list) and len(result) == 5):
            raise ContractError(BAD_STEP_RESULT)
        observations, rewards, terminated, truncated, info = result
        terminations = self._flags(terminated, "terminated")
        truncations = self._flags(truncated, "truncated")
        infos = self._infos(info)
        deciding = []
        ended = []
        for agent, obs in self._by_agent(observations, "observation").items():
            if agent not in self._alive:
                continue
            if terminations[agent] or truncations[agent]:
                ended.append((agent, obs, infos[agent], terminations[agent]))
                self._alive.remove(agent)
            else:
                deciding.append((agent, obs, infos[agent]))
        return GameStep(deciding, ended, self._by_agent(rewards, "reward"), done=not self._alive)

    def _by_agent(self, values: Any, name: str) -> dict[AgentId, Any]:
        count = len(self._spaces)
        if not _is_sequence(values) or len(values) != count:
            found = len(values) if _is_sequence(values) else f"one {type(values).__name__}"
            raise ContractError(f"each of the {count} agents needs its own {name}, not {found}")
        return dict(zip(self._spaces, values, strict=True))

    def _flags(self, flags: Any, name: str) -> dict[AgentId, bool]:
        if not _is_sequence(flags):
            return dict.fromkeys(self._spaces, bool(flags))
        flags = self._by_agent(flags, f"{name} flag")
        return {agent: checked_flag(flag, name, agent) for agent, flag in flags.items()}

    def _infos(self, info: Any) -> Mapping[AgentId, Info]:
        if _is_sequence(info):
            infos = self._by_agent(info, "info")
        elif isinstance(info, Mapping) and MASK in info:
            masks = self._by_agent(info[MASK], f"mask in info[{MASK!r}]")
            infos = {agent: {**info, MASK: mask} for agent, mask in masks.items()}
        else:
            infos = dict.fromkeys(self._spaces, info)
        return {agent: checked_info(own_info, agent) for agent, own_info in infos.items()}


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _name_agents(spaces: Sequence[tuple[Any, Any]]) -> list[AgentId]:
    """Return names that give one role to the agents with the same spaces."""
    first_alike = [spaces.index(pair) for pair in spaces]
    if not any(first_alike):
        return [f"agent_{position}" for position in range(len(spaces))]
    kinds = sorted(set(first_alike))
    return [f"kind{kinds.index(first)}_{position}" for position, first in enumerate(first_alike)]
