import pickle

import numpy as np
import pytest

from podrace.core.episodes import EpisodeTracker
from podrace.core.errors import EnvError
from podrace.core.steps import Deciding, Ended
from podrace.rollout.recorder import Recorder


def rows(slots):
    slots = np.array(slots, np.int32)
    return np.zeros_like(slots), slots, {"": np.ones((len(slots), 1))}, np.ones(len(slots))


def act(recorder, count):
    recorder.acted(np.zeros((count, 1), np.float32), np.zeros((count, 1), np.float32), 0)


def test_nothing_is_kept_of_agents_that_are_gone_nor_of_an_endless_episodes_past():
    recorder, books, sizes, episodes, transitions = Recorder(0, 1), EpisodeTracker(0), [], 0, 0
    for tick in range(1000):
        fresh = range(1 + 100 * tick, 101 + 100 * tick)
        deciding, ended = Deciding(*rows([0, *fresh])), Ended(*rows(fresh), np.ones(100, bool), {})
        recorder.asked(deciding, tick)
        books.asked(deciding, tick)
        act(recorder, 101)
        recorder.ended(ended, tick + 1)
        books.ended(ended, tick + 1, ended.terminated)
        if tick % 10 == 9:
            episodes += len(books.flush())
            transitions += len(recorder.flush())
            sizes.append(len(pickle.dumps((recorder, books))))

    assert (episodes, transitions) == (100_000, 100_999)
    assert max(sizes) <= min(sizes) + 1
    assert books.running().length.tolist() == [999]


def test_an_agent_that_ends_before_deciding_has_an_episode_but_no_transition():
    recorder, books, ended = (
        Recorder(3, 1),
        EpisodeTracker(3),
        Ended(*rows([2]), np.ones(1, bool), {}),
    )
    recorder.ended(ended, 1)
    books.ended(ended, 1, ended.terminated)

    transitions, episodes = recorder.flush(), books.flush()

    assert transitions is None
    assert (episodes.env[0], episodes.total_reward[0], episodes.length[0]) == (3, 1.0, 0)


def test_an_agent_asked_twice_in_a_step_is_refused():
    recorder = Recorder(0, 1)
    recorder.asked(Deciding(*rows([4, 4])), 7)
    act(recorder, 2)
    with pytest.raises(EnvError, match=r"Slot 4 .* twice in step 7"):
        recorder.flush()
