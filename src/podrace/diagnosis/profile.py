"""Sums a run's spans, round by round, whether they come live or from its folder."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from podrace.core.spans import Spans, Threads
from podrace.core.steps import PLAYERS_CPU
from podrace.diagnosis import shares
from podrace.diagnosis.facts import RunFacts

_SUMMED = ("decision_us", "frozen_decision_us", PLAYERS_CPU)


class Sums:
    """Over some rounds."""

    def __init__(self) -> None:
        self.rounds = self.env_steps = self.compiling_rounds = 0
        self.clock: Counter[str] = Counter()
        """The wall clock, by kind."""
        self.threads: dict[str, Spans] = {}
        self.slowest_env_s = 0.0
        """Of whichever actor spent longest on its envs in each round."""
        self.metrics: dict[str, float] = defaultdict(float)
        self.counts: Counter[str] = Counter()

    @property
    def seconds(self) -> float:
        return self.clock.total()

    def mean(self, metric: str) -> float | None:
        return self.metrics[metric] / self.counts[metric] if self.counts[metric] else None


class Profile:
    def __init__(self, facts: RunFacts) -> None:
        self.facts = facts
        self.warm_up_rounds = facts.work.lag + 1
        self.spent: Counter[str] = Counter()
        """The whole wall clock, by kind."""
        self.latest: dict[str, float] = {}
        """Each metric's last value."""
        self.first: Threads = {}
        """The first round, which no learning overlaps."""
        self._early, self._steady = Sums(), Sums()
        self._env_steps = facts.first_step

    @property
    def rounds(self) -> int:
        return self._early.rounds + self._steady.rounds

    @property
    def warm(self) -> bool:
        """Whether `sums` are free of start-up and compiling."""
        return self._steady.rounds > 0

    @property
    def sums(self) -> Sums:
        return self._steady if self.warm else self._early

    @property
    def time_shares(self) -> dict[str, float]:
        return shares.as_shares(self.sums.clock)

    @property
    def bottleneck(self) -> str:
        """Lag hides learning only behind actors that work for longer."""
        sums = self.sums
        walls = (it.wall for it in self.actors(sums.threads)) if sums.rounds else ()
        acting = max((sum(it.values()) - it.get("wait_weights", 0.0) for it in walls), default=0.0)
        hidden = self.facts.work.lag > 0 and acting > sums.clock["learn"]
        return shares.bottleneck(sums.clock, overlapped=hidden)

    def actors(self, threads: Threads) -> list[Spans]:
        """Return the threads that run inference."""
        name = "worker" if self.facts.layout.placement == "local" else "actor"
        return [it for it in threads.values() if it.thread.startswith(name)] or [threads["main"]]

    def add(self, threads: Threads, metrics: Mapping[str, float]) -> dict[str, float]:
        """Count a round, and return its wall clock by kind."""
        actors = self.actors(threads)
        apart = [spans for spans in actors if spans.thread != "main"]
        seconds = shares.wall_clock(threads["main"], apart, first=not self.rounds)
        self.first = self.first or threads
        self.spent.update(seconds)
        self.latest.update(metrics)

        sums = self._steady if self.rounds >= self.warm_up_rounds else self._early
        sums.rounds += 1
        sums.env_steps += int(metrics["env_steps"]) - self._env_steps
        self._env_steps = int(metrics["env_steps"])
        sums.clock.update(seconds)
        sums.compiling_rounds += any(it.wall.get("compile", 0) > 1e-3 for it in threads.values())
        sums.slowest_env_s += max(spans.wall.get("env", 0.0) for spans in actors)
        for name, spans in threads.items():
            earlier, spans = sums.threads.get(name), spans._replace(raw=[])
            sums.threads[name] = earlier.plus(spans) if earlier else spans
        for name, value in metrics.items():
            if name.endswith(_SUMMED):
                sums.metrics[name] += value
                sums.counts[name] += 1
        return seconds

    def of_role(self, role: str, metric: str) -> float | None:
        """Return a role's latest value. A lone agent's metrics have plain names."""
        alone = not any(name.startswith("roles/") for name in self.latest)
        return self.latest.get(metric if alone else f"roles/{role}/{metric}")
