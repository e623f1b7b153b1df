"""The traits that settings declare, for built-in algorithms and for users' own."""

import pytest

from podrace.algorithms.registry import learner_class, learner_metric_names, works_across_hosts
from podrace.config.algorithms import ALGORITHMS, traits_of
from podrace.config.traits import Traits
from podrace.extend.algorithms import A2CConfig, AlgorithmConfig, PPOConfig
from tests.support import ROOT

PLAIN_LEARNER = "builtins:object"


@pytest.mark.parametrize(
    ("name", "critic", "replays", "multi_host", "passes"),
    [
        ("ppo", "state_value", False, True, 25),
        ("mappo", "team_value", False, True, 25),
        ("poca", "team_value", False, True, 25),
        ("impala", "state_value", False, True, 4),
        ("a2c", "state_value", False, True, 4),
        ("pg", "none", False, False, 4),
        ("sac", "action_value", True, False, 2048),
        ("fast_sac", "action_value", True, False, 200),
        ("dqn", "action_value", True, False, 80),
    ],
)
def test_a_built_in_algorithms_traits(name, critic, replays, multi_host, passes):
    settings = ALGORITHMS[name].settings()
    traits = traits_of(settings)
    assert settings.name == name
    assert learner_class(settings).Settings is type(settings)
    assert (traits.critic, traits.replays) == (critic, replays)
    assert works_across_hosts(settings) == multi_host
    assert traits.passes_per_transition == passes


def test_a_users_settings_may_have_any_name_and_the_usual_names_are_traits():
    class Settings(AlgorithmConfig):
        epochs: int = 3
        batch_size: int = 40
        replay_size: int = 9
        traits: str = "mine"
        critic: str = "mine"

    settings = Settings(name=PLAIN_LEARNER)
    assert traits_of(settings) == Traits(epochs=3, batch_size=40, replays=True)
    assert settings.traits == settings.critic == "mine"
    assert traits_of(AlgorithmConfig(name=PLAIN_LEARNER)) == Traits()
    assert not learner_metric_names(settings)


def test_a_user_may_add_epochs_to_a2c():
    class Settings(A2CConfig):
        epochs: int = 2

    assert traits_of(Settings(name=PLAIN_LEARNER)).epochs == 2


def test_a_users_learner_works_across_hosts_only_if_it_extends_on_policy():
    assert works_across_hosts(PPOConfig(name=f"{ROOT}/examples/own_algorithm.py:SPO"))
    assert not works_across_hosts(PPOConfig(name=PLAIN_LEARNER))


def test_signals_and_demonstrations_are_listed():
    traits = traits_of(PPOConfig(rnd={}, gail={"demos": "a"}, cloning={"demos": "b"}))
    assert list(traits.signals) == ["rnd", "gail"]
    assert traits.demo_paths == {"gail": "a", "cloning": "b"}
