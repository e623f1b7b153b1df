"""PPO's update on the CPU kernels. It takes the place of `Programs`, and gives the same results."""

import ctypes
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from podrace.algorithms.base import TrainState
from podrace.algorithms.policy_gradient.loss import MAX_LOG_RATIO
from podrace.algorithms.policy_gradient.targets import Outcomes, compute_targets
from podrace.algorithms.policy_gradient.update import Rows, Update
from podrace.algorithms.returns import standardise
from podrace.core.spaces import HELD_NOISE, MASK, Array, Arrays
from podrace.core.steps import take
from podrace.native import structs
from podrace.native.inputs import Inputs
from podrace.native.layout import ActorLayout, FlatWeights, NetworkBuilder, TileLayout, join
from podrace.native.optimiser import AdamState, Optimiser, count_slices
from podrace.native.structs import address
from podrace.native.team import Team
from podrace.nets.model import CriticParams, ModelSpec
from podrace.nets.named_arrays import name_leaves

_STEP_METRICS = (
    "policy_loss",
    "entropy",
    "kl",
    "clip_fraction",
    "value_loss",
    "policy_loss_size",
    "grad_norm",
)
"""In the order of c/ppo.c."""
_SLICE_METRICS = 64 * 16
_FEWEST_SHARED_MULTIPLIES = 2e6
"""For less work than this, waking another thread costs more than it saves."""


