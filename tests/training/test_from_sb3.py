"""What people who come from Stable-Baselines3 expect to find, or to be told."""

import gymnasium as gym
import numpy as np
import pytest
import yaml

import podrace
from podrace.config.json_schema import json_schema
from podrace.config.sb3_names import _SETTINGS
from tests.docs.pages import inline_code
from tests.support import ROOT, command, long, train


def impostor(name, module):
    """A class that says it is from that library, which is not installed with the tests."""
    return type(name, (type("Base", (), {"__module__": module}),), {})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"total_timesteps": 1000}, "total_timesteps is stop.steps here"),
        ({"algorithm": {"n_steps": 64}}, "n_steps is rollout.length here"),
        ({"batch_size": 64}, "batch_size is algorithm.minibatch_size here"),
        ({"algorithm": {"name": "sac", "batch_size": 64}}, "is algorithm.minibatch_size here"),
        ({"network": {"net_arch": [64]}}, "net_arch is network.hidden"),
        ({"algorithm": "TD3"}, "The nearest is fast_sac"),
        ({"algorithm": "PPO"}, "Did you mean 'ppo'"),
        ({"algorithm": impostor("SAC", "stable_baselines3.common")}, "Write its name: 'sac'"),
        ({"callback": impostor("EvalCallback", "stable_baselines3.common")()}, "plain function"),
        ({"network": {"custom": impostor("Net", "torch.nn")}}, "Net is a PyTorch module"),
    ],
)
def test_an_error_translates_their_word(settings, message):
    with pytest.raises(podrace.InputError, match=message):
        podrace.train("CartPole-v1", layout={"workers": 0}, **settings)


def test_every_translation_names_a_real_setting():
    described = str(json_schema())
    guide = inline_code(ROOT / "docs/guides/from-stable-baselines3.md")
    for text in [*_SETTINGS.values(), *guide]:
        for word in text.replace(",", " ").replace(":", " ").split():
            section, _, key = word.partition(".")
            if section in ("algorithm", "network", "rollout", "stop", "eval", "layout") and key:
                assert f"'{key}': {{" in described, word


def test_a_callback_gets_each_rounds_policy_and_the_run_its_last():
    policies = []
    run = train("CartPole-v1", callback=lambda progress: policies.append(progress.policy))
    obs = np.full(4, 0.1)
    values = [policy.value(obs) for policy in policies]
    assert len(set(values)) == 4
    assert values[-1] == run.policy.value(obs) == podrace.load(run.path).value(obs)


class Pays(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, pay=1.0, steps=4, width=4):
        self.pay, self.steps = pay, steps
        self.observation_space = gym.spaces.Box(0, 1, (width,))

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.observation_space.low, {}

    def step(self, action):
        self.time += 1
        return self.observation_space.low, self.pay, self.time == self.steps, False, {}


PAYS = {"id": Pays, "kwargs": {"steps": 3}}


@pytest.mark.parametrize(
    ("other", "expected", "workers"),
    [({"kwargs": {"pay": 10}}, 30, 0), long(lambda: Pays(pay=10), 40, 1), long(Pays(5), 20, 0)],
)
def test_evaluation_plays_its_own_env(other, expected, workers):
    run = train(PAYS, eval={"every_steps": 256, "env": other}, layout={"workers": workers})
    assert run.summary["mean_return"] == 3
    assert run.summary["evaluation"]["mean_return"] == expected
    assert podrace.evaluate(run, env=PAYS).mean_return == 3
    if isinstance(other, dict):
        assert podrace.evaluate(run).mean_return == expected


def test_an_evaluation_env_with_other_spaces_is_refused_before_training(tmp_path):
    with pytest.raises(podrace.InputError, match=r"in eval.env, the observation space is Box\(5\)"):
        train(PAYS, eval={"every_steps": 256, "env": {"kwargs": {"width": 5}}})
    assert not (tmp_path / "runs").exists()


def test_widths_beside_a_custom_network_get_a_warning():
    from podrace.config.layers import python_layer
    from podrace.config.resolve import resolve
    from podrace.planning.network_checks import custom_network_warnings

    def warnings(**network):
        settings = {"env": "CartPole-v1", "network": {"custom": "nets:Net", **network}}
        return custom_network_warnings(resolve([python_layer("test", settings)]), {"agent": None})

    assert warnings() == []
    assert "network.hidden does nothing" in warnings(hidden=[256])[0][1]


@pytest.mark.long
def test_the_algo_flag_chooses_the_learner():
    done = command("train", "CartPole-v1", "--algo", "a2c", "--steps", 256, "--run-dir", "run")
    assert done.returncode == 0, done.stderr
    config = yaml.safe_load((podrace.Run("run").path / "config.yaml").read_text())
    assert config["algorithm"]["name"] == "a2c"
