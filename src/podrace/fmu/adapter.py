"""An FMU as a Gymnasium env."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from podrace.core.references import load_reference
from podrace.fmu.archive import Archive
from podrace.fmu.folders import Folder
from podrace.fmu.options import FmuOptions
from podrace.fmu.remote import Remote
from podrace.fmu.simulation import FmuError, Simulation
from podrace.fmu.task import Task
from podrace.fmu.trial import Verdict

FAILED = "solver_failed"
"""In the `info` of an episode's last step, beside the variables that were read."""


class FmuEnv(gymnasium.Env[Any, Any]):
    def __init__(self, archive: Archive, task: Task, options: FmuOptions, verdict: Verdict) -> None:
        wiring = self._wiring = task.wiring
        self._name, self._controls, self._observed = archive.path.name, task.controls, task.observed
        self._options = options
        self.action_space = task.controls.space()
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (task.observed,))
        variables = *wiring.reads, *wiring.inputs
        starts = itertools.accumulate((it.size for it in variables), initial=0)
        self._places: dict[str, Any] = {
            it.name: at if it.size == 1 else slice(at, at + it.size)
            for at, it in zip(starts, variables, strict=False)
        }
        self._reward = self._rule(task.reward)
        self._terminated = self._rule(task.terminated) if task.terminated else None
        self._parameters: dict[str, float] = {}
        self._values: list[float] = []
        self._steps = 0
        self._folder = Folder(archive)
        self._simulation: Remote | Simulation
        try:
            if verdict.own_process:
                self._simulation = Remote(wiring, self._folder, verdict.reset)
            else:
                self._simulation = Simulation(wiring, self._folder.model, verdict.reset == "reset")
        except BaseException:
            self._folder.close()
            raise

    def set_parameters(self, values: Mapping[str, float]) -> None:
        self._parameters = dict(values)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        self._values = self._simulation.begin(self._parameters)
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        inputs = self._controls.values(action)
        status, result = self._simulation.step(inputs)
        if status in ("error", "discard"):
            if getattr(self._options, f"on_{status}") == "restart":
                raise FmuError(
                    f"{self._name}: {result} For this to end the episode instead, set "
                    f"env.kwargs.on_{status}: end, and a failure_reward."
                )
            return self._observation(), self._options.failure_reward, True, False, {FAILED: True}
        values = self._values = result + inputs
        self._steps += 1
        truncated = self._steps == self._wiring.steps
        # A model that stops at its stop time has not reached an ending of the task.
        terminated = status == "stopped" and not truncated
        terminated |= self._terminated is not None and bool(self._terminated(values))
        info = {FAILED: False, **self._named(values)} if terminated or truncated else {}
        return self._observation(), self._reward(values), terminated, truncated, info

    def close(self) -> None:
        try:
            self._simulation.close()
        finally:
            self._folder.close()

    def _observation(self) -> Any:
        return np.array(self._values[: self._observed], np.float32)

    def _named(self, values: Sequence[float]) -> dict[str, Any]:
        named = {name: values[place] for name, place in self._places.items()}
        return {"time": self._wiring.time(self._steps)} | named

    def _rule(self, rule: Any) -> Callable[[Sequence[float]], Any]:
        if isinstance(rule, dict):
            terms = [(self._places[name], weight) for name, weight in rule.items()]
            return lambda values: sum([values[place] * weight for place, weight in terms])
        function = load_reference(rule) if isinstance(rule, str) else rule
        return lambda values: function(self._named(values))
