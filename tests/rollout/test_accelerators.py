"""What can be shown about GPUs without one: transfers, loops, and the choice of devices."""

import re
from collections import Counter
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pytest

import podrace
from podrace.algorithms.off_policy import OffPolicy
from podrace.distributed.card_shares import VisibleCards, own_cards
from podrace.nets import backends, compiled
from podrace.nets.inference import Inference
from podrace.runs.checkpoints import CheckpointManager
from tests.support import long, train
from tests.support.cards import cards  # noqa: F401
from tests.support.jax_tasks import signs
from tests.support.plans import plan_of
from tests.support.replay import train_replay

pytestmark = pytest.mark.usefixtures("cards")

ROUND = 8 * 16
OBSERVATION_BYTES = 4000
PPO = {"learning_rate": 0.01, "kl_limit": 0.003, "entropy_coef": 0}
SAC = {"name": "fast_sac", "warmup": 61, "minibatch_size": 32, "replay_size": 600}


class Wide(gym.Env):
    """Its observations are much larger than anything else in a transition."""

    observation_space = gym.spaces.Box(-1, 1, (OBSERVATION_BYTES // 4,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step([0])[0], {}

    def step(self, action):
        obs = self.np_random.uniform(-1, 1, self.observation_space.shape).astype(np.float32)
        return obs, float(action[0]), *(self.np_random.random(2) < 0.02), {}


@pytest.fixture
def transfers(monkeypatch):
    """Count the bytes that go up to the devices and down from them.

    JAX's transfer guard gives no sizes, and never objects to reading a virtual device.
    """
    counts = Counter()

    def count(direction, kind, tree):
        counts[direction] += sum(
            leaf.nbytes for leaf in jax.tree.leaves(tree) if isinstance(leaf, kind)
        )

    def spy(owner, name, direction, kind, pick):
        original = getattr(owner, name)

        def counted(*args, **options):
            result = original(*args, **options)
            count(direction, kind, pick(args, result))
            return result

        monkeypatch.setattr(owner, name, counted)

    spy(jax, "device_put", "up", np.ndarray, lambda args, _: args[0])
    spy(jax, "make_array_from_callback", "up", jax.Array, lambda _, result: result)
    spy(jax.stages.Compiled, "__call__", "up", np.ndarray, lambda args, _: args[1:])
    spy(jax, "device_get", "down", jax.Array, lambda args, _: args[0])
    spy(np, "asarray", "down", jax.Array, lambda args, _: args[0])
    return counts


@pytest.fixture
def for_cuda(monkeypatch):
    """Collect the text of each program that a run compiles, as it would be lowered for CUDA."""
    texts = []
    lower = jax.stages.Traced.lower

    def also_for_cuda(traced):
        texts.append(lower(traced, lowering_platforms=("cuda",)).as_text())
        return lower(traced)

    monkeypatch.setattr(jax.stages.Traced, "lower", also_for_cuda)
    return texts


def host_waits(text):
    """Return what would make a GPU wait for its host: callbacks, branches and open-ended loops."""
    counted = r"cond \{\s+%\w+ = stablehlo.constant .*\s+%\w+ = stablehlo.compare +LT.*\s+\S+return"
    open_loops = text.count("stablehlo.while") - len(re.findall(counted, text))
    return open_loops + len(re.findall(r"stablehlo.(case|if)\b|callback|infeed|outfeed", text))


def test_the_search_for_waits_finds_each_kind():
    def waits(function):
        return host_waits(jax.jit(function).trace(1).lower(lowering_platforms=("cuda",)).as_text())

    assert waits(lambda n: jax.lax.fori_loop(0, n, lambda _, x: x + 1, 0)) == 1
    assert waits(lambda n: jax.lax.cond(n > 0, lambda: n + 1, lambda: n * 2)) == 1
    assert waits(lambda n: jax.lax.fori_loop(0, 5, lambda _, x: x + 1, n)) == 0


def steady_rounds(transfers, target, first, last, **changes):
    """Train, and return the run and the bytes that moved in each round from `first` to `last`."""
    by_round = {}

    def note(progress):
        by_round[progress.metrics["round"]] = transfers.copy()

    run = train(target, callback=note, stop={"steps": (last + 1) * ROUND}, **changes)
    return run, {
        key: (by_round[last][key] - by_round[first][key]) / (last - first) for key in ("up", "down")
    }


def assert_same_weights(ours, theirs):
    ours, theirs = (
        CheckpointManager(run.path).get("latest")[0].roles["agent"].state for run in (ours, theirs)
    )
    for name, values in (theirs.weights | theirs.training).items():
        np.testing.assert_allclose(
            (ours.weights | ours.training)[name], values, atol=3e-4, rtol=1e-3, err_msg=name
        )


@pytest.mark.parametrize("algorithm", [PPO, long(SAC), long({"name": "dqn", "warmup": 61})])
def test_a_round_on_the_device_sends_only_knobs_and_summaries(
    algorithm, transfers, for_cuda, monkeypatch
):
    monkeypatch.setattr("podrace.planning.on_device._MOST_ROUNDS", 2)
    monkeypatch.setattr("podrace.training.checkpointing._WRITE_BEST_EVERY_S", 1e9)
    options = {
        "algorithm": algorithm,
        "network": {"hidden": [64, 64]},
        "layout": {"devices": "1gpu"},
    }
    options["alarms"] = {"entropy_gone": "off"}  # The summary that records one hashes the weights.
    env = signs(continuous=algorithm is SAC, limit=50)
    jax.config.update("jax_transfer_guard", "disallow")
    try:
        run, each_round = steady_rounds(transfers, env, 4, 24, **options)
    finally:
        jax.config.update("jax_transfer_guard", "allow")

    assert run.summary["layout"]["devices"]["learners"] == ["cpu:1"]
    assert 0 < each_round["up"] < 120
    assert 0 < each_round["down"] < 2500  # The actor alone has 17,000.
    assert len(for_cuda) == 2
    assert not any(map(host_waits, for_cuda))


@pytest.mark.parametrize(
    ("devices", "layout", "lag"),
    [
        ("1gpu", {}, 0),
        long("a01_l12", {}, 1),
        long("a0_l1", {"workers": 1, "inference": "central"}, 1),
    ],
)
def test_ppo_uploads_each_observation_once_and_no_weights(
    devices, layout, lag, transfers, for_cuda, monkeypatch
):
    monkeypatch.setattr("podrace.training.checkpointing._WRITE_BEST_EVERY_S", 1e9)
    options = {
        "kernels": False,
        "algorithm": PPO,
        "network": {"normalize_observations": False},
        "rollout": {"lag": lag},
    }
    target = f"{__file__}:Wide"
    run, each_round = steady_rounds(
        transfers, target, 2, 8, layout={"devices": devices, **layout}, **options
    )

    # The values at the cuts take one more chunk of 16 observations.
    assert 0.85 < each_round["up"] / OBSERVATION_BYTES / (ROUND + 16) < 1.1
    assert each_round["down"] < 2000  # The actor alone has 64,000.
    assert not any(map(host_waits, for_cuda))
    on_cpu = train(target, layout={"devices": "cpu"}, stop={"steps": 9 * ROUND}, **options)
    assert min(row["learn/gradient_steps"] for row in run.metrics) < 8
    assert_same_weights(run, on_cpu)
    assert any(
        "The GPU works for at most" in text for text in podrace.explain(run.path)["findings"]
    )


@pytest.mark.long
def test_a_replay_is_read_on_the_device_if_it_fits(transfers, for_cuda, monkeypatch):
    options = {
        "algorithm": SAC,
        "network": {"normalize_observations": False},
        "rollout": {"lag": 0},
    }
    options["layout"] = {"devices": "1gpu"}
    fits, each_round = steady_rounds(transfers, Wide, 2, 8, **options)
    monkeypatch.setattr(backends, "free_bytes", lambda device: 0)
    too_large, each_round_without = steady_rounds(transfers, Wide, 2, 8, **options)

    assert each_round["up"] / OBSERVATION_BYTES < 1.3 * ROUND
    assert each_round_without["up"] / OBSERVATION_BYTES > 2 * 32 * 32
    assert not any(map(host_waits, for_cuda))
    assert_same_weights(fits, too_large)


@pytest.mark.parametrize("actor_every", [long(2), long(5)])
def test_the_loop_for_accelerators_takes_the_steps_of_the_cpus(actor_every, monkeypatch):
    """With 31 steps a round, the rounds begin in the middle of the actor's periods."""
    monkeypatch.setattr(OffPolicy, "_whole_periods", lambda *_: 32)  # Both draw the same rows.
    algorithm = SAC | {"actor_every": actor_every, "updates_per_transition": 31 / ROUND}
    card, cpu = (
        train(signs(continuous=True), algorithm=algorithm, layout={"devices": devices})
        for devices in ("1gpu", "cpu")
    )
    assert card.metrics[-1]["learn/updates"] == cpu.metrics[-1]["learn/updates"]
    assert_same_weights(card, cpu)


@pytest.mark.long
def test_self_play_and_a_saved_replay_work_with_weights_and_replay_on_the_devices():
    algorithm = {"name": "dqn", "warmup": 61, "replay_size": 2000, "save_replay": True}
    options = {"self_play": {"snapshot_every": 100}, "layout": {"devices": "a0_l12"}}
    run = train("pgx:tic_tac_toe", algorithm=algorithm, **options)
    resumed = podrace.resume(run.path, stop={"steps": 640}, quiet=True)
    assert resumed.metrics[-1]["learn/replay_size"] > run.metrics[-2]["learn/replay_size"] > 512


@pytest.mark.parametrize(
    ("target", "changes", "actor", "learner"),
    [
        ("CartPole-v1", {}, 0, 0),
        ("CartPole-v1", {"network": {"hidden": [512, 512]}}, 0, 1),
        ("CartPole-v1", {"network": {"hidden": [1024, 1024]}}, 1, 1),
        ("jax:CartPole-v1", {}, 0, 0),
        (signs(), {}, 1, 1),
    ],
)
def test_auto_keeps_light_work_on_the_cpu(target, changes, actor, learner):
    devices = plan_of(target, **changes).devices
    assert (devices.actors[0].id, devices.learners[0].id) == (actor, learner)


@pytest.mark.parametrize(
    ("changes", "envs", "minibatch_size"),
    [
        ({}, 4096, 8192),
        ({"stop": {"steps": 1_000_000}}, 256, 512),
        ({"rollout": {"envs": 1024}}, 1024, 2048),
        ({"algorithm": {"minibatch_size": 100}}, 4096, 100),
        ({"algorithm": "dqn"}, 1024, 4096),
        ({"layout": {"devices": "cpu"}}, 16, 256),
        ({"stop": {"steps": 500_000}}, 16, 256),
    ],
)
def test_a_jax_env_fills_a_card_as_far_as_the_settings_allow(changes, envs, minibatch_size):
    config = plan_of(signs(), **changes).config
    assert (config.rollout.envs, config.algorithm.minibatch_size) == (envs, minibatch_size)


def test_a_cards_defaults_keep_the_schedules_gradient_steps_and_stay_off_the_cpu(cards):  # noqa: F811
    dqn = plan_of(signs(), algorithm="dqn").config.algorithm
    assert dqn.epsilon.steps * dqn.updates_per_transition == 10_000 * 0.25
    own = plan_of(signs(), algorithm={"name": "dqn", "epsilon": {"start": 1, "steps": 99}})
    assert own.config.algorithm.epsilon.steps == 99
    assert plan_of(signs(), rollout={"envs": 16}).config.stop.steps == 1_000_000
    borrowed = plan_of("jax:Breakout-MinAtar", algorithm="a2c", layout={"devices": "1gpu"})
    assert borrowed.envs == 4096


def test_a_program_for_the_cpu_gets_its_fast_gradients_beside_a_card(cards):  # noqa: F811
    def program(x):
        return x + backends.traces_for_cpu()

    with jax.default_device(cards[0]):
        zeros = [jax.device_put(np.int32(0), device) for device in jax.devices()[:2]]
        assert [compiled.Compiled(program)(None, zero) for zero in zeros] == [1, 0]


def test_evaluation_acts_on_the_layouts_device_and_a_policy_in_full_float32(monkeypatch, for_cuda):
    run = train_replay("CartPole-v1", layout={"devices": "a2_l2"})
    used = set()
    choose = Inference.choose

    def spy(policy, *args):
        used.update(policy.leaves[0].devices())
        return choose(policy, *args)

    monkeypatch.setattr(Inference, "choose", spy)
    podrace.evaluate(run.path, episodes=1)
    assert [device.id for device in used] == [3]

    podrace.load(run.path).act(np.zeros(4))
    assert "HIGHEST" in for_cuda[-1]
    assert "HIGHEST" not in for_cuda[0]


def test_an_env_that_needs_the_gpu_is_told_why_it_has_none():
    Path("needs.py").write_text("def make():\n    raise RuntimeError('No CUDA GPUs are available')")
    with pytest.raises(podrace.EnvError, match="If the env needs it, use --workers 0"):
        train("needs.py:make", layout={"workers": "auto"})


FOUR = VisibleCards(("a", "b", "c", "d"), None)


@pytest.mark.parametrize(
    ("by_host", "expected"),
    [
        ([FOUR] * 4, [[0], [1], [2], [3]]),
        ([FOUR, VisibleCards(("e",), None), FOUR], [[0, 1], None, [2, 3]]),
        ([FOUR._replace(selection="2,3")] * 3, [[0], [1], [0]]),
        ([FOUR._replace(selection="0"), FOUR._replace(selection="1")], [None, None]),
        ([VisibleCards((), None)] * 2, [None, None]),
    ],
)
def test_hosts_on_one_machine_divide_its_cards(by_host, expected):
    assert [own_cards(by_host, rank) for rank in range(len(by_host))] == expected
