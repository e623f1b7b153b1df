"""Games for PettingZoo's parallel and AEC envs, and for RLlib's `MultiAgentEnv`.

The envs are recognised by their attributes and class names, so neither library is imported. This
is the only module that knows names from inside those libraries.
"""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import gymnasium

from podrace.core.errors import ContractError
from podrace.envs.games.game import AgentId, Game, GameStep, Info
from podrace.envs.gym_conversion import BAD_RESET_RESULT, BAD_STEP_RESULT

_ALL_AGENTS = "__all__"
"""RLlib's key, in the dicts of terminations and truncations, for the whole game."""
_RLLIB_AGENT_IDS = "_agent_ids"
"""The attribute in which envs that were written for older versions of RLlib list their agents."""
_MULTI_AGENT_ATTRIBUTES = (
    "possible_agents",
    "observation_spaces",
    "get_observation_space",
    _RLLIB_AGENT_IDS,
)
_NO_INFO: Info = {}


def as_game(env: Any) -> Game | None:
    """Return the env as a `Game` if its agents have names, and otherwise None."""
    if not (hasattr(env, "reset") and hasattr(env, "step")) or hasattr(env, "num_envs"):
        return None
    if hasattr(env, "agent_iter") and hasattr(env, "last"):
        return TurnBasedGame(env)
    class_names = _class_names(env)
    if "turn_based_aec_to_parallel_wrapper" in class_names:
        # That wrapper asks every agent for an action, but uses only one.
        return TurnBasedGame(env.aec_env)
    if class_names & {"ParallelEnv", "MultiAgentEnv"}:
        return ParallelGame(env)
    if any(hasattr(env, name) for name in _MULTI_AGENT_ATTRIBUTES):
        return ParallelGame(env)
    has_gym_space = isinstance(getattr(env, "observation_space", None), gymnasium.Space)
    return ParallelGame(env) if has_gym_space and not isinstance(env, gymnasium.Env) else None


def _class_names(env: Any) -> set[str]:
    return {base.__name__ for base in type(env).__mro__}


class _DictGame(Game):
    """Finds an env's agents and spaces, in whichever of the usual ways the env declares them."""

    def possible_agents(self) -> Sequence[AgentId]:
        if agents := getattr(self.env, "possible_agents", None):
            return list(agents)
        if spaces := getattr(self.env, "observation_spaces", None):
            return list(spaces)
        agents = getattr(self.env, _RLLIB_AGENT_IDS, None) or getattr(self.env, "agents", None)
        return sorted((agent for agent in agents or () if isinstance(agent, str | int)), key=str)

    def spaces(self, agent: AgentId) -> tuple[Any, Any]:
        return self._space("observation", agent), self._space("action", agent)

    def _space(self, kind: Literal["observation", "action"], agent: AgentId) -> Any:
        space = getattr(self.env, f"{kind}_space", None)
        if inspect.isroutine(space):
            return space(agent)
        if agent in (space_by_agent := getattr(self.env, f"{kind}_spaces", None) or {}):
            return space_by_agent[agent]
        if isinstance(space, gymnasium.spaces.Dict) and agent in space.spaces:
            return space.spaces[agent]
        if hasattr(self.env, f"get_{kind}_space"):
            return getattr(self.env, f"get_{kind}_space")(agent)
        if space is None:
            raise ContractError(f"agent {agent!r} has no {kind} space")
        return space


