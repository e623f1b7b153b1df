"""When podrace chooses the learner, and what it chooses."""

import pytest
from gymnasium import spaces

import podrace
from podrace.config.layers import python_layer, target_layer
from podrace.config.resolve import resolve, with_auto_by_default
from podrace.config.values import Schedule
from podrace.core.errors import InputError
from podrace.envs.probe import Probe
from podrace.envs.source import EnvSource
from podrace.extend.envs import role_spec
from podrace.planning.auto_plan import with_chosen_learner

VECTOR, FORCE, CHOICE = spaces.Box(-1, 1, (3,)), spaces.Box(-1, 1, (1,)), spaces.Discrete(2)
IMAGE = spaces.Box(0, 255, (84, 84, 3), "uint8")


def resolved(target="CartPole-v1", **settings):
    return resolve(with_auto_by_default([target_layer(target), python_layer("test", settings)]))


def plan(observation=VECTOR, action=CHOICE, settings=(), **facts):
    asked = resolved(**dict(settings))
    probe = Probe({"agent": role_spec(observation, action)}, compiled=False, **facts)
    return with_chosen_learner(asked, probe, EnvSource.find(asked).factory)[0].config


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": {"gamma": 0.9}},
        {"network": {"hidden": [8]}},
        {"rollout": {"envs": 4}},
        {"stop": {"when": "learn/entropy < 0.1"}},
        {"checkpoint": {"best": "learn/explained_variance"}},
    ],
)
def test_any_word_about_the_learner_still_means_ppo_with_its_recipe(settings):
    result = resolved(**settings)
    assert not result.awaits_choice
    assert (result.config.algorithm.name, result.config.stop.steps) == ("ppo", 200_000)
    assert result.recipe == "the recipe for CartPole-v1"


def test_other_settings_leave_the_choice_to_podrace_unless_a_recipe_is_kept():
    assert resolved(seed=3, stop={"steps": 5}, layout={"workers": 2}).awaits_choice
    assert resolved("openspiel:kuhn_poker").recipe
    assert resolved("openspiel:kuhn_poker", recipe=False).awaits_choice
    assert not resolved("openspiel:kuhn_poker", algorithm="auto").recipe
    with pytest.raises(InputError, match="top level"):
        resolved(roles={"a": {"algorithm": "auto"}})
    with pytest.raises(InputError, match="never chooses a2c"):
        resolved(algorithm="a2c", auto={})


@pytest.mark.parametrize(
    ("facts", "name"),
    [
        ({}, "ppo"),
        ({"action": FORCE}, "fast_sac"),
        ({"action": spaces.Box(-float("inf"), float("inf"), (1,))}, "ppo"),
        ({"step_wait_s": 0.02}, "dqn"),
        ({"step_cpu_s": 0.002, "slowness": 4}, "ppo"),
        ({"action": FORCE, "width": 256}, "ppo"),
        ({"observation": IMAGE, "action": FORCE}, "ppo"),
        ({"action": FORCE, "teams": {"a": {"agent": 1}, "b": {"agent": 1}}}, "ppo"),
        ({"action": FORCE, "settings": {"algorithm": {"name": "auto", "epochs": 2}}}, "ppo"),
    ],
)
def test_the_learner_follows_the_spaces_and_the_cost(facts, name):
    assert plan(**facts).algorithm.name == name


def test_teammates_get_larger_batches_unless_the_env_is_slow():
    team = {"teams": {"a": {"agent": 4}}, "agents_per_env": {"agent": 4}}
    cheap, slow = (plan(**team, step_wait_s=s).rollout.length for s in (1e-5, 0.1))
    assert cheap == 4 * slow


def test_a_slower_env_gets_more_updates_and_a_shorter_episode_a_shorter_horizon():
    costs = 1e-5, 3e-3, 0.1
    ratios = [plan(action=FORCE, step_wait_s=s).algorithm.updates_per_transition for s in costs]
    assert ratios[0] < ratios[1] < ratios[2]
    short, long = (plan(action=FORCE, episode_limit=n).algorithm.gamma for n in (50, 1000))
    assert short < long


@pytest.mark.parametrize("facts", [{}, {"action": FORCE}, {"step_wait_s": 0.1}])
def test_no_schedule_depends_on_the_budget_and_the_layout_changes_nothing(facts):
    config = plan(**facts)
    schedules = [value for _, value in config.algorithm if isinstance(value, Schedule)]
    assert all(value.at(5000, 10**4) == value.at(5000, 10**9) for value in schedules)
    assert config.stop.steps is None
    other = plan(**facts, settings={"layout": {"workers": 7}})
    assert (other.algorithm, other.rollout) == (config.algorithm, config.rollout)


def test_the_users_own_settings_are_kept_and_held():
    algorithm = {"name": "auto", "gamma": 0.5, "learning_rate": {"start": 0.1}}
    config = plan(action=FORCE, settings={"algorithm": algorithm, "stop": {"window": 7}})
    assert (config.algorithm.name, config.algorithm.gamma) == ("fast_sac", 0.5)
    assert set(config.auto.held) == {"algorithm.gamma", "algorithm.learning_rate"}
    assert not config.auto.evaluate


def test_check_prints_the_plan():
    assert "Plan: fast_sac" in podrace.check("Pendulum-v1", steps=5, layout={"workers": 0}).plan[0]
