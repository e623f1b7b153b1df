"""Chooses a run's devices, its placement and its number of workers."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import Config
from podrace.core import machine
from podrace.core.errors import InputError
from podrace.core.matchups import Contestant, FrozenPolicy, ScriptedPlayer
from podrace.core.references import in_running_script
from podrace.diagnosis.cost import Layout, Machine, Name, Workload, choose
from podrace.distributed.machines import Machines
from podrace.planning.probe import ProbeResult

if TYPE_CHECKING:
    from podrace.nets.devices import Devices


class LayoutChoice(NamedTuple):
    layout: Layout
    reason: str
    room: Machine
    """What the actors have to run on."""
    possible: list[Name]
    """The placements that `explain` may advise."""


def choose_devices(
    resolved: ResolvedConfig, groups: int, heavy: bool
) -> tuple[Devices, list[tuple[str, str]]]:
    """Also return the kind and the message of each warning."""
    from podrace.nets.devices import find_devices, unused_card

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


def choose_layout(
    resolved: ResolvedConfig,
    found: ProbeResult,
    work: Workload,
    devices: Devices,
    fixed: Contestant,
    machines: Machines,
    spare_bytes: float,
) -> LayoutChoice:
    asked = resolved.config.layout
    if machines.cluster is None:
        room = Machine(machine.usable_cpus(), 0.8 * spare_bytes)
        obstacle = _obstacle_to_local(resolved.config, devices, fixed)
        possible: list[Name] = ["inline", "central"] if obstacle else ["inline", "central", "local"]
    elif devices.actors_on_cpu:
        room, obstacle, possible = machines.capacity(), None, ["central", "local"]
    else:
        raise resolved.error("layout.devices", "a cluster's actors use the CPU. Try acpu_l0.")

    if found.compiled:
        return LayoutChoice(Layout("compiled", 0), "the env is written in JAX", room, [])
    if asked.inference == "compiled":
        raise resolved.error(
            "layout.inference", "compiled needs an env written in JAX, and no workers."
        )
    if found.inline_because:
        possible = possible if asked.workers == 0 else ["inline"]
        return LayoutChoice(Layout("inline", 0), found.inline_because, room, possible)
    if asked.inference == "local" and obstacle:
        raise resolved.error("layout.inference", obstacle)
    workers = None if asked.workers == "auto" else asked.workers
    allowed = [name for name in possible if asked.inference in ("auto", name)]
    return LayoutChoice(*choose(work, room, workers, allowed), room, possible)


def _obstacle_to_local(config: Config, devices: Devices, fixed: Contestant) -> str | None:
    networks = [config.network_of(role) for role in ("", *config.roles)]
    networks += [player.network for player in fixed.values() if isinstance(player, FrozenPolicy)]
    code = [network.custom.id for network in networks if network.custom]
    code += [p.function for p in fixed.values() if isinstance(p, ScriptedPlayer) and p.function]
    if not devices.actors_on_cpu:
        return "local workers run inference on the CPU. Use central, or devices like acpu_l0."
    if not all(isinstance(it, str) and isinstance(in_running_script(it), str) for it in code):
        return (
            "local workers must import network.custom, and any fixed role's function. Name them "
            "as file.py:name, or use central."
        )
    return None
