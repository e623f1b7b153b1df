"""The placements whose envs step in the trainer's own process."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import jax

from podrace.core.errors import PodraceError
from podrace.core.steps import Env
from podrace.rollout.jax_env_runner import JaxEnvRunner
from podrace.rollout.placements.base import Placement, PlacementContext, SampleFn
from podrace.rollout.rollout_queue import RolloutResult
from podrace.rollout.worker import RolloutWorker, timed_result
from podrace.workers.in_process import InProcessSupervisor
from podrace.workers.process import join_threads


class InlinePlacement(Placement):
    """Envs step in this process, with one rollout worker for each inference device.

    If nothing can overlap, the only worker runs in the calling thread, which suits a debugger.
    """

    def __init__(self, context: PlacementContext) -> None:
        super().__init__(context)
        self._supervisor = InProcessSupervisor(
            context.job.layout, context.reaper, context.last_words
        )
        self._workers: list[RolloutWorker] = []
        self._sample_in_this_thread: SampleFn | None = None

    def open(self) -> None:
        rollout = self._job.rollout
        max_workers = len(self._job.groups if rollout.first_ready else self._site.devices)
        factories = [
            partial(self._make_worker, groups, self._device(index))
            for index, groups in enumerate(self._assign_groups(max_workers))
        ]
        with self._supervisor.running():
            if len(factories) > 1 or rollout.most_lag:
                self._start(factories)
            else:
                self._rollout_queue.connect(1)
                self._sample_in_this_thread = factories[0]()

    def collect(self) -> tuple[RolloutResult, dict[str, float]]:
        with self._supervisor.running():
            sample = self._sample_in_this_thread
            if sample is not None and (version := self._rollout_queue.take(0)):
                self._rollout_queue.deliver(0, sample(version))
            return self._rollout_queue.collect()

    @contextmanager
    def separate_envs(self, instance_envs: list[range]) -> Iterator[Env]:
        with self._supervisor.running():
            if self._evaluation_envs is None:
                envs = range(instance_envs[-1].stop)
                seed = self._job.global_seed(envs, "evaluation global")
                source = replace(self._site.source, for_evaluation=True, device=self._device(0))
                self._evaluation_envs = source.open(
                    self._supervisor.new_heartbeat(), envs, seed, self._site.restarts
                )
            yield self._evaluation_envs

    def close(self, grace_s: float) -> list[str]:
        self._rollout_queue.close()
        self._supervisor.cancel()
        try:
            with self._supervisor.running():
                if join_threads(self._threads, grace_s):
                    for worker in self._workers:
                        worker.close()
                    if self._evaluation_envs is not None:
                        self._evaluation_envs.close()
        except PodraceError as error:
            return [str(error)]
        finally:
            self._supervisor.close()
        return []

    def _make_worker(self, groups: list[range], device: jax.Device | None) -> SampleFn:
        worker = RolloutWorker(
            heartbeat=self._supervisor.new_heartbeat(),
            source=replace(self._site.source, device=device),
            job=self._job,
            groups=groups,
            policies=self.policies,
            device=device,
            budget=self._site.restarts,
        )
        self._workers.append(worker)
        return worker.sample


class CompiledPlacement(InlinePlacement):
    """Envs written in JAX step on the inference devices, in one program with the inference."""

    def _make_worker(self, groups: list[range], device: jax.Device | None) -> SampleFn:
        envs = range(groups[0].start, groups[-1].stop)
        env = self._site.source.open_compiled(self._supervisor.new_heartbeat(), envs)
        runner = JaxEnvRunner(env, groups, self._job, self.policies, device)
        return lambda version: timed_result(runner.collect(version))
