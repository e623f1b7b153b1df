"""Steps an env with random legal actions, and fingerprints the steps to compare two plays."""

import itertools
from collections.abc import Iterator
from time import perf_counter, process_time
from typing import NamedTuple

from podrace.core import machine
from podrace.core.actions import ActionDecoder, random_actions
from podrace.core.errors import BadData
from podrace.core.learner import digest
from podrace.core.seeding import RandomStreams
from podrace.core.spans import current_timer
from podrace.core.steps import Env, Step
from podrace.core.validation import find_fault

_STEPS_CHECKED_FOR_REUSE = 5
"""In this many first steps, the env is checked for writing to arrays that it has reported."""


class TimedStep(NamedTuple):
    step: Step
    wall_s: float
    cpu_s: float
    queueing_s: float = 0.0
    """The part of `wall_s` in which other programs had every core."""


def play_randomly(
    env: Env, streams: RandomStreams, seed_purpose: str = "probe"
) -> Iterator[TimedStep]:
    """Yield a reset and then steps. It stops only if the env reports an invalid observation.

    A different `seed_purpose` gives the env different seeds, but the same actions.
    """
    rng = streams.generator("random play")
    decoders: dict[str, ActionDecoder] = {}
    step = env.reset(streams.seeds(seed_purpose, range(env.num_envs)))
    yield TimedStep(step, wall_s=0.0, cpu_s=0.0)
    for step_number in itertools.count(1):
        actions = {}
        for role, (_, deciding) in step.reports.items():
            if deciding is not None and len(deciding.env):
                spec = env.roles[role]
                if find_fault(spec, deciding.obs, deciding=True):
                    return
                if role not in decoders:
                    decoders[role] = ActionDecoder(spec)
                actions[role] = decoders[role](random_actions(spec, deciding.obs, rng))
        previous_step = step
        as_reported = fingerprint(step) if step_number <= _STEPS_CHECKED_FOR_REUSE else None
        queueing_start_s = machine.queueing_s()
        cpu_start_s = _cpu_clock_s()
        wall_start_s = perf_counter()
        step = env.step(actions)
        wall_s = perf_counter() - wall_start_s
        cpu_s = _cpu_clock_s() - cpu_start_s
        queueing_s = machine.queueing_s() - queueing_start_s
        if as_reported and fingerprint(previous_step) != as_reported:
            raise BadData(
                f"In step {step_number} the env wrote to arrays that it had already reported. "
                "podrace keeps them to learn from, so report copies."
            )
        yield TimedStep(step, wall_s, cpu_s, queueing_s)


def _cpu_clock_s() -> float:
    """Return the CPU time of this process, and of those that simulate for this thread."""
    return process_time() + current_timer().outside_cpu_s


def fingerprint(step: Step) -> str:
    """Return a hash of a step's observations, rewards and env indices."""
    return digest(
        {
            f"{role} {index}": {"reward": agents.reward, "env": agents.env, **agents.obs}
            for role, report in step.reports.items()
            for index, agents in enumerate(report)
            if agents is not None
        }
    )


def play_fingerprints(
    env: Env, streams: RandomStreams, count: int, seed_purpose: str = "probe"
) -> list[str]:
    """Play randomly, and return the first `count` fingerprints. The first is that of the reset."""
    play = itertools.islice(play_randomly(env, streams, seed_purpose), count)
    return [fingerprint(timed.step) for timed in play]
