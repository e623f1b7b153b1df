"""Steps ordinary Gymnasium envs one after another, and reports them as whole arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from podrace.core.errors import ContractError
from podrace.core.heartbeat import ENV, Heartbeat
from podrace.core.spaces import MASK, Arrays, RoleSpec
from podrace.core.steps import SOLE_ROLE, Actions, Deciding, Ended, Report, Step, select, take
from podrace.envs import gym_spaces
from podrace.envs.restarter import EnvRestarter, Failures


class SingleEnvs:
    """Every observation and info is copied at once, since an env may reuse those objects."""

    def __init__(
        self,
        envs: list[gymnasium.Env[Any, Any]],
        info_keys: Sequence[str],
        heartbeat: Heartbeat,
        first: int,
        restarter: EnvRestarter,
    ) -> None:
        self.num_envs = len(envs)
        self.roles: dict[str, RoleSpec] = {}
        self._envs, self._info_keys = envs, info_keys
        self._cells, self._first, self._restarter = heartbeat.cells, first, restarter
        self._index = np.arange(len(envs), dtype=np.int32)
        self._slot = np.zeros(len(envs), np.int32)

    def reset(self, seeds: Sequence[int]) -> Step:
        batch: Arrays = self._spec.empty(self.num_envs) if self.roles else {}
        failed: Failures = {}
        for row, seed in zip(range(self.num_envs), seeds, strict=True):
            self._cells[ENV] = self._first + row
            try:
                self._begin(batch, row, seed)
            except (Exception, SystemExit) as error:
                failed[row] = self._restarter.excuse(error)
        self._restarter.seeded(seeds)
        deciding = Deciding(self._index, self._slot, batch, np.zeros(self.num_envs))
        step = Step({SOLE_ROLE: Report(None, deciding)}, 0)
        return self._mend(step, failed, {}) if failed else step

    def step(self, actions: Actions) -> Step:
        spec, cells, first = self._spec, self._cells, self._first
        batch = spec.empty(self.num_envs)
        earned = [0.0] * self.num_envs
        endings: list[tuple[int, bool, list[float]]] = []
        final: Arrays = {}
        failed: Failures = {}
        unbegun: Failures = {}
        # One array with no mask is the usual observation, and this loop is the hottest there is.
        plain = batch[""] if list(batch) == [""] else None
        shape = spec.observation.leaves[0].shape
        for row, action in enumerate(spec.action.rows(actions[SOLE_ROLE])):
            cells[ENV] = first + row
            try:
                result = self._envs[row].step(action)
                try:
                    obs, reward, terminated, truncated, info = result
                except (TypeError, ValueError):
                    raise ContractError(STEP_RESULT) from None
                earned[row] = reward if isinstance(reward, float) else reward_number(reward)
                if terminated or truncated:
                    final = final or spec.empty(self.num_envs)
                    spec.observation.write(final, row, obs)
                    numbers = [
                        gym_spaces.info_number(key, info.get(key)) for key in self._info_keys
                    ]
                    endings.append((row, bool(terminated), numbers))
                    obs, info = _reset(self._envs[row])
                if (
                    plain is not None
                    and type(obs) is np.ndarray
                    and obs.shape == shape
                    and MASK not in info
                ):
                    plain[row] = obs
                else:
                    self._write(batch, row, obs, info)
            except (Exception, SystemExit) as error:
                resetting = bool(endings) and endings[-1][0] == row
                (unbegun if resetting else failed)[row] = self._restarter.excuse(error)

        ended, rewards = None, np.array(earned)
        if endings:
            rows, terminations, statistics = map(np.array, zip(*endings, strict=True))
            ended = Ended(
                self._index[rows],
                self._slot[rows],
                take(final, rows),
                rewards[rows],
                terminations,
                dict(zip(self._info_keys, statistics.T, strict=True)),
            )
            rewards[rows] = 0.0
        deciding = Deciding(self._index, self._slot, batch, rewards)
        step = Step({SOLE_ROLE: Report(ended, deciding)}, self.num_envs)
        if self._restarter.screen(step, failed) or unbegun:
            return self._mend(step, failed, unbegun)
        return step

    def render(self) -> Any:
        return self._envs[0].render()

    @property
    def metadata(self) -> Mapping[str, Any]:
        return self._envs[0].metadata

    def close(self) -> None:
        for row, env in enumerate(self._envs):
            self._cells[ENV] = self._first + row
            env.close()

    def _begin(self, batch: Arrays, row: int, seed: int) -> None:
        env = self._envs[row]
        obs, info = _reset(env, seed=seed)
        spec, source = gym_spaces.describe(
            env.observation_space,
            env.action_space,
            info,
            env.has_wrapper_attr(gym_spaces.MASK_METHOD),
        )
        if not self.roles:
            self._spec, self._mask_source = spec, source
            self.roles[SOLE_ROLE] = spec
            batch |= spec.empty(self.num_envs)
        elif difference := spec.difference(self._spec):
            raise ContractError(f"it differs from env {self._first}: {difference}")
        self._write(batch, row, obs, info)

    def _mend(self, step: Step, failed: Failures, unbegun: Failures) -> Step:
        """Give new envs' first observations, and take back all that the `failed` reported."""
        ended, deciding = step.reports[SOLE_ROLE]
        assert deciding is not None
        restarts = self._restarter.revive(
            failed, unbegun, self._envs, lambda row, seeds: self._begin(deciding.obs, row, *seeds)
        )
        deciding.reward[[*failed]] = 0.0
        ended = ended and select(ended, ~np.isin(ended.env, [*failed]))
        env_steps = max(0, step.env_steps - len(failed))
        return Step({SOLE_ROLE: Report(ended, deciding)}, env_steps, restarts=restarts)

    def _write(self, batch: Arrays, row: int, obs: Any, info: Mapping[str, Any]) -> None:
        self._spec.observation.write(batch, row, obs)
        source = self._mask_source
        if source is None:
            if MASK in info:
                gym_spaces.refuse_late_mask(self._spec)
            return
        if source == "method":
            mask = self._envs[row].get_wrapper_attr(gym_spaces.MASK_METHOD)()
        else:
            mask = gym_spaces.mask_in(obs if source == "observation" else info, source)
        batch[MASK][row] = self._spec.flatten_mask(mask)


_MAPPINGS = dict, Mapping
"""The first is many times quicker to test for."""
STEP_RESULT = "step must return five values: observation, reward, terminated, truncated and info"
RESET_RESULT = "reset must return two values: an observation and an info dict"


def _reset(env: gymnasium.Env[Any, Any], **seed: Any) -> tuple[Any, dict[str, Any]]:
    result = env.reset(**seed)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], _MAPPINGS)):
        raise ContractError(RESET_RESULT)
    return result


def reward_number(reward: Any) -> float:
    try:
        return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        hint = ". An env of many agents needs possible_agents" * isinstance(reward, Mapping)
        raise ContractError(f"the reward is {reward!r}, which is not a number{hint}") from None
