"""SAC's learner: its networks, knobs and metrics, and their names in a checkpoint."""

import math

import jax.numpy as jnp
import numpy as np

from podrace.algorithms.base import Knobs, LearnerSetup, Metrics, TrainState
from podrace.algorithms.off_policy import OffPolicy
from podrace.algorithms.replay import hindsight
from podrace.algorithms.replay.native import NativeSAC, NativeSteps
from podrace.algorithms.replay.update import ReplayBatch
from podrace.algorithms.sac import update
from podrace.algorithms.sac.update import SoftCritic
from podrace.config.algorithms import FastSACConfig, SACConfig
from podrace.core.spaces import Arrays
from podrace.nets.model import Q_CRITIC
from podrace.nets.named_arrays import from_arrays, to_arrays
from podrace.nets.networks import Actor
from podrace.rewards import auxiliary

_LEARNING_RATES = "learning_rate", "critic_learning_rate", "temperature_learning_rate"


class SAC(OffPolicy):
    """SAC for continuous, discrete (Christodoulou 2019, arXiv:1910.07207) and hybrid actions."""

    Settings = SACConfig
    STEP_METRICS = ("q1_loss", "q2_loss", "value", *update.ACTOR_METRICS)

    @classmethod
    def metric_names(cls) -> tuple[str, ...]:
        derived = "value_loss", "continuous_temperature", "discrete_temperature"
        optional = "return_scale", *hindsight.METRICS, *auxiliary.METRICS
        return (*super().metric_names(), *derived, *optional)

    def make_critic(self, setup: LearnerSetup) -> SoftCritic:
        spec = setup.blueprint.spec
        temperatures = len(spec.choices) + (1 if spec.continuous else 0)
        return SoftCritic(
            q=setup.blueprint.q_critic(1 + len(self._separate_signals)),
            log_temperature=np.full(temperatures, math.log(self.settings.temperature), np.float32),
        )

    def initial_state(self, actor: Actor, critic: SoftCritic) -> TrainState:
        return update.initial_state(actor, critic)

    def gradient_step(
        self, state: TrainState, batch: ReplayBatch, knobs: Knobs
    ) -> tuple[TrainState, Metrics]:
        endless = dict(zip(self._auxiliary.signal_names, self._auxiliary.endless, strict=True))
        endless = {name: endless[name] for name in self._separate_signals}
        return update.gradient_step(
            state, batch, knobs, actor_every=self.settings.actor_every, endless=endless
        )

    def _make_native_steps(self) -> NativeSteps | None:
        model_spec, network = self._model_spec, self._model_spec.network
        is_plain = network.squash and not (network.shared_critic or self._separate_signals)
        if self.settings.name not in ("sac", "fast_sac") or model_spec.spec.choices or not is_plain:
            return None
        if (kernels := self._kernels("replay")) is None:
            return None
        return NativeSAC(kernels, model_spec, self._state, self.settings, self._kernel_threads)

    def _knobs(self, progress: tuple[int, int]) -> dict[str, float]:
        knobs = super()._knobs(progress)
        knobs.setdefault("temperature_learning_rate", knobs["learning_rate"])
        if self._auxiliary.only_clones:
            knobs |= dict.fromkeys(_LEARNING_RATES, 0.0)
        return knobs

    def _critic_to_arrays(self, critic: SoftCritic) -> Arrays:
        log_temperature = np.asarray(critic.log_temperature)
        return to_arrays(critic.q, Q_CRITIC) | {"log_temperature": log_temperature}

    def _critic_from_arrays(self, like: SoftCritic, weights: Arrays) -> SoftCritic:
        return SoftCritic(from_arrays(like.q, Q_CRITIC, weights), weights["log_temperature"])

    def _summed_metrics(self) -> tuple[str, ...]:
        signal_values = (f"{name}_value" for name in self._separate_signals)
        return (*self.STEP_METRICS, *signal_values, "actor_steps")

    def _average(self, sums: dict[str, float], steps: int) -> dict[str, float]:
        actor_steps = sums.pop("actor_steps")
        actor_sums = {name: sums.pop(name) for name in update.ACTOR_METRICS}
        metrics = super()._average(sums, steps)
        if actor_steps:
            metrics |= {name: value / actor_steps for name, value in actor_sums.items()}
        metrics["value_loss"] = (metrics["q1_loss"] + metrics["q2_loss"]) / 2
        return metrics

    def _read_state(self, state: TrainState) -> Metrics:
        temperatures = jnp.exp(state.critic.log_temperature)
        discrete, continuous = jnp.split(temperatures, [len(self._model_spec.spec.choices)])
        by_name = {"discrete_temperature": discrete, "continuous_temperature": continuous}
        return {name: values.mean() for name, values in by_name.items() if len(values)}


class FastSAC(SAC):
    """SAC with other defaults: small normalised networks, a categorical critic and few updates."""

    Settings = FastSACConfig