class ParallelGame(_DictGame):
    """An env that takes and returns dicts by agent. Each living agent with an observation acts."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._is_pettingzoo = "ParallelEnv" in _class_names(env)
        self._alive: dict[AgentId, None] = {}
        """The living agents, as a set that keeps its order."""

    def possible_agents(self) -> Sequence[AgentId]:
        if agents := super().possible_agents():
            return agents
        space = getattr(self.env, "observation_space", None)
        if isinstance(space, gymnasium.spaces.Dict) and self._alive.keys() & space.keys():
            return list(space.keys())
        return []

    def reset(self, seed: int | None) -> GameStep:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Mapping)):
            raise ContractError(f"{BAD_RESET_RESULT}, each by agent")
        observations, infos = result
        infos = infos or {}
        alive = self.env.agents if self._is_pettingzoo else observations
        deciding = [
            (agent, obs, infos.get(agent) or _NO_INFO)
            for agent, obs in observations.items()
            if agent in alive
        ]
        self._alive = dict.fromkeys(agent for agent, _, _ in deciding)
        return GameStep(deciding, ended=(), rewards={})

    def step(self, actions: dict[AgentId, Any]) -> GameStep:
        result = self.env.step(actions)
        alive = self._alive
        try:
            observations, rewards, terminations, truncations, infos = result
            all_truncated = bool(truncations.get(_ALL_AGENTS))
            all_terminated = bool(terminations.get(_ALL_AGENTS))
            has_all_key = _ALL_AGENTS in terminations or _ALL_AGENTS in truncations
            # PettingZoo's `agents` says who is alive. Its dicts may hold agents that ended earlier.
            listed = set(self.env.agents) if self._is_pettingzoo and not has_all_key else None
            for agent in observations:
                is_new = agent not in alive and (listed is None or agent in listed)
                if is_new and not (terminations.get(agent) or truncations.get(agent)):
                    alive[agent] = None
        except (TypeError, ValueError, AttributeError):
            raise ContractError(f"{BAD_STEP_RESULT}, each a dict by agent") from None
        deciding = []
        ended = []
        idle = []
        for agent in alive:
            obs = observations.get(agent)
            info = infos.get(agent) or _NO_INFO
            if terminations.get(agent):
                ended.append((agent, obs, info, True))
            elif truncations.get(agent):
                ended.append((agent, obs, info, False))
            elif all_terminated or all_truncated or (listed is not None and agent not in listed):
                ended.append((agent, obs, info, all_terminated or not all_truncated))
            elif obs is not None:
                deciding.append((agent, obs, info))
            elif info:
                idle.append((agent, None, info))
        for agent, *_ in ended:
            del alive[agent]
        nobody_left = not has_all_key and not alive and not listed
        done = all_terminated or all_truncated or nobody_left
        return GameStep(deciding, ended, rewards, done, idle=idle)


class TurnBasedGame(_DictGame):
    """A PettingZoo AEC env. A step is one living agent's turn, and then the ended agents' turns.

    An agent's reward is read from `last` at its own next turn, so it belongs to its own action.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._pending_rewards: dict[AgentId, float] = {}

    def reset(self, seed: int | None) -> GameStep:
        self.env.reset(seed=seed)
        self._pending_rewards = {}
        return self._advance_to_next_decision()

    def step(self, actions: dict[AgentId, Any]) -> GameStep:
        self.env.step(*actions.values())
        # The env's own sums cannot be used: they may include rewards that were already reported.
        for agent, reward in self.env.rewards.items():
            if reward:
                self._pending_rewards[agent] = self._pending_rewards.get(agent, 0.0) + reward
        return self._advance_to_next_decision()

    def pending_rewards(self) -> Mapping[AgentId, float]:
        return self._pending_rewards

    def _advance_to_next_decision(self) -> GameStep:
        env = self.env
        rewards = {}
        ended: list[tuple[AgentId, Any, Info, bool]] = []
        while env.agents:
            agent = env.agent_selection
            if agent in rewards:
                raise ContractError(f"agent {agent!r} has ended, but step(None) did not remove it")
            obs, rewards[agent], terminated, truncated, info = env.last()
            self._pending_rewards.pop(agent, None)
            if not (terminated or truncated):
                return GameStep([(agent, obs, info or _NO_INFO)], ended, rewards)
            ended.append((agent, obs, info or _NO_INFO, bool(terminated)))
            env.step(None)
        return GameStep((), ended, rewards, done=True)
