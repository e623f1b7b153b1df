"""The probe tells an env's own waiting from its wait for a core."""

import pytest

from podrace.config.layers import target_layer
from podrace.config.resolve import resolve
from podrace.core.heartbeat import Heartbeat
from podrace.core.seeding import RandomStreams
from podrace.envs import probe, random_play
from podrace.envs.random_play import TimedStep
from podrace.envs.source import EnvSource


@pytest.mark.parametrize(("queueing_s", "wait_s"), [(0.0, 0.009), (0.009, 0.0)])
def test_time_in_the_queue_for_a_core_is_not_waiting(queueing_s, wait_s, monkeypatch):
    def on_a_busy_machine(env, streams):
        for timed in random_play.play_randomly(env, streams):
            yield TimedStep(timed.step, wall_s=0.01, cpu_s=0.001, queueing_s=queueing_s)

    monkeypatch.setattr(probe, "play_randomly", on_a_busy_machine)
    source = EnvSource.find(resolve([target_layer("CartPole-v1")]))
    found = probe.probe_env(Heartbeat(), source, 1, RandomStreams(0), may_compile=False)
    assert found.step_wait_s == pytest.approx(wait_s, abs=1e-9)
    assert (found.episode_limit, found.reward_threshold) == (500, 475)
