"""Self-play as ML-Agents has it: one team learns, and frozen "ghosts" play the other teams."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from podrace.config.league import GhostsConfig
from podrace.config.schema import Config
from podrace.core.learner import Clock, RoleStates
from podrace.core.matchups import (
    FIXED,
    LIVE,
    FrozenPolicy,
    GhostResults,
    Matchups,
    PlayersByRole,
    RoleTeam,
)
from podrace.core.seeding import RandomStreams
from podrace.core.spans import span
from podrace.core.transitions import Round
from podrace.league.active_snapshots import PolicyUsage
from podrace.league.matchmaker import Matchmaker
from podrace.league.snapshot_pool import FOLDER, read_snapshot, write_snapshot
from podrace.runs.files import discard

_MAX_LOADED_PER_ROLE = 8
"""Each ghost that plays costs an inference call, so at this number a swap waits."""
_MIN_GAMES_FOR_ALARM = 200
_REMEMBERED_IDS = 10_000
"""A result counts for the Elo if its opponent is in the window or among this many newest ghosts."""


@dataclass
class _RoleState:
    """One role's rating, counters and snapshots. The field names are keys in checkpoints."""

    elo: float
    unsaved: int = 0
    """Learning steps since the role's last snapshot."""
    in_turn: int = 0
    """Learning steps since the turn began."""
    unswapped: int = 0
    """Steps of its ghosts since they were last swapped."""
    ghost_steps: int = 0
    """Steps of its ghosts in the whole run."""
    snapshots: list[int] = field(default_factory=list)
    """Their policy ids, oldest first."""
    elos: list[float] = field(default_factory=list)
    """The rating of each snapshot."""


@dataclass
class _ScoreTotals:
    """Sums over the games between learners and ghosts. Checkpoints hold them in this order."""

    learner_games: float = 0.0
    learner_points: float = 0.0
    ghost_games: float = 0.0
    ghost_points: float = 0.0


