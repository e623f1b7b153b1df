"""An FMU as a Gymnasium env."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from podrace.core.references import load_reference
from podrace.core.solver_failures import SOLVER_FAILED
from podrace.fmu.archive import Archive
from podrace.fmu.description import with_offsets
from podrace.fmu.folders import InstanceFolder
from podrace.fmu.options import FmuOptions
from podrace.fmu.remote import RemoteSimulation
from podrace.fmu.run_mode import RunMode
from podrace.fmu.simulation import FmuError, Simulation
from podrace.fmu.task import Formula, Task


class FmuEnv(gymnasium.Env[Any, Any]):
    """One instance of an FMU, in this process or in its own."""

    def __init__(
        self, archive: Archive, task: Task, options: FmuOptions, mode: RunMode, index: int
    ) -> None:
        """`index` is the env's number in the whole run."""
        spec = self._spec = task.simulation
        self._name = f"{archive.path.name} in env {index}"
        self._actions = task.actions
        self._observation_size = task.observation_size
        self._options = options
        self.action_space = task.actions.space()
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (task.observation_size,))
        self._values: list[float] = []
        """The latest values of the variables that are read, followed by those of the inputs."""
        self._indices: dict[str, Any] = {
            variable.name: offset if variable.size == 1 else slice(offset, offset + variable.size)
            for offset, variable in with_offsets([*spec.outputs, *spec.inputs])
        }
        self._reward = self._as_function(task.reward)
        self._terminated = self._as_function(task.terminated) if task.terminated else None
        self._parameters: dict[str, float] = {}
        self._steps = 0
        self._folder = InstanceFolder(archive)
        self._simulation: RemoteSimulation | Simulation
        try:
            if mode.own_process:
                self._simulation = RemoteSimulation(spec, self._folder, mode.reset)
            else:
                reuse = mode.reset == "reset"
                self._simulation = Simulation(spec, self._folder.model, reuse_instance=reuse)
        except BaseException as error:
            self._folder.close()
            if isinstance(error, FmuError):
                raise self._named(error) from None
            raise

    def set_parameters(self, values: Mapping[str, float]) -> None:
        self._parameters = dict(values)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        try:
            self._values = self._simulation.begin(self._parameters)
        except FmuError as error:
            raise self._named(error) from None
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        inputs = self._actions.input_values(action)
        try:
            status, result = self._simulation.step(inputs)
        except FmuError as error:
            raise self._named(error) from None
        if status in ("error", "discard"):
            self._raise_if_restarting(status, result)
            reward = self._options.failure_reward
            return self._observation(), reward, True, False, {SOLVER_FAILED: True}
        values = self._values = result + inputs
        self._steps += 1
        truncated = self._steps == self._spec.max_steps
        # A model that stops at its stop time has not reached an ending of the task.
        terminated = status == "stopped" and not truncated
        terminated |= self._terminated is not None and bool(self._terminated(values))
        info = {SOLVER_FAILED: False, **self._by_name(values)} if terminated or truncated else {}
        return self._observation(), self._reward(values), terminated, truncated, info

    def close(self) -> None:
        try:
            self._simulation.close()
        finally:
            self._folder.close()

    def _named(self, error: FmuError) -> FmuError:
        return FmuError(f"{self._name}: {error}")

    def _raise_if_restarting(self, status: str, problem: str) -> None:
        response = self._options.on_error if status == "error" else self._options.on_discard
        if response == "restart":
            raise FmuError(
                f"{self._name}: {problem} For this to end the episode instead, set "
                f"env.kwargs.on_{status}: end, and a failure_reward."
            )

    def _observation(self) -> Any:
        return np.array(self._values[: self._observation_size], np.float32)

    def _by_name(self, values: Sequence[float]) -> dict[str, Any]:
        named = {name: values[index] for name, index in self._indices.items()}
        return {"time": self._spec.time(self._steps)} | named

    def _as_function(self, formula: Formula) -> Callable[[Sequence[float]], Any]:
        if isinstance(formula, dict):
            terms = [(self._indices[name], weight) for name, weight in formula.items()]
            return lambda values: sum([values[index] * weight for index, weight in terms])
        function = load_reference(formula) if isinstance(formula, str) else formula
        return lambda values: function(self._by_name(values))
