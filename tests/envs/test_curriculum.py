"""Env parameters: their samplers, their lessons, and how they reach the envs."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import scipy.stats

import podrace
from podrace.core.learner import Clock
from podrace.core.steps import Sampler
from podrace.core.transitions import Episodes, Round
from podrace.envs.curriculum import Curriculum
from tests.envs.helpers import open_env, random_steps, resolve_config
from tests.support import env_with, train


def test_a_range_is_chosen_in_proportion_to_its_length():
    rng = np.random.default_rng(0)
    sampler = Sampler("ranges", (0, 1, 10, 13))
    drawn = np.array([sampler.draw(rng) for _ in range(2000)])
    joined = np.where(drawn > 5, drawn - 9, drawn)
    assert scipy.stats.kstest(joined, scipy.stats.uniform(0, 4).cdf).pvalue > 0.01


def test_a_lesson_ends_when_a_full_window_is_above_its_threshold():
    lessons = [
        {"value": 1, "threshold": 5, "episodes": 3, "reset": True},
        {"value": 2, "threshold": 5, "episodes": 2},
        {"value": 3, "threshold": 0.5, "episodes": 0, "measure": "progress"},
        {"value": 4},
    ]
    config = resolve_config("CartPole-v1", parameters={"x": {"lessons": lessons}}).config
    curriculum = Curriculum(config, "agent", None)

    def after(version, *returns, shared=0.0):
        zeros = np.zeros(len(returns), int)
        info = {"group_reward": np.full(len(returns), shared)}
        episodes = Episodes(zeros, zeros, zeros, np.array(returns), zeros, info)
        lesson = curriculum.next_lesson(
            Round(1, {}, {}, {"agent": episodes}), Clock(version, version, 16)
        )
        return lesson.samplers["x"].numbers[0], lesson.reset_at

    assert [after(1, 9, 9), after(2, -3), after(3, 9), after(4, 9), after(5, 9)] == [(1, 0)] * 4 + [
        (2, 5)
    ]
    assert [after(6, 9), after(7, 9, shared=9), after(8, 9, 9, 9)] == [(2, 5), (2, 5), (3, 5)]
    assert [after(8), after(9), after(10)] == [(3, 5), (4, 5), (4, 5)]


@pytest.mark.parametrize("workers", [pytest.param(0, marks=pytest.mark.long), 1])
def test_lessons_reach_the_envs_and_survive_a_resume_and_an_evaluation(workers):
    lessons = [{"value": n, "threshold": n - 0.5, "episodes": 60} for n in (3, 5)] + [{"value": 7}]
    run = train(
        env_with("VariableLength"),
        parameters={"length": {"lessons": lessons}},
        layout={"workers": workers, "inference": "central" if workers else "auto"},
        stop={"steps": 384},
    )
    assert [row["lesson/length"] for row in run.metrics] == [0, 1, 1]
    assert podrace.evaluate(run, episodes=2).lengths == [5, 5]

    played = len(run.episodes)
    podrace.resume(
        run, stop={"steps": 1024}, layout={"workers": 0, "inference": "auto"}, quiet=True
    )
    assert {row["length"] for row in run.episodes[:played]} == {3, 5}
    assert {row["length"] for row in run.episodes[played:]} == {5, 7}
    assert run.summary["lessons"] == {"length": 2}


@pytest.mark.parametrize(
    ("env", "name", "read"),
    [
        ("CartPole-v1", "gravity", lambda env: env.unwrapped.gravity),
        (
            "pettingzoo:simple_spread_v4",
            "world.damping",
            lambda game: game.env.unwrapped.world.damping,
        ),
    ],
)
def test_each_episode_of_each_env_draws_new_values_and_a_seed_repeats_the_draws(env, name, read):
    def drawn():
        instances = []
        parameters = {name: {"uniform": [0.1, 0.9]}}
        with closing(open_env(env, 2, instances, parameters=parameters)) as envs:
            return {read(instance) for _ in random_steps(envs, 79) for instance in instances}

    values = drawn()
    assert len(values) >= 6 and min(values) > 0.1 and max(values) < 0.9
    assert drawn() == values


def test_a_parameter_that_the_env_cannot_take_is_refused():
    with pytest.raises(podrace.InputError, match=r"parameters\.gravty: .* Did you mean 'gravity'"):
        train("CartPole-v1", parameters={"gravty": 1})
    with pytest.raises(podrace.InputError, match="resets its own"):
        train(lambda: gymnasium.make_vec("CartPole-v1", 2), parameters={"gravity": 1})
    with pytest.raises(podrace.InputError, match="a lesson waits for 'red'"):
        lessons = [{"value": 1, "threshold": 1, "role": "red"}, {"value": 2}]
        train("CartPole-v1", parameters={"gravity": {"lessons": lessons}})
