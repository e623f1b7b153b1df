"""The replay against a plain list of the transitions that went in, and its file."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from podrace.algorithms.replay.buffer import ReplayBuffer
from podrace.core.errors import InputError
from podrace.core.transitions import Transitions
from podrace.runs import replays

LIKE = {"": np.zeros((1, 2), np.float32), "nothing": np.zeros((1, 0), np.uint8)}


class Agents:
    """Six agents, each at its own pace. An observation is (a serial number, its episode's step)."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.observations = 0
        self.steps = []
        self.now = {(env, slot): None for env in range(2) for slot in range(3)}
        self.ticks = Counter()

    def new_observation(self, age):
        self.observations += 1
        return self.observations, age

    def round(self):
        rows = []
        for agent in self.now:
            if self.rng.random() < 0.05:  # A reset between rounds, which keeps the tick.
                self.now[agent] = None
            count = self.rng.integers(1, 9) * (agent[1] == 0 or self.rng.random() < 0.3)
            for left in reversed(range(count)):
                obs, end = self.now[agent] or self.new_observation(0), self.rng.integers(12)
                following = self.new_observation(obs[1] + 1)
                self.now[agent] = following if end > 1 else None
                self.steps.append((obs[0], obs[0] % 7, -obs[0], end == 0, following[0]))
                rows.append((*agent, self.ticks[agent], obs, following, end, left == 0))
                self.ticks[agent] += 1
        env, slot, tick, obs, following, end, last = map(np.array, zip(*rows, strict=True))
        cut, serial = last | (end < 2), obs[:, 0]

        def observed(rows):
            return {"": rows.astype(np.float32), "nothing": np.zeros((len(rows), 0), np.uint8)}

        return Transitions(
            env=env,
            slot=slot,
            tick=tick,
            next_tick=tick + 1,
            version=tick,
            obs=observed(obs),
            action=serial[:, None] % 7,
            log_prob=serial,
            reward=-serial,
            terminated=end == 0,
            truncated=end == 1,
            cut=cut,
            cut_obs=observed(following[cut]),
        )


def filled(capacity, rounds, window=1):
    agents, replay = Agents(capacity), ReplayBuffer(capacity, LIKE, 1, window)
    for _ in range(rounds):
        replay.add(agents.round())
    return agents, replay


def drawn(replay, count=20_000):
    obs, action, reward, terminated, real = replay.sample(count, np.random.default_rng(0))
    columns = obs[""][:, :-1, 0], action[..., 0], reward, terminated, obs[""][:, 1:, 0]
    return Counter(zip(*(column[real].tolist() for column in columns), strict=True))


def test_each_observation_is_held_once_and_every_transition_is_as_likely():
    agents, replay = filled(10_000, 20)
    counts = drawn(replay)
    assert len(replay) == agents.observations and replay.received == len(agents.steps)
    assert set(counts) == set(agents.steps)
    assert stats.chisquare([*counts.values()]).pvalue > 1e-3


@pytest.mark.parametrize(
    "capacity", [2, 7, 50, *(pytest.param(size, marks=pytest.mark.long) for size in (3, 200))]
)
def test_a_full_ring_holds_only_true_transitions_and_the_newest(capacity):
    agents, replay = Agents(capacity), ReplayBuffer(capacity, LIKE, 1)
    for _ in range(60):
        replay.add(agents.round())
        held = set(drawn(replay, 4000))
        assert held <= set(agents.steps[-capacity:])
        assert held >= set(agents.steps[-max(1, capacity // 4) :])
    assert len(replay) == capacity


def test_a_window_follows_one_agent_across_rounds_and_goes_on_with_another_at_its_end():
    agents, replay = filled(10_000, 30, window=4)
    windows, counts = replay.sample(5000, np.random.default_rng(1)), drawn(replay)
    age = windows.obs[""][..., 1]
    assert set(counts) == set(agents.steps)
    assert max(counts.values()) < 2.5 * min(counts.values())
    assert not (age[:, 0] % 4).any() and not (age[:, 1:][~windows.real] % 4).any()
    assert windows.real[:, 0].all() and 0.05 < 1 - windows.real.mean() < 0.3


def stored(replay):
    Path("checkpoints").mkdir(exist_ok=True)
    replays.write(Path(), {"idle": ReplayBuffer(4, LIKE, 1).contents(), "a/b": replay.contents()})


@pytest.mark.parametrize("capacity", [40, 100, 1000])
def test_a_saved_replay_loads_at_any_capacity_and_continues(capacity):
    agents, before = filled(100, 30)
    stored(before)
    after, idle = ReplayBuffer(capacity, LIKE, 1), ReplayBuffer(4, LIKE, 1)
    with replays.opened(Path()) as roles:
        after.fill(roles["a/b"])
        idle.fill(roles["idle"])
    held, old = set(drawn(after)), set(drawn(before))
    assert held == old if capacity >= 100 else set(agents.steps[-10:]) <= held < old
    assert after.received == before.received and not idle.can_sample

    newest = agents.round()
    after.add(replace(newest, tick=newest.tick * 0))
    assert set(agents.steps[-10:]) <= set(drawn(after)) <= set(agents.steps)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-1] + b"\x07", lambda _: b""]
)
def test_a_damaged_file_is_passed_over_with_a_warning(damage):
    stored(filled(100, 5)[1])
    Path(replays.FILE).write_bytes(damage(Path(replays.FILE).read_bytes()))
    with pytest.warns(match="starts empty"), replays.opened(Path()) as roles:
        assert not roles


def test_a_newer_file_is_refused(monkeypatch):
    monkeypatch.setattr(replays, "FORMAT_VERSION", 2)
    stored(filled(100, 5)[1])
    with pytest.raises(InputError, match="format version 2"), replays.opened(Path()):
        pass
