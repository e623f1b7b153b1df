"""Windows cannot delete a file that another program has open. That is simulated here."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest

from podrace.config.layers import python_layer
from podrace.config.resolve import resolve
from podrace.core.errors import PodraceError
from podrace.core.learner import Clock, RoleStates
from podrace.core.seeding import RandomStreams
from podrace.league.factory import make_matchmaker
from podrace.runs import folder
from podrace.studies import scaling
from podrace.unity.mlagents.reading import read_options
from podrace.unity.mlagents.results import ResultsWriter
from tests.league.helpers import TEAMS
from tests.support.counting import SPEC


@pytest.fixture
def open_elsewhere(monkeypatch):
    """A set, to which a test adds the names of the files that cannot be deleted."""
    names = set()
    unlink = os.unlink

    def refusing(path, **options):
        if Path(path).name in names:
            raise PermissionError(errno.EACCES, "It is being used by another process", path)
        unlink(path, **options)

    monkeypatch.setattr(os, "unlink", refusing)
    return names


def touch(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def names_in(directory):
    return {path.name for path in Path(directory).iterdir()}


def resolved(**settings):
    settings = {"env": {"id": "CartPole-v1"}, "rollout": {"length": 16}, **settings}
    return resolve([python_layer("the test", settings)]).config


def open_results():
    options = {"behaviors": {"Ball": {"keep_checkpoints": 1}}}
    writer = ResultsWriter(read_options([python_layer("the test", options)]), print)
    writer.open(Path.cwd(), resolved(), None)
    return writer


@pytest.mark.parametrize(
    ("teams", "settings", "old"),
    [(TEAMS, {}, "player-0099"), ({}, {"ghosts": {"window": 3}}, "player-ghost-0099")],
)
def test_an_open_snapshot_is_deleted_by_a_later_save(teams, settings, old, open_elsewhere):
    matchmaker = make_matchmaker(
        resolved(**settings),
        teams=teams,
        role_teams=[("player", 0), ("player", 1)],
        fixed={},
        groups=[range(2)],
        streams=RandomStreams(0),
        run=Path.cwd(),
        saved={},
    )
    roles = RoleStates({"player": SPEC}, {"player": {"w": np.ones(2)}}, frozenset())
    matchmaker.next_matchups(None, Clock(0, 0, 1000), roles)
    needed = names_in("snapshots")
    touch(f"snapshots/{old}.safetensors")
    open_elsewhere.add(f"{old}.safetensors")
    matchmaker.prune_snapshots()
    assert names_in("snapshots") == needed | open_elsewhere
    open_elsewhere.clear()
    matchmaker.prune_snapshots()
    assert names_in("snapshots") == needed


def test_an_open_unity_model_is_deleted_by_a_later_save(open_elsewhere):
    writer = open_results()

    def save(step):
        touch(f"Ball/Ball-{step}.onnx", f"Ball/Ball-{step}.safetensors")
        writer._record_model("Ball", {"steps": step})

    save(1)
    open_elsewhere.add("Ball-1.onnx")
    save(2)
    assert names_in("Ball") == {"Ball-1.onnx", "Ball-2.onnx", "Ball-2.safetensors"}
    open_elsewhere.clear()
    save(3)
    assert names_in("Ball") == {"Ball-3.onnx", "Ball-3.safetensors"}


def test_a_run_is_overwritten_while_tensorboard_reads_it(open_elsewhere):
    touch("config.yaml", "metrics.jsonl", "Ball/events.out.tfevents.1", "Ball/Ball-5.safetensors")
    open_elsewhere.add("events.out.tfevents.1")
    open_results()
    assert names_in("Ball") == open_elsewhere
    assert not Path("metrics.jsonl").exists()


@pytest.mark.parametrize("name", ["checkpoints/step-000000000009.safetensors", "metrics.jsonl"])
def test_an_open_file_that_would_mix_with_a_new_run_is_named(name, open_elsewhere):
    touch("config.yaml", name)
    open_elsewhere.add(Path(name).name)
    with pytest.raises(PodraceError, match=f"{Path(name).name} could not be deleted.*close that"):
        open_results()
    open_elsewhere.clear()
    open_results()
    assert not Path(name).exists()


def test_an_open_partial_file_does_not_stop_a_resume(open_elsewhere):
    touch("summary.json.partial", "checkpoints/.tmpA", "checkpoints/.tmpB")
    open_elsewhere.update(["summary.json.partial", ".tmpA"])
    with folder.claimed(Path()):
        assert names_in("checkpoints") == {".tmpA"}


def test_a_study_names_the_open_file_of_a_run_that_it_must_start_again(open_elsewhere):
    touch("run/metrics.jsonl")
    open_elsewhere.add("metrics.jsonl")
    assert "metrics.jsonl could not be deleted" in str(scaling._train([], Path("run")))
