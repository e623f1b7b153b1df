"""Reward signals and cloning against their definitions, written out in NumPy."""

import dataclasses
from functools import partial

import jax
import numpy as np
import pytest
from gymnasium import spaces
from scipy import special

from podrace.algorithms.policy_gradient.critic_heads import RewardHeads, join_heads
from podrace.algorithms.policy_gradient.objective import Objective
from podrace.algorithms.policy_gradient.targets import Outcomes, compute_targets
from podrace.algorithms.ppo import PPO
from podrace.config.algorithms import PPOConfig, traits_of
from podrace.config.schema import NetworkConfig
from podrace.core.demonstrations import Demonstrations
from podrace.core.errors import NonFiniteError
from podrace.core.learner import Clock, digest
from podrace.core.spaces import RoleSpec
from podrace.envs.gym_conversion import convert_space
from podrace.nets.compiled import Compiled
from podrace.nets.model import ModelSpec
from podrace.rewards.base import Steps
from podrace.rewards.cloning import ExpertBatch, cloning_loss
from podrace.rewards.signals import EpisodeReturns, Signals
from tests.support.learners import learner_setup, make_transitions, state_digest

ROWS = 16
ACTION = spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2,))])
SPEC = RoleSpec(
    convert_space(spaces.Box(-9, 9, (2,)), "observation"), convert_space(ACTION, "action")
)
MODEL = ModelSpec("agent", SPEC, NetworkConfig(hidden=[], normalize_observations=False), 0)
SMALL = {"network": {"hidden": [5], "normalize_observations": False}}

RNG = np.random.default_rng(0)
OBS, NEXT = RNG.normal(size=(2, ROWS, 2)).astype(np.float32)
ACTIONS = np.float32(np.column_stack([RNG.integers(3, size=ROWS), RNG.normal(size=(ROWS, 2))]))
ENCODED_ACTIONS = np.column_stack(
    [np.eye(3)[ACTIONS[:, 0].astype(int)], ACTIONS[:, 1:].clip(-1, 1)]
)
ENDS = np.arange(ROWS) % 4 == 3
STEPS = Steps({"": OBS}, ACTIONS, {"": NEXT}, ENDS, np.full(ROWS, 1 / ROWS, np.float32))
EXPERT = Demonstrations(SPEC, {"": OBS[:1] + 1}, ACTIONS[:1], np.zeros(1), ENDS[:1], ENDS[3:4])


def dense(layer, x):
    return x @ np.float64(layer.weight) + layer.bias


def mlp(network, x):
    for layer in network.layers:
        x = dense(layer, x) * special.expit(dense(layer, x))
    return x


def two_steps(name, **settings):
    """Return the weights, rewards and metrics before each of two gradient steps."""
    config = traits_of(PPOConfig(**{name: SMALL | settings})).signals
    signals = Signals(MODEL, config, {"gail": EXPERT})
    both = Compiled(lambda *args: (signals.rewards(*args), *signals.learn(*args)))
    states = signals.initial_states()
    for _ in range(2):
        rewards, following, metrics = jax.device_get(both(None, states, signals.constants, STEPS))
        yield states[name], rewards[:, 0], metrics
        states = following


def test_curiosity_is_the_capped_error_of_the_predicted_code():
    (_, first, before), (state, reward, metrics) = two_steps(
        "curiosity", strength=0.7, learning_rate=3e-4
    )
    models = state.weights
    now, then = mlp(models.encoder.mlp, OBS), mlp(models.encoder.mlp, NEXT)
    error = (
        (dense(models.next_code, mlp(models.forward, np.hstack([now, ENCODED_ACTIONS]))) - then)
        ** 2
    ).sum(1) / 2
    guess = dense(models.action, mlp(models.inverse, np.hstack([now, then])))
    inverse = (
        -special.log_softmax(guess[:, :3], 1) * ENCODED_ACTIONS[:, :3],
        (guess - ENCODED_ACTIONS)[:, 3:] ** 2,
    )

    assert not first.any() and 0 < (reward == 1).sum() < ROWS
    np.testing.assert_allclose(reward, np.minimum(0.7 * error, 1), rtol=1e-4)
    assert metrics["curiosity_forward_loss"] == pytest.approx(error.mean(), 1e-4)
    assert metrics["curiosity_inverse_loss"] == pytest.approx(
        np.hstack(inverse).sum(1).mean(), 1e-4
    )
    assert all(metrics[name] < before[name] for name in metrics)


