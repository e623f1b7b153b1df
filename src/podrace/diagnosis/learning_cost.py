"""How an update's time divides, so that a measured total can be scaled to other settings.

Only the constants' ratios matter. Those of the CPU are fitted to dense networks on a server core.
"""

from collections.abc import Mapping
from typing import NamedTuple

from podrace.diagnosis.facts import RoleWork
from podrace.diagnosis.profile import Profile


class _Rates(NamedTuple):
    flop_s: float
    unit_s: float
    """For one unit's activation, in one row."""
    step_s: float
    """For a gradient step, whatever its size."""
    weight_s: float
    """For the optimiser's work on one weight."""
    row_s: float


_CPU = _Rates(1 / 110e9, 0.45e-9, 60e-6, 3e-9, 0.3e-6)
_ACCELERATOR = _Rates(1 / 10e12, 5e-12, 200e-6, 50e-12, 0.3e-6)


class Split(NamedTuple):
    arithmetic: float
    steps: float
    rows: float


def split(profile: Profile, changed: Mapping[str, RoleWork] | None = None) -> Split:
    """Return the parts of all roles' learning, in proportion to what each has learned from."""
    rates = _CPU if profile.facts.devices.learners_on_cpu else _ACCELERATOR
    arithmetic = steps = rows = 0.0
    for role, work in (profile.facts.roles | dict(changed or {})).items():
        count, network = profile.of_role(role, "transitions") or 1, work.network
        one_pass = network.judging_flops * rates.flop_s + network.units * rates.unit_s
        per_epoch = max(1, work.batch_size // (work.minibatch_size or work.batch_size))
        step_s = rates.step_s + network.weights * rates.weight_s
        arithmetic += count * one_pass * (1 + 3 * work.epochs)
        steps += count * step_s * work.epochs * per_epoch / work.batch_size
        rows += count * rates.row_s
    return Split(arithmetic, steps, rows)


def share_left(profile: Profile, role: str, changed: RoleWork) -> float:
    return sum(split(profile, {role: changed})) / sum(split(profile))
