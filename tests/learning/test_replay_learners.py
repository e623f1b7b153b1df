"""`fast_sac` and `dqn` on problems whose values and best policies are known."""

import gymnasium as gym
import numpy as np
import pytest

import podrace
from podrace.config.layers import python_layer
from podrace.config.resolve import resolve
from podrace.runs.loading import open_checkpoint
from tests.learning.tasks import Cue, Hybrid, Spots
from tests.support import env_with, long, train
from tests.support.envs import Bandit, box
from tests.support.goals import BitFlip, Needle, NeedsInfo

QUICK = {
    "learning_rate": {"start": 0.02},
    "minibatch_size": 32,
    "updates_per_transition": 0.5,
    "target_rate": 0.2,
    "warmup": 128,
    "replay_size": 20_000,
}


def learn(name, target, steps=1536, algorithm=(), **changes):
    settings = {"name": name, **QUICK, **dict(algorithm)}
    run = train(target, algorithm=settings, stop={"steps": steps}, **changes)
    return podrace.load(run.path), run


def alarm_kinds(run):
    return [alarm["kind"] for alarm in run.summary["alarms"]]


@pytest.mark.parametrize(
    ("name", "network", "terminates"),
    [
        ("dqn", {}, False),
        ("dqn", {}, True),
        long("dqn", {"atoms": None}, False),
        long("dqn", {"memory": "gru", "sequence_length": 4}, False),
        long("dqn", {"memory": "gru", "sequence_length": 4}, True),
        long("fast_sac", {}, False),
        long("fast_sac", {}, True),
        long("fast_sac", {"atoms": None}, True),
    ],
)
def test_values_are_in_the_envs_units_and_a_time_limit_is_not_a_death(name, network, terminates):
    corridor = env_with("Corridor", terminates=terminates, clock=terminates, pay=300)
    algorithm = {"gamma": 0.9}
    if name == "fast_sac":
        algorithm |= {"temperature": 1e-6, "temperature_learning_rate": 0}
    policy, _ = learn(name, corridor, algorithm=algorithm, network=network)

    state = policy.initial_state() if policy.recurrent else None
    expected = 300 * (4.095 if terminates else 10)
    assert policy.value([0], state) == pytest.approx(expected, rel=0.06)


def test_fast_sac_finds_a_masked_hybrid_optimum_and_its_value():
    algorithm = {"gamma": 0.5, "continuous_entropy": -1.5}
    policy, run = learn("fast_sac", Hybrid, 3072, algorithm)

    action = policy.act([0], mask=Hybrid.LEGAL)
    assert action["pick"].tolist() == [0, 0]
    np.testing.assert_allclose((action["push"] - [450, -0.7]) / [100, 0.5], 0, atol=0.15)
    assert policy.value([0], mask=Hybrid.LEGAL) == pytest.approx(2 * 1.3, rel=0.15)
    assert run.metrics[-1]["learn/value"] == pytest.approx(2 * 1.3, rel=0.3)
    weights = open_checkpoint(run.path, "latest")[0].roles["agent"].state.weights
    for name in ("acting.actor.torso.mlp.layers.0.weight", "q_critic.twins.1.0.layers.0.weight"):
        np.testing.assert_allclose(np.linalg.norm(weights[name], axis=0), 1, rtol=1e-4)


class Branches(Hybrid):
    action_space = Hybrid.action_space["pick"]

    def step(self, action):
        assert action[0] < 1
        self.t += 1
        pay = self.PAY[0][action[0] + 1] + self.PAY[1][action[1]]
        return np.zeros(1, np.float32), pay, False, self.t == 3, {"action_mask": self.LEGAL}


def test_dqn_learns_each_branch_and_never_counts_on_an_illegal_choice():
    algorithm = {"gamma": 0.5, "epsilon": 0.1, "n_step": 1, "held_noise_steps": 1}
    algorithm["replay_size"] = 1000  # The warm-up's random choices are dropped.
    policy, run = learn("dqn", Branches, 3584, algorithm)

    assert policy.act([0], mask=Hybrid.LEGAL).tolist() == [0, 0]
    first, second = policy.probabilities([0], mask=Hybrid.LEGAL)
    np.testing.assert_allclose([*first, *second], [0.05, 0.95, 0, 0.95, 0.05], atol=1e-5)
    # A branch's value counts on the other branch to choose wrongly once in 20 times.
    assert policy.value([0], mask=Hybrid.LEGAL) == pytest.approx(2 * 1.3 * 0.975, rel=0.05)
    assert run.metrics[-1]["learn/epsilon"] == pytest.approx(0.1)
    assert run.metrics[-1]["learn/entropy"] == pytest.approx(2 * 0.1985, rel=0.01)


