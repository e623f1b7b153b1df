"""The adapter for envs that follow gymnax's API."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax.typing import DTypeLike

from podrace.core.errors import ContractError
from podrace.core.spaces import MASK, Array, Arrays, to_flags
from podrace.core.steps import SOLE_ROLE, Actions, Deciding, Ended, Report, Step, take
from podrace.envs.gym_conversion import convert_spaces
from podrace.envs.jax_envs import JaxBatch, JaxTraits
from podrace.envs.jax_envs.base import JaxEnv

_HIDDEN_TIME_LIMIT_MESSAGE = (
    "The env's step returns one `done` flag and no last observation, so a time limit counts as a "
    "termination. Return terminated, truncated and info['final_observation'], as gymnax 1.1 does."
)

_KeyAndState = tuple[jax.Array, Any]
"""An env's random key and its own state."""


class JaxStep(NamedTuple):
    """The result of one step, with a row for each env."""

    obs: dict[str, Any]
    """The observation after any reset."""
    final_obs: dict[str, Any]
    """The observation before any reset."""
    reward: Any
    terminated: Any
    truncated: Any
    info: dict[str, Any]


class JaxEnvAdapter(JaxBatch):
    """A batch of JAX envs, as an `Env` and as two pure functions that a rollout can compile.

    Each env has a random key of its own, so results do not depend on how the envs are batched.
    """

    def __init__(
        self,
        env: Any,
        num_envs: int,
        info_keys: Sequence[str],
        max_episode_steps: int | None,
        device: jax.Device | None = None,
    ) -> None:
        """`env` may also be a pair of an env and its parameters. `reset` starts on `device`."""
        self.env, self._params = env if isinstance(env, tuple) else (env, env.default_params)
        if max_episode_steps is not None:
            self._params = replace_params(self._params, max_steps_in_episode=max_episode_steps)
        self.num_envs = num_envs
        self.warnings = []
        self.traits = self.env.traits if isinstance(self.env, JaxEnv) else JaxTraits()
        self.costly_reset = isinstance(self.env, JaxEnv) and self.env.costly_reset
        self._device = device
        self._info_keys = info_keys
        self._spec, _ = convert_spaces(
            _to_gymnasium_space(self.env.observation_space(self._params)),
            _to_gymnasium_space(self.env.action_space(self._params)),
        )
        self.roles = {SOLE_ROLE: self._spec}
        self._jitted_reset = jax.jit(self.begin)
        self._jitted_step = jax.jit(self.advance)
        self._env_indices = np.arange(num_envs, dtype=np.int32)
        # A state must keep its types, but a 0 from `reset` may become a float in `step`. Tracing
        # here also makes a broken env fail during construction, where its errors are explained.
        self._state_types = jax.eval_shape(self._state_after_two_steps)
        jax.eval_shape(self.begin, np.zeros(1, np.uint32))
        self._check_first_observation()

    def begin(self, seeds: Any) -> tuple[_KeyAndState, dict[str, Any]]:
        """Reset as a pure function. Return the envs' keys and states, and their observations."""

        def reset_one(seed: jax.Array) -> tuple[_KeyAndState, dict[str, Any]]:
            key, reset_key = jax.random.split(jax.random.key(seed))
            obs, state = self.env.reset(reset_key, self._params)
            return (key, self._cast_state(state)), self._convert_obs(obs)

        return jax.vmap(reset_one)(seeds)

    def placeholders(self, seeds: Any) -> tuple[_KeyAndState, dict[str, Any]]:
        """Return what `begin` does, with zeros for all but the keys."""
        (_, states), obs = jax.eval_shape(self.begin, seeds)
        states, obs = jax.tree.map(jnp.zeros_like, (states, obs))
        return (jax.vmap(jax.random.key)(seeds), states), obs

    def prepare_resets(self, states: _KeyAndState) -> tuple[Any, dict[str, Any]]:
        """Return a new start for each env, for the next steps to share, and its observation.

        Without these, a batch computes a reset in every step, whether or not it is used.
        """

        def reset_one(key: jax.Array) -> tuple[Any, dict[str, Any]]:
            obs, state = self.env.reset(jax.random.fold_in(key, 2), self._params)
            return self._cast_state(state), self._convert_obs(obs)

        keys, _ = states
        return jax.vmap(reset_one)(keys)

    def advance(
        self, states: _KeyAndState, actions: Mapping[str, Any], resets: Any = None
    ) -> tuple[_KeyAndState, JaxStep]:
        """Step as a pure function. The envs that are done reset themselves, to any `resets`."""

        def step_one(
            key_and_state: _KeyAndState, action: Any, reset: Any
        ) -> tuple[_KeyAndState, JaxStep]:
            key, state = key_and_state
            key, step_key = jax.random.split(key)
            action = self._spec.action.nest(action)
            obs, state, reward, terminated, truncated, info = (
                self._step_env(step_key, state, action)
                if reset is None
                else self.env.step_or_reset(reset, state, action, self._params)
            )
            result = JaxStep(
                obs=self._convert_obs(obs),
                final_obs=self._convert_obs(info["final_observation"]),
                reward=_scalar(reward, jnp.float32),
                terminated=_scalar(terminated, bool),
                truncated=_scalar(truncated, bool),
                info={
                    name: _scalar(info[name], jnp.float32)
                    for name in self._info_keys
                    if name in info
                },
            )
            return (key, self._cast_state(state)), result

        return jax.vmap(step_one)(states, actions, resets)

    def reset(self, seeds: Sequence[int]) -> Step:
        self._states, obs = self._jitted_reset(
            jax.device_put(np.array(seeds, np.uint32), self._device)
        )
        return self._build_step(None, jax.device_get(obs), np.zeros(self.num_envs), 0)

    def step(self, actions: Actions) -> Step:
        self._states, result_on_device = self._jitted_step(self._states, actions[SOLE_ROLE])
        result = jax.tree.map(np.asarray, result_on_device)
        done = result.terminated | result.truncated
        rewards = result.reward.astype(float)
        done_envs = self._env_indices[done]
        ended = None
        if len(done_envs):
            ended = Ended(
                env=done_envs,
                slot=np.zeros_like(done_envs),
                obs=take(result.final_obs, done_envs),
                reward=rewards[done_envs],
                terminated=result.terminated[done_envs],
                info={key: values[done_envs].astype(float) for key, values in result.info.items()},
            )
        return self._build_step(ended, result.obs, np.where(done, 0, rewards), self.num_envs)

    def close(self) -> None:
        """There is nothing to release."""

    def _build_step(self, ended: Ended | None, obs: Arrays, rewards: Array, env_steps: int) -> Step:
        deciding = Deciding(self._env_indices, np.zeros(self.num_envs, np.int32), obs, rewards)
        return Step({SOLE_ROLE: Report(ended, deciding)}, env_steps)

    def _state_after_two_steps(self) -> Any:
        key = jax.random.key(0)
        _, state = self.env.reset(key, self._params)
        zeros = {
            leaf.name: jnp.zeros(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype))
            for leaf in self._spec.action
        }
        for _ in range(2):
            _, state, *_ = self._step_env(key, state, self._spec.action.nest(zeros))
        return state

    def _step_env(self, key: jax.Array, state: Any, action: Any) -> Any:
        """Step one env, and return the six values that gymnax 1.1 does.

        Older envs return five, which hide the final observation and the time limit.
        """
        result = self.env.step(key, state, action, self._params)
        if len(result) == 6 and "final_observation" in result[5]:
            return result
        if len(result) != 5:
            raise ContractError("step returned six values, but no info['final_observation']")
        if _step_is_from_step_env(self.env):
            return self._step_with_autoreset(key, state, action)
        self.warnings = [("hidden_time_limit", _HIDDEN_TIME_LIMIT_MESSAGE)]
        obs, state, reward, done, info = result
        return obs, state, reward, done, False, {**info, "final_observation": obs}

    def _step_with_autoreset(self, key: jax.Array, state: Any, action: Any) -> Any:
        """Do what an older env's `step` does, but keep the final observation and the time limit."""
        params = self._params
        key, reset_key = jax.random.split(key)
        final_obs, state, reward, done, info = self.env.step_env(key, state, action, params)
        truncated = getattr(state, "time", 0) >= getattr(params, "max_steps_in_episode", 1 << 30)
        obs, state = jax.tree.map(
            lambda reset, stepped: jnp.where(done | truncated, reset, stepped),
            self.env.reset_env(reset_key, params),
            (final_obs, state),
        )
        terminated = jnp.logical_and(done, jnp.logical_not(truncated))
        return obs, state, reward, terminated, truncated, {**info, "final_observation": final_obs}

    def _cast_state(self, state: Any) -> Any:
        return jax.tree.map(
            lambda value, like: jnp.asarray(value, like.dtype), state, self._state_types
        )

    def _check_first_observation(self) -> None:
        """If its types could hold values that do not fit, check one observation on the host."""

        def first_obs() -> Any:
            obs, _ = self.env.reset(jax.random.key(0), self._params)
            return {leaf.name: jnp.asarray(leaf.pick(obs)) for leaf in spec.observation}, (
                jnp.asarray(obs[MASK]) if spec.masked else jnp.ones(0, bool)
            )

        spec = self._spec
        if not spec.masked and all(leaf.storage.kind == "f" for leaf in spec.observation):
            return
        types, mask_type = jax.eval_shape(first_obs)
        is_safe = all(leaf.stores_unchanged(types[leaf.name].dtype) for leaf in spec.observation)
        if not is_safe or mask_type.dtype != bool:
            parts, mask = jax.device_get(jax.jit(first_obs)())
            spec.observation.write(spec.empty(1), 0, spec.observation.nest(parts))
            to_flags(mask)

    def _convert_obs(self, obs: Any) -> dict[str, Any]:
        """Return one env's observation and mask as named arrays."""
        arrays = {}
        for leaf in self._spec.observation:
            values = arrays[leaf.name] = jnp.asarray(leaf.pick(obs)).astype(leaf.storage)
            if values.shape != leaf.shape:
                raise ContractError(
                    f"observation{leaf.name} has shape {values.shape}, "
                    f"but its space says {leaf.shape}"
                )
        if self._spec.masked:
            mask = jnp.asarray(obs[MASK]).reshape(sum(self._spec.choices))
            flags = mask.astype(bool)
            # Nothing can raise here, but a mask that allows no action is refused later.
            arrays[MASK] = (
                flags if mask.dtype == bool else flags & (flags.astype(mask.dtype) == mask).all()
            )
        return arrays


