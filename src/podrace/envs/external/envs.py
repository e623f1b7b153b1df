"""The base of adapters whose envs are simulator processes, with the restart of a failed one."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from podrace.core.errors import EnvError, EnvStopped
from podrace.core.heartbeat import BEAT, CANCELLED, ENV, WIDTH, Heartbeat
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import RoleSpec
from podrace.core.steps import SIMULATOR_CPU_S, Actions, Report, Restart, Statistic, Step
from podrace.envs.external.process import SimulatorLost, SimulatorProcess, SimulatorQuit
from podrace.envs.guard import Cancelled

_CPU_EVERY_S = 0.1

Process = TypeVar("Process", bound=SimulatorProcess)
StepContent = tuple[dict[str, Report], Sequence[Statistic]]
"""Each role's report, and the statistics that the simulators sent."""


class RestartRule(NamedTuple):
    """Each env may be restarted at most `limit` times within any `period_s`."""

    setting: str
    """The name by which the user sets the limit."""
    limit: int
    """-1 for no limit."""
    period_s: float = math.inf


class ExternalEnvs(ABC, Generic[Process]):
    """An `Env` that has one simulator process for each env. They all step at the same time.

    Methods take an env's index within this object, from 0.
    """

    def __init__(
        self,
        new_process: Callable[[int], Process],
        envs: range,
        heartbeat: Heartbeat,
        restart_rules: Sequence[RestartRule],
    ) -> None:
        """Launch the processes. `new_process` takes one of `envs`, the indices in the whole run."""
        self.envs = envs
        self.num_envs = len(envs)
        self.heartbeat = heartbeat
        self.roles: dict[str, RoleSpec] = {}
        self._new_process = new_process
        self._restart_rules = restart_rules
        self._failure_times: list[list[float]] = [[] for _ in envs]
        self._last_cpu_s: list[float | None] = [None] * len(envs)
        self._next_cpu_reading = 0.0
        self._processes: list[Process] = []
        try:
            for env in range(len(envs)):
                self._processes.append(self._launch(env))
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def _send_reset(self, env: int, seed: int) -> None:
        """Ask a process for new episodes. If it is new, first shake hands and set its `seed`."""

    @abstractmethod
    def _send_actions(self, actions: Actions) -> None:
        """Send every process its actions, without waiting for an answer."""

    @abstractmethod
    def _read_step(self, answers: Iterator[tuple[int, Any]]) -> StepContent:
        """Turn each env's answer into a step. `answers` must be read to its end."""

    def reset(self, seeds: Sequence[int]) -> Step:
        for env, seed in zip(range(self.num_envs), seeds, strict=True):
            self._send_reset(env, seed)
        return self._collect(env_steps=0)

    def step(self, actions: Actions) -> Step:
        self._send_actions(actions)
        return self._collect(env_steps=self.num_envs)

    def hand_over(self, heartbeat: Heartbeat) -> None:
        """Pass from the probe to the run, which begins with a reset."""
        self.heartbeat = heartbeat

    def close(self) -> None:
        processes, self._processes = self._processes, []
        for process in processes:
            process.request_quit()
        for process in processes:
            process.close()

    def _launch(self, env: int) -> Process:
        process = self._new_process(self.envs[env])
        process.start(self._keep_alive)
        return process

    def _keep_alive(self) -> None:
        """Tell the watchdog that all is well, because each process has its own deadline."""
        self.heartbeat.cells[BEAT] += 1
        if self.heartbeat.cells[CANCELLED]:
            raise Cancelled

    def _collect(self, env_steps: int) -> Step:
        restarts: list[Restart] = []
        reports, statistics = self._read_step(self._answers(restarts))
        statistics = (*statistics, *self._cpu_statistics())
        return Step(reports, env_steps, restarts=tuple(restarts), statistics=statistics)

    def _answers(self, restarts: list[Restart]) -> Iterator[tuple[int, Any]]:
        """Yield each env and its message. While one is read, the heartbeat blames errors on it."""
        cells = self.heartbeat.cells
        for env in range(self.num_envs):
            cells[ENV] = self.envs[env]
            cells[WIDTH] = 1
            yield env, self._receive(env, restarts)
        cells[ENV] = self.envs.start
        cells[WIDTH] = self.num_envs

    def _receive(self, env: int, restarts: list[Restart]) -> Any:
        """Return the env's next message. Replace a lost process, and add that to `restarts`."""
        seed = self._processes[env].seed or 0
        was_lost = False
        while True:
            try:
                if was_lost:
                    self._replace(env, seed)
                return self._processes[env].receive()
            except SimulatorLost as error:
                self._record_failure(env, error)
                restarts.append(Restart(env, reason=str(error).partition("\n")[0]))
                was_lost = True

    def _replace(self, env: int, old_seed: int) -> None:
        self._processes[env] = self._launch(env)
        self._last_cpu_s[env] = None
        streams = RandomStreams(old_seed, len(self._failure_times[env]))
        self._send_reset(env, streams.seeds("restart", range(1))[0])

    def _record_failure(self, env: int, error: SimulatorLost) -> None:
        """Close the lost process. Raise if it may not be replaced."""
        process = self._processes[env]
        if process.settings.executable is None:  # Only the user can start the editor again.
            raise (EnvStopped if isinstance(error, SimulatorQuit) else EnvError)(str(error))
        failure_times = self._failure_times[env]
        now = time.monotonic()
        process.close()
        for rule in self._restart_rules:
            if 0 <= rule.limit <= sum(now - then < rule.period_s for then in failure_times):
                summary, _, log = str(error).partition("\n")
                reason = f"It is not restarted, as {rule.setting} is {rule.limit}."
                raise EnvError(f"{summary} {reason}\n{log}".strip())
        failure_times.append(now)

    def _cpu_statistics(self) -> list[Statistic]:
        """Return the CPU time that the processes used since the last reading, if one is due."""
        now = time.monotonic()
        if now < self._next_cpu_reading or self._processes[0].settings.executable is None:
            return []
        self._next_cpu_reading = now + _CPU_EVERY_S
        used_s = 0.0
        for env, process in enumerate(self._processes):
            before_s = self._last_cpu_s[env]
            total_s = self._last_cpu_s[env] = process.cpu_s()
            if before_s is not None:
                used_s += max(0.0, total_s - before_s)
        return [Statistic(SIMULATOR_CPU_S, used_s, "sum")]
