"""Decides which teams learn in each round, when `self_play.turn_steps` makes them take turns."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from podrace.config.league import EVERY_TEAM
from podrace.core.transitions import Round

_MAX_LENGTH_RATIO = 10
"""A turn that takes more than this many times the env steps of another draws a warning."""
_MIN_DECISIONS_PER_ENV = 5
"""Needed to estimate a team's rate. With fewer, the first ones would inflate a rare team's."""
_MIN_STEPS_PER_ENV = 10_000
"""After this many, a team's rate is estimated however few decisions it has made."""


class Turns:
    """Tracks whose turn it is to learn.

    A turn lasts for `turn_steps` of the team's own transitions. Without `turn_steps`, all teams
    learn at once.
    """

    def __init__(
        self,
        teams: Sequence[str],
        turn_steps: Mapping[str, int] | None,
        num_envs: int,
        saved: Mapping[str, Any] | None = None,
    ) -> None:
        saved = saved or {}
        turn_steps = turn_steps or {}
        self._teams = teams
        self._num_envs = num_envs
        self._turn_steps = {
            team: turn_steps.get(team) or turn_steps.get(EVERY_TEAM, 0) for team in teams
        }
        self.enabled = bool(turn_steps)
        self.team: int = saved.get("team", 0)
        """The team whose turn it is."""
        self.steps_taken: int = saved.get("taken", 0)
        """Its transitions so far in this turn."""
        self.num_finished: int = saved.get("finished", 0)
        self._first_version = 0
        """The version under which this team began to learn. Older transitions are another's."""
        self._decisions = np.array(saved.get("decisions", [0] * len(teams)))
        self._env_steps: int = saved.get("env_steps", 0)

    def advance(
        self, played: Round | None, version: int, unfinished_teams: Collection[int]
    ) -> frozenset[int]:
        """Count a round, and return which of the `unfinished_teams` learn under `version`."""
        if played is not None:
            self._env_steps += played.env_steps
            decisions = sum(report.team_decisions for report in played.plays)
            self._decisions = self._decisions + decisions
        if not self.enabled or not unfinished_teams:
            return frozenset(unfinished_teams)
        if played is not None:
            for transitions in played.transitions.values():
                self.steps_taken += int((transitions.version >= self._first_version).sum())
        turn_is_over = self.steps_taken >= self._turn_steps[self._teams[self.team]]
        if turn_is_over or self.team not in unfinished_teams:
            self._begin_next_turn(version, unfinished_teams)
        return frozenset([self.team])

    def env_steps_per_turn(self) -> dict[str, float]:
        """Estimate the env steps that a turn takes, for each team whose rate is known by now."""
        is_known = self._decisions >= _MIN_DECISIONS_PER_ENV * self._num_envs
        is_known |= self._env_steps >= _MIN_STEPS_PER_ENV * self._num_envs
        rates = np.maximum(self._decisions - self._num_envs / 2, 1) / max(self._env_steps, 1)
        return {
            team: self._turn_steps[team] / rate
            for team, rate, known in zip(self._teams, rates.tolist(), is_known, strict=True)
            if known and self._turn_steps[team]
        }

    def imbalance_warning(self) -> str | None:
        """Return a warning if one team's turns take far more env steps than another's."""
        lengths = self.env_steps_per_turn()
        if not lengths or max(lengths.values()) <= _MAX_LENGTH_RATIO * min(lengths.values()):
            return None
        shortest, *_, longest = sorted(lengths, key=lambda team: lengths[team])
        suggested = max(1, round(self._turn_steps[longest] * lengths[shortest] / lengths[longest]))
        return (
            f"A turn of {longest!r} takes about {lengths[longest]:,.0f} env steps, which is "
            f"{lengths[longest] / lengths[shortest]:,.0f} times one of {shortest!r}: a turn counts "
            "the team's own decisions. To level them, set self_play.turn_steps to "
            f"{{{shortest}: {self._turn_steps[shortest]}, {longest}: {suggested}}}."
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "team": self.team,
            "finished": self.num_finished,
            "taken": self.steps_taken,
            "decisions": self._decisions.tolist(),
            "env_steps": self._env_steps,
        }

    def _begin_next_turn(self, version: int, unfinished_teams: Collection[int]) -> None:
        next_team = min(
            unfinished_teams, key=lambda team: (team - self.team - 1) % len(self._teams)
        )
        if self.steps_taken:
            self.num_finished += 1
        if next_team != self.team:
            self._first_version = version
        self.team = next_team
        self.steps_taken = 0