def test_rnd_is_the_distance_from_a_frozen_network_on_standardised_observations():
    (start, _, _), (state, reward, _) = two_steps("rnd", strength=3, network={"hidden": [5]})
    standard = (NEXT - OBS.mean(0)) / OBS.std(0)
    distance = ((mlp(state.weights.mlp, standard) - mlp(start.kept.mlp, standard)) ** 2).sum(1)
    np.testing.assert_allclose(reward, 3 * distance, rtol=1e-4)
    assert (state.weights.mlp.layers[0].weight != start.weights.mlp.layers[0].weight).all()


def test_gail_pays_for_fooling_a_discriminator_whose_slope_is_held_near_1():
    _, (state, reward, metrics) = two_steps(
        "gail", demos="", strength=2, use_actions=True, two_sided_penalty=True
    )

    def estimate(x):
        return special.expit(dense(state.weights.head, mlp(state.weights.encoder.mlp, x))[:, 0])

    ours, theirs = (
        np.column_stack([OBS, ENCODED_ACTIONS, ENDS]),
        np.r_[OBS[0] + 1, ENCODED_ACTIONS[0], 0][None],
    )
    np.testing.assert_allclose(reward, -2 * np.log(1 - estimate(ours) * (1 - 1e-7)), rtol=1e-4)
    loss = -np.log(estimate(theirs)).mean() - np.log(1 - estimate(ours)).mean()
    assert metrics["gail_loss"] == pytest.approx(loss, 1e-4)
    between = np.vstack([theirs + mix * (ours - theirs) for mix in np.linspace(0, 1, 9)])
    slopes = [(estimate(between + 1e-6 * axis) - estimate(between)) / 1e-6 for axis in np.eye(8)]
    penalty = 10 * (np.linalg.norm(slopes, axis=0) - 1) ** 2
    assert metrics["gail_penalty"] == pytest.approx(penalty.mean(), 0.01)


def test_vails_multiplier_rises_while_the_code_holds_too_much():
    (_, _, first), (state, _, metrics) = two_steps(
        "gail", demos="", use_vail=True, learning_rate=0.2
    )
    weights = state.weights
    means = [dense(weights.latent, mlp(weights.encoder.mlp, obs)) for obs in (OBS, OBS[:1] + 1)]
    variance = np.exp(2 * weights.log_std)
    kl = sum(((mean**2 + variance - np.log(variance) - 1) / 2).sum(1).mean() for mean in means)
    assert first["gail_kl"] < 0.5 < kl and first["gail_beta"] == 0
    assert metrics["gail_kl"] == pytest.approx(kl, 1e-4)
    assert metrics["gail_beta"] == pytest.approx(5e-4 * (kl - 0.5), 1e-4)


def test_clonings_loss_is_cross_entropy_and_the_squared_error_of_a_sample():
    actor, noise = MODEL.acting.actor, NEXT
    actor = jax.tree.map(
        lambda leaf: np.float32(np.random.default_rng(1).normal(size=leaf.shape)), actor
    )
    share = np.float32(np.arange(ROWS) < 4) / 4
    loss = Compiled(lambda actor, batch: cloning_loss(actor, MODEL, None, batch, 1))
    output = dense(actor.head, OBS)
    entropy = -(special.log_softmax(output[:, :3], 1) * ENCODED_ACTIONS[:, :3]).sum(1)
    error = ((output[:, 3:] + np.exp(actor.log_std) * noise - ACTIONS[:, 1:]) ** 2).mean(1)
    actual = loss(None, actor, ExpertBatch({"": OBS}, ACTIONS, share, noise))
    assert float(actual) == pytest.approx((entropy + error)[:4].mean(), 1e-5)


