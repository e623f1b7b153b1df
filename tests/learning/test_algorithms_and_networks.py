"""Each algorithm and kind of network learns what it should, and its control does not."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import podrace
from tests.learning.test_known_answers import learn
from tests.support import env_with, train
from tests.support.envs import Bandit


@pytest.mark.parametrize(
    "name", ["a2c", *(pytest.param(it, marks=pytest.mark.long) for it in ("impala", "pg"))]
)
def test_each_algorithm_solves_cartpole_and_not_without_learning(name):
    def run(**algorithm):
        stop = {"steps": 400_000 if not algorithm else 30_000, "mean_return": 475}
        return podrace.train(
            "jax:CartPole-v1", quiet=True, algorithm={"name": name, **algorithm}, stop=stop
        )

    assert run().summary["reached_target"]
    assert run(learning_rate=0).summary["mean_return"] < 40


@pytest.mark.parametrize("name", ["impala", "a2c"])
@pytest.mark.parametrize(("terminates", "expected"), [(False, 10), (True, 4.095)])
def test_a_time_limit_is_not_a_death(name, terminates, expected):
    algorithm = {"name": name, "gamma": 0.9, "learning_rate": {"start": 0.2}}
    corridor = env_with("Corridor", terminates=terminates, clock=terminates)
    policy, _ = learn(corridor, 40_000, algorithm, rollout={"lag": 1})
    assert policy.value([0]) == pytest.approx(expected, rel=0.03)


class Cue(gym.Env):
    """Shows a cue, then nothing for four steps, and then pays for naming the cue."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.t += 1
        return 2 + (self.t == 4), float(self.t == 5 and action == self.cue), self.t == 5, False, {}


@pytest.mark.parametrize(
    ("memory", "low", "high"), [("gru", 0.95, 1), ("lstm", 0.95, 1), (None, 0.3, 0.7)]
)
def test_only_memory_recalls_a_cue_across_rounds(memory, low, high):
    _, run = learn(Cue, 20_000, network={"memory": memory, "memory_size": 16, "sequence_length": 8})
    assert low <= podrace.evaluate(run.path, episodes=40).mean_return <= high


class Spots(Bandit):
    """A dark frame with a bright patch in one of its four quarters."""

    def __init__(self, side):
        space = spaces.Box(0, 255, (3, side, side), np.uint8)
        super().__init__(space, spaces.Discrete(4), lambda obs, action: action == self.quarter)

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.obs, half = (
            np.zeros(self.observation_space.shape, np.uint8),
            self.observation_space.shape[1] // 2,
        )
        self.quarter = self.np_random.integers(4)
        row, column = np.multiply(divmod(self.quarter, 2), half) + self.np_random.integers(
            half // 2, size=2
        )
        self.obs[:, row : row + half // 2, column : column + half // 2] = 255
        return self.obs, {}


@pytest.mark.parametrize(
    ("encoder", "side"),
    [("nature", 40), pytest.param("residual", 12, marks=pytest.mark.long), ("small", 8)],
)
def test_each_encoder_learns_from_pixels(encoder, side):
    network = {"encoder": encoder, "hidden": [], "shared_critic": True}
    run = train(
        lambda: Spots(side),
        network=network,
        algorithm={"learning_rate": 5e-4},
        stop={"steps": 3000},
    )
    assert run.metrics[0]["mean_return"] < 0.4
    assert run.summary["mean_return"] > 0.9
