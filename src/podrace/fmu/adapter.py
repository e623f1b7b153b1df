"""An FMU as a Gymnasium env."""

import contextlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from podrace.core.solver_failures import SOLVER_FAILED
from podrace.core.spaces import Array
from podrace.fmu.archive import Archive
from podrace.fmu.expressions import ExpressionError
from podrace.fmu.folders import InstanceFolder
from podrace.fmu.formulas import Formulas, Values
from podrace.fmu.options import FmuOptions
from podrace.fmu.printing import FmuLog
from podrace.fmu.remote import RemoteSimulation
from podrace.fmu.run_mode import RunMode
from podrace.fmu.signals import EpisodeSignals
from podrace.fmu.simulation import FmuError, Simulation, StepResult
from podrace.fmu.task import Task
from podrace.fmu.tracing import FmuRecorder


class FmuEnv(gymnasium.Env[Any, Any]):
    """One instance of an FMU, in this process or in its own."""

    def __init__(
        self,
        archive: Archive,
        task: Task,
        options: FmuOptions,
        mode: RunMode,
        index: int,
        *,
        log_file: Path | None = None,
        recorder: FmuRecorder | None = None,
    ) -> None:
        """`index` is the env's number in the whole run. Without a `log_file`, no log is kept."""
        spec = self._spec = task.simulation._replace(traced=recorder.variables if recorder else ())
        self._name = f"{archive.path.name} in env {index}"
        self._task = task
        self._options = options
        self._formulas = Formulas(task)
        self.action_space = task.actions.space()
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (task.observation_size,))
        self._parameters: dict[str, float] = {}
        self._steps = 0
        self._inputs: list[float] = []
        """The latest values of the agent's inputs."""
        self._observation: list[float] = []
        self._signals: EpisodeSignals | None = None
        self._signal_values: list[float] = []
        self._recorder = recorder
        self._trace: list[Array] | None = None
        self._simulation: RemoteSimulation | Simulation
        with contextlib.ExitStack() as resources:
            folder = resources.enter_context(contextlib.closing(InstanceFolder(archive)))
            self._log = _open_log(log_file, folder)
            resources.callback(self._log.close)
            self._capture = contextlib.nullcontext() if mode.own_process else self._log
            try:
                if mode.own_process:
                    self._simulation = RemoteSimulation(spec, folder, mode.reset, self._log)
                else:
                    reuse = mode.reset == "reset"
                    self._simulation = Simulation(spec, folder.model, reuse_instance=reuse)
            except FmuError as error:
                raise self._named(error) from None
            self._resources = resources.pop_all()

    def set_parameters(self, values: Mapping[str, float]) -> None:
        self._parameters = dict(values)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        start_values = self._parameters
        if self._task.signals:
            self._signals = EpisodeSignals(self._task.signals, self.np_random)
            self._signal_values = self._signals.at(self._spec.time(0))
            start_values = start_values | self._signals.for_model(self._signal_values)
        self._log.mark()
        try:
            with self._capture:
                outputs = self._simulation.begin(start_values)
            self._inputs = self._formulas.first_inputs(outputs)
            self._observation = self._formulas.observation(self._values(outputs))
            if self._recorder:
                # A wrapper may reset again before the first step.
                is_traced = seed is not None or len(self._trace or ()) == 1
                self._trace = self._recorder.begin_episode() if is_traced else None
                self._record(reward=math.nan)
        except (FmuError, ExpressionError) as error:
            raise self._named(error) from None
        return np.array(self._observation, np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        formulas = self._formulas
        self._inputs = self._task.actions.input_values(action, self._inputs)
        try:
            status, result = self._advance()
            self._steps += 1
            if status in ("error", "discard"):
                return self._end_in_failure(status, result)
            values = self._values(result)
            self._observation = formulas.observation(values)
            reward = formulas.reward(values)
            truncated = self._steps == self._spec.max_steps
            # A model that stops at its stop time has not reached an ending of the task.
            terminated = status == "stopped" and not truncated
            terminated |= formulas.terminated is not None and bool(formulas.terminated(values))
            if self._trace:
                self._record(reward)
        except (FmuError, ExpressionError) as error:
            raise self._named(error) from None
        info = {SOLVER_FAILED: False, **formulas.by_name(values)} if terminated or truncated else {}
        return np.array(self._observation, np.float32), reward, terminated, truncated, info

    def close(self) -> None:
        with self._resources, contextlib.ExitStack() as capture:
            if not self._log.file.closed:
                capture.enter_context(self._capture)
            self._simulation.close()

    def _advance(self) -> StepResult:
        """Take a control period. Each signal is held for one step of the solver."""
        spec, signals, inputs = self._spec, self._signals, self._inputs
        later_signals: list[list[float]] = []
        if signals:
            if driven := signals.for_model(self._signal_values):
                inputs = [*inputs, *driven.values()]
                for substep in range(1, spec.substeps):
                    values = signals.at(spec.time(self._steps, substep))
                    later_signals.append(list(signals.for_model(values).values()))
            self._signal_values = signals.at(spec.time(self._steps + 1))
        with self._capture:
            return self._simulation.step(inputs, later_signals)

    def _values(self, outputs: list[float]) -> Values:
        return [*outputs, *self._inputs, *self._signal_values, self._spec.time(self._steps)]

    def _end_in_failure(
        self, status: str, problem: str
    ) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        response = self._options.on_error if status == "error" else self._options.on_discard
        if response == "restart":
            raise _Restart(problem, status)
        self._log.write(f"podrace ended the episode: {problem}")
        reward = self._options.failure_reward
        self._record(reward, failed=True)
        return np.array(self._observation, np.float32), reward, True, False, {SOLVER_FAILED: True}

    def _record(self, reward: float, *, failed: bool = False) -> None:
        if self._recorder is None or self._trace is None:
            return
        if self._steps:
            self._recorder.add_action(self._trace, self._inputs)
        values = None
        if not failed:
            with self._capture:
                values = [*self._signal_values, *self._observation, *self._simulation.sample()]
        self._recorder.add_row(self._trace, self._spec.time(self._steps), values, reward)

    def _named(self, error: Exception) -> FmuError:
        """Return the error with the env's name, and with the model's own reason if it gave one."""
        if isinstance(error, ExpressionError):
            return FmuError(f"{self._name}: at time {self._spec.time(self._steps):g}, {error}")
        advice = error.advice if isinstance(error, _Restart) else ""
        return FmuError(f"{self._name}: {error}{self._log.quote()}{advice}")


class _Restart(FmuError):
    """A step failed in a way that could end only the episode."""

    def __init__(self, problem: str, status: str) -> None:
        super().__init__(problem)
        self.advice = (
            f" For this to end the episode instead, set env.kwargs.on_{status}: end, and a "
            "failure_reward."
        )


def _open_log(file: Path | None, folder: InstanceFolder) -> FmuLog:
    """Another machine of a cluster may lack the run's folder. There the log is temporary."""
    if file is not None:
        with contextlib.suppress(OSError):
            return FmuLog(file, is_kept=True)
    return FmuLog(folder.log)
