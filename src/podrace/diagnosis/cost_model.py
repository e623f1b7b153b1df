"""Predicts how long a run takes in each layout, and picks the quickest.

The env's cost is measured. The constants are podrace's own costs on a reference core. Except for
the rates of arithmetic and copying, they are multiplied by this machine's measured `slowness`.
benchmarks/auto_layout.py checks the choices against real runs.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from podrace.core.errors import format_bytes

_INFERENCE_CALL_S = 150e-6
"""One group's inference, checking and recording, without the network's arithmetic."""
_KERNEL_INFERENCE_CALL_S = 70e-6
_FLOPS_PER_S = 50e9
_COPIED_BYTES_PER_S = 3e9
_MESSAGE_MAIN_S = 150e-6
"""The main process's part in one step of one central shard. These do not run in parallel."""
_MESSAGE_WORKER_S = 100e-6
_LATENCY_S = 200e-6
"""The time for a worker to wake at a request, plus that for a central runner to wake in turn."""
_ROUND_MESSAGE_S = 1e-3
"""The time to send weights to a local worker, and to send its rollout back."""
_WORKER_START_CPU_S = 0.3
_JAX_START_CPU_S = 0.7
_JAX_BYTES = 250e6
_MAX_WORKERS = 256
_MODEL_ERROR = 1.05
"""Two predictions whose ratio is below this cannot be told apart."""

PlacementName = Literal["inline", "central", "local", "compiled"]


class Layout(NamedTuple):
    """Where the envs and their inference run, and in how many worker processes."""

    placement: PlacementName
    workers: int

    def __str__(self) -> str:
        if not self.workers:
            return self.placement
        noun = "worker" if self.workers == 1 else "workers"
        return f"{self.placement} with {self.workers} {noun}"


INLINE = Layout("inline", 0)


class Workload(NamedTuple):
    """The size of a run, and the cost of its parts. The fields are stored in summary.json."""

    instances: int
    """An instance is one env, or one vector env."""
    groups: int
    envs: int
    length: int
    rounds: int
    lag: int
    step_cpu_s: float
    """The CPU time of one step of one instance."""
    step_wait_s: float
    """The rest of that step's wall time."""
    inference_flops: float
    """For one decision."""
    learning_flops: float
    """For one transition, over all its epochs."""
    worker_bytes: int
    observation_bytes: int = 0
    """For one step of one env."""
    slowness: float = 1.0
    """How many times as long the interpreter takes here as on the reference core."""
    acts_on_kernels: bool = False
    """Whether all inference runs on the CPU kernels, so that no worker needs JAX."""


class Machine(NamedTuple):
    """The resources that the rollout workers may use."""

    cpus: float
    spare_bytes: float


class Costs(NamedTuple):
    """The model's inputs, in seconds. They are estimated before a run, and measured during it."""

    step_s: float
    """One step of one instance."""
    step_cpu_s: float
    inference_s: float
    """One group's inference in one step, with checking and recording."""
    learn_s: float
    """One round's learning."""
    learn_cpu_s: float
    copy_s: float
    """Copying one step's observations of all envs into or out of the workers."""
    message_main_s: float
    message_worker_s: float
    latency_s: float
    """How much longer a central group waits for a step than its workers take."""
    round_message_s: float
    delay_s: float = 0.0
    """The time that a round's rollout loses to a straggler, or to a busy device."""
    overhead_s: float = 0.0
    """The main thread's other work in a round: logs, checkpoints and evaluation."""
    rollout_correction: float = 1.0
    """How many times as long a rollout really takes as the other costs predict."""


class RolloutTime(NamedTuple):
    """The time to collect one round."""

    wall_s: float
    cpu_s: float


def inference_arithmetic_s(work: Workload) -> float:
    """Return the network's part in the time of one group's inference."""
    return work.inference_flops * work.envs / work.groups / _FLOPS_PER_S


