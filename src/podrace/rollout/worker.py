"""A rollout worker is one thread of acting: it takes a version, and returns a `RolloutResult`."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from podrace.core.heartbeat import Heartbeat
from podrace.core.learner import PolicyVersion
from podrace.core.restarts import RestartBudget
from podrace.core.spans import Spans, current_timer, span
from podrace.core.steps import Env, Restart, Samplers
from podrace.core.transitions import Round
from podrace.envs.source import EnvSource
from podrace.rollout.acting import Device
from podrace.rollout.job import RolloutJob
from podrace.rollout.policy_cache import PolicyCache
from podrace.rollout.rollout_queue import RolloutResult
from podrace.rollout.weight_sync import WeightSync


def timed_result(collected: Round, env_worker_spans: Sequence[Spans] = ()) -> RolloutResult:
    """Add the calling thread's spans to a round. The main thread reports its own by itself."""
    timer = current_timer()
    own_spans = [] if timer.thread == "main" else [timer.drain()]
    return RolloutResult(collected, own_spans, list(env_worker_spans))


class RolloutWorker:
    """Runs some groups of envs one after another, with their envs and inference in this process."""

    def __init__(
        self,
        heartbeat: Heartbeat,
        source: EnvSource,
        job: RolloutJob,
        groups: Sequence[range],
        policies: PolicyCache,
        device: Device,
        budget: RestartBudget | None = None,
    ) -> None:
        """Make and reset the envs. Without the run's `budget`, failures go into the rounds."""
        self._length = job.length
        self._first_env = groups[0].start
        self._weight_sync = WeightSync()
        self._budget = budget or RestartBudget(job.restart_limit)
        self._envs: list[Env] = []
        try:
            with span("start"):
                for group in groups:
                    seed = job.global_seed(group)
                    self._envs.append(source.open(heartbeat, group, seed, self._budget))
            self._env_runners = [
                job.make_env_runner(env, group, policies, device)
                for env, group in zip(self._envs, groups, strict=True)
            ]
        except Exception:
            with contextlib.suppress(Exception):
                self.close()
            raise

    @classmethod
    def in_worker(
        cls,
        heartbeat: Heartbeat,
        packed_source: bytes,
        job: RolloutJob,
        groups: Sequence[range],
        samplers: Samplers | None = None,
    ) -> "RolloutWorker":
        """Make one in a worker process. In mid-run, it needs the current lesson's `samplers`."""
        source = EnvSource.unpack(packed_source)
        source = replace(source, samplers=samplers or source.samplers)
        return cls(heartbeat, source, job, groups, job.policies(), device=None)

    def sample(self, version: PolicyVersion) -> RolloutResult:
        """Collect one round from every group."""
        rounds = [runner.collect(version, self._length) for runner in self._env_runners]
        with span("record"):
            merged = Round.merge(rounds)
        if failures := self.failures():
            restarts = [Restart(self._first_env, failure) for failure in failures]
            merged = replace(merged, restarts=(*merged.restarts, *restarts))
        return timed_result(merged)

    def sample_packed(self, packed: PolicyVersion) -> RolloutResult:
        """Collect a round under a version that a `WeightSync` has packed."""
        return self.sample(self._weight_sync.unpack(packed))

    def failures(self) -> list[str]:
        """Return, once each, the env failures that the run's own budget has not been told of."""
        return self._budget.fetch()

    def close(self) -> None:
        for env in self._envs:
            env.close()
