from contextlib import closing
from itertools import islice

import gymnasium
import numpy as np
import pytest
import scipy.stats

import podrace
from podrace.config.layers import python_layer
from podrace.config.resolve import resolve
from podrace.core.heartbeat import Heartbeat
from podrace.core.learner import Clock
from podrace.core.lessons import Sampler
from podrace.core.seeding import RandomStreams
from podrace.core.transitions import Episodes, Round
from podrace.envs.curriculum import Curriculum
from podrace.envs.probe import play_randomly
from podrace.envs.source import EnvSource
from tests.support import env_with, train


def config_with(env, **parameters):
    return resolve([python_layer("the test", {"env": env, "parameters": parameters})])


def test_a_range_is_chosen_in_proportion_to_its_length():
    rng, sampler = np.random.default_rng(0), Sampler("ranges", (0, 1, 10, 13))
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
    curriculum = Curriculum(
        config_with("CartPole-v1", x={"lessons": lessons}).config, "agent", None
    )

    def after(version, *returns, shared=0.0):
        zeros, info = np.zeros(len(returns), int), {"group_reward": np.full(len(returns), shared)}
        played = Round(1, {}, {}, {"agent": Episodes(*[zeros] * 3, np.array(returns), zeros, info)})
        lesson = curriculum.next_lesson(played, Clock(version, version, 16))
        return lesson.samplers["x"].numbers[0], lesson.reset_at

    assert [after(1, 9, 9), after(2, -3), after(3, 9), after(4, 9), after(5, 9)] == [(1, 0)] * 4 + [
        (2, 5)
    ]
    assert [after(6, 9), after(7, 9, shared=9), after(8, 9, 9, 9)] == [(2, 5), (2, 5), (3, 5)]
    assert [after(8), after(9), after(10)] == [(3, 5), (4, 5), (4, 5)]


@pytest.mark.parametrize("workers", [0, 1])
def test_lessons_reach_the_envs_and_survive_a_resume_and_an_evaluation(workers):
    lessons = [{"value": n, "threshold": n - 0.5, "episodes": 60} for n in (3, 5)] + [{"value": 7}]
    run = train(
        env_with("Dial"),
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
def test_each_episode_of_each_env_draws_afresh_and_a_seed_repeats_the_draws(env, name, read):
    def drawn():
        made = []
        source = EnvSource.find(config_with(env, **{name: {"uniform": [0.1, 0.9]}}))
        source = EnvSource(**vars(source) | {"outermost": lambda it: made.append(it) or it})
        with closing(source.open(Heartbeat(), range(2), 0)) as envs:
            steps = islice(play_randomly(envs, RandomStreams(0)), 80)
            return {read(it) for _ in steps for it in made}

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
