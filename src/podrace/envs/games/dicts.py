"""The game for PettingZoo's parallel envs and RLlib's `MultiAgentEnv`, which use dicts by agent."""

import inspect
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any, Literal

import gymnasium

from podrace.core.errors import ContractError
from podrace.envs.games.game import AgentId, Game, GameStep, checked_flag, checked_info
from podrace.envs.gym_conversion import BAD_RESET_RESULT, BAD_STEP_RESULT

RLLIB_AGENT_IDS = "_agent_ids"
"""The attribute in which envs that were written for older versions of RLlib list their agents."""
_ALL_AGENTS = "__all__"
"""RLlib's key, in the dicts of terminations and truncations, for the whole game."""
_STEP_PARTS = "observations", "rewards", "terminations", "truncations", "infos"
_MAX_STEPS_WITHOUT_AGENTS = 10_000
_OWN_GENERATOR_ADVICE = (
    "In reset, set self.rng = np.random.default_rng(seed) only if seed is not None, and draw only "
    "from self.rng."
)


def class_names(env: Any) -> set[str]:
    return {base.__name__ for base in type(env).__mro__}


class DictGame(Game):
    """Finds an env's agents and spaces, in whichever of the usual ways the env declares them."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if not isinstance(env, gymnasium.Env):
            self.seeding_advice = _OWN_GENERATOR_ADVICE

    def listed_agents(self) -> list[AgentId]:
        """Return a copy of a PettingZoo env's `agents`."""
        agents = getattr(self.env, "agents", None)
        if not isinstance(agents, Iterable):
            raise ContractError("env.agents must list the living agents. Set it in reset")
        return list(agents)

    def possible_agents(self) -> Sequence[AgentId]:
        if agents := getattr(self.env, "possible_agents", None):
            return list(agents)
        if spaces := getattr(self.env, "observation_spaces", None):
            return list(spaces)
        agents = getattr(self.env, RLLIB_AGENT_IDS, None) or getattr(self.env, "agents", None)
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
        if isinstance(space, dict) and agent in space:
            return space[agent]
        if hasattr(self.env, f"get_{kind}_space"):
            return getattr(self.env, f"get_{kind}_space")(agent)
        if space is None:
            raise ContractError(f"agent {agent!r} has no {kind} space")
        return space


