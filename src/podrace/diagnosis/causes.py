"""Names what limits a run: first any fault in how it runs, and then its largest stage."""

from collections.abc import Iterator
from typing import NamedTuple

from podrace.core.errors import format_bytes
from podrace.diagnosis import learning_cost
from podrace.diagnosis.advice import best_layout
from podrace.diagnosis.measured import Measured
from podrace.unity import advice

_LARGE_OBSERVATION = 20_000
_OVERHEADS = {"evaluate": "Evaluation", "save": "Saving", "log": "Logs and callbacks"}
_OVERHEADS |= {"league": "Snapshots and ratings"}


class Finding(NamedTuple):
    cause: str
    text: str
    share: float
    """Of the wall clock, that it accounts for."""


def format_seconds(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:,.1f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} us"


def find(run: Measured) -> list[Finding]:
    """Return the main cause first."""
    faults = sorted((it for it in _faults(run) if it.share >= 0.1), key=lambda it: -it.share)
    stage = _stage(run)
    return [*faults, stage] if faults and faults[0].share >= 0.25 else [stage, *faults]


def _faults(run: Measured) -> Iterator[Finding]:
    facts, sums, shares = run.facts, run.profile.sums, run.profile.time_shares
    workers, cpus = facts.layout.workers, facts.machine.cpus
    if sums.compiling_rounds >= 3:
        text = (
            f"JAX keeps compiling, in {sums.compiling_rounds:,} of {sums.rounds:,} rounds. Look "
            "for a shape that changes in your own jitted code."
        )
        yield Finding("recompiling", text, shares.get("compile", 0.0))
    if run.straggling_s:
        seconds, share = run.env_seconds(), run.straggling_s / run.round_s
        slowest = max(seconds, key=seconds.__getitem__)
        always = seconds[slowest] > 1.3 * sum(seconds.values()) / len(seconds)
        who = f"the envs of {slowest}" if always else "whichever env is slowest"
        yield Finding("straggler", f"Waiting for {who} takes {share:.0%} of the time.", share)
    if run.starved_s:
        share = run.starved_s / run.round_s
        text = f"Actors wait {share:.0%} of the time for the device that they share with learning."
        yield Finding("shared_device", text, share)
    layout, gain = best_layout(run, facts.work)
    if workers > cpus and layout.workers < workers and run.queued_share > 0.2:
        text = f"{workers} workers are too many for {cpus:g} CPUs: they queue for them."
        yield Finding("oversubscribed", text, 1 - 1 / gain)
    elif max(workers, 1) + bool(facts.work.lag) <= cpus and facts.layout.placement != "central":
        text = f"Other programs or threads hold the CPUs {run.queued_share:.0%} of the time."
        yield Finding("busy_machine", text, run.queued_share)
    for kind, name in _OVERHEADS.items():
        share = shares.get(kind, 0.0)
        yield Finding("overhead", f"{name} took {share:.0%} of the time.", share)


def _stage(run: Measured) -> Finding:
    costs, work, shares = run.costs, run.facts.work, run.profile.time_shares
    env, learn, transfer = (shares.get(kind, 0.0) for kind in ("env", "learn", "transfer"))
    deciding = shares.get("inference", 0.0) + shares.get("record", 0.0)
    stage = run.profile.bottleneck
    if stage == "env":
        each = f"{format_seconds(costs.step_s * work.instances / work.envs)} a step"
        if run.facts.layout.placement == "compiled":
            text = f"The compiled env and its inference together limit the run ({env:.0%}): {each}."
            return Finding("busy_env", text, env)
        if run.facts.unity and costs.step_cpu_s < costs.step_s / 2:
            wait = advice.waiting(run)
            each = f"{format_seconds(costs.step_s)} a step"
            if wait.idle > wait.total / 2:
                text = f"The Unity players limit the run ({env:.0%}), and they mostly idle: {each}."
                return Finding("waiting_env", text, env)
            return Finding("busy_env", f"The Unity players limit the run ({env:.0%}): {each}.", env)
        if costs.step_cpu_s < costs.step_s / 2:
            text = f"The env limits the run ({env:.0%}), and it mostly waits: {each}."
            return Finding("waiting_env", text, env)
        return Finding("busy_env", f"The env's own work limits the run ({env:.0%}): {each}.", env)
    if stage == "learner":
        parts = learning_cost.split(run.profile)
        if parts.steps > parts.arithmetic:
            text = f"Learning limits the run ({learn:.0%}), in many small gradient steps."
            return Finding("small_minibatches", text, learn)
        text = f"Learning limits the run ({learn:.0%}), in the network's arithmetic."
        return Finding("arithmetic", text, learn)
    if stage in ("transfer", "inference", "balanced") and (
        work.observation_bytes >= _LARGE_OBSERVATION and transfer + shares.get("record", 0) > 0.4
    ):
        share, size = transfer + shares.get("record", 0.0), format_bytes(work.observation_bytes)
        text = f"Moving observations of {size} limits the run ({share:.0%})."
        return Finding("large_observations", text, share)
    if stage == "transfer":
        text = f"Transfers limit the run ({transfer:.0%}); the envs themselves take {env:.0%}."
        return Finding("transfer", text, transfer)
    if stage == "inference":
        each = f"{format_seconds(costs.inference_s)} for each of {work.groups} groups in a step"
        return Finding("inference", f"Inference limits the run ({deciding:.0%}): {each}.", deciding)
    text = f"env {env:.0%}, inference {deciding:.0%}, learning {learn:.0%}"
    text += f", transfer {transfer:.0%}" * (transfer >= 0.05)
    return Finding("balanced", f"No one stage limits the run: {text}.", 0.0)
