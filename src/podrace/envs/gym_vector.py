"""Puts Gymnasium's vector envs, in each autoreset mode, behind the one protocol."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from podrace.core.errors import ContractError
from podrace.core.spaces import MASK, Array, Arrays, RoleSpec
from podrace.core.steps import SOLE_ROLE, Actions, Deciding, Ended, Report, Step, take
from podrace.envs import gym_spaces

_LISTS_OF_ENVS = (SyncVectorEnv, AsyncVectorEnv)


class VectorEnvs:
    """In next-step mode an env spends one call on its reset and ignores that call's action.

    Such an env is left out of `deciding` and of `env_steps`, so the filler reaches nothing.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], info_keys: Sequence[str]) -> None:
        self.num_envs = env.num_envs
        self.roles: dict[str, RoleSpec] = {}
        self.metadata = env.metadata
        self._env, self._info_keys = env, info_keys
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._index = np.arange(env.num_envs, dtype=np.int32)
        self._slot = np.zeros(env.num_envs, np.int32)
        self._live: Array | slice = slice(None)
        self._actions: Arrays = {}

    def reset(self, seeds: Sequence[int]) -> Step:
        env = self._env
        is_list = isinstance(env.unwrapped, _LISTS_OF_ENVS)
        each = is_list or getattr(env.unwrapped, "seeds_each_env", False)
        seed: Any = list(seeds) if each else seeds[0]
        obs, info = env.reset(seed=seed)
        if not isinstance(info, Mapping):
            raise ContractError(
                f"info is a {type(info).__name__}, not a dict of arrays. Remove any DictInfoToList"
            )
        self._ask_masks = self._mask_method()
        self._spec, self._mask_source = gym_spaces.describe(
            env.single_observation_space, env.single_action_space, info, bool(self._ask_masks)
        )
        self.roles[SOLE_ROLE] = self._spec
        self._live = slice(None)
        return self._report(None, self._read(obs, info), np.zeros(self.num_envs), 0)

    def step(self, actions: Actions) -> Step:
        env_steps = len(self._index[self._live])
        if env_steps == self.num_envs:
            self._actions = actions[SOLE_ROLE]
        else:
            self._actions = {name: values.copy() for name, values in self._actions.items()}
            for name, values in actions.get(SOLE_ROLE, {}).items():
                self._actions[name][self._live] = values
        obs, reward, terminated, truncated, info = self._env.step(
            self._spec.action.nest(self._actions)
        )
        rewards = self._column(reward, np.float64, "reward")
        terminated = self._column(terminated, np.bool_, "terminated")
        done = terminated | self._column(truncated, np.bool_, "truncated")
        self._live = slice(None)
        if not done.any():
            return self._report(None, self._read(obs, info), rewards, env_steps)

        rows = np.flatnonzero(done)
        final, final_info = self._final(obs, info, rows)
        statistics = {key: _statistic(final_info, key, rows) for key in self._info_keys}
        ended = Ended(
            self._index[rows], self._slot[rows], final, rewards[rows], terminated[rows], statistics
        )
        rewards[rows] = 0.0
        if self._mode is AutoresetMode.NEXT_STEP:
            self._live = np.flatnonzero(~done)
        batch = self._read(obs, info, absent=done)
        if self._mode is AutoresetMode.DISABLED:
            fresh = self._read(*self._env.reset(options={"reset_mask": done}), absent=~done)
            for name, values in batch.items():
                values[rows] = fresh[name][rows]
        return self._report(ended, batch, rewards, env_steps)

    def render(self) -> Any:
        frames = self._env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self._env.close()

    def _final(self, obs: Any, info: Any, rows: Array) -> tuple[Arrays, Mapping[str, Any]]:
        final = self._spec.empty(len(rows))
        if self._mode is not AutoresetMode.SAME_STEP:
            if "final_obs" in info:
                raise ContractError("info has 'final_obs', but autoreset_mode is not SAME_STEP")
            return final | take(self._spec.observation.copy_batch(obs, self.num_envs), rows), info
        if "final_obs" not in info:
            raise ContractError("an episode ended in same-step mode without info['final_obs']")
        for place, row in enumerate(rows):
            self._spec.observation.write(final, place, info["final_obs"][row])
        return final, info.get("final_info", {})

    def _read(self, obs: Any, info: Mapping[str, Any], absent: Array | None = None) -> Arrays:
        """Copy observations and masks. Envs flagged `absent` need not have given a mask."""
        spec, source = self._spec, self._mask_source
        batch = spec.observation.copy_batch(obs, self.num_envs)
        if source is None:
            if MASK in info:
                gym_spaces.refuse_late_mask(spec)
            return batch
        if source == "info" and MASK not in info and absent is not None and absent.all():
            return spec.empty(self.num_envs) | batch
        if source == "method":
            mask = self._ask_masks()
        else:
            mask = _stacked(gym_spaces.mask_in(obs if source == "observation" else info, source))
        return batch | {MASK: spec.flatten_mask(mask, (self.num_envs,))}

    def _mask_method(self) -> Any:
        """Return the outermost layer's, or None. A vector wrapper passes no attribute on."""
        layer: Any = self._env
        name = gym_spaces.MASK_METHOD
        while isinstance(layer, VectorWrapper) and not hasattr(layer, name):
            layer = layer.env
        if hasattr(layer, name):
            return getattr(layer, name)
        if isinstance(layer, _LISTS_OF_ENVS) and all(layer.call("has_wrapper_attr", name)):
            return lambda: np.array([*map(self._spec.flatten_mask, layer.call(name))])
        return None

    def _column(self, values: Any, dtype: type, name: str) -> Array:
        column: Array = np.array(values, dtype)
        if column.size != self.num_envs:
            raise ContractError(f"{name} has shape {column.shape}, not one value for each env")
        return column.reshape(self.num_envs)

    def _report(self, ended: Ended | None, batch: Arrays, rewards: Array, env_steps: int) -> Step:
        live = self._live
        deciding = Deciding(self._index[live], self._slot[live], take(batch, live), rewards[live])
        return Step({SOLE_ROLE: Report(ended, deciding if len(deciding.env) else None)}, env_steps)


def _stacked(mask: Any) -> Any:
    """Gymnasium batches a dict by its keys, and keeps a list or a tuple as one object an env."""
    if isinstance(mask, Mapping):
        return {key: _stacked(part) for key, part in mask.items()}
    if getattr(mask, "dtype", None) != np.dtype(object):
        return mask
    rows = [_flags(one) for one in mask]
    width = max(map(len, rows))
    if any(len(row) not in (0, width) for row in rows):
        raise ContractError("the envs' action masks differ in size")
    return np.array([row or [False] * width for row in rows], bool)


def _flags(mask: Any) -> list[Any]:
    if isinstance(mask, list | tuple):
        return [flag for part in mask for flag in _flags(part)]
    return [] if mask is None else np.ravel(mask).tolist()


def _statistic(info: Mapping[str, Any], key: str, rows: Array) -> Array:
    given = info.get(f"_{key}")
    return np.array(
        [
            gym_spaces.info_number(key, info[key][row])
            if key in info and (given is None or given[row])
            else np.nan
            for row in rows
        ]
    )
