"""Settles what a config leaves to `auto`, and refuses a run that cannot work, before it starts."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

from podrace.api import sizing
from podrace.api.casting import check_cast, lonely_roles, unseen_roles, without_strays
from podrace.api.demos import Library
from podrace.api.interrupts import Interrupts
from podrace.api.machines import Machines, refuse_unshared
from podrace.api.players import Opponent, find_opponents, fixed_players, starting_weights
from podrace.config.resolve import Resolved
from podrace.config.schema import Config
from podrace.core import machine
from podrace.core.actions import known_bounds
from podrace.core.errors import InputError
from podrace.core.lineup import Contestant, Saved, Scripted
from podrace.core.references import in_running_script
from podrace.core.seeding import Streams
from podrace.core.spaces import RoleSpec
from podrace.diagnosis.cost import Layout, Machine, Name, Workload, choose
from podrace.diagnosis.facts import Facts, from_settings
from podrace.diagnosis.footprint import footprint
from podrace.envs.hosts import InProcess, in_worker
from podrace.envs.probe import Probe, probe_env
from podrace.envs.source import EnvSource
from podrace.envs.unity.probe import probe_players
from podrace.envs.workers.reaper import Reaper
from podrace.runs.checkpoints import Checkpoint, SavedRole
from podrace.runtime.luggage import Luggage

if TYPE_CHECKING:
    from podrace.runtime.devices import Devices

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
    facts: Facts
    warnings: list[tuple[str, str]]
    """The kind and the message of each."""
    fixed: Contestant
    starts: Mapping[str, SavedRole]
    """The weights that roles of a new run start from, if they name their own."""
    opponents: list[Opponent]
    """Those of periodic evaluation."""
    demos: Library
    machines: Machines = Machines()


def make_plan(
    resolved: Resolved,
    source: EnvSource,
    resumed: Checkpoint | None,
    interrupts: Interrupts,
    reaper: Reaper,
    machines: Machines,
) -> Plan:
    steps_done = resumed.env_steps if resumed else 0
    config, asked = resolved.config, resolved.config.layout
    may_compile = asked.inference in ("auto", "compiled") and asked.workers in ("auto", 0)
    hosts, on_ray = asked.learners, machines.cluster is not None
    may_compile &= not on_ray
    packed, inline_because = _pack(config, source)
    streams = Streams(config.seed, len(resumed.progress["resumed_at"]) + 1 if resumed else 0)
    probe = _probe(resolved, source, packed, may_compile, streams, interrupts, reaper)
    resolved = without_strays(resolved, probe.roles, probe.teams)
    config, cast = resolved.config, (probe.roles, probe.teams)
    check_cast(resolved, *cast)
    league = resumed and resumed.progress["league"]
    if resumed and (league["teams"] if league else []) != [*probe.teams] * (len(probe.teams) > 1):
        raise resolved.error(
            "env", "a run keeps its teams, and this env has others. Use --init-from."
        )
    fixed = fixed_players(resolved, probe.roles, resumed)
    starts = {} if resumed else starting_weights(resolved, probe.roles)
    demos = Library(resolved, probe.roles, fixed)
    learning = probe.roles.keys() - fixed.keys()
    _refuse_squashing_without_bounds(resolved, {role: probe.roles[role] for role in learning})
    opponents = find_opponents(resolved, *cast, learning) if config.eval.every_steps else []
    envs, groups, instances = sizing.sizes(resolved, source, probe)
    filled = {"envs": envs, "groups": groups, "length": sizing.round_length(config, envs, probe)}
    rollout = config.rollout.model_copy(update=filled)
    config = config.model_copy(update={"rollout": rollout})
    needs = footprint(config, -(-envs // hosts), probe.roles, probe.crowds)
    envs_bytes = instances * probe.instance_bytes * (probe.instance_bytes > _NOISE_BYTES)
    spare_bytes = sizing.refuse_if_too_big(resolved, needs, 0 if on_ray else envs_bytes / hosts)

    compiled = probe.compiled and may_compile
    heavy = compiled or needs.inference_flops * envs / groups >= _HEAVY_FLOPS
    devices, warnings = _devices(resolved, -(-groups // hosts), heavy and not on_ray)
    if hosts > 1:
        refuse_unshared(resolved, config, probe, len(devices.learners))
    work = Workload(
        instances=instances // hosts,
        groups=groups // hosts,
        envs=envs // hosts,
        length=rollout.length,
        rounds=max(
            1, -(-(sizing.planned_steps(config, probe) - steps_done) // (envs * rollout.length))
        ),
        lag=rollout.most_lag,
        step_cpu_s=probe.step_cpu_s,
        step_wait_s=probe.step_wait_s,
        inference_flops=needs.inference_flops * devices.actors_on_cpu,
        learning_flops=needs.learning_flops * (devices.learners[0].platform == "cpu"),
        worker_bytes=probe.process_bytes,
        observation_bytes=sum(
            spec.observation_bytes * probe.crowds.get(role, 1) for role, spec in probe.roles.items()
        ),
    )
    here = Machine(machine.usable_cpus(), 0.8 * spare_bytes)
    obstacle = _obstacle_to_local(config, devices, fixed)
    possible: list[Name] = ["inline", "central"] if obstacle else ["inline", "central", "local"]
    left_open = asked.inference == asked.workers == "auto" and not on_ray
    if config.env.is_unity and groups == 1 and left_open:
        packed, inline_because = None, "the players are processes of their own"
    if on_ray:
        if not devices.actors_on_cpu:
            raise resolved.error("layout.devices", "a cluster's actors use the CPU. Try acpu_l0.")
        here, possible, obstacle = machines.capacity(), ["central", "local"], None
    if compiled:
        layout, reason, possible = Layout("compiled", 0), "the env is written in JAX", []
    elif asked.inference == "compiled":
        raise resolved.error(
            "layout.inference", "compiled needs an env written in JAX, and no workers."
        )
    elif packed is None:
        layout, reason = Layout("inline", 0), inline_because
        possible = possible if asked.workers == 0 else ["inline"]
    elif asked.inference == "local" and obstacle:
        raise resolved.error("layout.inference", obstacle)
    else:
        workers = None if asked.workers == "auto" else asked.workers
        allowed = [name for name in possible if asked.inference in ("auto", name)]
        layout, reason = choose(work, here, workers, allowed)

    if on_ray or hosts > 1:
        machines = machines._replace(luggage=Luggage.of(config))
        reason += f"; {machines.describe(hosts)}"
        possible = possible * on_ray
    if layout.workers or groups > 1:
        source.factory.close()
    warnings = [*probe.warnings, *lonely_roles(config, probe.teams), *warnings]
    warnings += [*source.factory.warnings, *unseen_roles(config, probe.roles)]
    facts = Facts(
        work,
        here,
        layout,
        possible,
        devices.use(),
        first_round=(resumed.progress["rounds"] if resumed else 0) + 1,
        first_step=steps_done,
        **from_settings(config, probe.roles, probe.crowds),
    )
    placed = devices, layout, reason, facts, warnings
    return Plan(
        config, source, probe, envs, groups, *placed, fixed, starts, opponents, demos, machines
    )


def _refuse_squashing_without_bounds(resolved: Resolved, specs: Mapping[str, RoleSpec]) -> None:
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


def _pack(config: Config, source: EnvSource) -> tuple[bytes | None, str]:
    """Return the source as workers need it, or else why there will be no workers."""
    if config.layout.cluster or config.layout.learners > 1:
        source.pack()  # Other machines need it, whatever the workers.
    if config.layout.workers == 0:
        return None, "as asked"
    try:
        return source.pack(), ""
    except InputError:
        if config.layout.workers != "auto" or config.layout.inference in ("central", "local"):
            raise
        unsent = "the function that makes the env cannot be sent to a worker"
        return None, source.factory.in_process_only or unsent


def _probe(
    resolved: Resolved,
    source: EnvSource,
    packed: bytes | None,
    may_compile: bool,
    life: Streams,
    interrupts: Interrupts,
    reaper: Reaper,
) -> Probe:
    config = resolved.config
    envs, groups = sizing.envs_and_groups(config)
    sizing.refuse_if_too_big(
        resolved, footprint(config, -(-envs // config.layout.learners), {}, {}), 0
    )
    arguments = -(-envs // groups), Streams(config.seed), may_compile

    def load_jax() -> None:
        with interrupts.held():  # An exception in the middle of its import can abort the process.
            importlib.import_module("podrace.algorithms.on_policy")
            importlib.import_module("podrace.runtime.devices").start_jax()

    if config.env.is_unity:
        with closing(InProcess(config.layout, reaper)) as host, host.running():
            looking = arguments[0], life, config.roles, load_jax
            return probe_players(host.new_pulse(), source, *looking)
    if packed is None or (source.factory.compiled and may_compile):
        load_jax()
        with closing(InProcess(config.layout, reaper)) as host, host.running():
            return probe_env(host.new_pulse(), source, *arguments)
    with in_worker("the probe", config.layout, reaper, probe_env, packed, *arguments) as result:
        load_jax()
        return result()


def _devices(resolved: Resolved, groups: int, heavy: bool) -> tuple[Devices, list[tuple[str, str]]]:
    from podrace.runtime.devices import find_devices, unused_card

    text, warnings = resolved.config.layout.devices, []
    try:
        devices = find_devices(text, heavy_inference=heavy)
    except InputError as error:
        raise resolved.error("layout.devices", str(error)) from None
    if len(devices.actors) > groups:
        raise resolved.error(
            "layout.devices",
            f"{len(devices.actors)} actor devices need as many rollout.groups, not {groups}.",
        )
    if text != "cpu" and (cause := unused_card()):
        warnings.append(("gpu_unused", cause))
    elif text == "1gpu" and devices.learners[0].platform == "cpu":
        warnings.append(("gpu_unused", "There is no GPU here, so 1gpu runs on the CPU."))
    if devices.separate and not resolved.config.rollout.most_lag:
        advice = (
            "At lag 0 nothing overlaps: actor and learner devices take turns. Set rollout.lag to 1."
        )
        warnings.append(("no_overlap", advice))
    return devices, warnings


def _obstacle_to_local(config: Config, devices: Devices, fixed: Contestant) -> str | None:
    networks = [config.network_of(role) for role in ("", *config.roles)]
    networks += [player.network for player in fixed.values() if isinstance(player, Saved)]
    code = [network.custom.id for network in networks if network.custom]
    code += [p.function for p in fixed.values() if isinstance(p, Scripted) and p.function]
    if not devices.actors_on_cpu:
        return "local workers run inference on the CPU. Use central, or devices like acpu_l0."
    if not all(isinstance(it, str) and isinstance(in_running_script(it), str) for it in code):
        return (
            "local workers must import network.custom, and any fixed role's function. Name them "
            "as file.py:name, or use central."
        )
    return None
