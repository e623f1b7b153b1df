"""Tiny problems whose right values and actions are known."""

import numpy as np
import pytest
from gymnasium import spaces

import podrace
from tests.learning.tasks import learn
from tests.support import env_with, long
from tests.support.envs import Bandit, box

TRUNCATES = {"truncates": True}
TERMINATES = {"terminates": True, "truncates": False, "clock": True}
DOES_BOTH = {"terminates": True, "truncates": True, "clock": True}


@pytest.mark.parametrize(
    ("corridor", "expected", "normalize"),
    [
        (TRUNCATES, 10, False),
        (DOES_BOTH, 4.095, True),
        long(TRUNCATES, 10, True),
        long(DOES_BOTH, 4.095, False),
        long(TERMINATES, 4.095, True),
        long(TERMINATES, 4.095, False),
    ],
)
def test_a_time_limit_is_not_a_death(corridor, expected, normalize):
    algorithm = {"gamma": 0.9, "normalize_rewards": normalize, "learning_rate": {"start": 0.06}}
    policy, _ = learn(env_with("Corridor", **corridor), 12_288, algorithm)
    assert policy.value([0]) == pytest.approx(expected, rel=0.02)


def test_a_truncated_episode_bootstraps_from_its_final_observation():
    policy, _ = learn(env_with("TwoStarts"), algorithm={"gamma": 0.5})
    assert [policy.value(0), policy.value(1)] == pytest.approx([0.5, 1], abs=0.02)


@pytest.mark.parametrize("length", [16, long(15), long(17)])
def test_the_last_step_of_a_round_teaches(length):
    policy, _ = learn(env_with("LastStepPays", length=length), 10_240)
    assert policy.probabilities(1)[1] > 0.95


def test_discrete_spaces_keep_their_offsets():
    def make():
        return Bandit(
            spaces.Discrete(19, start=2),
            spaces.Discrete(3, start=-1),
            lambda o, a: a == (1 if o == 20 else -1),
        )

    policy, _ = learn(make)
    assert [policy.act(obs) for obs in range(2, 21)] == [-1] * 18 + [1]


def test_bounds_are_the_same_in_training_evaluation_and_use():
    def make():
        action = spaces.Box(np.float32([300, -np.inf]), np.float32([500, np.inf]))
        return Bandit(
            spaces.Discrete(1), action, lambda o, a: -abs(a[0] - 450) / 100 - abs(a[1] + 2)
        )

    policy, run = learn(make, 10_240, {"entropy_coef": 0})

    assert policy.act(0) == pytest.approx([450, -2], rel=0.02)
    assert podrace.evaluate(run.path, env=make).mean_return > -0.1
    assert run.summary["mean_return"] > -0.4


@pytest.mark.parametrize("shared_critic", [False, long(True)])
def test_nested_observations_drive_masked_hybrid_actions(shared_critic):
    def make():
        observation = spaces.Dict(
            goal=box(1, low=-1, high=1),
            rest=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([3, 2], start=[5, -1])]),
        )
        action = spaces.Tuple(
            [
                box(1, low=-2, high=2),
                spaces.MultiBinary(2),
                spaces.MultiDiscrete([3, 2], start=[5, -1]),
                spaces.Discrete(3),
            ]
        )

        def pay(obs, action):
            assert action[3] != obs["rest"][0][0], "that choice was masked"
            copied = sum((a == o).sum() for a, o in zip(action[1:3], obs["rest"], strict=True))
            return copied - abs(action[0][0] - obs["goal"][0])

        return Bandit(
            observation, action, pay, lambda obs: [1] * 9 + list(np.arange(3) != obs["rest"][0][0])
        )

    _, run = learn(make, 10_240, network={"shared_critic": shared_critic, "hidden": [32]})

    assert run.metrics[0]["mean_return"] < 1.5
    assert podrace.evaluate(run.path, env=make, episodes=50).mean_return > 3.85


def test_the_normaliser_travels_with_the_checkpoint():
    def make():
        return Bandit(
            box(1, low=999, high=1001), spaces.Discrete(2), lambda o, a: a == (o[0] > 1000)
        )

    _, run = learn(make, 3072)
    _, blind = learn(make, 3072, network={"normalize_observations": False})
    checkpoint = next(run.path.glob("checkpoints/step-*")).rename("alone.safetensors")
    policy = podrace.load(checkpoint)
    before = policy.value([1000.5])
    for _ in range(50):
        policy.act([0.0])

    assert (policy.act([999.5]), policy.act([1000.5])) == (0, 1)
    assert policy.value([1000.5]) == before
    assert run.summary["info/is_success"] > 0.9
    assert blind.summary["info/is_success"] < 0.7
