"""Envs from packages that the test extra leaves out. Each test is skipped without its package."""

import importlib.util

import gymnasium
import numpy as np
import pytest

import podrace
from tests.support import command, train

pytestmark = pytest.mark.long


@pytest.mark.parametrize(
    ("package", "env_id"),
    [
        ("minigrid", "MiniGrid-DoorKey-5x5-v0"),
        ("gymnasium_robotics", "FetchReach-v4"),
        ("highway_env", "highway-fast-v0"),
        ("popgym", "popgym-RepeatFirstEasy-v0"),
    ],
)
def test_an_id_runs_in_a_worker_with_no_prefix(package, env_id):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed")
    sizes = ["--set", "rollout={envs: 2, length: 32}", "--workers", 1]
    done = command("train", env_id, "--steps", 64, *sizes)
    assert done.returncode == 0, done.stderr


def test_minigrid_is_learned_as_it_comes():
    pytest.importorskip("minigrid")
    stop = {"steps": 80_000, "mean_return": 0.8}
    run = podrace.train("MiniGrid-DoorKey-5x5-v0", stop=stop, layout={"workers": 0}, quiet=True)
    assert np.mean([episode["return"] for episode in run.episodes[:20]]) < 0.5
    assert run.summary["reached_target"]


def test_a_vec_env_learns_the_same_weights_as_gymnasiums_own():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    makers = [lambda: gymnasium.make("CartPole-v1", max_episode_steps=15)] * 8

    class SeededAsTheirs(gymnasium.vector.VectorEnv):
        def __init__(self):
            vars(self).update(
                vars(inner := gymnasium.vector.SyncVectorEnv(makers, autoreset_mode="SameStep"))
            )
            self.reset, self.step = inner.reset, inner.step

    env = vec_env.DummyVecEnv(makers)
    run = train(env, rollout={"groups": 1})
    reference = train(SeededAsTheirs, rollout={"groups": 1})
    assert {episode["length"] == 15 for episode in run.episodes} == {True, False}
    assert run.summary["weights_sha256"] == reference.summary["weights_sha256"]
    assert len(podrace.evaluate(run, env=env).returns) == 10
    assert "VecNormalize" in podrace.check(vec_env.VecNormalize(env)).problems[0]


def test_a_subproc_vec_env_gives_its_masks_and_dict_observations():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")

    class Masked(gymnasium.Wrapper):
        observation_space = gymnasium.spaces.Dict(x=gymnasium.spaces.Box(-9, 9, (4,)))

        def action_masks(self):
            return np.array([False, True])

        def reset(self, **kwargs):
            return {"x": self.env.reset(**kwargs)[0]}, {}

        def step(self, action):
            assert action == 1
            obs, *rest = self.env.step(action)
            return {"x": obs}, *rest

    env = vec_env.SubprocVecEnv([lambda: Masked(gymnasium.make("CartPole-v1"))] * 2)
    try:
        assert podrace.train(env, stop={"steps": 1000}, quiet=True).summary["mean_return"] < 12
    finally:
        env.close()


@pytest.mark.parametrize("api", ["0.21", "0.26", "by agent"])
def test_an_env_of_the_old_gym_package_runs(api):
    gym = pytest.importorskip("gym")
    pytest.importorskip("shimmy")

    class Old(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 1, (3,)), gym.spaces.Discrete(2)

        def reset(self):
            self.time = 0
            return np.zeros(3, np.float32)

        def step(self, action):
            self.time += 1
            return np.zeros(3, np.float32), 1.0, self.time == 5, {}

    class Newer(Old):
        def reset(self, seed=None, options=None):
            return super().reset(), {}

        def step(self, action):
            *result, info = super().step(action)
            return *result, False, info

    class ByAgent(Old):
        observation_space, action_space = [Old.observation_space] * 2, [Old.action_space] * 2

        def reset(self):
            return [super().reset()] * 2

        def step(self, action):
            *result, info = super().step(action)
            return *([part] * 2 for part in result), info

    make = {"0.21": Old, "0.26": Newer, "by agent": ByAgent}[api]
    gym.register("OldPond-v0", entry_point=make)
    for target in (make, make(), "OldPond-v0"):
        assert train(target).summary["mean_return"] == 5
