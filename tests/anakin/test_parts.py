"""The pure functions of a round on the device, against plain Python."""

from collections import Counter

import gymnasium as gym
import jax
import numpy as np
import pytest
from scipy import stats

from podrace.algorithms.batching import Minibatches
from podrace.anakin import checks, episodes
from podrace.anakin.noise import DeviceNoise
from podrace.anakin.policy_gradient import shuffle
from podrace.anakin.replay_buffer import DeviceReplay
from podrace.config.traits import Traits
from podrace.core.errors import PodraceError
from podrace.core.spaces import MASK
from podrace.envs.gym_conversion import convert_spaces
from podrace.nets.device_mesh import DeviceMesh
from podrace.rollout.jax_rollout import Steps, raise_if_bad

KEY = jax.random.key(0)


def make_steps(reward, terminated, truncated, **others):
    blank = dict.fromkeys(Steps._fields, np.zeros((*reward.shape, 1), np.float32))
    given = {"reward": reward, "terminated": terminated, "truncated": truncated}
    return Steps(**blank | {"obs": {}, "next_obs": {}, "info": {}} | given | others)


@pytest.mark.parametrize("chance", [0.0, 0.2, 1.0])
def test_the_host_gets_every_episode_that_ended(chance):
    rng = np.random.default_rng(0)
    reward = rng.normal(size=(60, 7)).astype(np.float32)
    done = rng.random((60, 7)) < chance
    expected, totals, lengths = [], np.zeros(7), np.zeros(7)
    for time, env in np.ndindex(60, 7):
        totals[env] += reward[time, env]
        lengths[env] += 1
        if done[time, env]:
            expected.append([env, time + 1, totals[env], lengths[env], reward[time, env]])
            totals[env] = lengths[env] = 0

    running, found = episodes.RunningEpisodes.begin(7), []
    for first in (0, 30):
        rows = slice(first, first + 30)
        steps = make_steps(reward[rows], done[rows], done[rows], info={"last": reward[rows]})
        running, endings = jax.jit(episodes.track)(running, steps)
        ended = episodes.fetch(jax.jit(episodes.pack)(endings), int(done[rows].sum()), 7, first)
        found += zip(
            ended.env, ended.tick, ended.total_reward, ended.length, ended.info["last"], strict=True
        )

    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_long_episode_loses_no_reward_to_rounding():
    done = np.arange(30_000)[:, None] == 29_999
    steps = make_steps(np.full(done.shape, 0.1, np.float32), done, done)
    _, endings = jax.jit(episodes.track)(episodes.RunningEpisodes.begin(1), steps)
    assert float(endings.total_reward[-1, 0]) == pytest.approx(3000, rel=1e-6)


def test_each_epoch_uses_every_row_once_in_a_new_order():
    plan = Minibatches.plan(size=12 * 500, minibatch_size=500, window=1, devices=1)
    indices = np.asarray(jax.jit(shuffle, static_argnums=(0, 1))(plan, 2, KEY)).reshape(2, 12, 500)

    assert (np.sort(indices, axis=1) == np.arange(12)[:, None]).all()
    assert stats.chisquare(np.bincount(indices[:, 0].ravel())).pvalue > 0.01
    assert np.mean(indices[0] == indices[1]) < 0.12
    assert np.mean(np.diff(indices, axis=1) % 12 == 1) < 0.3


