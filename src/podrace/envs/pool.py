"""EnvPool as a vector env that can be seeded, and that spends no step on a reset."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from podrace.core.errors import InputError, import_extra, suggest

PREFIX = "envpool:"


def check_task(task: str) -> None:
    known = import_extra("envpool", "envpool").list_all_envs()
    if task not in known:
        raise InputError(f"EnvPool has no env {task!r}.{suggest(task, known)}")


def options(task: str) -> list[str]:
    return [*import_extra("envpool", "envpool").make_spec(task).config._fields, "render_mode"]


class Pool(VectorEnv[Any, Any, Any]):
    """EnvPool takes seeds only when it is built, so a seeded reset builds it again."""

    seeds_each_env = True

    def __init__(self, task: str, num_envs: int, **kwargs: Any) -> None:
        self._envpool = import_extra("envpool", "envpool")
        self._task, self._kwargs = task, kwargs
        self._pool: Any = None
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.DISABLED}
        self.render_mode = kwargs.get("render_mode")
        known = {key: value for key, value in kwargs.items() if key != "render_mode"}
        spec = self._envpool.make_spec(task, **known)
        self.single_observation_space = spec.gymnasium_observation_space
        self.single_action_space = spec.gymnasium_action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if options is None:
            self.close_extras()
            self._pool = self._envpool.make_gymnasium(
                self._task, num_envs=self.num_envs, seed=seed, **self._kwargs
            )
            return self._pool.reset()
        obs, info = self._pool.reset(np.flatnonzero(options["reset_mask"]).astype(np.int32))
        rows = info["env_id"]
        return self._spread(obs, rows), self._spread(info, rows)

    def step(self, actions: Any) -> Any:
        return self._pool.step(actions)

    def render(self) -> Any:
        return self._pool.render()

    def close_extras(self, **kwargs: Any) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None

    def _spread(self, values: Any, rows: Any) -> Any:
        """A partial reset returns only its own envs; Gymnasium's returns a row for every env."""
        if isinstance(values, dict):
            return {key: self._spread(value, rows) for key, value in values.items()}
        spread = np.zeros((self.num_envs, *values.shape[1:]), values.dtype)
        spread[rows] = values
        return spread
