from types import SimpleNamespace
from typing import NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import podrace
from podrace.core.teammates import SELF
from podrace.envs.jax_envs.breakout import Breakout
from podrace.envs.jax_envs.classic import CartPole, Motion, Pendulum
from tests.support import train
from tests.support.replay import Replay, replays, train_replay

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("name", "ours"), [("CartPole-v1", CartPole()), ("Pendulum-v1", Pendulum())]
)
def test_the_classics_match_gymnasium_step_for_step(name, ours):
    theirs, params, endings = gym.make(name), ours.default_params, set()
    step = jax.jit(lambda state, action: ours.step(KEY, state, action, params))
    assert ours.observation_space(params) == theirs.observation_space
    assert ours.action_space(params) == theirs.action_space
    theirs.action_space.seed(0)
    for episode in range(8):
        (obs, _), time, done = theirs.reset(seed=episode), 0, False
        while not done:
            action = theirs.action_space.sample()
            if name == "CartPole-v1" and episode % 2:  # Balance it, to reach the time limit.
                action = int(obs @ [0.1, 0.5, 10, 2] > 0)
            # Chaos would magnify rounding, so each step starts from Gymnasium's state.
            *_, reward, terminated, truncated, info = step(
                Motion(jnp.float32(theirs.unwrapped.state), time), action
            )
            obs, *expected, _ = theirs.step(action)
            np.testing.assert_allclose(info["final_observation"], obs, atol=2e-5)
            assert [reward, terminated, truncated] == pytest.approx(expected, abs=1e-4)
            time, done = time + 1, any(expected[1:])
        endings.add(tuple(expected[1:]))
    assert endings == {(False, True), (name == "CartPole-v1", name != "CartPole-v1")}

    starts = jax.vmap(lambda key: ours.reset(key, params)[0])(jax.random.split(KEY, 2000))
    expected = np.array([theirs.reset()[0] for _ in range(2000)])
    for quantile in (0, 0.25, 0.75, 1):
        found = np.quantile(starts, quantile, axis=0) - np.quantile(expected, quantile, axis=0)
        assert np.abs(found).max() < 0.1 * np.abs(expected).max()


def evaluator(ball, heading, paddle=4, **others):
    start = Breakout().begin(KEY, None)
    return start._replace(ball=jnp.array(ball), heading=jnp.array(heading), paddle=paddle, **others)


@pytest.mark.parametrize(
    ("before", "action", "ball", "heading", "reward", "over"),
    [
        (evaluator([5, 5], [1, 1]), 0, [6, 6], [1, 1], 0, False),
        (evaluator([5, 9], [1, 1]), 0, [6, 9], [1, -1], 0, False),
        (evaluator([0, 3], [-1, -1]), 0, [0, 2], [1, -1], 0, False),
        (evaluator([4, 5], [-1, 1]), 0, [4, 6], [1, 1], 1, False),
        (evaluator([4, 5], [-1, 1], in_wall=jnp.array(True)), 0, [3, 6], [-1, 1], 0, False),
        (evaluator([8, 4], [1, 1]), 0, [8, 5], [-1, 1], 0, False),
        (evaluator([8, 4], [1, 1]), 2, [8, 5], [-1, -1], 0, False),
        (evaluator([8, 4], [1, 1]), 1, [9, 5], [1, 1], 0, True),
    ],
)
def test_breakouts_rules(before, action, ball, heading, reward, over):
    after, paid, ended = Breakout().advance(
        before._replace(in_wall=jnp.array(before.in_wall)), action, None
    )

    assert (after.ball.tolist(), after.heading.tolist(), paid, ended) == (
        ball,
        heading,
        reward,
        over,
    )
    assert Breakout().observe(after).sum(axis=(0, 1)).tolist() == [1, 1, 1, 30 - reward]


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_the_compiled_placement_emits_the_rounds_that_workers_do(name):
    env = {"id": f"jax:{name}", "max_episode_steps": 21}
    compiled = train_replay(env, rollout={"lag": 1}, layout={"workers": "auto"})
    hosted = train_replay(env, rollout={"lag": 1}, layout={"workers": 1, "inference": "central"})

    assert compiled.summary["layout"]["placement"] == "compiled"
    ours, theirs = replays(compiled)["agent"], replays(hosted)["agent"]
    assert ours["truncated"].any()
    for column in theirs:
        np.testing.assert_allclose(ours[column], theirs[column], atol=1e-3, err_msg=column)
    for a, b in zip(compiled.episodes, hosted.episodes, strict=True):
        assert a | {"seconds": b["seconds"], "return": pytest.approx(a["return"], rel=1e-4)} == b


def test_a_learner_that_asks_for_teammates_is_told_of_none(monkeypatch):
    seen = []
    monkeypatch.setattr(Replay.Settings, "TEAM", "pooled")
    monkeypatch.setattr(Replay, "learn", lambda self, rows, clock: seen.append(rows) or {})

    run = train_replay("jax:CartPole-v1", layout={"workers": "auto"})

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


class Negated:
    def __init__(self, env):
        self._env = env

    def __getattr__(self, name):
        return getattr(self._env, name)

    def step(self, *args):
        obs, state, reward, *rest = self._env.step(*args)
        return obs, state, -reward, *rest


@pytest.mark.parametrize(
    ("env", "alarms"), [(OldStyle, ["hidden_time_limit"]), ("jax:CartPole-v1", [])]
)
def test_a_wrappers_step_is_never_bypassed(env, alarms):
    run = train_replay({"id": env, "wrappers": [Negated]})
    assert set(replays(run)["agent"]["reward"]) == {-1}
    assert [alarm["kind"] for alarm in run.summary["alarms"]] == alarms


def test_a_state_that_starts_as_an_integer_keeps_its_fractions():
    class Creeps(OldStyle):
        def step_env(self, key, state, action, params):
            return {"time": jnp.full(1, state.time)}, State(state.time + 0.25), 0, False, {}

    assert replays(train_replay(Creeps))["agent"]["next"][:3, 0].tolist() == [0, 0.25, 0.5]


def test_a_nan_inside_the_scan_is_traced():
    with pytest.raises(podrace.NonFiniteError, match="step 4 of env 0: the reward is nan"):
        train(lambda: OldStyle(poison=True))


def test_names_and_parameters_are_checked_and_check_and_eval_work():
    with pytest.raises(podrace.InputError, match="Did you mean 'Pendulum-v1'"):
        train("jax:Pendulm-v1")
    with pytest.raises(podrace.InputError, match="Did you mean 'gravity'"):
        train({"id": "jax:Pendulum-v1", "kwargs": {"gravty": 1}})
    assert podrace.check("jax:Breakout-MinAtar", steps=100, layout={"workers": 0}).ok
    run = train(
        {"id": "jax:Pendulum-v1", "kwargs": {"max_steps_in_episode": 7}}, eval={"every_steps": 512}
    )
    assert podrace.evaluate(run.path).mean_length == run.summary["evaluation"]["mean_length"] == 7
