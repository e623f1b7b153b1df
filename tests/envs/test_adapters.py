"""One counter env behind every convention must give the same transitions."""

import envpool
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import podrace
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import MASK
from podrace.runs.checkpoints import CheckpointManager
from tests.envs.helpers import all_deciding, play
from tests.support import env_with, train
from tests.support.envs import Bandit, Corridor, Counter, Masked, box
from tests.support.replay import replays, train_replay

CENTRAL = {"workers": 2, "inference": "central"}


def vectorised(make, mode, copy=True):
    return lambda num_envs: SyncVectorEnv([make] * num_envs, autoreset_mode=mode, copy=copy)


def counters():
    yield "single", Counter
    yield "single, reusing its objects", lambda: Counter(reuse=True)
    for mode in AutoresetMode:
        yield mode.value, vectorised(Counter, mode, copy=False)
    yield "fixed width", lambda: SyncVectorEnv([Counter] * 2)
    yield "async", lambda: gym.vector.AsyncVectorEnv([Counter] * 4, context="spawn")


COUNTERS = dict(counters())


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        *((name, {}) for name in COUNTERS if name != "async"),
        ("single, reusing its objects", CENTRAL),
        pytest.param("async", {}, marks=pytest.mark.long),
        pytest.param("fixed width", CENTRAL, marks=pytest.mark.long),
    ],
)
def test_every_convention_gives_the_real_transitions_and_no_reset_steps(name, layout):
    run = train_replay(COUNTERS[name], layout=layout, metrics={"info_keys": "score"})

    replay = replays(run)["agent"]
    assert len(replay["reward"]) == run.summary["env_steps"]
    assert 512 <= run.summary["env_steps"] < 512 + 8
    for index, seed in enumerate(RandomStreams(0).seeds("env", range(8))):
        env, rows = Counter(), np.flatnonzero(replay["env"] == index)
        obs, _ = env.reset(seed=seed)
        assert len(rows) > 50
        for row in rows:
            assert replay["obs"][row].tolist() == obs["inner"]["count"].tolist()
            obs, *expected, _ = env.step(int(replay["action"][row, 0]))
            assert [replay[key][row] for key in ("reward", "terminated", "truncated")] == expected
            assert replay["next"][row].tolist() == obs["inner"]["count"].tolist()
            if any(expected[1:]):
                obs, _ = env.reset()
    assert {row["length"] for row in run.episodes} == {2, 3, 4, 5}
    assert all(row["info/score"] == row["length"] for row in run.episodes)


def test_a_next_step_reset_reaches_no_normaliser_and_delays_no_update():
    run = train(vectorised(Counter, AutoresetMode.NEXT_STEP))
    weights = CheckpointManager(run.path).get("latest")[0].roles["agent"].state.weights
    assert weights["acting.observations.seen"] == 512
    assert [row["learn/updates"] for row in run.metrics] == [1, 2, 3, 4]


def test_next_step_envs_that_all_end_together_still_step():
    run = train_replay(vectorised(lambda: Corridor(3), AutoresetMode.NEXT_STEP))
    assert (run.summary["env_steps"], run.summary["mean_return"]) == (512, 3)


def test_a_native_vector_env_trains():
    run = train_replay({"id": "gymnasium:make_vec", "kwargs": {"id": "CartPole-v1"}})
    assert all(row["return"] == row["length"] >= 8 for row in run.episodes)
    assert len(run.episodes) > 10


def test_a_fixed_width_sets_the_default_and_must_divide_the_envs():
    def make():
        return SyncVectorEnv([Counter] * 3)

    run = train_replay(make, rollout={"envs": "auto", "groups": "auto"}, stop={"steps": 48})
    assert {row["env"] for row in run.episodes} == {0, 1, 2}
    with pytest.raises(podrace.InputError, match="multiple of the 3 envs"):
        train(make)


