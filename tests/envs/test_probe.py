"""The probe's costs, under clocks that the test controls."""

import pytest

from podrace.config.layers import python_layer
from podrace.config.resolve import resolve
from podrace.core.seeding import Streams, global_generators_restored
from podrace.envs import probe
from podrace.envs.pulse import Pulse
from podrace.envs.source import EnvSource
from tests.support.envs import Corridor


@pytest.mark.parametrize(("cpu_ms", "wait_ms"), [(2, 0), (0, 2), (1, 1)])
def test_computing_is_told_from_waiting_by_windows_coarse_cpu_clock(cpu_ms, wait_ms, monkeypatch):
    steps = []

    class Timed(Corridor):
        def step(self, action):
            steps.append(action)
            return super().step(action)

    monkeypatch.setattr(probe, "perf_counter", lambda: len(steps) * (cpu_ms + wait_ms) / 1000)
    monkeypatch.setattr(probe, "process_time", lambda: len(steps) * cpu_ms * 64 // 1000 / 64)
    source = EnvSource.find(resolve([python_layer("test", {"env": {"id": Timed}})]))

    with global_generators_restored():
        found = probe.probe_env(Pulse(), source, 1, Streams(0), False)

    costs_ms = found.step_cpu_s * 1000, found.step_wait_s * 1000
    assert costs_ms == pytest.approx((cpu_ms, wait_ms), abs=0.35)
