"""Turns a run's spans into the cost model's terms, and predicts other runs from them."""

import math
import statistics
from collections.abc import Iterable

from podrace.core.spans import Kind, Spans
from podrace.diagnosis import cost
from podrace.diagnosis.cost import Costs, Layout, Workload
from podrace.diagnosis.profile import Profile

WAITS: tuple[Kind, ...] = ("wait_actors", "wait_weights", "wait_actions")
_REST: tuple[Kind, ...] = ("evaluate", "league", "save", "log", "other", "compile")
_UNEVEN = 1.3
"""Workers that do the same work differ by less than this."""
_CROWDING = 1.1
"""Processes that run side by side slow each other, and wait for each other at a round's end."""


def on_a_free_core(spans: Spans, *kinds: Kind) -> float:
    """Return the wall time, less its part of the thread's waiting for a core."""
    wall = sum(spans.wall.get(kind, 0.0) for kind in kinds)
    own = min(wall, cpu_s([spans], *kinds))
    return max(own, wall - spans.queued * own / (sum(spans.cpu.values()) or 1.0))


def cpu_s(threads: Iterable[Spans], *kinds: Kind) -> float:
    return sum(spans.cpu.get(kind, 0.0) for spans in threads for kind in kinds)


def _wall_s(threads: Iterable[Spans], *kinds: Kind) -> float:
    return sum(on_a_free_core(spans, *kinds) for spans in threads)


def _unlisted_cpu_s(process: list[Spans]) -> float:
    """Return the CPU time of a process's threads that keep no ledger. Its main one comes first."""
    return max(0.0, process[0].process_cpu - sum(sum(spans.cpu.values()) for spans in process))


