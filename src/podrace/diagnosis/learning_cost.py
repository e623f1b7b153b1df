"""How an update's time divides, so that a measured total can be scaled to other settings.

Only the constants' ratios matter. Those of the CPU are fitted to dense networks on a server core.
"""

from collections.abc import Mapping
from typing import NamedTuple

from podrace.diagnosis.facts import RoleWork
from podrace.diagnosis.footprint import replayed_passes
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
    arithmetic = steps = rows = 0.0
    for role, work in (profile.facts.roles | dict(changed or {})).items():
        count, each = profile.of_role(role, "transitions") or 1, of_transition(profile, work)
        arithmetic += count * each.arithmetic
        steps += count * each.steps
        rows += count * each.rows
    return Split(arithmetic, steps, rows)


def of_transition(profile: Profile, work: RoleWork) -> Split:
    """Return about the seconds that learning from one transition takes."""
    rates, network = _CPU if profile.facts.devices.learners_on_cpu else _ACCELERATOR, work.network
    one_pass = network.judging_flops * rates.flop_s + network.units * rates.unit_s
    step_s = rates.step_s + network.weights * rates.weight_s
    if ratio := work.updates_per_transition:
        rows = ratio * work.minibatch_size
        arithmetic = rows * one_pass * replayed_passes(work.actor_every)
        return Split(arithmetic, ratio * step_s * (1 + 1 / work.actor_every), rows * rates.row_s)
    per_epoch = max(1, work.batch_size // (work.minibatch_size or work.batch_size))
    steps = step_s * work.epochs * per_epoch / work.batch_size
    return Split(one_pass * (1 + 3 * work.epochs), steps, rates.row_s)


def share_left(profile: Profile, role: str, changed: RoleWork) -> float:
    return sum(split(profile, {role: changed})) / sum(split(profile))