@pytest.mark.parametrize("uses_env", [True, False])
def test_each_head_has_its_own_discount_and_only_novelty_outlives_an_episode(uses_env):
    reward, value, cut_value = np.float32(np.random.default_rng(2).normal(size=(3, ROWS, 3)))
    terminated, gammas = ENDS & (np.arange(ROWS) < 8), (0.9, 0.5, 0.7)
    knobs = dict(zip(("gamma", "rnd_gamma", "gail_gamma"), gammas, strict=True))
    knobs |= {"gae_lambda": 1.0, "return_share": 0.0}
    heads = RewardHeads(("rnd", "gail"), endless=(True, False), uses_env_reward=uses_env)
    ppo = PPO.__new__(PPO)  # Its objective needs no state.
    targets = partial(compute_targets, Objective(ppo.estimate, ppo.surrogate), heads)
    outcomes = Outcomes(reward, terminated, cut=ENDS, cut_value=cut_value, trace_end=ENDS)
    critic = join_heads([MODEL.valuing] * 3)
    log_importance = np.zeros(ROWS, np.float32)
    compiled = Compiled(targets)
    estimate = compiled(None, critic, outcomes, log_importance, [value], knobs).estimate

    returns = np.zeros((ROWS, 3))
    for row, head in np.ndindex(ROWS, 3):
        end = row // 4 * 4 + 3
        tail = cut_value[end, head] * (head == 1 or not terminated[end])
        returns[row, head] = np.polyval([tail, *reward[row : end + 1, head][::-1]], gammas[head])
    np.testing.assert_allclose(estimate.target, returns, atol=1e-5)
    counted = slice(not uses_env, None)
    np.testing.assert_allclose(estimate.advantage, (returns - value)[:, counted].mean(1), atol=1e-5)


def episodes():
    return make_transitions(
        obs={"": OBS},
        action=ACTIONS,
        reward=1.0 * ENDS,
        terminated=ENDS,
        cut=ENDS,
        cut_obs={"": NEXT[ENDS]},
    )


def test_a_signals_return_spans_batches():
    returns, (head, rest) = EpisodeReturns(("rnd",)), episodes().split(6)
    returns.add(head, np.ones((6, 1)))
    assert returns.report() == {"rnd_return": 4}
    returns.add(rest, np.full((10, 1), 10.0))
    assert returns.report() == {"rnd_return": (22 + 40 + 40) / 3} and not returns.report()


def test_a_learner_goes_on_from_its_saved_state_and_a_bad_batch_leaves_no_trace():
    fading = {"demos": "", "strength": {"start": 1, "steps": 100}}
    settings = PPOConfig(epochs=1, rnd={}, gail={"demos": ""}, cloning=fading)
    setup = learner_setup(MODEL, settings, ROWS, demos={"gail": EXPERT, "cloning": EXPERT})
    first = PPO(setup)
    second = PPO(setup)
    asked = []
    values = first._programs._values
    first._programs._values = lambda *args: asked.append(args[-1][""]) or values(*args)
    for steps in (0, 50):
        metrics = first.learn(episodes(), Clock(0, steps, 1000))
    assert set(metrics) <= set(PPO.metric_names()) and metrics["cloning_rate"] == 5e-4
    assert set(map(tuple, np.vstack(asked))) == set(map(tuple, NEXT[ENDS]))

    saved = first.save()
    with pytest.raises(NonFiniteError):
        first.learn(dataclasses.replace(episodes(), reward=np.full(ROWS, 1e39)), Clock(0, 0, 1))
    assert state_digest(first) == digest(saved._asdict())
    assert saved.weights["valuing.critic.head.weight"].shape == (2, 1)

    second.restore(saved)
    assert state_digest(second) == digest(saved._asdict())
    ours, theirs = (ppo.learn(episodes(), Clock(0, 100, 1000)) for ppo in (first, second))
    assert ours["cloning_rate"] == ours["cloning_loss"] == 0
    same = "rnd_reward", "rnd_value", "gail_reward", "gail_value", "value", "entropy"
    assert [ours[name] for name in same] == pytest.approx([theirs[name] for name in same], 1e-4)
