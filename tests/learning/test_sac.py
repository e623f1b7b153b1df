"""SAC on problems whose soft values and best policies are known, and in whole runs."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from scipy.special import logsumexp, softmax

import podrace
from podrace.config.layers import python_layer
from podrace.config.resolve import resolve
from podrace.core import machine
from podrace.core.steps import SOLE_ROLE
from podrace.runs import replays
from podrace.runs.loading import open_checkpoint
from podrace.studies.space import SearchSpace
from tests.learning.tasks import Cue, Hybrid
from tests.support import ROOT, env_with, train
from tests.support.envs import Bandit, box
from tests.support.games import game_with
from tests.support.unity import build, learn, scalars

QUICK = {
    "name": "sac",
    "learning_rate": {"start": 0.02},
    "minibatch_size": 64,
    "target_rate": 0.2,
    "warmup": 128,
    "replay_size": 4000,
}
FIXED = {"temperature": 0.5, "temperature_learning_rate": 0}
BONUS = 0.5 * np.log(2)
"""For a step with two equal actions."""


def sac(target, steps=1536, algorithm=(), **changes):
    run = train(target, algorithm=QUICK | dict(algorithm), stop={"steps": steps}, **changes)
    return podrace.load(run.path), run


@pytest.mark.parametrize("terminates", [False, True])
def test_a_time_limit_is_not_a_death(terminates):
    corridor = env_with("Corridor", terminates=terminates, clock=terminates)
    policy, run = sac(corridor, algorithm=FIXED | {"gamma": 0.9})
    steps = 4.095 if terminates else 10
    assert policy.value([0]) == pytest.approx(steps * (1 + BONUS) - BONUS, rel=0.05)
    assert run.metrics[-1]["learn/updates"] == 1536 - 128


def test_a_truncated_episode_bootstraps_from_its_final_observation():
    policy, _ = sac(env_with("TwoStarts"), algorithm=FIXED | {"gamma": 0.5})
    np.testing.assert_allclose(policy.value([0, 1]), [0.5 * (1 + BONUS), 1], atol=0.02)


def test_at_a_fixed_temperature_choices_are_the_softmax_of_their_pay():
    policy, _ = sac(lambda: Hybrid(pushing=0), 2048, FIXED | {"gamma": 0.5})
    pay = Hybrid.PAY[0][:2], Hybrid.PAY[1]
    odds = [softmax(branch / 0.5) for branch in pay]
    found = policy.probabilities([0], mask=Hybrid.LEGAL)
    np.testing.assert_allclose(np.concatenate(found), [*odds[0], 0, *odds[1]], atol=0.02)
    # The widest squashed Gaussian has an entropy of 0.684, just under the uniform's log 2.
    soft = 0.5 * (sum(logsumexp(branch / 0.5) for branch in pay) + 2 * 0.684) / (1 - 0.5)
    expected = sum(map(np.dot, odds, pay)) + 0.5 * soft
    assert policy.value([0], mask=Hybrid.LEGAL) == pytest.approx(expected, rel=0.03)


def test_temperatures_find_their_entropies_and_actions_their_optimum_within_the_bounds():
    policy, run = sac(Hybrid, 2048, {"gamma": 0.5, "discrete_entropy": 0.5})
    action = policy.act([0], mask=Hybrid.LEGAL)
    assert action["pick"].tolist() == [0, 0]
    np.testing.assert_allclose((action["push"] - [450, -0.7]) / [100, 0.5], 0, atol=0.1)
    assert run.metrics[-1]["learn/entropy"] == pytest.approx(2 * 0.5 * np.log(2) - 2, abs=0.15)
    page = (ROOT / "docs/runs.md").read_text()
    learning_metrics = [name for name in run.metrics[-1] if name.startswith("learn/")]
    assert not [name for name in learning_metrics if f"`{name}`" not in page]


@pytest.mark.long
def test_the_recipe_swings_the_pendulum_up_without_an_alarm_and_not_without_learning():
    def score(steps, **algorithm):
        settings = {
            "stop": {"steps": steps},
            "layout": {"workers": 0},
            "metrics": {"report": False},
        }
        run = podrace.train(
            "Pendulum-v1", quiet=True, algorithm={"name": "sac", **algorithm}, **settings
        )
        assert not run.summary["alarms"]
        return podrace.evaluate(run.path, episodes=10).mean_return

    assert score(3000) > -300
    assert score(1000, learning_rate=0) < -800


@pytest.mark.long
@pytest.mark.parametrize("memory", ["gru", "lstm", None])
def test_only_a_memory_recalls_a_cue(memory):
    network = {"memory": memory, "memory_size": 16, "sequence_length": 8}
    algorithm = {"updates_per_transition": 0.25, "gamma": 0.9, "learning_rate": {"start": 0.01}}
    _, run = sac(Cue, 4096, algorithm, network=network, rollout={"length": 3})
    assert (run.summary["mean_return"] > 0.85) if memory else (run.summary["mean_return"] < 0.65)


@pytest.mark.long
@pytest.mark.parametrize("shared", [False, True])
def test_it_learns_from_pixels(shared):
    image, push = spaces.Box(0, 1, (6, 6, 1), np.uint8), box(1, low=-1, high=1)
    network = {"encoder": "small", "shared_critic": shared}
    _, run = sac(
        lambda: Bandit(image, push, lambda obs, action: action[0] * (2.0 * obs[2, 3, 0] - 1)),
        2048,
        {"learning_rate": 3e-3, "actor_every": 2},
        network=network,
    )
    assert run.summary["mean_return"] > 0.6


def test_a_saved_replay_is_one_file_and_a_resume_goes_on_from_it():
    algorithm = FIXED | {"save_replay": True, "updates_per_transition": 0.3}
    _, run = sac(env_with("Corridor"), 512, algorithm, checkpoint={"every_steps": 128})
    sizes = {path.name: path.stat().st_size for path in run.path.glob("checkpoints/*")}
    assert max(sizes, key=sizes.get) == "replay.safetensors"
    assert run.metrics[-1]["learn/updates"] == int(0.3 * 384)
    twin, bare = (Path(shutil.copytree(run.path, name)) for name in ("twin", "bare"))
    (bare / replays.FILE).unlink()

    runs = [
        podrace.resume(path, quiet=True, stop={"steps": 768}) for path in (run.path, twin, bare)
    ]

    assert [resumed.metrics[-1]["learn/updates"] for resumed in runs] == [192, 192, int(0.3 * 512)]
    assert runs[0].metrics[-1]["learn/replay_size"] > 768 > runs[2].metrics[-1]["learn/replay_size"]
    assert runs[0].summary["weights_sha256"] == runs[1].summary["weights_sha256"]


def test_a_gradient_that_overflows_reaches_no_weight():
    with pytest.raises(podrace.PodraceError, match=r"not finite .* 1e\+30"):
        sac(env_with("Corridor", pay=1e30), run_dir="run")
    assert np.isfinite(podrace.load("run").value([0]))


@pytest.mark.long
@pytest.mark.parametrize("target", ["Pendulum-v1", "tests.support.counting:Counting"])
def test_the_weights_are_the_same_for_any_workers(target):
    layouts = [(0, "auto"), (3, "central"), (2, "local")]
    runs = [
        train(
            target, algorithm=QUICK, rollout={"lag": 1}, layout={"workers": n, "inference": place}
        )
        for n, place in layouts
    ]
    assert runs[0].metrics[-1]["learn/updates"] > 0
    assert len({run.summary["weights_sha256"] for run in runs}) == 1


@pytest.mark.long
def test_two_learner_devices_learn_what_one_does():
    one, two = [
        sac("jax:Pendulum-v1", 256, {"learning_rate": 1e-4}, layout={"devices": devices})[0]
        for devices in ("a0_l0", "a0_l12")
    ]
    np.testing.assert_allclose(one.value([1, 0, 0.5]), two.value([1, 0, 0.5]), rtol=1e-3)


@pytest.mark.long
def test_it_plays_itself_and_beside_ppo():
    roles = {"left": {"agents": "a", "algorithm": QUICK | {"gamma": 0.1}}, "right": {"agents": "b"}}
    mixed = train(game_with("Duel", names=["a", "b"]), roles=roles, stop={"steps": 3072})
    assert mixed.metrics[-1]["roles/left/learn/value"] > 0.85
    assert "roles/right/learn/kl" in mixed.metrics[-1]
    _, run = sac(game_with("Duel"), 3072, {"gamma": 0.1}, self_play={"snapshot_every": 256})
    assert run.metrics[-1]["learn/value"] > 0.85 and list(run.path.glob("snapshots/*"))


@pytest.mark.long
@pytest.mark.parametrize("ghosts", [False, True])
def test_an_ml_agents_file_learns_and_writes_sacs_tags(ghosts):
    hyper = {"learning_rate": 0.01, "steps_per_update": 2, "init_entcoef": 0.1, "batch_size": 64}
    trainer = {
        "trainer_type": "sac",
        "max_steps": 3000,
        "summary_freq": 1000,
        "hyperparameters": hyper | {"save_replay_buffer": True},
        "network_settings": {"hidden_units": 32, "num_layers": 1},
        "reward_signals": {"extrinsic": {"gamma": 0.1}},
    }
    if ghosts:
        trainer["self_play"] = {"save_steps": 500, "swap_steps": 200, "team_change": 1000}
        shape = {"name": "Masked", "agents": 8, "teams": [0, 1], "continuous": 1, "branches": [2]}
    player = (
        build(game="shaped", behaviors=[shape]) if ghosts else build(game="masked", hybrid=True)
    )
    run, _ = learn({"behaviors": {"Masked": trainer}}, "--env", player, "--seed", 0)
    tags = scalars(run.path / "Masked")
    rewards = tags["Environment/Cumulative Reward"]
    assert "Self-play/ELO" in tags if ghosts else rewards[3000] > 1.1 * rewards[1000]
    coefficients = {f"Policy/{kind} Entropy Coeff" for kind in ("Discrete", "Continuous")}
    losses = {f"Losses/{kind} Loss" for kind in ("Q1", "Q2", "Value", "Policy")}
    assert coefficients | losses | {"Policy/Extrinsic Value"} < set(tags)
    assert (run.path / replays.FILE).exists() and (run.path / "Masked.onnx").exists()


def test_a_replay_too_big_for_memory_is_refused_with_both_sizes(monkeypatch):
    monkeypatch.setattr(machine, "available_memory", lambda: 2 * 10**9)
    with pytest.raises(podrace.InputError, match=r"26 GB .* replay, and 2 GB is free.*replay_size"):
        sac("Pendulum-v1", algorithm={"replay_size": 10**9}, run_dir="run")
    assert not Path("run").exists()


def test_an_action_without_bounds_cannot_be_squashed():
    with pytest.raises(podrace.InputError, match=r"lacks a bound.*network\.squash"):
        sac(lambda: Bandit(box(1), box(2, low=0), lambda *_: 0))


@pytest.mark.long
def test_an_action_without_bounds_is_learned_without_the_squash():
    def make():
        return Bandit(box(1), box(1), lambda _, action: -((action[0] - 2) ** 2))

    assert sac(make, network={"squash": False})[0].act([0]) == pytest.approx(2, abs=0.3)


def configured(**settings):
    return resolve([python_layer("the test", {"env": "Pendulum-v1", **settings})]).config


def test_sac_brings_its_own_network_and_recipe_to_whichever_role_has_it():
    assert configured(algorithm="sac").algorithm.gamma == 0.98 != configured().algorithm.gamma
    roles = {"own": {"algorithm": {"name": "sac"}}, "other": {"algorithm": {"name": "ppo"}}}
    for top in ("ppo", "sac"):
        config = configured(recipe=False, algorithm=top, network={"hidden": [9]}, roles=roles)
        own, other = config.network_of("own"), config.network_of("other")
        assert (own.squash, own.activation, own.hidden) == (True, "relu", (9,))
        assert (other.squash, other.activation, other.hidden) == (False, "tanh", (9,))


def test_an_ml_agents_file_keeps_its_meaning():
    hyper = {"buffer_size": 999, "buffer_init_steps": 7, "tau": 0.3, "steps_per_update": 4}
    behaviors = {
        "P": {"trainer_type": "ppo"},
        "S": {"trainer_type": "sac", "hyperparameters": hyper},
    }
    for order in (behaviors, dict(reversed(behaviors.items()))):
        config = resolve([python_layer("the test", {"behaviors": order})]).config
        own = config.algorithm_of("S")
        found = own.replay_size, own.warmup, own.target_rate, own.updates_per_transition
        assert (*found, own.minibatch_size, own.temperature) == (999, 7, 0.3, 0.25, 128, 1)
        assert (own.learning_rate.end, config.algorithm_of("P").minibatch_size) == (3e-4, 1024)
        networks = [config.network_of(role) for role in "SP"]
        assert [(network.squash, network.initial_std) for network in networks] == [
            (True, 1),
            (False, 1 / 3),
        ]
        assert {(network.hidden, network.activation) for network in networks} == {
            ((128, 128), "silu")
        }


def test_tune_searches_sacs_own_settings():
    space = SearchSpace(
        configured(algorithm={"name": "sac", "target_rate": 0.5}), 4, lambda _: False
    )
    changes = space.changes(next(space.guesses()))
    assert changes["algorithm.updates_per_transition"] == 0.5
    assert changes["algorithm.target_rate"] == 1 and "algorithm.epochs" not in space.reach


@pytest.mark.long
def test_a_signal_has_its_own_discount_and_pace_and_outlives_an_episode():
    rnd = {"strength": 1, "gamma": 0.8, "learning_rate": 1e-12}
    rnd["network"] = {"normalize_observations": False}
    algorithm = {"temperature": 1e-6, "temperature_learning_rate": 0, "gamma": 0.5, "rnd": rnd}
    algorithm |= {"signal_updates_per_transition": 0.25}
    ones = spaces.Box(1, 1, (1,))
    policy, run = sac(lambda: Bandit(ones, spaces.Discrete(2), lambda *_: 1), 1536, algorithm)
    last = run.metrics[-1]
    assert policy.value([1]) == pytest.approx(1, rel=0.02) and last["learn/rnd_reward"] > 0.1
    assert last["learn/rnd_value"] == pytest.approx(last["learn/rnd_reward"] / 0.2, rel=0.03)
    training = open_checkpoint(run.path, "latest")[0].roles[SOLE_ROLE].state.training
    assert training["signals.rnd.updates"] == training["updates"] / 4
