"""Seeded runs on real envs. benchmarks/scores.py has the long ones."""

import pytest

import podrace
from tests.support import long, train

EARLY, NO_SKILL = 20_000, 40


def solve(steps=150_000, **settings):
    stop = {"steps": steps, "mean_return": 475}
    return podrace.train("CartPole-v1", quiet=True, layout={"workers": 0}, stop=stop, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "ppo"},
        long({"algorithm": "ppo", "recipe": False}),
        long({"rollout": {"lag": 1}}),
    ],
)
def test_cartpole_is_solved(settings):
    run = solve(**settings)
    assert run.summary["reached_target"]
    assert next(row for row in run.metrics if row["env_steps"] >= EARLY)["mean_return"] > NO_SKILL
    assert podrace.evaluate(run.path).mean_return >= 475


def test_cartpole_is_not_solved_without_learning():
    summary = solve(EARLY, algorithm={"learning_rate": 0, "epochs": 1}).summary
    assert summary["mean_return"] < NO_SKILL


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "inference", "gain"), [("LunarLander-v3", "central", 60), ("Hopper-v5", "local", 150)]
)
def test_physics_envs_improve_with_workers(env, inference, gain):
    layout = {"workers": 2, "inference": inference}
    run = podrace.train(env, quiet=True, layout=layout, stop={"steps": 50_000})
    control = train(env, algorithm={"learning_rate": 0}, stop={"steps": 8000})
    assert run.summary["mean_return"] > control.summary["mean_return"] + gain
