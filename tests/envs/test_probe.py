"""The probe's costs, under clocks that the test controls."""

import pytest

from podrace.core.heartbeat import Heartbeat
from podrace.core.seeding import RandomStreams, global_generators_restored
from podrace.envs import probe, random_play
from podrace.envs.source import EnvSource
from tests.envs.helpers import resolve_config
from tests.support.envs import Corridor


def probe_with_fake_clocks(monkeypatch, cpu_ms, wait_ms, cpu_clock, slowness=1.0):
    steps = []

    class Timed(Corridor):
        def step(self, action):
            steps.append(action)
            return super().step(action)

    for module in (probe, random_play):
        monkeypatch.setattr(module, "perf_counter", lambda: len(steps) * (cpu_ms + wait_ms) / 1000)
    monkeypatch.setattr(random_play, "process_time", lambda: cpu_clock(len(steps) * cpu_ms / 1000))
    monkeypatch.setattr(probe.machine, "slowness", lambda: slowness)
    source = EnvSource.find(resolve_config(Timed))
    with global_generators_restored():
        return probe.probe_env(Heartbeat(), source, 1, RandomStreams(0), False)


@pytest.mark.parametrize(("cpu_ms", "wait_ms"), [(2, 0), (0, 2), (1, 1)])
def test_cpu_time_and_waiting_are_separated_with_a_coarse_cpu_clock(cpu_ms, wait_ms, monkeypatch):
    result = probe_with_fake_clocks(
        monkeypatch, cpu_ms, wait_ms, lambda seconds: int(seconds * 64) / 64
    )

    costs_ms = result.step_cpu_s * 1000, result.step_wait_s * 1000
    assert costs_ms == pytest.approx((cpu_ms, wait_ms), abs=0.35)


def test_the_step_cost_scales_with_the_slowness_of_the_core(monkeypatch):
    quick, slow = (
        probe_with_fake_clocks(monkeypatch, 0.06 * factor, 0, float, factor) for factor in (1, 3)
    )

    assert (quick.slowness, slow.slowness) == (1, 3)
    assert slow.step_cpu_s == pytest.approx(3 * quick.step_cpu_s)
