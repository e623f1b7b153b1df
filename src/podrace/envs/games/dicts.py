"""PettingZoo's two interfaces and RLlib's, known by their shape so that neither is imported."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from podrace.core.errors import ContractError
from podrace.envs.games.game import Game, Info, Name, News
from podrace.envs.gym_single import RESET_RESULT, STEP_RESULT

ALL = "__all__"
_NO_INFO: Info = {}


def as_game(env: Any) -> Game | None:
    """Recognise an env whose agents have names."""
    if not (hasattr(env, "reset") and hasattr(env, "step")) or hasattr(env, "num_envs"):
        return None
    if hasattr(env, "agent_iter") and hasattr(env, "last"):
        return TurnBased(env)
    bases = {base.__name__ for base in type(env).__mro__}
    if "turn_based_aec_to_parallel_wrapper" in bases:  # It asks every agent, and hears only one.
        return TurnBased(env.aec_env)
    marks = ("possible_agents", "observation_spaces", "get_observation_space", "_agent_ids")
    if bases & {"ParallelEnv", "MultiAgentEnv"} or any(hasattr(env, mark) for mark in marks):
        return Simultaneous(env)
    plain = isinstance(getattr(env, "observation_space", None), gymnasium.Space)
    return Simultaneous(env) if plain and not isinstance(env, gymnasium.Env) else None


class _ByName(Game):
    def cast(self) -> Sequence[Name]:
        if listed := getattr(self.env, "possible_agents", None):
            return list(listed)
        if spaces := getattr(self.env, "observation_spaces", None):
            return list(spaces)
        named = getattr(self.env, "_agent_ids", None) or getattr(self.env, "agents", None) or ()
        return sorted((agent for agent in named if isinstance(agent, str | int)), key=str)

    def spaces(self, agent: Name) -> tuple[Any, Any]:
        return self._space("observation", agent), self._space("action", agent)

    def _space(self, what: str, agent: Name) -> Any:
        shared = getattr(self.env, f"{what}_space", None)
        if inspect.isroutine(shared):
            return shared(agent)
        if agent in (each := getattr(self.env, f"{what}_spaces", None) or {}):
            return each[agent]
        if isinstance(shared, gymnasium.spaces.Dict) and agent in shared.spaces:
            return shared.spaces[agent]
        if hasattr(self.env, f"get_{what}_space"):
            return getattr(self.env, f"get_{what}_space")(agent)
        if shared is None:
            raise ContractError(f"agent {agent!r} has no {what} space")
        return shared


class Simultaneous(_ByName):
    """Dicts in and dicts out. Each agent that is given an observation and has not ended decides."""

    def cast(self) -> Sequence[Name]:
        shared = getattr(self.env, "observation_space", None)
        by_agent = isinstance(shared, gymnasium.spaces.Dict) and self._alive.keys() & shared.keys()
        return super().cast() or (list(shared.keys()) if shared and by_agent else [])

    def reset(self, seed: int | None) -> News:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Mapping)):
            raise ContractError(f"{RESET_RESULT}, each by agent")
        self._lists_agents = any(base.__name__ == "ParallelEnv" for base in type(self.env).__mro__)
        living = self.env.agents if self._lists_agents else result[0]
        infos = result[1] or {}
        asked = [(a, obs, infos.get(a) or _NO_INFO) for a, obs in result[0].items() if a in living]
        self._alive = dict.fromkeys(agent for agent, _, _ in asked)
        return News(asked, (), {})

    def step(self, actions: dict[Name, Any]) -> News:
        result = self.env.step(actions)
        try:
            observations, rewards, terminated, truncated, infos = result
            cut_short = bool(truncated.get(ALL))
            over = bool(terminated.get(ALL))
            speaks_for_all = ALL in terminated or ALL in truncated
            alive = self._alive
            # PettingZoo's own list has the last word, as its dicts may hold agents long dead.
            living = None if speaks_for_all or not self._lists_agents else set(self.env.agents)
            for agent in observations:
                new = agent not in alive and (living is None or agent in living)
                if new and not (terminated.get(agent) or truncated.get(agent)):
                    alive[agent] = None
        except (TypeError, ValueError, AttributeError):
            raise ContractError(f"{STEP_RESULT}, each a dict by agent") from None
        deciding, ended, idle = [], [], []
        for agent in alive:
            obs, info = observations.get(agent), infos.get(agent) or _NO_INFO
            if terminated.get(agent):
                ended.append((agent, obs, info, True))
            elif truncated.get(agent):
                ended.append((agent, obs, info, False))
            elif over or cut_short or (living is not None and agent not in living):
                ended.append((agent, obs, info, over or not cut_short))
            elif obs is not None:
                deciding.append((agent, obs, info))
            elif info:
                idle.append((agent, None, info))
        for agent, *_ in ended:
            del alive[agent]
        nobody_left = not speaks_for_all and not alive and not living
        return News(deciding, ended, rewards, over or cut_short or nobody_left, idle=idle)


class TurnBased(_ByName):
    """PettingZoo's AEC. A step is one live agent's turn, with the dead agents' turns after it.

    An agent's reward is read from `last` at its own next turn, so it belongs to its own move.
    """

    def reset(self, seed: int | None) -> News:
        self.env.reset(seed=seed)
        self._unreported: dict[Name, float] = {}
        return self._advance()

    def step(self, actions: dict[Name, Any]) -> News:
        self.env.step(*actions.values())
        # An env's own running sums may still hold what an agent has been told, so they will not do.
        for agent, reward in self.env.rewards.items():
            if reward:
                self._unreported[agent] = self._unreported.get(agent, 0.0) + reward
        return self._advance()

    def unreported(self) -> Mapping[Name, float]:
        return self._unreported

    def _advance(self) -> News:
        env, rewards = self.env, {}
        ended: list[tuple[Name, Any, Info, bool]] = []
        while env.agents:
            agent = env.agent_selection
            if agent in rewards:
                raise ContractError(f"agent {agent!r} has ended, but step(None) did not remove it")
            obs, rewards[agent], terminated, truncated, info = env.last()
            self._unreported.pop(agent, None)
            if not (terminated or truncated):
                return News([(agent, obs, info or _NO_INFO)], ended, rewards)
            ended.append((agent, obs, info or _NO_INFO, bool(terminated)))
            env.step(None)
        return News((), ended, rewards, over=True)
