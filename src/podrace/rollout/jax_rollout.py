"""A rollout of JAX envs as a pure function: a `scan` over inference and the envs' steps."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from podrace.core.spaces import HELD_NOISE, MEMORY, Array, RoleSpec
from podrace.core.validation import find_fault, find_non_finite
from podrace.envs.jax_envs.adapter import JaxEnvAdapter
from podrace.nets.inference import Inference
from podrace.rollout.env_runner import bad_data_error
from podrace.rollout.held_noise import Noise


class RunningEnvs(NamedTuple):
    """What lasts from one step to the next. Each array has a row for each env."""

    states: Any
    obs: dict[str, Any]
    started: Any = None
    """Only if a reset is costly. Until this is true, the states and observations are zeros."""


class Steps(NamedTuple):
    """What a rollout records. `play` gives each array an axis of time, and then one of envs."""

    obs: dict[str, Any]
    action: Any
    log_prob: Any
    next_obs: dict[str, Any]
    """From before any reset."""
    reward: Any
    terminated: Any
    truncated: Any
    info: dict[str, Any]

    @property
    def done(self) -> Any:
        return self.terminated | self.truncated


def begin(env: JaxEnvAdapter, state_size: int, seeds: jax.Array) -> RunningEnvs:
    """Reset an env for each seed. `state_size` is that of the policy's recurrent state.

    A costly reset is left to the first `play`, so that it is compiled only once.
    """
    states, obs = env.placeholders(seeds) if env.costly_reset else env.begin(seeds)
    if state_size:
        obs = obs | {MEMORY: jnp.zeros((len(seeds), state_size))}
    return RunningEnvs(states, obs, jnp.zeros(len(seeds), bool) if env.costly_reset else None)


def play(
    env: JaxEnvAdapter, policy: Inference, weights: Any, envs: RunningEnvs, noise: jax.Array
) -> tuple[RunningEnvs, Steps]:
    """Take a step for each row of `noise`. `weights` take the place of the policy's `leaves`."""
    resets = None
    if env.costly_reset:
        resets, first_obs = env.prepare_resets(envs.states)
        keys, states = envs.states
        states, obs = jax.tree.map(
            partial(jax.vmap(jnp.where), envs.started),
            (states, envs.obs),
            (resets, envs.obs | first_obs),
        )
        envs = RunningEnvs((keys, states), obs, jnp.ones_like(envs.started))

    def step(envs: RunningEnvs, noise: jax.Array) -> tuple[RunningEnvs, Steps]:
        decision = policy.trace_decision(weights, envs.obs, noise)
        env_action = policy.decode(decision.action, jax.dtypes.canonicalize_dtype)
        states, result = env.advance(envs.states, env_action, resets)
        obs_after_reset = result.obs
        next_obs = result.final_obs
        if MEMORY in envs.obs:
            done = result.terminated | result.truncated
            state_after_reset = jnp.where(done[:, None], 0.0, decision.state)
            obs_after_reset = obs_after_reset | {MEMORY: state_after_reset}
            next_obs = next_obs | {MEMORY: decision.state}
        recorded = Steps(
            obs=envs.obs,
            action=decision.action,
            log_prob=decision.log_prob,
            next_obs=next_obs,
            reward=result.reward,
            terminated=result.terminated,
            truncated=result.truncated,
            info=result.info,
        )
        return RunningEnvs(states, obs_after_reset, envs.started), recorded

    return jax.lax.scan(step, envs, noise)


def by_env_then_time(by_time: Any) -> Any:
    """Join the axes of time and of envs, in the order of `Transitions`."""
    length, envs, *rest = by_time.shape
    return by_time.swapaxes(0, 1).reshape(envs * length, *rest)


def with_held_noise(steps: Steps, noise: Noise) -> Steps:
    """Add what a policy gradient must know about the noise that was held."""
    return steps._replace(
        obs=steps.obs | {HELD_NOISE: noise.held},
        next_obs=steps.next_obs | {HELD_NOISE: 0 * noise.held},
        log_prob=steps.log_prob + noise.log_prob_change,
    )


def raise_if_bad(spec: RoleSpec, rows: Steps, env: Array, tick: Array) -> None:
    """Check some steps on the host, given the env and the tick of each row."""
    if fault := find_fault(spec, rows.obs, deciding=True):
        raise bad_data_error(fault, env[fault.row], tick[fault.row])
    if fault := (
        find_fault(spec, rows.next_obs, deciding=False)
        or find_non_finite(rows.reward, "the reward")
        or find_non_finite(rows.action, "the policy's action")
    ):
        raise bad_data_error(fault, env[fault.row], tick[fault.row] + 1)