def replace_params(params: Any, **changes: Any) -> Any:
    """Return a changed copy of an env's parameters, which are a named tuple or a dataclass."""
    if hasattr(params, "_replace"):
        return params._replace(**changes)
    return dataclasses.replace(params, **changes)


def _step_is_from_step_env(env: Any) -> bool:
    """Whether nothing has wrapped or replaced `step`, so that `step_env` may be used instead."""
    step_owner = next((cls for cls in type(env).__mro__ if "step" in vars(cls)), object)
    return "step_env" in vars(step_owner)


def _scalar(value: Any, dtype: DTypeLike) -> jax.Array:
    return jnp.asarray(value).astype(dtype).reshape(())


def _to_gymnasium_space(space: Any) -> Any:
    """Convert one of gymnax's own spaces, which have the same attributes as Gymnasium's."""
    if isinstance(space, spaces.Space):
        return space
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if hasattr(space, "low"):
        dtype = np.dtype(space.dtype)
        low = np.broadcast_to(space.low, space.shape).astype(dtype)
        high = np.broadcast_to(space.high, space.shape).astype(dtype)
        return spaces.Box(low, high, dtype=dtype.type)
    children = getattr(space, "spaces", None)
    if isinstance(children, Mapping):
        return spaces.Dict({key: _to_gymnasium_space(child) for key, child in children.items()})
    return space if children is None else spaces.Tuple(map(_to_gymnasium_space, children))
