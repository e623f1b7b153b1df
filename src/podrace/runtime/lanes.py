"""A lane is one thread of acting: it takes versions in order, and answers each with a round."""

import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from podrace.core.learner import Version
from podrace.core.spans import Ledger, Spans, ledger, span
from podrace.core.steps import Env
from podrace.core.transitions import Round
from podrace.envs.pulse import Pulse
from podrace.envs.source import EnvSource
from podrace.runtime.job import Job


class Harvest(NamedTuple):
    round: Round
    actors: list[Spans]
    """The time of the threads that ran inference, unless that was the main thread."""
    env_workers: list[Spans]


Lane = Callable[[Version], Harvest]


class Groups:
    """Whole groups whose envs and inference are both in this process. They take turns."""

    def __init__(
        self, pulse: Pulse, source: EnvSource | bytes, job: Job, groups: Sequence[range]
    ) -> None:
        self._length = job.length
        self._envs: list[Env] = []
        try:
            with span("start"):
                found = EnvSource.unpack(source) if isinstance(source, bytes) else source
                for group in groups:
                    self._envs.append(found.open(pulse, group, job.global_seed(group)))
            self.policies = job.policies()
            self._actors = [
                job.actor(env, group, self.policies)
                for env, group in zip(self._envs, groups, strict=True)
            ]
        except Exception:
            with contextlib.suppress(Exception):
                self.close()
            raise

    def collect(self, version: Version) -> Round:
        rounds = [actor.collect(version, self._length) for actor in self._actors]
        with span("record"):
            return Round.merge(rounds)

    def harvest(self, version: Version) -> Harvest:
        return Harvest(self.collect(version), [ledger().drain()], [])

    def close(self) -> None:
        for env in self._envs:
            env.close()


class LaneThreads:
    """Runs lanes side by side. The first failure of any of them is raised at once."""

    def __init__(self, openers: Sequence[Callable[[], Lane]]) -> None:
        self._inboxes = [queue.SimpleQueue[Version | None]() for _ in openers]
        self._outbox = queue.SimpleQueue[tuple[int, Harvest | BaseException]]()
        self._arrived = [deque[Harvest]() for _ in openers]
        self._stopping = False
        self.threads = [
            threading.Thread(target=self._run, args=(i, opener), name=f"actor {i}", daemon=True)
            for i, opener in enumerate(openers)
        ]
        for thread in self.threads:
            thread.start()

    def start(self, version: Version) -> None:
        for inbox in self._inboxes:
            inbox.put(version)

    def collect(self) -> Harvest:
        with span("wait_actors"):
            while not all(self._arrived):
                try:  # Windows delivers no Ctrl-C to a wait that has no timeout.
                    index, result = self._outbox.get(timeout=0.5)
                except queue.Empty:
                    continue
                if isinstance(result, BaseException):
                    raise result
                self._arrived[index].append(result)
        parts = [arrived.popleft() for arrived in self._arrived]
        with span("transfer"):
            return Harvest(
                Round.merge([part.round for part in parts]),
                [spans for part in parts for spans in part.actors],
                [spans for part in parts for spans in part.env_workers],
            )

    def stop(self) -> None:
        self._stopping = True
        for inbox in self._inboxes:
            inbox.put(None)

    def _run(self, index: int, opener: Callable[[], Lane]) -> None:
        Ledger(f"actor {index}")
        try:
            with span("start"):
                lane = opener()
            while True:
                with span("wait_weights"):
                    version = self._inboxes[index].get()
                if version is None or self._stopping:
                    return
                self._outbox.put((index, lane(version)))
        except BaseException as error:
            self._outbox.put((index, error))
