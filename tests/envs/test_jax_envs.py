"""podrace's JAX envs, and the adapter for gymnax's API."""

from types import SimpleNamespace
from typing import NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import podrace
from podrace.core.teammates import SELF
from podrace.envs.jax_envs.breakout import Breakout, BreakoutState
from podrace.envs.jax_envs.classic import CartPole, ClassicState, Pendulum
from tests.envs.helpers import all_deciding, play
from tests.support import train
from tests.support.replay import Replay, replays, train_replay

KEY = jax.random.key(0)
SHORT_CARTPOLE = {"id": "jax:CartPole-v1", "max_episode_steps": 21}


@pytest.mark.parametrize(
    ("name", "ours"),
    [("CartPole-v1", CartPole()), pytest.param("Pendulum-v1", Pendulum(), marks=pytest.mark.long)],
)
def test_the_classics_match_gymnasium_step_for_step(name, ours):
    theirs = gym.make(name)
    params = ours.default_params
    endings = set()
    step = jax.jit(lambda state, action: ours.step(KEY, state, action, params))
    assert ours.observation_space(params) == theirs.observation_space
    assert ours.action_space(params) == theirs.action_space
    theirs.action_space.seed(0)
    for episode in range(8):
        (obs, _) = theirs.reset(seed=episode)
        time = 0
        done = False
        while not done:
            action = theirs.action_space.sample()
            if name == "CartPole-v1" and episode % 2:  # Balance it, to reach the time limit.
                action = int(obs @ [0.1, 0.5, 10, 2] > 0)
            # Chaos would magnify rounding, so each step starts from Gymnasium's state.
            *_, reward, terminated, truncated, info = jax.device_get(
                step(ClassicState(np.float32(theirs.unwrapped.state), time), action)
            )
            obs, *expected, _ = theirs.step(action)
            np.testing.assert_allclose(info["final_observation"], obs, atol=2e-5)
            assert [reward, terminated, truncated] == pytest.approx(expected, abs=1e-4)
            time = time + 1
            done = any(expected[1:])
        endings.add(tuple(expected[1:]))
    assert endings == {(False, True), (name == "CartPole-v1", name != "CartPole-v1")}

    starts = np.asarray(
        jax.jit(jax.vmap(lambda seed: ours.reset(jax.random.key(seed), params)[0]))(np.arange(2000))
    )
    expected = np.array([theirs.reset()[0] for _ in range(2000)])
    for quantile in (0, 0.25, 0.75, 1):
        error = np.quantile(starts, quantile, axis=0) - np.quantile(expected, quantile, axis=0)
        assert np.abs(error).max() < 0.1 * np.abs(expected).max()


def breakout_state(ball, direction, in_wall=False):
    bricks = np.zeros((10, 10), bool)
    bricks[1:4] = True
    return BreakoutState(
        ball=np.array(ball),
        direction=np.array(direction),
        trail=np.array(ball),
        paddle=4,
        bricks=bricks,
        in_wall=in_wall,
        time=0,
    )


@jax.jit
def step_breakout(state, action):
    state, reward, terminated = Breakout().transition(state, action, None)
    return state, reward, terminated, Breakout().observe(state)


def test_breakout_starts_with_three_rows_of_bricks():
    state = jax.jit(Breakout().initial_state)(KEY, None)
    assert np.array_equal(state.bricks, breakout_state([0, 0], [1, 1]).bricks)


@pytest.mark.parametrize(
    ("before", "action", "ball", "direction", "reward", "terminated"),
    [
        (breakout_state([5, 5], [1, 1]), 0, [6, 6], [1, 1], 0, False),
        (breakout_state([5, 9], [1, 1]), 0, [6, 9], [1, -1], 0, False),
        (breakout_state([0, 3], [-1, -1]), 0, [0, 2], [1, -1], 0, False),
        (breakout_state([4, 5], [-1, 1]), 0, [4, 6], [1, 1], 1, False),
        (breakout_state([4, 5], [-1, 1], in_wall=True), 0, [3, 6], [-1, 1], 0, False),
        (breakout_state([8, 4], [1, 1]), 0, [8, 5], [-1, 1], 0, False),
        (breakout_state([8, 4], [1, 1]), 2, [8, 5], [-1, -1], 0, False),
        (breakout_state([8, 4], [1, 1]), 1, [9, 5], [1, 1], 0, True),
    ],
)
def test_breakouts_rules(before, action, ball, direction, reward, terminated):
    after, paid, ended, obs = jax.device_get(step_breakout(before, action))

    assert after.ball.tolist() == ball
    assert after.direction.tolist() == direction
    assert (paid, ended) == (reward, terminated)
    assert obs.sum(axis=(0, 1)).tolist() == [1, 1, 1, 30 - reward]


@pytest.mark.parametrize(
    ("name", "workers"),
    [
        ("CartPole-v1", 0),
        pytest.param("CartPole-v1", 1, marks=pytest.mark.long),
        pytest.param("Pendulum-v1", 1, marks=pytest.mark.long),
    ],
)
def test_a_compiled_rollout_gives_the_same_rounds_as_stepping_the_env(name, workers):
    env = SHORT_CARTPOLE | {"id": f"jax:{name}"}
    compiled = train_replay(env, rollout={"lag": 1}, layout={"workers": "auto"})
    hosted = train_replay(
        env, rollout={"lag": 1}, layout={"workers": workers, "inference": "central"}
    )

    assert hosted.summary["layout"]["placement"] != "compiled"
    assert compiled.summary["layout"]["placement"] == "compiled"
    ours = replays(compiled)["agent"]
    theirs = replays(hosted)["agent"]
    assert ours["truncated"].any()
    for column in theirs:
        np.testing.assert_allclose(ours[column], theirs[column], atol=1e-3, err_msg=column)
    for episode, expected in zip(compiled.episodes, hosted.episodes, strict=True):
        close_return = pytest.approx(episode["return"], rel=1e-4)
        assert episode | {"seconds": expected["seconds"], "return": close_return} == expected


