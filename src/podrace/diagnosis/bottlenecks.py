"""Names what limits a run: any fault in how it runs, and its slowest stage."""

from collections.abc import Iterator
from typing import NamedTuple

from podrace.core.errors import format_bytes
from podrace.diagnosis import learning_cost
from podrace.diagnosis.measured_run import STRAGGLER_RATIO, MeasuredRun
from podrace.diagnosis.simulators import advisor_of

_LARGE_OBSERVATION_BYTES = 20_000
_MIN_FAULT_SHARE = 0.1
"""A fault that costs less of the wall time than this is not reported."""
_MAIN_FAULT_SHARE = 0.25
"""A fault that costs this much is the main cause, ahead of the slowest stage."""
_OVERHEAD_NAMES = {
    "evaluate": "Evaluation",
    "save": "Saving",
    "log": "Logs and callbacks",
    "league": "Snapshots and ratings",
}


class Finding(NamedTuple):
    """One reason why a run is not faster."""

    cause: str
    text: str
    share: float
    """The share of the wall time that it accounts for."""


def format_seconds(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:,.1f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} us"


def find_bottlenecks(run: MeasuredRun) -> list[Finding]:
    """Return at least one finding. The main cause is first."""
    faults = [fault for fault in _faults(run) if fault.share >= _MIN_FAULT_SHARE]
    faults.sort(key=lambda fault: -fault.share)
    stage = _describe_slowest_stage(run)
    if faults and faults[0].share >= _MAIN_FAULT_SHARE:
        return [*faults, stage]
    return [stage, *faults]


def _faults(run: MeasuredRun) -> Iterator[Finding]:
    totals = run.profile.totals
    shares = run.profile.time_shares
    if totals.compiling_rounds >= 3:
        text = (
            f"JAX keeps compiling, in {totals.compiling_rounds:,} of {totals.rounds:,} rounds. "
            "Look for a shape that changes in your own jitted code."
        )
        yield Finding("recompiling", text, shares.get("compile", 0.0))
    if run.straggler_wait_s:
        yield _describe_straggler(run)
    if run.device_wait_s:
        share = run.device_wait_s / run.round_s
        text = f"Actors wait {share:.0%} of the time for the device that they share with learning."
        yield Finding("shared_device", text, share)
    yield from _cpu_contention(run)
    for kind, name in _OVERHEAD_NAMES.items():
        share = shares.get(kind, 0.0)
        yield Finding("overhead", f"{name} took {share:.0%} of the time.", share)


def _describe_straggler(run: MeasuredRun) -> Finding:
    env_s = run.env_s_by_thread()
    slowest = max(env_s, key=lambda thread: env_s[thread])
    is_always_slowest = env_s[slowest] > STRAGGLER_RATIO * sum(env_s.values()) / len(env_s)
    straggler = f"the envs of {slowest}" if is_always_slowest else "whichever env is slowest"
    share = run.straggler_wait_s / run.round_s
    return Finding("straggler", f"Waiting for {straggler} takes {share:.0%} of the time.", share)


def _cpu_contention(run: MeasuredRun) -> Iterator[Finding]:
    facts = run.facts
    workers = facts.layout.workers
    cpus = facts.machine.cpus
    cores_needed = max(workers, 1) + (1 if facts.work.lag else 0)
    best, speedup = run.best_layout(facts.work)
    if workers > cpus and best.workers < workers and run.queued_share > 0.2:
        text = f"{workers} workers are too many for {cpus:g} CPUs: they queue for them."
        yield Finding("oversubscribed", text, 1 - 1 / speedup)
    elif cores_needed <= cpus and not facts.on_device and facts.layout.placement != "central":
        text = f"Other programs or threads hold the CPUs {run.queued_share:.0%} of the time."
        yield Finding("busy_machine", text, run.queued_share)


def _describe_slowest_stage(run: MeasuredRun) -> Finding:
    stage = run.profile.bottleneck
    if stage == "env":
        return _describe_slow_env(run)
    if stage == "learner":
        return _describe_slow_learner(run)
    if stage == "device":
        return _describe_device_rounds(run)

    work = run.facts.work
    shares = run.profile.time_shares
    env = shares.get("env", 0.0)
    transfer = shares.get("transfer", 0.0)
    inference = shares.get("inference", 0.0) + shares.get("record", 0.0)
    copying = transfer + shares.get("record", 0.0)
    if work.observation_bytes >= _LARGE_OBSERVATION_BYTES and copying > 0.4:
        size = format_bytes(work.observation_bytes)
        text = f"Moving observations of {size} limits the run ({copying:.0%})."
        return Finding("large_observations", text, copying)
    if stage == "transfer":
        text = f"Transfers limit the run ({transfer:.0%}); the envs themselves take {env:.0%}."
        return Finding("transfer", text, transfer)
    if stage == "inference":
        cost = f"{format_seconds(run.costs.inference_s)} for each of {work.groups} groups in a step"
        text = f"Inference limits the run ({inference:.0%}): {cost}."
        return Finding("inference", text, inference)
    stages = f"env {env:.0%}, inference {inference:.0%}, learning {shares.get('learn', 0.0):.0%}"
    if transfer >= 0.05:
        stages += f", transfer {transfer:.0%}"
    return Finding("balanced", f"No one stage limits the run: {stages}.", 0.0)


def _describe_slow_env(run: MeasuredRun) -> Finding:
    costs = run.costs
    work = run.facts.work
    share = run.profile.time_shares.get("env", 0.0)
    cost = f"{format_seconds(costs.step_s * work.instances / work.envs)} a step"
    if run.facts.layout.placement == "compiled":
        text = f"The compiled env and its inference together limit the run ({share:.0%}): {cost}."
        return Finding("busy_env", text, share)
    if costs.step_cpu_s >= costs.step_s / 2:
        text = f"The env's own work limits the run ({share:.0%}): {cost}."
        return Finding("busy_env", text, share)
    if advisor := advisor_of(run):
        limit = f"{advisor.subject} limit the run ({share:.0%})"
        cost = f"{format_seconds(costs.step_s)} a step"
        if advisor.mostly_idle():
            return Finding("waiting_env", f"{limit}, and they mostly idle: {cost}.", share)
        return Finding("busy_env", f"{limit}: {cost}.", share)
    text = f"The env limits the run ({share:.0%}), and it mostly waits: {cost}."
    return Finding("waiting_env", text, share)


def _describe_slow_learner(run: MeasuredRun) -> Finding:
    share = run.profile.time_shares.get("learn", 0.0)
    cost = learning_cost.cost_of_run(run.profile)
    if cost.gradient_steps_s > cost.arithmetic_s:
        text = f"Learning limits the run ({share:.0%}), in many small gradient steps."
        return Finding("small_minibatches", text, share)
    text = f"Learning limits the run ({share:.0%}), in the network's arithmetic."
    return Finding("arithmetic", text, share)


def _describe_device_rounds(run: MeasuredRun) -> Finding:
    share = run.profile.time_shares["device"]
    text = f"The rounds on the device limit the run ({share:.0%})"
    if run.rollout_share is None:
        return Finding("device", f"{text}. Only a longer run measures their parts.", share)
    parts = f"env and inference {run.rollout_share:.0%}, learning {1 - run.rollout_share:.0%}"
    return Finding("device", f"{text}. Of their time: {parts}.", share)
