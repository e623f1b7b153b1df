"""A stored program gives what tracing gives, and serves only the settings that it was made for."""

import numpy as np
import pytest

from podrace.algorithms.dqn import DQN
from podrace.algorithms.ppo import PPO
from podrace.config.algorithms import DQNConfig, PPOConfig
from podrace.core.learner import Clock
from podrace.nets import program_store
from tests.support import long
from tests.support.learners import learner_setup, model_spec, random_transitions, state_digest

PPO_SETTINGS = PPOConfig(epochs=1)
DQN_SETTINGS = DQNConfig(warmup=0, minibatch_size=4, replay_size=64)


@pytest.fixture
def stored_programs(tmp_path, monkeypatch):
    """Counts the functions that are traced."""
    monkeypatch.setattr(program_store, "cache_folder", lambda: tmp_path)
    traced, trace = [], program_store._trace
    monkeypatch.setattr(program_store, "_trace", lambda *args: traced.append(1) or trace(*args))
    return traced


def learn(kind, settings, **network):
    model = model_spec(**settings.NETWORK | {"hidden": [4]} | network)
    learner = kind(learner_setup(model, settings, 8))
    batch = random_transitions([0] * 8, [False] * 8, np.random.default_rng(0))
    assert learner.learn(batch, Clock(0, 0, 100))
    return state_digest(learner)


@pytest.mark.parametrize(("kind", "settings"), [(PPO, PPO_SETTINGS), long(DQN, DQN_SETTINGS)])
def test_a_second_learner_is_not_traced_and_learns_the_same(
    kind, settings, stored_programs, monkeypatch
):
    first = learn(kind, settings)
    assert stored_programs
    stored_programs.clear()
    assert learn(kind, settings) == first
    assert not stored_programs
    monkeypatch.setattr(program_store, "traced_once", lambda function, *_: function)
    assert learn(kind, settings) == first


@pytest.mark.long
def test_settings_that_change_no_shape_still_get_their_own_program(stored_programs):
    results = {
        learn(PPO, PPO_SETTINGS),
        learn(PPO, PPO_SETTINGS, activation="relu"),
        learn(PPO, PPOConfig(epochs=1, normalize_rewards=False)),
    }
    assert len(results) == 3


def test_a_users_learner_is_always_traced(stored_programs):
    class Own(PPO):
        pass

    learn(Own, PPO_SETTINGS)
    assert not stored_programs


def test_a_damaged_file_is_replaced(stored_programs, tmp_path):
    for _ in range(2):
        arguments = (np.ones(2, np.float32),)
        double = program_store.traced_once(lambda x: 2 * x, "double", arguments)
        assert double(*arguments).tolist() == [2, 2]
        (file,) = tmp_path.glob("program-*")
        file.write_bytes(file.read_bytes()[:100])
    assert len(stored_programs) == 2
