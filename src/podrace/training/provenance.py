"""What a run's summary says about whether to trust it."""

import os
from collections.abc import Collection, Sequence
from typing import Any

from podrace.config.schema import Config
from podrace.config.values import Rule
from podrace.planning.plan import Plan
from podrace.training.rules import best_statistic


def silent_failures(
    config: Config, seen: Collection[str], roles: Collection[str]
) -> list[tuple[str, str]]:
    """Name what would let a useless run pass for a finished one, given the metrics ever `seen`."""
    alarms = []
    if not any("learn/" in name for name in seen):
        message = "The run ended before a learner had a full batch, so nothing was learned."
        alarms.append(("no_update", message))
    elif len(roles) > 1:
        idle = (r for r in roles if not any(it.startswith(f"roles/{r}/learn/") for it in seen))
        advice = "Train for longer, shorten the other turns, or lower its algorithm.batch_size."
        alarms += [("no_update", f"Role {r!r} never had a full batch. {advice}") for r in idle]
    absent = (name for name, it in config.roles.items() if name not in roles and not it.fixed)
    alarms += [("absent_role", f"No agent of {name!r} ever appeared.") for name in absent]
    rules = map(Rule.parse, (*config.stop.when, *config.checkpoint.when))
    asked = {f"info/{key}" for key in config.metrics.info_keys if key != "is_success"}
    asked |= {"mean_return", best_statistic(config), *(rule.statistic for rule in rules)}
    cause = "nothing reported it" if "mean_return" in seen else "no episode finished"
    return alarms + [
        ("missing_statistic", f"There was no {name}: {cause}.")
        for name in sorted(asked - set(seen))
    ]


def provenance(
    plan: Plan, init_from: str | None, resumed_at: Sequence[int], restarts: int
) -> dict[str, Any]:
    """Say where the run ran, and whether its config alone would give its weights again."""
    probe, rollout = plan.probe, plan.config.rollout
    on_gpu = any(device.platform == "gpu" for devices in plan.devices for device in devices)
    gpu_varies = on_gpu and "xla_gpu_deterministic_ops" not in os.environ.get("XLA_FLAGS", "")
    doubts = [
        *["GPU kernels vary without XLA_FLAGS=--xla_gpu_deterministic_ops=true"] * gpu_varies,
        *["rollout.weights_timeout_s is set"] * (rollout.weights_timeout_s is not None),
        *["rollout.first_ready is on"] * rollout.first_ready,
        *["the env draws from a global random generator"] * probe.uses_global_generator,
        *["the env does not repeat itself given the same seed"] * probe.ignores_seed,
        *["the env is a program of its own"] * plan.source.factory.outside,
        *["an env was restarted"] * bool(restarts),
        *[f"its first weights came from {init_from}"] * (init_from is not None),
        *(f"it was resumed at step {step}" for step in resumed_at),
    ]
    return {
        "init_from": init_from,
        "reproducible": not doubts,
        "not_reproducible_because": doubts,
        "layout": {**plan.layout._asdict(), "reason": plan.reason, "devices": plan.devices.names()}
        | plan.config.layout.model_dump(include={"cluster", "learners"}),
        "probe": {
            k: v for k, v in probe._asdict().items() if k not in ("roles", "warnings", "crowds")
        },
    }
