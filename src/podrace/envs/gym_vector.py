"""The adapter for Gymnasium's vector envs, in each of their autoreset modes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from podrace.core.errors import ContractError
from podrace.core.spaces import MASK, Array, Arrays, RoleSpec
from podrace.core.steps import SOLE_ROLE, Actions, Deciding, Ended, Report, Step, take
from podrace.envs.gym_conversion import (
    MASK_METHOD,
    check_step_info,
    convert_spaces,
    convert_statistic,
    get_mask,
    refuse_late_mask,
)


class PerEnvSeededVectorEnv(VectorEnv[Any, Any, Any]):
    """A vector env whose `reset` takes a list with one seed for each env.

    Gymnasium's `SyncVectorEnv` and `AsyncVectorEnv` do so too. Other vector envs take one seed.
    """


class VectorEnvAdapter:
    """An `Env` around a Gymnasium vector env.

    In next-step mode, an env that is done uses the next call for its reset and ignores that call's
    action. Such an env is left out of `deciding` and of `env_steps`, so the call is not learned
    from.
    """

    def __init__(
        self, env: VectorEnv[Any, Any, Any], info_keys: Sequence[str], offsets: Arrays | None = None
    ) -> None:
        self.num_envs = env.num_envs
        self.roles: dict[str, RoleSpec] = {}
        self.metadata = env.metadata
        self._env = env
        self._info_keys = info_keys
        self._offsets = offsets
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._env_indices = np.arange(env.num_envs, dtype=np.int32)
        self._slots = np.zeros(env.num_envs, np.int32)
        self._active: Array | slice = slice(None)
        """The envs that will use their next action."""
        self._last_actions: Arrays = {}

    def reset(self, seeds: Sequence[int]) -> Step:
        env = self._env
        takes_seed_list = SyncVectorEnv | AsyncVectorEnv | PerEnvSeededVectorEnv
        seed: Any = list(seeds) if isinstance(env.unwrapped, takes_seed_list) else seeds[0]
        obs, info = env.reset(seed=seed)
        if not isinstance(info, Mapping):
            raise ContractError(
                f"info is a {type(info).__name__}, not a dict of arrays. Remove any DictInfoToList"
            )
        self._mask_method = self._find_mask_method()
        self._spec, self._mask_source = convert_spaces(
            env.single_observation_space,
            env.single_action_space,
            info_has_mask=MASK in info,
            has_mask_method=bool(self._mask_method),
            offsets=self._offsets,
        )
        self.roles[SOLE_ROLE] = self._spec
        self._active = slice(None)
        return self._build_step(None, self._copy_obs(obs, info), np.zeros(self.num_envs), 0)

    def step(self, actions: Actions) -> Step:
        env_steps = len(self._env_indices[self._active])
        if env_steps == self.num_envs:
            self._last_actions = actions[SOLE_ROLE]
        else:  # The envs that only reset are sent their last action again, which is a valid one.
            self._last_actions = {name: last.copy() for name, last in self._last_actions.items()}
            for name, values in actions.get(SOLE_ROLE, {}).items():
                self._last_actions[name][self._active] = values
        obs, reward, terminated, truncated, info = self._env.step(
            self._spec.action.nest(self._last_actions)
        )
        check_step_info(info)
        rewards = self._one_per_env(reward, np.float64, "reward")
        terminated = self._one_per_env(terminated, np.bool_, "terminated")
        done = terminated | self._one_per_env(truncated, np.bool_, "truncated")
        self._active = slice(None)
        if not done.any():
            return self._build_step(None, self._copy_obs(obs, info), rewards, env_steps)

        done_envs = np.flatnonzero(done)
        final_obs, final_info = self._final_obs_and_info(obs, info, done_envs)
        ended = Ended(
            env=self._env_indices[done_envs],
            slot=self._slots[done_envs],
            obs=final_obs,
            reward=rewards[done_envs],
            terminated=terminated[done_envs],
            info={key: _read_statistic(final_info, key, done_envs) for key in self._info_keys},
        )
        rewards[done_envs] = 0.0
        if self._mode is AutoresetMode.NEXT_STEP:
            self._active = np.flatnonzero(~done)
        obs_batch = self._copy_obs(obs, info, unused=done)
        if self._mode is AutoresetMode.DISABLED:
            obs, info = self._env.reset(options={"reset_mask": done})
            reset_batch = self._copy_obs(obs, info, unused=~done)
            for name, values in obs_batch.items():
                values[done_envs] = reset_batch[name][done_envs]
        return self._build_step(ended, obs_batch, rewards, env_steps)

    def render(self) -> Any:
        frames = self._env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self._env.close()

    def _final_obs_and_info(
        self, obs: Any, info: Any, done_envs: Array
    ) -> tuple[Arrays, Mapping[str, Any]]:
        """Return the last observations of `done_envs`, and the info that goes with them."""
        space = self._spec.observation
        final_obs = self._spec.empty(len(done_envs))
        if self._mode is not AutoresetMode.SAME_STEP:
            if "final_obs" in info:
                raise ContractError("info has 'final_obs', but autoreset_mode is not SAME_STEP")
            return final_obs | take(space.copy_batch(obs, self.num_envs), done_envs), info
        if "final_obs" not in info:
            raise ContractError("an episode ended in same-step mode without info['final_obs']")
        for row, env in enumerate(done_envs):
            space.write(final_obs, row, info["final_obs"][env])
        return final_obs, info.get("final_info", {})

    def _copy_obs(self, obs: Any, info: Mapping[str, Any], unused: Array | None = None) -> Arrays:
        """Copy all envs' observations and masks. The envs flagged as `unused` need no mask."""
        spec = self._spec
        mask_source = self._mask_source
        obs_batch = spec.observation.copy_batch(obs, self.num_envs)
        if mask_source is None:
            if MASK in info:
                refuse_late_mask(spec)
            return obs_batch
        if mask_source == "info" and MASK not in info and unused is not None and unused.all():
            return spec.empty(self.num_envs) | obs_batch
        if mask_source == "method":
            assert self._mask_method is not None
            mask = self._mask_method()
        else:
            mask = _stack_masks(
                get_mask(obs if mask_source == "observation" else info, mask_source)
            )
        return obs_batch | {MASK: spec.flatten_mask(mask, (self.num_envs,))}

    def _find_mask_method(self) -> Callable[[], Any] | None:
        """Return the outermost `action_masks`. Vector wrappers do not forward attributes."""
        layer: Any = self._env
        while isinstance(layer, VectorWrapper) and not hasattr(layer, MASK_METHOD):
            layer = layer.env
        if hasattr(layer, MASK_METHOD):
            return getattr(layer, MASK_METHOD)
        has_sub_envs = isinstance(layer, SyncVectorEnv | AsyncVectorEnv)
        if has_sub_envs and all(layer.call("has_wrapper_attr", MASK_METHOD)):
            return lambda: np.array([*map(self._spec.flatten_mask, layer.call(MASK_METHOD))])
        return None

    def _one_per_env(self, values: Any, dtype: type, name: str) -> Array:
        """Copy a result of `step` that must have one value for each env."""
        array: Array = np.array(values, dtype)
        if array.size != self.num_envs:
            raise ContractError(f"{name} has shape {array.shape}, not one value for each env")
        return array.reshape(self.num_envs)

    def _build_step(self, ended: Ended | None, obs: Arrays, rewards: Array, env_steps: int) -> Step:
        active = self._active
        envs = self._env_indices[active]
        deciding = Deciding(envs, self._slots[active], take(obs, active), rewards[active])
        return Step({SOLE_ROLE: Report(ended, deciding if len(envs) else None)}, env_steps)


def _stack_masks(masks: Any) -> Any:
    """Turn masks as Gymnasium batches them into arrays with a row for each env.

    Gymnasium batches a dict key by key, but keeps a list or a tuple as one object for each env.
    """
    if isinstance(masks, Mapping):
        return {key: _stack_masks(part) for key, part in masks.items()}
    if getattr(masks, "dtype", None) != np.dtype(object):
        return masks
    rows = [_flat_list(mask) for mask in masks]
    size = max(map(len, rows))
    if any(len(row) not in (0, size) for row in rows):
        raise ContractError("the envs' action masks differ in size")
    return np.array([row or [False] * size for row in rows])


def _flat_list(mask: Any) -> list[Any]:
    if isinstance(mask, list | tuple):
        return [flag for part in mask for flag in _flat_list(part)]
    return [] if mask is None else np.ravel(mask).tolist()


def _read_statistic(info: Mapping[str, Any], key: str, envs: Array) -> Array:
    """Return `info[key]` for some envs. Gymnasium's `info["_key"]` flags those that gave it."""
    is_present = info.get(f"_{key}")
    return np.array(
        [
            convert_statistic(key, info[key][env])
            if key in info and (is_present is None or is_present[env])
            else np.nan
            for env in envs
        ]
    )
