"""A brief look at one instance of an env: its roles, its cost, and whether it can be replayed."""

import statistics
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from time import perf_counter, process_time
from typing import NamedTuple

import psutil

from podrace.core.actions import ActionDecoder, random_actions
from podrace.core.learner import digest
from podrace.core.seeding import Streams, global_generator_state, seed_global_generators
from podrace.core.spaces import RoleSpec
from podrace.core.steps import Env, Step
from podrace.core.validation import find_fault
from podrace.envs.pulse import Pulse
from podrace.envs.source import EnvSource

_TIMING_S = 0.1
_FEWEST_STEPS = 6
_SLOW_CONSTRUCTION_S = 1.0


class Probe(NamedTuple):
    roles: dict[str, RoleSpec]
    width: int
    """The envs in the instance. Costs are for one step of them all."""
    step_cpu_s: float
    step_wait_s: float
    """Wall time in which the env used no CPU of its own process."""
    instance_bytes: int
    process_bytes: int
    """The resident memory of a process that holds one instance."""
    uses_global_generator: bool
    ignores_seed: bool


class Played(NamedTuple):
    step: Step
    wall_s: float
    cpu_s: float


def play_randomly(env: Env, streams: Streams) -> Iterator[Played]:
    """Yield a reset, then steps of legal random actions, until the env gives faulty data."""
    rng = streams.generator("random play")
    decoders: dict[str, ActionDecoder] = {}
    step = env.reset(streams.seeds("probe", range(env.num_envs)))
    yield Played(step, 0.0, 0.0)
    while True:
        actions = {}
        for role, (_, deciding) in step.reports.items():
            if deciding is not None and len(deciding.env):
                spec = env.roles[role]
                if find_fault(spec, deciding.obs, deciding=True):
                    return
                if role not in decoders:
                    decoders[role] = ActionDecoder(spec)
                actions[role] = decoders[role](random_actions(spec, deciding.obs, rng))
        wall, cpu = perf_counter(), process_time()
        step = env.step(actions)
        yield Played(step, perf_counter() - wall, process_time() - cpu)


def fingerprint(step: Step) -> str:
    return digest(
        {
            f"{role} {index}": {"reward": rows.reward, "env": rows.env, **rows.obs}
            for role, report in step.reports.items()
            for index, rows in enumerate(report)
            if rows is not None
        }
    )


def probe_env(pulse: Pulse, source: EnvSource, count: int, streams: Streams) -> Probe:
    """`count` is how many envs to ask of a sized source."""
    envs, seed = range(count if source.sized else 1), streams.seeds("global", range(1))[0]
    process = psutil.Process()
    seed_global_generators(seed)
    generators = global_generator_state()

    def trace(env: Env, steps: int) -> list[str]:
        return [fingerprint(played.step) for played in islice(play_randomly(env, streams), steps)]

    started = perf_counter()
    with closing(source.open(pulse, envs, seed)) as env:
        slow = perf_counter() - started > _SLOW_CONSTRUCTION_S
        first: list[str] = []
        cpu_s, wait_s = [], []
        for index, played in enumerate(play_randomly(env, streams)):
            if index < _FEWEST_STEPS:
                first.append(fingerprint(played.step))
                roles = dict(env.roles)  # Not those seen later: that would depend on the clock.
            if index < 2:  # The reset and the first step pay for imports and caches.
                started = perf_counter()
                continue
            cpu_s.append(played.cpu_s)
            wait_s.append(max(0.0, played.wall_s - played.cpu_s))
            if index >= _FEWEST_STEPS and perf_counter() - started > _TIMING_S:
                break
        width, resident = env.num_envs, process.memory_info().rss
        uses_global = global_generator_state() != generators
        # A second instance is the fairer test, as an env may count its own episodes.
        repeats = slow and trace(env, len(first)) == first
    instance_bytes = 0
    if not repeats:
        before = process.memory_info().rss
        with closing(source.open(pulse, envs, seed)) as env:
            repeats = trace(env, len(first)) == first
            instance_bytes = max(0, process.memory_info().rss - before)
    return Probe(
        roles,
        width,
        statistics.fmean(cpu_s or [0.0]),
        statistics.median(wait_s or [0.0]),  # The median ignores being scheduled out.
        instance_bytes,
        resident,
        uses_global,
        not repeats,
    )
