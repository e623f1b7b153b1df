"""Recurrent cells, and how their state passes through a run."""

import numpy as np
import pytest
from scipy.special import expit

import podrace
from podrace.config.schema import NetworkConfig
from podrace.core.spaces import MEMORY
from podrace.nets.compiled import Compiled
from podrace.nets.layers import Initializer
from podrace.nets.memory import RecurrentCell
from podrace.runs.checkpoints import CheckpointManager
from tests.support import train
from tests.support.replay import replays, train_replay


def textbook_step(kind, cell, x, state):
    gates = x @ cell.from_input.weight
    size = len(cell.from_output)
    from_x, from_h = (
        np.split(g, gates.size // size) for g in (gates, state[:size] @ cell.from_output)
    )
    if kind == "gru":
        reset, update = expit(from_x[0] + from_h[0]), expit(from_x[1] + from_h[1])
        return (1 - update) * np.tanh(from_x[2] + reset * from_h[2]) + update * state
    i, f, g, o = np.add(from_x, from_h)
    memory = expit(f + 1) * state[size:] + expit(i) * np.tanh(g)
    return np.append(expit(o) * np.tanh(memory), memory)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_unrolling_follows_the_equations_and_restarts_from_stored_states(kind):
    rng = np.random.default_rng(0)
    config = NetworkConfig(memory=kind, memory_size=3)
    cell = RecurrentCell(2, config, Initializer(rng))
    x, stored = (rng.normal(size=(12, n)).astype(np.float32) for n in (2, config.state_size))
    restart = np.isin(np.arange(12), [2, 3, 9])
    expected = []
    state = None
    for t in range(12):
        state = textbook_step(kind, cell, x[t], stored[t] if restart[t] or t % 4 == 0 else state)
        expected.append(state[:3])

    unroll = Compiled(lambda x, stored: cell.unroll(x, stored, restart, 4))
    np.testing.assert_allclose(unroll(None, x, stored), expected, atol=1e-5)


def test_each_agent_has_its_own_state_which_starts_at_zero_and_lasts_across_rounds():
    network = {"memory": "lstm", "memory_size": 4}
    run = train_replay("tests.support.counting:Counting", network=network, rollout={"length": 8})

    for role in ("fast", "slow"):
        policy = podrace.load(run.path, role=role)
        replay = replays(run)[role]
        states = {}
        for row in np.argsort(replay["tick"], kind="stable"):
            agent = tuple(replay["obs"][row, :3])  # Its env, slot and episode.
            state = states.get(agent, policy.initial_state())
            np.testing.assert_allclose(replay[MEMORY][row], state, atol=1e-5)
            states[agent] = policy.act(replay["obs"][row], state=state)[1]
            np.testing.assert_allclose(replay[f"next_{MEMORY}"][row], states[agent], atol=1e-5)
        assert len(states) > 8


@pytest.mark.parametrize(
    ("kind", "target"),
    [("gru", "CartPole-v1"), pytest.param("lstm", "jax:CartPole-v1", marks=pytest.mark.long)],
)
def test_the_learner_reproduces_a_recurrent_actors_log_probabilities(kind, target):
    network = {"memory": kind, "sequence_length": 5, "normalize_observations": False}
    run = train(target, network=network, algorithm={"learning_rate": 0.01}, stop={"steps": 512})
    assert max(row["learn/behaviour_kl"] for row in run.metrics) < 1e-9
    assert CheckpointManager(run.path).get("latest")[0].roles["agent"].network["memory"] == kind

    policy = podrace.load(run.path)
    actions, states = policy.act(np.zeros((3, 4)), state=policy.initial_state(3))
    assert (actions.shape, states.shape) == ((3,), (3, 64 if kind == "gru" else 128))
    assert policy.value(np.zeros(4), state=states[0]) != policy.value(
        np.zeros(4), state=policy.initial_state()
    )
    with pytest.raises(podrace.InputError, match="pass state="):
        policy.act(np.zeros(4))
