"""Finds the changes that would speed a run up, each with its flags and its predicted gain.

To add advice, write a function that yields `Change`s, and list it in `_ADVICE_SOURCES`.
"""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from podrace.config import targets
from podrace.diagnosis import cost_model, learning_cost
from podrace.diagnosis.cost_model import Layout, Workload
from podrace.diagnosis.facts import RoleWorkload
from podrace.diagnosis.measured_run import MeasuredRun
from podrace.diagnosis.simulators import advisor_of

MIN_SPEEDUP = 1.1
"""A smaller gain is within the model's error."""
_SAFETY_BONUS = 1.15
"""A change that alters learning must gain this much more to rank above one that does not."""
_BUSY_SHARE = 0.25
"""If a run queues for the CPUs this much of the time, other programs have the idle ones."""
_FACTOR = 4
"""Advice that makes a quantity larger or smaller does so by this factor."""
_SAC_UPDATE_RATIOS = 1, 1 / 2, 1 / 4, 1 / 8, 1 / 16
_SAC_MINIBATCH_SIZE = 256

Effect = Literal["moves_work", "alters_learning", "bound"]


class Change(NamedTuple):
    """One piece of advice. The fields are keys in the result of `podrace.explain`."""

    what: str
    flags: list[str]
    speedup: float
    """In steps a second, after the warm-up. For a bound, the most that it could be."""
    effect: Effect


def advise(run: MeasuredRun) -> list[Change]:
    """Return the worthwhile changes, with the best first and the bounds last."""
    changes = [change for source in _ADVICE_SOURCES for change in source(run)]
    if not _has_idle_core(run):
        changes = [change for change in changes if not _needs_more_cores(run, change)]
    if advisor := advisor_of(run):
        changes = [change._replace(flags=advisor.reword_flags(change.flags)) for change in changes]
        for suggestion in advisor.suggestions():
            effect: Effect = "bound" if suggestion.is_bound else "alters_learning"
            changes.append(Change(suggestion.what, suggestion.flags, suggestion.speedup, effect))
    return sorted((change for change in changes if change.speedup >= MIN_SPEEDUP), key=_rank)


def _has_idle_core(run: MeasuredRun) -> bool:
    """An env that mostly waits leaves its own core idle."""
    if run.costs.step_cpu_s < 0.5 * run.costs.step_s or not run.facts.devices.learners_on_cpu:
        return True
    is_crowded = run.facts.layout.workers > run.facts.machine.cpus
    return run.facts.machine.cpus > 1 and (is_crowded or run.queued_share < _BUSY_SHARE)


def _needs_more_cores(run: MeasuredRun, change: Change) -> bool:
    flags = change.flags
    workers = int(flags[flags.index("--workers") + 1]) if "--workers" in flags else 0
    overlaps = "rollout.lag=1" in flags and run.queued_share >= _BUSY_SHARE
    return overlaps or workers > run.facts.layout.workers


def suggest_sac(run: MeasuredRun) -> Iterator[str]:
    """Suggest SAC if the env takes most of the time, because it needs fewer samples.

    The suggestion has the most updates that would take no longer than the envs do.
    """
    profile = run.profile
    roles = run.facts.roles.values()
    replays_already = any(role.updates_per_transition for role in roles)
    if profile.bottleneck != "env" or not roles or replays_already:
        return
    env_share = profile.time_shares["env"]
    for ratio in _SAC_UPDATE_RATIOS:
        sac_share = _sac_learning_share(run, ratio)
        if sac_share <= env_share:
            slowdown = 1 + sac_share - profile.time_shares.get("learn", 0)
            yield (
                f"The env takes {env_share:.0%} of the time, so samples are the cost, and SAC "
                f"often needs several times fewer. In a new run with {_sac_settings(run, ratio)}, "
                f"a step should take about {slowdown:.1f} times as long. fast_sac, or dqn for "
                "discrete actions, usually needs even fewer samples."
            )
            return


def _sac_learning_share(run: MeasuredRun, ratio: float) -> float:
    """Predict SAC's learning time, as a share of this run's wall time."""
    profile = run.profile
    per_env_step_s = 0.0
    for role, work in run.facts.roles.items():
        with_sac = work._replace(updates_per_transition=ratio, minibatch_size=_SAC_MINIBATCH_SIZE)
        decisions = profile.role_metric(role, "decisions_per_step") or 1
        per_env_step_s += decisions * learning_cost.cost_of_transition(profile, with_sac).total_s
    return per_env_step_s * profile.totals.env_steps / profile.totals.seconds


