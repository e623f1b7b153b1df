"""A policy-gradient update as one pure function: values, advantages, every epoch and minibatch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from podrace.algorithms.batching import Minibatches
from podrace.algorithms.loss import LOG_LIMIT, Inputs, Loss, Metrics, Networks, Samples
from podrace.algorithms.objective import Estimate, Knobs, Objective, Trace, kl_estimate
from podrace.algorithms.returns import explained_variance, standardise
from podrace.algorithms.value_scale import rescale
from podrace.core.spaces import MASK, MEMORY
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.distributions import total
from podrace.nets.model import CriticParams
from podrace.nets.networks import Actor
from podrace.nets.observations import ObsPreprocessor


class State(NamedTuple):
    actor: Actor
    valuing: CriticParams | None
    optimisers: tuple[Any, ...]
    magnet: Actor | None = None
    """A slow average of the actor, toward which it is pulled (Sokota et al., arXiv:2206.05825)."""


class Rows(NamedTuple):
    """The wide columns of a batch, padded, of which each device holds its share."""

    obs: dict[str, Any]
    action: Any
    log_prob: Any


class Outcomes(NamedTuple):
    """The narrow columns, which every device holds whole."""

    reward: Any
    terminated: Any
    cut: Any
    cut_value: Any
    """Where `cut`, the value of the observation that the transition led to."""
    pause: Any
    """Where a return stops looking ahead: at every cut, and at the horizon."""


def optimiser(max_grad_norm: Any, epsilon: Any) -> Any:
    """Adam on one flat vector, which compiles in half the time of Adam on each layer."""
    return optax.flatten(
        optax.chain(optax.clip_by_global_norm(max_grad_norm), optax.scale_by_adam(eps=epsilon))
    )


@dataclass(frozen=True)
class Update:
    objective: Objective
    reader: ObsPreprocessor
    minibatches: Minibatches
    learners: DeviceMesh
    pass_rows: int
    """About how many rows go through a network at once. Gradients are summed over such passes."""
    step_metrics: tuple[str, ...]
    per_dimension: bool = False
    """Whether each action dimension has a ratio of its own, as in ML-Agents."""
    clip_baseline: bool = False

    def __call__(
        self,
        state: State,
        scaling: Array | None,
        rows: Rows,
        outcomes: Outcomes,
        dealt: Int[Array, "steps blocks"],
        knobs: Knobs,
    ) -> tuple[State, Metrics]:
        """Return the new state, and metrics. If a weight is not finite, neither is `grad_norm`.

        The first minibatch that finds the policy past the KL limit is not applied, and is the last.
        The actor's and the critic's gradients are clipped separately.
        """
        valuing, samples, batch_metrics = self._prepare(state, scaling, rows, outcomes, knobs)
        adam, names = optimiser(knobs["max_grad_norm"], knobs["adam_epsilon"]), self.step_metrics
        rates = knobs["learning_rate"], knobs.get("critic_learning_rate", 0.0)

        def descend(carry: Any) -> Any:
            steps, _, networks, optimisers, sums = carry
            gradients, metrics = self._gradients(networks, samples, dealt[steps], knobs)
            within_limit = ~(metrics["kl"] > knobs.get("kl_limit", jnp.inf))
            moved, moments = list(networks), list(optimisers)
            for i, moment in enumerate(optimisers):
                direction, moments[i] = adam.update(gradients[i], moment)
                moved[i] = optax.tree.add_scale(
                    moved[i], jnp.where(within_limit, -rates[i], 0), direction
                )
            metrics["grad_norm"] = optax.tree.norm(gradients[0])
            metrics["policy_loss_size"] = jnp.abs(metrics["policy_loss"])
            sums += jnp.stack([metrics[name] for name in names])
            return steps + 1, within_limit, tuple(moved), tuple(moments), sums

        networks: Any = state.actor, valuing and valuing.critic
        steps, within_limit, (actor, critic), optimisers, sums = jax.lax.while_loop(
            lambda carry: (carry[0] < len(dealt)) & carry[1],
            descend,
            (0, True, networks, state.optimisers, jnp.zeros(len(names))),
        )
        magnet = state.magnet and optax.incremental_update(
            actor, state.magnet, knobs["magnet_rate"]
        )
        state = State(actor, valuing and valuing._replace(critic=critic), optimisers, magnet)
        metrics = dict(zip(names, sums / jnp.float32(steps), strict=True)) | batch_metrics
        weights = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(state[:2])])
        metrics["grad_norm"] = jnp.where(jnp.isfinite(weights).all(), metrics["grad_norm"], jnp.nan)
        metrics["gradient_steps"] = jnp.float32(jnp.where(within_limit, steps, steps - 1))
        return state, metrics

    def split_gradients(
        self,
        splits: int,
        state: State,
        scaling: Array | None,
        rows: Rows,
        outcomes: Outcomes,
        knobs: Knobs,
    ) -> Float[Array, " 2"]:
        """Cut each device's rows into `splits` stretches, and take the actor's gradient on each.

        Returns the mean of their squared norms, and the squared norm of their mean.
        """
        valuing, samples, _ = self._prepare(state, scaling, rows, outcomes, knobs)
        networks: Any = state.actor, valuing and valuing.critic
        each, count = self.minibatches.split_rows(splits), splits * self.learners.count

        def add_split(sums: Any, rows: Array) -> tuple[Any, None]:
            (gradient, _), _ = self._summed(networks, samples, rows, each, knobs)
            return optax.tree.add(sums, (optax.tree.norm(gradient, squared=True), gradient)), None

        nothing = jnp.zeros(()), optax.tree.zeros_like(state.actor)
        stretches = jnp.arange(splits * each).reshape(splits, each)
        squares, whole = self.learners.sum(jax.lax.scan(add_split, nothing, stretches)[0])
        return jnp.stack([squares / count, optax.tree.norm(whole, squared=True) / count**2])

    def _prepare(
        self, state: State, scaling: Array | None, rows: Rows, outcomes: Outcomes, knobs: Knobs
    ) -> tuple[CriticParams | None, Samples, Metrics]:
        """Judge the batch by the weights as they are before the update."""
        size, valuing = self.minibatches.size, state.valuing

        def own(column: Array) -> Array:
            return self.learners.own(jnp.pad(column, (0, self.minibatches.padded_size - size)))

        def judge(inputs: Inputs) -> tuple[Array, list[Array], Any]:
            hidden, distribution = self._loss.forward(state.actor, inputs)
            log_prob = self._loss.log_prob(distribution, inputs.action)
            nothing = [jnp.zeros(len(log_prob))]
            estimates = valuing.estimates(inputs.features, hidden) if valuing else nothing
            magnet = state.magnet and self._loss.forward(state.magnet, inputs)[1].per_row()
            return log_prob, estimates, magnet

        features, restart = self.reader.encode(rows.obs, scaling), own(jnp.roll(outcomes.cut, 1))
        inputs = Inputs(features, rows.obs.get(MASK), rows.obs.get(MEMORY), restart, rows.action)
        passes = self._passes(len(restart) // self.minibatches.window)
        pieces = jax.tree.map(lambda x: x.reshape(passes, len(x) // passes, *x.shape[1:]), inputs)
        log_prob, estimates, magnet = (
            judge(inputs)
            if passes == 1
            else jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), jax.lax.map(judge, pieces))
        )

        log_importance = jnp.minimum(total(log_prob) - total(rows.log_prob), LOG_LIMIT)
        log_importance, *whole = (
            self.learners.gather(column)[:size] for column in (log_importance, *estimates)
        )
        valuing, (advantage, weight, target), metrics = self._estimate(
            valuing, outcomes, log_importance, whole, knobs
        )
        if valuing is not None:
            mean, deviation = valuing.returns
            target, *estimates = ((it - mean) / deviation for it in (target, *estimates))
        real, advantage = own(jnp.ones(size)), own(standardise(advantage) * weight)
        before, target = (
            estimates if self.clip_baseline else [],
            jnp.apply_along_axis(own, 0, target),
        )
        return valuing, Samples(inputs, real, log_prob, advantage, target, magnet, before), metrics

    def _estimate(
        self,
        valuing: CriticParams | None,
        outcomes: Outcomes,
        log_importance: Array,
        estimates: list[Array],
        knobs: Knobs,
    ) -> tuple[CriticParams | None, Estimate, Metrics]:
        """Also move the critic's scale toward that of the targets."""
        value, *baseline = estimates
        next_value = jnp.where(outcomes.cut, outcomes.cut_value, jnp.roll(value, -1))
        ends = outcomes.terminated, outcomes.pause
        trace = Trace(outcomes.reward, value, next_value, *ends, jnp.exp(log_importance), *baseline)
        estimate = self.objective.estimate(trace, knobs)

        metrics = {"behaviour_kl": kl_estimate(log_importance).mean()}
        if valuing is not None:
            metrics["explained_variance"] = explained_variance(estimate.target, value)
            metrics["value"] = value.mean()
            metrics |= {"baseline": baseline[0].mean()} if baseline else {}
            valuing = rescale(valuing, estimate.target, knobs["return_share"])
        return valuing, estimate, metrics

    def _per_row(self, values: Array) -> Array:
        """A critic with several heads averages over them here."""
        return values

    def _gradients(
        self, networks: Networks, samples: Samples, dealt: Int[Array, " blocks"], knobs: Knobs
    ) -> tuple[Networks, Metrics]:
        """Return the means over one minibatch, across all passes and devices."""
        window = self.minibatches.window
        windows = jnp.arange(len(dealt)) * self.minibatches.per_epoch + dealt
        rows = (windows[:, None] * window + jnp.arange(window)[None]).ravel()

        real_rows = (
            self.learners.sum(_pick(samples.real, rows).sum())
            if self._padded
            else len(rows) * self.learners.count
        )
        return self.learners.sum(self._summed(networks, samples, rows, real_rows, knobs))

    @property
    def _loss(self) -> Loss:
        variant = self.per_dimension, self.clip_baseline, self._per_row
        return Loss(self.objective, self.minibatches.window, *variant)

    @property
    def _padded(self) -> bool:
        return self.minibatches.padded_size > self.minibatches.size

    def _summed(
        self, networks: Networks, samples: Samples, rows: Array, real_rows: Any, knobs: Knobs
    ) -> tuple[Networks, Metrics]:
        """Return the sums over some of this device's rows, divided by `real_rows`."""

        def one_pass(rows: Array) -> Any:
            picked = jax.tree.map(lambda column: _pick(column, rows), samples)
            share = picked.real / real_rows if self._padded else 1 / real_rows
            return jax.grad(self._loss, has_aux=True)(networks, picked, share, knobs)

        def add_pass(sums: Any, rows: Array) -> tuple[Any, None]:
            return optax.tree.add(sums, one_pass(rows)), None

        passes = rows.reshape(self._passes(len(rows) // self.minibatches.window), -1)
        if len(passes) == 1:
            return one_pass(rows)
        nothing = optax.tree.zeros_like(jax.eval_shape(one_pass, passes[0]))
        return jax.lax.scan(add_pass, nothing, passes)[0]

    def _passes(self, windows: int) -> int:
        """Return the most equal passes that each have `pass_rows` rows or more."""
        most = max(1, windows * self.minibatches.window // self.pass_rows)
        return next(passes for passes in range(most, 0, -1) if windows % passes == 0)


def _pick(column: Array, rows: Array) -> Array:
    return column.at[rows].get(mode="promise_in_bounds")
