"""The example's double DQN learns a small task, resumes with its replay, loads and exports."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest

import podrace
from tests.support import ROOT, train

DQN = {
    "name": f"{ROOT}/examples/own_replay_learner.py:DoubleDQN",
    "learning_rate": 0.01,
    "gamma": 0.5,
    "target_rate": 0.1,
    "warmup": 64,
    "minibatch_size": 32,
    "updates_per_transition": 0.5,
    "replay_size": 4000,
    "save_replay": True,
}
STEPS = 1024
STATES = np.eye(3, dtype=np.float32)
RIGHT_ACTIONS = [1, 0, 2]


class CombinationLock(gym.Env):
    """Three right actions in a row earn 1. A wrong one ends the episode with nothing."""

    observation_space = gym.spaces.Box(0, 1, (3,))
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return STATES[0].copy(), {}

    def step(self, action):
        is_right = action == RIGHT_ACTIONS[self.position]
        opened = is_right and self.position == 2
        self.position = (self.position + 1) % 3
        return STATES[self.position].copy(), float(opened), bool(opened or not is_right), False, {}


def train_dqn(run_dir, **changes):
    return train(CombinationLock, run_dir, algorithm=DQN | changes, stop={"steps": STEPS})


def chance_to_open(run):
    return podrace.load(run.path).probabilities(STATES)[range(3), RIGHT_ACTIONS].prod()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train_dqn(tmp_path_factory.mktemp("dqn") / "run")


def test_it_learns_the_true_action_values(run):
    policy = podrace.load(run.path)
    assert policy.act(STATES).tolist() == RIGHT_ACTIONS
    # Wrong actions are worth 0, so the gap between the logits gives each right action's value.
    logits = np.log(policy.probabilities(STATES))
    gaps = logits[range(3), RIGHT_ACTIONS] - (logits.sum(1) - logits.max(1)) / 2
    np.testing.assert_allclose(0.2 * gaps, [0.25, 0.5, 1], atol=0.1)
    assert chance_to_open(run) > 0.4


def test_without_bootstrapping_it_learns_only_the_last_action():
    myopic = train_dqn("myopic", gamma=0.0)
    assert chance_to_open(myopic) < 0.15


def test_the_export_chooses_the_same_actions(run):
    podrace.export_onnx(run.path, "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    action, *_ = session.run(None, {session.get_inputs()[0].name: STATES})
    assert action.tolist() == RIGHT_ACTIONS


def test_it_resumes_with_its_replay(run):
    before = run.metrics[-1]
    resumed = podrace.resume(run.path, env=CombinationLock, quiet=True, stop={"steps": STEPS + 128})
    after = resumed.metrics[-1]
    assert after["learn/replay_size"] > before["learn/replay_size"] > STEPS
    assert after["learn/updates"] == before["learn/updates"] + 64  # There is no second warm-up.


@pytest.mark.long
def test_it_trains_with_memory_on_two_devices():
    network = {"memory": "gru", "memory_size": 8, "sequence_length": 4}
    options = {"network": network, "layout": {"devices": "a0_l01"}, "stop": {"steps": 256}}
    assert train(CombinationLock, algorithm=DQN, **options).metrics[-1]["learn/updates"] == 96
