"""Self-play for an env that declares its teams: learners play snapshots, and all are rated."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from podrace.config.schema import Config
from podrace.core.learner import Clock, RoleStates, digest
from podrace.core.matchups import FIXED, LIVE, MatchResults, Matchups, PlayersByRole
from podrace.core.seeding import RandomStreams
from podrace.core.spans import span
from podrace.core.steps import Teams
from podrace.core.transitions import Round
from podrace.league.active_snapshots import ActiveSnapshots
from podrace.league.matchmaker import Matchmaker
from podrace.league.sides import Sides
from podrace.league.snapshot_pool import SnapshotPool
from podrace.league.standings import Standings
from podrace.league.turns import Turns
from podrace.runs import folder

_MIN_SNAPSHOTS_PER_RUN = 40
_FIRST_INTERVAL_ROUNDS = 8


class League(Matchmaker):
    """The matchmaker for an env with two or more teams.

    A match of a side's live weights is credited to the next snapshot that the side saves.
    """

    def __init__(
        self,
        config: Config,
        teams: Teams,
        fixed: PlayersByRole,
        groups: Sequence[range],
        streams: RandomStreams,
        run: Path,
        saved: Mapping[str, Any] | None = None,
    ) -> None:
        saved = saved or {}
        num_envs = groups[-1].stop
        self._settings = config.self_play
        self._fixed = fixed
        self._run = run
        self._teams = list(teams)
        self._sides = Sides(teams, fixed)
        self._turns = Turns(self._teams, self._settings.turn_steps, num_envs, saved.get("turns"))
        self._pool = SnapshotPool(run, config, self._sides, saved.get("pool"))
        self._standings = Standings(self._sides, self._teams, saved.get("standings"))
        self._active = ActiveSnapshots(
            self._pool, self._sides, self._settings.active, groups, streams.generator("opponents")
        )
        for policy_id in saved.get("active", ()):
            self._active.load(policy_id)
        self._learning_teams: frozenset[int] = frozenset()
        self._first_interval = _FIRST_INTERVAL_ROUNDS * num_envs * config.rollout.length
        self._steps_since_swap: int = saved.get("since_swap", 0)

        num_sides = len(self._sides)
        self._generations: list[int] = list(saved.get("generations", [0] * num_sides))
        """For each side, how many snapshots it has saved."""
        self._steps_since_snapshot: list[int] = list(saved.get("since_snapshot", [0] * num_sides))
        self._digests: list[str] = list(saved.get("digests", [""] * num_sides))
        """For each side, the hash of its last snapshot's weights."""

    def next_matchups(self, played: Round | None, clock: Clock, roles: RoleStates) -> Matchups:
        with span("league"):
            if played is not None:
                self._record_round(played)
            self._save_due_snapshots(clock, roles)
            unfinished_teams = [
                team
                for team, side in enumerate(self._sides.of_team)
                if set(self._sides[side].roles) - roles.resting
            ]
            self._learning_teams = self._turns.advance(played, clock.version, unfinished_teams)
            self._refresh_opponents(clock)
            policy_ids, probabilities = self._active.matchups(
                self._learning_teams, self._settings.latest_share, self._priority
            )
            return Matchups(
                policy_ids=policy_ids,
                probabilities=probabilities,
                frozen=self._active.loaded | ({FIXED: self._fixed} if self._fixed else {}),
                learning=self._learning_teams,
                finished_roles=roles.resting,
                streak=None if self._settings.streak == "auto" else self._settings.streak,
            )

    def role_statistics(self) -> dict[str, dict[str, float]]:
        """Return each role's metrics. A role that is on several sides gets the first side's."""
        by_role: dict[str, dict[str, float]] = {}
        turn_env_steps = self._turns.env_steps_per_turn()
        for index, side in enumerate(self._sides):
            row: dict[str, float] = {"snapshots": len(self._pool.members[index])}
            if rating := self._standings.newest_rating(index):
                row |= {"rating": rating.elo, "rating_error": rating.error}
            if self._turns.enabled:
                row["in_turn"] = int(not self._learning_teams.isdisjoint(side.teams))
            if (team := self._teams[side.teams[0]]) in turn_env_steps:
                row["turn_env_steps"] = turn_env_steps[team]
            by_role = dict.fromkeys(side.roles, row) | by_role
        return by_role

    def alarms(self) -> list[tuple[str, str]]:
        alarms = []
        if message := self._turns.imbalance_warning():
            alarms.append(("uneven_turns", message))
        if cycle := self._names(self._standings.cycle):
            beaten = ", which beats ".join([*cycle[1:], cycle[0]])
            message = (
                f"Play goes in a circle: {cycle[0]} beats {beaten}. One rating cannot describe "
                "that. A larger self_play.pool or algorithm.magnet_coef may stop it."
            )
            alarms.append(("cycle", message))
        return alarms

    def update_ratings(self) -> str | None:
        self._standings.refit()
        return self._standings.note

    def write_results(self) -> dict[str, Any]:
        folder.write_json(self._run / folder.LEAGUE, self._tables())
        return self._summary()

    def checkpoint_entries(self) -> dict[str, Any]:
        return super().checkpoint_entries() | {"league": self.to_json()}

    def prune_snapshots(self) -> None:
        self._pool.prune(self._active.loaded)

    def to_json(self) -> dict[str, Any]:
        return {
            "teams": self._teams,
            "turns": self._turns.to_json(),
            "pool": [list(members) for members in self._pool.members],
            "active": self._active.on_offer,
            "standings": self._standings.to_json(),
            "generations": list(self._generations),
            "since_snapshot": list(self._steps_since_snapshot),
            "since_swap": self._steps_since_swap,
            "digests": list(self._digests),
        }

    def _record_round(self, played: Round) -> None:
        self._active.unload_retired(played.plays)
        self._steps_since_swap += played.env_steps
        for side in {self._sides.of_team[team] for team in self._learning_teams}:
            self._steps_since_snapshot[side] += played.env_steps
        if parts := [report.results for report in played.plays if report.results is not None]:
            results = MatchResults.join(parts)
            live_ids = [self._next_snapshot_id(side) for side in self._sides.of_team]
            policy_ids = np.where(
                results.policy_ids == LIVE, np.array(live_ids), results.policy_ids
            )
            self._standings.add(results._replace(policy_ids=policy_ids), live_ids)

    def _next_snapshot_id(self, side: int) -> int:
        return self._sides.policy_id(side, self._generations[side])

    def _snapshot_interval(self, clock: Clock) -> float:
        """Return the env steps between a side's snapshots.

        With `auto` it grows with the run, whose budget may be far more than it needs.
        """
        if self._settings.snapshot_every != "auto":
            return self._settings.snapshot_every
        growing = max(self._first_interval, clock.env_steps / 10)
        return min(growing, clock.total_env_steps / _MIN_SNAPSHOTS_PER_RUN)

    def _swap_interval(self, clock: Clock) -> float:
        """Return the env steps between replacements of an active snapshot."""
        if self._settings.swap_every != "auto":
            return self._settings.swap_every
        return self._snapshot_interval(clock) / self._settings.active

    def _save_due_snapshots(self, clock: Clock, roles: RoleStates) -> None:
        """Save a snapshot of each side that is due, unless its weights have not changed."""
        interval = self._snapshot_interval(clock)
        saved_any = False
        for index, side in enumerate(self._sides):
            due = not self._generations[index] or self._steps_since_snapshot[index] >= interval
            if not due or not side.roles or not roles.weights.keys() >= set(side.roles):
                continue
            weights_digest = digest({role: roles.weights[role] for role in side.roles})
            if weights_digest != self._digests[index]:
                self._pool.add(self._next_snapshot_id(index), clock.env_steps, roles)
                self._generations[index] += 1
                self._steps_since_snapshot[index] = 0
                self._digests[index] = weights_digest
                saved_any = True
        if saved_any:
            self._standings.next_generation(set(self._pool.policy_ids))

    def _refresh_opponents(self, clock: Clock) -> None:
        """Make active some snapshots of the sides that a learning team can play against."""
        if self._settings.opponents == "auto":
            uses_snapshots = self._standings.payoffs.competitive
        else:
            uses_snapshots = self._settings.opponents != "latest"
        opposing_sides = {
            side
            for team, side in enumerate(self._sides.of_team)
            if uses_snapshots and self._learning_teams - {team}
        }
        swap_due = self._steps_since_swap >= self._swap_interval(clock)
        if self._active.refresh(opposing_sides, clock.version, swap_due, self._priority):
            self._steps_since_swap = 0

    def _priority(self, policy_id: int) -> float:
        if self._settings.opponents == "prioritised":
            return self._standings.priority(policy_id)
        return 1.0

    def _summary(self) -> dict[str, Any]:
        turns = self._turns
        turn = {
            "team": self._teams[turns.team],
            "steps": turns.steps_taken,
            "finished": turns.num_finished,
        }
        return {
            "teams": self._teams,
            "turn": turn if turns.enabled else None,
            "pool": self._names(self._pool.policy_ids),
            "active": self._names(self._active.on_offer),
            "unrated_because": self._standings.note,
            "cycle": self._names(self._standings.cycle),
        }

    def _tables(self) -> dict[str, Any]:
        """Return the contents of league.json."""
        return self._summary() | {
            "ratings": self._standings.rating_rows(),
            "payoffs": self._standings.payoff_rows(),
        }

    def _names(self, policy_ids: Sequence[int]) -> list[str]:
        return [self._sides.name_of(policy_id) for policy_id in policy_ids]