def _sac_settings(run: MeasuredRun, ratio: float) -> str:
    advisor = advisor_of(run)
    if advisor and (settings := advisor.sac_settings(ratio)):
        return settings
    first_role = next(iter(run.facts.roles.values()))
    return (
        f"--set algorithm.name=sac --set algorithm.updates_per_transition={ratio:g} "
        f"--set 'network.hidden={_format_widths(first_role.network.hidden)}'"
    )


def _rank(change: Change) -> tuple[bool, float]:
    bonus = _SAFETY_BONUS if change.effect == "moves_work" else 1.0
    return change.effect == "bound", -change.speedup * bonus


def _set_flags(*assignments: str) -> list[str]:
    return [word for assignment in assignments for word in ("--set", assignment)]


def _format_widths(widths: tuple[int, ...]) -> str:
    return f"[{','.join(map(str, widths))}]"


def _layout_flags(run: MeasuredRun, layout: Layout) -> list[str]:
    if layout == run.facts.layout:
        return []
    placement = _set_flags(f"layout.inference={layout.placement}") if layout.workers else []
    return ["--workers", str(layout.workers), *placement]


def _beats_layout_alone(run: MeasuredRun, speedup: float) -> bool:
    _, layout_speedup = run.best_layout(run.facts.work)
    return speedup >= MIN_SPEEDUP * layout_speedup


def _with_best_layout(
    run: MeasuredRun, what: str, assignments: list[str], work: Workload, **cost_changes: float
) -> Iterator[Change]:
    """Yield a change together with the layout that suits it, if it beats a layout change alone."""
    layout, speedup = run.best_layout(work, cpus=None, **cost_changes)
    if _beats_layout_alone(run, speedup):
        if layout != run.facts.layout:
            what += f", {layout}"
        flags = _set_flags(*assignments) + _layout_flags(run, layout)
        yield Change(what, flags, speedup, "alters_learning")


def _change_layout(run: MeasuredRun) -> Iterator[Change]:
    facts = run.facts
    layout, speedup = run.best_layout(facts.work)
    what = f"Run {layout}" if layout.workers else "Run without workers"
    current_startup_s = cost_model.startup_s(facts.layout, facts.work, facts.machine)
    extra_startup_s = cost_model.startup_s(layout, facts.work, facts.machine) - current_startup_s
    if extra_startup_s >= 1:
        what += f", which starts about {extra_startup_s:.0f} s later"
    yield Change(what, _layout_flags(run, layout), speedup, "moves_work")


def _overlap_learning(run: MeasuredRun) -> Iterator[Change]:
    facts = run.facts
    if facts.on_device:
        return
    if not facts.work.lag:
        what = "Act while learning, on weights one update old"
        yield from _with_best_layout(run, what, ["rollout.lag=1"], facts.work._replace(lag=1))
    elif not (facts.timeout or facts.first_ready) and facts.work.lag < facts.max_lag:
        # Both sides wait only because the rounds are uneven, and a queue absorbs most of that.
        saved_s = 0.7 * min(run.learner_wait_s, run.runner_wait_s)
        what = "Let an actor that waits go on with older weights"
        speedup = run.round_s / (run.round_s - saved_s)
        yield Change(what, _set_flags("rollout.weights_timeout_s=0"), speedup, "alters_learning")


def _stop_waiting_for_stragglers(run: MeasuredRun) -> Iterator[Change]:
    if not run.straggler_wait_s:
        return
    work = run.facts.work
    groups = max(work.groups, run.facts.layout.workers)
    flags = _set_flags("rollout.first_ready=true")
    if groups > work.groups:
        flags += _set_flags(f"rollout.groups={groups}")
    if work.lag > run.facts.max_lag:
        flags += _set_flags(f"rollout.max_lag={work.lag}")
    remaining_s = run.straggler_wait_with_first_ready_s() * run.costs.rollout_correction
    delay_s = remaining_s + run.device_wait_s
    speedup = run.speedup(work=work._replace(groups=groups), delay_s=delay_s)
    yield Change("Let each worker keep its own pace", flags, speedup, "alters_learning")


