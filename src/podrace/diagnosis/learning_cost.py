"""Splits an update's time into parts, so that a measured total can be scaled to other settings.

Only the ratios between the constants matter. The CPU's are fitted to dense networks on a server
core.
"""

from collections.abc import Mapping
from typing import NamedTuple

from podrace.config.traits import replayed_passes
from podrace.diagnosis.facts import RoleWorkload
from podrace.diagnosis.profile import Profile


class _UnitCosts(NamedTuple):
    flop_s: float
    activation_s: float
    """For one hidden unit, in one row."""
    gradient_step_s: float
    """For a gradient step, whatever its size."""
    weight_s: float
    """For the optimiser's work on one weight."""
    row_s: float


_CPU = _UnitCosts(
    flop_s=1 / 110e9, activation_s=0.45e-9, gradient_step_s=60e-6, weight_s=3e-9, row_s=0.3e-6
)
_ACCELERATOR = _UnitCosts(
    flop_s=1 / 10e12, activation_s=5e-12, gradient_step_s=200e-6, weight_s=50e-12, row_s=0.3e-6
)


class LearningCost(NamedTuple):
    """The estimated time of some learning, in parts."""

    arithmetic_s: float
    """The forward and backward passes."""
    gradient_steps_s: float
    """The fixed cost of the gradient steps, with the optimiser's work."""
    rows_s: float
    """Handling the batch's rows."""

    @property
    def total_s(self) -> float:
        return sum(self)


def cost_of_run(
    profile: Profile, changed: Mapping[str, RoleWorkload] | None = None
) -> LearningCost:
    """Return the cost of all roles' learning, each weighted by its number of transitions.

    The roles in `changed` are counted with those settings in place of their own.
    """
    arithmetic_s = gradient_steps_s = rows_s = 0.0
    for role, work in (profile.facts.roles | dict(changed or {})).items():
        transitions = profile.role_metric(role, "transitions") or 1
        each = cost_of_transition(profile, work)
        arithmetic_s += transitions * each.arithmetic_s
        gradient_steps_s += transitions * each.gradient_steps_s
        rows_s += transitions * each.rows_s
    return LearningCost(arithmetic_s, gradient_steps_s, rows_s)


def cost_of_transition(profile: Profile, work: RoleWorkload) -> LearningCost:
    """Return the cost of learning from one new transition."""
    unit = _CPU if profile.facts.devices.learners_on_cpu else _ACCELERATOR
    network = work.network
    pass_s = network.judging_flops * unit.flop_s + network.units * unit.activation_s
    step_s = unit.gradient_step_s + network.weights * unit.weight_s
    if work.updates_per_transition:
        rows = work.updates_per_transition * work.minibatch_size
        optimisers = 1 + 1 / work.actor_every if work.actor_every else 1
        return LearningCost(
            arithmetic_s=rows * pass_s * replayed_passes(work.actor_every),
            gradient_steps_s=work.updates_per_transition * step_s * optimisers,
            rows_s=rows * unit.row_s,
        )
    minibatches = max(1, work.batch_size // (work.minibatch_size or work.batch_size))
    return LearningCost(
        arithmetic_s=pass_s * (1 + 3 * work.epochs),
        gradient_steps_s=step_s * work.epochs * minibatches / work.batch_size,
        rows_s=unit.row_s,
    )


def share_of_products(profile: Profile) -> float:
    """Return the fraction of all learning time that goes to matrix products."""
    without = {
        role: work._replace(network=work.network._replace(judging_flops=0))
        for role, work in profile.facts.roles.items()
    }
    return 1 - cost_of_run(profile, without).total_s / cost_of_run(profile).total_s


def relative_cost(profile: Profile, role: str, changed: RoleWorkload) -> float:
    """Return the fraction of all learning time that would remain if one role were `changed`."""
    return cost_of_run(profile, {role: changed}).total_s / cost_of_run(profile).total_s
