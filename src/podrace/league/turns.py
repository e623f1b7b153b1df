"""Which teams are learning, and how long their turns will be."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from podrace.config.league import EVERY_TEAM
from podrace.core.transitions import Round

UNEVEN = 10
_ENOUGH_DECISIONS = 5
"""For each env. With fewer, those at the very start would inflate a rare team's rate."""
_ENOUGH_STEPS = 10_000


class Turns:
    def __init__(
        self, teams: Sequence[str], steps: Mapping[str, int] | None, envs: int, saved: Any = None
    ) -> None:
        """A turn lasts for `steps` of the team's own transitions. With none, all learn at once."""
        self._teams, self._envs = teams, envs
        self._steps = steps and [steps.get(team) or steps.get(EVERY_TEAM, 0) for team in teams]
        saved = saved or {}
        self.team: int = saved.get("team", 0)
        self.finished: int = saved.get("finished", 0)
        self.taken: int = saved.get("taken", 0)
        self.began = 0
        self._decisions = np.array(saved.get("decisions", [0] * len(teams)))
        self._env_steps: int = saved.get("env_steps", 0)

    @property
    def alternate(self) -> bool:
        return bool(self._steps)

    def advance(self, played: Round | None, version: int, able: Collection[int]) -> frozenset[int]:
        """Return the teams that learn under `version`, of those that are still `able` to."""
        if played is not None:
            self._env_steps += played.env_steps
            self._decisions = self._decisions + sum(play.team_decisions for play in played.plays)
        if not self._steps or not able:
            return frozenset(able)
        for transitions in played.transitions.values() if played else ():
            self.taken += int((transitions.version >= self.began).sum())
        if self.team not in able or self.taken >= self._steps[self.team]:
            following = min(able, key=lambda team: (team - self.team - 1) % len(self._teams))
            self.finished += self.taken > 0
            self.began = self.began if following == self.team else version
            self.team, self.taken = following, 0
        return frozenset([self.team])

    def projections(self) -> dict[str, float]:
        """Return the env steps that each team's turn takes, once its rate is known."""
        known = (self._decisions >= _ENOUGH_DECISIONS * self._envs) | (
            self._env_steps >= _ENOUGH_STEPS * self._envs
        )
        rates = np.maximum(self._decisions - self._envs / 2, 1) / max(self._env_steps, 1)
        turns = zip(self._teams, self._steps or (), rates.tolist(), known, strict=False)
        return {team: steps / rate for team, steps, rate, sure in turns if sure and steps}

    def imbalance(self) -> str | None:
        lengths = self.projections()
        if (
            not lengths
            or not self._steps
            or max(lengths.values()) <= UNEVEN * min(lengths.values())
        ):
            return None
        (short, brief), *_, (long, lasting) = sorted(lengths.items(), key=lambda item: item[1])
        steps = dict(zip(self._teams, self._steps, strict=True))
        even = max(1, round(steps[long] * brief / lasting))
        return (
            f"A turn of {long!r} takes about {lasting:,.0f} env steps, which is "
            f"{lasting / brief:,.0f} times one of {short!r}: a turn counts the team's own "
            "decisions. To level them, set self_play.turn_steps to "
            f"{{{short}: {steps[short]}, {long}: {even}}}."
        )

    def to_json(self) -> dict[str, Any]:
        counts = {"decisions": self._decisions.tolist(), "env_steps": self._env_steps}
        return {"team": self.team, "finished": self.finished, "taken": self.taken, **counts}
