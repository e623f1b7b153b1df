"""Probes a run's env while JAX loads. The probe runs in another process if it can."""

import importlib
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import LayoutConfig
from podrace.core.errors import EnvError, InputError
from podrace.core.interrupts import Interrupts
from podrace.core.seeding import RandomStreams
from podrace.diagnosis.footprint import minimum_footprint
from podrace.envs.external.factory import ExternalFactory
from podrace.envs.probe import Probe, probe_env
from podrace.envs.source import EnvSource
from podrace.planning.sizing import ceil_div, check_memory, envs_and_groups
from podrace.workers.in_process import InProcessSupervisor
from podrace.workers.reaper import Reaper
from podrace.workers.subprocess_call import run_in_subprocess


class ProbeResult(NamedTuple):
    """A probe, and what it already decides about the layout."""

    probe: Probe
    compiled: bool
    """Whether the env is to step inside a compiled program."""
    inline_because: str | None
    """Why there will be no workers, if that is decided."""


def run_probe(
    resolved: ResolvedConfig,
    source: EnvSource,
    run_streams: RandomStreams,
    interrupts: Interrupts,
    reaper: Reaper,
) -> ProbeResult:
    """Probe the env. An external simulator's envs stay for the run, so `run_streams` seeds them."""
    config, layout, factory = resolved.config, resolved.config.layout, source.factory
    may_compile = may_compile_env(layout)
    packed_source, inline_because = _pack_for_workers(layout, source)
    envs, groups = envs_and_groups(config, factory)
    # An absurd number of envs is refused before any is made.
    check_memory(resolved, minimum_footprint(config, ceil_div(envs, layout.learners)), 0)
    group_envs = ceil_div(envs, groups)
    streams = RandomStreams(config.seed)

    def load_jax() -> None:
        with interrupts.held():  # An exception in the middle of its import can abort the process.
            importlib.import_module("podrace.algorithms.on_policy")
            importlib.import_module("podrace.nets.devices").start_jax()

    if isinstance(factory, ExternalFactory):
        with closing(InProcessSupervisor(layout, reaper)) as supervisor, supervisor.running():
            heartbeat = supervisor.new_heartbeat()
            probe = factory.probe(
                heartbeat, source, group_envs, run_streams, config.roles, load_jax
            )
    elif packed_source is None or (factory.compiled and may_compile):
        load_jax()
        with closing(InProcessSupervisor(layout, reaper)) as supervisor, supervisor.running():
            probe = probe_env(supervisor.new_heartbeat(), source, group_envs, streams, may_compile)
    else:
        with run_in_subprocess(
            "the probe", layout, reaper, probe_env, packed_source, group_envs, streams, may_compile
        ) as wait_for_probe:
            load_jax()
            with _hint_at_hidden_gpu():
                probe = wait_for_probe()
    layout_is_auto = layout.inference == layout.workers == "auto" and not layout.cluster
    if factory.outside and groups == 1 and layout_is_auto:
        inline_because = "the players are processes of their own"
    if may_compile and probe.jax_traits and probe.jax_traits.is_board_game:
        inline_because = "the games move together in JAX, and the host keeps their turns"
    return ProbeResult(probe, probe.compiled and may_compile, inline_because)


@contextmanager
def _hint_at_hidden_gpu() -> Iterator[None]:
    """The probe's process has no GPU, as a worker has none."""
    try:
        yield
    except EnvError as error:
        if not re.search(r"(?i)cuda|\bgpus?\b|\begl|nvidia", str(error)):
            raise
        raise EnvError(
            f"{error}\nWorkers cannot see the GPU. If the env needs it, use --workers 0."
        ) from None


def may_compile_env(layout: LayoutConfig) -> bool:
    """Whether the settings let an env that is written in JAX step in a compiled program."""
    if layout.cluster and layout.learners == 1:  # The cluster is there to run workers.
        return False
    return layout.inference in ("auto", "compiled") and layout.workers in ("auto", 0)


def _pack_for_workers(layout: LayoutConfig, source: EnvSource) -> tuple[bytes | None, str | None]:
    """Return the packed source and None, or None and the reason why there will be no workers."""
    if layout.cluster or layout.learners > 1:
        source.pack()  # Other machines need it even with no workers, so let this raise.
    if layout.workers == 0:
        return None, "as asked"
    try:
        return source.pack(), None
    except InputError:
        if layout.workers != "auto" or layout.inference in ("central", "local"):
            raise
        reason = "the function that makes the env cannot be sent to a worker"
        return None, source.factory.in_process_only or reason
