"""The host object that PPO, IMPALA, A2C and plain policy gradient share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import jax
import numpy as np

from podrace.algorithms import update
from podrace.algorithms.batching import Batcher, Minibatches, pauses
from podrace.algorithms.common import divergence, progress
from podrace.algorithms.effort import quick_is_better
from podrace.algorithms.noise_scale import NoiseGauge
from podrace.algorithms.objective import Estimate, Knobs, Trace
from podrace.algorithms.programs import Programs, pass_rows
from podrace.algorithms.setup import LearnerSetup
from podrace.algorithms.update import Outcomes, Rows, State
from podrace.algorithms.value_scale import SMALLEST_SHARE
from podrace.config.values import Schedule
from podrace.core.learner import Clock, LearnerState
from podrace.core.spaces import Array, Arrays
from podrace.core.spans import span
from podrace.core.transitions import Transitions
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.layers import from_arrays, to_arrays
from podrace.nets.model import ActorParams
from podrace.rewards import auxiliary

_PATIENCE_ROUNDS = 8
_SMALLEST_BATCH = 64


class OnPolicy(ABC):
    """One compiled update for each full batch. A subclass supplies the `Objective`.

    A checkpoint omits the transitions that are waiting for the next batch.
    """

    _AVERAGES_OVER_HOSTS: ClassVar[bool] = True
    HAS_CRITIC: ClassVar[bool] = True
    STEP_METRICS: ClassVar[tuple[str, ...]] = (
        "policy_loss",
        "policy_loss_size",
        "value_loss",
        "entropy",
        "kl",
        "grad_norm",
    )
    """Those that are averaged over the gradient steps."""

    @abstractmethod
    def estimate(self, trace: Trace, knobs: Knobs) -> Estimate: ...

    def surrogate(
        self, log_prob: jax.Array, log_ratio: jax.Array, advantage: jax.Array, knobs: Knobs
    ) -> dict[str, jax.Array]:
        return {"policy_loss": -log_prob * advantage}

    @classmethod
    def metric_names(cls) -> tuple[str, ...]:
        others = "magnet_kl", "learning_rate", "lag", "max_lag", "updates", "noise_scale"
        return (
            *cls.STEP_METRICS,
            *cls._batch_metrics(),
            *others,
            *auxiliary.METRICS * cls.HAS_CRITIC,
        )

    def __init__(self, setup: LearnerSetup) -> None:
        self.settings, self._blueprint = setup.settings, setup.blueprint
        self._rng = setup.streams.generator("minibatches", self._blueprint.role)
        self._learners = setup.across_hosts or DeviceMesh(setup.devices)
        self._updates = self._batches_scaled = self._rounds = self._transitions = 0
        self._horizon = getattr(self.settings, "horizon", None)
        self._epochs = getattr(self.settings, "epochs", 1)
        agents = setup.envs * setup.agents
        self._usual_batch = agents * setup.rollout_length
        self._noise = NoiseGauge(setup.noise_scale_every, setup.envs)
        self._planned_transitions = self.settings.max_transitions or setup.env_steps * setup.agents
        self._value_rows = min(1024, agents * (1 if self._blueprint.reader.images else 2))
        pulled = self.settings.magnet_coef is not None
        self._step_metrics = (*self.STEP_METRICS, *["magnet_kl"] * pulled)

        actor, self._moments = self._blueprint.acting
        self._guide = auxiliary.Guide(setup, self._learners, self._planned_transitions)
        valuing = self._guide.widened(self._blueprint.valuing, {}) if self.HAS_CRITIC else None
        networks = (actor, valuing.critic) if valuing else (actor,)
        shapes = tuple(
            jax.eval_shape(update.optimiser(1.0, 1.0).init, network) for network in networks
        )
        optimisers = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        self._set_state(actor, valuing, optimisers, actor if pulled else None)
        self._batcher = Batcher(0)
        self._set_batch_size(self.settings.batch_size or self._usual_batch)

    @property
    def batch_size(self) -> int:
        return self._batcher.size

    def learn(self, transitions: Transitions, clock: Clock) -> Mapping[str, float]:
        """A role that decides too rarely to fill the default batch soon gets a smaller one."""
        self._rounds += 1
        if not (self._updates or self.settings.batch_size) and self._rounds >= _PATIENCE_ROUNDS:
            brought = len(self._batcher) + len(transitions)
            if _SMALLEST_BATCH <= brought < self.batch_size:
                self._set_batch_size(brought)
        reports = [self._learn_batch(batch, clock) for batch in self._batcher.add(transitions)]
        if not reports:
            return {}
        # JAX lets go of the observations that it borrowed only at its next call.
        jax.device_put(np.zeros(1), self._learners.everywhere)
        means = {name: sum(r[name] for r in reports) / len(reports) for name in reports[0]}
        means |= {"max_lag": max(r["max_lag"] for r in reports), "updates": self._updates}
        return means | self._noise.report() | self._guide.report()

    def acting_state(self) -> Arrays:
        return ActorParams(self._state.actor, self._moments).to_arrays()

    def save(self) -> LearnerState:
        weights = self.acting_state()
        if self._state.valuing:
            weights |= self._guide.narrowed(self._state.valuing).to_arrays()
            weights["batches_scaled"] = np.array(self._batches_scaled, np.int64)
        training = to_arrays(self._state.optimisers, "optimisers")
        training |= to_arrays(self._state.magnet, "magnet") | self._guide.save(self._state.valuing)
        if not self.settings.batch_size and self.batch_size < self._usual_batch:
            training["small_batch"] = np.array(self.batch_size, np.int64)
        counts = {"updates": self._updates, "transitions": self._transitions}
        return LearnerState(
            weights, training | {k: np.array(v, np.int64) for k, v in counts.items()}
        )

    def restore(self, state: LearnerState) -> None:
        actor, valuing, optimisers, magnet = self._state
        actor, self._moments = ActorParams(actor, self._moments).with_arrays(state.weights)
        critics = {name for name in state.weights if name.startswith("valuing.")}
        # A new run keeps its new critic if the weights have none, or one of another kind.
        if valuing and (state.training or critics == valuing.to_arrays().keys()):
            valuing = self._blueprint.valuing.with_arrays(state.weights)
            valuing = self._guide.widened(valuing, state.training)
            self._batches_scaled = int(state.weights["batches_scaled"])
        if state.training:
            optimisers = from_arrays(optimisers, "optimisers", state.training)
            self._guide.restore(state.training)
            self._updates = int(state.training["updates"])
            self._transitions = int(state.training["transitions"])
        if magnet is not None:
            stored = any(name.startswith("magnet.") for name in state.training)
            magnet = from_arrays(magnet, "magnet", state.training) if stored else actor
        self._set_state(actor, valuing, optimisers, magnet)
        if "small_batch" in state.training and not self.settings.batch_size:
            self._set_batch_size(int(state.training["small_batch"]))

    def rewards(self, transitions: Transitions) -> Array:
        """Return what the objective is to see as each transition's reward."""
        limit, reward = self.settings.clip_rewards, transitions.reward
        return self.settings.reward_scale * (
            reward if limit is None else reward.clip(-limit, limit)
        )

    def _set_state(self, *parts: Any) -> None:
        self._state: State = jax.device_put(State(*parts), self._learners.everywhere)

    def _set_batch_size(self, size: int) -> None:
        network, self._batcher.size = self._blueprint.network, size // self._learners.hosts
        self._minibatches = Minibatches.plan(
            size,
            getattr(self.settings, "minibatch_size", size),
            network.sequence_length if network.memory else 1,
            self._learners.count,
        )
        actor, valuing, *_ = self._state
        weights = sum(leaf.size for leaf in jax.tree.leaves((actor, valuing and valuing.critic)))
        rows = size // self._minibatches.per_epoch
        steps = self._planned_transitions * self._epochs // rows
        quick = self._learners.on_cpu and quick_is_better(self._blueprint, weights, steps, rows)
        plan, learners, reader = self._minibatches, self._learners, self._blueprint.reader
        passes = pass_rows(reader, plan, learners.on_cpu)
        variant = (getattr(self.settings, it, False) for it in ("per_dimension", "clip_baseline"))
        pure = self._guide.update_class(
            self, reader, plan, learners, passes, self._step_metrics, *variant
        )
        knobs = tuple(self._knobs(Clock(0, 0, 1)))
        self._programs = Programs(pure, knobs, self._compiled_metrics(), self._value_rows, quick)
        self._programs.prepare(self._blueprint, self._state, self._epochs, self._guide.columns)
        self._noise.attach(pure, knobs)
        self._guide.prepare(plan)

    def _learn_batch(self, transitions: Transitions, clock: Clock) -> dict[str, float]:
        transitions = transitions.mended() if self._horizon else transitions
        # The normaliser moves first, so the update trains the policy as it will be published.
        reader = self._blueprint.reader
        moments = self._moments and self._learners.including(self._moments, reader, transitions.obs)
        scaling = moments.scaling() if moments else None
        with span("transfer"):
            wide = Rows(transitions.obs, transitions.action, transitions.log_prob)
            put = partial(self._learners.put_rows, padded_size=self._minibatches.padded_size)
            rows = jax.block_until_ready(jax.tree.map(put, wide))
        with np.errstate(over="ignore"):
            reward = self.rewards(transitions).astype(np.float32)
        reward = self._guide.rewards(transitions, reward)
        cut_values = self._cut_values(transitions, scaling)
        pause = pauses(transitions.cut, self._horizon)
        outcomes = Outcomes(reward, transitions.terminated, transitions.cut, cut_values, pause)
        dealt, knobs = self._minibatches.deal(self._epochs, self._rng), self._knobs(clock)
        packed = np.array([*knobs.values()], np.float32)

        self._noise.consider(self._updates, self._state, scaling, rows, outcomes, packed)
        state, metrics = self._programs.update(self._state, scaling, rows, outcomes, dealt, packed)
        state, guided = self._guide.follow(state, scaling, self._done(clock))
        if not all(map(math.isfinite, (metrics := metrics | guided).values())):
            raise divergence(self._blueprint.role, transitions, clock)
        self._guide.commit(transitions)
        self._state, self._moments = state, moments
        self._updates += 1
        self._transitions += self._minibatches.size
        self._batches_scaled += knobs["return_share"] > 0
        lag = clock.version - transitions.version
        lags = {"lag": float(lag.mean()), "max_lag": int(lag.max())}
        return metrics | {"learning_rate": knobs["learning_rate"]} | lags

    def _cut_values(self, transitions: Transitions, scaling: Array | None) -> Array:
        values = np.zeros((len(transitions), *self._guide.columns), np.float32)
        rows = np.flatnonzero(transitions.cut)
        needed = np.flatnonzero(~transitions.terminated[rows] | self._guide.endless)
        if self._state.valuing and len(needed):
            found = self._programs.values(self._state, scaling, transitions.cut_obs, needed)
            values[rows[needed]] = found
        return values

    def _done(self, clock: Clock) -> tuple[int, int]:
        return progress(self.settings, self._transitions + self.batch_size, clock)

    def _knobs(self, clock: Clock) -> dict[str, float]:
        """Every setting that is a real number or a schedule. A limit that is off is infinite."""
        knobs, done = {}, self._done(clock)
        for name, value in self.settings:
            if name == "critic_learning_rate" and value is None:
                value = self.settings.learning_rate
            if isinstance(value, Schedule):
                knobs[name] = value.at(*done)
            elif isinstance(value, float) or name in ("max_grad_norm", "kl_limit"):
                knobs[name] = math.inf if value is None else value
        knobs |= self._guide.knobs()
        scaled = self.HAS_CRITIC and self.settings.normalize_rewards
        return knobs | {
            "return_share": scaled * max(SMALLEST_SHARE, 1 / (self._batches_scaled + 1))
        }

    def _compiled_metrics(self) -> tuple[str, ...]:
        estimates = [name for name in self._batch_metrics() if name in ("value", "baseline")]
        signals = (f"{signal}_{name}" for signal in self._guide.names for name in estimates)
        return (*self._step_metrics, *self._batch_metrics(), *signals)

    @classmethod
    def _batch_metrics(cls) -> tuple[str, ...]:
        critics: tuple[str, ...] = ("explained_variance", "value") if cls.HAS_CRITIC else ()
        critics += ("baseline",) * ("baseline_loss" in cls.STEP_METRICS)
        return (*critics, "gradient_steps", "behaviour_kl")
