"""Running statistics of a role's training episodes."""

from typing import Any

import numpy as np

from podrace.core.matchups import InferenceCost
from podrace.core.spaces import Arrays
from podrace.core.transitions import Round

_RETURN, _LENGTH = "mean_return", "mean_length"


class EpisodeStats:
    """Means over the last `window` episodes, of raw returns, lengths and the user's info keys."""

    def __init__(self, role: str, window: int, saved: dict[str, Any] | None = None) -> None:
        saved = saved or {"episodes": 0, "transitions": 0, "recent": {}}
        self._role, self._window = role, window
        self.episodes: int = saved["episodes"]
        self._transitions: int = saved["transitions"]
        self._recent: Arrays = {
            name: np.array(values[-window:], float) for name, values in saved["recent"].items()
        }
        self._decisions, self._env_steps = saved.get("pace", (0, 0))
        self._of_round: dict[str, float] = {}
        self._costs: dict[str, float] = {}

    @property
    def full(self) -> bool:
        return len(self._recent.get(_RETURN, ())) == self._window

    def add(self, collected: Round) -> None:
        self._transitions += collected.count(self._role)
        self._of_round, self._costs = {}, {}
        self._env_steps += collected.env_steps
        for learning, name in ((True, "decision_us"), (False, "frozen_decision_us")):
            efforts = [
                play.effort.get((self._role, learning), InferenceCost()) for play in collected.plays
            ]
            if decisions := sum(effort.decisions for effort in efforts):
                self._costs[name] = 1e6 * sum(effort.seconds for effort in efforts) / decisions
                self._decisions += decisions
        if (episodes := collected.episodes.get(self._role)) is None:
            return
        self.episodes += len(episodes)
        self._of_round = {"max_return": float(episodes.total_reward.max())}
        info = {f"info/{key}": values for key, values in episodes.info.items()}
        new = {_RETURN: episodes.total_reward, _LENGTH: episodes.length, **info}
        unknown_before = np.full(len(self._recent.get(_RETURN, ())), np.nan)
        for name in {**self._recent, **new}:
            values = new.get(name, np.full(len(episodes), np.nan))
            self._recent[name] = np.append(self._recent.get(name, unknown_before), values)[
                -self._window :
            ]

    def counts(self) -> dict[str, float]:
        return {"episodes": self.episodes, "transitions": self._transitions, **self._of_round}

    def pace(self) -> dict[str, float]:
        """Return how often the role decides, and what its inference cost in the last round."""
        return {"decisions_per_step": self._decisions / max(self._env_steps, 1), **self._costs}

    def means(self) -> dict[str, float]:
        known = {name: values[~np.isnan(values)] for name, values in self._recent.items()}
        return {name: float(values.mean()) for name, values in known.items() if len(values)}

    def to_json(self) -> dict[str, Any]:
        recent = {
            name: [None if value != value else value for value in values.tolist()]
            for name, values in self._recent.items()
        }
        counts = {"episodes": self.episodes, "transitions": self._transitions}
        return counts | {"pace": (self._decisions, self._env_steps), "recent": recent}
