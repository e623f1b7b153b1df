"""The matchmakers: one for an env with rival teams, and one for any other."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from podrace.config.schema import Config
from podrace.core.learner import Clock, RoleStates, digest
from podrace.core.matchups import FIXED, LIVE, Contestant, MatchResults, Matchups
from podrace.core.seeding import RandomStreams
from podrace.core.spans import span
from podrace.core.steps import Teams
from podrace.core.transitions import Round
from podrace.league.active_snapshots import ActiveSnapshots
from podrace.league.sides import Sides
from podrace.league.snapshot_pool import SnapshotPool
from podrace.league.standings import Standings
from podrace.league.turns import Turns

_FEWEST_SNAPSHOTS = 40
_FIRST_INTERVAL_ROUNDS = 8


class OneTeam:
    def __init__(self, fixed: Contestant) -> None:
        self._matchups = Matchups.single([LIVE], {FIXED: fixed} if fixed else {}, learning=[0])

    def next_matchups(self, played: Round | None, clock: Clock, roles: RoleStates) -> Matchups:
        return self._matchups._replace(resting=roles.resting)


class League:
    """A side's live weights are rated as the generation that its next snapshot will be."""

    def __init__(
        self,
        config: Config,
        teams: Teams,
        fixed: Contestant,
        groups: Sequence[range],
        streams: RandomStreams,
        run: Path,
        saved: Any = None,
    ) -> None:
        settings, saved = config.self_play, saved or {}
        self._settings, self._fixed = settings, fixed
        self.teams, self.sides = list(teams), Sides(teams, fixed)
        self.turns = Turns(self.teams, settings.turn_steps, groups[-1].stop, saved.get("turns"))
        self.pool = SnapshotPool(run, config, self.sides, saved.get("pool"))
        self.standings = Standings(self.sides, self.teams, saved.get("standings"))
        rng = streams.generator("opponents")
        self.bench = ActiveSnapshots(self.pool, self.sides, settings.active, groups, rng)
        for number in saved.get("active", ()):
            self.bench.admit(number)

        self._first_interval = _FIRST_INTERVAL_ROUNDS * groups[-1].stop * config.rollout.length
        self._generations: list[int] = list(saved.get("generations", [0] * len(self.sides)))
        self._since_snapshot: list[int] = list(saved.get("since_snapshot", [0] * len(self.sides)))
        self._since_swap: int = saved.get("since_swap", 0)
        self._digests: list[str] = list(saved.get("digests", [""] * len(self.sides)))
        self.learning: frozenset[int] = frozenset()

    def next_matchups(self, played: Round | None, clock: Clock, roles: RoleStates) -> Matchups:
        with span("league"):
            if played is not None:
                self._hear(played)
            snapshot_every, swap_every = self._intervals(clock)
            self._take_snapshots(clock.env_steps, roles, snapshot_every)
            sides = (self.sides[side] for side in self.sides.of_team)
            able = [team for team, side in enumerate(sides) if set(side.roles) - roles.resting]
            self.learning = self.turns.advance(played, clock.version, able)

            mode = self._settings.opponents
            pooled = self.standings.payoffs.contested if mode == "auto" else mode != "latest"
            priority = self.standings.priority if mode == "prioritised" else lambda snapshot: 1.0
            seats = enumerate(self.sides.of_team)
            rivals = {side for seat, side in seats if pooled and self.learning - {seat}}
            due = self._since_swap >= swap_every
            if self.bench.refresh(rivals, clock.version, due, priority):
                self._since_swap = 0
            seatings = self.bench.seatings(self.learning, self._settings.latest_share, priority)
            frozen = self.bench.loaded | ({FIXED: self._fixed} if self._fixed else {})
            streak = None if self._settings.streak == "auto" else self._settings.streak
            return Matchups(*seatings, frozen, self.learning, roles.resting, streak)

    def to_json(self) -> dict[str, Any]:
        return {
            "teams": self.teams,
            "turns": self.turns.to_json(),
            "pool": [list(line) for line in self.pool.members],
            "active": self.bench.active,
            "standings": self.standings.to_json(),
            "generations": list(self._generations),
            "since_snapshot": list(self._since_snapshot),
            "since_swap": self._since_swap,
            "digests": list(self._digests),
        }

    def _intervals(self, clock: Clock) -> tuple[float, float]:
        """Left to `auto` they grow with the run, since its budget may be far more than it needs."""
        growing = max(self._first_interval, clock.env_steps / 10)
        auto = min(growing, clock.total_env_steps / _FEWEST_SNAPSHOTS)
        every, swap = self._settings.snapshot_every, self._settings.swap_every
        steps = auto if every == "auto" else every
        return steps, steps / self._settings.active if swap == "auto" else swap

    def _hear(self, played: Round) -> None:
        self.bench.hear(played.plays)
        self._since_swap += played.env_steps
        for side in {self.sides.of_team[team] for team in self.learning}:
            self._since_snapshot[side] += played.env_steps
        if finished := [play.results for play in played.plays if play.results is not None]:
            results = MatchResults.join(finished)
            live = [self.sides.number(side, self._generations[side]) for side in self.sides.of_team]
            seats = np.where(results.seats == LIVE, np.array(live), results.seats)
            self.standings.add(results._replace(seats=seats), live)

    def _take_snapshots(self, env_steps: int, roles: RoleStates, every: float) -> None:
        """A side that has not changed since its last snapshot waits until it has."""
        taken = False
        for index, side in enumerate(self.sides):
            due = not self._generations[index] or self._since_snapshot[index] >= every
            if not due or not side.roles or not roles.weights.keys() >= set(side.roles):
                continue
            now = digest({role: roles.weights[role] for role in side.roles})
            if now != self._digests[index]:
                self.pool.add(self.sides.number(index, self._generations[index]), env_steps, roles)
                self._generations[index] += 1
                self._since_snapshot[index], self._digests[index], taken = 0, now, True
        if taken:
            self.standings.age({number for line in self.pool.members for number in line})