def estimate_costs(work: Workload) -> Costs:
    """Return the costs to assume where the run has not been measured."""
    learn_s = work.learning_flops * work.envs * work.length / _FLOPS_PER_S
    call_s = _KERNEL_INFERENCE_CALL_S if work.acts_on_kernels else _INFERENCE_CALL_S
    return Costs(
        step_s=work.step_cpu_s + work.step_wait_s,
        step_cpu_s=work.step_cpu_s,
        inference_s=call_s * work.slowness + inference_arithmetic_s(work),
        learn_s=learn_s,
        learn_cpu_s=learn_s,
        copy_s=work.observation_bytes * work.envs / _COPIED_BYTES_PER_S,
        message_main_s=_MESSAGE_MAIN_S * work.slowness,
        message_worker_s=_MESSAGE_WORKER_S * work.slowness,
        latency_s=_LATENCY_S * work.slowness,
        round_message_s=_ROUND_MESSAGE_S * work.slowness,
    )


def count_shards(workers: int, groups: int) -> int:
    """Return the number of pieces when the envs are cut both by central worker and by group."""
    return workers + groups - math.gcd(workers, groups)


def rollout_time(layout: Layout, work: Workload, costs: Costs, cpus: float) -> RolloutTime:
    """Predict a rollout's time. A step is limited by its critical path, or else by the CPUs."""
    workers = layout.workers
    group_s = math.ceil(work.instances / work.groups) * costs.step_s
    cpu_s = work.instances * costs.step_cpu_s + work.groups * costs.inference_s
    if not workers:
        critical_s = work.instances * costs.step_s + work.groups * costs.inference_s
    elif layout.placement == "local":
        message_s = costs.round_message_s / work.length
        critical_s = math.ceil(work.groups / workers) * (group_s + costs.inference_s) + message_s
        critical_s += costs.copy_s * (1 + 1 / workers)
        cpu_s += workers * message_s + 2 * costs.copy_s
    else:
        shards = count_shards(workers, work.groups)
        main_s = work.groups * costs.inference_s + shards * costs.message_main_s + costs.copy_s
        replies_s = shards * costs.message_worker_s + costs.copy_s
        worker_s = math.ceil(work.instances / workers) * costs.step_s + replies_s / workers
        shard_s = min(worker_s, group_s + replies_s / shards) + costs.latency_s
        critical_s = max(main_s, worker_s, shard_s + main_s / work.groups)
        cpu_s += shards * costs.message_main_s + costs.copy_s + replies_s
    wall_s = work.length * max(critical_s, cpu_s / cpus) * costs.rollout_correction + costs.delay_s
    return RolloutTime(wall_s=wall_s, cpu_s=work.length * cpu_s)


def round_s(layout: Layout, work: Workload, costs: Costs, cpus: float) -> float:
    """Predict a round's wall time. With lag, the rollout and the learning overlap."""
    rollout = rollout_time(layout, work, costs, cpus)
    main_s = costs.learn_s + costs.overhead_s
    if not work.lag:
        return rollout.wall_s + main_s
    cpu_s = rollout.cpu_s + costs.learn_cpu_s + costs.overhead_s
    return max(rollout.wall_s, main_s, cpu_s / cpus)


def startup_s(layout: Layout, work: Workload, machine: Machine) -> float:
    """Predict the time to start the workers."""
    if not layout.workers:
        return 0.0
    each_s = _WORKER_START_CPU_S + (_JAX_START_CPU_S if _workers_load_jax(layout, work) else 0.0)
    return each_s * work.slowness * max(1, layout.workers / machine.cpus)


def _workers_load_jax(layout: Layout, work: Workload) -> bool:
    return layout.placement == "local" and not work.acts_on_kernels


def run_s(layout: Layout, work: Workload, machine: Machine) -> float:
    """Predict the whole run's time, without the part that is the same in every layout."""
    one_round_s = round_s(layout, work, estimate_costs(work), machine.cpus)
    return startup_s(layout, work, machine) + work.rounds * one_round_s


