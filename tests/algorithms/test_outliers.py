"""Wild values stay out of the running statistics, and lasting ones do not."""

import gymnasium as gym
import numpy as np
import pytest

import podrace
from podrace.algorithms.outliers import Tolerance, UsualRange, screen, screen_rewards
from podrace.runs.loading import open_checkpoint
from tests.support import long, train
from tests.support.jax_tasks import signs

AGENTS = 16


def run_screen(batches):
    usual, results = UsualRange.empty(batches[0].shape[1]), []
    for batch in batches:
        clipped, is_outlier, usual = screen(batch, usual, Tolerance.of_observations(AGENTS))
        results.append((clipped, np.zeros(batch.shape, bool) if is_outlier is None else is_outlier))
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


@pytest.mark.parametrize("rows", [64, 100, 2048])
@pytest.mark.parametrize("first_wild_batch", [0, 3])
def test_exactly_the_planted_values_are_found_and_clipped(rows, first_wild_batch):
    rng = np.random.default_rng(rows)
    values = rng.normal(5, 0.1, (6 * rows, 3)).astype(np.float32)
    planted = np.zeros(values.shape, bool)
    planted[first_wild_batch * rows + rng.choice(rows, AGENTS, replace=False), 1] = True
    wild = np.where(planted, rng.choice([9999, -3e38, 1e12], values.shape), values)

    with np.errstate(over="ignore"):
        clipped, found = run_screen(np.split(wild.astype(np.float32), 6))

    assert (found == planted).all()
    assert (clipped[~planted] == values[~planted]).all()
    assert clipped[:, 1].std() < 0.2


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.lognormal(0, 2, n),
        lambda rng, n: rng.standard_t(3, n),
        lambda rng, n: 5000.0 * (rng.random(n) < 1e-3),
        lambda rng, n: np.where(np.arange(n) == 30_000, 96, 0.5 * (rng.random(n) < 0.01)),
        lambda rng, n: np.exp(np.linspace(-5, 30, n)),
        lambda rng, n: np.where(rng.random(n) < 1e-3, 1.0, rng.normal(0, 1e-9, n)),
    ],
    ids=[
        "lognormal",
        "heavy tails",
        "rare flag",
        "contact force",
        "growing",
        "at rest until it is touched",
    ],
)
def test_honest_features_have_no_outliers(draw):
    values = draw(np.random.default_rng(0), 40_960).astype(np.float32)[:, None]
    assert not run_screen(np.split(values, 20))[1].any()