def test_a_learner_that_asks_for_teammates_gets_none(monkeypatch):
    seen = []
    monkeypatch.setattr(Replay.Settings, "TEAM", "pooled")
    monkeypatch.setattr(Replay, "learn", lambda self, rows, clock: seen.append(rows) or {})

    run = train_replay(SHORT_CARTPOLE, layout={"workers": "auto"})

    assert run.summary["layout"]["placement"] == "compiled"
    for obs in (seen[0].obs, seen[0].next_obs()):
        assert obs[SELF].tolist() == [True] * len(seen[0])


class State(NamedTuple):
    time: int


class OldStyle:
    """As gymnax was before 1.1: its own spaces, and a `done` that includes the time limit."""

    default_params = SimpleNamespace(max_steps_in_episode=5)

    def __init__(self, poison=False):
        self.poison = poison

    def observation_space(self, params):
        return SimpleNamespace(
            spaces={"time": SimpleNamespace(low=0, high=9, shape=(1,), dtype=jnp.float32)}
        )

    def action_space(self, params):
        return SimpleNamespace(n=2)

    def reset_env(self, key, params):
        return {"time": jnp.zeros(1)}, State(0)

    reset = reset_env

    def step_env(self, key, state, action, params):
        time = state.time + 1
        reward = jnp.where(self.poison & (time == 4), jnp.nan, 1.0)
        done = (time >= params.max_steps_in_episode) | (
            (time == 2) & (action == 1) & (not self.poison)
        )
        return {"time": jnp.full(1, time)}, State(time), reward, done, {"is_success": time == 5}

    def step(self, key, state, action, params):
        return self.step_env(key, state, action, params)


def test_the_older_convention_keeps_its_last_observation_and_its_time_limit():
    run = train_replay(OldStyle, layout={"workers": "auto"})

    replay = replays(run)["agent"]
    assert run.summary["layout"]["placement"] == "compiled"
    assert (replay["next"] == replay["obs"] + 1).all()
    assert set(replay["next"][replay["terminated"], 0]) == {2}
    assert set(replay["next"][replay["truncated"], 0]) == {5}
    assert all(row["info/is_success"] == (row["length"] == 5) for row in run.episodes)


def test_check_and_evaluate_step_a_jax_env():
    assert podrace.check(OldStyle, steps=20, layout={"workers": 0}).episodes > 0
    assert set(podrace.evaluate(train_replay(OldStyle), episodes=4).lengths) <= {2, 5}


class Negated:
    def __init__(self, env):
        self._env = env

    def __getattr__(self, name):
        return getattr(self._env, name)

    def step(self, *args):
        obs, state, reward, *rest = self._env.step(*args)
        return obs, state, -reward, *rest


class NewStyle(OldStyle):
    """As in gymnax 1.1, `step` returns six values and the final observation."""

    def step(self, key, state, action, params):
        obs, state, reward, done, _ = self.step_env(key, state, action, params)
        return obs, state, reward, done, False, {"final_observation": obs}


@pytest.mark.parametrize(
    ("env", "alarms"),
    [
        (OldStyle, ["hidden_time_limit"]),
        (NewStyle, []),
        pytest.param("jax:CartPole-v1", [], marks=pytest.mark.long),
    ],
)
def test_a_wrappers_step_is_never_bypassed(env, alarms):
    run = train_replay({"id": env, "wrappers": [Negated]})
    assert set(replays(run)["agent"]["reward"]) == {-1}
    assert [alarm["kind"] for alarm in run.summary["alarms"]] == alarms


def test_a_state_that_starts_as_an_integer_keeps_its_fractions():
    class Creeps(OldStyle):
        def step_env(self, key, state, action, params):
            return {"time": jnp.full(1, state.time)}, State(state.time + 0.25), 0, False, {}

    _, *stepped = all_deciding(play(Creeps, 3))
    assert [agents.obs["['time']"].item() for agents in stepped] == [0, 0.25, 0.5]


def test_a_nan_inside_the_compiled_rollout_is_located():
    with pytest.raises(podrace.NonFiniteError, match="step 4 of env 0: the reward is nan"):
        train_replay(lambda: OldStyle(poison=True))


def test_a_misspelt_name_or_parameter_gets_a_suggestion():
    with pytest.raises(podrace.InputError, match="Did you mean 'Pendulum-v1'"):
        train("jax:Pendulm-v1")
    with pytest.raises(podrace.InputError, match="Did you mean 'gravity'"):
        train({"id": "jax:Pendulum-v1", "kwargs": {"gravty": 1}})


@pytest.mark.long
def test_check_and_evaluate_step_the_built_in_envs():
    assert podrace.check("jax:Breakout-MinAtar", steps=100, layout={"workers": 0}).ok
    run = train(
        {"id": "jax:Pendulum-v1", "kwargs": {"max_steps_in_episode": 7}}, eval={"every_steps": 512}
    )
    assert podrace.evaluate(run.path).mean_length == run.summary["evaluation"]["mean_length"] == 7
