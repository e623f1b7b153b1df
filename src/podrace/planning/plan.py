"""Settles what a config leaves to `auto`, and refuses a run that cannot work, before it starts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import Config
from podrace.core.actions import known_bounds
from podrace.core.interrupts import Interrupts
from podrace.core.matchups import Contestant
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import RoleSpec
from podrace.core.steps import Teams
from podrace.diagnosis.cost import Layout, Workload
from podrace.diagnosis.facts import RunFacts, from_settings
from podrace.diagnosis.footprint import footprint
from podrace.distributed.code_bundle import CodeBundle
from podrace.distributed.machines import Machines, refuse_unshared
from podrace.envs.probe import Probe
from podrace.envs.source import EnvSource
from podrace.planning import sizing
from podrace.planning.demonstrations import DemoLibrary
from podrace.planning.layout import choose_devices, choose_layout
from podrace.planning.players import Opponent, find_opponents, fixed_players, starting_weights
from podrace.planning.probe import look
from podrace.planning.role_checks import (
    check_roles,
    idle_settings,
    lonely_roles,
    unseen_roles,
    without_strays,
)
from podrace.runs.checkpoints import Checkpoint, SavedRole
from podrace.workers.reaper import Reaper

if TYPE_CHECKING:
    from podrace.nets.devices import Devices

_HEAVY_FLOPS = 2e7
"""From this much arithmetic in a group's inference, an accelerator should beat the round trip."""
_NOISE_BYTES = 4e6
"""The probe cannot tell a smaller env's memory from the allocator's noise."""


class Plan(NamedTuple):
    config: Config
    """With the numbers of envs and groups filled in."""
    source: EnvSource
    probe: Probe
    envs: int
    groups: int
    devices: Devices
    layout: Layout
    reason: str
    facts: RunFacts
    warnings: list[tuple[str, str]]
    """The kind and the message of each."""
    fixed: Contestant
    starts: Mapping[str, SavedRole]
    """The weights that roles of a new run start from, if they name their own."""
    opponents: list[Opponent]
    """Those of periodic evaluation."""
    demos: DemoLibrary
    machines: Machines = Machines()


def make_plan(
    resolved: ResolvedConfig,
    source: EnvSource,
    resumed: Checkpoint | None,
    interrupts: Interrupts,
    reaper: Reaper,
    machines: Machines,
) -> Plan:
    progress = resumed.progress if resumed else {}
    life = RandomStreams(resolved.config.seed, len(progress["resumed_at"]) + 1 if resumed else 0)
    found = look(resolved, source, life, interrupts, reaper)
    probe, crowded = found.probe, source.factory.crowded

    resolved = without_strays(resolved, probe.roles, probe.teams)
    config, cast = resolved.config, (probe.roles, probe.teams)
    check_roles(resolved, *cast, crowded)
    if resumed:
        _refuse_other_teams(resolved, progress["league"], probe.teams)
    fixed = fixed_players(resolved, probe.roles, resumed)
    starts = {} if resumed else starting_weights(resolved, probe.roles)
    demos = DemoLibrary(resolved, probe.roles, fixed)
    learning = probe.roles.keys() - fixed.keys()
    _refuse_squashing_without_bounds(resolved, {role: probe.roles[role] for role in learning})
    opponents = find_opponents(resolved, *cast, learning) if config.eval.every_steps else []

    hosts, on_ray = config.layout.learners, machines.cluster is not None
    envs, groups, instances = sizing.sizes(resolved, source, probe)
    filled = {"envs": envs, "groups": groups, "length": sizing.round_length(config, envs, probe)}
    rollout = config.rollout.model_copy(update=filled)
    config = config.model_copy(update={"rollout": rollout})
    needs = footprint(config, -(-envs // hosts), probe.roles, probe.crowds)
    envs_bytes = instances * probe.instance_bytes * (probe.instance_bytes > _NOISE_BYTES)
    spare_bytes = sizing.refuse_if_too_big(resolved, needs, 0 if on_ray else envs_bytes / hosts)

    heavy = found.compiled or needs.inference_flops * envs / groups >= _HEAVY_FLOPS
    devices, warnings = choose_devices(resolved, -(-groups // hosts), heavy and not on_ray)
    if hosts > 1:
        refuse_unshared(resolved, config, probe, len(devices.learners))
    steps_done = resumed.env_steps if resumed else 0
    steps_left = sizing.planned_steps(config, probe) - steps_done
    work = Workload(
        instances=instances // hosts,
        groups=groups // hosts,
        envs=envs // hosts,
        length=rollout.length,
        rounds=max(1, -(-steps_left // (envs * rollout.length))),
        lag=rollout.most_lag,
        step_cpu_s=probe.step_cpu_s,
        step_wait_s=probe.step_wait_s,
        inference_flops=needs.inference_flops * devices.actors_on_cpu,
        learning_flops=needs.learning_flops * (devices.learners[0].platform == "cpu"),
        worker_bytes=probe.process_bytes,
        observation_bytes=sum(
            spec.observation_bytes * probe.crowds.get(role, 1) for role, spec in probe.roles.items()
        ),
        slowness=probe.slowness,
    )
    layout, reason, room, possible = choose_layout(
        resolved, found, work, devices, fixed, machines, spare_bytes
    )
    if on_ray or hosts > 1:
        machines = machines._replace(code_bundle=CodeBundle.of(config))
        reason += f"; {machines.describe(hosts)}"
        possible = possible * on_ray
    if layout.workers or groups > 1:
        source.factory.close()

    of_roles = unseen_roles(config, probe.roles) if crowded else lonely_roles(config, *cast)
    of_roles += idle_settings(config, probe.roles)
    warnings = [*probe.warnings, *of_roles, *warnings, *source.factory.warnings]
    facts = RunFacts(
        work,
        room,
        layout,
        possible,
        devices.use(),
        first_round=progress.get("rounds", 0) + 1,
        first_step=steps_done,
        **from_settings(config, probe.roles, probe.crowds),
    )
    placed = devices, layout, reason, facts, warnings
    return Plan(
        config, source, probe, envs, groups, *placed, fixed, starts, opponents, demos, machines
    )


def _refuse_other_teams(
    resolved: ResolvedConfig, league: Mapping[str, Any] | None, teams: Teams
) -> None:
    if (league["teams"] if league else []) != [*teams] * (len(teams) > 1):
        raise resolved.error(
            "env", "a run keeps its teams, and this env has others. Use --init-from."
        )


def _refuse_squashing_without_bounds(
    resolved: ResolvedConfig, specs: Mapping[str, RoleSpec]
) -> None:
    for role, spec in specs.items():
        open_ended = [
            leaf for leaf in spec.action if not all(it.all() for it in known_bounds(leaf))
        ]
        if open_ended and resolved.config.network_of(role).squash:
            raise resolved.error(
                "algorithm.name",
                f"action{open_ended[0].name} lacks a bound, and network.squash keeps actions "
                "between two. Give its space both, or set network.squash to false.",
            )
