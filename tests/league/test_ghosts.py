import json
from pathlib import Path

import numpy as np
import pytest

from podrace.core.learner import Clock, RoleStates
from podrace.core.matchups import LIVE, GhostResults, MatchReport
from podrace.core.seeding import RandomStreams
from podrace.core.transitions import Round
from podrace.league.ghosts import Ghosts
from tests.support.counting import SPEC
from tests.support.unity import resolved

STRIKER = ("Striker", 0)
GOALIE = ("Goalie", 1)


class Game:
    """Drives a `Ghosts`. A role's weights are just the number of steps that it has learned from.

    `decisions` says how many each role and team makes in a round.
    """

    def __init__(self, decisions, saved=None, **ghost_settings):
        self.decisions = decisions
        self.version = 0
        self.steps = dict.fromkeys(ghost_settings, 0)
        roles = {role: {"ghosts": settings} for role, settings in ghost_settings.items()}
        config = resolved("", roles=roles).config
        self.ghosts = Ghosts(config, decisions, {}, [range(1)], RandomStreams(0), Path.cwd(), saved)
        self.matchups = self._next_matchups(None)

    def play(self, rounds=1, results=()):
        for _ in range(rounds):
            transitions = {
                role: range(count)
                for (role, team), count in self.decisions.items()
                if (role, team) not in self.matchups.ghosts
            }
            for role, rows in transitions.items():
                self.steps[role] += len(rows)
            report = MatchReport(
                first_env=0,
                version=self.version,
                policies_in_use=frozenset(self.matchups.ghosts.values()),
                results=None,
                team_decisions=None,
                effort={},
                role_team_decisions=self.decisions,
                ghost_results=results,
            )
            self.version += 1
            self.matchups = self._next_matchups(Round(1, {}, transitions, {}, plays=(report,)))
        return self

    def ghost_weights(self, role, team):
        players = self.matchups.frozen[self.matchups.ghosts[role, team]]
        return int(players[role].weights["steps"])

    def _next_matchups(self, played):
        weights = {role: {"steps": np.array(steps)} for role, steps in self.steps.items()}
        roles = RoleStates(dict.fromkeys(weights, SPEC), weights, frozenset())
        return self.ghosts.next_matchups(played, Clock(self.version, 0, 1), roles)


def two_against_one(saved=None):
    striker = {"save_steps": 50, "team_change": 200, "swap_steps": 40, "latest_share": 1}
    goalie = {"save_steps": 25, "team_change": 60, "window": 3, "latest_share": 0}
    return Game({STRIKER: 20, GOALIE: 10}, saved, Striker=striker, Goalie=goalie)


def test_each_role_counts_its_own_steps_and_must_exceed_its_limits():
    game = two_against_one()
    learning_teams = []
    resets = set()
    for _ in range(37):
        learning_teams.append(game.ghosts.learning_team)
        resets.add(game.play().matchups.reset_at)
    assert learning_teams == ([0] * 11 + [1] * 7) * 2 + [0]
    assert resets == {0, 11, 18, 29, 36}
    statistics = game.ghosts.role_statistics()
    assert (statistics["Striker"]["snapshots"], statistics["Goalie"]["snapshots"]) == (8, 3)
    assert (statistics["Striker"]["ghost_steps"], statistics["Goalie"]["ghost_steps"]) == (280, 230)
    assert game.ghost_weights("Goalie", 1) in (60, 90, 120)
    assert len(game.matchups.frozen) <= 2


def test_the_latest_weights_are_copied_at_each_swap():
    game = Game({("A", 0): 10, ("A", 1): 10}, A={"swap_steps": 20, "latest_share": 1})
    assert [game.play().ghost_weights("A", 1) for _ in range(7)] == [0, 0, 30, 30, 30, 60, 60]


def test_elo_moves_by_one_at_most_and_not_at_all_against_oneself():
    def elo_after_two_wins(game, role, team):
        opponent_ids = np.array([*game.matchups.ghosts.values()] * 2)
        wins = GhostResults((role, team), np.array([LIVE] * 2), opponent_ids, score=np.ones(2))
        return game.play(results=(wins,)).ghosts.role_statistics()[role]["elo"]

    second_gain = 1 - 1 / (1 + 10 ** (-1 / 400))
    elo = elo_after_two_wins(two_against_one(), "Striker", 0)
    assert elo == pytest.approx(1200.5 + second_gain)

    game = Game({("A", 0): 1, ("A", 1): 1}, A={"latest_share": 1})
    assert elo_after_two_wins(game, "A", 0) == 1200


def test_a_game_that_both_sides_lose_draws_a_warning():
    def alarms(ghost_score):
        live = np.full(200, LIVE)
        ghost = np.ones(200, int)
        results = (
            GhostResults(STRIKER, live, ghost, score=np.zeros(200)),
            GhostResults(GOALIE, ghost, live, score=np.full(200, ghost_score)),
        )
        return dict(two_against_one().play(results=results).ghosts.alarms())

    assert not alarms(ghost_score=1.0)
    assert "Both sides lose" in alarms(ghost_score=0.0)["meaningless_elo"]


def test_the_pool_the_turn_and_the_counters_survive_a_resume():
    game = two_against_one().play(14)
    for _ in range(2):
        game.ghosts.prune_snapshots()
    resumed = two_against_one(json.loads(json.dumps(game.ghosts.to_json())))
    assert resumed.ghosts.to_json()["roles"] == game.ghosts.to_json()["roles"]
    assert [resumed.play().ghosts.learning_team for _ in range(5)] == [1, 1, 1, 0, 0]
    assert resumed.ghost_weights("Goalie", 1) in (0, 30)
