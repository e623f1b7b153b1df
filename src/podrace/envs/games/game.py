"""The interface to which each library's multi-agent envs are adapted."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from podrace.core.errors import ContractError

AgentId = Hashable
Info = Mapping[str, Any]

GYMNASIUM_SEEDING_ADVICE = "Call super().reset(seed=seed), and draw only from self.np_random."
_NO_INFO: Info = {}


class GameStep(NamedTuple):
    """The result of a game's reset or step. An observation of None means the agent's last one."""

    deciding: Sequence[tuple[AgentId, Any, Info]]
    """The id, observation and info of each agent that needs an action."""
    ended: Sequence[tuple[AgentId, Any, Info, bool]]
    """The id, observation and info of each agent whose episode ended, and whether it terminated."""
    rewards: Mapping[AgentId, Any]
    done: bool = False
    """Whether the whole game is over."""
    truncated: bool = False
    """Whether the agents that are still alive when the game is `done` count as truncated."""
    idle: Sequence[tuple[AgentId, None, Info]] = ()
    """The living agents that do not act in this step, but have an info."""


class Game(ABC):
    """One multi-agent env, which does not reset itself."""

    cooperative = False
    """Whether its agents are known to be one team."""
    seats_look_alike = False
    """Whether agents that act at the same time are known to get the same observation."""
    seeding_advice = GYMNASIUM_SEEDING_ADVICE
    """A sentence that says how an env of this library should use its seed."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.drawn_parameters: Mapping[str, float] = {}
        """Those of the current episode, which join the info of each agent that ends."""

    @abstractmethod
    def possible_agents(self) -> Sequence[AgentId]:
        """Return the agents that can appear, as far as they are known after a reset."""

    @abstractmethod
    def spaces(self, agent: AgentId) -> tuple[Any, Any]:
        """Return an agent's observation space and action space, as Gymnasium spaces."""

    @abstractmethod
    def reset(self, seed: int | None) -> GameStep: ...

    @abstractmethod
    def step(self, actions: dict[AgentId, Any]) -> GameStep: ...

    def pending_rewards(self) -> Mapping[AgentId, float]:
        """Return the rewards that agents have earned, but would get only at their next turns."""
        return {}

    @property
    def render_mode(self) -> str | None:
        return getattr(self.env, "render_mode", None)

    @property
    def metadata(self) -> Mapping[str, Any]:
        return getattr(self.env, "metadata", {})

    def render(self) -> Any:
        return self.env.render() if hasattr(self.env, "render") else None

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


def seeding_advice_for(instance: Any) -> str:
    """Return a sentence that says how any env, a game or not, should use its seed."""
    return instance.seeding_advice if isinstance(instance, Game) else GYMNASIUM_SEEDING_ADVICE


def checked_info(info: Any, agent: AgentId) -> Info:
    """Return an agent's info as a dict. An info of None is an empty one."""
    if type(info) is dict or isinstance(info, Mapping):
        return info
    if info is None or (isinstance(info, Sequence) and not info):
        return _NO_INFO
    raise ContractError(f"for agent {agent!r}, the info is {info!r}, not a dict")


def checked_flag(flag: Any, name: str, agent: AgentId) -> bool:
    """Return an agent's `terminated` or `truncated` as a bool."""
    if type(flag) is bool:
        return flag
    if isinstance(flag, list | tuple | dict) or np.size(flag) != 1:
        raise ContractError(f"for agent {agent!r}, {name} is {flag!r}, not True or False")
    return bool(flag)
