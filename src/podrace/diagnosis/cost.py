"""Predicts how long a run takes in each layout, and picks the quickest.

The env's cost is measured. The constants are podrace's own costs on a reference core, and all but
the rates of arithmetic and copying grow with the measured `slowness` of this one.
benchmarks/auto_layout.py checks the choices against real runs.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from podrace.core.errors import format_bytes

INFERENCE_CALL_S = 150e-6
"""One group's inference, checking and recording, apart from the network's arithmetic."""
FLOPS = 50e9
BYTES_PER_S = 3e9
MESSAGE_MAIN_S = 150e-6
"""The main process's part in one step of one central shard. These do not run in parallel."""
MESSAGE_WORKER_S = 100e-6
LATENCY_S = 200e-6
"""For a worker to wake at a request, and a central actor at its answer."""
ROUND_MESSAGE_S = 1e-3
"""Sending a version to a local worker, and its round back."""
START_CPU_S = {"inline": 0.0, "central": 0.3, "local": 1.0}
JAX_BYTES = 250e6
MOST_WORKERS = 256
_MODEL_ERROR = 1.05

Name = Literal["inline", "central", "local", "compiled"]


class Layout(NamedTuple):
    placement: Name
    workers: int

    def __str__(self) -> str:
        plural = "" if self.workers == 1 else "s"
        return (
            f"{self.placement} with {self.workers} worker{plural}"
            if self.workers
            else self.placement
        )


class Workload(NamedTuple):
    """Costs are those of one instance, which is one env or one vector env."""

    instances: int
    groups: int
    envs: int
    length: int
    rounds: int
    lag: int
    step_cpu_s: float
    step_wait_s: float
    inference_flops: float
    """For one decision."""
    learning_flops: float
    """For one transition, over all its epochs."""
    worker_bytes: int
    observation_bytes: int = 0
    """For one step of one env."""
    slowness: float = 1.0
    """How many times as long the interpreter took here as on the reference core."""


class Machine(NamedTuple):
    cpus: float
    spare_bytes: float


class Costs(NamedTuple):
    """Seconds. `auto` estimates them, and `explain` measures all that a run has shown."""

    step_s: float
    """One instance's."""
    step_cpu_s: float
    inference_s: float
    """One group's, with checking and recording."""
    learn_s: float
    """A round's."""
    learn_cpu_s: float
    copy_s: float
    """Of one step's observations, for all envs, into or out of a worker."""
    message_main_s: float
    message_worker_s: float
    latency_s: float
    """How much longer a central group waits for a step than its workers take."""
    round_message_s: float
    delay_s: float = 0.0
    """What acting loses in a round to a straggler, or to a device that is busy."""
    rest_s: float = 0.0
    """The main thread's other work in a round: logs, checkpoints, evaluation."""
    friction: float = 1.0
    """How much longer acting takes than all these suggest."""


def arithmetic_s(work: Workload) -> float:
    """Return the network's part in one group's inference."""
    return work.inference_flops * work.envs / work.groups / FLOPS


def estimate(work: Workload) -> Costs:
    learn_s = work.learning_flops * work.envs * work.length / FLOPS
    return Costs(
        step_s=work.step_cpu_s + work.step_wait_s,
        step_cpu_s=work.step_cpu_s,
        inference_s=INFERENCE_CALL_S * work.slowness + arithmetic_s(work),
        learn_s=learn_s,
        learn_cpu_s=learn_s,
        copy_s=work.observation_bytes * work.envs / BYTES_PER_S,
        message_main_s=MESSAGE_MAIN_S * work.slowness,
        message_worker_s=MESSAGE_WORKER_S * work.slowness,
        latency_s=LATENCY_S * work.slowness,
        round_message_s=ROUND_MESSAGE_S * work.slowness,
    )


def shards(workers: int, groups: int) -> int:
    """Return the pieces that central workers and groups cut the envs into."""
    return workers + groups - math.gcd(workers, groups)


