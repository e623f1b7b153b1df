"""Where a run's time went and what to do about it, as a pure function of its profile."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from podrace.diagnosis import causes, shares
from podrace.diagnosis.advice import WORTHWHILE, Change, advise
from podrace.diagnosis.measured import Measured
from podrace.diagnosis.profile import Profile
from podrace.diagnosis.samples import suggest_sac

_FEW_ROUNDS, _FEW_SECONDS = 5, 1.0
NOTHING_HELPS = f"No setting would gain {WORTHWHILE - 1:.0%} on this machine."
EFFECTS = {
    "moves_work": "Changes that only move work",
    "alters_learning": "Changes that alter learning, so check the score with podrace scale",
    "bound": "Bounds, which no real gain can pass",
}


def headline(profile: Profile) -> tuple[str, str]:
    """Return the main cause, and one line for it and the best change."""
    run = Measured(profile)
    main = causes.find(run)[0]
    return main.cause, f"{main.text} {_best(advise(run))}"


def explain(profile: Profile | None, unknown: Sequence[str]) -> dict[str, Any]:
    """docs/explain.md describes the result. `unknown` says what the files could not tell."""
    nothing: dict[str, Any] = dict.fromkeys(("cause", "bottleneck", "layout", "steps_per_second"))
    nothing |= {name: {} for name in ("time_s", "time_shares", "threads", "roles")}
    nothing |= {"findings": [], "changes": [], "unknown": list(unknown)}
    if profile is None or not profile.rounds:
        return {"verdict": "No round was recorded, so there is no verdict.", **nothing}
    sums = profile.sums
    known: dict[str, Any] = nothing | {
        "layout": str(profile.facts.layout),
        "time_s": dict(profile.spent.most_common()),
        "threads": {name: shares.as_shares(it.wall) for name, it in sums.threads.items()},  # type: ignore[arg-type]
    }
    if not profile.warm:
        return {"verdict": "The run has not got past its warm-up, so there is no verdict.", **known}
    if sums.rounds < _FEW_ROUNDS or sums.seconds < _FEW_SECONDS:
        known["unknown"].append(
            f"After warm-up there are only {sums.rounds} rounds, in {sums.seconds:.2g} s, so "
            "these figures are rough."
        )
    run = Measured(profile)
    (main, *others), changes = causes.find(run), advise(run)
    return {
        "verdict": f"{main.text} {_best(changes)}",
        **known,
        "cause": main.cause,
        "bottleneck": profile.bottleneck,
        "steps_per_second": sums.env_steps / sums.seconds,
        "time_shares": profile.time_shares,
        "roles": _decisions(run),
        "findings": [
            *(it.text for it in others),
            *suggest_sac(run),
            *_start_up(profile),
            *_batches(profile),
        ],
        "changes": [it._asdict() for it in changes],
    }


def _best(changes: Sequence[Change]) -> str:
    _, flags, speedup, effect = next((it for it in changes if it.flags), ("", [], 1.0, "bound"))
    if effect == "bound":
        return (
            f"{shlex.join(flags)} could be up to {speedup:.1f} times as fast."
            if flags
            else NOTHING_HELPS
        )
    caveat = ", but alters learning" * (effect == "alters_learning")
    return f"{shlex.join(flags)} should be {speedup:.1f} times as fast{caveat}."


def _decisions(run: Measured) -> dict[str, dict[str, float | None]]:
    sums = run.profile.sums
    names = [it.removeprefix("roles/") for it in sums.counts if it.startswith("roles/")]
    if roles := dict.fromkeys(name.rpartition("/")[0] for name in names):
        return {
            role: {
                "learning_us": sums.mean(f"roles/{role}/decision_us"),
                "frozen_us": sums.mean(f"roles/{role}/frozen_decision_us"),
            }
            for role in roles
        }
    spent = sum(it.wall.get("inference", 0.0) for it in run.profile.actors(sums.threads))
    own = {"learning_us": 1e6 * spent / sums.env_steps if spent else None, "frozen_us": None}
    return dict.fromkeys(run.facts.roles, own)


def _start_up(profile: Profile) -> Iterator[str]:
    whole = profile.spent.total()
    starting = profile.spent["start"] + profile.spent["compile"] - profile.sums.clock["compile"]
    if starting > 0.25 * whole:
        yield (
            f"Starting and compiling took {starting:.1f} of the {whole:.1f} s. The shares and "
            "gains are for the rest."
        )


def _batches(profile: Profile) -> Iterator[str]:
    """Updates to a score go as 1 + noise / batch, and samples as 1 + batch / noise."""
    for role, work in profile.facts.roles.items():
        if work.updates_per_transition:
            continue
        batch, noise = work.batch_size, profile.of_role(role, "learn/noise_scale")
        whose = f" of {role}" * (len(profile.facts.roles) > 1)
        if not noise:
            yield (
                f"The gradient noise{whose} was not measured, so whether a larger batch would "
                "help is unknown. A longer run tells, as does --set metrics.noise_scale_every=1."
            )
            continue
        samples = (noise + 2 * batch) / (noise + batch)
        verdict = "would help" if samples < 4 / 3 else "would gain little"
        verdict = "would be wasted" if samples > 5 / 3 else verdict
        yield (
            f"A larger batch {verdict}: the gradient noise scale{whose} is about "
            f"{float(f'{noise:.2g}'):,.0f} transitions, and the batch is {batch:,}. Twice the "
            f"batch should need {samples:.2f} times the samples, in {samples / 2:.2f} times the "
            "updates."
        )
