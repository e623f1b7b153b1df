"""The base class of PPO, IMPALA, A2C and plain policy gradient."""

import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from podrace.algorithms.base import (
    BaseLearner,
    Knobs,
    LearnerProgress,
    LearnerSetup,
    TrainState,
    learner_at,
    pack_knobs,
)
from podrace.algorithms.batching import Batcher, Minibatches, trace_ends
from podrace.algorithms.policy_gradient.critic_heads import MIN_BATCH_SHARE, RewardHeads
from podrace.algorithms.policy_gradient.loss import Loss
from podrace.algorithms.policy_gradient.native import NativePrograms
from podrace.algorithms.policy_gradient.noise_scale import NoiseScaleEstimator
from podrace.algorithms.policy_gradient.objective import Estimate, Objective, Trace
from podrace.algorithms.policy_gradient.programs import Programs, rows_per_pass
from podrace.algorithms.policy_gradient.targets import Outcomes
from podrace.algorithms.policy_gradient.update import Rows, Update, clipped_adam
from podrace.config.signals import SIGNALS
from podrace.core.learner import Clock, LearnerState
from podrace.core.spaces import CACHED, Array
from podrace.core.spans import span
from podrace.core.transitions import Transitions
from podrace.nets.model import CRITIC
from podrace.nets.named_arrays import from_arrays, to_arrays
from podrace.nets.optimisers import initial_adam_state
from podrace.rewards import auxiliary

_ROUNDS_BEFORE_SHRINKING = 8
_MIN_SHRUNK_BATCH = 64
_MAX_VALUE_ROWS = 1024
_OPTIONAL_LIMITS = "max_grad_norm", "kl_limit"


