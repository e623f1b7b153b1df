"""Makes a run's plan: fills in what the config leaves to `auto`, and refuses what cannot work."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import Config
from podrace.core.interrupts import Interrupts
from podrace.core.matchups import PlayersByRole
from podrace.core.seeding import RandomStreams
from podrace.core.steps import SOLE_ROLE
from podrace.diagnosis.cost_model import Layout, Workload
from podrace.diagnosis.facts import RunFacts, facts_from_config
from podrace.diagnosis.footprint import Footprint
from podrace.distributed.code_bundle import CodeBundle
from podrace.distributed.host_checks import check_equal_shares
from podrace.distributed.machines import Machines
from podrace.envs.probe import Probe
from podrace.envs.source import EnvSource
from podrace.native.library import LibraryName
from podrace.planning import network_checks, role_checks, sizing
from podrace.planning.auto_plan import with_chosen_learner
from podrace.planning.demonstrations import DemoLibrary
from podrace.planning.env_defaults import with_code_grids_flat, with_harmless_offsets
from podrace.planning.evaluation_env import find_evaluation_source
from podrace.planning.hindsight import check_hindsight
from podrace.planning.jax_defaults import with_jax_defaults
from podrace.planning.kernels import (
    bfloat16_speedup,
    covers_all_roles,
    kernel_warnings,
    load_likely_libraries,
    usable_library,
)
from podrace.planning.layout import (
    check_actor_devices,
    choose_devices,
    choose_layout,
    device_warnings,
)
from podrace.planning.on_device import rounds_per_call, why_not_on_device
from podrace.planning.players import (
    Opponent,
    find_fixed_players,
    find_opponents,
    find_starting_weights,
)
from podrace.planning.probe import ProbeResult, run_probe
from podrace.planning.sizing import RolloutSize, ceil_div
from podrace.runs.checkpoints import Checkpoint, SavedRole
from podrace.workers.reaper import Reaper

if TYPE_CHECKING:
    from podrace.nets.devices import Devices


class Plan(NamedTuple):
    """Everything that is decided about a run before it starts."""

    config: Config
    """With the numbers of envs and groups, and the length of a round, filled in."""
    source: EnvSource
    probe: Probe
    envs: int
    groups: int
    devices: Devices
    machines: Machines
    layout: Layout
    layout_reason: str
    facts: RunFacts
    warnings: list[tuple[str, str]]
    """The kind and the message of each."""
    fixed_players: PlayersByRole
    starting_weights: Mapping[str, SavedRole]
    """For the roles of a new run that have an `init_from` of their own."""
    opponents: list[Opponent]
    """Those of evaluation during the run."""
    demos: DemoLibrary
    evaluation_source: EnvSource | None
    """That of `eval.env`, if the run evaluates on one."""
    kernels: LibraryName | None
    """The library of CPU kernels, if the run may use them."""
    probed: ProbeResult
    """As the probe gave it, for the plan of a later learner."""
    learner_reason: str | None
    """Why podrace chose this learner, if it has just done so."""

    @property
    def lead_role(self) -> str:
        """The first role that learns."""
        learning = (role for role in self.probe.roles if role not in self.fixed_players)
        return next(learning, SOLE_ROLE)


class _RoleInputs(NamedTuple):
    """What the roles' settings name outside the config: players, weights and demonstrations."""

    fixed_players: PlayersByRole
    starting_weights: Mapping[str, SavedRole]
    demos: DemoLibrary
    opponents: list[Opponent]


