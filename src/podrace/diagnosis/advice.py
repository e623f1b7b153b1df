"""The changes that would speed a run up, each with its flags and its predicted gain."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from podrace.diagnosis import cost, learning_cost
from podrace.diagnosis.cost import Layout, Workload
from podrace.diagnosis.facts import RoleWork
from podrace.diagnosis.measured import Measured
from podrace.unity import advice

WORTHWHILE = 1.1
"""A smaller gain is within the model's error."""
_RISK = 1.15
"""A change that alters learning must gain this much more to rank above one that does not."""
_MORE = 4

Effect = Literal["moves_work", "alters_learning", "bound"]


class Change(NamedTuple):
    what: str
    flags: list[str]
    speedup: float
    """In steps a second, after warm-up. For a bound, the most that it could be."""
    effect: Effect


def advise(run: Measured) -> list[Change]:
    """Return the best first, and bounds last."""
    sources = _layouts, _overlap, _stragglers, _devices, _learning, _batching, _evaluation, _bounds
    changes = [it for source in sources for it in source(run)]
    if players := run.facts.unity:
        changes = [it._replace(flags=advice.reworded(it.flags, players)) for it in changes]
        changes += [
            Change(what, flags, gain, "bound" if bound else "alters_learning")
            for what, flags, gain, bound in advice.suggestions(run, players)
        ]
    changes = [it for it in changes if it.speedup >= WORTHWHILE]
    return sorted(
        changes,
        key=lambda it: (it.effect == "bound", -it.speedup * (_RISK ** (it.effect == "moves_work"))),
    )


def _set(*assignments: str) -> list[str]:
    return [word for assignment in assignments for word in ("--set", assignment)]


def best_layout(
    run: Measured, work: Workload, cpus: float | None = None, **changes: float
) -> tuple[Layout, float]:
    facts = run.facts
    cores = math.ceil(facts.machine.cpus)
    options = [
        it
        for it in cost.layouts(work, facts.placements)
        if it.workers <= 16 or it.workers % cores == 0 or work.instances % it.workers == 0
        if cost.fits(it, work, facts.machine)
    ]
    gains = {it: run.speedup(it, work, cpus, **changes) for it in (*options, facts.layout)}
    best = cost.quickest({layout: 1 / gain for layout, gain in gains.items()})
    best = best if gains[best] > 1.05 * gains[facts.layout] else facts.layout
    return best, gains[best]


def _layout_flags(run: Measured, layout: Layout) -> list[str]:
    if layout == run.facts.layout:
        return []
    placement = _set(f"layout.inference={layout.placement}") if layout.workers else []
    return ["--workers", str(layout.workers), *placement]


def _with_best_layout(
    run: Measured, what: str, assignments: list[str], work: Workload, **changes: float
) -> Iterator[Change]:
    """Yield a change only if it adds to what the layout alone would gain."""
    layout, gain = best_layout(run, work, None, **changes)
    if gain >= WORTHWHILE * best_layout(run, run.facts.work)[1]:
        what += f", {layout}" * (layout != run.facts.layout)
        yield Change(what, _set(*assignments) + _layout_flags(run, layout), gain, "alters_learning")


def _layouts(run: Measured) -> Iterator[Change]:
    now, work, machine = run.facts.layout, run.facts.work, run.facts.machine
    layout, gain = best_layout(run, work)
    later_s = cost.start_s(layout, work, machine) - cost.start_s(now, work, machine)
    what = f"Run {layout}" if layout.workers else "Run without workers"
    what += f", which starts about {later_s:.0f} s later" * (later_s >= 1)
    yield Change(what, _layout_flags(run, layout), gain, "moves_work")


def _overlap(run: Measured) -> Iterator[Change]:
    facts = run.facts
    if not facts.work.lag:
        what, work = "Act while learning, on weights one update old", facts.work._replace(lag=1)
        yield from _with_best_layout(run, what, ["rollout.lag=1"], work)
    elif not (facts.timeout or facts.first_ready) and facts.work.lag < facts.max_lag:
        # Each waits for the other only because rounds are uneven, and a queue absorbs most of that.
        saved_s = 0.7 * min(run.learner_wait_s, run.actor_wait_s)
        what = "Let an actor that waits go on with older weights"
        gain = run.round_s / (run.round_s - saved_s)
        yield Change(what, _set("rollout.weights_timeout_s=0"), gain, "alters_learning")


def _stragglers(run: Measured) -> Iterator[Change]:
    if run.straggling_s:
        work, layout = run.facts.work, run.facts.layout
        groups = max(work.groups, layout.workers)
        flags = _set(
            "rollout.first_ready=true", *[f"rollout.groups={groups}"] * (groups > work.groups)
        )
        flags += _set(f"rollout.max_lag={work.lag}") * (work.lag > run.facts.max_lag)
        delay_s = run.unhindered_s() * run.costs.friction + run.starved_s
        gain = run.speedup(work=work._replace(groups=groups), delay_s=delay_s)
        yield Change("Let each worker keep its own pace", flags, gain, "alters_learning")


def _devices(run: Measured) -> Iterator[Change]:
    devices, costs = run.facts.devices, run.costs
    spare = ",".join(map(str, range(1, devices.available)))
    if run.starved_s and spare:
        flags = ["--devices", f"a0_l{spare if devices.learners > 1 else 1}"]
        gain = run.speedup(delay_s=run.straggling_s)
        yield Change("Give the actors a device of their own", flags, gain, "moves_work")
    elif run.starved_s:
        gain = run.speedup(delay_s=run.straggling_s)
        yield Change("A second GPU, for the actors", [], gain, "bound")
    if not devices.actors_on_cpu and devices.learners == 1 and run.facts.placements:
        work, roles = run.facts.work, run.facts.roles.values()
        flops = sum(role.network.acting_flops for role in roles)
        on_cpu_s = cost.estimate(work._replace(inference_flops=flops)).inference_s
        gain = run.speedup(inference_s=on_cpu_s, delay_s=run.straggling_s)
        yield Change("Run inference on the CPU", ["--devices", "acpu_l0"], gain, "moves_work")
    if not devices.learners_on_cpu and devices.available > devices.learners + (not devices.shared):
        gain = run.speedup(learn_s=costs.learn_s * devices.learners / devices.available)
        yield Change("Learn on every device", ["--devices", f"a0_l0,{spare}"], gain, "bound")


