"""Adds up a run's spans round by round, and divides its wall time among the kinds of work.

The spans may come from the running trainer, or from the run's folder.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

from podrace.core.spans import SpanKind, Spans, SpansByThread
from podrace.core.steps import ROLLOUT_SHARE, SIMULATOR_CPU_S
from podrace.diagnosis.facts import RunFacts

_Kind = TypeVar("_Kind", bound=str)

_SUMMED_METRICS = ("decision_us", "frozen_decision_us", SIMULATOR_CPU_S, ROLLOUT_SHARE)
_KINDS_OF_STAGE = {
    "env": ("env",),
    "inference": ("inference", "record"),
    "learner": ("learn",),
    "transfer": ("transfer",),
    "device": ("device",),
}
_MAIN_THREAD_WAITS: tuple[SpanKind, ...] = ("wait_actors", "wait_weights")
"""The main thread waits for weights only when it also collects rollouts."""


class RoundTotals:
    """Times and metrics, summed over some rounds."""

    def __init__(self) -> None:
        self.rounds = 0
        self.env_steps = 0
        self.compiling_rounds = 0
        self.wall_s: Counter[str] = Counter()
        """The wall time, by kind."""
        self.threads: dict[str, Spans] = {}
        self.slowest_env_s = 0.0
        """The env time of whichever runner spent longest in its envs in each round."""
        self.metrics: dict[str, float] = defaultdict(float)
        self.metric_counts: Counter[str] = Counter()

    @property
    def seconds(self) -> float:
        return self.wall_s.total()

    def mean(self, metric: str) -> float | None:
        count = self.metric_counts[metric]
        return self.metrics[metric] / count if count else None

    def add_threads(self, threads: SpansByThread) -> None:
        if any(spans.wall.get("compile", 0) > 1e-3 for spans in threads.values()):
            self.compiling_rounds += 1
        for name, spans in threads.items():
            times = spans._replace(raw=[])
            earlier = self.threads.get(name)
            self.threads[name] = earlier.plus(times) if earlier else times

    def add_metrics(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            if name.endswith(_SUMMED_METRICS):
                self.metrics[name] += value
                self.metric_counts[name] += 1


class Profile:
    """Where a run's time has gone since its last start or resume."""

    def __init__(self, facts: RunFacts) -> None:
        self.facts = facts
        self.warm_up_rounds = max(facts.work.lag + 1, facts.rounds_per_call)
        self.spent: Counter[str] = Counter()
        """The wall time by kind, including the warm-up."""
        self.first_round: SpansByThread = {}
        """The spans of the first round, whose rollout does not overlap any learning."""
        self._latest_metrics: dict[str, float] = {}
        self._warm_up = RoundTotals()
        self._steady = RoundTotals()
        self._env_steps = facts.first_step

    @property
    def rounds(self) -> int:
        return self._warm_up.rounds + self._steady.rounds

    @property
    def warm(self) -> bool:
        """Whether the warm-up is over, so that `totals` leave out starting and compiling."""
        return self._steady.rounds > 0

    @property
    def totals(self) -> RoundTotals:
        """The rounds after the warm-up, or the warm-up's own while it lasts."""
        return self._steady if self.warm else self._warm_up

    @property
    def time_shares(self) -> dict[str, float]:
        return as_shares(self.totals.wall_s)

    @property
    def bottleneck(self) -> str:
        """The stage that limits the run. Lag hides learning only if the rollout takes longer."""
        totals = self.totals
        runners = self.runners(totals.threads) if totals.rounds else []
        rollout_s = max(
            (sum(spans.wall.values()) - spans.wall.get("wait_weights", 0.0) for spans in runners),
            default=0.0,
        )
        learning_is_hidden = self.facts.work.lag > 0 and rollout_s > totals.wall_s["learn"]
        return slowest_stage(totals.wall_s, overlapped=learning_is_hidden)

    def runners(self, threads: SpansByThread) -> list[Spans]:
        """Return the spans of the threads that run inference."""
        prefix = "worker" if self.facts.layout.placement == "local" else "actor"
        return threads_named(threads, prefix) or [threads["main"]]

    def add(self, threads: SpansByThread, metrics: Mapping[str, float]) -> dict[str, float]:
        """Count a round, and return its wall time by kind."""
        runners = self.runners(threads)
        background = [spans for spans in runners if spans.thread != "main"]
        seconds = attribute_wall_time(threads["main"], background, first=not self.rounds)
        self.first_round = self.first_round or threads
        self.spent.update(seconds)
        self._latest_metrics.update(metrics)

        totals = self._steady if self.rounds >= self.warm_up_rounds else self._warm_up
        totals.rounds += 1
        totals.env_steps += int(metrics["env_steps"]) - self._env_steps
        self._env_steps = int(metrics["env_steps"])
        totals.wall_s.update(seconds)
        totals.slowest_env_s += max(spans.wall.get("env", 0.0) for spans in runners)
        totals.add_threads(threads)
        totals.add_metrics(metrics)
        return seconds

    def role_metric(self, role: str, metric: str) -> float | None:
        """Return a role's latest value. In a single-agent run, the metrics have no role prefix."""
        has_roles = any(name.startswith("roles/") for name in self._latest_metrics)
        return self._latest_metrics.get(f"roles/{role}/{metric}" if has_roles else metric)


