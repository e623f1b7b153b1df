import pickle

import numpy as np
import pytest

from podrace.core.episodes import EpisodeTracker
from podrace.core.errors import EnvError
from podrace.core.steps import Deciding, Ended
from podrace.rollout.recorder import Recorder


def deciding_agents(slots):
    slot = np.array(slots, np.int32)
    obs = {"": np.ones((len(slot), 1))}
    return Deciding(env=np.zeros_like(slot), slot=slot, obs=obs, reward=np.ones(len(slot)))


def terminated_agents(slots):
    columns = deciding_agents(slots)._asdict()
    return Ended(**columns, terminated=np.ones(len(slots), bool), info={})


def add_actions(recorder, count):
    zeros = np.zeros((count, 1), np.float32)
    recorder.add_actions(zeros, log_prob=zeros, version=0)


def test_memory_does_not_grow_with_past_agents_or_with_an_endless_episode():
    recorder = Recorder(first_env=0, action_dims=1)
    tracker = EpisodeTracker(first_env=0)
    sizes = []
    episodes = transitions = 0
    for tick in range(1000):
        new_slots = range(1 + 100 * tick, 101 + 100 * tick)
        deciding = deciding_agents([0, *new_slots])
        recorder.add_deciding(deciding, tick)
        tracker.add_deciding(deciding, tick)
        add_actions(recorder, 101)
        ended = terminated_agents(new_slots)
        recorder.add_ended(ended, tick + 1)
        tracker.add_ended(ended, tick + 1, counted=ended.terminated)
        if tick % 10 == 9:
            episodes += len(tracker.flush())
            transitions += len(recorder.flush())
            sizes.append(len(pickle.dumps((recorder, tracker))))

    assert (episodes, transitions) == (100_000, 100_999)
    assert max(sizes) <= min(sizes) + 1
    assert tracker.running().length.tolist() == [999]


def test_an_agent_that_ends_before_deciding_has_an_episode_but_no_transition():
    recorder = Recorder(first_env=3, action_dims=1)
    tracker = EpisodeTracker(first_env=3)
    ended = terminated_agents([2])
    recorder.add_ended(ended, tick=1)
    tracker.add_ended(ended, tick=1, counted=ended.terminated)

    episodes = tracker.flush()

    assert recorder.flush() is None
    assert (episodes.env[0], episodes.total_reward[0], episodes.length[0]) == (3, 1.0, 0)


def test_an_agent_that_decides_twice_in_a_step_is_refused():
    recorder = Recorder(first_env=0, action_dims=1)
    recorder.add_deciding(deciding_agents([4, 4]), tick=7)
    add_actions(recorder, 2)
    with pytest.raises(EnvError, match=r"Slot 4 .* twice in step 7"):
        recorder.flush()
