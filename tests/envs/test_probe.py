"""The probe's costs, under clocks that the test controls."""

import pytest

from podrace.config.layers import python_layer
from podrace.config.resolve import resolve
from podrace.core.heartbeat import Heartbeat
from podrace.core.seeding import RandomStreams, global_generators_restored
from podrace.envs import probe
from podrace.envs.source import EnvSource
from tests.support.envs import Corridor


def probe_by_a_set_clock(monkeypatch, cpu_ms, wait_ms, cpu_clock, slowness=1.0):
    steps = []

    class Timed(Corridor):
        def step(self, action):
            steps.append(action)
            return super().step(action)

    monkeypatch.setattr(probe, "perf_counter", lambda: len(steps) * (cpu_ms + wait_ms) / 1000)
    monkeypatch.setattr(probe, "process_time", lambda: cpu_clock(len(steps) * cpu_ms / 1000))
    monkeypatch.setattr(probe.machine, "slowness", lambda: slowness)
    source = EnvSource.find(resolve([python_layer("test", {"env": {"id": Timed}})]))
    with global_generators_restored():
        return probe.probe_env(Heartbeat(), source, 1, RandomStreams(0), False)


@pytest.mark.parametrize(("cpu_ms", "wait_ms"), [(2, 0), (0, 2), (1, 1)])
def test_computing_is_told_from_waiting_by_windows_coarse_cpu_clock(cpu_ms, wait_ms, monkeypatch):
    found = probe_by_a_set_clock(monkeypatch, cpu_ms, wait_ms, lambda s: int(s * 64) / 64)

    costs_ms = found.step_cpu_s * 1000, found.step_wait_s * 1000
    assert costs_ms == pytest.approx((cpu_ms, wait_ms), abs=0.35)


def test_a_core_that_is_slower_at_everything_finds_the_env_slower_by_just_as_much(monkeypatch):
    quick, slow = (probe_by_a_set_clock(monkeypatch, 0.06 * by, 0, float, by) for by in (1, 3))

    assert (quick.slowness, slow.slowness) == (1, 3)
    assert slow.step_cpu_s == pytest.approx(3 * quick.step_cpu_s)
