"""SAC learns an expert's actions with no reward from the env, and does not without the expert."""

import numpy as np
import pytest
from gymnasium import spaces

from podrace.algorithms.sac.learner import SAC
from podrace.config.algorithms import SACConfig
from podrace.config.schema import NetworkConfig
from podrace.core.demonstrations import Demonstrations
from podrace.core.learner import Clock
from podrace.extend.envs import role_spec
from podrace.nets.inference import Inference
from podrace.nets.model import ModelSpec
from tests.support.envs import box
from tests.support.learners import learner_setup, make_transitions, state_digest

ROWS, ROUNDS = 64, 30
SPEC = role_spec(box(1), spaces.Tuple((spaces.Discrete(2), box(1, low=-1, high=1))))
MODEL = ModelSpec("", SPEC, NetworkConfig(hidden=[16], squash=True), 0)
CUE = {"": np.resize(np.float32([-1, 1]), (ROWS, 1))}
EXPERT = np.hstack([CUE[""] > 0, -0.5 * CUE[""]])
SECTIONS = {
    "gail": {"demos": "", "use_actions": True, "learning_rate": 3e-3},
    "cloning": {"demos": "", "epochs": 10},
}


def train_sac(sections, rounds):
    """Train on one-step episodes. Return the learner's setup, itself, its policy and metrics."""
    settings = SACConfig(
        learning_rate=0.01,
        minibatch_size=ROWS,
        warmup=0,
        replay_size=1000,
        reward_scale=0.0,
        temperature=0.02,
        **{name: SECTIONS[name] for name in sections},
    )
    zeros = np.zeros(ROWS, int)
    ends = np.ones(ROWS, bool)
    rng = np.random.default_rng(0)
    demos = dict.fromkeys(sections, Demonstrations(SPEC, CUE, EXPERT, zeros, ends, ends))
    setup = learner_setup(MODEL, settings, ROWS, env_steps=ROWS * ROUNDS, demos=demos)
    sac = SAC(setup)
    policy = Inference(MODEL)
    for number in range(rounds):
        action, log_prob, *_ = policy.decide(CUE, rng)
        transitions = make_transitions(
            env=np.arange(ROWS),
            tick=zeros,
            obs=CUE,
            action=action,
            log_prob=log_prob,
            reward=zeros,
            terminated=ends,
            cut=ends,
            cut_obs=CUE,
        )
        metrics = sac.learn(transitions, Clock(number, number * ROWS, ROWS * ROUNDS))
        policy = policy.with_weights(sac.acting_state(), None)
    return setup, sac, policy, metrics


def assert_resumes(setup, sac):
    resumed = SAC(setup)
    resumed.restore(sac.save())
    assert state_digest(resumed) == state_digest(sac)


def test_sac_trains_reports_and_restores_a_signal_and_cloning():
    setup, sac, _, metrics = train_sac(["gail", "cloning"], rounds=2)
    assert {"gail_loss", "gail_reward", "gail_return", "gail_value", "cloning_loss"} <= set(metrics)
    assert set(metrics) <= set(SAC.metric_names())
    assert sac.save().training["signals.gail.updates"] == 2 * ROWS
    assert_resumes(setup, sac)


@pytest.mark.long
@pytest.mark.parametrize("sections", [["gail"], ["cloning"], []], ids=str)
def test_an_expert_is_imitated(sections):
    setup, sac, policy, metrics = train_sac(sections, ROUNDS)
    assert (np.abs(policy.choose(CUE, None)[0] - EXPERT).max() < 0.3) == bool(sections)
    assert set(metrics) <= set(SAC.metric_names())
    assert_resumes(setup, sac)
