"""Settles what a config leaves to `auto`, and refuses a run that cannot work, before it starts."""

import importlib
from contextlib import closing
from typing import NamedTuple

from podrace.config.resolve import Resolved
from podrace.config.schema import DEFAULT_ENVS, Config, default_groups
from podrace.core import machine
from podrace.core.errors import InputError, format_bytes
from podrace.core.seeding import Streams
from podrace.diagnosis.cost import Layout, Machine, Workload, choose
from podrace.diagnosis.footprint import Footprint, footprint
from podrace.envs.hosts import InProcess, in_worker
from podrace.envs.probe import Probe, probe_env
from podrace.envs.source import EnvSource
from podrace.envs.workers.reaper import Reaper


class Plan(NamedTuple):
    config: Config
    """With the numbers of envs and groups filled in."""
    source: EnvSource
    probe: Probe
    envs: int
    groups: int
    layout: Layout
    reason: str


def make_plan(resolved: Resolved, source: EnvSource, steps_done: int, reaper: Reaper) -> Plan:
    config, rollout = resolved.config, resolved.config.rollout
    envs = DEFAULT_ENVS if rollout.envs == "auto" else rollout.envs
    _refuse_if_too_big(resolved, footprint(config, envs, []), 0)
    groups = default_groups(envs) if rollout.groups == "auto" else rollout.groups

    packed, inline_because = _pack(config, source)
    arguments = -(-envs // groups), Streams(config.seed)
    if packed is None:
        with closing(InProcess(config.layout, reaper)) as host, host.running():
            probe = probe_env(host.pulse, source, *arguments)
    else:
        with in_worker("the probe", config.layout, reaper, probe_env, packed, *arguments) as result:
            importlib.import_module("podrace.algorithms.ppo")  # JAX loads while the probe runs.
            probe = result()

    width = 1 if source.sized else probe.width
    if rollout.envs == "auto" and width > 1:
        envs = width
    if envs % width:
        raise resolved.error(
            "rollout.envs",
            f"rollout.envs must be a multiple of the {width} envs in each vector env; it is "
            f"{envs}. Or give the function that makes it a num_envs parameter.",
        )
    if rollout.groups == "auto":
        groups = min(default_groups(envs), envs // width)
    if groups > envs // width:
        raise resolved.error(
            "rollout.groups",
            f"rollout.groups must be from 1 to the {envs // width} env instances; it is {groups}.",
        )
    instances = groups if source.sized else envs // width
    needs = footprint(config, envs, probe.roles.values())
    # The probe cannot tell a small env's memory from the allocator's noise.
    envs_bytes = instances * probe.instance_bytes * (probe.instance_bytes > 20e6)
    spare_bytes = _refuse_if_too_big(resolved, needs, envs_bytes)

    layout, reason = Layout("inline", 0), inline_because
    if packed is not None:
        work = Workload(
            instances=instances,
            groups=groups,
            envs=envs,
            length=rollout.length,
            rounds=max(1, -(-(config.stop.steps - steps_done) // (envs * rollout.length))),
            lag=rollout.lag,
            step_cpu_s=probe.step_cpu_s,
            step_wait_s=probe.step_wait_s,
            inference_flops=needs.inference_flops,
            learning_flops=needs.learning_flops,
            worker_bytes=probe.process_bytes,
        )
        workers, inference = config.layout.workers, config.layout.inference
        layout, reason = choose(
            work,
            Machine(machine.usable_cpus(), 0.8 * spare_bytes),
            None if workers == "auto" else workers,
            None if inference == "auto" else inference,
        )
    filled = rollout.model_copy(update={"envs": envs, "groups": groups})
    config = config.model_copy(update={"rollout": filled})
    return Plan(config, source, probe, envs, groups, layout, reason)


def _pack(config: Config, source: EnvSource) -> tuple[bytes | None, str]:
    """Return the source as workers need it, or else why there will be no workers."""
    if config.layout.workers == 0:
        return None, "as asked"
    try:
        return source.pack(), ""
    except InputError:
        if config.layout.workers != "auto" or config.layout.inference != "auto":
            raise
        return None, "the function that makes the env cannot be sent to a worker"


def _refuse_if_too_big(resolved: Resolved, needs: Footprint, envs_bytes: float) -> float:
    """Return the memory that is left over."""
    parts = {
        "rollout.length": (needs.rollout_bytes, "the rollout", "rollout.envs or rollout.length"),
        "rollout.envs": (envs_bytes, "the envs", "rollout.envs"),
        "network.hidden": (needs.network_bytes, "the networks", "network.hidden"),
    }
    needed, free = sum(size for size, _, _ in parts.values()), machine.available_memory()
    if needed > free:
        setting = max(parts, key=lambda name: parts[name][0])
        raise resolved.error(
            setting,
            f"this run needs about {format_bytes(needed)} of memory, mostly for "
            f"{parts[setting][1]}, and {format_bytes(free)} is free. Lower {parts[setting][2]}.",
        )
    return free - needed
