"""Unity's own trainer files, unchanged, each on a stand-in of about its game's shape."""

import pytest
import yaml

import podrace
from podrace.config.algorithms import BUILT_IN
from tests.support import SHARED, train
from tests.support.unity import build, learn

CAMERA, GRID = {"image": [3, 36, 36]}, {"image": [5, 20, 20]}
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
FILES = sorted(SHARED.glob("mlagents/configs/*/*.yaml"))
FILES = [
    it for it in FILES if it.parent.name in ("ppo", "poca", "sac") and "Pyramids" not in it.name
]


def shape(name):
    usual = {"continuous": 2} if name in CONTINUOUS else {"branches": [3, 2]}
    own = SHAPES.get(name, {})
    return (
        {"name": name, "agents": 64}
        | ({} if {"continuous", "branches"} & set(own) else usual)
        | own
    )


@pytest.mark.long
@pytest.mark.parametrize("file", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_the_file_trains(file):
    names = sorted(yaml.safe_load(file.read_text())["behaviors"], key=lambda name: name == "Goalie")
    player = build(game="shaped", behaviors=[*map(shape, names)])
    run, _ = learn(file, "--env", player, "--set", f"stop.when=roles/{names[0]}/learn/updates >= 1")
    assert run.summary["reached_target"]
    assert sorted(path.stem for path in run.path.glob("*.onnx")) == sorted(names)


GUIDED = [
    *SHARED.glob("mlagents/configs/imitation/*"),
    *SHARED.glob("mlagents/configs/*/Pyramids*"),
]
GUIDED = sorted({it for it in GUIDED if it.parent.name in (*BUILT_IN, "imitation")})


@pytest.mark.long
@pytest.mark.parametrize("file", GUIDED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_the_file_trains_with_its_signals_and_a_recording(file):
    ((name, trainer),) = yaml.safe_load(file.read_text())["behaviors"].items()
    player, flags = build(game="shaped", behaviors=[shape(name)]), []
    wanted = {"reward_signals.gail": "gail" in trainer["reward_signals"]}
    wanted["behavioral_cloning"] = "behavioral_cloning" in trainer
    if any(wanted.values()):
        expert = train(f"unity:{player}", rollout={"envs": 1, "groups": 1}, stop={"steps": 16})
        podrace.evaluate(expert.path, record="shown")
        flags = [f"--set=behaviors.{name}.{key}.demo_path=shown" for key in wanted if wanted[key]]
    stop = f"stop.when=roles/{name}/learn/updates >= 1"
    run, _ = learn(file, "--env", player, "--set", stop, *flags)
    signals = trainer["reward_signals"].keys() - {"extrinsic"}
    metrics = [f"{it}_reward" for it in signals] + ["cloning_loss"] * wanted["behavioral_cloning"]
    assert metrics and all(f"roles/{name}/learn/{it}" in run.metrics[-1] for it in metrics)
    assert (run.path / f"{name}.onnx").exists()
