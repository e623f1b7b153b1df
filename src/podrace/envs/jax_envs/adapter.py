"""A batch of envs with gymnax's calling convention, as pure functions and as an ordinary Env."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from podrace.core.errors import ContractError
from podrace.core.spaces import MASK, Arrays
from podrace.core.steps import SOLE_ROLE, Actions, Deciding, Ended, Report, Step, take
from podrace.envs import gym_spaces

_HIDDEN_LIMIT = (
    "The env's step returns one `done` flag and no last observation, so a time limit counts as a "
    "termination. Return terminated, truncated and info['final_observation'], as gymnax 1.1 does."
)


class Result(NamedTuple):
    obs: dict[str, Any]
    """After any reset."""
    final_obs: dict[str, Any]
    """Before it."""
    reward: Any
    terminated: Any
    truncated: Any
    info: dict[str, Any]


class JaxEnvs:
    """Each env has a key of its own, so results do not depend on how envs are batched."""

    def __init__(self, made: Any, count: int, info_keys: Sequence[str], limit: int | None) -> None:
        """`made` is an env, or an env and its parameters."""
        self._env, self._params = made if isinstance(made, tuple) else (made, made.default_params)
        if limit is not None:
            self._params = with_fields(self._params, max_steps_in_episode=limit)
        self.num_envs, self._info_keys = count, info_keys
        observations = _gymnasium_space(self._env.observation_space(self._params))
        actions = _gymnasium_space(self._env.action_space(self._params))
        self._spec, _ = gym_spaces.describe(observations, actions, {}, False)
        self.roles = {SOLE_ROLE: self._spec}
        self._jitted = jax.jit(self.begin), jax.jit(self.advance)
        self._index = np.arange(count, dtype=np.int32)
        self.warnings: list[tuple[str, str]] = []

        def settled_state(key: jax.Array) -> Any:
            state = self._env.reset(key, self._params)[1]
            zeros = {
                leaf.name: jnp.zeros(leaf.shape, _canonical(leaf.dtype))
                for leaf in self._spec.action
            }
            for _ in range(2):
                state = self._step(key, state, self._spec.action.nest(zeros))[1]
            return state

        # A state must keep its types, and a 0 from `reset` may turn out to be a float. Tracing now
        # also finds a broken env where its errors are caught and named.
        self._types = jax.eval_shape(lambda: settled_state(jax.random.key(0)))
        jax.eval_shape(self.begin, np.zeros(1, np.uint32))

    def begin(self, seeds: Any) -> tuple[Any, dict[str, Any]]:
        """Return each env's world (its key and state), and its first observation."""

        def begin_one(seed: jax.Array) -> Any:
            key, first = jax.random.split(jax.random.key(seed))
            obs, state = self._env.reset(first, self._params)
            return (key, self._typed(state)), self._read(obs)

        return jax.vmap(begin_one)(seeds)

    def advance(self, worlds: Any, actions: Mapping[str, Any]) -> tuple[Any, Result]:
        def advance_one(world: Any, action: Any) -> Any:
            key, now = jax.random.split(world[0])
            obs, state, reward, terminated, truncated, info = self._step(
                now, world[1], self._spec.action.nest(action)
            )
            numbers = {
                name: _scalar(info[name], jnp.float32) for name in self._info_keys if name in info
            }
            flags = _scalar(terminated, bool), _scalar(truncated, bool)
            final = self._read(info["final_observation"])
            state = self._typed(state)
            return (key, state), Result(
                self._read(obs), final, _scalar(reward, jnp.float32), *flags, numbers
            )

        return jax.vmap(advance_one)(worlds, actions)

    def reset(self, seeds: Sequence[int]) -> Step:
        self._worlds, obs = self._jitted[0](np.array(seeds, np.uint32))
        return self._report(None, jax.device_get(obs), np.zeros(self.num_envs), 0)

    def step(self, actions: Actions) -> Step:
        self._worlds, on_device = self._jitted[1](self._worlds, actions[SOLE_ROLE])
        result = jax.tree.map(np.asarray, on_device)
        done, reward = result.terminated | result.truncated, result.reward.astype(float)
        rows = self._index[done]
        info = {key: values[rows].astype(float) for key, values in result.info.items()}
        final = take(result.final_obs, rows)
        ended = Ended(rows, rows * 0, final, reward[rows], result.terminated[rows], info)
        return self._report(
            ended if len(rows) else None, result.obs, np.where(done, 0, reward), self.num_envs
        )

    def close(self) -> None:
        """There is nothing to release."""

    def _report(self, ended: Ended | None, obs: Arrays, reward: Any, env_steps: int) -> Step:
        deciding = Deciding(self._index, self._index * 0, obs, reward)
        return Step({SOLE_ROLE: Report(ended, deciding)}, env_steps)

    def _step(self, key: jax.Array, state: Any, action: Any) -> Any:
        """Step as gymnax 1.1 does. Older ones hide the last observation and the time limit."""
        env, params = self._env, self._params
        result = env.step(key, state, action, params)
        if len(result) == 6 and "final_observation" in result[5]:
            return result
        if len(result) != 5:
            raise ContractError("step returned six values, but no info['final_observation']")
        # `step_env` shows more, but is the same env only if nothing has wrapped or replaced `step`.
        owner = next((cls for cls in type(env).__mro__ if "step" in vars(cls)), object)
        if "step_env" not in vars(owner):
            self.warnings = [("hidden_time_limit", _HIDDEN_LIMIT)]
            obs, state, reward, done, info = result
            return obs, state, reward, done, False, {**info, "final_observation": obs}
        key, fresh_key = jax.random.split(key)
        final, state, reward, done, info = env.step_env(key, state, action, params)
        timed_out = getattr(state, "time", 0) >= getattr(params, "max_steps_in_episode", 1 << 30)
        fresh = env.reset_env(fresh_key, params)
        obs, state = jax.tree.map(
            lambda a, b: jnp.where(done | timed_out, a, b), fresh, (final, state)
        )
        ends = jnp.logical_and(done, jnp.logical_not(timed_out)), timed_out
        return obs, state, reward, *ends, {**info, "final_observation": final}

    def _typed(self, state: Any) -> Any:
        return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), state, self._types)

    def _read(self, obs: Any) -> dict[str, Any]:
        batch = {}
        for leaf in self._spec.observation:
            values = batch[leaf.name] = jnp.asarray(leaf.pick(obs)).astype(leaf.storage)
            if values.shape != leaf.shape:
                raise ContractError(
                    f"observation{leaf.name} has shape {values.shape}, "
                    f"but its space says {leaf.shape}"
                )
        if self._spec.masked:
            batch[MASK] = jnp.asarray(obs[MASK]).astype(bool).reshape(sum(self._spec.choices))
        return batch


def with_fields(params: Any, **changes: Any) -> Any:
    """Change some of an env's parameters, be they a dataclass or a named tuple."""
    if hasattr(params, "_replace"):
        return params._replace(**changes)
    return dataclasses.replace(params, **changes)


def _canonical(dtype: Any) -> Any:
    return jax.dtypes.canonicalize_dtype(dtype)


def _scalar(value: Any, dtype: Any) -> jax.Array:
    return jnp.asarray(value).astype(dtype).reshape(())


def _gymnasium_space(space: Any) -> Any:
    """gymnax has space classes of its own, with Gymnasium's attributes."""
    if isinstance(space, spaces.Space):
        return space
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if hasattr(space, "low"):
        dtype = np.dtype(space.dtype)
        low, high = (
            np.broadcast_to(bound, space.shape).astype(dtype) for bound in (space.low, space.high)
        )
        return spaces.Box(low, high, dtype=dtype.type)
    children = getattr(space, "spaces", None)
    if isinstance(children, Mapping):
        return spaces.Dict({key: _gymnasium_space(child) for key, child in children.items()})
    return space if children is None else spaces.Tuple(map(_gymnasium_space, children))
