"""The gradient steps of SAC and DQN on the CPU kernels. Each takes the place of `ReplayUpdate`."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from podrace.algorithms.base import TrainState
from podrace.algorithms.replay.update import Minibatch, StepsReport
from podrace.core.spaces import MASK, Array
from podrace.native import structs
from podrace.native.inputs import Inputs
from podrace.native.layout import ActorLayout, FlatWeights, NetworkBuilder, TileLayout
from podrace.native.optimiser import AdamState, Optimiser, count_slices
from podrace.native.structs import address
from podrace.native.team import Team
from podrace.nets.model import ModelSpec
from podrace.nets.named_arrays import name_leaves

_ADAM_EPSILON = 1e-8
_SLICE_METRICS = 64 * 16
_KERNEL_METRICS = "first_loss", "second_loss", "value", "policy_loss", "entropy", "actor_steps"
"""In the order of c/replay.c."""


class NativeSteps(ABC):
    """Hands minibatches to a kernel. A subclass lays out the networks, and converts the state."""

    _inputs: list[Inputs]
    _team: Team
    _job: Any

    def __call__(
        self,
        state: TrainState,
        scaling: Array | None,
        minibatches: Minibatch,
        steps: range,
        knobs: Mapping[str, float],
        metric_names: Sequence[str],
    ) -> tuple[TrainState, StepsReport]:
        windows = minibatches.windows
        obs = {name: values.reshape(-1, *values.shape[3:]) for name, values in windows.obs.items()}
        for inputs in self._inputs:
            inputs.set_scaling(scaling)
            inputs.bind(obs)
        discount = np.float32(knobs["gamma"]) ** (
            1 if minibatches.steps is None else minibatches.steps
        )
        floats = {
            "action": windows.action,
            "reward": windows.reward,
            "discount": np.where(windows.terminated, 0, discount),
            "noise": minibatches.noise,
            "slice_metrics": np.zeros(_SLICE_METRICS),
            "metrics": np.zeros(len(_KERNEL_METRICS)),
        }
        columns = {
            name: np.ascontiguousarray(values, np.float32) for name, values in floats.items()
        }
        if MASK in obs:
            columns["mask"] = np.ascontiguousarray(obs[MASK], bool)
        self._job.batch = structs.new(
            "Replayed",
            minibatch_size=windows.real.shape[1],
            steps=len(steps),
            **{name: address(values) for name, values in columns.items()},
        )
        state, learned, readings = self._run(state, steps, knobs)
        sums = dict(zip(_KERNEL_METRICS, columns["metrics"].tolist(), strict=True))
        sums |= {
            "q1_loss": sums["first_loss"],
            "q2_loss": sums["second_loss"],
            "value_loss": sums["first_loss"],
        }
        has_fault = not all(np.isfinite(weights).all() for weights in learned)
        report: Any = np.array([*(sums[name] for name in metric_names), has_fault])
        return state, StepsReport(report, readings)

    @abstractmethod
    def _run(
        self, state: TrainState, steps: range, knobs: Mapping[str, float]
    ) -> tuple[TrainState, list[Array], dict[str, Any]]:
        """Return the new state, its flat weights, and what `OffPolicy._read_state` would."""


class NativeSAC(NativeSteps):
    """For continuous actions, a critic of its own, and one reward."""

    def __init__(
        self,
        library: ctypes.CDLL,
        model_spec: ModelSpec,
        state: TrainState,
        settings: Any,
        threads: int,
    ) -> None:
        spec, network, q = model_spec.spec, model_spec.network, state.critic.q
        temperature = {"temperature.log": state.critic.log_temperature}
        actor_weights = FlatWeights(name_leaves(state.actor, "actor") | temperature)
        critic_weights = FlatWeights(name_leaves(q, "q"))
        tile = TileLayout()
        self._actor = actor = ActorLayout("actor", actor_weights, spec, network, tile)
        self._critic = critic = NetworkBuilder("q", critic_weights, network, tile)
        self._inputs = [actor.inputs, Inputs(spec, network, for_actor=False)]
        encoded = critic.torso("encoder", self._inputs[1], extra_rows=spec.continuous)
        encoder_layers = len(critic.layers)
        first, second = (
            critic.dense(f"twins.{twin}.1", critic.mlp(f"twins.{twin}.0", encoded))
            for twin in (0, 1)
        )
        twin_layers = [
            type(layer).from_buffer_copy(layer) for layer in critic.layers[encoder_layers:]
        ]
        for layer in twin_layers:
            if layer.input_row == encoded.start:
                layer.back_from = encoded.size - spec.continuous

        slices = count_slices(
            settings.minibatch_size, critic.multiplies, critic_weights.size, at_least=2
        )
        self._actor_optimiser = Optimiser(
            actor_weights, slices, lambda name: int(name in temperature), unit_weights=True
        )
        self._critic_optimiser = Optimiser(critic_weights, slices, unit_weights=True)
        self._team = Team(library, tile, min(threads, slices))
        self._job = structs.new(
            "SAC",
            actor=actor.network,
            critic=critic.finish(),
            twins=critic.finish(twin_layers),
            head=actor.head,
            action_row=encoded.start + encoded.size - spec.continuous,
            first_twin_row=first.start,
            second_twin_row=second.start,
            log_temperature=actor_weights.starts["temperature.log"],
            actor_every=settings.actor_every,
            action_gain=q.action_gain,
        )

    def _run(
        self, state: TrainState, steps: range, knobs: Mapping[str, float]
    ) -> tuple[TrainState, list[Array], dict[str, Any]]:
        job, of_actor, of_critic = self._job, self._actor_optimiser, self._critic_optimiser
        critic_adam, actor_adam = state.optimisers
        actor_leaves, actor_structure = jax.tree.flatten(
            (state.actor, state.critic.log_temperature)
        )
        critic_leaves, critic_structure = jax.tree.flatten(state.critic.q)
        job.actor_optimiser = of_actor.begin(
            actor_leaves,
            _read_adam(actor_adam),
            epsilon=_ADAM_EPSILON,
            first_rate=knobs["learning_rate"],
            second_rate=knobs["temperature_learning_rate"],
        )
        job.critic_optimiser = of_critic.begin(
            critic_leaves,
            _read_adam(critic_adam),
            target=jax.tree.leaves(state.target),
            epsilon=_ADAM_EPSILON,
            first_rate=knobs["critic_learning_rate"],
            target_rate=knobs["target_rate"],
        )
        job.first_step = steps.start
        job.target_entropy = job.head.continuous * knobs["continuous_entropy"]
        self._team.call("sac_steps", job)

        assert of_critic.target is not None
        actor, log_temperature = jax.tree.unflatten(
            actor_structure, of_actor.layout.split(of_actor.weights)
        )
        q, target = (
            jax.tree.unflatten(critic_structure, of_critic.layout.split(flat))
            for flat in (of_critic.weights, of_critic.target)
        )
        optimisers = (
            _write_adam(critic_adam, of_critic.adam_state(job.critic_optimiser)),
            _write_adam(actor_adam, of_actor.adam_state(job.actor_optimiser)),
        )
        state = TrainState(
            actor, state.critic._replace(q=q, log_temperature=log_temperature), target, optimisers
        )
        readings = {"continuous_temperature": np.exp(log_temperature[0])}
        return state, [of_actor.weights, of_critic.weights], readings


class NativeDQN(NativeSteps):
    """For one discrete dimension, and no observation that only a critic reads."""

    def __init__(
        self,
        library: ctypes.CDLL,
        model_spec: ModelSpec,
        state: TrainState,
        settings: Any,
        threads: int,
    ) -> None:
        weights = FlatWeights(name_leaves(state.actor, "actor"))
        tile = TileLayout()
        self._actor = actor = ActorLayout(
            "actor", weights, model_spec.spec, model_spec.network, tile
        )
        self._inputs = [actor.inputs]
        slices = count_slices(settings.minibatch_size, actor.multiplies, weights.size, at_least=2)
        self._optimiser = Optimiser(weights, slices, unit_weights=True)
        self._team = Team(library, tile, min(threads, slices))
        self._job = structs.new("DQN", actor=actor.network, head=actor.head)

    def _run(
        self, state: TrainState, steps: range, knobs: Mapping[str, float]
    ) -> tuple[TrainState, list[Array], dict[str, Any]]:
        job, optimiser = self._job, self._optimiser
        leaves, structure = jax.tree.flatten(state.actor)
        job.optimiser = optimiser.begin(
            leaves,
            _read_adam(state.optimisers),
            target=jax.tree.leaves(state.target),
            epsilon=_ADAM_EPSILON,
            first_rate=knobs["learning_rate"],
            target_rate=knobs["target_rate"],
        )
        optimiser.weights[job.head.epsilon] = knobs["epsilon"]
        self._team.call("dqn_steps", job)

        assert optimiser.target is not None
        actor, target = (
            jax.tree.unflatten(structure, optimiser.layout.split(flat))
            for flat in (optimiser.weights, optimiser.target)
        )
        adam = _write_adam(state.optimisers, optimiser.adam_state(job.optimiser))
        readings = {"epsilon": optimiser.weights[job.head.epsilon]}
        return TrainState(actor, None, (target, None), adam), [optimiser.weights], readings


def _read_adam(state: Any) -> AdamState:
    return AdamState(int(state.count), state.mu, state.nu)


def _write_adam(like: Any, adam: AdamState) -> Any:
    return like._replace(count=np.int32(adam.steps), mu=adam.mean, nu=adam.variance)
