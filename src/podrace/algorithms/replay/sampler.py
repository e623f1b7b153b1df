"""Draws minibatches from the replay buffer, and gives them their goals, rewards and returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from podrace.algorithms.replay.buffer import ReplayBuffer, Windows
from podrace.algorithms.replay.hindsight import Hindsight
from podrace.algorithms.replay.n_step import n_step_returns
from podrace.algorithms.replay.update import Minibatch
from podrace.core.spaces import Array, Arrays
from podrace.nets.model import ModelSpec


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """Draws the minibatches of one compiled call, on the host."""

    buffer: ReplayBuffer
    model_spec: ModelSpec
    rng: np.random.Generator
    windows_per_step: int
    steps_per_call: int
    gammas: Array
    """The discount of each reward that the critic learns apart."""
    n_step: int
    hindsight: Hindsight | None
    clip_and_scale: Callable[[Array], Array]
    """Turns the env's rewards into those to learn from."""
    signal_rewards: Callable[[Windows], Array] | None
    """Gives a row for each step, with a column for each reward signal."""

    def draw(self, count: int, return_scale: float | None) -> Minibatch:
        """Draw for `count` steps, and pad to the number of steps that a call has room for."""
        windows, steps, rows = self._draw_windows(count * self.windows_per_step)
        reward = windows.reward if return_scale is None else windows.reward / return_scale
        windows = windows._replace(reward=reward.astype(np.float32))
        shape = windows.real.shape
        real = windows.real.reshape(count, -1)
        share: Any = (real / real.sum(1, np.float32, keepdims=True)).reshape(shape)
        noise_shape = (*shape, 2, self.model_spec.spec.continuous)
        noise: Any = self.rng.standard_normal(noise_shape, np.float32)

        def by_step(values: Array) -> Array:
            split = values.reshape(count, self.windows_per_step, *values.shape[1:])
            if count == self.steps_per_call:
                return split
            padded = np.zeros((self.steps_per_call, *split.shape[1:]), split.dtype)
            padded[:count] = split
            return padded

        on_device = rows.astype(np.int32) if self.buffer.device_copy else None
        return jax.tree.map(by_step, Minibatch(windows, share, noise, steps, on_device))

    def shapes(self, sharding: Any) -> Minibatch:
        """Return the shapes and types of what `draw` returns."""

        def shaped(*shape: int, dtype: Any = np.float32) -> Any:
            full_shape = self.steps_per_call, self.windows_per_step, *shape
            return jax.ShapeDtypeStruct(full_shape, dtype, sharding=sharding)

        length = self.buffer.window
        spec = self.model_spec.spec
        windows = Windows(
            obs={
                name: shaped(length + 1, *values.shape[1:], dtype=values.dtype)
                for name, values in self.model_spec.empty(1).items()
                if name in self._sent_entries
            },
            action=shaped(length, spec.action_dims),
            reward=shaped(length, len(self.gammas)),
            terminated=shaped(length, dtype=bool),
            real=shaped(length, dtype=bool),
        )
        return Minibatch(
            windows,
            share=shaped(length),
            noise=shaped(length, 2, spec.continuous),
            steps=shaped(length, dtype=np.int32) if self.n_step > 1 else None,
            rows=shaped(length + 1, dtype=np.int32) if self.buffer.device_copy else None,
        )

    @cached_property
    def _sent_entries(self) -> list[str]:
        """The entries of an observation that the devices do not hold."""
        copied = self.buffer.device_copy.rows.arrays if self.buffer.device_copy else {}
        return [name for name in self.model_spec.empty(1) if name not in copied]

    def _draw_windows(self, count: int) -> tuple[Windows, Array | None, Array]:
        """Return windows of n-step sums, the steps in each sum, and the observations' rows."""
        buffer = self.buffer
        paths = buffer.draw_paths(count, self.rng)
        # A sum stays within its window. So a window of one step is drawn longer, and then cut.
        looks_ahead = buffer.window == 1 and self.n_step > 1
        if looks_ahead:
            paths = buffer.follow(paths.rows[:, 0], self.n_step)
        action, reward, terminated = buffer.outcomes(paths)
        goals: Arrays = {}
        if self.hindsight:
            goals, reward, terminated = self.hindsight.relabel(
                buffer, paths, reward, terminated, self.rng
            )
        windows = Windows({}, action, reward, terminated, paths.real)
        read_by_signals = buffer.observations(paths.rows) | goals if self.signal_rewards else {}
        reward = self._learned_rewards(windows._replace(obs=read_by_signals))
        windows = windows._replace(reward=reward)
        rows, steps = paths.rows, None
        if self.n_step > 1:
            returns = n_step_returns(reward, terminated, paths.real, self.gammas, self.n_step)
            windows = windows._replace(reward=returns.reward, terminated=returns.terminated)
            steps = returns.steps
        if looks_ahead:
            windows, steps, (rows, goals) = first_steps(windows, returns.steps, (rows, goals))
        obs = buffer.observations(rows, self._sent_entries) | goals
        return windows._replace(obs=obs), steps, rows

    def _learned_rewards(self, windows: Windows) -> Array:
        """Return the rewards with a last axis: the env's and each signal's, or else their sum."""
        with np.errstate(over="ignore"):
            reward = self.clip_and_scale(windows.reward)[..., None]
        if self.signal_rewards is None:
            return reward
        # The signals keep learning, so their rewards are computed now, and are not stored.
        reward = np.dstack([reward, self.signal_rewards(windows).reshape(*windows.real.shape, -1)])
        return reward.sum(axis=2, keepdims=True) if len(self.gammas) == 1 else reward


def first_steps(windows: Windows, steps: Any, by_observation: Any) -> tuple[Windows, Any, Any]:
    """Keep each window's first step, and let it lead to the observation that its sum reaches.

    `windows` has no observations. The arrays in `by_observation` have a column for each.
    """
    xp = steps.__array_namespace__()
    windows, steps = jax.tree.map(lambda values: values[:, :1], (windows, steps))
    ends = xp.arange(len(steps))[:, None], xp.concat([xp.zeros_like(steps), steps], axis=1)
    return windows, steps, jax.tree.map(lambda values: values[ends], by_observation)