class NativePrograms:
    def __init__(
        self,
        library: ctypes.CDLL,
        update: Update,
        model_spec: ModelSpec,
        knob_names: Sequence[str],
        threads: int,
    ) -> None:
        spec, network = model_spec.spec, model_spec.network
        self._update = update
        self._knob_names = knob_names
        networks = model_spec.acting.actor, model_spec.valuing.critic
        self._structure = jax.tree.structure(networks)
        weights = FlatWeights(
            name_leaves(networks[0], "actor") | name_leaves(networks[1], "critic")
        )
        _, self._actor_size = weights.span("actor")

        tile = TileLayout()
        self._actor = actor = ActorLayout("actor", weights, spec, network, tile)
        self._critic = critic = NetworkBuilder("critic", weights, network, tile)
        self._inputs = [actor.inputs]
        hidden = actor.hidden
        if not network.shared_critic:
            self._inputs.append(Inputs(spec, network, for_actor=False))
            hidden = critic.torso("torso", self._inputs[-1])
        value = critic.dense("head", hidden)

        self._multiplies = actor.multiplies + critic.multiplies
        is_shared = network.shared_critic
        slices = count_slices(
            update.minibatches.blocks,
            actor.multiplies,
            self._actor_size,
            at_least=2 if is_shared else 1,
        )
        self._optimiser = Optimiser(weights, slices, lambda name: int(name.startswith("critic")))
        self._team = Team(library, tile, min(threads, slices if is_shared else 2 * slices))
        self._slice_metrics = np.zeros(_SLICE_METRICS, np.float32)
        self._job = structs.new(
            "PPO",
            actor=actor.network,
            critic=critic.finish(),
            head=actor.head,
            value_row=value.start,
            is_shared=is_shared,
            per_dimension=update.loss.per_dimension,
            held_share=update.loss.held_noise_share,
            slice_metrics=address(self._slice_metrics),
        )
        self._columns: dict[str, Array] = {}

    def values(self, state: TrainState, scaling: Array | None, obs: Arrays, rows: Array) -> Array:
        self._begin(state, scaling, take(obs, rows))
        self._set_columns(log_prob=None)
        return self._evaluate(state, len(rows))

    def update(
        self,
        state: TrainState,
        scaling: Array | None,
        rows: Rows,
        outcomes: Outcomes,
        indices: Array,
        packed: Array,
    ) -> tuple[TrainState, dict[str, float]]:
        """The arguments are those of `Update`, with the knobs packed."""
        job, plan = self._job, self._update.minibatches
        state, metrics = self._prepare(state, scaling, rows, outcomes, packed)
        samples = np.arange(plan.blocks) * plan.per_epoch + indices
        sums = np.zeros(len(_STEP_METRICS) + 1, np.float32)
        self._set_minibatches(np.where(samples < plan.size, samples, -1))
        self._set_columns(metrics=sums)
        self._team.call("ppo_descend", job)

        optimiser = self._optimiser
        *step_sums, applied_steps = sums.tolist()
        metrics |= {
            name: value / job.step for name, value in zip(_STEP_METRICS, step_sums, strict=True)
        }
        metrics["gradient_steps"] = applied_steps
        if not np.isfinite(optimiser.weights).all():
            metrics["grad_norm"] = np.nan
        actor, critic = jax.tree.unflatten(
            self._structure, optimiser.layout.split(optimiser.weights)
        )
        steps, mean, variance = optimiser.adam_state(job.optimiser)
        parts = slice(self._actor_size), slice(self._actor_size, None)
        adam_leaves = [
            leaf for part in parts for leaf in (np.int32(steps), mean[part], variance[part])
        ]
        optimisers = jax.tree.unflatten(jax.tree.structure(state.optimisers), adam_leaves)
        self._release()
        return TrainState(actor, state.critic._replace(critic=critic), None, optimisers), metrics

    def split_gradient_norms(
        self,
        splits: int,
        state: TrainState,
        scaling: Array | None,
        rows: Rows,
        outcomes: Outcomes,
        packed: Array,
    ) -> Array:
        """Do what `Update.split_gradient_norms` does."""
        self._prepare(state, scaling, rows, outcomes, packed)
        plan = self._update.minibatches
        samples = np.arange(splits * plan.split_rows(splits)).reshape(splits, -1)
        self._set_minibatches(samples.clip(max=plan.size - 1))
        squares, total = 0.0, np.zeros(self._actor_size)
        for self._job.step in range(splits):
            self._team.call("ppo_gradient", self._job)
            gradient = self._optimiser.gradients[: self._actor_size]
            squares += float(np.square(gradient).sum())
            total += gradient
        self._release()
        return np.array([squares / splits, np.square(total / splits).sum()])

    def _prepare(
        self,
        state: TrainState,
        scaling: Array | None,
        rows: Rows,
        outcomes: Outcomes,
        packed: Array,
    ) -> tuple[TrainState, dict[str, float]]:
        """Evaluate the batch, rescale the critic, and give the kernels all that they learn from."""
        job, loss, size = self._job, self._update.loss, self._update.minibatches.size
        state = state._replace(critic=_on_host(state.critic))
        knobs: Any = dict(zip(self._knob_names, packed, strict=True))
        self._begin(state, scaling, rows.obs)
        log_prob = np.empty((size, rows.action.shape[1] if loss.per_dimension else 1), np.float32)
        self._set_columns(
            mask=rows.obs.get(MASK),
            held_noise=rows.obs.get(HELD_NOISE),
            action=rows.action,
            log_prob=log_prob,
        )
        value: Any = self._evaluate(state, size)
        with np.errstate(all="ignore"):  # What is not finite is found in the metrics.
            log_importance = np.minimum(
                log_prob.sum(axis=1) - rows.log_prob.sum(axis=1), MAX_LOG_RATIO
            )
            (advantage, weight, target), critic, metrics = compute_targets(
                loss.objective, loss.heads, state.critic, outcomes, log_importance, [value], knobs
            )
            mean, deviation = critic.returns
            self._set_columns(
                advantage=standardise(advantage) * weight, target=(target - mean) / deviation
            )
        head = join([critic.critic.head.weight, critic.critic.head.bias])
        self._optimiser.weights[-len(head) :] = head
        job.optimiser.first_rate = knobs["learning_rate"]
        job.optimiser.second_rate = knobs["critic_learning_rate"]
        job.optimiser.epsilon = knobs["adam_epsilon"]
        for name in ("clip_range", "entropy_coef", "value_coef", "max_grad_norm", "kl_limit"):
            setattr(job, name, knobs[name])
        return state._replace(critic=critic), {
            name: float(value) for name, value in metrics.items()
        }

    def _begin(self, state: TrainState, scaling: Array | None, obs: Arrays) -> None:
        steps, actor_mean, actor_variance, _, critic_mean, critic_variance = jax.tree.leaves(
            state.optimisers
        )
        adam = AdamState(
            int(steps), join([actor_mean, critic_mean]), join([actor_variance, critic_variance])
        )
        weights = jax.tree.leaves((state.actor, state.critic.critic))
        self._job.optimiser = self._optimiser.begin(weights, adam)
        for inputs in self._inputs:
            inputs.set_scaling(scaling)
            inputs.bind(obs)

    def _evaluate(self, state: TrainState, rows: int) -> Array:
        """Return the values, in reward units."""
        value = np.empty(rows, np.float32)
        self._set_columns(value=value)
        self._job.rows = rows
        self._team.call(
            "ppo_evaluate", self._job, alone=rows * self._multiplies < _FEWEST_SHARED_MULTIPLIES
        )
        mean, deviation = np.asarray(state.critic.returns)
        return value * deviation + mean

    def _set_minibatches(self, samples: Array) -> None:
        self._job.steps, self._job.minibatch_size = samples.shape
        self._set_columns(minibatches=samples)

    def _set_columns(self, **columns: Any) -> None:
        for name, values in columns.items():
            if values is not None:
                dtype = {"mask": bool, "minibatches": np.int32}.get(name, np.float32)
                values = self._columns[name] = np.ascontiguousarray(values, dtype)
            setattr(self._job, name, address(values))

    def _release(self) -> None:
        """A batch of frames should not outlive its update."""
        self._columns.clear()
        for inputs in self._inputs:
            inputs.release()


def _on_host(critic: CriticParams) -> CriticParams:
    """A state that was just made or restored holds JAX's arrays, whose every operation compiles."""
    return critic if isinstance(critic.returns, np.ndarray) else jax.device_get(critic)
