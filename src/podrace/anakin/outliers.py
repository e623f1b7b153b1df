"""Screens a round's steps for outliers on the device, as `OutlierFilter` does on the host."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from podrace.algorithms import outliers
from podrace.algorithms.outliers import Backend, Screened, Tolerance, UsualRange
from podrace.core.spaces import Leaf
from podrace.core.transitions import REWARD, Outlier
from podrace.nets.device_mesh import DeviceMesh
from podrace.rollout.jax_rollout import Steps, by_env_then_time


class UsualRanges(NamedTuple):
    observations: UsualRange
    rewards: UsualRange


class ScreenedRewards(NamedTuple):
    clipped: Float[Array, "T E"]
    """As the learner scales them, and with outliers at the edge of the usual range."""
    has_outlier: Array
    """On any device."""


class _Found(NamedTuple):
    """Each device's first outlier."""

    exists: Any
    row: Any
    """Among the device's steps, by env and then time."""
    column: Any
    value: Any
    low: Any
    high: Any


class FoundOutliers(NamedTuple):
    observation: _Found | None
    reward: _Found


class DeviceOutlierFilter:
    def __init__(
        self,
        boxes: Sequence[Leaf],
        scale_rewards: Callable[[Any], Any],
        mesh: DeviceMesh,
        envs: int,
        length: int,
    ) -> None:
        self._leaves = outliers.screened_leaves(boxes)
        self._scale_rewards = scale_rewards
        self._mesh = mesh
        self._envs = envs
        self._length = length

    def begin(self) -> UsualRanges:
        features = sum(leaf.size for leaf in self._leaves)
        return UsualRanges(UsualRange.empty(features), UsualRange.empty(1))

    def screen(
        self, usual: UsualRanges, steps: Steps
    ) -> tuple[UsualRanges, Steps, ScreenedRewards, FoundOutliers]:
        """Return the new ranges, and the steps with their observations clipped."""
        backend = Backend(jnp, self._mesh.gather, self._mesh.sum)
        length, envs = steps.reward.shape

        def by_time_then_env(rows: Array) -> Array:
            return rows.reshape(envs, length, *rows.shape[1:]).swapaxes(0, 1)

        reward, terminated = by_env_then_time(steps.reward), by_env_then_time(steps.terminated)
        tolerance = Tolerance.of_rewards(self._envs)
        rewards = outliers.screen_rewards(
            self._scale_rewards(reward), terminated, usual.rewards, tolerance, backend
        )
        first = self._first(
            reward[:, None], rewards._replace(is_outlier=rewards.is_outlier[:, None])
        )
        usual = usual._replace(rewards=rewards.usual)
        screened_rewards = ScreenedRewards(by_time_then_env(rewards.values), first.exists.any())
        if not self._leaves:
            return usual, steps, screened_rewards, FoundOutliers(None, first)

        obs = {leaf.name: by_env_then_time(steps.obs[leaf.name]) for leaf in self._leaves}
        features = outliers.join_features(self._leaves, obs, length * envs, jnp)
        tolerance = Tolerance.of_observations(self._envs)
        screened = outliers.screen(features, usual.observations, tolerance, backend)
        obs = outliers.split_features(self._leaves, obs, screened.values, jnp)
        clipped = {name: by_time_then_env(values) for name, values in obs.items()}
        return (
            usual._replace(observations=screened.usual),
            steps._replace(obs=steps.obs | clipped),
            screened_rewards,
            FoundOutliers(self._first(features, screened), first),
        )

    def describe(self, found: FoundOutliers, first_tick: int) -> list[Outlier]:
        """Given a round's results on the host, return its first outlier of each kind."""
        described = []
        for candidates in found:
            if candidates is None or not candidates.exists.any():
                continue
            device = int(candidates.exists.argmax())
            first = _Found(*(values[device].item() for values in candidates))
            env, time = divmod(first.row, self._length)
            env += device * self._envs // self._mesh.count
            if candidates is found.reward:
                described.append(Outlier(REWARD, first.value, None, env, first_tick + time + 1))
            else:
                name = outliers.feature_name(self._leaves, first.column)
                usual = first.low, first.high
                described.append(Outlier(name, first.value, usual, env, first_tick + time))
        return described

    def _first(self, values: Array, screened: Screened) -> _Found:
        row = screened.is_outlier.any(axis=1).argmax()
        column = screened.is_outlier[row].argmax()
        own = (
            screened.is_outlier[row, column],
            row,
            column,
            values[row, column],
            screened.usual.low[column],
            screened.usual.high[column],
        )
        return _Found(*(self._mesh.gather(part[None]) for part in own))
