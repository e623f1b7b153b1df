"""Fits the cost model to a run's spans, and predicts the speed of similar runs."""

import math
import statistics
from collections.abc import Iterable

from podrace.core.spans import SpanKind, Spans
from podrace.core.steps import ROLLOUT_SHARE
from podrace.diagnosis import cost_model
from podrace.diagnosis.cost_model import Costs, Layout, Workload
from podrace.diagnosis.profile import Profile, threads_named

_WAITS: tuple[SpanKind, ...] = ("wait_actors", "wait_weights", "wait_actions")
_OVERHEADS: tuple[SpanKind, ...] = ("evaluate", "league", "save", "log", "other", "compile")
STRAGGLER_RATIO = 1.3
"""The times of workers that do the same work differ by less than this factor."""
_CONTENTION = 1.1
"""Processes that run side by side slow each other, and wait for each other at a round's end."""


class MeasuredRun:
    """The cost model, calibrated on one run. Attributes that end in `_s` are seconds a round."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.facts = profile.facts
        totals = profile.totals
        self._rounds = totals.rounds
        self._main = totals.threads["main"]
        self._runners = profile.runners(totals.threads)
        self._workers = threads_named(totals.threads, "worker")
        self._env_threads = self._workers or self._runners

        self.round_s = totals.seconds / totals.rounds
        self.rollout_share = totals.mean(ROLLOUT_SHARE)
        """How much of a round on the device is not learning, if that has been measured."""
        self.queued_share = self._queued_share()
        """The share of their busy time in which the envs' threads waited for a core."""
        self.learner_wait_s = self._main.wall.get("wait_actors", 0.0) / totals.rounds
        least_wait_s = min(spans.wall.get("wait_weights", 0.0) for spans in self._runners)
        self.runner_wait_s = least_wait_s / totals.rounds
        self.device_wait_s = self._device_wait_s()
        costs = self._measure_costs()
        self.straggler_wait_s = self._straggler_wait_s(costs)
        costs = costs._replace(delay_s=self.straggler_wait_s + self.device_wait_s)
        self.costs = self._calibrate(costs)
        self._modelled_round_s = cost_model.round_s(
            self.facts.layout, self.facts.work, self.costs, self.facts.machine.cpus
        )

    def speedup(
        self,
        layout: Layout | None = None,
        work: Workload | None = None,
        cpus: float | None = None,
        **cost_changes: float,
    ) -> float:
        """Predict the gain in steps a second. Whatever is not given stays as in this run.

        `cost_changes` replace fields of `Costs`.
        """
        current = self.facts
        layout = layout or current.layout
        work = work or current.work
        costs = self.costs
        if layout.placement != current.layout.placement:
            costs = costs._replace(rollout_correction=_CONTENTION if layout.workers > 1 else 1.0)
        if work.lag and not current.work.lag:
            costs = costs._replace(learn_s=costs.learn_s * _CONTENTION)
        if layout.workers <= 1 < current.layout.workers:
            costs = costs._replace(delay_s=self.device_wait_s)
        costs = costs._replace(**cost_changes)
        round_s = cost_model.round_s(layout, work, costs, cpus or current.machine.cpus)
        return self._modelled_round_s / max(round_s, 1e-9)

    def best_layout(
        self, work: Workload, cpus: float | None = None, **cost_changes: float
    ) -> tuple[Layout, float]:
        """Return the best layout and its speed-up. The current one is kept unless 5% is gained."""
        facts = self.facts
        cores = math.ceil(facts.machine.cpus)

        def is_worth_trying(workers: int) -> bool:
            return workers <= 16 or workers % cores == 0 or work.instances % workers == 0

        candidates = [
            layout
            for layout in cost_model.possible_layouts(work, facts.placements)
            if is_worth_trying(layout.workers)
            and cost_model.fits_in_memory(layout, work, facts.machine)
        ]
        speedups = {
            layout: self.speedup(layout, work, cpus, **cost_changes)
            for layout in (*candidates, facts.layout)
        }
        best = cost_model.quickest({layout: 1 / speedup for layout, speedup in speedups.items()})
        if speedups[best] <= 1.05 * speedups[facts.layout]:
            best = facts.layout
        return best, speedups[best]

    def accelerator_share(self) -> float | None:
        """Return at most how much of the time the learner's accelerator works, if it has one.

        Each span waits for its device to finish, so this is measured, and includes the host's part.
        """
        devices = self.facts.devices
        if devices.learners_on_cpu:
            return None
        kinds: list[SpanKind] = ["learn", "device"]
        if devices.shared:
            kinds.append("env" if self.facts.layout.placement == "compiled" else "inference")
        threads = self.profile.totals.threads.values()
        busy_s = sum(spans.wall.get(kind, 0.0) for spans in threads for kind in kinds)
        return min(1.0, busy_s / self.profile.totals.seconds)

    def env_s_by_thread(self) -> dict[str, float]:
        """Return how long each thread that steps envs spends in them in a round."""
        return {
            spans.thread: _unqueued_s([spans], "env") / self._rounds for spans in self._env_threads
        }

    def straggler_wait_with_first_ready_s(self) -> float:
        """Return the wait for stragglers that would remain if each worker kept its own pace."""
        env_s = [max(seconds, 1e-9) for seconds in self.env_s_by_thread().values()]
        paced_s = max(statistics.harmonic_mean(env_s), max(env_s) / (self.facts.max_lag + 1))
        return paced_s - statistics.fmean(env_s)

    def _queued_share(self) -> float:
        busy_s = sum(
            seconds
            for spans in self._env_threads
            for kind, seconds in spans.wall.items()
            if kind not in _WAITS
        )
        return min(1.0, sum(spans.queued for spans in self._env_threads) / (busy_s or 1.0))

    def _measure_costs(self) -> Costs:
        work = self.facts.work
        main = [self._main]
        steps = self._rounds * work.length
        learn_pool_s, env_pool_s = self._thread_pool_cpu_s()
        overhead_s = _unqueued_s(main, *_OVERHEADS) + _unqueued_s(main, "transfer")
        costs = cost_model.estimate_costs(work)._replace(
            step_s=_unqueued_s(self._env_threads, "env") / steps / work.instances,
            step_cpu_s=(_cpu_s(self._env_threads, "env") + env_pool_s) / steps / work.instances,
            inference_s=self._total_inference_s() / steps / work.groups,
            learn_s=_unqueued_s(main, "learn") / self._rounds,
            learn_cpu_s=(_cpu_s(main, "learn") + learn_pool_s) / self._rounds,
            overhead_s=overhead_s / self._rounds,
        )
        if self.facts.on_device:
            return self._with_device_time(costs)
        if self.facts.layout.placement == "central":
            return self._with_measured_messages(costs)
        return costs

    def _with_device_time(self, costs: Costs) -> Costs:
        """Divide the program's time by the measured share. Until then, all is learning."""
        work = self.facts.work
        device_s = self.profile.totals.wall_s["device"] / self._rounds
        rollout_s = device_s * (self.rollout_share or 0.0)
        return costs._replace(
            step_s=rollout_s / work.length / work.instances,
            step_cpu_s=0.0,
            learn_s=device_s - rollout_s,
            learn_cpu_s=0.0,
            overhead_s=self.round_s - device_s,
        )

    def _thread_pool_cpu_s(self) -> tuple[float, float]:
        """Return the total CPU time of the threads with no timer: XLA's, and a native env's."""
        work = self.facts.work
        runner_threads = threads_named(self.profile.totals.threads, "actor")
        untimed_s = _untimed_cpu_s(self._main, runner_threads)
        learn_s = _unqueued_s([self._main], "learn")
        learn_pool_s = min(untimed_s, learn_s * self.facts.machine.cpus)
        if self._workers:
            return learn_pool_s, sum(_untimed_cpu_s(worker) for worker in self._workers)
        if work.instances < work.envs:  # A vector env may have a thread pool too.
            both_s = learn_s + _unqueued_s(self._runners, "env")
            learn_pool_s = min(learn_pool_s, untimed_s * learn_s / (both_s or 1.0))
        return learn_pool_s, untimed_s - learn_pool_s

    def _total_inference_s(self) -> float:
        """Return the time of inference and recording, without waits for the device or the GIL."""
        shares_the_gil = self.facts.layout.placement == "central"
        if self.facts.devices.actors_on_cpu and (shares_the_gil or self.device_wait_s):
            return max(0.0, _cpu_s(self._runners, "inference", "record"))
        wall_s = _unqueued_s(self._runners, "inference", "record")
        return max(0.0, wall_s - self.device_wait_s * self._rounds * len(self._runners))

    def _with_measured_messages(self, costs: Costs) -> Costs:
        """Replace the estimated costs of the messages to and from central workers."""
        work = self.facts.work
        steps = self._rounds * work.length
        shards = cost_model.count_shards(len(self._workers), work.groups)
        requests_s = _cpu_s(self._runners, "transfer") / steps
        replies_s = _cpu_s(self._workers, "transfer", "wait_actions") / steps
        copy_s = min(costs.copy_s, requests_s, replies_s)
        idle_s = _unqueued_s(self._runners, "transfer") / steps - requests_s
        return costs._replace(
            copy_s=copy_s,
            message_main_s=(requests_s - copy_s) / shards,
            message_worker_s=(replies_s - copy_s) / shards,
            latency_s=max(0.0, idle_s) / len(self._runners),
        )

    def _device_wait_s(self) -> float:
        """Return how much longer a runner waits for its device than before learning began."""
        devices = self.facts.devices
        work = self.facts.work
        contended = devices.shared and (devices.available > 1 or not devices.learners_on_cpu)
        if not (contended and work.lag and self.profile.warm):
            return 0.0
        kind: SpanKind = "env" if self.facts.layout.placement == "compiled" else "inference"

        def mean_wait_s(runners: list[Spans]) -> float:
            return (_unqueued_s(runners, kind) - _cpu_s(runners, kind)) / len(runners)

        first_round = self.profile.runners(self.profile.first_round)
        baseline_s = mean_wait_s(first_round)
        # The first round also waits for the compiler, but its median inference call does not.
        call_s = [
            end - start
            for spans in first_round
            for span_kind, start, end in spans.raw
            if span_kind == "inference"
        ]
        if call_s and kind == "inference":
            typical_s = statistics.median(call_s) * work.length * work.groups / len(first_round)
            baseline_s = min(baseline_s, typical_s)
        excess_s = mean_wait_s(self._runners) / self._rounds - baseline_s
        return excess_s if excess_s > max(0.5 * baseline_s, 0.1 * self.round_s) else 0.0

    def _straggler_wait_s(self, costs: Costs) -> float:
        """Return how much longer a round's slowest envs take than an even share of the work."""
        layout = self.facts.layout
        work = self.facts.work
        if layout.workers < 2 or self.facts.first_ready:
            return 0.0
        units = work.groups if layout.placement == "local" else work.instances
        all_envs_s = sum(spans.wall.get("env", 0.0) for spans in self._workers) / self._rounds
        even_share_s = all_envs_s * math.ceil(units / layout.workers) / units
        slowest_s = self.profile.totals.slowest_env_s / self._rounds
        lacks_cores = self.queued_share > 0.25 and costs.step_cpu_s > costs.step_s / 2
        if lacks_cores or slowest_s <= STRAGGLER_RATIO * even_share_s:
            return 0.0
        return slowest_s - even_share_s

    def _calibrate(self, costs: Costs) -> Costs:
        """If the rollout sets the pace, correct its time so that the model agrees with the run."""
        facts = self.facts
        if facts.on_device or (facts.work.lag and self.learner_wait_s <= 0.15 * self.round_s):
            return costs
        measured_s = self.round_s
        if not facts.work.lag:
            measured_s -= costs.learn_s + costs.overhead_s
        modelled = cost_model.rollout_time(facts.layout, facts.work, costs, facts.machine.cpus)
        correction = (measured_s - costs.delay_s) / max(modelled.wall_s - costs.delay_s, 1e-9)
        return costs._replace(rollout_correction=max(0.05, correction))


def _cpu_s(threads: Iterable[Spans], *kinds: SpanKind) -> float:
    return sum(spans.cpu.get(kind, 0.0) for spans in threads for kind in kinds)


def _unqueued_s(threads: Iterable[Spans], *kinds: SpanKind) -> float:
    """Return the wall time that these kinds would take if each thread always had a core."""

    def of_thread(spans: Spans) -> float:
        wall_s = sum(spans.wall.get(kind, 0.0) for kind in kinds)
        cpu_s = min(wall_s, _cpu_s([spans], *kinds))
        queued_s = spans.queued * cpu_s / (sum(spans.cpu.values()) or 1.0)
        return max(cpu_s, wall_s - queued_s)

    return sum(map(of_thread, threads))


def _untimed_cpu_s(main: Spans, other_threads: Iterable[Spans] = ()) -> float:
    """Return the CPU time of one process that none of its timed threads accounts for."""
    timed_s = sum(sum(spans.cpu.values()) for spans in (main, *other_threads))
    return max(0.0, main.process_cpu - timed_s)