class OnPolicy(BaseLearner, ABC):
    """A policy-gradient learner that runs one compiled update on each full batch.

    A subclass supplies `estimate`, and may replace `surrogate`. A checkpoint leaves out the
    transitions that are waiting for the next batch.
    """

    HAS_CRITIC: ClassVar[bool] = True
    STEP_METRICS: ClassVar[tuple[str, ...]] = (
        "policy_loss",
        "policy_loss_size",
        "value_loss",
        "entropy",
        "kl",
        "grad_norm",
    )
    """The metrics that are averaged over an update's gradient steps."""

    @abstractmethod
    def estimate(self, trace: Trace, knobs: Knobs) -> Estimate:
        """Return the advantages and the critic's targets for a whole batch. JAX traces this."""

    def surrogate(
        self, log_prob: jax.Array, log_ratio: jax.Array, advantage: jax.Array, knobs: Knobs
    ) -> dict[str, jax.Array]:
        """Return each row's `policy_loss`, and any other metric. JAX traces this.

        `log_ratio` is `log_prob` minus its value before the update. Columns are averaged.
        """
        return {"policy_loss": -log_prob * advantage}

    @classmethod
    def metric_names(cls) -> tuple[str, ...]:
        """Return the names of all the metrics that `learn` may report."""
        names = [*cls.STEP_METRICS, *cls._batch_metrics()]
        names += ["magnet_kl", "learning_rate", "lag", "max_lag", "updates", "noise_scale"]
        if cls.HAS_CRITIC:
            names += [*auxiliary.METRICS, *(f"{signal}_baseline" for signal in SIGNALS)]
        return tuple(names)

    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__(setup)
        self._rounds = 0
        self._noise_scale = NoiseScaleEstimator(setup.noise_scale_every, setup.envs)
        rows_per_agent = 1 if self._model_spec.reader.images else 2
        self._value_rows = min(_MAX_VALUE_ROWS, setup.envs * setup.agents * rows_per_agent)
        self._heads = RewardHeads(
            signals=self._auxiliary.signal_names,
            endless=self._auxiliary.endless,
            uses_env_reward=self._traits.reward_scale > 0,
        )
        self._set_state(self._initial_state())
        batch_size = self.settings.batch_size or self._round_transitions
        self._auxiliary.prepare_cloning(self.settings)
        self._batcher = Batcher(0)
        self._set_batch_size(batch_size)

    @property
    def batch_size(self) -> int:
        """The transitions that this host brings to each update."""
        return self._batcher.size

    def learn(self, transitions: Transitions, clock: Clock) -> Mapping[str, float]:
        """Update on each batch that these transitions complete, and return the mean metrics."""
        self._rounds += 1
        self._shrink_batch_if_starved(len(transitions))
        reports = [self._learn_batch(batch, clock) for batch in self._batcher.add(transitions)]
        if not reports:
            return {}
        if isinstance(self._programs, Programs):
            # JAX releases the observations that it borrowed only at its next call.
            self._mesh.replicate(np.zeros(1))
        metrics = {
            name: sum(report[name] for report in reports) / len(reports) for name in reports[0]
        }
        metrics["max_lag"] = max(report["max_lag"] for report in reports)
        metrics["updates"] = self._updates
        return metrics | self._noise_scale.report() | self._auxiliary.report_returns()

    def save(self) -> LearnerState:
        state = self._state
        weights = self.acting_state()
        training = to_arrays(state.optimisers, "optimisers") | to_arrays(state.target, "magnet")
        if state.critic:
            weights |= self._heads.env_critic(state.critic).to_arrays()
            weights["batches_scaled"] = np.array(self._batches_scaled, np.int64)
            training |= self._heads.save_signal_heads(state.critic)
        if not self.settings.batch_size and self.batch_size < self._round_transitions:
            training["small_batch"] = np.array(self.batch_size, np.int64)
        return LearnerState(weights, training | self._save_shared())

    def restore(self, state: LearnerState) -> None:
        weights, training = state
        _, critic, magnet, optimisers = self._state
        actor = self._restore_actor(weights)
        saved_critic = {name for name in weights if name.startswith(f"{CRITIC}.")}
        # A new run keeps its new critic if the weights have none, or one of another kind.
        if critic and (training or saved_critic == critic.to_arrays().keys()):
            initial = self._model_spec.valuing
            critic = self._heads.add_signal_heads(initial.with_arrays(weights), initial, training)
            self._batches_scaled = int(weights["batches_scaled"])
        if training:
            optimisers = from_arrays(optimisers, "optimisers", training)
            self._restore_shared(training)
        if magnet is not None:
            magnet_is_saved = any(name.startswith("magnet.") for name in training)
            magnet = from_arrays(magnet, "magnet", training) if magnet_is_saved else actor
        self._set_state(TrainState(actor, critic, target=magnet, optimisers=optimisers))
        if "small_batch" in training and not self.settings.batch_size:
            self._set_batch_size(int(training["small_batch"]))

    def rewards(self, transitions: Transitions) -> Array:
        """Return the rewards that `estimate` will see: the env's, clipped and scaled."""
        return self._scale_rewards(transitions.reward)

    def _initial_state(self) -> TrainState:
        actor = self._model_spec.acting.actor
        adam = clipped_adam(max_grad_norm=1.0, epsilon=1.0)  # Its state depends on neither.
        optimisers = [initial_adam_state(actor, adam)]
        critic = None
        if self.HAS_CRITIC:
            initial = self._model_spec.valuing
            critic = self._heads.add_signal_heads(initial, initial, training={})
            optimisers.append(initial_adam_state(critic.critic, adam))
        magnet = None if self.settings.magnet_coef is None else actor
        return TrainState(actor, critic, target=magnet, optimisers=tuple(optimisers))

    def _shrink_batch_if_starved(self, new_transitions: int) -> None:
        """Give a smaller batch to a role that decides too rarely to fill the default one."""
        if self._updates or self.settings.batch_size or self._rounds < _ROUNDS_BEFORE_SHRINKING:
            return
        collected = len(self._batcher) + new_transitions
        if _MIN_SHRUNK_BATCH <= collected < self.batch_size:
            self._set_batch_size(collected)

    def _set_batch_size(self, size: int) -> None:
        """Start compiling for batches of `size` transitions, counted over all hosts."""
        network = self._model_spec.network
        epochs = self._traits.epochs
        self._batcher.size = size // self._mesh.hosts
        self._minibatches = Minibatches.plan(
            size,
            minibatch_size=self._traits.minibatch_size or size,
            window=network.sequence_length if network.memory else 1,
            devices=self._mesh.count,
        )
        if self._on_device:
            return
        update = self._make_update()
        knob_names = tuple(self._knobs((0, 1)))
        self._programs: Programs | NativePrograms
        if kernels := self._ppo_kernels():
            self._programs = NativePrograms(
                kernels, update, self._model_spec, knob_names, self._kernel_threads
            )
            self._noise_scale.attach(update, knob_names, self._programs.split_gradient_norms)
        else:
            metric_names = *update.step_metrics, *self._batch_metrics(), *self._signal_metrics()
            self._programs = Programs(
                update,
                knob_names=knob_names,
                metric_names=metric_names,
                value_rows=self._value_rows,
                description=self._describe_update(self._minibatches, update.rows_per_pass),
            )
            self._programs.prepare(self._model_spec, self._state, epochs)
            self._noise_scale.attach(update, knob_names)
        self._auxiliary.prepare_batches(size, self._minibatches.per_epoch)

    def _make_update(self) -> Update:
        step_metrics = tuple(self.STEP_METRICS)
        if self._state.target is not None:
            step_metrics += ("magnet_kl",)
        preprocessor = self._model_spec.reader
        loss = Loss(
            objective=Objective(self.estimate, self.surrogate),
            heads=self._heads,
            window=self._minibatches.window,
            per_dimension=self._traits.per_dimension,
            clip_baseline=self._traits.clip_baseline,
            held_noise_share=self._traits.held_share(self._model_spec.spec.continuous),
        )
        return Update(
            loss=loss,
            preprocessor=preprocessor,
            minibatches=self._minibatches,
            mesh=self._mesh,
            rows_per_pass=rows_per_pass(preprocessor, self._minibatches, self._mesh.on_cpu),
            step_metrics=step_metrics,
        )

    def _ppo_kernels(self) -> ctypes.CDLL | None:
        """The kernels have PPO's own loss, for one reward and one agent's critic."""
        squashes = self._model_spec.network.squash and self._model_spec.spec.continuous
        has_more_terms = self._heads.signals or self._state.target is not None
        if self.settings.name != "ppo" or squashes or has_more_terms:
            return None
        return self._kernels("ppo")

    def _learn_batch(self, transitions: Transitions, clock: Clock) -> dict[str, float]:
        if self._traits.horizon:
            transitions = transitions.mended()
        transitions = self._outliers.clip_observations(transitions)
        # The normaliser moves first, so the update trains the policy as it will be published.
        moments = self._moments and self._mesh.update_moments(
            self._moments, self._model_spec.reader, transitions.obs
        )
        scaling = moments.scaling() if moments else None
        rows = self._send_rows(transitions)
        signals = self._auxiliary.learn_batch(transitions)
        outcomes = self._outcomes(transitions, signals.rewards, scaling)
        indices = self._minibatches.shuffle(self._traits.epochs, self._rng)
        progress = self._schedule_progress(self._transitions + self.batch_size, clock)
        knobs = self._knobs(progress)
        if self._has_outlying_reward(transitions):
            knobs["return_share"] = 0.0
        packed = pack_knobs(knobs)

        self._noise_scale.measure_if_due(
            self._updates, self._state, scaling, rows, outcomes, packed
        )
        state, metrics = self._programs.update(
            self._state, scaling, rows, outcomes, indices, packed
        )
        cloned = self._auxiliary.clone(state.actor, scaling, progress)
        metrics |= signals.metrics | cloned.metrics
        self._check_finite(metrics, transitions, clock)

        self._state = state._replace(actor=cloned.actor)
        self._moments = moments
        self._auxiliary.commit(signals, cloned)
        self._auxiliary.track_returns(transitions, signals.rewards)
        self._updates += 1
        self._transitions += self._minibatches.size
        if knobs["return_share"] > 0:
            self._batches_scaled += 1
        lag = clock.version - transitions.version
        return metrics | {
            "learning_rate": knobs["learning_rate"],
            "lag": float(lag.mean()),
            "max_lag": int(lag.max()),
        }

    def _has_outlying_reward(self, transitions: Transitions) -> bool:
        """Whether any host's share of the batch has one."""
        screened = self._outliers.screen_rewards(transitions, self.rewards(transitions))
        by_host, _ = self._mesh.gather_from_hosts(np.array([screened.is_outlier is not None]))
        return bool(by_host.any())

    def _send_rows(self, transitions: Transitions) -> Rows:
        if isinstance(self._programs, NativePrograms):
            return Rows(transitions.obs, transitions.action, transitions.log_prob)
        with span("transfer"):
            mesh, size = self._mesh, self._minibatches.padded_size
            obs = dict(transitions.obs)
            cached = {}
            if self._observation_cache is not None:
                cached = self._observation_cache.take(obs.pop(CACHED), size, mesh.by_rows)
            uploads = {name: values for name, values in obs.items() if name not in cached}
            rows = Rows(uploads, transitions.action, transitions.log_prob)
            rows = jax.tree.map(partial(mesh.put_rows, padded_size=size), rows)
            return jax.block_until_ready(rows._replace(obs=rows.obs | cached))

    def _outcomes(
        self, transitions: Transitions, signal_rewards: Array | None, scaling: Array | None
    ) -> Outcomes:
        with np.errstate(over="ignore"):
            reward = self.rewards(transitions).astype(np.float32)
        if signal_rewards is not None:
            reward = np.column_stack([reward, signal_rewards])
        return Outcomes(
            reward=reward,
            terminated=transitions.terminated,
            cut=transitions.cut,
            cut_value=self._cut_values(transitions, scaling),
            trace_end=trace_ends(transitions.cut, self._traits.horizon),
        )

    def _cut_values(self, transitions: Transitions, scaling: Array | None) -> Array:
        """Return the value to bootstrap from at each cut, and 0 in every other row."""
        values = np.zeros((len(transitions), *self._heads.reward_shape), np.float32)
        cut_rows = np.flatnonzero(transitions.cut)
        needed = np.flatnonzero(~transitions.terminated[cut_rows] | any(self._heads.endless))
        if self._state.critic and len(needed):
            obs = {name: rows for name, rows in transitions.cut_obs.items() if name != CACHED}
            values[cut_rows[needed]] = self._programs.values(self._state, scaling, obs, needed)
        return values

    def _knobs(self, progress: tuple[int, int]) -> dict[str, float]:
        knobs = super()._knobs(progress)
        for name in _OPTIONAL_LIMITS:
            if name in type(self.settings).model_fields:
                limit = getattr(self.settings, name)
                knobs.setdefault(name, math.inf if limit is None else limit)
        if self._auxiliary.only_clones:
            knobs["learning_rate"] = 0.0
        knobs["return_share"] = 0.0
        if self.HAS_CRITIC and self.settings.normalize_rewards:
            knobs["return_share"] = max(MIN_BATCH_SHARE, 1 / (self._batches_scaled + 1))
        return knobs

    def _signal_metrics(self) -> list[str]:
        estimates = [name for name in self._batch_metrics() if name in ("value", "baseline")]
        return [f"{signal}_{name}" for signal in self._heads.signals for name in estimates]

    @classmethod
    def _batch_metrics(cls) -> list[str]:
        """Return the names of the metrics that are measured once for each batch."""
        names = ["explained_variance", "value"] if cls.HAS_CRITIC else []
        if "baseline_loss" in cls.STEP_METRICS:
            names.append("baseline")
        return [*names, "gradient_steps", "behaviour_kl"]


class OnPolicyParts(NamedTuple):
    """What a program needs in order to do the work of `OnPolicy.learn` itself."""

    update: Update
    epochs: int
    metric_names: tuple[str, ...]
    scale_rewards: Callable[[Any], Any]
    knobs: Callable[[LearnerProgress, Clock], dict[str, float]]
    """Gives the knobs of the update that follows some progress."""
    noise_scale: NoiseScaleEstimator


def on_policy_parts(learner: OnPolicy) -> OnPolicyParts:
    def knobs(progress: LearnerProgress, clock: Clock) -> dict[str, float]:
        schedule = learner._schedule_progress(progress.transitions + learner.batch_size, clock)
        return learner_at(learner, progress)._knobs(schedule)

    update = learner._make_update()
    learner._noise_scale.attach(update, tuple(learner._knobs((0, 1))))
    return OnPolicyParts(
        update=update,
        epochs=learner._traits.epochs,
        metric_names=(*update.step_metrics, *learner._batch_metrics()),
        scale_rewards=learner._scale_rewards,
        knobs=knobs,
        noise_scale=learner._noise_scale,
    )
