"""Compares the winner of a search with the starting config, on seeds that neither has seen.

The search's own times for its winner are partly luck, so the comparison uses none of them.
"""

from collections.abc import Callable, Sequence
from typing import Any

from podrace.studies import statistics
from podrace.studies.runner import Candidate, TrialResult, TrialRunner

_PLANNED_PAIRS = 5
_MAX_PAIRS = 10


class Confirmation:
    """The last part of a `tune`: pairs of runs, each pair on one seed."""

    def __init__(self, runner: TrialRunner, baseline: TrialResult, budget_s: float) -> None:
        self._runner = runner
        self._baseline = baseline
        self._budget_s = budget_s

    def reserved_s(self, best: Candidate | None) -> float:
        """Return how much of the budget the search must leave for confirming `best`."""
        return min(_PLANNED_PAIRS * self._pair_s(best), self._budget_s / 2) if best else 0.0

    def run(self, best: Candidate | None, note: Callable[[str], None]) -> dict[str, Any]:
        """Run pairs while the budget lasts, and return the comparison as `tune` reports it."""
        before: list[float] = []
        after: list[float] = []
        comparison: dict[str, Any] = {"speedup": None, "verdict": None}
        if best is None:
            verdict = "Found nothing better: no other settings reached the score in time."
        else:
            before, after = self._run_pairs(best, note)
            if after:
                comparison = statistics.compare(before, after)
                verdict = _describe(comparison, before, after, self._limit_s(best))
            else:
                verdict = "Found nothing better: the budget left no time to confirm a winner."
        return {
            "verdict": verdict,
            "improved": comparison["verdict"] == statistics.FASTER,
            "speedup": comparison["speedup"],
            "changes": dict(best.changes) if best else {},
            "starting_seconds": [statistics.finite_or_none(seconds) for seconds in before],
            "tuned_seconds": [statistics.finite_or_none(seconds) for seconds in after],
        }

    def _run_pairs(
        self, best: Candidate, note: Callable[[str], None]
    ) -> tuple[list[float], list[float]]:
        """Return the times of the starting config, and those of the winner."""
        before: list[float] = []
        after: list[float] = []
        limit_s = self._limit_s(best)
        while len(after) < _MAX_PAIRS and self._runner.remaining_s > self._pair_s(best) / 2:
            seed = next(self._runner.seeds)
            starting = self._runner.run({}, limit_s, seed)
            tuned = self._runner.run(best.changes, limit_s, seed)
            before.append(starting.seconds)
            after.append(tuned.seconds)
            note(
                f"Fresh seed {seed}: the starting config, {starting.describe()}; "
                f"the winner, {tuned.describe()}"
            )
        return before, after

    def _limit_s(self, best: Candidate) -> float:
        """Return the time limit for one run."""
        return max(3 * best.typical_s, self._budget_s / (3 * _PLANNED_PAIRS))

    def _pair_s(self, best: Candidate) -> float:
        """Estimate the time that one pair takes, with 2 s to start its processes."""
        return min(self._baseline.spent_s, self._limit_s(best)) + best.typical_s + 2


def _describe(
    comparison: dict[str, Any], before: Sequence[float], after: Sequence[float], limit_s: float
) -> str:
    def format_median(seconds: float | None) -> str:
        return f"{seconds:,.1f} s" if seconds else f"over {limit_s:,.1f} s"

    before_s = statistics.estimate(before)["median"]
    after_s = statistics.estimate(after)["median"]
    medians = (
        f"{format_median(after_s)} against {format_median(before_s)}, "
        f"at the median of {len(after)} fresh seeds"
    )
    if comparison["verdict"] != statistics.FASTER:
        return f"Found nothing better. The best trial took {medians}: {comparison['verdict']}."
    if before_s and after_s:
        speedup = f"{comparison['speedup']:.2f}"
    else:
        speedup = f"Over {limit_s / (after_s or 1):.2f}"
    return f"{speedup} times as fast to the score: {medians}."
