"""SAC learns an expert's actions with no reward from the env, and does not without the expert."""

import jax
import numpy as np
import pytest
from gymnasium import spaces

from podrace.algorithms.sac.learner import SAC
from podrace.algorithms.setup import LearnerSetup
from podrace.config.algorithms import SACConfig
from podrace.config.schema import NetworkConfig
from podrace.core.demonstrations import Demonstrations
from podrace.core.learner import Clock, digest
from podrace.core.seeding import RandomStreams
from podrace.core.transitions import Transitions
from podrace.nets.inference import Inference
from podrace.nets.model import ModelSpec
from tests.support.envs import box
from tests.support.exports import gym_spec

ROWS, ROUNDS = 64, 30
SPEC = gym_spec(box(1), spaces.Tuple((spaces.Discrete(2), box(1, low=-1, high=1))))
BLUEPRINT = ModelSpec("", SPEC, NetworkConfig(hidden=[16], squash=True), 0)
CUE = {"": np.resize(np.float32([-1, 1]), (ROWS, 1))}
EXPERT = np.hstack([CUE[""] > 0, -0.5 * CUE[""]])
SECTIONS = {
    "gail": {"demos": "", "use_actions": True, "learning_rate": 3e-3},
    "cloning": {"demos": "", "epochs": 10},
}


@pytest.mark.long
@pytest.mark.parametrize("section", [*SECTIONS, None])
def test_an_expert_is_imitated(section):
    own = {section: SECTIONS[section]} if section else {}
    settings = SACConfig(learning_rate=0.01, minibatch_size=ROWS, warmup=0, replay_size=1000, **own)
    settings = settings.model_copy(update={"reward_scale": 0.0, "temperature": 0.02})
    zero, over, rng = np.zeros(ROWS, int), np.ones(ROWS, bool), np.random.default_rng(0)
    demos = dict.fromkeys(own, Demonstrations(SPEC, CUE, EXPERT, zero, over, over))
    place = ROWS, 1, RandomStreams(0), jax.devices()[:1], ROWS * ROUNDS
    setup = LearnerSetup(BLUEPRINT, settings, *place, demos=demos)
    sac, policy = SAC(setup), Inference(BLUEPRINT)

    for number in range(ROUNDS):
        acted = policy.decide(CUE, rng)[:2]
        played = Transitions(
            np.arange(ROWS), *[zero] * 4, CUE, *acted, zero, over, ~over, over, CUE
        )
        metrics = sac.learn(played, Clock(number, number * ROWS, ROWS * ROUNDS))
        policy = policy.with_weights(sac.acting_state(), None)

    assert (np.abs(policy.choose(CUE, None)[0] - EXPERT).max() < 0.3) == bool(section)
    assert set(metrics) <= set(SAC.metric_names())
    resumed = SAC(setup)
    resumed.restore(sac.save())
    assert digest(resumed.save()._asdict()) == digest(sac.save()._asdict())