def _reassign_devices(run: MeasuredRun) -> Iterator[Change]:
    devices = run.facts.devices
    other_devices = ",".join(map(str, range(1, devices.available)))
    if run.device_wait_s:
        speedup = run.speedup(delay_s=run.straggler_wait_s)
        if other_devices:
            flags = ["--devices", f"a0_l{other_devices if devices.learners > 1 else 1}"]
            yield Change("Give the actors a device of their own", flags, speedup, "moves_work")
        else:
            yield Change("A second GPU, for the actors", [], speedup, "bound")

    if not devices.actors_on_cpu and devices.learners == 1 and run.facts.placements:
        flops = sum(role.network.acting_flops for role in run.facts.roles.values())
        on_cpu = cost_model.estimate_costs(run.facts.work._replace(inference_flops=flops))
        speedup = run.speedup(inference_s=on_cpu.inference_s, delay_s=run.straggler_wait_s)
        yield Change("Run inference on the CPU", ["--devices", "acpu_l0"], speedup, "moves_work")

    in_use = devices.learners if devices.shared else devices.learners + 1
    if not devices.learners_on_cpu and devices.available > in_use:
        learn_s = run.costs.learn_s * devices.learners / devices.available
        speedup = run.speedup(learn_s=learn_s)
        actors = f"0,{other_devices}" if run.facts.on_device else "0"
        if run.facts.on_device:
            step_s = run.costs.step_s * devices.learners / devices.available
            speedup = run.speedup(learn_s=learn_s, step_s=step_s)
        flags = ["--devices", f"a{actors}_l0,{other_devices}"]
        yield Change("Learn on every device", flags, speedup, "bound")


class _CheaperLearning(NamedTuple):
    """A change to one role's settings, before its gain is predicted."""

    what: str
    assignments: list[str]
    work: RoleWorkload
    saved_inference_s: float = 0.0


def _learn_less(run: MeasuredRun) -> Iterator[Change]:
    costs = run.costs
    for role, work in run.facts.roles.items():
        for option in (*_narrower_network(run, work), *_fewer_gradient_steps(work)):
            remaining = learning_cost.relative_cost(run.profile, role, option.work)
            speedup = run.speedup(
                learn_s=costs.learn_s * remaining,
                learn_cpu_s=costs.learn_cpu_s * remaining,
                inference_s=costs.inference_s - option.saved_inference_s,
            )
            what = f"{option.what} for {role}" if len(run.facts.roles) > 1 else option.what
            flags = _set_flags(*(work.prefix + assignment for assignment in option.assignments))
            is_bound = run.facts.on_device and run.rollout_share is None
            yield Change(what, flags, speedup, "bound" if is_bound else "alters_learning")


def _narrower_network(run: MeasuredRun, work: RoleWorkload) -> Iterator[_CheaperLearning]:
    narrower = work.narrower
    if narrower is None:
        return
    layers = {"hidden": narrower.hidden, "critic_hidden": narrower.critic_hidden}
    arithmetic_s = cost_model.inference_arithmetic_s(run.facts.work)
    arithmetic_s = min(arithmetic_s, 0.8 * run.costs.inference_s)
    saved_share = 1 - narrower.acting_flops / work.network.acting_flops
    yield _CheaperLearning(
        "Use a narrower network",
        [f"network.{key}={_format_widths(widths)}" for key, widths in layers.items() if widths],
        work._replace(network=narrower),
        saved_inference_s=saved_share * arithmetic_s / len(run.facts.roles),
    )


def _fewer_gradient_steps(work: RoleWorkload) -> Iterator[_CheaperLearning]:
    if epochs := work.epochs // 2:
        yield _CheaperLearning(
            "Use fewer epochs", [f"algorithm.epochs={epochs}"], work._replace(epochs=epochs)
        )
    if ratio := work.updates_per_transition / 2:
        yield _CheaperLearning(
            "Halve the updates",
            [f"algorithm.updates_per_transition={ratio}"],
            work._replace(updates_per_transition=ratio),
        )
        if work.actor_every == 1:
            yield _CheaperLearning(
                "Train the actor half as often",
                ["algorithm.actor_every=2"],
                work._replace(actor_every=2),
            )
    elif 0 < work.minibatch_size < work.batch_size:
        size = min(work.batch_size, max(256, _FACTOR * work.minibatch_size))
        yield _CheaperLearning(
            "Use larger minibatches",
            [f"algorithm.minibatch_size={size}"],
            work._replace(minibatch_size=size),
        )


def _compute_in_bfloat16(run: MeasuredRun) -> Iterator[Change]:
    facts, costs = run.facts, run.costs
    if facts.bfloat16_speedup > 1 and facts.roles:
        saved = learning_cost.share_of_products(run.profile) * (1 - 1 / facts.bfloat16_speedup)
        speedup = run.speedup(
            learn_s=costs.learn_s * (1 - saved), learn_cpu_s=costs.learn_cpu_s * (1 - saved)
        )
        settings = (f"{work.prefix}network.precision=bfloat16" for work in facts.roles.values())
        flags = _set_flags(*dict.fromkeys(settings))
        yield Change("Compute in bfloat16", flags, speedup, "alters_learning")