def threads_named(threads: SpansByThread, prefix: str) -> list[Spans]:
    return [spans for spans in threads.values() if spans.thread.startswith(prefix)]


def attribute_wall_time(main: Spans, runners: Sequence[Spans], *, first: bool) -> dict[str, float]:
    """Return one round's seconds by kind. They add up to the main thread's wall time.

    The main thread's wait for the runners is charged to what the busiest of them was doing. Any
    wait beyond that runner's work is charged to "transfer", or in the `first` round to "start".
    """
    seconds = _wall_without(main, _MAIN_THREAD_WAITS)
    waited_s = sum(main.wall.get(kind, 0.0) for kind in _MAIN_THREAD_WAITS)
    work_of_runners = [_wall_without(spans, ["wait_weights"]) for spans in runners]
    busiest = max(work_of_runners, key=lambda work: sum(work.values()), default={})
    worked_s = sum(busiest.values())
    for kind, kind_s in busiest.items():
        seconds[kind] = seconds.get(kind, 0.0) + kind_s * min(1.0, waited_s / worked_s)
    if waited_s > worked_s:
        cause = "start" if first else "transfer"
        seconds[cause] = seconds.get(cause, 0.0) + waited_s - worked_s
    return seconds


def as_shares(seconds: Mapping[_Kind, float]) -> dict[_Kind, float]:
    """Return each kind's fraction of the total, with the largest first."""
    total_s = sum(seconds.values()) or 1.0
    largest_first = sorted(seconds, key=lambda kind: -seconds[kind])
    return {kind: seconds[kind] / total_s for kind in largest_first}


def slowest_stage(seconds: Mapping[str, float], *, overlapped: bool) -> str:
    """Return the stage that takes over half of the training time, or else "balanced".

    If learning `overlapped` the rollout, and the learner still had to wait, it is not the limit.
    """
    stage_s = {
        stage: sum(seconds.get(kind, 0.0) for kind in kinds)
        for stage, kinds in _KINDS_OF_STAGE.items()
    }
    if overlapped and stage_s["learner"] < 0.8 * sum(stage_s.values()):
        del stage_s["learner"]
    slowest = max(stage_s, key=lambda stage: stage_s[stage])
    return slowest if stage_s[slowest] > sum(stage_s.values()) / 2 else "balanced"


def _wall_without(spans: Spans, excluded: Sequence[SpanKind]) -> dict[str, float]:
    return {kind: seconds for kind, seconds in spans.wall.items() if kind not in excluded}