def possible_layouts(work: Workload, allowed: Sequence[PlacementName]) -> list[Layout]:
    """Return each allowed placement with each number of workers that it can use."""
    layouts = [INLINE] if "inline" in allowed else []
    for placement, limit in _worker_limits(work, allowed).items():
        most = min(limit, _MAX_WORKERS) if placement == "central" else limit
        layouts += [Layout(placement, workers) for workers in range(1, most + 1)]
    return layouts


def fits_in_memory(layout: Layout, work: Workload, machine: Machine) -> bool:
    worker_bytes = work.worker_bytes + (_JAX_BYTES if _workers_load_jax(layout, work) else 0)
    return layout.workers <= 1 or layout.workers * worker_bytes <= machine.spare_bytes


def quickest(seconds: Mapping[Layout, float]) -> Layout:
    """Return the layout with the fewest workers that is quickest within the model's error."""
    least_s = min(seconds.values())
    close = (layout for layout in seconds if seconds[layout] <= _MODEL_ERROR * least_s)
    return min(close, key=lambda layout: (layout.workers, seconds[layout]))


def choose_quickest_layout(
    work: Workload, machine: Machine, workers: int | None, allowed: Sequence[PlacementName]
) -> tuple[Layout, str]:
    """Return the best layout that agrees with the user's settings, and the reason for it.

    `workers` is None if the user has left the number open.
    """
    if workers is not None:
        return _choose_placement(work, machine, workers, allowed)
    seconds = {layout: run_s(layout, work, machine) for layout in possible_layouts(work, allowed)}
    fitting = {
        layout: seconds[layout] for layout in seconds if fits_in_memory(layout, work, machine)
    }
    best = quickest(fitting)
    reason = _describe_choice(best, work, machine)
    if min(seconds.values()) < min(fitting.values()) / _MODEL_ERROR:
        reason += f"; more would not fit in {format_bytes(machine.spare_bytes)} of memory"
    return best, reason


def _worker_limits(work: Workload, allowed: Sequence[PlacementName]) -> dict[PlacementName, int]:
    """A local worker needs at least one group, and a central worker one instance."""
    limits: dict[PlacementName, int] = {"local": work.groups, "central": work.instances}
    return {placement: limit for placement, limit in limits.items() if placement in allowed}


def _choose_placement(
    work: Workload, machine: Machine, workers: int, allowed: Sequence[PlacementName]
) -> tuple[Layout, str]:
    limits = _worker_limits(work, allowed)
    usable = min(workers, max(limits.values()))
    options = [Layout(placement, usable) for placement, limit in limits.items() if usable <= limit]
    best = min(options, key=lambda layout: run_s(layout, work, machine))
    if usable < workers:
        unit = "env instances" if "central" in limits else "groups"
        return best, f"{workers} were asked for, but there are only {usable} {unit} to share"
    return best, "as asked" if len(options) == 1 else "the quicker placement for this many"


def _describe_choice(best: Layout, work: Workload, machine: Machine) -> str:
    step_s = (work.step_cpu_s + work.step_wait_s) * work.instances / work.envs
    duration = f"{step_s * 1e3:.3g} ms" if step_s >= 1e-3 else f"{step_s * 1e6:.3g} us"
    waiting = ", mostly waiting" if work.step_wait_s > work.step_cpu_s else ""
    cpus = "is 1 CPU" if machine.cpus == 1 else f"are {machine.cpus:g} CPUs"
    facts = f"an env step takes {duration}{waiting}, and there {cpus}"
    if best.placement == "inline":
        return f"{facts}, so workers would not repay their start-up and messages in this run"
    speedup = run_s(INLINE, work, machine) / run_s(best, work, machine)
    return f"{facts}; predicted {speedup:.1f} times as fast as inline"
