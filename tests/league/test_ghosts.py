import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from podrace.core.learner import Clock, RoleStates
from podrace.core.matchups import LIVE, GhostResults, MatchReport, Matchups
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import RoleSpec
from podrace.core.steps import Deciding, Ended
from podrace.core.transitions import Round
from podrace.envs.gym_spaces import convert_space
from podrace.league.ghosts import Ghosts
from podrace.rollout.policy_mapping import LEARNING, GhostMapping
from tests.support.envs import box
from tests.support.unity import resolved

SPEC = RoleSpec(convert_space(box(2), "observation"), convert_space(spaces.Discrete(3), "action"))


class Game:
    """Each round, the weights of a role that learned become its count of learner steps."""

    def __init__(self, seats, saved=None, **roles):
        self.seats, self.version, self.steps = seats, 0, dict.fromkeys(roles, 0)
        config = resolved("", roles={role: {"ghosts": it} for role, it in roles.items()}).config
        self.ghosts = Ghosts(config, seats, {}, [range(1)], RandomStreams(0), Path.cwd(), saved)
        self.matchups = self._next(None)

    def play(self, rounds=1, verdicts=()):
        for _ in range(rounds):
            learned = {
                seat[0]: range(n)
                for seat, n in self.seats.items()
                if seat not in self.matchups.ghosts
            }
            for role, transitions in learned.items():
                self.steps[role] += len(transitions)
            seated = frozenset(self.matchups.ghosts.values())
            play = MatchReport(0, self.version, seated, None, None, {}, self.seats, verdicts)
            self.version += 1
            self.matchups = self._next(Round(1, {}, learned, {}, (play,)))
        return self

    def _next(self, played):
        weights = {role: {"steps": np.array(steps)} for role, steps in self.steps.items()}
        standing = RoleStates(dict.fromkeys(weights, SPEC), weights, frozenset())
        return self.ghosts.next_matchups(played, Clock(self.version, 0, 1), standing)

    def ghost(self, seat):
        return int(self.matchups.frozen[self.matchups.ghosts[seat]][seat[0]].weights["steps"])


def two_against_one(saved=None):
    striker = {"save_steps": 50, "team_change": 200, "swap_steps": 40, "latest_share": 1}
    goalie = {"save_steps": 25, "team_change": 60, "window": 3, "latest_share": 0}
    return Game({("Striker", 0): 20, ("Goalie", 1): 10}, saved, Striker=striker, Goalie=goalie)


def test_each_counter_is_the_roles_own_and_must_be_passed():
    game, turns, resets = two_against_one(), [], []
    for _ in range(37):
        turns.append(game.ghosts.team)
        resets.append(game.play().matchups.reset_at)
    assert turns == ([0] * 11 + [1] * 7) * 2 + [0]
    assert sorted(set(resets)) == [0, 11, 18, 29, 36]
    statistics = game.ghosts.role_statistics()
    assert (statistics["Striker"]["snapshots"], statistics["Goalie"]["snapshots"]) == (8, 3)
    assert (statistics["Striker"]["ghost_steps"], statistics["Goalie"]["ghost_steps"]) == (280, 230)
    assert game.ghost(("Goalie", 1)) in (60, 90, 120)
    assert len(game.matchups.frozen) <= 2


def test_latest_is_a_copy_that_is_made_at_each_swap():
    game = Game({("A", 0): 10, ("A", 1): 10}, A={"swap_steps": 20, "latest_share": 1})
    assert [game.play().ghost(("A", 1)) for _ in range(7)] == [0, 0, 30, 30, 30, 60, 60]


def test_elo_moves_by_one_at_most_and_not_at_all_against_oneself():
    def won(game, seat):
        rival = np.array([*game.matchups.ghosts.values()] * 2)
        return (GhostResults(seat, np.array([LIVE] * 2), rival, np.ones(2)),)

    game = two_against_one()
    game.play(verdicts=won(game, ("Striker", 0)))
    second = 1 - 1 / (1 + 10 ** (-1 / 400))
    assert game.ghosts.role_statistics()["Striker"]["elo"] == pytest.approx(1200.5 + second)

    game = Game({("A", 0): 1, ("A", 1): 1}, A={"latest_share": 1})
    assert game.play(verdicts=won(game, ("A", 0))).ghosts.role_statistics()["A"]["elo"] == 1200


def test_a_game_that_both_sides_lose_is_warned_of():
    def verdicts(theirs):
        ours, ghost = np.full(200, LIVE), np.ones(200, int)
        return (
            GhostResults(("Striker", 0), ours, ghost, np.zeros(200)),
            GhostResults(("Goalie", 1), ghost, ours, np.full(200, theirs)),
        )

    assert not two_against_one().play(verdicts=verdicts(1.0)).ghosts.alarms()
    assert "Both sides lose" in two_against_one().play(verdicts=verdicts(0.0)).ghosts.alarms()[0][1]


def test_the_pool_the_turn_and_the_counters_survive_a_resume():
    game = two_against_one().play(14)
    for _ in range(2):
        game.ghosts.checkpointed()
    again = two_against_one(json.loads(json.dumps(game.ghosts.to_json())))
    assert again.ghosts.to_json()["roles"] == game.ghosts.to_json()["roles"]
    assert [again.play().ghosts.team for _ in range(5)] == [1, 1, 1, 0, 0]
    assert again.ghost(("Goalie", 1)) in (0, 30)


def test_a_swap_reaches_an_agent_only_as_its_next_episode_begins():
    def rows(slots, reward=None):
        slot = np.array(slots)
        place, sides = (0 * slot, slot, {}), {"team": slot // 2, "group": slot // 2}
        if reward is None:
            return Deciding(*place, 0.0 * slot, **sides)
        return Ended(*place, np.full(len(slot), reward), slot >= 0, {}, **sides)

    def begin(ghost):
        seating.begin(Matchups.single([LIVE], {}, [0])._replace(ghosts={("A", 1): ghost}))

    def controllers():
        seating.enter("A", rows(range(4)))
        return {who: it.tolist() for who, it in seating.split("A", rows(range(4))).items()}

    seating = GhostMapping(1, 0, np.random.default_rng(0))
    begin(7)
    assert controllers() == {LEARNING: [0, 1], 7: [2, 3]}
    begin(8)
    seating.leave("A", rows([3], -1.0))
    assert controllers() == {LEARNING: [0, 1], 7: [2], 8: [3]}
    seating.leave("A", rows([0, 1], 0.25))
    play = seating.flush(0, {})
    assert play.seated == {7, 8}
    (verdicts,) = play.verdicts
    assert (verdicts.rival.tolist(), verdicts.score.tolist()) == ([7, 7], [1, 1])
