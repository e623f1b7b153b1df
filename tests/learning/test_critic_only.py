"""Observations for the critic alone: it learns from them, and the actor never sees them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import podrace
from tests.support import exports, long, train
from tests.support.envs import box

REPLAY = {"minibatch_size": 32, "updates_per_transition": 0.25, "warmup": 128, "target_rate": 0.2}
ALGORITHMS = {
    "ppo": {},
    "mappo": {"minibatch_size": 64},
    "sac": REPLAY | {"temperature": 0.01, "temperature_learning_rate": 0},
    "fast_sac": REPLAY,
    "dqn": REPLAY,
}
HIDDEN = ["answer", "extra.bonus"]


class Exam(gym.Env):
    """One step. The hint is right 4 times in 5, and a right answer pays 1 beside the bonus."""

    observation_space = spaces.Dict(
        answer=spaces.Discrete(2, start=1), extra=spaces.Dict(bonus=box(1), hint=box(1))
    )
    action_space = spaces.Discrete(2, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer, self.bonus = self.np_random.integers(1, 3), self.np_random.integers(2)
        hint = self.answer if self.np_random.random() < 0.8 else 3 - self.answer
        self.obs = observation(hint, self.answer, self.bonus)
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.answer) + self.bonus, True, False, {}


def observation(hint, answer=None, bonus=None):
    obs = {"extra": {"hint": np.float32([100 + hint])}}
    if answer is not None:
        obs["answer"] = answer
        obs["extra"]["bonus"] = np.float32([50 * bonus])
    return obs


@pytest.mark.parametrize("name", ["ppo", "dqn", long("sac"), long("fast_sac"), long("mappo")])
def test_the_actor_follows_the_hint_and_the_critic_knows_the_rest(name):
    algorithm = {"name": name, "learning_rate": {"start": 0.02}, **ALGORITHMS[name]}
    run = train(Exam, algorithm=algorithm, network={"critic_only": HIDDEN}, stop={"steps": 3072})
    policy = podrace.load(run)
    model = exports.session(podrace.export_onnx(run)["agent"].read_bytes())

    assert [tensor.name for tensor in model.get_inputs()] == ["obs.extra.hint"]
    for hint in (1, 2):
        assert policy.act(observation(hint)) == hint
        assert policy.act(observation(hint, answer=3 - hint, bonus=1)) == hint
        outputs = exports.run(model, {"obs.extra.hint": np.float32([[100 + hint]])})
        assert outputs["action"] == hint
    if name == "dqn":  # Its values are those of the network that acts.
        assert policy.value(observation(1)) == pytest.approx(0.8 + 0.5, abs=0.15)
    elif name != "mappo":
        values = [policy.value(observation(1, *secret)) for secret in ((1, 1), (1, 0), (2, 0))]
        np.testing.assert_allclose(values, [2, 1, 0], atol=0.2)
        with pytest.raises(podrace.InputError, match=r"no entry \['answer'\]"):
            policy.value(observation(1))


@pytest.mark.parametrize(
    ("target", "changes", "message"),
    [
        (Exam, {"network": {"critic_only": "anwser"}}, "no 'anwser'. Did you mean 'answer'"),
        (Exam, {"network": {"critic_only": ["answer", "extra"]}}, "the actor has none"),
        (Exam, {"network": {"critic_only": HIDDEN, "shared_critic": True}}, "a shared critic"),
        (Exam, {"network": {"critic_only": HIDDEN}, "algorithm": {"name": "pg"}}, "needs a critic"),
        ("CartPole-v1", {"network": {"critic_only": "0"}}, "parts of a Dict or Tuple"),
    ],
)
def test_keys_that_cannot_work_are_refused(target, changes, message):
    with pytest.raises(podrace.InputError, match=message):
        train(target, **changes)
