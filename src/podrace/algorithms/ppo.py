"""The PPO learner: the host object around the compiled update."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from podrace.algorithms import ppo_update
from podrace.algorithms.batching import Batcher, minibatch_rows
from podrace.algorithms.ppo_update import Batch, Knobs, State
from podrace.algorithms.setup import LearnerSetup
from podrace.algorithms.value_scale import SMALLEST_SHARE
from podrace.config.schema import PPOConfig
from podrace.core.errors import NonFiniteError
from podrace.core.learner import Clock, LearnerState
from podrace.core.spaces import Array, Arrays
from podrace.core.steps import take
from podrace.core.transitions import Transitions
from podrace.nets.compiled import Compiled
from podrace.nets.model import Acting
from podrace.nets.networks import from_arrays, to_arrays


class PPO:
    """One update for each full batch. A checkpoint omits the transitions that await the next."""

    Settings = PPOConfig
    METRICS = (*ppo_update.METRICS, "learning_rate", "lag", "max_lag", "updates")

    def __init__(self, setup: LearnerSetup) -> None:
        self._settings: PPOConfig = setup.settings
        self._role, self._spec = setup.blueprint.role, setup.blueprint.spec
        self._rng = setup.streams.generator("minibatches", self._role)
        self._batch_size = self._settings.batch_size or setup.envs * setup.rollout_length
        self._batcher = Batcher(self._batch_size)
        self._value_rows = min(1024, 2 * setup.envs)
        self._updates = self._batches_scaled = 0

        actor, self._moments = setup.blueprint.acting()
        valuing = setup.blueprint.valuing()
        shapes = [
            jax.eval_shape(ppo_update.optimiser(1.0).init, n) for n in (actor, valuing.critic)
        ]
        optimisers = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), tuple(shapes))
        self._state = State(actor, valuing, optimisers)

        self._update = Compiled(partial(ppo_update.update, self._spec))
        self._values = Compiled(partial(ppo_update.values, self._spec))
        self._compile_in_background()

    def learn(self, transitions: Transitions, clock: Clock) -> Mapping[str, float]:
        reports = [self._learn_batch(batch, clock) for batch in self._batcher.add(transitions)]
        if not reports:
            return {}
        means = {name: sum(r[name] for r in reports) / len(reports) for name in reports[0]}
        return means | {"max_lag": max(r["max_lag"] for r in reports), "updates": self._updates}

    def acting_state(self) -> Arrays:
        return Acting(self._state.actor, self._moments).to_arrays()

    def save(self) -> LearnerState:
        training = to_arrays(self._state.optimisers, "optimisers")
        training["updates"] = np.array(self._updates, np.int64)
        weights = self.acting_state() | self._state.valuing.to_arrays()
        return LearnerState(weights | {"batches_scaled": np.array(self._batches_scaled)}, training)

    def restore(self, state: LearnerState) -> None:
        actor, self._moments = Acting(self._state.actor, self._moments).with_arrays(state.weights)
        optimisers = self._state.optimisers
        if state.training:
            optimisers = from_arrays(optimisers, "optimisers", state.training)
            self._updates = int(state.training["updates"])
        self._batches_scaled = int(state.weights.get("batches_scaled", 0))
        self._state = State(actor, self._state.valuing.with_arrays(state.weights), optimisers)

    def _learn_batch(self, transitions: Transitions, clock: Clock) -> dict[str, float]:
        # The normaliser moves first, so the update trains the policy as it will be published.
        moments = self._moments and self._moments.including(self._spec, transitions.obs)
        scaling = moments.scaling() if moments else None
        with np.errstate(over="ignore"):
            reward = transitions.reward.astype(np.float32)
        batch = Batch(
            transitions.obs,
            transitions.action,
            transitions.log_prob,
            reward,
            transitions.terminated,
            transitions.cut,
            self._cut_values(transitions, scaling),
        )
        knobs = self._knobs(clock)
        arguments = self._state, scaling, batch, self._minibatches(self._rng), _pack(knobs)
        state, packed = self._update(None, *arguments)
        metrics = dict(zip(ppo_update.METRICS, np.asarray(packed).tolist(), strict=True))
        if not all(map(math.isfinite, metrics.values())):
            raise NonFiniteError(self._explain_divergence(transitions, clock))
        self._state, self._moments = state, moments
        self._updates += 1
        self._batches_scaled += self._settings.normalize_rewards
        lag = clock.version - transitions.version
        return metrics | {
            "learning_rate": knobs.learning_rate,
            "lag": float(lag.mean()),
            "max_lag": int(lag.max()),
        }

    def _cut_values(self, transitions: Transitions, scaling: Array | None) -> Array:
        """Cuts vary in number, so they are valued in fixed chunks, outside the update's program."""
        rows = np.flatnonzero(transitions.cut)
        needed = np.flatnonzero(~transitions.terminated[rows])
        values = np.zeros(len(transitions), np.float32)
        for start in range(0, len(needed), self._value_rows):
            chunk = needed[start : start + self._value_rows]
            obs = take(transitions.cut_obs, np.resize(chunk, self._value_rows))
            found = self._values(None, self._state.actor, self._state.valuing, scaling, obs)
            values[rows[chunk]] = np.asarray(found)[: len(chunk)]
        return values

    def _minibatches(self, rng: np.random.Generator) -> Array:
        settings = self._settings
        return minibatch_rows(self._batch_size, settings.minibatch_size, settings.epochs, rng)

    def _knobs(self, clock: Clock) -> Knobs:
        settings, now = self._settings, (clock.env_steps, clock.total_env_steps)
        share = max(SMALLEST_SHARE, 1 / (self._batches_scaled + 1))
        return Knobs(
            learning_rate=settings.learning_rate.at(*now),
            critic_learning_rate=(settings.critic_learning_rate or settings.learning_rate).at(*now),
            gamma=settings.gamma,
            gae_lambda=settings.gae_lambda,
            clip_range=settings.clip_range.at(*now),
            entropy_coef=settings.entropy_coef.at(*now),
            value_coef=settings.value_coef,
            max_grad_norm=settings.max_grad_norm or math.inf,
            kl_limit=settings.kl_limit or math.inf,
            return_share=share if settings.normalize_rewards else 0.0,
        )

    def _compile_in_background(self) -> None:
        """Compile while the workers start and the first round is collected."""

        def shaped(*shape: int, dtype: Any = np.float32) -> Any:
            return jax.ShapeDtypeStruct(shape, dtype)

        def observations(rows: int) -> dict[str, Any]:
            one = self._spec.empty(1)
            return {name: shaped(rows, *v.shape[1:], dtype=v.dtype) for name, v in one.items()}

        size, state = self._batch_size, self._state
        scaling = self._moments.scaling() if self._moments else None
        action, number, flag = (
            shaped(size, self._spec.action_dims),
            shaped(size),
            shaped(size, dtype=bool),
        )
        batch = Batch(observations(size), action, action, number, flag, flag, number)
        minibatches = self._minibatches(np.random.default_rng(0))
        self._update.prepare(None, state, scaling, batch, minibatches, shaped(len(Knobs._fields)))
        self._values.prepare(
            None, state.actor, state.valuing, scaling, observations(self._value_rows)
        )

    def _explain_divergence(self, transitions: Transitions, clock: Clock) -> str:
        row = int(np.abs(transitions.reward).argmax())
        return (
            f"The gradient of role {self._role!r} was not finite in update {self._updates + 1}, "
            f"after {clock.env_steps:,} env steps, so that update was discarded. The batch's "
            f"largest reward was {transitions.reward[row]:.3g}, in step "
            f"{transitions.tick[row] + 1} of env {transitions.env[row]}. If that is sound, lower "
            "algorithm.learning_rate."
        )


def _pack(knobs: Knobs) -> Array:
    return np.array(knobs, np.float32)
