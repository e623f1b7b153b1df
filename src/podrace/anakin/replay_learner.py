"""A replay learner's round, on the device."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.algorithms.base import Knobs, LearnerProgress
from podrace.algorithms.off_policy import OffPolicyParts
from podrace.algorithms.replay.n_step import n_step_returns
from podrace.algorithms.replay.sampler import first_steps
from podrace.algorithms.replay.update import STEP_PERIOD, Minibatch, StepsReport
from podrace.algorithms.return_scale import bounded_discount, scale_of
from podrace.anakin.learner import DeviceLearner, Learned, PlannedRound
from podrace.anakin.outliers import ScreenedRewards
from podrace.anakin.replay_buffer import DeviceReplay
from podrace.config.algorithms import OffPolicyConfig, traits_of
from podrace.core.learner import Clock
from podrace.core.spaces import MASK
from podrace.nets.model import ModelSpec
from podrace.rollout.jax_rollout import Steps


class _Memory(NamedTuple):
    replay: DeviceReplay
    running_returns: Float[Array, " E"]


class _Results(NamedTuple):
    steps: StepsReport
    return_scale: Any
    replay_size: Any


class DeviceReplayLearner(DeviceLearner):
    """Runs the learner's own `ReplayUpdate`. Each device replays the steps of its own envs."""

    def __init__(
        self,
        parts: OffPolicyParts,
        model_spec: ModelSpec,
        settings: OffPolicyConfig,
        envs: int,
        length: int,
    ) -> None:
        super().__init__(model_spec, parts.update.mesh, envs * length, parts.scale_rewards)
        self._parts = parts
        self._gamma = settings.gamma
        self._n_step = traits_of(settings).n_step
        self._ring_rows = settings.replay_size // envs
        self._received = 0

    def plan(self, before: LearnerProgress, clock: Clock) -> PlannedRound:
        parts = self._parts
        after, knobs = self._count_round(before)
        knobs |= parts.knobs(before, clock)
        if before.returns:
            count = before.returns.count + self._round_steps
            knobs["returns_share"] = self._round_steps / count
            after = after._replace(returns=replace(before.returns, count=count))

        self._received += self._round_steps
        owed, due = parts.earn_steps(before.steps_owed, self._round_steps, self._received)
        first = before.updates % STEP_PERIOD
        steps = min(int(due[0]), parts.update.room(first, parts.steps_per_round))
        left_over = np.array([min(owed[0] - steps, parts.steps_per_round), 0.0])
        after = after._replace(updates=before.updates + steps, steps_owed=left_over)
        return PlannedRound(knobs, (first, first + steps), after)

    def empty_memory(self, envs: int) -> _Memory:
        like, action_dims = self.model_spec.empty(1), self.model_spec.spec.action_dims
        return _Memory(
            DeviceReplay.empty(like, action_dims, envs, self._ring_rows), jnp.zeros(envs)
        )

    def learn(
        self,
        learned: Learned,
        memory: _Memory,
        steps: Steps,
        rewards: ScreenedRewards,
        key: Array,
        knobs: Knobs,
        step_range: Array,
    ) -> tuple[Learned, _Memory, _Results]:
        learned = self._with_observations(learned, steps, knobs)
        replay = memory.replay.add(self._with_legal_last_actions(steps))
        running, scale = memory.running_returns, None
        if learned.returns is not None:
            paid = steps._replace(reward=rewards.clipped)
            running, returns = self._track_returns(learned.returns, running, paid, knobs)
            learned = learned._replace(returns=returns)
            scale = scale_of(variance=returns[1], largest=returns[2], xp=jnp)
        minibatches = self._draw(replay, self.mesh.own_key(key), scale)
        state, report = self._parts.update(
            learned.state, learned.scaling(), replay.obs, minibatches, step_range, knobs
        )
        results = _Results(report, scale, self.mesh.sum(replay.filled.sum()))
        return learned._replace(state=state), _Memory(replay, running), results

    def report(
        self, planned: PlannedRound, results: _Results, largest_reward: float
    ) -> dict[str, float]:
        if self._parts.overflows(largest_reward):
            return {"value_loss": math.inf}
        first, end = planned.step_range
        if first == end:
            return {}
        scale = None if results.return_scale is None else float(results.return_scale)
        metrics = self._parts.report([results.steps], end - first, scale)
        if scale is not None:
            metrics["return_scale"] = scale
        return metrics | {
            "learning_rate": planned.knobs["learning_rate"],
            "replay_size": int(results.replay_size),
            "gradient_steps": end - first,
            "updates": planned.after.updates,
        }

    def _with_legal_last_actions(self, steps: Steps) -> Steps:
        """Allow every choice of a dimension in which an episode's last observation allows none."""
        spec = self.model_spec.spec
        if not spec.masked:
            return steps
        masks = jnp.split(steps.next_obs[MASK], np.cumsum(spec.choices)[:-1], axis=2)
        mask = jnp.dstack([mask | ~mask.any(axis=2, keepdims=True) for mask in masks])
        return steps._replace(next_obs=steps.next_obs | {MASK: mask})

    def _track_returns(
        self, returns: Array, running: Array, steps: Steps, knobs: Knobs
    ) -> tuple[Array, Array]:
        """Do what `ReturnScale.including` does."""

        def add_step(running: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            reward, terminated = step
            total = bounded_discount(self._gamma) * running + reward
            return jnp.where(terminated, 0.0, total), total

        running, sums = jax.lax.scan(add_step, running, (steps.reward, steps.terminated))
        moments = self._merge(returns[:2], sums.ravel(), knobs["returns_share"])
        largest = self.mesh.gather(jnp.abs(sums).max()[None]).max()
        return running, jnp.append(moments, jnp.maximum(returns[2], largest))

    def _draw(self, replay: DeviceReplay, key: Array, scale: Array | None) -> Minibatch:
        """Do what `Sampler.draw` does, for all of a round's gradient steps."""
        parts = self._parts
        path_key, noise_key = jax.random.split(key)
        shape = parts.steps_per_round, parts.windows_per_step // self.mesh.count
        looks_ahead = parts.window_length == 1 and self._n_step > 1
        length = self._n_step if looks_ahead else parts.window_length
        paths = replay.draw_paths(path_key, math.prod(shape), length)
        windows, rows, steps = replay.windows(paths), paths.rows, None
        reward = parts.scale_rewards(windows.reward)[..., None]
        windows = windows._replace(reward=reward if scale is None else reward / scale)
        if self._n_step > 1:
            gammas = np.array([self._gamma], np.float32)
            sums = n_step_returns(
                windows.reward, windows.terminated, paths.real, gammas, self._n_step
            )
            windows = windows._replace(reward=sums.reward, terminated=sums.terminated)
            steps = sums.steps
        if looks_ahead:
            windows, steps, rows = first_steps(windows, steps, rows)

        noise_shape = *windows.real.shape, 2, self.model_spec.spec.continuous
        noise = jax.random.normal(noise_key, noise_shape)
        flat = Minibatch(windows, windows.real, noise, steps, rows)
        minibatches = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), flat)
        real = minibatches.windows.real
        counts = self.mesh.sum(real.sum(axis=(1, 2), keepdims=True))
        return minibatches._replace(share=real / jnp.maximum(counts, 1))
