"""Trains with Unity's own trainer files, each on a stand-in with about its game's spaces."""

import pytest
import yaml

import podrace
from tests.support import SHARED, train
from tests.support.unity import build, learn

CAMERA = {"image": [3, 36, 36]}
GRID = {"image": [5, 20, 20]}
SHAPES = {
    "Visual3DBall": {"observations": [CAMERA], "continuous": 2},
    "VisualFoodCollector": {
        "observations": [CAMERA, {"vector": 0}],
        "continuous": 3,
        "branches": [2],
    },
    "GridFoodCollector": {"observations": [GRID], "continuous": 3, "branches": [2]},
    "GridWorld": {"observations": [CAMERA, {"vector": 2, "goal": True}], "branches": [5]},
    "Sorter": {"observations": [{"entities": [6, 23]}, {"vector": 10}], "branches": [3, 3, 3]},
    "Match3SimpleHeuristic": {
        "observations": [{"image": [4, 8, 9], "png": False}],
        "branches": [127],
    },
    "SoccerTwos": {"teams": [0, 1], "group_size": 2},
    "Striker": {"group_size": 2},
    "Goalie": {"teams": [1], "group_size": 1},
    "DungeonEscape": {"group_size": 3, "agents": 66},
    "PushBlockCollab": {"group_size": 3, "agents": 66},
}
CONTINUOUS = ("3DBall", "3DBallHard", "Crawler", "Walker", "Worm")
CONFIGS = SHARED / "mlagents" / "configs"

# These are variants of test_learn.py. By default, test_trainer_files.py only reads every file.
pytestmark = pytest.mark.long


def example_files(*, with_signals):
    """Return the files with or without reward signals and cloning, as test parameters."""
    parameters = []
    for file in sorted(CONFIGS.glob("*/*.yaml")):
        name = f"{file.parent.name}/{file.stem}"
        if with_signals == (file.parent.name == "imitation" or "Pyramids" in name):
            parameters.append(pytest.param(file, id=name))
    return parameters


def behavior(name):
    """Return the stand-in's options for one of Unity's behaviors."""
    options = {"name": name, "agents": 64} | SHAPES.get(name, {})
    if options.keys() & {"continuous", "branches"}:
        return options
    return options | ({"continuous": 2} if name in CONTINUOUS else {"branches": [3, 2]})


def learn_one_update(file, player, role, *flags):
    stop = f"stop.when=roles/{role}/learn/updates >= 1"
    run, _ = learn(file, "--env", player, "--set", stop, *flags)
    return run


@pytest.mark.parametrize("file", example_files(with_signals=False))
def test_the_file_trains(file):
    names = sorted(yaml.safe_load(file.read_text())["behaviors"], key=lambda name: name == "Goalie")
    player = build(game="shaped", behaviors=[*map(behavior, names)])
    run = learn_one_update(file, player, names[0])
    assert run.summary["reached_target"]
    assert sorted(path.stem for path in run.path.glob("*.onnx")) == sorted(names)


@pytest.mark.parametrize("file", example_files(with_signals=True))
def test_the_file_trains_with_its_signals_and_a_recording(file):
    ((name, trainer),) = yaml.safe_load(file.read_text())["behaviors"].items()
    player = build(game="shaped", behaviors=[behavior(name)])
    metrics = [f"{signal}_reward" for signal in trainer["reward_signals"] if signal != "extrinsic"]
    flags = []
    if "gail" in trainer["reward_signals"]:
        flags.append(f"--set=behaviors.{name}.reward_signals.gail.demo_path=demos")
    if "behavioral_cloning" in trainer:
        flags.append(f"--set=behaviors.{name}.behavioral_cloning.demo_path=demos")
        metrics.append("cloning_loss")
    if flags:
        expert = train(f"unity:{player}", rollout={"envs": 1, "groups": 1}, stop={"steps": 16})
        podrace.evaluate(expert.path, record="demos")

    run = learn_one_update(file, player, name, *flags)

    assert metrics
    assert {f"roles/{name}/learn/{metric}" for metric in metrics} <= run.metrics[-1].keys()
    assert (run.path / f"{name}.onnx").exists()
