"""A policy-gradient learner's round, on the device."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from podrace.algorithms.base import Knobs, LearnerProgress, equal_parts
from podrace.algorithms.batching import Minibatches
from podrace.algorithms.on_policy import OnPolicyParts
from podrace.algorithms.policy_gradient.programs import state_values
from podrace.algorithms.policy_gradient.targets import Outcomes
from podrace.algorithms.policy_gradient.update import Rows
from podrace.anakin.learner import DeviceLearner, Learned, PlannedRound
from podrace.anakin.outliers import ScreenedRewards
from podrace.core.learner import Clock
from podrace.nets.model import ModelSpec
from podrace.rollout.jax_rollout import Steps, by_env_then_time


class DevicePolicyGradient(DeviceLearner):
    """Runs the learner's own `Update` on each round, as one batch."""

    def __init__(self, parts: OnPolicyParts, model_spec: ModelSpec, round_steps: int) -> None:
        super().__init__(model_spec, parts.update.mesh, round_steps, parts.scale_rewards)
        self._parts = parts
        self._update = parts.update

    def plan(self, before: LearnerProgress, clock: Clock) -> PlannedRound:
        after, knobs = self._count_round(before)
        knobs |= self._parts.knobs(before, clock)
        after = after._replace(updates=before.updates + 1)
        if knobs["return_share"] > 0:
            after = after._replace(batches_scaled=before.batches_scaled + 1)
        return PlannedRound(knobs, (0, 0), after)

    def learn(
        self,
        learned: Learned,
        memory: None,
        steps: Steps,
        rewards: ScreenedRewards,
        key: Array,
        knobs: Knobs,
        step_range: Array,
    ) -> tuple[Learned, None, Array]:
        learned = self._with_observations(learned, steps, knobs)
        rows, outcomes = self._batch(learned, steps)
        knobs = {**knobs, "return_share": jnp.where(rewards.has_outlier, 0, knobs["return_share"])}
        by_block = shuffle(self._update.minibatches, self._parts.epochs, key).T
        indices = self.mesh.local_share(by_block).T
        state, metrics = self._update(
            learned.state, learned.scaling(), rows, outcomes, indices, knobs
        )
        stacked = jnp.stack([metrics[name] for name in self._parts.metric_names])
        return learned._replace(state=state), None, stacked

    def report(
        self, planned: PlannedRound, results: Any, largest_reward: float
    ) -> dict[str, float]:
        metrics = dict(zip(self._parts.metric_names, results.tolist(), strict=True))
        counted = {
            "learning_rate": planned.knobs["learning_rate"],
            "updates": planned.after.updates,
        }
        return metrics | counted | self._parts.noise_scale.report()

    def measurement(self) -> Callable[[Learned, Steps, Knobs], Array] | None:
        def gradient_norms(learned: Learned, steps: Steps, knobs: Knobs) -> Array:
            learned = self._with_observations(learned, steps, knobs)
            rows, outcomes = self._batch(learned, steps)
            return self._parts.noise_scale.norms(
                learned.state, learned.scaling(), rows, outcomes, knobs
            )

        return gradient_norms if self._parts.noise_scale.can_measure else None

    def add_measurement(self, result: Any) -> None:
        self._parts.noise_scale.add(result)

    def _batch(self, learned: Learned, steps: Steps) -> tuple[Rows, Outcomes]:
        """Put the steps in the order of `Transitions`. Every device gets all the outcomes."""
        cut = steps.done.at[-1].set(True)
        by_time = Outcomes(
            reward=self._parts.scale_rewards(steps.reward),
            terminated=steps.terminated,
            cut=cut,
            cut_value=self._next_values(learned, steps),
            trace_end=cut,
        )
        outcomes = jax.tree.map(lambda x: self.mesh.gather(by_env_then_time(x)), by_time)
        rows = Rows(steps.obs, steps.action, steps.log_prob)
        return jax.tree.map(lambda x: self._padded(by_env_then_time(x)), rows), outcomes

    def _next_values(self, learned: Learned, steps: Steps) -> Array:
        """Value every next observation. The number of time limits is not known in advance."""
        state, scaling = learned.state, learned.scaling()

        def values(obs: dict[str, Array]) -> Array:
            return state_values(self.model_spec.reader, state.actor, state.critic, scaling, obs)

        length, envs = steps.reward.shape
        passes = equal_parts(length * envs, most=length * envs // self._update.rows_per_pass)
        parts = jax.tree.map(
            lambda x: x.reshape(passes, length * envs // passes, *x.shape[2:]), steps.next_obs
        )
        return jax.lax.map(values, parts).reshape(length, envs)

    def _padded(self, own_rows: Array) -> Array:
        minibatches = self._update.minibatches
        if minibatches.padded_size == minibatches.size:
            return own_rows
        repeat_last = np.arange(minibatches.padded_size).clip(max=minibatches.size - 1)
        return self.mesh.gather(own_rows)[self.mesh.local_share(jnp.asarray(repeat_last))]


def shuffle(minibatches: Minibatches, epochs: int, key: Array) -> Int[Array, "steps blocks"]:
    """Do what `Minibatches.shuffle` does, without the sort that a general permutation needs.

    In each epoch, each block deals out its windows from a random start, at a random stride that has
    no factor in common with their number. So every minibatch is as random as with a full shuffle.
    """
    count = minibatches.per_epoch
    candidates = range(1, max(2, min(count, 2**30 // count)))
    strides = jnp.array([stride for stride in candidates if math.gcd(stride, count) == 1])
    used = math.ceil(minibatches.size / (minibatches.window * count))
    drawn = jax.random.randint(key, (epochs, 1, used), 0, count * len(strides))
    drawn = jnp.pad(drawn, [(0, 0), (0, 0), (0, minibatches.blocks - used)])
    stride, start = jnp.divmod(drawn, count)
    indices = (start + strides[stride] * jnp.arange(count)[None, :, None]) % count
    return indices.reshape(epochs * count, minibatches.blocks)
