"""EnvPool as a vector env that can be seeded, and that spends no step on a reset."""

import math
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from podrace.core.errors import InputError, import_extra, suggest
from podrace.core.machine import usable_cpus
from podrace.core.spaces import MASK

PREFIX = "envpool:"
_OURS = "num_envs", "batch_size", "seed", "env_seed", "gym_reset_return_info"
"""Its options that podrace decides."""
_DRAWING = "from_pixels", "render_mode", "render_width", "render_height", "render_camera_id"
"""Those that it takes beside an env's config."""


def check_task(task: str) -> None:
    known = import_extra("envpool", "envpool").list_all_envs()
    if task not in known:
        raise InputError(f"EnvPool has no env {task!r}.{suggest(task, known)}")


def options(task: str) -> list[str]:
    return [name for name in (*_spec(task).config._fields, *_DRAWING) if name not in _OURS]


def _spec(task: str, **kwargs: Any) -> Any:
    try:
        spec = import_extra("envpool", "envpool").make_spec(task, **kwargs)
    except (ImportError, TypeError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"EnvPool cannot make {task}: {reason}") from None
    if spec.config.max_num_players > 1:
        raise InputError(
            f"{PREFIX}{task} has several players, and podrace takes only EnvPool's envs of one. "
            "For a game, use openspiel: or pettingzoo:."
        )
    return spec


class Pool(VectorEnv[Any, Any, Any]):
    """EnvPool takes seeds only when it is built, so a seeded reset builds it again."""

    seeds_each_env = True

    def __init__(self, task: str, num_envs: int, **kwargs: Any) -> None:
        self._envpool = import_extra("envpool", "envpool")
        # Its own default counts the host's cores, whatever a container allows.
        threads = min(num_envs, math.ceil(usable_cpus()))
        self._task, self._kwargs = task, {"num_threads": threads} | kwargs
        self._pool: Any = None
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.DISABLED}
        self.render_mode = kwargs.get("render_mode")
        spec = _spec(task, **kwargs)
        self.single_observation_space = spec.gymnasium_observation_space
        self.single_action_space = spec.gymnasium_action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if "reset_mask" not in (options or ()):
            self.close_extras()
            self._pool = self._envpool.make_gymnasium(
                self._task, num_envs=self.num_envs, seed=seed, **self._kwargs
            )
            obs, info = self._pool.reset()
            return obs, _with_mask(info)
        obs, info = self._pool.reset(np.flatnonzero(options["reset_mask"]).astype(np.int32))
        rows = info["env_id"]
        return self._spread(obs, rows), self._spread(_with_mask(info), rows)

    def step(self, actions: Any) -> Any:
        *result, info = self._pool.step(actions)
        return *result, _with_mask(info)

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


def _with_mask(info: dict[str, Any]) -> dict[str, Any]:
    if "legal_action_mask" in info:
        info[MASK] = info["legal_action_mask"]
    return info
