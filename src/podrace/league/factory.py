"""Picks the matchmaker that suits a run."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from podrace.config.schema import Config
from podrace.core.matchups import PlayersByRole, RoleTeam
from podrace.core.seeding import RandomStreams
from podrace.core.steps import Teams
from podrace.league.ghosts import Ghosts
from podrace.league.league import League
from podrace.league.matchmaker import Matchmaker, OneTeam


def make_matchmaker(
    config: Config,
    *,
    teams: Teams,
    role_teams: Iterable[RoleTeam],
    fixed: PlayersByRole,
    groups: Sequence[range],
    streams: RandomStreams,
    run: Path,
    saved: Mapping[str, Any],
) -> Matchmaker:
    """Return the run's matchmaker.

    An env either declares its `teams`, or only shows `role_teams` as its agents appear.
    `saved` is the progress of the checkpoint to resume from, and is empty in a new run.
    """
    if len(teams) > 1:
        return League(config, teams, fixed, groups, streams, run, saved.get("league"))
    if config.has_ghosts:
        return Ghosts(config, role_teams, fixed, groups, streams, run, saved.get("ghosts"))
    return OneTeam(fixed)
