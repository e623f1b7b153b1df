"""Takes the first look at a run's env, in a worker if it can, while JAX loads."""

import importlib
from contextlib import closing
from typing import NamedTuple

from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import Config
from podrace.core.errors import InputError
from podrace.core.interrupts import Interrupts
from podrace.core.seeding import RandomStreams
from podrace.diagnosis.footprint import footprint
from podrace.envs.factories import Outside
from podrace.envs.probe import Probe, probe_env
from podrace.envs.source import EnvSource
from podrace.planning import sizing
from podrace.workers.in_process import InProcess
from podrace.workers.reaper import Reaper
from podrace.workers.subprocess_call import run_in_subprocess


class ProbeResult(NamedTuple):
    probe: Probe
    compiled: bool
    """Whether the env is to step inside a compiled program."""
    inline_because: str | None
    """Why there will be no workers, if that is settled already."""


def look(
    resolved: ResolvedConfig,
    source: EnvSource,
    life: RandomStreams,
    interrupts: Interrupts,
    reaper: Reaper,
) -> ProbeResult:
    """`life` seeds the envs that the run will keep, if it keeps any."""
    config, asked, factory = resolved.config, resolved.config.layout, source.factory
    may_compile = asked.inference in ("auto", "compiled") and asked.workers in ("auto", 0)
    may_compile &= not (asked.cluster and asked.learners == 1)
    packed, inline_because = _pack(config, source)
    envs, groups = sizing.envs_and_groups(config, factory)
    sizing.refuse_if_too_big(resolved, footprint(config, -(-envs // asked.learners), {}, {}), 0)
    count = -(-envs // groups)
    arguments = count, RandomStreams(config.seed), may_compile

    def load_jax() -> None:
        with interrupts.held():  # An exception in the middle of its import can abort the process.
            importlib.import_module("podrace.algorithms.on_policy")
            importlib.import_module("podrace.nets.devices").start_jax()

    if isinstance(factory, Outside):
        with closing(InProcess(asked, reaper)) as host, host.running():
            probe = factory.probe(host.new_heartbeat(), source, count, life, config.roles, load_jax)
    elif packed is None or (factory.compiled and may_compile):
        load_jax()
        with closing(InProcess(asked, reaper)) as host, host.running():
            probe = probe_env(host.new_heartbeat(), source, *arguments)
    else:
        with run_in_subprocess("the probe", asked, reaper, probe_env, packed, *arguments) as result:
            load_jax()
            probe = result()
    left_open = asked.inference == asked.workers == "auto" and not asked.cluster
    if factory.outside and groups == 1 and left_open:
        inline_because = "the players are processes of their own"
    return ProbeResult(probe, probe.compiled and may_compile, inline_because)


def _pack(config: Config, source: EnvSource) -> tuple[bytes | None, str | None]:
    """Return the source as workers need it, or else why there will be no workers."""
    if config.layout.cluster or config.layout.learners > 1:
        source.pack()  # Other machines need it, whatever the workers.
    if config.layout.workers == 0:
        return None, "as asked"
    try:
        return source.pack(), None
    except InputError:
        if config.layout.workers != "auto" or config.layout.inference in ("central", "local"):
            raise
        unsent = "the function that makes the env cannot be sent to a worker"
        return None, source.factory.in_process_only or unsent
