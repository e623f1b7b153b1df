"""Replayed n-step sums and hindsight goals, against the episodes that were played."""

from collections import Counter

import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from podrace.algorithms.replay.buffer import ReplayBuffer
from podrace.algorithms.replay.hindsight import Hindsight
from podrace.algorithms.replay.sampler import Sampler
from podrace.algorithms.return_scale import ReturnScale
from podrace.envs.goals import EnvGoals
from podrace.extend.envs import role_spec
from tests.support.learners import make_transitions, model_spec

GAMMA = 0.9
CELL = spaces.Box(-9, 9, (1,))
SPEC = role_spec(
    spaces.Dict(serial=CELL, achieved_goal=CELL, desired_goal=CELL), spaces.Discrete(2)
)
SERIAL, ACHIEVED, DESIRED = "['serial']", "['achieved_goal']", "['desired_goal']"
TIME_LIMIT = 7
CLIFF = -3


class Walk:
    """A random walk that ends at its goal, at a cliff, or at a time limit. Each step has a cost.

    Its functions are written for one goal, and are wrong on a batch.
    """

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.episodes = []
        self.place = {}
        """For each observation's serial number, its episode and its index there."""

    def compute_reward(self, achieved, desired, info):
        return 10.0 * np.array_equal(achieved, desired)

    def compute_terminated(self, achieved, desired, info):
        return np.array_equal(achieved, desired)

    def play_episode(self):
        episode = {"cells": [0], "costs": [], "goal": int(self.rng.choice([-2, 2, 3]))}
        while len(episode["costs"]) < TIME_LIMIT and episode["cells"][-1] not in (
            episode["goal"],
            CLIFF,
        ):
            episode["cells"].append(episode["cells"][-1] + int(self.rng.choice([-1, 1])))
            episode["costs"].append(self.rng.random())
        episode["first"] = len(self.place)
        for index in range(len(episode["cells"])):
            self.place[len(self.place)] = episode, index
        self.episodes.append(episode)
        return episode

    def transitions(self):
        episode = self.play_episode()
        cells = np.float32(episode["cells"])[:, None]
        obs = {
            SERIAL: np.float32(episode["first"] + np.arange(len(cells)))[:, None],
            ACHIEVED: cells,
            DESIRED: np.full_like(cells, episode["goal"]),
        }
        last = np.arange(1, len(cells)) == len(cells) - 1
        terminated = np.isin(cells[1:, 0], (episode["goal"], CLIFF))
        return make_transitions(
            obs={name: values[:-1] for name, values in obs.items()},
            action=np.zeros((len(last), 1), np.float32),
            reward=10.0 * (cells[1:, 0] == episode["goal"]) - episode["costs"],
            terminated=terminated,
            truncated=last & ~terminated,
            cut=last,
            cut_obs={name: values[-1:] for name, values in obs.items()},
            tick=episode["first"] + np.arange(len(last)),
        )

    def look_ahead(self, serial, goal, most_steps):
        """Replay from an observation as if `goal` had been desired."""
        episode, index = self.place[serial]
        total, steps, ending = 0.0, 0, "running"
        for cell, cost in zip(episode["cells"][index + 1 :], episode["costs"][index:], strict=True):
            total += GAMMA**steps * (10.0 * (cell == goal) - cost)
            steps += 1
            if cell in (goal, CLIFF):
                return total, steps, "goal" if cell == goal else "cliff"
            if steps == most_steps:
                return total, steps, ending
        return total, steps, "cut short"


def draw(n_step, window, share):
    """Return the walk, and a minibatch from a ring that has been filled twice over."""
    walk = Walk()
    buffer = ReplayBuffer(200, SPEC.empty(1), 1, window)
    while len(walk.place) < 400:
        transitions = walk.transitions()
        for part in transitions.split(1) if len(transitions) > 1 else [transitions]:
            buffer.add(part)  # The episode spans two rounds.
    sampler = Sampler(
        buffer=buffer,
        model_spec=model_spec(SPEC),
        rng=np.random.default_rng(1),
        windows_per_step=3000 // window,
        steps_per_call=1,
        gammas=np.array([GAMMA]),
        n_step=n_step,
        hindsight=Hindsight(SPEC, EnvGoals(walk, SPEC), share, GAMMA) if share else None,
        clip_and_scale=lambda reward: 3 * reward,
        signal_rewards=None,
    )
    return walk, sampler.draw(1, return_scale=6.0)


@pytest.mark.parametrize("share", [0, 0.8])
@pytest.mark.parametrize(("n_step", "window"), [(1, 1), (3, 1), (1, 4), (3, 4)])
def test_each_replayed_step_is_what_its_episode_would_have_given_for_its_goal(
    n_step, window, share
):
    walk, (windows, _, _, all_steps, _) = draw(n_step, window, share)

    endings = Counter()
    for row, t in np.argwhere(windows.real[0]):
        serials, goals = (windows.obs[name][0, row, :, 0] for name in (SERIAL, DESIRED))
        most_steps = n_step if window == 1 else min(n_step, window - t)
        total, steps, ending = walk.look_ahead(serials[t], goals[t], most_steps)
        endings[ending] += 1
        following = min(t + steps, window)
        assert windows.reward[0, row, t, 0] == pytest.approx(total / 2, abs=1e-5)
        assert windows.terminated[0, row, t] == (ending in ("goal", "cliff"))
        assert steps == (1 if all_steps is None else all_steps[0, row, t])
        assert (serials[following], goals[following]) == (serials[t] + steps, goals[t])
    assert {"goal", "cliff", "running"} <= endings.keys()
    assert ("cut short" in endings) == (n_step > 1)


def test_a_new_goal_is_any_later_one_of_the_episode_with_equal_chance():
    walk, minibatch = draw(n_step=1, window=1, share=0.8)
    serials, goals = (minibatch.windows.obs[name][0, :, 0, 0] for name in (SERIAL, DESIRED))

    expected = Counter()
    for serial, goal in zip(serials, goals, strict=True):
        episode, index = walk.place[serial]
        later = episode["cells"][index + 1 :]
        assert goal in (*later, episode["goal"])
        expected[episode["goal"] - episode["cells"][index]] += 0.2
        for cell in later:
            expected[cell - episode["cells"][index]] += 0.8 / len(later)

    distances = Counter(goals - minibatch.windows.obs[ACHIEVED][0, :, 0, 0])
    observed = [distances[distance] for distance in expected]
    assert stats.chisquare(observed, list(expected.values())).pvalue > 0.01


def test_the_scale_follows_discounted_sums_that_go_on_past_a_time_limit():
    walk = Walk()
    returns = ReturnScale()
    sums, total = [], 0.0
    for _ in range(30):
        transitions = walk.transitions()
        returns = returns.including(transitions, transitions.reward, GAMMA)
        for reward, terminated in zip(transitions.reward, transitions.terminated, strict=True):
            sums.append(GAMMA * total + reward)
            total = 0.0 if terminated else sums[-1]

    assert returns.scale == pytest.approx(np.std(sums))
    assert returns.largest == pytest.approx(np.abs(sums).max())
    assert ReturnScale.from_arrays(returns.to_arrays()).scale == returns.scale
    # A reward of 30 at every step is worth 300, and the last atom is at 5.
    assert returns.covering(np.array([30, 200]), np.array([0, 1]), GAMMA).scale == pytest.approx(60)