@pytest.mark.parametrize("layout", [{}, pytest.param(CENTRAL, marks=pytest.mark.long)])
def test_envpool_gives_what_a_pool_of_one_gives_for_each_envs_seed(layout):
    replay = replays(train_replay("envpool:CartPole-v1", layout=layout))["agent"]

    assert len(replay["reward"]) == 512
    assert replay["terminated"].sum() > 10
    for index, seed in enumerate(RandomStreams(0).seeds("env", range(8))):
        pool = envpool.make_gymnasium("CartPole-v1", num_envs=1, seed=[seed])
        obs = pool.reset()[0]
        for row in np.flatnonzero(replay["env"] == index):
            assert replay["obs"][row].tolist() == obs[0].tolist()
            obs, _, terminated, _, _ = pool.step(replay["action"][row].astype(np.int32))
            assert replay["next"][row].tolist() == obs[0].tolist()
            assert replay["terminated"][row] == terminated[0]
            if terminated[0]:
                obs = pool.step(np.zeros(1, np.int32))[0]  # Its own next-step reset.


def masked(source, mode):
    def make():
        return Masked(source)

    return make if mode is None else vectorised(make, mode)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize("source", ["info", "observation", "method"])
def test_masks_from_every_source_are_reported(source, mode):
    steps = play(masked(source, mode), 30, num_envs=4)

    # The env raises on an illegal action, and always allows exactly two.
    assert len(steps) == 31
    assert all((agents.obs[MASK].sum(axis=1) == 2).all() for agents in all_deciding(steps))


@pytest.mark.parametrize(
    ("source", "mode"),
    [
        pytest.param(
            source, mode, marks=() if source == "info" and mode is None else pytest.mark.long
        )
        for source in ("info", "observation", "method")
        for mode in (None, *AutoresetMode)
    ],
)
def test_the_policy_obeys_the_masks(source, mode):
    run = train_replay(masked(source, mode))

    # The env raises on an illegal action, and each decision was between two choices.
    np.testing.assert_allclose(replays(run)["agent"]["log_prob"], np.log(0.5), atol=0.01)


def test_a_live_agent_with_no_legal_action_is_named():
    def make():
        return Bandit(
            spaces.Discrete(50),
            spaces.Discrete(2),
            lambda obs, action: 0,
            lambda obs: [obs > 0] * 2,
        )

    with pytest.raises(podrace.EnvError, match=r"of env \d: the action mask allows no action"):
        train_replay(make)


def test_a_mask_that_reset_omits_is_not_silently_ignored():
    class Late(Corridor):
        def step(self, action):
            return *super().step(action)[:4], {"action_mask": [1, 0]}

    with pytest.raises(podrace.EnvError, match="Return it from reset too"):
        train(Late)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: Bandit(spaces.Dict(note=spaces.Text(5)), box(1), None),
            "is only text",
        ),
        (lambda: Bandit(spaces.Dict(), box(1), None), "is empty"),
        (lambda: None, "returned None. It must return a gymnasium.Env"),
    ],
)
def test_an_unusable_env_is_refused(make, message):
    with pytest.raises(podrace.InputError, match=message):
        train(make)


def test_wrappers_arguments_and_an_episode_limit_apply_in_workers(tmp_path):
    (tmp_path / "my wrappers.py").write_text(
        "import gymnasium\n"
        "def scale(env, by): return gymnasium.wrappers.TransformReward(env, lambda r: r * by)\n"
    )
    wrappers = [
        {"id": "my wrappers.py:scale", "kwargs": {"by": 10}},
        {"id": "ClipReward", "kwargs": {"max_reward": 15}},
    ]
    env = env_with("Corridor", length=99, pay=2) | {"wrappers": wrappers, "max_episode_steps": 4}
    summary = train_replay(env, layout=CENTRAL | {"workers": 1}).summary
    assert (summary["mean_length"], summary["mean_return"]) == (4, 60)
