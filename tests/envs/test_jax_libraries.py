"""Brax, MuJoCo Playground and Pgx. The first two are large, so only the long tests need them."""

from contextlib import closing
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import podrace
from podrace.core.spaces import MASK
from podrace.core.steps import SOLE_ROLE
from podrace.envs.env_types import is_brax_env
from tests.envs.helpers import all_deciding, all_ended, open_env, play
from tests.support import long, train
from tests.support.plans import plan_of
from tests.support.replay import replays, train_replay


class State(NamedTuple):
    obs: Any
    reward: Any
    done: Any
    metrics: dict
    info: dict


class Counts:
    """In Brax's convention. It counts up from a random start, and is done at 12."""

    observation_size, action_size = {"state": (1,), "privileged_state": (1,)}, 1

    def reset(self, rng):
        return self._state(10 * jax.random.uniform(rng, (1,)))

    def step(self, state, action):
        return self._state(state.obs["state"] + 1)

    def _state(self, x):
        return State(
            {"state": x, "privileged_state": -x},
            1.0,
            jnp.float32(x[0] >= 12),
            {"is_success": x[0] >= 12},
            {},
        )


class EpisodeWrapper(Counts):
    def __init__(self, env):
        self.env, self.episode_length, self.action_repeat = env, 8, 2


class AutoResetWrapper(EpisodeWrapper):
    pass


class Logged(EpisodeWrapper):
    pass


def test_an_env_in_braxs_convention_keeps_its_last_observations_and_starts_anew():
    run = train_replay(
        lambda: AutoResetWrapper(EpisodeWrapper(Counts())), network={"critic_only": []}
    )

    replay = replays(run)["agent"]
    size, next_size = np.abs(replay["obs"][:, 0]), np.abs(replay["next"][:, 0])
    np.testing.assert_allclose(next_size, size + 2, rtol=1e-5)
    assert size.min() > 0
    assert set(replay["reward"]) == {2}
    assert (replay["terminated"] == (next_size >= 12)).all()
    assert replay["truncated"].any()
    assert all(row["info/is_success"] or row["length"] == 4 for row in run.episodes)
    starts = size[1:][(replay["terminated"] | replay["truncated"])[:-1]]
    assert len(set(np.round(starts % 1, 4))) > 3 * 8


def test_privileged_observations_go_to_the_critic_alone():
    assert plan_of(Counts).config.network.critic_only == ("privileged_state",)
    assert plan_of(Counts, network={"critic_only": []}).config.network.critic_only == ()


def test_a_game_that_has_braxs_names_is_still_a_game():
    sized = type("Sized", (), {"observation_size": 1, "action_size": 1, "reset": 0, "step": 0})
    assert is_brax_env(sized())
    env = sized()
    env.observation_spaces = env.action_spaces = {"agent": spaces.Discrete(2)}
    assert not is_brax_env(env)


def test_an_automatic_reset_below_another_wrapper_is_refused():
    with pytest.raises(podrace.InputError, match="leave out AutoResetWrapper"):
        plan_of(lambda: Logged(AutoResetWrapper(Counts())))


@pytest.fixture
def broadcasting(monkeypatch):
    """The other tests forbid the implicit broadcasts that these libraries use."""
    before = jax.config.jax_numpy_rank_promotion
    monkeypatch.setenv("JAX_NUMPY_RANK_PROMOTION", "allow")
    jax.config.update("jax_numpy_rank_promotion", "allow")
    yield
    jax.config.update("jax_numpy_rank_promotion", before)


def check_against_the_raw_env(target, raw, limit):
    """Replay the actions of two episodes in the library's env, which has no time limit or reset."""
    instances = []
    with closing(open_env(target, instances=instances)) as env:
        env.reset([0])
        (name,) = (leaf.name for leaf in env.roles[SOLE_ROLE].action)
        step_raw = jax.jit(raw.step)
        for _ in range(2):
            state = jax.tree.map(lambda x: x[0], instances[0]._states[1].inner)
            for _ in range(limit):
                action = np.full((1, raw.action_size), 0.01, np.float32)
                ended, deciding = env.step({SOLE_ROLE: {name: action}}).reports[SOLE_ROLE]
                state = step_raw(state, action[0])
            assert ended.terminated.tolist() == [False]
            np.testing.assert_allclose(ended.obs[""][0], state.obs, atol=1e-4)
            np.testing.assert_allclose(ended.reward, state.reward, atol=1e-4)
            assert not np.allclose(deciding.obs[""], ended.obs[""], atol=1e-4)


