"""Looks at a round's steps on the device, for bad data and for what the alarms need."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from podrace.core.spaces import MASK, RoleSpec
from podrace.core.transitions import SAMPLED_ACTIONS
from podrace.nets.device_mesh import DeviceMesh
from podrace.rollout.jax_rollout import Steps, by_env_then_time

NO_STEP = -1


class StepsSummary(NamedTuple):
    """A step's index counts by time and then env, over all devices."""

    first_bad_step: Any
    """The index of the first step with bad data, or `NO_STEP`."""
    largest_reward_step: Any
    rewards: Any
    """The lowest reward, the highest, and the one furthest from zero."""
    action_sample: Any


def summarise(spec: RoleSpec, steps: Steps, mesh: DeviceMesh) -> tuple[StepsSummary, Steps]:
    """Also return each device's first bad step, from which the host words its error."""
    is_bad = _has_bad_data(spec, steps)
    time, env = jnp.divmod(is_bad.argmax(), is_bad.shape[1])
    suspects = jax.tree.map(lambda values: mesh.gather(values[time, env][None]), steps)
    is_bad = mesh.gather(is_bad, axis=1).ravel()
    reward = mesh.gather(steps.reward, axis=1).ravel()
    largest = jnp.abs(reward).argmax()
    stride = 1 + len(reward) // SAMPLED_ACTIONS
    summary = StepsSummary(
        first_bad_step=jnp.where(is_bad.any(), is_bad.argmax(), NO_STEP),
        largest_reward_step=largest,
        rewards=jnp.stack([reward.min(), reward.max(), reward[largest]]),
        action_sample=mesh.gather(by_env_then_time(steps.action)[::stride]),
    )
    return summary, suspects


def _has_bad_data(spec: RoleSpec, steps: Steps) -> Bool[Array, "T E"]:
    """Find the steps that `raise_if_bad` would raise for."""
    faults = [~jnp.isfinite(steps.reward), ~jnp.isfinite(steps.action)]
    for leaf in spec.observation:
        for values in (steps.obs[leaf.name], steps.next_obs[leaf.name]):
            if leaf.kind != "box":
                faults.append((values < leaf.low[None, None]) | (values > leaf.high[None, None]))
            elif leaf.storage.kind == "f":
                faults.append(~jnp.isfinite(values))
    if spec.masked:
        masks = jnp.split(steps.obs[MASK], np.cumsum(spec.choices)[:-1], axis=2)
        faults += [~mask.any(axis=2) for mask in masks]
    by_step = (fault.any(axis=tuple(range(2, fault.ndim))) for fault in faults)
    return functools.reduce(jnp.logical_or, by_step)
