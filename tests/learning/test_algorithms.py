"""Every registered algorithm learns from a delayed reward, and does not with a rate of 0."""

import pytest

import podrace
from podrace.config.algorithms import ALGORITHMS
from tests.learning.tasks import Doors, TeamDoors, learn
from tests.support import env_with, long

REPLAY = {"minibatch_size": 32, "updates_per_transition": 0.125, "warmup": 64, "target_rate": 0.2}
SETTINGS = {"sac": REPLAY, "fast_sac": REPLAY, "dqn": REPLAY | {"epsilon": 0.1}}
"""For an algorithm whose defaults are too costly for a tiny task."""


@pytest.mark.parametrize("name", ALGORITHMS)
def test_an_algorithm_learns_from_a_delayed_reward(name):
    def mean_return(learning_rate):
        run = podrace.train(
            TeamDoors if ALGORITHMS[name].settings.TEAM else Doors,
            quiet=True,
            algorithm={"name": name, "learning_rate": learning_rate, **SETTINGS.get(name, {})},
            network={"hidden": [16]},
            rollout={"envs": 32, "length": 4, "groups": 1},
            layout={"workers": 0},
            stop={"steps": 2560},
            metrics={"report": False},
        )
        return run.summary["mean_return"]

    assert mean_return(0.03) > 0.85
    assert mean_return(0) < 0.65  # Chance gets 0.5.


@pytest.mark.long
@pytest.mark.parametrize("name", ["a2c", "impala", "pg"])
def test_an_algorithms_defaults_solve_cartpole(name):
    def run(steps, **algorithm):
        stop = {"steps": steps, "mean_return": 475}
        return podrace.train(
            "jax:CartPole-v1", quiet=True, algorithm={"name": name, **algorithm}, stop=stop
        )

    assert run(400_000).summary["reached_target"]
    assert run(30_000, learning_rate=0).summary["mean_return"] < 40


@pytest.mark.parametrize(
    ("name", "terminates", "expected"),
    [
        ("impala", False, 10),
        long("impala", True, 4.095),
        long("a2c", False, 10),
        long("a2c", True, 4.095),
    ],
)
def test_a_time_limit_is_not_a_death(name, terminates, expected):
    algorithm = {"name": name, "gamma": 0.9, "learning_rate": {"start": 0.2}}
    corridor = env_with("Corridor", terminates=terminates, clock=terminates)
    policy, _ = learn(corridor, 20_000, algorithm, rollout={"envs": 8, "lag": 1})
    assert policy.value([0]) == pytest.approx(expected, rel=0.03)
