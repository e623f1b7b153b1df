"""The adapter for a list of ordinary Gymnasium envs."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from podrace.core.errors import ContractError
from podrace.core.heartbeat import ENV, Heartbeat
from podrace.core.spaces import MASK, Arrays, RoleSpec
from podrace.core.steps import SOLE_ROLE, Actions, Deciding, Ended, Report, Step, select, take
from podrace.envs.gym_conversion import (
    BAD_RESET_RESULT,
    BAD_STEP_RESULT,
    MASK_METHOD,
    check_step_info,
    convert_reward,
    convert_spaces,
    convert_statistic,
    get_mask,
    refuse_late_mask,
)
from podrace.envs.restarter import EnvRestarter, Failures

_INFO_TYPES = dict, Mapping
"""`dict` comes first, because `isinstance` is many times faster with that type."""


class GymEnvAdapter:
    """An `Env` that steps Gymnasium envs one after another, and resets those that are done.

    Every observation and info is copied immediately, because an env may reuse those objects.
    """

    def __init__(
        self,
        envs: list[gymnasium.Env[Any, Any]],
        info_keys: Sequence[str],
        heartbeat: Heartbeat,
        first_env: int,
        restarter: EnvRestarter,
        offsets: Arrays | None = None,
    ) -> None:
        """`first_env` is the index of `envs[0]` in the whole run."""
        self.num_envs = len(envs)
        self.roles: dict[str, RoleSpec] = {}
        self._envs = envs
        self._info_keys = info_keys
        self._heartbeat_cells = heartbeat.cells
        self._first_env = first_env
        self._restarter = restarter
        self._offsets = offsets
        self._env_indices = np.arange(len(envs), dtype=np.int32)
        self._slots = np.zeros(len(envs), np.int32)

    def reset(self, seeds: Sequence[int]) -> Step:
        obs_batch: Arrays = self._spec.empty(self.num_envs) if self.roles else {}
        failures: Failures = {}
        for index, seed in zip(range(self.num_envs), seeds, strict=True):
            self._heartbeat_cells[ENV] = self._first_env + index
            try:
                self._reset_with_seed(obs_batch, index, seed)
            except (Exception, SystemExit) as error:
                failures[index] = self._restarter.record_or_raise(error)
        self._restarter.after_reset(seeds)
        deciding = Deciding(self._env_indices, self._slots, obs_batch, np.zeros(self.num_envs))
        step = Step({SOLE_ROLE: Report(None, deciding)}, env_steps=0)
        return self._restart_failed(step, failures, {}) if failures else step

    def step(self, actions: Actions) -> Step:
        # The loop below is podrace's hottest, so it calls no helper in the usual case.
        spec = self._spec
        heartbeat_cells = self._heartbeat_cells
        first_env = self._first_env
        obs_batch = spec.empty(self.num_envs)
        reward_list = [0.0] * self.num_envs
        # For each env that is done: its index, whether it terminated, and its statistics.
        endings: list[tuple[int, bool, list[float]]] = []
        final_obs: Arrays = {}
        failures: Failures = {}
        autoreset_failures: Failures = {}
        # The usual observation is one array with no mask, which is copied directly.
        leaf = spec.observation.leaves[0]
        obs_array = obs_batch[""] if list(obs_batch) == [""] and leaf.offset is None else None
        obs_shape, obs_type = leaf.shape, leaf.storage
        takes_any_type = obs_type.kind == "f"
        for index, action in enumerate(spec.action.rows(actions[SOLE_ROLE])):
            heartbeat_cells[ENV] = first_env + index
            try:
                result = self._envs[index].step(action)
                try:
                    obs, reward, terminated, truncated, info = result
                except (TypeError, ValueError):
                    raise ContractError(BAD_STEP_RESULT) from None
                if type(info) is not dict:
                    check_step_info(info)
                reward_list[index] = reward if isinstance(reward, float) else convert_reward(reward)
                if terminated or truncated:
                    final_obs = final_obs or spec.empty(self.num_envs)
                    spec.observation.write(final_obs, index, obs)
                    statistics = [convert_statistic(key, info.get(key)) for key in self._info_keys]
                    endings.append((index, bool(terminated), statistics))
                    obs, info = _checked_reset(self._envs[index])
                if (
                    obs_array is not None
                    and type(obs) is np.ndarray
                    and obs.shape == obs_shape
                    and (takes_any_type or obs.dtype is obs_type)
                    and MASK not in info
                ):
                    obs_array[index] = obs
                else:
                    self._write_obs_and_mask(obs_batch, index, obs, info)
            except (Exception, SystemExit) as error:
                failure = self._restarter.record_or_raise(error)
                if endings and endings[-1][0] == index:
                    autoreset_failures[index] = failure
                else:
                    failures[index] = failure

        rewards = np.array(reward_list)
        ended = None
        if endings:
            done_envs, terminations, all_statistics = map(np.array, zip(*endings, strict=True))
            ended = Ended(
                env=self._env_indices[done_envs],
                slot=self._slots[done_envs],
                obs=take(final_obs, done_envs),
                reward=rewards[done_envs],
                terminated=terminations,
                info=dict(zip(self._info_keys, all_statistics.T, strict=True)),
            )
            rewards[done_envs] = 0.0
        deciding = Deciding(self._env_indices, self._slots, obs_batch, rewards)
        step = Step({SOLE_ROLE: Report(ended, deciding)}, self.num_envs)
        if self._restarter.add_non_finite(step, failures) or autoreset_failures:
            return self._restart_failed(step, failures, autoreset_failures)
        return step

    def render(self) -> Any:
        return self._envs[0].render()

    @property
    def metadata(self) -> Mapping[str, Any]:
        return self._envs[0].metadata

    def close(self) -> None:
        for index, env in enumerate(self._envs):
            self._heartbeat_cells[ENV] = self._first_env + index
            env.close()

    def _reset_with_seed(self, obs_batch: Arrays, index: int, seed: int) -> None:
        """Reset one env and write its observation. The first env to be reset defines the spec."""
        env = self._envs[index]
        obs, info = _checked_reset(env, seed=seed)
        spec, mask_source = convert_spaces(
            env.observation_space,
            env.action_space,
            info_has_mask=MASK in info,
            has_mask_method=env.has_wrapper_attr(MASK_METHOD),
            offsets=self._offsets,
        )
        if not self.roles:
            self._spec = spec
            self._mask_source = mask_source
            self.roles[SOLE_ROLE] = spec
            obs_batch |= spec.empty(self.num_envs)
        elif difference := spec.difference(self._spec):
            raise ContractError(f"it differs from env {self._first_env}: {difference}")
        self._write_obs_and_mask(obs_batch, index, obs, info)

    def _restart_failed(self, step: Step, failures: Failures, autoreset_failures: Failures) -> Step:
        """Replace the failed envs, and return `step` with the replacements' first observations.

        Whatever the envs in `failures` reported in this step is removed.
        """
        ended, deciding = step.reports[SOLE_ROLE]
        assert deciding is not None

        def reset_instance(index: int, seeds: list[int]) -> None:
            self._reset_with_seed(deciding.obs, index, seeds[0])

        restarts = self._restarter.restart(failures, autoreset_failures, self._envs, reset_instance)
        failed_envs = list(failures)
        deciding.reward[failed_envs] = 0.0
        if ended is not None:
            ended = select(ended, ~np.isin(ended.env, failed_envs))
        env_steps = max(0, step.env_steps - len(failed_envs))
        return Step({SOLE_ROLE: Report(ended, deciding)}, env_steps, restarts=restarts)

    def _write_obs_and_mask(
        self, obs_batch: Arrays, index: int, obs: Any, info: Mapping[str, Any]
    ) -> None:
        self._spec.observation.write(obs_batch, index, obs)
        mask_source = self._mask_source
        if mask_source is None:
            if MASK in info:
                refuse_late_mask(self._spec)
            return
        if mask_source == "method":
            mask = self._envs[index].get_wrapper_attr(MASK_METHOD)()
        else:
            mask = get_mask(obs if mask_source == "observation" else info, mask_source)
        obs_batch[MASK][index] = self._spec.flatten_mask(mask)


def _checked_reset(env: gymnasium.Env[Any, Any], **kwargs: Any) -> tuple[Any, dict[str, Any]]:
    result = env.reset(**kwargs)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], _INFO_TYPES)):
        raise ContractError(BAD_RESET_RESULT)
    return result