class ParallelGame(DictGame):
    """An env that takes and returns dicts by agent. Each living agent with an observation acts."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._is_pettingzoo = "ParallelEnv" in class_names(env)
        self._alive: dict[AgentId, None] = {}
        """The living agents, as a set that keeps its order."""
        self._possible: set[AgentId] = set()
        self._departed: set[AgentId] = set()
        """The agents that have ended. Only those that the env lists are kept, to bound the set."""
        self._steps_without_agents = 0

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
        observations = result[0]
        infos = _checked_dict(result[1], "infos", "reset")
        alive = self.listed_agents() if self._is_pettingzoo else observations
        deciding = [
            (agent, obs, checked_info(infos.get(agent), agent))
            for agent, obs in observations.items()
            if agent in alive
        ]
        if observations and not deciding:
            raise ContractError(
                f"reset gave observations for {list(observations)}, but env.agents is {alive}. "
                "Fill env.agents in every reset, and key the observations by those names"
            )
        self._alive = dict.fromkeys(agent for agent, _, _ in deciding)
        self._possible = set(self.possible_agents())
        self._departed = set()
        self._steps_without_agents = 0
        return GameStep(deciding, ended=(), rewards={})

    def step(self, actions: dict[AgentId, Any]) -> GameStep:
        result = self.env.step(actions)
        if not (isinstance(result, tuple | list) and len(result) == len(_STEP_PARTS)):
            raise ContractError(f"{BAD_STEP_RESULT}, each a dict by agent")
        observations, rewards, terminations, truncations, infos = (
            part if type(part) is dict else _checked_dict(part, name, "step")
            for part, name in zip(result, _STEP_PARTS, strict=True)
        )
        terminated = _flagged_agents(terminations, "terminated")
        truncated = _flagged_agents(truncations, "truncated")
        all_ended = _ALL_AGENTS in terminated or _ALL_AGENTS in truncated
        has_all_key = _ALL_AGENTS in terminations or _ALL_AGENTS in truncations
        # PettingZoo's `agents` says who is alive. Its dicts may hold agents that ended earlier.
        listed = set(self.listed_agents()) if self._is_pettingzoo and not has_all_key else None
        alive = self._alive
        for agent in observations:
            is_new = agent not in alive and (listed is None or agent in listed)
            if is_new and agent not in terminated and agent not in truncated:
                alive[agent] = None
        if alive.keys().isdisjoint(rewards):
            self._refuse_unknown_agents(rewards)
        deciding = []
        ended = []
        idle = []
        for agent in alive:
            obs = observations.get(agent)
            info = checked_info(infos.get(agent), agent)
            if agent in terminated or agent in truncated:
                ended.append((agent, obs, info, agent in terminated))
            elif all_ended or (listed is not None and agent not in listed):
                ended.append((agent, obs, info, _ALL_AGENTS in terminated or not all_ended))
            elif obs is not None:
                deciding.append((agent, obs, info))
            elif info:
                idle.append((agent, None, info))
        for agent, *_ in ended:
            del alive[agent]
            self._departed.add(agent)
        if ended:
            self._departed &= self._possible if listed is None else listed
        done = all_ended or (not alive and self._nobody_can_join(listed, has_all_key))
        self._steps_without_agents = 0 if alive or done else self._steps_without_agents + 1
        if self._steps_without_agents > _MAX_STEPS_WITHOUT_AGENTS:
            raise _endless_game_error(has_all_key)
        return GameStep(deciding, ended, rewards, done, idle=idle)

    def _nobody_can_join(self, listed: set[AgentId] | None, has_all_key: bool) -> bool:
        """Whether a game that has no living agent is over, though it may not say so."""
        if not has_all_key:
            return not listed or listed <= self._departed
        # An env that empties `agents` but denies that the game is over may bring them back.
        agents = getattr(self.env, "agents", None)
        has_emptied_agents = isinstance(agents, Sized) and len(agents) == 0
        return bool(self._possible) and self._possible <= self._departed and not has_emptied_agents

    def _refuse_unknown_agents(self, rewards: Mapping[AgentId, Any]) -> None:
        """Raise if the rewards name none of the possible agents, so that nobody would be paid."""
        declares_agents = getattr(self.env, "possible_agents", None)
        if rewards and declares_agents and self._possible.isdisjoint(rewards):
            raise ContractError(
                f"step gave rewards for {list(rewards)}, but the agents are {list(self._alive)}. "
                "Key the rewards by the agents' names"
            )


def _endless_game_error(has_all_key: bool) -> ContractError:
    fix = f"set terminations[{_ALL_AGENTS!r}]" if has_all_key else "empty env.agents"
    return ContractError(
        f"no agent has been alive for {_MAX_STEPS_WITHOUT_AGENTS:,} steps, but the game goes on. "
        f"When it is over, {fix}"
    )


def _checked_dict(part: Any, name: str, method: str) -> Mapping[AgentId, Any]:
    """Return one part of what reset or step returned. Only the infos may be left out."""
    if isinstance(part, Mapping):
        return part
    if name == "infos" and (part is None or (isinstance(part, Sequence) and not part)):
        return {}
    found = "None" if part is None else f"one {type(part).__name__}"
    raise ContractError(f"{method} must return its {name} as a dict by agent, not as {found}")


def _flagged_agents(flags: Mapping[AgentId, Any], name: str) -> set[AgentId]:
    return {
        agent
        for agent, flag in flags.items()
        if flag is not False and checked_flag(flag, name, agent)
    }
