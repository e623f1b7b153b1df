"""Which episodes an evaluation counts, and what it scores them."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import podrace
from podrace.config.layers import python_layer, target_layer
from podrace.config.resolve import resolve
from podrace.core.heartbeat import Heartbeat
from podrace.core.seeding import RandomStreams
from podrace.envs.source import EnvSource
from podrace.evaluation.demo_recorder import DemoRecorder
from podrace.evaluation.evaluator import Evaluator
from podrace.nets.model import ModelSpec
from podrace.rollout.policy_cache import PolicyCache
from podrace.rollout.role_settings import RoleSettings
from tests.support import env_with, settings, train
from tests.support.envs import Corridor
from tests.training.fake_runner import fake_rounds


def short_and_long(autoreset_mode="NextStep"):
    makers = [partial(Corridor, length) for length in (1, 100, 1, 100)]
    return gym.vector.SyncVectorEnv(makers, autoreset_mode=autoreset_mode)


@pytest.mark.parametrize(("episodes", "mean_length"), [(12, 50.5), (5, 40.6)])
@fake_rounds()
def test_short_episodes_are_not_favoured(episodes, mean_length):
    run = train(lambda: short_and_long())
    result = podrace.evaluate(run.path, episodes=episodes, env=short_and_long)
    assert (result.episodes, result.mean_length) == (episodes, mean_length)


def test_each_agent_counts_once_for_each_reset_and_is_recorded_until_it_ends():
    changes = settings(eval={"episodes": 6, "max_episode_steps": 20})
    resolved = resolve(
        [target_layer(lambda: short_and_long("SameStep")), python_layer("", changes)]
    )
    config, recorder = resolved.config, DemoRecorder()
    with closing(EnvSource.find(resolved).open(Heartbeat(), range(1), 0)) as env:
        env.reset([0] * env.num_envs)  # Its roles are known only after a reset.
        weights = ModelSpec("agent", env.roles["agent"], config.network, 0).acting.to_arrays()
        evaluator = Evaluator(
            env=env,
            policies=PolicyCache(RoleSettings(config, env.roles, {}), 0),
            settings=config.eval,
            seed=0,
            recorders=[recorder] if recorder else [],
        )
        result = evaluator.evaluate(
            {"agent": weights}, teams={}, fixed_players={}, opponents=[], per_agent=True
        )
        demos = recorder.demonstrations(env.roles)["agent"]

    assert (sorted(result.returns), result.unfinished) == ([1, 1, 1, 20, 20, 20], 3)
    assert np.diff(np.flatnonzero(demos.last), prepend=-1).tolist() == [1, 20, 1, 20, 1, 20]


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