@pytest.mark.parametrize(
    ("name", "target", "steps"), [("dqn", BitFlip, 6144), long("fast_sac", Needle, 12_000)]
)
def test_only_hindsight_reaches_a_sparse_goal(name, target, steps):
    def success(hindsight):
        algorithm = {"hindsight": hindsight, "gamma": 0.8, "learning_rate": 0.01}
        if name == "fast_sac":  # So small a target needs a policy that has settled.
            algorithm["learning_rate"] = {"start": 0.01}
        _, run = learn(name, target, steps, algorithm, network={"hidden": [64]})
        assert alarm_kinds(run) in ([], ["constant_reward"])
        return podrace.evaluate(run, episodes=40, eval={"envs": 40}).info["is_success"]

    assert success("auto") > 0.8
    assert success(False) < 0.2


@pytest.mark.parametrize("name", ["dqn", long("fast_sac")])
def test_hindsight_and_held_noise_give_the_same_weights_with_workers(name):
    layouts = [{"workers": 0}, {"workers": 2, "inference": "central"}]
    target = "tests.support.goals:" + ("BitFlip" if name == "dqn" else "Needle")
    if name == "fast_sac":
        layouts.append({"workers": 2, "inference": "local"})
    runs = [
        learn(name, target, 512, network={"hidden": [64]}, layout=layout)[1] for layout in layouts
    ]
    assert runs[0].metrics[-1]["learn/goal_reward_mismatch"] == 0
    assert len({run.summary["weights_sha256"] for run in runs}) == 1


def test_a_wrapper_that_changes_the_rewards_raises_an_alarm():
    def doubled():
        return gym.wrappers.TransformReward(BitFlip(), lambda reward: 2 * reward)

    algorithm = {"gamma": 0.8, "learning_rate": 0.01}
    _, run = learn("dqn", doubled, 4352, algorithm, network={"hidden": [64]})
    assert alarm_kinds(run) == ["goal_reward"]


def test_hindsight_that_cannot_work_is_refused_or_with_auto_is_left_off():
    with pytest.raises(podrace.InputError, match=r"not a Dict with achieved_goal"):
        learn("dqn", "CartPole-v1", algorithm={"hindsight": True})
    with pytest.raises(podrace.InputError, match=r"compute_reward failed .* KeyError: 'distance'"):
        learn("dqn", NeedsInfo, algorithm={"hindsight": True})
    _, run = learn("dqn", NeedsInfo, 256, network={"hidden": [64]})
    assert alarm_kinds(run) == ["no_hindsight"]
    assert "learn/goal_reward_mismatch" not in run.metrics[-1]


@pytest.mark.long
@pytest.mark.parametrize("name", ["dqn", "fast_sac"])
@pytest.mark.parametrize("memory", ["lstm", None])
def test_only_a_memory_recalls_a_cue(name, memory):
    network = {"memory": memory, "memory_size": 16, "sequence_length": 8} if memory else {}
    _, run = learn(name, Cue, 4096, {"learning_rate": 0.01}, network=network)
    assert (podrace.evaluate(run, episodes=40).mean_return > 0.9) == bool(memory)


@pytest.mark.long
@pytest.mark.parametrize("name", ["dqn", "fast_sac"])
def test_it_learns_from_pixels(name):
    _, run = learn(name, {"id": Spots, "kwargs": {"side": 12}}, 2048, {"learning_rate": 2e-3})
    assert podrace.evaluate(run, episodes=40).mean_return > 0.9


@pytest.mark.long
@pytest.mark.parametrize(("name", "steps"), [("ppo", 60_000), ("fast_sac", 15_000)])
@pytest.mark.parametrize("held_steps", [64, 1])
def test_only_held_noise_always_drives_the_car_up_the_mountain(name, steps, held_steps):
    """Without it, PPO finds the flag by luck on two seeds in five."""

    def solves(seed):
        run = podrace.train(
            "MountainCarContinuous-v0",
            quiet=True,
            seed=seed,
            algorithm={"name": name, "held_noise_steps": held_steps},
            layout={"workers": 0},
            stop={"steps": steps},
        )
        return podrace.evaluate(run, episodes=3).mean_return > 80

    assert all(map(solves, range(4))) == (held_steps > 1)


def test_dqn_refuses_continuous_actions_and_other_algorithms_weights():
    with pytest.raises(podrace.InputError, match=r"dqn needs discrete actions.* Use fast_sac"):
        learn("dqn", lambda: Bandit(box(1), box(1), lambda obs, action: 0))
    ppo = train(env_with("Corridor"), stop={"steps": 128})
    with pytest.raises(podrace.InputError, match="cannot start from each other's weights"):
        learn("dqn", env_with("Corridor"), init_from=ppo.path)


@pytest.mark.parametrize(("name", "env"), [("dqn", "LunarLander-v3"), ("fast_sac", "Pendulum-v1")])
def test_the_defaults_are_the_same_for_an_env_that_has_a_recipe(name, env):
    def network(target):
        return resolve([python_layer("test", {"env": target, "algorithm": name})]).config.network

    assert network(env) == network("Blackjack-v1")