def make_plan(
    resolved: ResolvedConfig,
    source: EnvSource,
    resumed: Checkpoint | None,
    interrupts: Interrupts,
    reaper: Reaper,
    machines: Machines,
    probed: ProbeResult | None = None,
) -> Plan:
    """Probe the env, check the roles, size the rollout, and then choose devices and a layout."""
    resumes = len(resumed.progress["resumed_at"]) + 1 if resumed else 0
    streams = RandomStreams(resolved.config.seed, resumes)
    sizing.check_disk(resolved.config, source.factory)
    if not source.factory.compiled:
        load_likely_libraries(resolved)
    probed = as_probed = probed or run_probe(resolved, source, streams, interrupts, reaper)
    learner_reason = None
    if resolved.awaits_choice:
        resolved, learner_reason = with_chosen_learner(resolved, probed.probe, source.factory)
    probed = probed._replace(probe=with_harmless_offsets(probed.probe, resolved.config, source))
    probe, factory = probed.probe, source.factory

    source = source.with_offsets_of(probe.roles)
    if not resumed:
        resolved = with_code_grids_flat(resolved, probe)
        resolved = with_jax_defaults(resolved, source, probed)
    resolved = role_checks.drop_absent_roles(resolved, probe.roles, probe.teams)
    role_checks.check_roles(
        resolved, probe.roles, probe.teams, roles_may_appear=factory.many_matches
    )
    if resumed:
        role_checks.refuse_other_teams(resolved, resumed.progress["league"], probe.teams)
    inputs = _load_role_inputs(resolved, probe, resumed)
    evaluation_source = find_evaluation_source(resolved, source, probe, reaper)
    hindsight_warnings = check_hindsight(resolved, probe)

    size = sizing.rollout_size(resolved, source, probe)
    config = size.applied_to(resolved.config).model_copy(update={"env": factory.config})
    hosts, on_cluster = config.layout.learners, machines.cluster is not None
    footprint = sizing.host_footprint(config, size, probe)
    env_bytes = 0 if on_cluster else sizing.env_bytes(size, probe) / hosts
    devices = choose_devices(resolved, probed, size, footprint)
    why_on_host = None
    if probed.compiled:
        why_on_host = why_not_on_device(config, probe, size, footprint, devices)
    on_device = probed.compiled and not why_on_host
    on_host = footprint
    if on_device and not devices.use().learners_on_cpu:
        on_host = footprint._replace(rollout_bytes=0, replay_bytes=0)
    spare_bytes = sizing.check_memory(resolved, on_host, env_bytes, probe.roles.values())
    if not on_device:
        check_actor_devices(resolved, devices, ceil_div(size.groups, hosts))
    if hosts > 1:
        check_equal_shares(resolved, config, probe, len(devices.learners))

    steps_done = resumed.env_steps if resumed else 0
    workload = _host_workload(config, size, probe, footprint, devices, steps_done)
    choice = choose_layout(
        resolved, probed, workload, devices, inputs.fixed_players, machines, spare_bytes
    )
    if on_cluster or hosts > 1:
        machines = machines._replace(code_bundle=CodeBundle.of(config))
    if choice.layout.workers or size.groups > 1:
        factory.close()  # The run cannot reuse any envs that the probe left running.

    from podrace.nets.sizes import network_size  # It needs JAX, which loads during the probe.

    learns_on_host = not on_device and devices.use().learners_on_cpu
    facts = RunFacts(
        work=workload._replace(lag=0) if on_device else workload,  # One program overlaps nothing.
        machine=choice.machine,
        layout=choice.layout,
        placements=choice.placements,
        devices=devices.use(),
        first_round=resumed.progress["rounds"] + 1 if resumed else 1,
        first_step=steps_done,
        rounds_per_call=rounds_per_call(config, size, footprint, devices) if on_device else 0,
        bfloat16_speedup=bfloat16_speedup(config, probe.roles) if learns_on_host else 1.0,
        **facts_from_config(config, probe.roles, probe.agents_per_env, network_size),
    )
    role_warnings = role_checks.role_warnings(
        config, probe.roles, probe.teams, roles_may_appear=factory.many_matches
    )
    role_warnings += network_checks.idle_setting_warnings(config, probe.roles) + hindsight_warnings
    role_warnings += network_checks.custom_network_warnings(resolved, probe.roles)
    uses_cpu = learns_on_host or (devices.actors_on_cpu and not on_device)
    if uses_cpu:
        role_warnings += kernel_warnings(config, probe.roles, learns_on_cpu=learns_on_host)
    return Plan(
        config=config,
        source=source,
        probe=probe,
        envs=size.envs,
        groups=size.groups,
        devices=devices,
        machines=machines,
        layout=choice.layout,
        layout_reason=_describe_layout(choice.reason, on_device, why_on_host),
        facts=facts,
        warnings=[
            *probe.warnings,
            *role_warnings,
            *device_warnings(resolved, devices),
            *factory.warnings,
        ],
        fixed_players=inputs.fixed_players,
        starting_weights=inputs.starting_weights,
        opponents=inputs.opponents,
        demos=inputs.demos,
        evaluation_source=evaluation_source,
        kernels=usable_library(config) if uses_cpu else None,
        probed=as_probed,
        learner_reason=learner_reason,
    )


def _describe_layout(reason: str, on_device: bool, why_on_host: str | None) -> str:
    if on_device:
        return f"{reason}, and whole rounds run on the device"
    if why_on_host:
        return f"{reason}; each rollout is copied to the host, because {why_on_host}"
    return reason


def _load_role_inputs(
    resolved: ResolvedConfig, probe: Probe, resumed: Checkpoint | None
) -> _RoleInputs:
    fixed_players = find_fixed_players(resolved, probe.roles, resumed)
    starting_weights = {} if resumed else find_starting_weights(resolved, probe.roles)
    demos = DemoLibrary(resolved, probe.roles, fixed_players)
    learning = {role: spec for role, spec in probe.roles.items() if role not in fixed_players}
    network_checks.check_networks(resolved, learning)
    opponents = []
    if resolved.config.eval.every_steps:
        opponents = find_opponents(resolved, probe.roles, probe.teams, learning)
    return _RoleInputs(fixed_players, starting_weights, demos, opponents)


def _host_workload(
    config: Config,
    size: RolloutSize,
    probe: Probe,
    footprint: Footprint,
    devices: Devices,
    steps_done: int,
) -> Workload:
    """Return what one learner host's CPUs have to do, for the cost model."""
    hosts = config.layout.learners
    steps_left = sizing.planned_steps(config, probe) - steps_done
    learns_on_cpu = devices.learners[0].platform == "cpu"
    return Workload(
        instances=size.instances // hosts,
        groups=size.groups // hosts,
        envs=size.envs // hosts,
        length=size.length,
        rounds=max(1, ceil_div(steps_left, size.envs * size.length)),
        lag=config.rollout.most_lag,
        step_cpu_s=probe.step_cpu_s,
        step_wait_s=probe.step_wait_s,
        inference_flops=footprint.inference_flops if devices.actors_on_cpu else 0.0,
        learning_flops=footprint.learning_flops if learns_on_cpu else 0.0,
        worker_bytes=probe.process_bytes,
        observation_bytes=sum(
            spec.observation_bytes * probe.agents_per_env.get(role, 1)
            for role, spec in probe.roles.items()
        ),
        slowness=probe.slowness,
        acts_on_kernels=devices.actors_on_cpu and covers_all_roles(config, probe.roles),
    )