def _reshape_rollout(run: MeasuredRun) -> Iterator[Change]:
    """Vector envs are left alone, because their cost for another number of envs is not known."""
    work = run.facts.work
    if work.instances < work.envs or not run.facts.placements or run.facts.simulator:
        return
    groups = min(int(run.facts.machine.cpus), work.envs)
    if work.groups < groups:
        what = "Make a group for each core"
        regrouped = work._replace(groups=groups)
        yield from _with_best_layout(run, what, [f"rollout.groups={groups}"], regrouped)
    if work.length % _FACTOR == 0 and work.length >= 16 * _FACTOR:
        costs = run.costs
        envs = work.envs * _FACTOR
        wider = work._replace(envs=envs, instances=envs, length=work.length // _FACTOR)
        arithmetic_s = cost_model.inference_arithmetic_s(work)
        extra_s = cost_model.inference_arithmetic_s(wider) - arithmetic_s
        settings = {"envs": wider.envs, "length": wider.length, "groups": wider.groups}
        yield from _with_best_layout(
            run,
            "Collect the same batch from more envs",
            [f"rollout.{key}={value}" for key, value in settings.items()],
            wider,
            inference_s=1.3 * costs.inference_s + extra_s + _FACTOR * costs.copy_s / work.groups,
            copy_s=costs.copy_s * _FACTOR,
        )


def _evaluate_less_often(run: MeasuredRun) -> Iterator[Change]:
    if every_steps := run.facts.eval_every_steps:
        saved_s = run.round_s * run.profile.time_shares.get("evaluate", 0) * (1 - 1 / _FACTOR)
        speedup = run.speedup(overhead_s=max(0.0, run.costs.overhead_s - saved_s))
        flags = _set_flags(f"eval.every_steps={every_steps * _FACTOR}")
        yield Change("Evaluate less often", flags, speedup, "moves_work")


def _bound_with_more_cores(run: MeasuredRun) -> Iterator[Change]:
    facts = run.facts
    if not facts.placements or facts.simulator:
        return
    cpus = _FACTOR * facts.machine.cpus
    learn_s = run.costs.learn_s / _FACTOR if facts.devices.learners_on_cpu else run.costs.learn_s
    groups = max(facts.work.groups, min(facts.work.instances, int(cpus)))
    _, as_grouped = run.best_layout(facts.work, cpus, learn_s=learn_s)
    _, regrouped = run.best_layout(facts.work._replace(groups=groups), cpus, learn_s=learn_s)
    speedup = max(as_grouped, regrouped)
    if _beats_layout_alone(run, speedup):
        yield Change(f"{cpus:g} cores", [], speedup, "bound")


def _bound_with_native_env(run: MeasuredRun) -> Iterator[Change]:
    """Assume that the env costs nothing. A JAX env also compiles the inference into its loop."""
    facts = run.facts
    if not facts.placements or facts.simulator:
        return
    inference_s = run.costs.inference_s if targets.ENVPOOL.matches(facts.native_env) else 0.0
    speedup = run.speedup(
        cost_model.INLINE, step_s=0.0, step_cpu_s=0.0, delay_s=0.0, inference_s=inference_s
    )
    if facts.native_env:
        flags = [*_set_flags(f"env={facts.native_env}"), "--workers", "0"]
        yield Change("This env's native twin", flags, speedup, "bound")
    elif facts.work.instances == facts.work.envs:
        yield Change("A native or JAX version of the env", [], speedup, "bound")


def _bound_with_gpu(run: MeasuredRun) -> Iterator[Change]:
    if run.facts.devices.learners_on_cpu and not run.facts.on_device:
        yield Change("A GPU to learn on", [], run.speedup(learn_s=0.0, learn_cpu_s=0.0), "bound")


_ADVICE_SOURCES: tuple[Callable[[MeasuredRun], Iterator[Change]], ...] = (
    _change_layout,
    _overlap_learning,
    _stop_waiting_for_stragglers,
    _reassign_devices,
    _learn_less,
    _compute_in_bfloat16,
    _reshape_rollout,
    _evaluate_less_often,
    _bound_with_more_cores,
    _bound_with_native_env,
    _bound_with_gpu,
)