def _learning(run: Measured) -> Iterator[Change]:
    costs, roles = run.costs, run.facts.roles

    def change(what: str, role: str, to: RoleWork, *settings: str, spared_s: float = 0) -> Change:
        left = learning_cost.share_left(run.profile, role, to)
        gain = run.speedup(
            learn_s=costs.learn_s * left,
            learn_cpu_s=costs.learn_cpu_s * left,
            inference_s=costs.inference_s - spared_s,
        )
        flags = _set(*(to.prefix + setting for setting in settings))
        return Change(what + f" for {role}" * (len(roles) > 1), flags, gain, "alters_learning")

    for role, work in roles.items():
        if narrower := work.narrower:
            widths = {"hidden": narrower.hidden, "critic_hidden": narrower.critic_hidden}
            settings = [f"network.{k}=[{','.join(map(str, v))}]" for k, v in widths.items() if v]
            spared = 1 - narrower.acting_flops / work.network.acting_flops
            arithmetic_s = cost.arithmetic_s(run.facts.work)
            spared_s = spared * min(arithmetic_s, 0.8 * costs.inference_s) / len(roles)
            to = work._replace(network=narrower)
            yield change("Use a narrower network", role, to, *settings, spared_s=spared_s)
        if epochs := work.epochs // 2:
            to = work._replace(epochs=epochs)
            yield change("Use fewer epochs", role, to, f"algorithm.epochs={epochs}")
        if ratio := work.updates_per_transition / 2:
            to = work._replace(updates_per_transition=ratio)
            yield change("Halve the updates", role, to, f"algorithm.updates_per_transition={ratio}")
            if work.actor_every == 1:
                to = work._replace(actor_every=2)
                yield change("Train the actor half as often", role, to, "algorithm.actor_every=2")
        elif 0 < work.minibatch_size < work.batch_size:
            size = min(work.batch_size, max(256, _MORE * work.minibatch_size))
            to = work._replace(minibatch_size=size)
            yield change("Use larger minibatches", role, to, f"algorithm.minibatch_size={size}")


def _batching(run: Measured) -> Iterator[Change]:
    """Vector envs are left alone, as their cost for another number of envs is not known."""
    work, costs, cores = run.facts.work, run.costs, int(run.facts.machine.cpus)
    if work.instances < work.envs or not run.facts.placements or run.facts.unity:
        return
    if work.groups < (groups := min(cores, work.envs)):
        what, more = "Make a group for each core", work._replace(groups=groups)
        yield from _with_best_layout(run, what, [f"rollout.groups={groups}"], more)
    if work.length % _MORE == 0 and work.length >= 16 * _MORE:
        envs, length = work.envs * _MORE, work.length // _MORE
        wider = work._replace(envs=envs, instances=envs, length=length)
        arithmetic_s = cost.arithmetic_s(wider) - cost.arithmetic_s(work)
        settings = {"envs": envs, "length": length, "groups": work.groups}
        yield from _with_best_layout(
            run,
            "Collect the same batch from more envs",
            [f"rollout.{key}={value}" for key, value in settings.items()],
            wider,
            inference_s=1.3 * costs.inference_s + arithmetic_s + _MORE * costs.copy_s / work.groups,
            copy_s=costs.copy_s * _MORE,
        )


def _evaluation(run: Measured) -> Iterator[Change]:
    if every := run.facts.eval_every_steps:
        saved_s = run.round_s * run.profile.time_shares.get("evaluate", 0) * (1 - 1 / _MORE)
        gain = run.speedup(rest_s=max(0.0, run.costs.rest_s - saved_s))
        flags = _set(f"eval.every_steps={every * _MORE}")
        yield Change("Evaluate less often", flags, gain, "moves_work")


def _bounds(run: Measured) -> Iterator[Change]:
    facts, costs, work = run.facts, run.costs, run.facts.work
    if facts.placements and not facts.unity:
        cpus = _MORE * facts.machine.cpus
        learn_s = costs.learn_s / _MORE if facts.devices.learners_on_cpu else costs.learn_s
        spread = work._replace(groups=max(work.groups, min(work.instances, int(cpus))))
        gain = max(best_layout(run, it, cpus, learn_s=learn_s)[1] for it in (work, spread))
        if gain >= WORTHWHILE * best_layout(run, work)[1]:
            yield Change(f"{cpus:g} cores", [], gain, "bound")
        twin, free = facts.native_env, {"step_s": 0.0, "step_cpu_s": 0.0, "delay_s": 0.0}
        free |= {} if twin and twin.startswith("envpool:") else {"inference_s": 0.0}
        gain = run.speedup(Layout("inline", 0), None, None, **free)
        if twin:
            flags = [*_set(f"env={twin}"), "--workers", "0"]
            yield Change("This env's native twin", flags, gain, "bound")
        elif work.instances == work.envs:
            yield Change("A native or JAX version of the env", [], gain, "bound")
    if facts.devices.learners_on_cpu:
        yield Change("A GPU to learn on", [], run.speedup(learn_s=0.0, learn_cpu_s=0.0), "bound")