@pytest.mark.parametrize("rows", [16, 2048])
def test_a_lasting_change_of_scale_is_followed_within_a_hundred_rows(rows):
    values = np.random.default_rng(0).uniform(0.5, 1, (8192, 1)).astype(np.float32)
    values[4096:] *= 1000
    clipped, found = run_screen(np.split(values, 8192 // rows))
    assert found.sum() < 100
    assert (clipped[4200:] == values[4200:]).all()


def test_a_large_reward_joins_the_scale_once_it_has_come_more_often_than_there_are_agents():
    usual, flagged = UsualRange.empty(1), []
    reward, terminated = np.ones(512), np.zeros(512, bool)
    reward[7] = 9999
    for _ in range(30):
        screened = screen_rewards(reward, terminated, usual, Tolerance.of_rewards(AGENTS))
        usual = screened.usual
        flagged.append(screened.is_outlier is not None)
        assert screened.values[7] == (1 if flagged[-1] else 9999)
    assert flagged == [True] * 20 + [False] * 10


class Glitch(gym.Wrapper):
    """CartPole with one wild reading, or reward, in step 20 of each env."""

    def __init__(self, obs=0.0, reward=0.0, unit=1.0, base=0.0):
        super().__init__(gym.make("CartPole-v1"))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)
        self.wild_obs, self.wild_reward, self.unit, self.base = obs, reward, unit, base
        self.steps = 0

    def convert(self, obs):
        return obs.astype(float) * self.unit + self.base

    def reset(self, **kwargs):
        obs, info = self.env.reset(**kwargs)
        return self.convert(obs), info

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.steps += 1
        if self.steps == 20:
            obs[2] = self.wild_obs or obs[2]
            reward = self.wild_reward or reward
        return self.convert(obs), reward, terminated, truncated, info


def glitch(**kwargs):
    return {"id": Glitch, "kwargs": kwargs}


def weights(run):
    return open_checkpoint(run.path, "latest")[0].roles["agent"].state.weights


def messages(run):
    return {alarm["kind"]: alarm["message"] for alarm in run.summary["alarms"]}


DQN = {"algorithm": {"name": "dqn", "warmup": 256}, "network": {"hidden": [16]}}


@pytest.mark.parametrize("changes", [{}, long(DQN)], ids=["ppo", "dqn"])
def test_a_run_names_wild_values_and_keeps_them_out_of_its_statistics(changes):
    run = train(glitch(obs=9999, reward=1e6), **changes)

    saved = weights(run)
    assert saved["acting.observations.variance"][2] < 0.1**2 * 4
    assert (saved["return_scale"] if changes else saved["valuing.returns"][1]) < 50
    found = messages(run)
    assert "In step 20 of env 0, observation[2] was 9999," in found["outlying_observation"]
    assert "In step 20 of env 0, the reward was 1e+06," in found["outlying_reward"]


@pytest.mark.long
@pytest.mark.parametrize("algorithm", [{}, DQN["algorithm"]], ids=["ppo", "dqn"])
@pytest.mark.parametrize("devices", ["cpu", "a01_l01"])
def test_a_wild_reward_on_the_device_is_named_and_left_out_of_the_scale(algorithm, devices):
    env = signs(base=1.0, poison=(20, 1e6))
    run = train(env, algorithm=algorithm, layout={"devices": devices})
    saved = weights(run)
    assert run.summary["layout"]["on_device"]
    assert (saved["return_scale"] if algorithm else saved["valuing.returns"][1]) < 100
    assert "In step 20 of env 0, the reward was 1e+06," in messages(run)["outlying_reward"]


@pytest.mark.parametrize("units", [{"unit": 1e-7}, {"base": 1.7e9}], ids=["tiny", "timestamp"])
def test_the_units_of_observations_do_not_change_what_is_learned(units):
    plain, other = podrace.load(train(glitch()).path), podrace.load(train(glitch(**units)).path)
    obs = np.random.default_rng(0).normal(0, 0.1, (32, 4))
    expected = plain.probabilities(obs)
    assert np.ptp(expected[:, 0]) > 0.03
    np.testing.assert_allclose(
        other.probabilities(Glitch(**units).convert(obs)), expected, atol=0.002
    )


@pytest.mark.long
@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
@pytest.mark.parametrize("wild", [{"obs": 9999}, {"reward": 9999}])
def test_cartpole_is_learned_despite_a_glitch(algorithm, wild):
    steps = {"ppo": 40_000, "dqn": 20_000}[algorithm]
    options = {"stop": {"steps": steps}, "layout": {"workers": 0}, "quiet": True}
    run = podrace.train(glitch(**wild), algorithm=algorithm, **options)
    assert podrace.evaluate(run, env=glitch()).mean_return > 150


class Lottery(gym.Env):
    """One action always pays 1. The other pays 3,000 in one step of 200, which is worth 15."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, prize):
        self.prize = prize

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward = self.prize * (self.np_random.random() < 1 / 200) if action else 1.0
        return np.zeros(1, np.float32), reward, True, False, {}


@pytest.mark.long
@pytest.mark.parametrize(("prize", "best"), [(3000.0, 1), (30.0, 0)])
def test_a_rare_large_reward_still_counts(prize, best):
    env = {"id": Lottery, "kwargs": {"prize": prize}}
    run = podrace.train(env, stop={"steps": 60_000}, layout={"workers": 0}, quiet=True)
    assert podrace.load(run.path).act(np.zeros(1)) == best
