"""Chooses a run's devices, its placement and its number of workers."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from podrace.config.algorithms import traits_of
from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import Config
from podrace.core import machine as this_machine
from podrace.core.errors import InputError
from podrace.core.matchups import FrozenPolicy, PlayersByRole
from podrace.core.references import in_running_script
from podrace.diagnosis.cost_model import (
    Layout,
    Machine,
    PlacementName,
    Workload,
    choose_quickest_layout,
)
from podrace.diagnosis.footprint import Footprint
from podrace.distributed.machines import Machines
from podrace.planning.probe import ProbeResult, may_compile_env
from podrace.planning.sizing import RolloutSize

if TYPE_CHECKING:
    from podrace.nets.devices import Devices

_MEMORY_FOR_WORKERS = 0.8
"""The fraction of the spare memory that workers may take."""
_HEAVY_INFERENCE_FLOPS = 2e7
"""From this much arithmetic in a group's inference, an accelerator should beat the round trip."""
_HEAVY_GRADIENT_STEP_FLOPS = 2e7
"""A CPU does this much in about the 200 us that an accelerator needs for any gradient step."""
_MANY_JAX_ENVS = 256


class LayoutChoice(NamedTuple):
    """A layout, and what `podrace explain` needs to know about the choice."""

    layout: Layout
    reason: str
    machine: Machine
    """What the rollout workers have to run on."""
    placements: list[PlacementName]
    """Those that `explain` may advise."""


def choose_devices(
    resolved: ResolvedConfig, probed: ProbeResult, size: RolloutSize, footprint: Footprint
) -> Devices:
    """Return the devices that the layout names. `auto` keeps light work on the CPU.

    A CPU computes a small step sooner than an accelerator can launch its kernels.
    """
    from podrace.nets.devices import find_devices

    config, jax_traits = resolved.config, probed.probe.jax_traits
    round_steps = size.envs * size.length
    gradient_steps = max(
        traits_of(config.algorithm_of(role)).gradient_steps_per_transition(round_steps)
        for role in probed.probe.roles or [""]
    )
    heavy_inference = footprint.inference_flops * size.envs / size.groups >= _HEAVY_INFERENCE_FLOPS
    heavy_learning = footprint.learning_flops >= _HEAVY_GRADIENT_STEP_FLOPS * gradient_steps
    heavy_learning = heavy_learning or heavy_inference
    if config.layout.cluster and config.layout.learners == 1:
        heavy_inference = False
    elif jax_traits and may_compile_env(config.layout):
        heavy_envs = jax_traits.is_physics or size.envs >= _MANY_JAX_ENVS
        heavy_inference = heavy_learning = heavy_learning or heavy_envs
    try:
        return find_devices(
            config.layout.devices, heavy_inference=heavy_inference, heavy_learning=heavy_learning
        )
    except InputError as error:
        raise resolved.error("layout.devices", str(error)) from None


def check_actor_devices(resolved: ResolvedConfig, devices: Devices, groups: int) -> None:
    """Refuse more inference devices than a host has groups of envs."""
    if len(devices.actors) > groups:
        raise resolved.error(
            "layout.devices",
            f"{len(devices.actors)} actor devices need as many rollout.groups, not {groups}.",
        )


def device_warnings(resolved: ResolvedConfig, devices: Devices) -> list[tuple[str, str]]:
    """Return the kind and the message of each."""
    from podrace.nets.devices import unused_card

    requested = resolved.config.layout.devices
    warnings = []
    if requested != "cpu" and (cause := unused_card()):
        warnings.append(("gpu_unused", cause))
    elif requested == "1gpu" and devices.learners[0].platform == "cpu":
        warnings.append(("gpu_unused", "There is no GPU here, so 1gpu runs on the CPU."))
    if devices.separate and not resolved.config.rollout.most_lag:
        advice = (
            "At lag 0 nothing overlaps: actor and learner devices take turns. Set rollout.lag to 1."
        )
        warnings.append(("no_overlap", advice))
    return warnings


def choose_layout(
    resolved: ResolvedConfig,
    probed: ProbeResult,
    workload: Workload,
    devices: Devices,
    fixed_players: PlayersByRole,
    machines: Machines,
    spare_bytes: float,
) -> LayoutChoice:
    """Choose the quickest layout that the settings, the env and the machines allow."""
    hosts = resolved.config.layout.learners
    if machines.cluster is not None:
        if not devices.actors_on_cpu:
            raise resolved.error("layout.devices", "a cluster's actors use the CPU. Try acpu_l0.")
        choice = _choose_among(
            resolved, probed, workload, machines.capacity(), ["central", "local"]
        )
    else:
        machine = Machine(this_machine.usable_cpus(), _MEMORY_FOR_WORKERS * spare_bytes)
        why_not_local = _why_not_local(resolved.config, devices, fixed_players)
        placements: list[PlacementName] = ["inline", "central"]
        if not why_not_local:
            placements.append("local")
        choice = _choose_among(resolved, probed, workload, machine, placements, why_not_local)
    if hosts > 1:
        choice = choice._replace(placements=[])
    if hosts > 1 or machines.cluster is not None:
        choice = choice._replace(reason=f"{choice.reason}; {machines.describe(hosts)}")
    return choice


def _choose_among(
    resolved: ResolvedConfig,
    probed: ProbeResult,
    workload: Workload,
    machine: Machine,
    placements: list[PlacementName],
    why_not_local: str | None = None,
) -> LayoutChoice:
    requested = resolved.config.layout
    if probed.compiled:
        return LayoutChoice(Layout("compiled", 0), "the env is written in JAX", machine, [])
    if requested.inference == "compiled":
        raise resolved.error(
            "layout.inference",
            "compiled needs an env written in JAX for one agent, and no workers.",
        )
    if probed.inline_because:
        advisable: list[PlacementName] = placements if requested.workers == 0 else ["inline"]
        return LayoutChoice(Layout("inline", 0), probed.inline_because, machine, advisable)
    if requested.inference == "local" and why_not_local:
        raise resolved.error("layout.inference", why_not_local)
    workers = None if requested.workers == "auto" else requested.workers
    allowed = [name for name in placements if requested.inference in ("auto", name)]
    layout, reason = choose_quickest_layout(workload, machine, workers, allowed)
    return LayoutChoice(layout, reason, machine, placements)


def _why_not_local(config: Config, devices: Devices, fixed_players: PlayersByRole) -> str | None:
    """Return the reason why workers cannot run their own inference, if there is one."""
    if not devices.actors_on_cpu:
        return "local workers run inference on the CPU. Use central, or devices like acpu_l0."
    networks = [config.network_of(role) for role in ("", *config.roles)]
    user_code: list[object] = []
    for player in fixed_players.values():
        if isinstance(player, FrozenPolicy):
            networks.append(player.network)
        elif player.function:
            user_code.append(player.function)
    user_code += [network.custom.id for network in networks if network.custom]
    if not all(map(_workers_can_import, user_code)):
        return (
            "local workers must import network.custom, and any fixed role's function. Name them "
            "as file.py:name, or use central."
        )
    return None


def _workers_can_import(code: object) -> bool:
    """They can if it is a reference, and not one to the running script."""
    return isinstance(code, str) and isinstance(in_running_script(code), str)
