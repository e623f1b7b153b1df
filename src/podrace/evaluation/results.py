"""The scores of an evaluation, and how they are worked out from the episodes that were played."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from podrace.core.episodes import without_parameters
from podrace.core.matchups import MatchResults
from podrace.core.solver_failures import count_solver_failures
from podrace.core.spaces import Array
from podrace.core.transitions import Episodes


class Contest(NamedTuple):
    """The matches of one of our teams against one opponent. A win is over every other team.

    A match that was cut off counts as a draw, and is in neither mean.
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
    """The result of an evaluation, with one raw return and one length for each episode.

    With many agents, each is the mean over the first role's agents. Against opponents it is the
    mean over our own team's agents.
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
    solver_failures: int = 0
    """How many episodes ended because a simulator's solver failed. They count in the returns."""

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
        """Return the scores by name. A run logs them as `eval/NAME`."""
        scores = {
            "episodes": self.episodes,
            "mean_return": self.mean_return,
            "std_return": self.std_return,
            "mean_length": self.mean_length,
            "unfinished": self.unfinished,
        }
        scores |= {f"info/{key}": value for key, value in self.info.items()}
        if len(self.roles) > 1:
            scores |= {f"roles/{role}/mean_return": value for role, value in self.roles.items()}
        if self.contests:
            counts = {
                "win_rate": sum(contest.wins for contest in self.contests),
                "draw_rate": sum(contest.draws for contest in self.contests),
                "loss_rate": sum(contest.losses for contest in self.contests),
            }
            scores |= {name: count / sum(counts.values()) for name, count in counts.items()}
        return scores


class PlayedEpisodes(NamedTuple):
    """The episodes of one matchup. The `env` of each row is the number of its episode or match."""

    by_role: dict[str, Episodes]
    matches: MatchResults | None
    unfinished: int


def score_contest(played: PlayedEpisodes, opponent: str, team: str, team_index: int) -> Contest:
    matches = played.matches
    if matches is None or not len(matches.env):
        return Contest(
            opponent=opponent,
            team=team,
            wins=0,
            draws=played.unfinished,
            losses=0,
            mean_return=None,
            opponent_mean_return=None,
        )
    others = [other for other in range(matches.returns.shape[1]) if other != team_index]
    worst_score = np.min([matches.score(team_index, other) for other in others], axis=0)
    return Contest(
        opponent=opponent,
        team=team,
        wins=int((worst_score == 1).sum()),
        draws=int((worst_score == 0.5).sum()) + played.unfinished,
        losses=int((worst_score == 0).sum()),
        mean_return=float(matches.returns[:, team_index].mean()),
        opponent_mean_return=float(matches.returns[:, others].mean()),
    )


def score_episodes(
    matchups: Sequence[tuple[PlayedEpisodes, Sequence[str]]], contests: list[Contest]
) -> Evaluation | None:
    """Score each matchup's episodes by the roles beside them. Returns None if those had none."""
    scored: list[Episodes] = []
    returns_by_role: dict[str, list[float]] = {}
    for played, scored_roles in matchups:
        if ours := [played.by_role[role] for role in scored_roles if role in played.by_role]:
            scored.append(Episodes.merge(ours))
        for role, episodes in played.by_role.items():
            returns_by_role.setdefault(role, []).extend(episodes.total_reward.tolist())
    if not scored:
        return None
    returns: list[float] = []
    lengths: list[int] = []
    for episodes in scored:
        returns += _mean_over_agents(episodes, episodes.total_reward)
        lengths += map(round, _mean_over_agents(episodes, episodes.length))
    info = without_parameters(Episodes.merge(scored).info)
    return Evaluation(
        returns=returns,
        lengths=lengths,
        info={
            key: float(np.nanmean(values))
            for key, values in info.items()
            if np.isfinite(values).any()
        },
        unfinished=sum(played.unfinished for played, _ in matchups),
        roles={role: float(np.mean(values)) for role, values in returns_by_role.items()},
        contests=contests,
        solver_failures=count_solver_failures(info),
    )


def _mean_over_agents(episodes: Episodes, values: Array) -> list[float]:
    """Return one mean of `values` for each episode number."""
    _, episode_index, agents = np.unique(episodes.env, return_inverse=True, return_counts=True)
    return (np.bincount(episode_index, values) / agents).tolist()
