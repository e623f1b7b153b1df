"""How one host merges its rounds with another's. The other host and the envs are stand-ins."""

import signal
from types import SimpleNamespace
from unittest import mock

import pytest

from podrace.core.interrupts import Interrupted
from podrace.core.restarts import RestartBudget, RestartLimit
from podrace.core.transitions import Round
from podrace.distributed import multi_host_placement
from podrace.distributed.multi_host_placement import MultiHostPlacement
from podrace.rollout.rollout_queue import RolloutResult


@pytest.fixture
def collect(monkeypatch):
    """A function that gives host 0 some batches, and returns those that it is to learn from.

    Here a number stands for a batch, and a list for the transitions of several.
    """
    monkeypatch.setattr(multi_host_placement, "Batcher", lambda size: SimpleNamespace(add=list))
    monkeypatch.setattr(multi_host_placement, "Transitions", SimpleNamespace(concatenate=list))
    context = mock.MagicMock(restarts=RestartBudget(RestartLimit()))
    local, group = mock.Mock(), mock.Mock(rank=0)
    placement = MultiHostPlacement(context, local, group, "agent", share=1)

    def collect(batches, **other_host):
        own = Round(env_steps=0, roles={}, transitions={"agent": batches}, episodes={})
        local.collect.return_value = RolloutResult(own, [], []), {}
        group.gather = lambda report: [report, report._replace(**other_host)]
        result, _ = placement.collect()
        return result.round.transitions.get("agent", [])

    return collect


def test_a_host_learns_only_from_as_many_batches_as_the_other_has_and_drops_its_oldest(collect):
    assert collect([1], ready_batches=0) == []
    assert collect([2, 3, 4], ready_batches=1) == [1]
    assert collect([5], ready_batches=9) == [4, 5]


def test_a_followers_signal_interrupts_the_leader(collect):
    with pytest.raises(Interrupted) as raised:
        collect([1], signal=signal.SIGTERM)
    assert raised.value.signal == signal.SIGTERM