class Measured:
    """Attributes that end in `_s` are seconds a round."""

    def __init__(self, profile: Profile) -> None:
        self.profile, self.facts = profile, profile.facts
        sums, work = profile.sums, profile.facts.work
        self._rounds, self._main = sums.rounds, sums.threads["main"]
        self._actors = profile.actors(sums.threads)
        self._workers = [it for it in sums.threads.values() if it.thread.startswith("worker")]
        self._steppers = self._workers or self._actors
        self.round_s = sums.seconds / sums.rounds

        busy_s = sum(s for it in self._steppers for k, s in it.wall.items() if k not in WAITS)
        self.queued_share = min(1.0, sum(it.queued for it in self._steppers) / (busy_s or 1.0))
        """How much of the time that the envs' threads wanted a core they had none."""
        self.learner_wait_s = self._main.wall.get("wait_actors", 0.0) / sums.rounds
        waits = (spans.wall.get("wait_weights", 0.0) for spans in self._actors)
        self.actor_wait_s = min(waits) / sums.rounds
        self.starved_s = self._starved_s()
        self.costs = self._costs(work)
        self.straggling_s = self._straggling_s(work)
        self.costs = self.costs._replace(delay_s=self.straggling_s + self.starved_s)
        self._calibrate(work)

    def speedup(
        self,
        layout: Layout | None = None,
        work: Workload | None = None,
        cpus: float | None = None,
        **changes: float,
    ) -> float:
        """Predict the gain in steps a second. `changes` are to the `Costs`."""
        now = self.facts
        layout, work, costs = layout or now.layout, work or now.work, self.costs
        if layout.placement != now.layout.placement:
            costs = costs._replace(friction=_CROWDING if layout.workers > 1 else 1.0)
        if work.lag and not now.work.lag:
            costs = costs._replace(learn_s=costs.learn_s * _CROWDING)
        if layout.workers <= 1 < now.layout.workers:
            costs = costs._replace(delay_s=self.starved_s)
        seconds = cost.round_s(layout, work, costs._replace(**changes), cpus or now.machine.cpus)
        return self._modelled_s / max(seconds, 1e-9)

    def env_seconds(self) -> dict[str, float]:
        """Return how long each thread that steps envs spends in them."""
        return {it.thread: on_a_free_core(it, "env") / self._rounds for it in self._steppers}

    def _costs(self, work: Workload) -> Costs:
        rounds, main, actors, workers = self._rounds, self._main, self._actors, self._workers
        placement, steps = self.facts.layout.placement, rounds * work.length
        threads = self.profile.sums.threads.values()
        pooled = _unlisted_cpu_s([main, *(it for it in threads if it.thread.startswith("actor"))])
        learning = on_a_free_core(main, "learn")
        helping = min(pooled, learning * self.facts.machine.cpus)
        if work.instances < work.envs and not workers:  # A vector env may have a pool too.
            helping = min(helping, pooled * learning / (learning + _wall_s(actors, "env") or 1.0))
        native = sum(_unlisted_cpu_s([it]) for it in workers) if workers else pooled - helping

        # Central actors also wait for each other's hold on the interpreter.
        by_cpu = self.facts.devices.actors_on_cpu and (placement == "central" or self.starved_s)
        deciding = (cpu_s if by_cpu else _wall_s)(actors, "inference", "record")
        deciding -= 0.0 if by_cpu else self.starved_s * rounds * len(actors)
        moving = on_a_free_core(main, "transfer")
        costs = cost.estimate(work)._replace(
            step_s=_wall_s(self._steppers, "env") / steps / work.instances,
            step_cpu_s=(cpu_s(self._steppers, "env") + native) / steps / work.instances,
            inference_s=max(0.0, deciding) / steps / work.groups,
            learn_s=learning / rounds,
            learn_cpu_s=(cpu_s([main], "learn") + helping) / rounds,
            rest_s=(on_a_free_core(main, *_REST) + moving) / rounds,
        )
        if placement != "central":
            return costs
        pieces = cost.shards(len(workers), work.groups)
        asking = cpu_s(actors, "transfer") / steps
        answering = cpu_s(workers, "transfer", "wait_actions") / steps
        copy_s = min(costs.copy_s, asking, answering)
        idle = _wall_s(actors, "transfer") / steps - asking
        return costs._replace(
            copy_s=copy_s,
            message_main_s=(asking - copy_s) / pieces,
            message_worker_s=(answering - copy_s) / pieces,
            latency_s=max(0.0, idle) / len(actors),
        )

    def _starved_s(self) -> float:
        """Return how much longer an actor waits for its device than before learning began."""
        devices = self.facts.devices
        contended = devices.shared and (devices.available > 1 or not devices.learners_on_cpu)
        if not (contended and self.facts.work.lag and self.profile.warm):
            return 0.0
        kind: Kind = "env" if self.facts.layout.placement == "compiled" else "inference"

        def waiting(actors: list[Spans]) -> float:
            return (_wall_s(actors, kind) - cpu_s(actors, kind)) / len(actors)

        first = self.profile.actors(self.profile.first)
        before, work = waiting(first), self.facts.work
        # The first round also waits for the compiler, which a typical call of it does not.
        calls = [end - start for it in first for own, start, end in it.raw if own == "inference"]
        if calls and kind == "inference":
            before = min(before, statistics.median(calls) * work.length * work.groups / len(first))
        excess = waiting(self._actors) / self._rounds - before
        return excess if excess > max(0.5 * before, 0.1 * self.round_s) else 0.0

    def _straggling_s(self, work: Workload) -> float:
        """Return how long a round waits for its slowest envs, beyond a fair share's time."""
        layout = self.facts.layout
        if layout.workers < 2 or self.facts.first_ready:
            return 0.0
        units = work.groups if layout.placement == "local" else work.instances
        crowded = sum(spans.wall.get("env", 0.0) for spans in self._workers) / self._rounds
        fair = crowded * math.ceil(units / layout.workers) / units
        slowest = self.profile.sums.slowest_env_s / self._rounds
        starved_of_cores = (
            self.queued_share > 0.25 and self.costs.step_cpu_s > self.costs.step_s / 2
        )
        return slowest - fair if slowest > _UNEVEN * fair and not starved_of_cores else 0.0

    def _calibrate(self, work: Workload) -> None:
        """Make the model agree with the run. Where acting sets the pace, the error is put there."""
        layout, cpus, costs = self.facts.layout, self.facts.machine.cpus, self.costs
        if not work.lag or self.learner_wait_s > 0.15 * self.round_s:
            acting = self.round_s - (0.0 if work.lag else costs.learn_s + costs.rest_s)
            modelled = cost.acting_s(layout, work, costs, cpus)[0] - costs.delay_s
            friction = (acting - costs.delay_s) / max(modelled, 1e-9)
            self.costs = costs._replace(friction=max(0.05, friction))
        self._modelled_s = cost.round_s(layout, work, self.costs, cpus)

    def unhindered_s(self) -> float:
        """Return what is left of the straggling if each worker keeps its own pace."""
        seconds = [max(s, 1e-9) for s in self.env_seconds().values()]
        paced = max(statistics.harmonic_mean(seconds), max(seconds) / (self.facts.max_lag + 1))
        return paced - statistics.fmean(seconds)