def acting_s(layout: Layout, work: Workload, costs: Costs, cpus: float) -> tuple[float, float]:
    """Return the wall and CPU time of collecting a round."""
    placement, workers = layout
    group_s = math.ceil(work.instances / work.groups) * costs.step_s
    cpu_s = work.instances * costs.step_cpu_s + work.groups * costs.inference_s
    if not workers:
        chain_s = work.instances * costs.step_s + work.groups * costs.inference_s
    elif placement == "local":
        message_s = costs.round_message_s / work.length
        chain_s = math.ceil(work.groups / workers) * (group_s + costs.inference_s) + message_s
        chain_s += costs.copy_s * (1 + 1 / workers)
        cpu_s += workers * message_s + 2 * costs.copy_s
    else:
        pieces = shards(workers, work.groups)
        main_s = work.groups * costs.inference_s + pieces * costs.message_main_s + costs.copy_s
        answering_s = pieces * costs.message_worker_s + costs.copy_s
        worker_s = math.ceil(work.instances / workers) * costs.step_s + answering_s / workers
        shard_s = min(worker_s, group_s + answering_s / pieces) + costs.latency_s
        chain_s = max(main_s, worker_s, shard_s + main_s / work.groups)
        cpu_s += pieces * costs.message_main_s + costs.copy_s + answering_s
    wall_s = work.length * max(chain_s, cpu_s / cpus) * costs.friction + costs.delay_s
    return wall_s, work.length * cpu_s


def round_s(layout: Layout, work: Workload, costs: Costs, cpus: float) -> float:
    wall_s, cpu_s = acting_s(layout, work, costs, cpus)
    main_s = costs.learn_s + costs.rest_s
    if not work.lag:
        return wall_s + main_s
    return max(wall_s, main_s, (cpu_s + costs.learn_cpu_s + costs.rest_s) / cpus)


def start_s(layout: Layout, work: Workload, machine: Machine) -> float:
    each_s = START_CPU_S.get(layout.placement, 0.0) * work.slowness
    return each_s * max(1, layout.workers / machine.cpus)


def predict_s(layout: Layout, work: Workload, machine: Machine) -> float:
    """Return the seconds that the run takes, apart from what is the same in every layout."""
    one_round_s = round_s(layout, work, estimate(work), machine.cpus)
    return start_s(layout, work, machine) + work.rounds * one_round_s


def layouts(work: Workload, allowed: Sequence[Name]) -> list[Layout]:
    most: dict[Name, int] = {"local": work.groups, "central": min(work.instances, MOST_WORKERS)}
    counted = [Layout(name, n + 1) for name in most if name in allowed for n in range(most[name])]
    return [Layout("inline", 0)] * ("inline" in allowed) + counted


def fits(layout: Layout, work: Workload, machine: Machine) -> bool:
    each = work.worker_bytes + (JAX_BYTES if layout.placement == "local" else 0)
    return layout.workers <= 1 or layout.workers * each <= machine.spare_bytes


def quickest(seconds: Mapping[Layout, float]) -> Layout:
    """A gain within the model's error is not worth another process."""
    least = min(seconds.values())
    close = (layout for layout in seconds if seconds[layout] <= _MODEL_ERROR * least)
    return min(close, key=lambda layout: (layout.workers, seconds[layout]))


def choose(
    work: Workload, machine: Machine, workers: int | None, allowed: Sequence[Name]
) -> tuple[Layout, str]:
    """Return the best layout that agrees with what the user fixed, and the reason for it."""
    limits: dict[Name, int] = {"local": work.groups, "central": work.instances}
    most = {name: count for name, count in limits.items() if name in allowed}
    if workers is not None:
        usable = min(workers, max(most.values()))
        options = [Layout(name, usable) for name, count in most.items() if usable <= count]
        best = min(options, key=lambda layout: predict_s(layout, work, machine))
        if usable < workers:
            unit = "env instances" if "central" in most else "groups"
            return best, f"{workers} were asked for, but there are only {usable} {unit} to share"
        return best, "as asked" if len(options) == 1 else "the quicker placement for this many"

    seconds = {layout: predict_s(layout, work, machine) for layout in layouts(work, allowed)}
    fitting = {layout: s for layout, s in seconds.items() if fits(layout, work, machine)}
    best = quickest(fitting)
    reason = _reason(best, work, machine)
    if min(seconds.values()) < min(fitting.values()) / _MODEL_ERROR:
        reason += f"; more would not fit in {format_bytes(machine.spare_bytes)} of memory"
    return best, reason


def _reason(best: Layout, work: Workload, machine: Machine) -> str:
    step_s = (work.step_cpu_s + work.step_wait_s) * work.instances / work.envs
    cost = f"{step_s * 1e3:.3g} ms" if step_s >= 1e-3 else f"{step_s * 1e6:.3g} us"
    waiting = ", mostly waiting" if work.step_wait_s > work.step_cpu_s else ""
    facts = f"an env step takes {cost}{waiting}, and there are {machine.cpus:g} CPUs"
    if best.placement == "inline":
        return f"{facts}, so workers would not repay their start-up and messages in this run"
    gain = predict_s(Layout("inline", 0), work, machine) / predict_s(best, work, machine)
    return f"{facts}; predicted {gain:.1f} times as fast as inline"