@pytest.mark.long
def test_brax_is_truncated_with_its_real_last_observation_and_learns(broadcasting):
    envs = pytest.importorskip("brax.envs")
    target = {
        "id": "brax:inverted_pendulum",
        "kwargs": {"backend": "positional", "episode_length": 4},
    }
    check_against_the_raw_env(
        target, envs.get_environment("inverted_pendulum", backend="positional"), 4
    )

    target["kwargs"]["episode_length"] = 100
    run = podrace.train(target, stop={"mean_return": 95, "steps": 200_000}, quiet=True)
    assert run.summary["layout"]["on_device"]
    assert run.metrics[0]["mean_return"] < 40
    assert run.summary["reached_target"]
    with pytest.raises(podrace.InputError, match="Did you mean 'hopper'"):
        train("brax:hoper")


@pytest.mark.long
def test_playground_is_truncated_with_its_real_last_observation_and_keeps_privileges(broadcasting):
    registry = pytest.importorskip("mujoco_playground").registry
    from mujoco_playground import wrapper

    raw = registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
    target = {"id": "playground:CartpoleBalance", "kwargs": {"episode_length": 4}}
    check_against_the_raw_env(target, raw, 4)

    class Privileged(wrapper.Wrapper):
        """Playground's own envs with such observations need models from the internet."""

        def reset(self, rng):
            return self._split(self.env.reset(rng))

        def step(self, state, action):
            return self._split(self.env.step(state, action))

        def _split(self, state):
            return state.replace(obs={"state": state.obs[:3], "privileged_state": state.obs})

    run = train(lambda: wrapper.wrap_for_brax_training(Privileged(raw), episode_length=10))
    assert run.summary["layout"]["on_device"]
    assert {row["length"] for row in run.episodes} == {10}
    assert podrace.load(run.path).act({"state": np.zeros(3)}).shape == (1,)
    with pytest.raises(podrace.InputError, match="Did you mean 'episode_length'"):
        train({"id": "playground:CartpoleBalance", "kwargs": {"episode_lenght": 4}})


def has_line(marks):
    return (
        marks.all(axis=0).any()
        or marks.all(axis=1).any()
        or marks.trace() == 3
        or marks[::-1].trace() == 3
    )


def test_pgxs_players_take_turns_and_the_one_with_a_line_wins():
    env = open_env("pgx:tic_tac_toe", num_envs=6)
    assert env.teams == {"player_0": {"player": 1}, "player_1": {"player": 1}}
    rng = np.random.default_rng(0)
    boards, results = np.full((6, 3, 3), -1), []
    step = env.reset(range(6))
    for _ in range(60):
        agents = step.reports["player"].deciding
        empty = (boards == -1).reshape(6, 9)
        assert (agents.obs[MASK] == empty).all()
        assert (
            agents.obs["['observation']"][..., 0] == (boards == agents.slot[:, None, None])
        ).all()
        moves = (rng.random((6, 9)) + empty).argmax(axis=1)
        boards.reshape(6, 9)[agents.env, moves] = agents.slot
        step = env.step({"player": {"": moves}})
        wins = np.array([[has_line(board == player) for player in (0, 1)] for board in boards])
        over = np.flatnonzero(wins.any(axis=1) | (boards >= 0).all(axis=(1, 2)))
        if len(over):
            expected = (1.0 * wins - wins[:, ::-1])[over]
            assert step.matches.env.tolist() == over.tolist()
            assert step.matches.returns.tolist() == expected.tolist()
            assert step.reports["player"].ended.reward.tolist() == expected.ravel().tolist()
            results += expected[:, 0].tolist()
            boards[over] = -1
        else:
            assert step.matches is None
    assert set(results) == {-1, 0, 1}


@pytest.mark.long
def test_a_pgx_game_that_is_cut_off_shows_the_next_player_the_real_board():
    steps = play({"id": "pgx:tic_tac_toe", "max_episode_steps": 3}, count=3)
    (ended,) = all_ended(steps)
    assert not ended.terminated.any()
    marks = ended.obs["['observation']"].sum(axis=(1, 2, 3))
    assert marks[[all_deciding(steps)[0].slot[0], all_deciding(steps)[1].slot[0]]].tolist() == [
        2,
        3,
    ]


@pytest.mark.parametrize("workers", [0, long(1)])
def test_a_pgx_game_trains_by_self_play(workers):
    run = train("pgx:tic_tac_toe", layout={"workers": workers})
    assert run.summary["league"] is not None
    assert run.summary["roles"]["player"]["transitions"] > 100


@pytest.mark.long
def test_self_play_on_pgx_beats_random_play_and_a_game_for_one_runs_on_the_device():
    run = podrace.train(
        "pgx:tic_tac_toe", rollout={"envs": 64, "length": 32}, stop={"steps": 150_000}, quiet=True
    )
    assert podrace.evaluate(run.path, episodes=200, against="random").mean_return > 0.7
    assert train("pgx:2048").summary["layout"]["on_device"]
