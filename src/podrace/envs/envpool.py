"""EnvPool as a Gymnasium vector env that can be seeded, and that uses no step for a reset."""

import math
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from podrace.config import targets
from podrace.core.errors import InputError, import_extra, suggest
from podrace.core.machine import usable_cpus
from podrace.core.spaces import MASK
from podrace.envs.gym_vector import PerEnvSeededVectorEnv

_RESERVED_OPTIONS = "num_envs", "batch_size", "seed", "env_seed", "gym_reset_return_info"
"""The options of EnvPool that podrace sets itself."""
_RENDER_OPTIONS = "from_pixels", "render_mode", "render_width", "render_height", "render_camera_id"
"""The options that EnvPool takes in addition to those in a task's config."""


def check_task(task: str) -> None:
    """Raise InputError if EnvPool has no such task."""
    known = import_extra("envpool", "envpool").list_all_envs()
    if task not in known:
        raise InputError(f"EnvPool has no env {task!r}.{suggest(task, known)}")


def options(task: str) -> list[str]:
    """Return the options that a user may give for a task."""
    names = (*_make_spec(task).config._fields, *_RENDER_OPTIONS)
    return [name for name in names if name not in _RESERVED_OPTIONS]


def _make_spec(task: str, **kwargs: Any) -> Any:
    try:
        spec = import_extra("envpool", "envpool").make_spec(task, **kwargs)
    except (ImportError, TypeError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"EnvPool cannot make {task}: {reason}") from None
    if spec.config.max_num_players > 1:
        raise InputError(
            f"{targets.ENVPOOL.prefix}{task} has several players, and podrace takes only EnvPool's "
            "envs of one. For a game, use openspiel: or pettingzoo:."
        )
    return spec


class EnvPoolVectorEnv(PerEnvSeededVectorEnv):
    """A pool of envs. EnvPool takes seeds only when it is built, so a full reset rebuilds it."""

    def __init__(self, task: str, num_envs: int, **kwargs: Any) -> None:
        self._envpool = import_extra("envpool", "envpool")
        # EnvPool's default counts the host's cores, and ignores a container's limit.
        num_threads = min(num_envs, math.ceil(usable_cpus()))
        self._task = task
        self._kwargs = {"num_threads": num_threads} | kwargs
        self._pool: Any = None
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.DISABLED}
        self.render_mode = kwargs.get("render_mode")
        spec = _make_spec(task, **kwargs)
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
        env_ids = info["env_id"]
        return self._scatter(obs, env_ids), self._scatter(_with_mask(info), env_ids)

    def step(self, actions: Any) -> Any:
        obs, reward, terminated, truncated, info = self._pool.step(actions)
        return obs, reward, terminated, truncated, _with_mask(info)

    def render(self) -> Any:
        return self._pool.render()

    def close_extras(self, **kwargs: Any) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None

    def _scatter(self, values: Any, env_ids: Any) -> Any:
        """Expand the rows of a partial reset to one row for every env, as Gymnasium expects."""
        if isinstance(values, dict):
            return {key: self._scatter(value, env_ids) for key, value in values.items()}
        scattered = np.zeros((self.num_envs, *values.shape[1:]), values.dtype)
        scattered[env_ids] = values
        return scattered


def _with_mask(info: dict[str, Any]) -> dict[str, Any]:
    """Copy EnvPool's action mask to the key where podrace looks for one."""
    if "legal_action_mask" in info:
        info[MASK] = info["legal_action_mask"]
    return info