class Ghosts(Matchmaker):
    """The matchmaker for an env that does not say which agents share a match, such as Unity's.

    A change of the learning team resets every env. A swap of ghosts reaches each agent as its next
    episode begins.
    """

    def __init__(
        self,
        config: Config,
        role_teams: Iterable[RoleTeam],
        fixed: PlayersByRole,
        groups: Sequence[range],
        streams: RandomStreams,
        run: Path,
        saved: Mapping[str, Any] | None = None,
    ) -> None:
        saved = saved or {}
        self._config = config
        self._fixed = fixed
        self._folder = run / FOLDER
        self._rng = streams.generator("opponents")
        self._roles = {
            role: _RoleState(**state)
            for role, state in saved.get("roles", {}).items()
            if config.ghosts_of(role)
        }
        self._role_teams: set[RoleTeam] = set()
        self._add_role_teams([*role_teams, *saved.get("seats", ())])
        self.learning_team: int | None = saved.get("team")
        self._team_changes: int = saved.get("turns", 0)
        self._reset_at = 0
        self._totals = _ScoreTotals(*saved.get("points", ()))

        self._ghosts: dict[RoleTeam, int] = {}
        """The policy id that new episodes get, for each role and team that is not learning."""
        self._loaded: dict[int, PlayersByRole] = {}
        self._last_offered: dict[int, int] = {}
        """The last version that offered each loaded ghost."""
        self._usage = PolicyUsage(groups)
        self._last_id: int = saved.get("numbered", 0)
        self._role_of = {
            policy_id: role for role, state in self._roles.items() for policy_id in state.snapshots
        }
        """The role of each recent ghost."""
        self._needed_by_checkpoint = self._snapshot_paths()

    def next_matchups(self, played: Round | None, clock: Clock, roles: RoleStates) -> Matchups:
        with span("league"):
            if played is not None:
                self._record_round(played)
                self._unload_unused()
            team_changed = self._advance_turn(roles)
            if team_changed:
                self._reset_at = clock.version
            for role, state in self._roles.items():
                due = not state.snapshots or state.unsaved > self._settings(role).save_steps
                if due and role in roles.weights:
                    self._save_snapshot(role, clock.env_steps, roles)
            self._assign_ghosts(roles, team_changed)
            self._last_offered |= dict.fromkeys(self._ghosts.values(), clock.version)
            frozen = self._loaded | ({FIXED: self._fixed} if self._fixed else {})
            return Matchups.single([LIVE], frozen, learning=[0])._replace(
                finished_roles=roles.resting, ghosts=dict(self._ghosts), reset_at=self._reset_at
            )

    def role_statistics(self) -> dict[str, dict[str, float]]:
        return {
            role: {
                "elo": state.elo,
                "snapshots": len(state.snapshots),
                "ghost_steps": state.ghost_steps,
                "in_turn": int(self._is_on_learning_team(role)),
            }
            for role, state in self._roles.items()
        }

    def alarms(self) -> list[tuple[str, str]]:
        """Warn if the learners' and the ghosts' mean scores are far from adding up to 1."""
        totals = self._totals
        if min(totals.learner_games, totals.ghost_games) < _MIN_GAMES_FOR_ALARM:
            return []
        learner_mean = totals.learner_points / totals.learner_games
        ghost_mean = totals.ghost_points / totals.ghost_games
        surplus = learner_mean + ghost_mean - 1
        if abs(surplus) <= 0.5:
            return []
        message = (
            f"Both sides {'win' if surplus > 0 else 'lose'} most games, going by the sign of their "
            "last rewards, so the ELO says nothing of their strength. End a game with a reward "
            "above 0 for the winner, below 0 for the loser, and 0 for a draw."
        )
        return [("meaningless_elo", message)]

    def checkpoint_entries(self) -> dict[str, Any]:
        return super().checkpoint_entries() | {"ghosts": self.to_json()}

    def prune_snapshots(self) -> None:
        needed_before = self._needed_by_checkpoint
        self._needed_by_checkpoint = self._snapshot_paths()
        on_disk = set(self._folder.glob("*-ghost-*.safetensors"))
        for path in on_disk - needed_before - self._needed_by_checkpoint:
            discard(path)

    def to_json(self) -> dict[str, Any]:
        return {
            "team": self.learning_team,
            "turns": self._team_changes,
            "numbered": self._last_id,
            "points": list(astuple(self._totals)),
            "seats": sorted(self._role_teams),
            "roles": {role: asdict(state) for role, state in self._roles.items()},
        }

    def _settings(self, role: str) -> GhostsConfig:
        settings = self._config.ghosts_of(role)
        assert settings is not None
        return settings

    def _is_on_learning_team(self, role: str) -> bool:
        return (role, self.learning_team) in self._role_teams

    def _add_role_teams(self, role_teams: Iterable[RoleTeam]) -> None:
        for role, team in role_teams:
            if settings := self._config.ghosts_of(role):
                self._role_teams.add((role, team))
                self._roles.setdefault(role, _RoleState(settings.initial_elo))

    def _record_round(self, played: Round) -> None:
        self._usage.update(played.plays)
        for report in played.plays:
            self._add_role_teams(report.role_team_decisions)
            for (role, team), decisions in report.role_team_decisions.items():
                if (role, team) in self._ghosts:
                    self._roles[role].unswapped += decisions
                    self._roles[role].ghost_steps += decisions
            for results in report.ghost_results:
                self._record_results(results)
        for role, state in self._roles.items():
            steps = len(played.transitions.get(role, ()))
            state.unsaved += steps
            state.in_turn += steps

    def _unload_unused(self) -> None:
        for policy_id in self._loaded.keys() - self._ghosts.values():
            retired_at = self._last_offered.get(policy_id, -1) + 1
            if self._usage.is_unused(policy_id, retired_at):
                del self._loaded[policy_id]
                self._last_offered.pop(policy_id, None)

    def _record_results(self, results: GhostResults) -> None:
        role, _ = results.role_team
        if role not in self._roles:
            return
        for policy_id, opponent_id, score in zip(
            results.policy_id.tolist(),
            results.opponent_id.tolist(),
            results.score.tolist(),
            strict=True,
        ):
            if policy_id != LIVE:
                self._totals.ghost_games += 1
                self._totals.ghost_points += score
            elif opponent_id != LIVE:
                self._totals.learner_games += 1
                self._totals.learner_points += score
                if opponent_id in self._role_of:
                    self._update_elo(self._roles[role], opponent_id, score)

    def _update_elo(self, learner: _RoleState, opponent_id: int, score: float) -> None:
        """Apply Elo's rule with K = 1. A ghost that is no snapshot shares its role's rating."""
        opponent = self._roles[self._role_of[opponent_id]]
        index = opponent.snapshots.index(opponent_id) if opponent_id in opponent.snapshots else None
        opponent_elo = opponent.elo if index is None else opponent.elos[index]
        change = score - 1 / (1 + 10 ** ((opponent_elo - learner.elo) / 400))
        learner.elo += change
        if index is None:
            opponent.elo -= change
        else:
            opponent.elos[index] -= change

    def _advance_turn(self, roles: RoleStates) -> bool:
        """Pass the turn on if it is over, and return whether another team now learns.

        A team whose roles have all finished learning is skipped.
        """
        teams = sorted({team for role, team in self._role_teams if role not in roles.resting})
        if not teams:
            return False
        current = self.learning_team
        if current is None:
            self.learning_team = teams[0]
            return False
        turn_is_over = any(
            state.in_turn > self._settings(role).turn_steps
            for role, state in self._roles.items()
            if self._is_on_learning_team(role)
        )
        if current in teams and not turn_is_over:
            return False
        for state in self._roles.values():
            state.in_turn = 0
        self.learning_team = next((team for team in teams if team > current), teams[0])
        if self.learning_team == current:
            return False
        self._team_changes += 1
        return True

    def _save_snapshot(self, role: str, env_steps: int, roles: RoleStates) -> None:
        policy_id = self._new_id(role)
        write_snapshot(self._path(role, policy_id), self._config, [role], env_steps, roles)
        state = self._roles[role]
        window = self._settings(role).window
        state.snapshots = [*state.snapshots, policy_id][-window:]
        state.elos = [*state.elos, state.elo][-window:]
        state.unsaved = 0

    def _assign_ghosts(self, roles: RoleStates, team_changed: bool) -> None:
        """Give a ghost to each role and team that is not learning, and swap those that are due."""
        swapping = {role for role in self._roles if team_changed or self._is_swap_due(role)}
        previous = self._ghosts
        self._ghosts = {}
        for role, team in sorted(self._role_teams):
            if team == self.learning_team or role not in roles.weights:
                continue
            if role in swapping or (role, team) not in previous:
                self._ghosts[role, team] = self._draw_ghost(role, roles)
            else:
                self._ghosts[role, team] = previous[role, team]
        for role in swapping:
            self._roles[role].unswapped = 0

    def _is_swap_due(self, role: str) -> bool:
        if self._roles[role].unswapped <= self._settings(role).swap_steps:
            return False
        return sum(role in players for players in self._loaded.values()) < _MAX_LOADED_PER_ROLE

    def _draw_ghost(self, role: str, roles: RoleStates) -> int:
        """Load a random snapshot or a copy of the latest weights, and return its policy id."""
        state = self._roles[role]
        if state.snapshots and self._rng.random() >= self._settings(role).latest_share:
            policy_id = int(self._rng.choice(state.snapshots))
            path = self._path(role, policy_id)
            if players := self._loaded.get(policy_id) or read_snapshot(path, self._config):
                self._loaded[policy_id] = players
                return policy_id
            del state.elos[state.snapshots.index(policy_id)]
            state.snapshots.remove(policy_id)
        return self._load_latest(role, roles)

    def _load_latest(self, role: str, roles: RoleStates) -> int:
        """Return the policy id of a ghost with the role's current weights, making one if needed."""
        weights = roles.weights[role]
        for policy_id, players in self._loaded.items():
            player = players.get(role)
            if isinstance(player, FrozenPolicy) and player.weights is weights:
                return policy_id
        policy_id = self._new_id(role)
        network = self._config.network_of(role)
        self._loaded[policy_id] = {role: FrozenPolicy(roles.specs[role], network, weights)}
        return policy_id

    def _new_id(self, role: str) -> int:
        self._last_id += 1
        self._role_of[self._last_id] = role
        expired = self._last_id - _REMEMBERED_IDS
        expired_role = self._role_of.get(expired)
        if expired_role is not None and expired not in self._roles[expired_role].snapshots:
            del self._role_of[expired]
        return self._last_id

    def _path(self, role: str, policy_id: int) -> Path:
        return self._folder / f"{quote(role, safe='')}-ghost-{policy_id:06d}.safetensors"

    def _snapshot_paths(self) -> set[Path]:
        return {
            self._path(role, policy_id)
            for role, state in self._roles.items()
            for policy_id in state.snapshots
        }