class TestReplay:
    """Each observation is a number that is used once, and its step's reward is that number."""

    @staticmethod
    def filled(rounds, ring_rows):
        rng = np.random.default_rng(1)
        replay = DeviceReplay.empty({"x": np.zeros(1, np.float32)}, 1, envs=3, ring_rows=ring_rows)
        history = {}
        for number in range(rounds):
            ticks = 4 * number + np.arange(4)[:, None]
            obs = np.float32(1000 * np.arange(1, 4) + ticks)
            terminated, truncated = rng.random((2, 4, 3)) < [0.05, 0.2, 0.3]
            following = np.where(terminated | truncated, obs + 0.5, obs + 1)
            steps = make_steps(
                obs, terminated, truncated, obs={"x": obs}, next_obs={"x": following}
            )
            replay = jax.jit(DeviceReplay.add)(replay, steps)
            history |= dict(
                zip(obs.flat, zip(following.flat, terminated.flat, strict=True), strict=True)
            )
        return replay, history

    @pytest.mark.parametrize("rounds", [2, 20])
    def test_a_path_follows_real_steps_and_each_start_is_as_likely(self, rounds):
        replay, history = self.filled(rounds, ring_rows=24)

        paths = jax.jit(DeviceReplay.draw_paths, static_argnums=(2, 3))(replay, KEY, 6000, 3)
        windows, real = jax.device_get((jax.jit(DeviceReplay.windows)(replay, paths), paths.real))
        obs = np.asarray(replay.obs["x"])[paths.rows]

        for path, step in zip(*np.nonzero(real), strict=True):
            assert history[obs[path, step]] == (obs[path, step + 1], windows.terminated[path, step])
            assert windows.reward[path, step] == obs[path, step]
        starts = Counter(obs[real[:, 0], 0].tolist())
        assert real[:, 0].mean() > 0.95
        assert stats.chisquare(list(starts.values())).pvalue > 0.001
        newest = 4 * rounds - 1
        assert {x for x in history if x % 1000 > newest - 11} <= starts.keys()
        assert min(x % 1000 for x in starts) > newest - 24


def test_the_noise_has_the_hosts_distribution_and_is_held():
    spec, _ = convert_spaces(
        gym.spaces.Discrete(2),
        gym.spaces.Tuple([gym.spaces.Discrete(2), gym.spaces.Box(-1, 1, (1,))]),
    )
    noise = DeviceNoise(spec, Traits(held_noise_steps=4, held_noise_share=0.5), length=6)

    @jax.jit
    def two_rounds(seeds):
        state, *first = noise.draw(noise.begin(seeds))
        return first, noise.draw(state)[1:]

    total, parts = jax.tree.map(
        lambda *rounds: np.concatenate(rounds), *map(tuple, two_rounds(np.arange(2000)))
    )

    assert stats.kstest(total[7, :, 0], "gumbel_r").pvalue > 0.01
    assert stats.kstest(total[7, :, 2], "norm").pvalue > 0.01
    assert abs(np.corrcoef(total[0, :, 0], total[0, :, 2])[0, 1]) < 0.06
    kept = (np.diff(parts.held[..., 0], axis=0) == 0).mean(axis=1)
    assert kept[0] == pytest.approx(1 - 1 / (1 + 1 / 4 + 1 / 9 + 1 / 16), abs=0.03)
    assert kept[5] == pytest.approx(kept[4], abs=0.05)


@pytest.mark.parametrize(
    ("field", "name", "value", "message"),
    [
        ("obs", "['x']", np.inf, r"observation\['x'\]\[0\] is inf"),
        ("next_obs", "['n']", 3, "outside its space"),
        ("obs", MASK, False, "allows no action"),
        ("next_obs", MASK, False, None),
    ],
)
def test_the_device_finds_the_bad_data_that_the_host_would(field, name, value, message):
    observation = gym.spaces.Dict(x=gym.spaces.Box(-1, 1, (2,)), n=gym.spaces.Discrete(3))
    spec, _ = convert_spaces(observation, gym.spaces.Discrete(2), info_has_mask=True)

    def blank():
        return {key: rows.reshape(3, 4, *rows.shape[1:]) for key, rows in spec.empty(12).items()}

    never = np.zeros((3, 4), bool)
    steps = make_steps(np.zeros((3, 4), np.float32), never, never, obs=blank(), next_obs=blank())
    getattr(steps, field)[name][1:, 2] = value

    summary, suspect = jax.jit(
        lambda steps: checks.summarise(spec, steps, DeviceMesh(jax.devices()[:1]))
    )(steps)

    assert summary.first_bad_step == (1 * 4 + 2 if message else checks.NO_STEP)
    if message:
        with pytest.raises(PodraceError, match=message):
            raise_if_bad(spec, jax.device_get(suspect), [0], [0])
