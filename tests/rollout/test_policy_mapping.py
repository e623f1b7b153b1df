import numpy as np
import pytest

from podrace.core.matchups import LIVE, Matchups
from podrace.core.steps import Deciding, Ended, Matches
from podrace.rollout.policy_mapping import LEARNING, GhostMapping, PolicyMapping


def finish_matches(mapping, envs):
    zeros = np.zeros((len(envs), 2))
    mapping.finish_matches(Matches(envs, returns=zeros, outcome=zeros), tick=0)
    return mapping.flush(0, {})


def test_matchups_come_in_streaks_and_keep_their_probabilities():
    matchups = Matchups.single([LIVE, LIVE], {})._replace(
        policy_ids=np.array([[LIVE, LIVE], [LIVE, 0], [LIVE, 1]]),
        probabilities=np.array([0.5, 0.4, 0.1]),
    )
    mapping = PolicyMapping(8, 0, np.random.default_rng(0))
    mapping.begin_round(matchups)
    opponents = []
    for start in range(0, 12_000, 3):
        report = finish_matches(mapping, np.arange(start, start + 3) % 8)
        opponents += report.results.policy_ids[:, 1].tolist()
    streaks = np.reshape(opponents, (-1, 8))
    assert (streaks == streaks[:, :1]).all()
    assert np.bincount(streaks[:, 0] + 1) / 1500 == pytest.approx(matchups.probabilities, abs=0.04)

    # A streak that has begun ends early when its matchup is no longer on offer.
    finish_matches(mapping, np.arange(3))
    mapping.begin_round(Matchups.single([LIVE, 7], {}))
    assert finish_matches(mapping, np.arange(8)).policies_in_use == {LIVE, 7}


def test_a_ghost_swap_reaches_an_agent_only_as_its_next_episode_begins():
    mapping = GhostMapping(1, 0, np.random.default_rng(0))

    def columns(slots, reward):
        slot = np.array(slots)
        return {
            "env": np.zeros_like(slot),
            "slot": slot,
            "obs": {},
            "reward": np.full(len(slot), reward),
            "team": slot // 2,
            "group": slot // 2,
        }

    def begin_round(ghost):
        mapping.begin_round(Matchups.single([LIVE], {}, [0])._replace(ghosts={("A", 1): ghost}))

    def end(slots, reward):
        terminated = np.ones(len(slots), bool)
        mapping.add_ended("A", Ended(**columns(slots, reward), terminated=terminated, info={}))

    def slots_by_policy():
        deciding = Deciding(**columns(range(4), 0.0))
        mapping.add_deciding("A", deciding)
        rows_by_policy = mapping.rows_by_policy("A", deciding)
        return {policy_id: rows.tolist() for policy_id, rows in rows_by_policy.items()}

    begin_round(ghost=7)
    assert slots_by_policy() == {LEARNING: [0, 1], 7: [2, 3]}
    begin_round(ghost=8)
    end([3], reward=-1.0)
    assert slots_by_policy() == {LEARNING: [0, 1], 7: [2], 8: [3]}
    end([0, 1], reward=0.25)
    report = mapping.flush(0, {})
    assert report.policies_in_use == {7, 8}
    (results,) = report.ghost_results
    assert (results.opponent_id.tolist(), results.score.tolist()) == ([7, 7], [1, 1])
