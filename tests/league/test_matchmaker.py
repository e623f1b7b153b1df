"""What every matchmaker promises to training."""

import json
from pathlib import Path

import numpy as np
import pytest

from podrace.config.layers import python_layer
from podrace.config.resolve import resolve
from podrace.core.learner import Clock, RoleStates
from podrace.core.seeding import RandomStreams
from podrace.league.factory import make_matchmaker
from tests.league.helpers import TEAMS
from tests.support.counting import SPEC


@pytest.mark.parametrize(
    ("teams", "settings", "checkpoint_key"),
    [({}, {}, None), (TEAMS, {}, "league"), ({}, {"ghosts": {"window": 3}}, "ghosts")],
)
def test_each_matchmaker_reports_and_resumes_through_one_interface(teams, settings, checkpoint_key):
    settings = {"env": {"id": "CartPole-v1"}, "rollout": {"length": 16}, **settings}
    config = resolve([python_layer("the test", settings)]).config

    def make(saved):
        return make_matchmaker(
            config,
            teams=teams,
            role_teams=[("player", 0), ("player", 1)],
            fixed={},
            groups=[range(2)],
            streams=RandomStreams(0),
            run=Path.cwd(),
            saved=saved,
        )

    matchmaker = make({})
    roles = RoleStates({"player": SPEC}, {"player": {"w": np.ones(2)}}, frozenset({"other"}))
    matchups = matchmaker.next_matchups(None, Clock(0, 0, 1000), roles)
    matchmaker.prune_snapshots()

    is_league = checkpoint_key == "league"
    num_snapshots = 1 if checkpoint_key else 0
    assert matchups.finished_roles == {"other"}
    assert matchmaker.alarms() == []
    assert sum(row["snapshots"] for row in matchmaker.role_statistics().values()) == num_snapshots
    assert len(list(Path().glob("snapshots/*"))) == num_snapshots
    assert matchmaker.update_ratings() == ("No match has finished." if is_league else None)
    assert (matchmaker.write_results() is not None) == Path("league.json").exists() == is_league

    entries = matchmaker.checkpoint_entries()
    assert {key: value is not None for key, value in entries.items()} == {
        key: key == checkpoint_key for key in ("league", "ghosts")
    }
    assert make(json.loads(json.dumps(entries))).checkpoint_entries() == entries
