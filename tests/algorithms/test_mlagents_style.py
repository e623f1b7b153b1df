"""ML-Agents' loss and networks, against the loss written out and against Unity's own models."""

import jax
import numpy as np
import onnx
import pytest
import scipy.special
import scipy.stats
from gymnasium import spaces

from podrace.algorithms.batching import trace_ends
from podrace.algorithms.ppo import PPO
from podrace.core.learner import Clock
from podrace.core.spaces import Leaf, RoleSpec, Space
from podrace.envs.gym_conversion import convert_space
from podrace.nets.model import ModelSpec
from podrace.nets.policy import Policy
from tests.support import SHARED
from tests.support.learners import learner_setup, make_transitions, plain_adam
from tests.support.unity import resolved

ROWS = 24


def translated(**block):
    config = resolved("", default_settings=block).config
    return config.algorithm, config.network


def spec_of(*observations, branches=(), continuous=0):
    leaves = (
        Leaf(
            (i,),
            "box",
            np.dtype(np.float32),
            *np.float32([np.zeros(shape), np.ones(shape)]),
            *marks,
        )
        for i, (shape, *marks) in enumerate(observations)
    )
    parts = {"continuous": spaces.Box(-1, 1, (continuous,))} if continuous else {}
    parts |= {"discrete": spaces.MultiDiscrete(branches)} if branches else {}
    return RoleSpec(Space(tuple(leaves)), convert_space(spaces.Dict(parts), "action"))


def test_the_update_is_ml_agents_ppo():
    hyper = {"batch_size": ROWS, "buffer_size": ROWS, "learning_rate": 0.08, "beta": 0.3}
    settings, network = translated(hyperparameters=hyper | {"num_epoch": 5}, time_horizon=5)
    network = network.model_copy(update={"hidden": ()})
    model = ModelSpec("agent", spec_of([2], branches=[3], continuous=2), network, 0)
    ppo = PPO(learner_setup(model, settings, ROWS))
    rng = np.random.default_rng(0)
    ticks = np.arange(ROWS)
    obs, reward = rng.normal(size=(ROWS + 1, 2)).astype(np.float32), rng.normal(size=ROWS)
    choice, raw = rng.integers(3, size=ROWS), rng.normal(size=(ROWS, 2))

    def flat():
        weights = ppo.save().weights
        heads = (
            f"{owner}.head.{part}"
            for owner in ("acting.actor", "valuing.critic")
            for part in ("weight", "bias")
        )
        log_std = weights["acting.actor.log_std"] + np.log(3)
        return np.concatenate([*(weights[name].ravel() for name in heads), log_std], dtype=float)

    def forward(w):
        """In ML-Agents' own units, where an action is three times the env's."""
        out = obs[:-1] @ w[:10].reshape(2, 5) + w[10:15]
        log_p, normal = (
            scipy.special.log_softmax(out[:, :3], 1),
            scipy.stats.norm(out[:, 3:], np.exp(w[18:])),
        )
        entropy = normal.entropy().mean(1) - (np.exp(log_p) * log_p).sum(1)
        return np.c_[log_p[ticks, choice], normal.logpdf(raw)], entropy, obs[:-1] @ w[15:17] + w[17]

    w = flat()
    old, _, old_value = forward(w)
    values = obs @ w[15:17] + w[17]
    td_error = reward + 0.99 * values[1:] - values[:-1]
    ahead = (td_error[t : t // 5 * 5 + 5] for t in ticks)
    gae = np.array([errors @ (0.99 * 0.95) ** np.arange(len(errors)) for errors in ahead])
    target, advantage = gae + old_value, ((gae - gae.mean()) / gae.std())[:, None]

    def loss(w):
        log_prob, entropy, value = forward(w)
        ratio = np.exp(log_prob - old)
        policy = -np.minimum(ratio * advantage, np.clip(ratio, 0.8, 1.2) * advantage).mean()
        errors = (target - value) ** 2  # Its clip of these has no effect.
        return policy + 0.5 * errors.mean() - 0.3 * entropy.mean()

    w = plain_adam(loss, w, 0.08, steps=5, epsilon=1e-8)

    transitions = make_transitions(
        obs={"[0]": obs[:-1]},
        action=np.float32(np.c_[choice, raw / 3]),
        log_prob=np.float32(old + np.log([1, 3, 3])),
        reward=reward,
        terminated=np.zeros(ROWS, bool),
        cut=ticks == ROWS - 1,
        cut_obs={"[0]": obs[-1:]},
    )
    for part in transitions.split(7):  # The end of a round does not end a return.
        metrics = ppo.learn(part, Clock(0, 0, 99))
    assert metrics["clip_fraction"] > 0.05
    np.testing.assert_allclose(flat(), w, atol=2e-4)


def test_the_horizon_counts_from_each_cut():
    cut = np.isin(np.arange(10), [1, 9])
    assert np.flatnonzero(trace_ends(cut, 3)).tolist() == [1, 4, 7, 9]


@pytest.mark.skipif(not SHARED.is_dir(), reason="Unity's example files are not at hand")
@pytest.mark.parametrize(
    ("name", "spec", "network"),
    [
        ("3DBall", spec_of([8], continuous=2), {}),
        ("Hallway", spec_of([105], [3], branches=[5]), {"memory": {}}),
        ("Sorter", spec_of([(20, 23), "entities"], [10], [8], branches=[3, 3, 3]), {}),
    ],
)
def test_an_actor_has_as_many_weights_in_its_matrices_as_unitys_model(name, spec, network):
    graph = onnx.load(SHARED / f"mlagents/samples/{name}.onnx").graph
    theirs = sum(
        np.prod(array.dims) for array in graph.initializer if sum(n > 1 for n in array.dims) > 1
    )
    actor = ModelSpec(name, spec, translated(network_settings=network)[1], 0).acting.actor
    assert sum(leaf.size for leaf in jax.tree.leaves(actor) if leaf.ndim > 1) == theirs


def test_entities_are_a_set_and_a_goal_changes_the_weights():
    spec = spec_of([(4, 3), "entities"], [2, "plain", True], [0], continuous=2)
    model = ModelSpec("agent", spec, translated(network_settings={"hidden_units": 8})[1], 0)
    rng = np.random.default_rng(0)
    entities = rng.normal(size=(4, 3)) * [[1], [0], [1], [0]]
    others = [
        entities[[3, 2, 1, 0]],
        entities + 0.05 * np.eye(4, 1, -1),
        entities + np.eye(4, 1, -1),
    ]
    obs = np.array([entities, *others]), np.ones((4, 2)), np.zeros((4, 0))
    actions = Policy(model).act(obs)["continuous"]
    np.testing.assert_allclose(actions[1:3], actions[[0, 0]], atol=1e-6)
    assert np.abs(actions[3] - actions[0]).max() > 1e-5
    assert model.acting.actor.torso.hyper.weights.shape == (8, 8, 8)
