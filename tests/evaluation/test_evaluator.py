import gymnasium as gym
import numpy as np
import pytest

import podrace
from podrace.core.seeding import RandomStreams
from tests.support import env_with, train
from tests.support.envs import Corridor


def short_and_long():
    return gym.vector.SyncVectorEnv([lambda n=n: Corridor(n) for n in (1, 100, 1, 100)])


@pytest.mark.parametrize(("episodes", "mean_length"), [(12, 50.5), (5, 40.6)])
def test_short_episodes_are_not_favoured(episodes, mean_length):
    run = train(lambda: short_and_long())
    result = podrace.evaluate(run.path, episodes=episodes, env=short_and_long)
    assert (result.episodes, result.mean_length) == (episodes, mean_length)


def test_evaluation_matches_a_plain_gymnasium_loop_and_periodic_evaluation():
    layout = {"workers": 2, "inference": "central"}
    run = train("Pendulum-v1", eval={"every_steps": 256, "episodes": 3, "envs": 2}, layout=layout)
    policy, env, expected = podrace.load(run.path), gym.make("Pendulum-v1"), []
    for seed in RandomStreams(0).seeds("evaluation", range(3)):
        obs, done, total = env.reset(seed=seed)[0], False, 0.0
        while not done:
            obs, reward, _, done, _ = env.step(policy.act(obs))
            total += reward
        expected.append(total)

    result = podrace.evaluate(run.path)

    np.testing.assert_allclose(result.returns, expected, rtol=1e-4)
    assert [row["env_steps"] for row in run.metrics if "eval/mean_return" in row] == [256, 512]
    assert run.summary["evaluation"]["mean_return"] == result.mean_return
    assert podrace.evaluate(run.path, stochastic=True).returns != result.returns


def test_an_endless_episode_is_cut_off_and_counted():
    run = train(env_with("Corridor", length=10**9))
    result = podrace.evaluate(run.path, episodes=3, eval={"max_episode_steps": 21})
    assert (result.returns, result.lengths, result.unfinished) == ([21.0] * 3, [21] * 3, 3)
    assert run.summary["mean_return"] is None
    assert "no episode finished" in run.summary["alarms"][0]["message"]
