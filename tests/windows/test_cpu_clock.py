"""The probe of simulators, on a CPU clock that ticks 64 times a second."""

from types import SimpleNamespace

import numpy as np
import pytest

from podrace.core.seeding import RandomStreams
from podrace.envs.external import probe
from podrace.envs.random_play import TimedStep
from tests.support.counting import SPEC

TICK_S = 1 / 64


@pytest.mark.parametrize(
    ("cpu_s", "wait_s"),
    [(0.006, 0.0), (0.004, 0.004), (0.01, 0.0), (0.02, 0.01), (0.0, 0.02), (0.0005, 0.0005)],
)
def test_a_step_of_about_a_tick_or_less_is_split_into_work_and_waiting(cpu_s, wait_s, monkeypatch):
    readings = np.floor(np.arange(100) * cpu_s / TICK_S + 0.5) * TICK_S
    step = SimpleNamespace(reports={})
    steps = [TimedStep(step, wall_s=0.0, cpu_s=0.0)]
    steps += [TimedStep(step, cpu_s + wait_s, float(ticked_s)) for ticked_s in np.diff(readings)]
    monkeypatch.setattr(probe, "play_randomly", lambda *_: steps)
    monkeypatch.setattr(probe, "_CPU_CLOCK_TICK_S", TICK_S, raising=False)
    env = SimpleNamespace(roles={"agent": SPEC}, num_envs=1)

    measured = probe.probe_simulators(env, RandomStreams(0), ())

    expected = pytest.approx((cpu_s, wait_s), abs=0.15 * (cpu_s + wait_s))
    assert (measured.step_cpu_s, measured.step_wait_s) == expected
