"""Chooses a run's devices, its placement and its number of workers."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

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
from podrace.distributed.machines import Machines
from podrace.planning.probe import ProbeResult

if TYPE_CHECKING:
    from podrace.nets.devices import Devices

_MEMORY_FOR_WORKERS = 0.8
"""The fraction of the spare memory that workers may take."""


class LayoutChoice(NamedTuple):
    """A layout, and what `podrace explain` needs to know about the choice."""

    layout: Layout
    reason: str
    machine: Machine
    """What the rollout workers have to run on."""
    placements: list[PlacementName]
    """Those that `explain` may advise."""


def choose_devices(
    resolved: ResolvedConfig, groups: int, *, heavy_inference: bool
) -> tuple[Devices, list[tuple[str, str]]]:
    """Return the devices for a host with this many groups, and each warning's kind and message."""
    from podrace.nets.devices import find_devices, unused_card

    requested = resolved.config.layout.devices
    try:
        devices = find_devices(requested, heavy_inference=heavy_inference)
    except InputError as error:
        raise resolved.error("layout.devices", str(error)) from None
    if len(devices.actors) > groups:
        raise resolved.error(
            "layout.devices",
            f"{len(devices.actors)} actor devices need as many rollout.groups, not {groups}.",
        )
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
    return devices, warnings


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
            "layout.inference", "compiled needs an env written in JAX, and no workers."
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
