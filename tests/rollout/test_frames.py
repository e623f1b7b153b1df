"""Large observations take a path of their own, on which they are moved instead of copied."""

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium import spaces

import podrace
from podrace.core import large_arrays
from tests.support import train
from tests.support.envs import Counter
from tests.support.replay import replays, train_replay


def painted():
    """The counter, with its three numbers painted over a large frame."""

    def paint(obs):
        return np.broadcast_to((obs["inner"]["count"] % 256).astype(np.uint8), (160, 160, 3))

    return gym.wrappers.TransformObservation(
        Counter(), paint, spaces.Box(0, 255, (160, 160, 3), np.uint8)
    )


@pytest.mark.parametrize(
    "layout",
    [
        {},
        pytest.param({"workers": 3, "inference": "central"}, marks=pytest.mark.long),
        pytest.param({"workers": 2, "inference": "local"}, marks=pytest.mark.long),
    ],
)
def test_frames_arrive_intact_and_as_bytes(layout):
    options = {
        "rollout": {"envs": 4, "length": 32},
        "network": {"hidden": [], "encoder": "flat"},
        "stop": {"steps": 256},
    }
    small = replays(train_replay(Counter, {"signs": True}, **options))["agent"]
    large = replays(train_replay(painted, {"signs": True}, layout=layout, **options))["agent"]

    for column in ("obs", "next"):
        assert large[column].dtype == np.uint8
        assert (large[column] == (small[column] % 256)[:, None, None]).all()


def test_moving_frees_the_sources_pages_and_keeps_neighbouring_rows():
    source = large_arrays.zeros((300, 100_001), np.uint8)
    source[:] = np.arange(1, 301)[:, None] % 255 + 1
    expected = np.vstack([source[1:-1], source[:1]])
    process = psutil.Process()
    before = process.memory_info().rss

    joined = large_arrays.move_together([source[1:-1], source[:1].copy()])

    assert process.memory_info().rss - before < source.nbytes / 3
    assert np.array_equal(joined, expected)
    assert source[0].all()
    assert source[-1].all()


def test_atari_frames_are_preprocessed():
    report = podrace.check("ALE/Pong-v5", steps=5, layout={"workers": 0})
    assert report.ok
    assert "4, 84, 84" in str(report.spaces)


@pytest.mark.long
def test_atari_trains_on_preprocessed_frames_and_its_returns_stay_raw():
    run = podrace.train(
        "ALE/Pong-v5",
        quiet=True,
        rollout={"envs": 2, "length": 16},
        stop={"steps": 32},
        env={"max_episode_steps": 5},
        layout={"workers": 0},
    )

    (leaf,) = podrace.load(run.path).spec.observation
    assert (leaf.shape, leaf.storage, run.summary["mean_length"]) == ((4, 84, 84), np.uint8, 5)
    assert "clip_rewards: 1.0" in (run.path / "config.yaml").read_text()
    ram = train(
        {"id": "ALE/Pong-v5", "kwargs": {"obs_type": "ram"}},
        rollout={"envs": 2},
        stop={"steps": 32},
    )
    assert podrace.load(ram.path).spec.observation.leaves[0].shape == (128,)
