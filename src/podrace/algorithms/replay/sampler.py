"""Draws minibatches from the replay buffer, and gives them their goals, rewards and returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from podrace.algorithms.replay.buffer import Paths, ReplayBuffer, Windows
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
        windows, steps = self._draw_windows(count * self.windows_per_step)
        reward = windows.reward if return_scale is None else windows.reward / return_scale
        windows = windows._replace(reward=reward.astype(np.float32))
        shape = windows.real.shape
        real = windows.real.reshape(count, -1)
        share: Any = (real / real.sum(1, np.float32, keepdims=True)).reshape(shape)
        noise_shape = (*shape, 2, self.model_spec.spec.continuous)
        noise: Any = self.rng.standard_normal(noise_shape, np.float32)

        def by_step(rows: Array) -> Array:
            split = rows.reshape(count, self.windows_per_step, *rows.shape[1:])
            if count == self.steps_per_call:
                return split
            padded = np.zeros((self.steps_per_call, *split.shape[1:]), split.dtype)
            padded[:count] = split
            return padded

        return jax.tree.map(by_step, Minibatch(windows, share, noise, steps))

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
        )

    def _draw_windows(self, count: int) -> tuple[Windows, Array | None]:
        """Return windows whose rewards are n-step sums, and the number of steps in each sum."""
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
        obs = {}
        if self.signal_rewards or not looks_ahead:
            obs = buffer.observations(paths.rows) | goals
        windows = Windows(obs, action, reward, terminated, paths.real)
        windows = windows._replace(reward=self._learned_rewards(windows))
        if self.n_step == 1:
            return windows, None

        returns = n_step_returns(windows.reward, terminated, paths.real, self.gammas, self.n_step)
        windows = windows._replace(reward=returns.reward, terminated=returns.terminated)
        if not looks_ahead:
            return windows, returns.steps
        return self._first_steps(windows, paths, goals, returns.steps[:, 0]), returns.steps[:, :1]

    def _learned_rewards(self, windows: Windows) -> Array:
        """Return the rewards with a last axis: the env's and each signal's, or else their sum."""
        with np.errstate(over="ignore"):
            reward = self.clip_and_scale(windows.reward)[..., None]
        if self.signal_rewards is None:
            return reward
        # The signals keep learning, so their rewards are computed now, and are not stored.
        reward = np.dstack([reward, self.signal_rewards(windows).reshape(*windows.real.shape, -1)])
        return reward.sum(axis=2, keepdims=True) if len(self.gammas) == 1 else reward

    def _first_steps(self, windows: Windows, paths: Paths, goals: Arrays, steps: Array) -> Windows:
        """Keep each window's first step, and let it lead to the observation `steps` later."""
        rows = np.column_stack([paths.rows[:, 0], paths.rows[np.arange(len(steps)), steps]])
        obs = self.buffer.observations(rows)
        for name, values in goals.items():
            obs[name][:, 0] = values[:, 0]
            obs[name][:, 1] = values[np.arange(len(steps)), steps]
        return Windows(
            obs=obs,
            action=windows.action[:, :1],
            reward=windows.reward[:, :1],
            terminated=windows.terminated[:, :1],
            real=windows.real[:, :1],
        )
