"""What a set of weights scores: alone, against itself, or from each seat against opponents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from podrace.core.learner import PolicyVersion
from podrace.core.matchups import FIXED, LIVE, Contestant, Matchups
from podrace.core.spaces import Array, Arrays
from podrace.core.steps import Teams
from podrace.core.transitions import Episodes
from podrace.evaluation.evaluator import Evaluator, Played
from podrace.planning.players import Opponent


class Contest(NamedTuple):
    """The matches from one seat against one opponent. A win is over every other team.

    One that was cut off is a draw, and is in neither mean.
    """

    opponent: str
    team: str
    wins: int
    draws: int
    losses: int
    mean_return: float | None
    opponent_mean_return: float | None


@dataclass(frozen=True)
class Evaluation:
    """Raw returns and lengths, one for each episode.

    Where there are many agents they are means over the first role's, or against opponents over our
    own team's.
    """

    returns: list[float]
    lengths: list[int]
    info: dict[str, float]
    """The mean of each of `metrics.info_keys` that the episodes reported."""
    unfinished: int
    """How many were stopped at `eval.max_episode_steps`. They count with what they had earned."""
    roles: dict[str, float] = field(default_factory=dict)
    """Each role's mean return. An opponent's agents are in none of them."""
    contests: list[Contest] = field(default_factory=list)
    checkpoint: Path | None = None
    """The file that was played, if the weights came from one."""

    @property
    def episodes(self) -> int:
        return len(self.returns)

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std_return(self) -> float:
        return float(np.std(self.returns))

    @property
    def mean_length(self) -> float:
        return float(np.mean(self.lengths))

    def statistics(self) -> dict[str, float]:
        names = ("episodes", "mean_return", "std_return", "mean_length", "unfinished")
        found = {name: getattr(self, name) for name in names}
        found |= {f"info/{key}": value for key, value in self.info.items()}
        if len(self.roles) > 1:
            found |= {f"roles/{role}/mean_return": value for role, value in self.roles.items()}
        if self.contests:
            counts = np.sum([contest[2:5] for contest in self.contests], axis=0)
            shares = (counts / counts.sum()).tolist()
            found |= dict(zip(("win_rate", "draw_rate", "loss_rate"), shares, strict=True))
        return found


def assess(
    evaluator: Evaluator,
    weights: dict[str, Arrays],
    teams: Teams,
    fixed: Contestant,
    opponents: Sequence[Opponent],
    crowded: bool,
) -> Evaluation | None:
    """The first of `weights` is the first role. Returns None if it never appeared."""
    lead, names = next(iter(weights)), list(teams)
    standing = {FIXED: fixed} if fixed else {}
    if not opponents:
        matchups = Matchups.single([LIVE] * max(1, len(teams)), standing)
        version = PolicyVersion(0, weights, matchups)
        played = (
            evaluator.play_agents(version, lead)
            if crowded
            else evaluator.play(version, None if teams else lead)
        )
        return _evaluation([played], [[lead]], [])
    sessions, ours, contests = [], [], []
    for opponent in opponents:
        for seat in opponent.seats:
            seats = [LIVE if team == seat else 0 for team in range(len(teams))]
            matchups = Matchups.single(seats, {0: opponent.players, **standing})
            sessions.append(played := evaluator.play(PolicyVersion(0, weights, matchups), None))
            ours.append(list(teams[names[seat]]))
            contests.append(Contest(opponent.label, names[seat], *_contest(played, seat)))
    return _evaluation(sessions, ours, contests)


def _contest(played: Played, seat: int) -> tuple[int, int, int, float | None, float | None]:
    if (results := played.results) is None or not len(results.env):
        return 0, played.unfinished, 0, None, None
    others = [other for other in range(results.seats.shape[1]) if other != seat]
    score = np.min([results.score(seat, other) for other in others], axis=0)
    wins, draws, losses = (int((score == value).sum()) for value in (1, 0.5, 0))
    ours, theirs = (float(results.returns[:, which].mean()) for which in (seat, others))
    return wins, draws + played.unfinished, losses, ours, theirs


def _evaluation(
    sessions: Sequence[Played], ours: Sequence[Sequence[str]], contests: list[Contest]
) -> Evaluation | None:
    scored = [
        Episodes.merge(found)
        for played, roles in zip(sessions, ours, strict=True)
        if (found := [played.episodes[role] for role in roles if role in played.episodes])
    ]
    if not scored:
        return None
    by_role: dict[str, list[float]] = {}
    for role, episodes in (item for played in sessions for item in played.episodes.items()):
        by_role.setdefault(role, []).extend(episodes.total_reward.tolist())
    info: Mapping[str, Array] = Episodes.merge(scored).info
    return Evaluation(
        [value for each in scored for value in _per_episode(each, each.total_reward)],
        [round(value) for each in scored for value in _per_episode(each, each.length)],
        {
            key: float(np.nanmean(values))
            for key, values in info.items()
            if np.isfinite(values).any()
        },
        sum(played.unfinished for played in sessions),
        {role: float(np.mean(returns)) for role, returns in by_role.items()},
        contests,
    )


def _per_episode(episodes: Episodes, values: Array) -> list[float]:
    _, number, agents = np.unique(episodes.env, return_inverse=True, return_counts=True)
    return (np.bincount(number, values) / agents).tolist()
