"""Puts a plan into words, as `train` and `check` print it."""

from collections.abc import Iterator
from typing import Any

from podrace.config.algorithms import traits_of
from podrace.diagnosis import cost_model
from podrace.planning.plan import Plan
from podrace.planning.role_checks import describe_teams


def predicted_round_s(plan: Plan) -> float:
    work, cpus = plan.facts.work, plan.facts.machine.cpus
    return cost_model.round_s(plan.layout, work, cost_model.estimate_costs(work), cpus)


def describe_learner(plan: Plan) -> Iterator[str]:
    """Say what podrace has chosen, why, how fast it should be, and when the run will stop."""
    config = plan.config
    algorithm: Any = config.algorithm
    traits = traits_of(algorithm)
    parts = [f"{plan.envs} env{'s' * (plan.envs > 1)}"]
    if config.network.hidden:
        parts.append(f"layers of {' and '.join(map(str, config.network.hidden))}")
    if traits.replays:
        parts.append(f"{traits.updates_per_transition:g} updates for each step")
    because = f", because {plan.learner_reason}" if plan.learner_reason else ""
    yield (
        f"Plan: {algorithm.name}{because}. It has {', '.join(parts)}, and a discount of "
        f"{algorithm.gamma:g}."
    )
    rate = plan.envs * config.rollout.length / predicted_round_s(plan)
    pace = "" if plan.probe.compiled else f"Expect roughly {float(f'{rate:.1g}'):,g} steps/s. "
    yield pace + _describe_ending(plan)


def _describe_ending(plan: Plan) -> str:
    stop = plan.config.stop
    if rules := [*stop.targets, *stop.budgets]:
        stall = "" if stop.budgets else ", or when the return has long stopped improving"
        return f"It stops at {' or '.join(map(str, rules))}{stall}."
    return "It stops when the task is solved, or the return has long stopped improving."


def describe_plan(plan: Plan) -> Iterator[str]:
    if plan.config.auto:
        yield from describe_learner(plan)
    yield f"Layout: {plan.layout} ({plan.layout_reason})."
    devices = plan.devices.names()
    if plan.config.layout.devices == "auto" and plan.devices.passed_over():
        yield "Devices: the CPU, as such light work is slower on the GPU. See --devices."
    elif devices != {"actors": ["cpu:0"], "learners": ["cpu:0"]}:
        uses = (f"{use} on {', '.join(names)}" for use, names in devices.items())
        yield f"Devices: {'; '.join(uses)}."
    if plan.probe.teams:
        yield describe_teams(plan.probe.teams, plan.config)
    for _, message in plan.warnings:
        yield f"Warning: {message}"
