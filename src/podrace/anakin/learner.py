"""The base of a learner whose rounds run on the device, and the observation normaliser there."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.algorithms.base import Knobs, LearnerProgress, TrainState
from podrace.anakin.outliers import ScreenedRewards
from podrace.core.learner import Clock
from podrace.core.running_moments import floored
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.model import ModelSpec
from podrace.rollout.jax_rollout import Steps


class Learned(NamedTuple):
    """The arrays of a `LearnerProgress`. Every device holds them all."""

    state: TrainState
    moments: Float[Array, "2 F"] | Any
    """The observations' mean and variance, or None if they are not normalised."""
    least_variance: Any
    returns: Float[Array, " 3"] | Any
    """The mean, the variance and the largest of a replay learner's returns, or None."""

    @classmethod
    def of(cls, progress: LearnerProgress) -> "Learned":
        moments, returns = progress.moments, progress.returns
        return cls(
            state=progress.state,
            moments=moments and np.array([moments.mean, moments.variance], np.float32),
            least_variance=moments and np.float32(moments.least_variance),
            returns=returns
            and np.array([returns.mean, returns.variance, returns.largest], np.float32),
        )

    def put_into(self, counters: LearnerProgress) -> LearnerProgress:
        """Undo `of`, for arrays that are on the host."""
        progress = counters._replace(state=self.state)
        if counters.moments:
            mean, variance = self.moments.astype(float)
            moments = counters.moments._replace(mean=mean, variance=variance)
            progress = progress._replace(moments=moments)
        if counters.returns:
            returns = type(counters.returns)(counters.returns.count, *self.returns.tolist())
            progress = progress._replace(returns=returns)
        return progress

    def scaling(self) -> Float[Array, "2 F"] | None:
        """Return what `RunningMoments.scaling` does."""
        if self.moments is None:
            return None
        mean, variance = self.moments
        return jnp.stack([mean, jax.lax.rsqrt(floored(mean, variance, self.least_variance, jnp))])


class PlannedRound(NamedTuple):
    """All about a round that the host knows before it runs."""

    knobs: dict[str, float]
    step_range: tuple[int, int]
    """The numbers of a replay learner's first gradient step, and of the one after its last."""
    after: LearnerProgress
    """Only its counters are right. Its arrays are those that the run began with."""


class DeviceLearner(ABC):
    """Does a built-in learner's `learn` in three parts, of which only the second is on the device.

    Schedules and counters do not depend on what happens in a round, so the host can plan ahead.
    """

    def __init__(
        self,
        model_spec: ModelSpec,
        mesh: DeviceMesh,
        round_steps: int,
        scale_rewards: Callable[[Any], Any],
    ) -> None:
        self.scale_rewards = scale_rewards
        self.model_spec = model_spec
        self.mesh = mesh
        self._round_steps = round_steps

    @abstractmethod
    def plan(self, before: LearnerProgress, clock: Clock) -> PlannedRound:
        """Plan the round that follows `before`. It is called once for each round, in order."""

    def empty_memory(self, envs: int) -> Any:
        """Return what a device keeps for its envs between rounds, with a row or more for each."""
        return None

    @abstractmethod
    def learn(
        self,
        learned: Learned,
        memory: Any,
        steps: Steps,
        rewards: ScreenedRewards,
        key: Array,
        knobs: Knobs,
        step_range: Array,
    ) -> tuple[Learned, Any, Any]:
        """Learn from this device's steps. Return `learned`, `memory`, and what `report` needs."""

    @abstractmethod
    def report(
        self, planned: PlannedRound, results: Any, largest_reward: float
    ) -> dict[str, float]:
        """Return a round's metrics. If one is not finite, the round is discarded."""

    def measurement(self) -> Callable[[Learned, Steps, Knobs], Array] | None:
        """Return a pure function that is to be run now and then, for `add_measurement`."""
        return None

    def add_measurement(self, result: Any) -> None:  # noqa: B027
        """Take that function's result."""

    def _count_round(self, before: LearnerProgress) -> tuple[LearnerProgress, dict[str, float]]:
        """Count a round's transitions, and return the knob that `_with_observations` needs."""
        after = before._replace(transitions=before.transitions + self._round_steps)
        if not before.moments:
            return after, {}
        seen = np.asarray(before.moments.seen + self._round_steps)
        knobs = {"observations_share": self._round_steps / int(seen)}
        return after._replace(moments=before.moments._replace(seen=seen)), knobs

    def _with_observations(self, learned: Learned, steps: Steps, knobs: Knobs) -> Learned:
        """Merge a round's observations into the normaliser."""
        boxes = self.model_spec.reader.boxes
        if learned.moments is None or not boxes:
            return learned
        rows = steps.reward.size
        columns = [steps.obs[leaf.name].reshape(rows, -1).astype(jnp.float32) for leaf in boxes]
        moments = self._merge(learned.moments, jnp.hstack(columns), knobs["observations_share"])
        return learned._replace(moments=moments)

    def _merge(self, moments: Array, values: Array, share: Array) -> Array:
        """Move a mean and a variance `share` of the way to those of all the devices' rows."""
        mean, variance = moments
        count = len(values) * self.mesh.count
        new_mean = self.mesh.sum(values.sum(axis=0)) / count
        new_variance = self.mesh.sum(((values - new_mean[None]) ** 2).sum(axis=0)) / count
        delta = new_mean - mean
        variance = (1 - share) * (variance + share * delta**2) + share * new_variance
        return jnp.stack([mean + share * delta, variance])
