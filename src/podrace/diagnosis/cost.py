"""Predicts how long a run takes in each layout, and picks the quickest.

The env's cost is measured. The constants are podrace's own costs on a server core; only their
order of magnitude decides anything. benchmarks/auto_layout.py checks the choices against real runs.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from podrace.core.errors import format_bytes

INFERENCE_CALL_S = 70e-6
"""One group's inference, checking and recording, apart from the network's arithmetic."""
FLOPS = 50e9
MESSAGE_MAIN_S = 150e-6
"""The main process's part in one step of one central shard. These do not run in parallel."""
MESSAGE_WORKER_S = 100e-6
ROUND_MESSAGE_S = 1e-3
"""Sending a version to a local worker, and its round back."""
START_CPU_S = {"inline": 0.0, "central": 0.4, "local": 2.0}
JAX_BYTES = 250e6
MOST_WORKERS = 256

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


class Machine(NamedTuple):
    cpus: float
    spare_bytes: float


def predict_s(layout: Layout, work: Workload, machine: Machine) -> float:
    """Return the seconds that the run takes, apart from what is the same in every layout."""
    placement, workers = layout
    step_s = work.step_cpu_s + work.step_wait_s
    inference_s = INFERENCE_CALL_S + work.inference_flops * work.envs / work.groups / FLOPS
    learn_s = work.learning_flops * work.envs * work.length / FLOPS
    cpu_s = work.instances * work.step_cpu_s + work.groups * inference_s
    if placement == "inline":
        chain_s = work.instances * step_s + work.groups * inference_s
    elif placement == "local":
        group_s = math.ceil(work.instances / work.groups) * step_s + inference_s
        chain_s = math.ceil(work.groups / workers) * group_s + ROUND_MESSAGE_S / work.length
        cpu_s += workers * ROUND_MESSAGE_S / work.length
    else:
        shards = workers + work.groups - math.gcd(workers, work.groups)
        main_s = work.groups * inference_s + shards * MESSAGE_MAIN_S
        worker_s = (
            math.ceil(work.instances / workers) * step_s + shards / workers * MESSAGE_WORKER_S
        )
        shard_s = min(worker_s, math.ceil(work.instances / work.groups) * step_s + MESSAGE_WORKER_S)
        chain_s = max(main_s, worker_s, shard_s + main_s / work.groups)
        cpu_s += shards * (MESSAGE_MAIN_S + MESSAGE_WORKER_S)
    acting_s = work.length * max(chain_s, cpu_s / machine.cpus)
    overlapped_s = max(acting_s, learn_s, (work.length * cpu_s + learn_s) / machine.cpus)
    start_s = START_CPU_S[placement] * max(1, workers / machine.cpus)
    return start_s + work.rounds * (overlapped_s if work.lag else acting_s + learn_s)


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

    def fits(layout: Layout) -> bool:
        each = work.worker_bytes + (JAX_BYTES if layout.placement == "local" else 0)
        return layout.workers <= 1 or layout.workers * each <= machine.spare_bytes

    options = [Layout("inline", 0)] * ("inline" in allowed)
    for name, count in most.items():
        options += [Layout(name, n) for n in range(1, min(count, MOST_WORKERS) + 1)]
    seconds = {layout: predict_s(layout, work, machine) for layout in options}
    quickest = min(seconds[layout] for layout in options if fits(layout))
    # A gain within the model's error is not worth another process.
    close = [layout for layout in options if fits(layout) and seconds[layout] <= 1.03 * quickest]
    best = min(close, key=lambda layout: (layout.workers, seconds[layout]))
    reason = _reason(best, work, machine)
    if min(seconds.values()) < quickest / 1.03:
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
