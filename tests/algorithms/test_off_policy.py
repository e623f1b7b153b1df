"""What `OffPolicy` does for a subclass, seen through one that only adds up what it is given."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import podrace
from podrace.extend.algorithms import Clock, LearnerState, OffPolicy, OffPolicyConfig, TrainState
from tests.support.learners import learner_setup, model_spec, random_transitions, state_digest

ROWS = 10
CLOCK = Clock(0, 0, 100)


class Summing(OffPolicy):
    """Its critic is the sum of the minibatches' mean rewards. Its optimiser counts the steps."""

    STEP_METRICS = ("reward", "step")

    def make_critic(self, setup):
        return {"sum": 0.0}

    def initial_state(self, actor, critic):
        return TrainState(actor, critic, target=critic, optimisers={"steps": 0})

    def gradient_step(self, state, batch, knobs):
        def loss(critic, batch):
            mean = batch.mean(batch.reward)
            return critic["sum"] * mean, {"reward": mean}

        gradient, metrics = batch.gradient(loss, state.critic)
        critic = {"sum": state.critic["sum"] + gradient["sum"] / knobs["gamma"]}
        state = state._replace(critic=critic, optimisers={"steps": state.optimisers["steps"] + 1})
        return state, metrics | {"step": jnp.float32(batch.step)}


def learner(devices=1, **changes):
    settings = {"minibatch_size": 4, "warmup": 15, "updates_per_transition": 0.25, "gamma": 1}
    config = OffPolicyConfig(name="summing", replay_size=100, **settings | changes)
    return Summing(learner_setup(model_spec(), config, ROWS, devices=devices))


def one_round():
    transitions = random_transitions([0] * ROWS, [0] * ROWS, np.random.default_rng(0))
    return dataclasses.replace(transitions, reward=np.full(ROWS, 5.0))


@pytest.mark.parametrize("devices", [1, 2])
def test_steps_are_earned_after_the_warm_up_and_see_clipped_and_scaled_rewards(devices):
    summing = learner(devices, clip_rewards=3, reward_scale=0.5)
    reports = [summing.learn(one_round(), CLOCK) for _ in range(4)]

    # The rounds earn 0, 1.25, 2.5 and 2.5 steps.
    assert [report.get("gradient_steps") for report in reports] == [None, 1, 2, 3]
    assert (reports[-1]["reward"], reports[-1]["step"], reports[-1]["updates"]) == (1.5, 4, 6)
    assert set(reports[-1]) == set(Summing.metric_names())
    assert summing.save().weights["critic.sum"] == 6 * 1.5


def test_a_resume_restores_everything_and_a_new_run_only_the_weights():
    trained = learner(warmup=0)
    trained.learn(one_round(), CLOCK)
    saved = trained.save()

    resumed = learner()
    resumed.restore(saved)
    assert state_digest(resumed) == state_digest(trained)

    new_run = learner()
    new_run.restore(LearnerState(saved.weights, {}))
    training = new_run.save().training
    assert training["target.sum"] == saved.weights["critic.sum"] == 10
    assert training["optimisers.steps"] == training["updates"] == training["owed"][0] == 0


def test_an_update_with_a_weight_that_is_not_finite_is_discarded():
    summing = learner(warmup=0, gamma=0)
    before = state_digest(summing)
    with pytest.raises(podrace.NonFiniteError):
        summing.learn(one_round(), CLOCK)
    assert state_digest(summing) == before
