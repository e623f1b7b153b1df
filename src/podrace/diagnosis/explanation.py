"""Says where a run's time went and what to do about it, as a pure function of its profile."""

from collections.abc import Iterator, Sequence
from typing import Any

from podrace.core.errors import shell_quote
from podrace.diagnosis.advice import MIN_SPEEDUP, Change, advise, suggest_sac
from podrace.diagnosis.bottlenecks import find_bottlenecks
from podrace.diagnosis.measured_run import MeasuredRun
from podrace.diagnosis.profile import Profile, as_shares

_MIN_RELIABLE_ROUNDS = 5
_MIN_RELIABLE_SECONDS = 1.0
NOTHING_HELPS = f"No setting would gain {MIN_SPEEDUP - 1:.0%} on this machine."


def headline(profile: Profile) -> tuple[str, str]:
    """Return the main cause, and one line that describes it and the best change."""
    run = MeasuredRun(profile)
    main = find_bottlenecks(run)[0]
    return main.cause, f"{main.text} {_describe_best_change(advise(run))}"


def explain(profile: Profile | None, unknown: Sequence[str]) -> dict[str, Any]:
    """Return the explanation that docs/explain.md describes.

    `unknown` are sentences about what could not be read from the run's files.
    """
    explanation: dict[str, Any] = {
        "verdict": "No round was recorded, so there is no verdict.",
        "cause": None,
        "bottleneck": None,
        "layout": None,
        "steps_per_second": None,
        "time_s": {},
        "time_shares": {},
        "threads": {},
        "roles": {},
        "findings": [],
        "changes": [],
        "unknown": list(unknown),
    }
    if profile is None or not profile.rounds:
        return explanation

    totals = profile.totals
    explanation |= {
        "verdict": "The run has not got past its warm-up, so there is no verdict.",
        "layout": str(profile.facts.layout),
        "time_s": dict(profile.spent.most_common()),
        "threads": {name: as_shares(spans.wall) for name, spans in totals.threads.items()},
    }
    if not profile.warm:
        return explanation

    if totals.rounds < _MIN_RELIABLE_ROUNDS or totals.seconds < _MIN_RELIABLE_SECONDS:
        explanation["unknown"].append(
            f"After warm-up there are only {totals.rounds} rounds, in {totals.seconds:.2g} s, so "
            "these figures are rough."
        )
    run = MeasuredRun(profile)
    main, *others = find_bottlenecks(run)
    changes = advise(run)
    return explanation | {
        "verdict": f"{main.text} {_describe_best_change(changes)}",
        "cause": main.cause,
        "bottleneck": profile.bottleneck,
        "steps_per_second": totals.env_steps / totals.seconds,
        "time_shares": profile.time_shares,
        "roles": _decision_times(profile),
        "findings": [
            *(finding.text for finding in others),
            *_note_accelerator(run),
            *suggest_sac(run),
            *_note_slow_startup(profile),
            *_judge_batch_sizes(profile),
        ],
        "changes": [change._asdict() for change in changes],
    }


def _describe_best_change(changes: Sequence[Change]) -> str:
    best = next((change for change in changes if change.flags), None)
    if best is None:
        return NOTHING_HELPS
    flags = " ".join(map(shell_quote, best.flags))
    if best.effect == "bound":
        return f"{flags} could be up to {best.speedup:.1f} times as fast."
    caveat = ", but alters learning" if best.effect == "alters_learning" else ""
    return f"{flags} should be {best.speedup:.1f} times as fast{caveat}."


def _decision_times(profile: Profile) -> dict[str, dict[str, float | None]]:
    """Return each role's inference time for one decision, by its learning and frozen policies."""
    totals = profile.totals
    roles = dict.fromkeys(
        metric.removeprefix("roles/").rpartition("/")[0]
        for metric in totals.metric_counts
        if metric.startswith("roles/")
    )
    if roles:
        return {
            role: {
                "learning_us": totals.mean(f"roles/{role}/decision_us"),
                "frozen_us": totals.mean(f"roles/{role}/frozen_decision_us"),
            }
            for role in roles
        }
    inference_s = sum(spans.wall.get("inference", 0.0) for spans in profile.runners(totals.threads))
    learning_us = 1e6 * inference_s / totals.env_steps if inference_s else None
    return {role: {"learning_us": learning_us, "frozen_us": None} for role in profile.facts.roles}


def _note_accelerator(run: MeasuredRun) -> Iterator[str]:
    if (share := run.accelerator_share()) is not None:
        yield f"The GPU works for at most {share:.0%} of the time."


def _note_slow_startup(profile: Profile) -> Iterator[str]:
    total_s = profile.spent.total()
    recompiling_s = profile.totals.wall_s["compile"]
    startup_s = profile.spent["start"] + profile.spent["compile"] - recompiling_s
    if startup_s > 0.25 * total_s:
        yield (
            f"Starting and compiling took {startup_s:.1f} of the {total_s:.1f} s. The shares and "
            "gains are for the rest."
        )


def _judge_batch_sizes(profile: Profile) -> Iterator[str]:
    """Say whether a larger batch would help each on-policy role.

    The updates needed for a score are proportional to 1 + noise / batch, and the samples to
    1 + batch / noise, where `noise` is the gradient noise scale.
    """
    for role, work in profile.facts.roles.items():
        if work.updates_per_transition:
            continue
        batch = work.batch_size
        noise = profile.role_metric(role, "learn/noise_scale")
        of_role = f" of {role}" if len(profile.facts.roles) > 1 else ""
        if not noise:
            yield (
                f"The gradient noise{of_role} was not measured, so whether a larger batch would "
                "help is unknown. A longer run tells, as does --set metrics.noise_scale_every=1."
            )
            continue
        sample_ratio = (noise + 2 * batch) / (noise + batch)
        if sample_ratio < 4 / 3:
            verdict = "would help"
        elif sample_ratio > 5 / 3:
            verdict = "would be wasted"
        else:
            verdict = "would gain little"
        rounded_noise = float(f"{noise:.2g}")
        yield (
            f"A larger batch {verdict}: the gradient noise scale{of_role} is about "
            f"{rounded_noise:,.0f} transitions, and the batch is {batch:,}. Twice the batch should "
            f"need {sample_ratio:.2f} times the samples, in {sample_ratio / 2:.2f} times the "
            "updates."
        )
