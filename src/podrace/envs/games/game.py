"""One game of named agents, in the terms that every library's is brought to."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

Name = Hashable
Info = Mapping[str, Any]


class News(NamedTuple):
    """What a reset or a step brought. An observation of None stands for the agent's last."""

    deciding: Sequence[tuple[Name, Any, Info]]
    ended: Sequence[tuple[Name, Any, Info, bool]]
    """The flag is whether it terminated."""
    rewards: Mapping[Name, Any]
    over: bool = False
    cut_short: bool = False
    """Whether agents that are still alive when it is `over` were only truncated."""
    idle: Sequence[tuple[Name, None, Info]] = ()
    """Living agents that sit this step out, and yet have an info."""


class Game(ABC):
    together = False
    """Whether its agents are known to be one team."""
    seats_look_alike = False
    """Whether agents that decide at once are known to see the same, whichever seat they have."""

    def __init__(self, env: Any) -> None:
        self.env = env

    @abstractmethod
    def cast(self) -> Sequence[Name]:
        """Return the agents that can appear, as far as they are known after a reset."""

    @abstractmethod
    def spaces(self, agent: Name) -> tuple[Any, Any]:
        """Return Gymnasium's spaces for its observations and its actions."""

    @abstractmethod
    def reset(self, seed: int | None) -> News: ...

    @abstractmethod
    def step(self, actions: dict[Name, Any]) -> News: ...

    def unreported(self) -> Mapping[Name, float]:
        """Return the rewards that agents would have been told of at their next turns."""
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
