import pickle

import numpy as np
import pytest

from podrace.core.errors import EnvError
from podrace.core.steps import Deciding, Ended
from podrace.runtime.recorder import Recorder


def rows(slots):
    slots = np.array(slots, np.int32)
    return np.zeros_like(slots), slots, {"": np.ones((len(slots), 1))}, np.ones(len(slots))


def act(recorder, count):
    recorder.acted(np.zeros((count, 1), np.float32), np.zeros((count, 1), np.float32), 0)


def test_nothing_is_kept_of_agents_that_are_gone_nor_of_an_endless_episodes_past():
    recorder, sizes, episodes = Recorder(0, 1), [], 0
    for tick in range(1000):
        fresh = range(1 + 100 * tick, 101 + 100 * tick)
        recorder.asked(Deciding(*rows([0, *fresh])), tick)
        act(recorder, 101)
        recorder.ended(Ended(*rows(fresh), np.ones(100, bool), {}), tick + 1)
        if tick % 10 == 9:
            episodes += len(recorder.flush()[1])
            sizes.append(len(pickle.dumps(recorder)))

    assert episodes == 100_000
    assert max(sizes) == min(sizes)
    assert recorder.running().length.tolist() == [999]


def test_an_agent_that_ends_before_deciding_has_an_episode_but_no_transition():
    recorder = Recorder(3, 1)
    recorder.ended(Ended(*rows([2]), np.ones(1, bool), {}), 1)

    transitions, episodes = recorder.flush()

    assert transitions is None
    assert (episodes.env[0], episodes.total_reward[0], episodes.length[0]) == (3, 1.0, 0)


def test_an_agent_asked_twice_in_a_step_is_refused():
    recorder = Recorder(0, 1)
    recorder.asked(Deciding(*rows([4, 4])), 7)
    act(recorder, 2)
    with pytest.raises(EnvError, match=r"Slot 4 .* twice in step 7"):
        recorder.flush()
