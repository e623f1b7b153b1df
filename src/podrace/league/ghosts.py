"""Self-play as ML-Agents has it, for Unity: one team learns, and ghosts play the others."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from podrace.config.league import GhostsConfig
from podrace.config.schema import Config
from podrace.core.learner import Clock, RoleStates
from podrace.core.matchups import (
    FIXED,
    LIVE,
    Contestant,
    FrozenPolicy,
    GhostResults,
    MatchReport,
    Matchups,
    Seat,
)
from podrace.core.seeding import RandomStreams
from podrace.core.spans import span
from podrace.core.transitions import Round
from podrace.league import snapshot_pool

MOST_PLAYING = 8
"""Of one role's ghosts. Each costs an inference call, so a swap waits for a place."""
_ENOUGH_VERDICTS = 200
_REMEMBERED = 10_000


@dataclass
class _Line:
    """One role's counters, each since its event last happened, and its snapshots."""

    elo: float
    unsaved: int = 0
    in_turn: int = 0
    unswapped: int = 0
    ghost_steps: int = 0
    snapshots: list[int] = field(default_factory=list)
    elos: list[float] = field(default_factory=list)


class Ghosts:
    """A team change resets every env. A swap reaches each agent as its next episode begins."""

    def __init__(
        self,
        config: Config,
        seats: Iterable[Seat],
        fixed: Contestant,
        groups: Sequence[range],
        streams: RandomStreams,
        run: Path,
        saved: Any = None,
    ) -> None:
        self._config, self._fixed, self._folder, saved = (
            config,
            fixed,
            run / snapshot_pool.FOLDER,
            saved or {},
        )
        self._rng = streams.generator("opponents")
        self._seats: set[Seat] = set()
        self._lines = {
            role: _Line(**line)
            for role, line in saved.get("roles", {}).items()
            if config.ghosts_of(role)
        }
        self._meet([*seats, *map(tuple, saved.get("seats", ()))])
        self.team: int | None = saved.get("team")
        self.turns: int = saved.get("turns", 0)
        self._numbered: int = saved.get("numbered", 0)
        self._points: list[float] = list(saved.get("points", [0.0] * 4))
        """The verdicts of learners and their points, and then those of ghosts."""
        self._ghosts: dict[Seat, int] = {}
        self._loaded: dict[int, Contestant] = {}
        self._last_offered: dict[int, int] = {}
        self._plays: dict[int, MatchReport | None] = dict.fromkeys(group.start for group in groups)
        self._owners = {n: role for role, line in self._lines.items() for n in line.snapshots}
        """The role of each recent ghost."""
        self._reset_at = 0
        self._needed = self._files()

    def next_matchups(self, played: Round | None, clock: Clock, roles: RoleStates) -> Matchups:
        with span("league"):
            if played is not None:
                self._hear(played)
            changed = self._take_turns(roles)
            self._reset_at = clock.version if changed else self._reset_at
            for role, line in self._lines.items():
                due = not line.snapshots or line.unsaved > self._settings(role).save_steps
                if due and role in roles.weights:
                    self._snapshot(role, line, clock.env_steps, roles)
            self._seat_ghosts(roles, changed)
            self._last_offered |= dict.fromkeys(self._ghosts.values(), clock.version)
            frozen = self._loaded | ({FIXED: self._fixed} if self._fixed else {})
            matchups = Matchups.single([LIVE], frozen, learning=[0])
            return matchups._replace(
                resting=roles.resting, ghosts=dict(self._ghosts), reset_at=self._reset_at
            )

    def role_statistics(self) -> dict[str, dict[str, float]]:
        return {
            role: {
                "elo": line.elo,
                "snapshots": len(line.snapshots),
                "ghost_steps": line.ghost_steps,
                "in_turn": int((role, self.team) in self._seats),
            }
            for role, line in self._lines.items()
        }

    def alarms(self) -> list[tuple[str, str]]:
        ours, our_points, theirs, their_points = self._points
        if min(ours, theirs) < _ENOUGH_VERDICTS:
            return []
        surplus = our_points / ours + their_points / theirs - 1
        message = (
            f"Both sides {'win' if surplus > 0 else 'lose'} most games, going by the sign of their "
            "last rewards, so the ELO says nothing of their strength. End a game with a reward "
            "above 0 for the winner, below 0 for the loser, and 0 for a draw."
        )
        return [("meaningless_elo", message)] * (abs(surplus) > 0.5)

    def to_json(self) -> dict[str, Any]:
        return {
            "team": self.team,
            "turns": self.turns,
            "numbered": self._numbered,
            "points": list(self._points),
            "seats": sorted(self._seats),
            "roles": {role: asdict(line) for role, line in self._lines.items()},
        }

    def checkpointed(self) -> None:
        """Files stay until the checkpoint before this one needs them no more."""
        needed, self._needed = self._needed, self._files()
        for path in set(self._folder.glob("*-ghost-*.safetensors")) - needed - self._needed:
            path.unlink(missing_ok=True)

    def _settings(self, role: str) -> GhostsConfig:
        settings = self._config.ghosts_of(role)
        assert settings is not None
        return settings

    def _meet(self, seats: Iterable[Any]) -> None:
        for role, team in seats:
            if settings := self._config.ghosts_of(role):
                self._seats.add((role, team))
                self._lines.setdefault(role, _Line(settings.initial_elo))

    def _hear(self, played: Round) -> None:
        for play in played.plays:
            self._meet(play.seat_decisions)
            self._plays[play.first_env] = play
            for seat in self._ghosts.keys() & play.seat_decisions.keys():
                self._lines[seat[0]].unswapped += play.seat_decisions[seat]
                self._lines[seat[0]].ghost_steps += play.seat_decisions[seat]
            for verdicts in play.verdicts:
                self._rate(verdicts)
        for role, line in self._lines.items():
            line.unsaved += len(played.transitions.get(role, ()))
            line.in_turn += len(played.transitions.get(role, ()))
        for number in self._loaded.keys() - self._ghosts.values():
            last = self._last_offered.get(number, -1)
            if all(p and p.version > last and number not in p.seated for p in self._plays.values()):
                del self._loaded[number]
                self._last_offered.pop(number, None)

    def _rate(self, verdicts: GhostResults) -> None:
        """Elo with K = 1. A copy of the latest weights shares its role's rating."""
        if (line := self._lines.get(verdicts.seat[0])) is None:
            return
        for controller, rival, score in zip(*(it.tolist() for it in verdicts[1:]), strict=True):
            if controller != LIVE or rival != LIVE:
                self._points[2 * (controller != LIVE)] += 1
                self._points[2 * (controller != LIVE) + 1] += score
            if controller != LIVE or rival not in self._owners:
                continue
            theirs = self._lines[self._owners[rival]]
            place = theirs.snapshots.index(rival) if rival in theirs.snapshots else None
            rating = theirs.elo if place is None else theirs.elos[place]
            change = score - 1 / (1 + 10 ** ((rating - line.elo) / 400))
            line.elo += change
            if place is None:
                theirs.elo -= change
            else:
                theirs.elos[place] -= change

    def _take_turns(self, roles: RoleStates) -> bool:
        """Return whether another team now learns. One whose roles have all finished is skipped."""
        able = sorted({team for role, team in self._seats if role not in roles.resting})
        if self.team is None or not able:
            self.team = able[0] if able else self.team
            return False
        learning = {
            role: it for role, it in self._lines.items() if (role, self.team) in self._seats
        }
        due = any(it.in_turn > self._settings(role).turn_steps for role, it in learning.items())
        if self.team in able and not due:
            return False
        for line in self._lines.values():
            line.in_turn = 0
        before, self.team = self.team, next((it for it in able if it > self.team), able[0])
        self.turns += self.team != before
        return self.team != before

    def _snapshot(self, role: str, line: _Line, env_steps: int, roles: RoleStates) -> None:
        number = self._new_number(role)
        snapshot_pool.write(self._path(role, number), self._config, [role], env_steps, roles)
        window = self._settings(role).window
        line.snapshots, line.elos = (
            [*line.snapshots, number][-window:],
            [*line.elos, line.elo][-window:],
        )
        line.unsaved = 0

    def _seat_ghosts(self, roles: RoleStates, changed: bool) -> None:
        frozen = sorted(it for it in self._seats if it[1] != self.team and it[0] in roles.weights)
        due = {
            role
            for role, line in self._lines.items()
            if changed
            or (
                line.unswapped > self._settings(role).swap_steps
                and sum(role in it for it in self._loaded.values()) < MOST_PLAYING
            )
        }
        self._ghosts = {
            seat: self._draw(seat[0], roles)
            if seat[0] in due or seat not in self._ghosts
            else self._ghosts[seat]
            for seat in frozen
        }
        for role in due:
            self._lines[role].unswapped = 0

    def _draw(self, role: str, roles: RoleStates) -> int:
        line, weights = self._lines[role], roles.weights[role]
        if line.snapshots and self._rng.random() >= self._settings(role).latest_share:
            number = int(self._rng.choice(line.snapshots))
            if contestant := self._loaded.get(number) or snapshot_pool.read(
                self._path(role, number), self._config
            ):
                self._loaded[number] = contestant
                return number
            del line.elos[line.snapshots.index(number)]
            line.snapshots.remove(number)
        for number, contestant in self._loaded.items():
            if getattr(contestant.get(role), "weights", None) is weights:
                return number
        number = self._new_number(role)
        self._loaded[number] = {
            role: FrozenPolicy(roles.specs[role], self._config.network_of(role), weights)
        }
        return number

    def _new_number(self, role: str) -> int:
        self._numbered += 1
        self._owners[self._numbered] = role
        if (old := self._numbered - _REMEMBERED) in self._owners and old not in self._lines[
            self._owners[old]
        ].snapshots:
            del self._owners[old]
        return self._numbered

    def _path(self, role: str, number: int) -> Path:
        return self._folder / f"{quote(role, safe='')}-ghost-{number:06d}.safetensors"

    def _files(self) -> set[Path]:
        return {self._path(role, n) for role, line in self._lines.items() for n in line.snapshots}
